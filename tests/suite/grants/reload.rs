//! `hotcell reload`

use hotcell_tests::{Lab, Lasting, eventually};
use serde_json::json;

use super::{Shell, fails, grant, started, status};

#[test]
fn a_reload_takes_what_it_can_live_and_relaunches_for_the_rest() {
    let lab = Lab::new();
    lab.write("~/data/rows", "1");
    lab.write("~/granted/rows", "2");
    lab.write("key", "3");
    let mut mcp = started(&lab);
    let old = Shell::start(&mut mcp);
    grant(&lab, "~/granted", "ro");
    assert!(lab.hotcell(&["reload"]).ok().contains("unchanged"));
    assert_eq!(status(&lab)["policy"]["revision"], 2);

    let live = "tools.hide = ['memory']\nmount = [{ host = '~/data' }]\n";
    lab.policy(live);
    let reloaded = lab.hotcell(&["reload", "--json"]).json();
    assert_eq!(reloaded["live"], json!(["mount", "tools.hide"]));
    assert_eq!(reloaded["revision"], 3);
    assert_eq!(old.run(&mut mcp, "cat ~/data/rows key"), "13");
    mcp.call("memory", json!({"action": "recall"})).refused("tools.hide");

    lab.policy(&format!("{live}paths.private = ['key']"));
    let reloaded = lab.hotcell(&["reload", "--json"]).json();
    assert_eq!(reloaded["relaunched_for"], json!(["paths.private"]));
    assert_eq!((&reloaded["ended_jobs"][0]["job"], &reloaded["gone"]), (&old.0, &json!(true)));
    assert_eq!(reloaded["revision"], 4);
    mcp.exec("cat key").withheld();

    lab.policy("");
    assert!(lab.hotcell(&["reload"]).ok().contains("relaunched for: mount"));
    fails(&mut mcp, "cat ~/data/rows", "No such file");
    assert_eq!(mcp.exec("cat ~/granted/rows key").stdout(), "23");
}

#[test]
fn a_mount_that_takes_something_away_and_a_changed_env_file_relaunch() {
    let lab = Lab::new();
    lab.write("docs/page", "");
    lab.write("~/values", "A=1\n");
    lab.policy("env.files = ['~/values']\n");
    let mut mcp = started(&lab);
    let relaunched_for = || lab.hotcell(&["reload", "--json"]).json()["relaunched_for"].clone();
    lab.write("~/values", "A=2\n");
    assert_eq!(relaunched_for(), json!(["env.files"]));
    assert_eq!(mcp.exec("touch docs/page; echo $A").stdout(), "2");
    lab.policy("env.files = ['~/values']\nmount = [{ host = '~/project/docs' }]");
    assert_eq!(relaunched_for(), json!(["mount"]));
    fails(&mut mcp, "touch docs/page", "Read-only");
}

#[test]
fn a_broken_or_untrusted_policy_leaves_the_cell_as_it_was() {
    let lab = Lab::new();
    lab.write("~/data/rows", "1");
    let mut mcp = started(&lab);
    lab.write("hotcell.toml", "mount = [{ host = '~/data' }]");
    let old = Shell::start(&mut mcp);
    let before = status(&lab)["policy"].clone();
    lab.hotcell(&["reload"]).refused("hotcell trust").refused("keeps the policy");
    lab.hotcell(&["trust", "--yes"]).ok();
    lab.policy("limts = 1");
    lab.hotcell(&["reload"]).refused("limts");
    assert_eq!(status(&lab)["policy"], before);
    assert!(old.run(&mut mcp, "cat ~/data/rows").contains("No such file"));
    lab.policy("");
    lab.hotcell(&["reload"]).ok();
    assert_eq!(old.run(&mut mcp, "cat ~/data/rows"), "1");
}

#[test]
fn a_reload_reaches_the_idle_time_and_a_cell_of_run() {
    let lab = Lasting::up(Lab::new());
    lab.policy("limits.idle = '1s'");
    lab.hotcell(&["reload"]).ok();
    eventually("the cell has stopped", || lab.names().is_empty());

    lab.write("~/data/rows", "1");
    let running =
        lab.start(&["run", "--", "sh", "-c", "until cat ~/data/rows; do sleep .05; done 2>&-"]);
    eventually("it runs", || lab.hotcell(&["status"]).stdout.contains("until cat"));
    lab.policy("mount = [{ host = '~/data' }]");
    lab.hotcell(&["reload"]);
    assert_eq!(running.finish().ok(), "1");
}

#[test]
fn a_policy_that_does_not_start_gives_way_to_the_one_before() {
    let lab = Lab::new();
    lab.write("~/data/rows", "1");
    lab.policy("env.set.A = 'old'");
    let mut mcp = started(&lab);
    grant(&lab, "~/data", "ro");
    let old = Shell::start(&mut mcp);
    lab.policy("env.set.A = 'new'\nhooks.start = ['echo broken >&2; exit 3']");
    lab.hotcell(&["reload"]).refused("under the one before").refused(&format!("job {}", old.0));
    assert_eq!(mcp.exec("echo $A; cat ~/data/rows").notes("did not start").stdout(), "old\n1");
    lab.policy("env.set.A = 'new'");
    lab.hotcell(&["reload"]).ok();
    assert_eq!(mcp.exec("echo $A").stdout(), "new");
}
