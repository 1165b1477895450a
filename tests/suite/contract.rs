//! Snapshots of what users and agents are promised, so that a change of it shows in review.
//! `INSTA_UPDATE=always make test-as-me FILTER=contract::` renews them.

use hotcell_tests::{Lab, Mcp, repository};
use serde_json::{Value, json};

#[track_caller]
fn assert_unchanged(name: &str, text: &str) {
    insta::with_settings!({
        snapshot_path => repository().join("tests/snapshots"),
        prepend_module_to_snapshot => false,
        omit_expression => true,
    }, {
        insta::assert_snapshot!(name, text);
    });
}

fn pretty(value: &Value) -> String {
    let mut sorted = value.clone();
    sorted.sort_all_objects();
    serde_json::to_string_pretty(&sorted).unwrap()
}

/// The help of a command, and of all beneath it.
fn helps(lab: &Lab, command: &[&str]) -> String {
    let words = [command, &["--help"]].concat();
    let help = lab.hotcell(&words).ok();
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = listed.map_while(|line| line.split_whitespace().next());
    let beneath = names.filter(|name| *name != "help");
    let beneath: String = beneath.map(|name| helps(lab, &[command, &[name]].concat())).collect();
    format!("$ hotcell {}\n{help}\n\n{beneath}", words.join(" "))
}

#[test]
fn the_help_of_every_command() {
    assert_unchanged("help", &helps(&Lab::new(), &[]));
}

#[test]
fn the_tools_and_their_schemas() {
    let lab = Lab::new();
    let listed = Mcp::start(&lab).request("tools/list", json!({}));
    assert_unchanged("tools", &pretty(&listed["result"]["tools"]));
}

#[test]
fn the_policys_schema() {
    assert_unchanged("policy", &pretty(&Lab::new().hotcell(&["policy", "schema"]).json()));
}
