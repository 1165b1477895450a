//! The `[git]` keys as people write, trust and save them.

use hotcell_tests::{Lab, Mcp};
use serde_json::json;

#[test]
fn a_pattern_that_can_name_no_branch_is_refused_by_its_line() {
    let lab = Lab::new();
    for (pattern, why) in [
        ("", "can name no branch"),
        ("agent/../main", "can name no branch"),
        ("agent/", "can name no branch"),
        ("my branch", "can name no branch"),
        ("agent/?", "can name no branch"),
        ("+main", "git.force"),
        ("!main", "mean nothing here"),
        ("{a,b}", "mean nothing here"),
    ] {
        lab.policy(&format!("[git]\npush = ['{pattern}']"));
        lab.hotcell(&["policy", "check"]).refused(why).says("policy.toml:2");
    }
    lab.policy("[git]\npush = ['agent/*', 'refs/heads/topic', 'refs/tags/v*']");
    let shown = lab.hotcell(&["policy", "show", "--json"]).json();
    assert_eq!(shown["policy"]["git"], json!({"push": ["agent/*", "refs/tags/v*", "topic"]}));
}

#[test]
fn a_workspaces_own_file_lends_nothing_until_it_is_trusted() {
    let lab = Lab::with_repository();
    lab.policy("git.push = ['agent/*']");
    lab.write("hotcell.toml", "[git]\nfetch = true\npush = ['agent/mine']");
    lab.cell("true").ok();
    for key in ["sign = true", "push = ['main']", "force = ['agent/a']", "remotes = ['host:a']"] {
        lab.write("hotcell.toml", format!("[git]\n{key}"));
        lab.cell("true").refused("hotcell trust");
    }
    lab.hotcell(&["trust", "--yes"]).ok();
    lab.cell("true").ok();
}

#[test]
fn a_saved_right_lasts_until_it_is_revoked() {
    let lab = Lab::with_repository();
    let git = || lab.hotcell(&["policy", "show", "--json"]).json()["policy"]["git"].clone();
    let mut mcp = Mcp::start(&lab);
    let asked = mcp.call("sandbox_request", json!({"action": "request", "git": "force:agent/*"}));
    lab.hotcell(&["approve", asked.ok().string("id"), "--save"]).ok();
    lab.hotcell(&["grant", "--git", "sign", "--save"]).ok();
    lab.hotcell(&["grant", "--git", "everything"]).refused("is not sign, fetch");
    mcp.finish();
    assert_eq!(git(), json!({"sign": true, "force": ["agent/*"]}));
    lab.hotcell(&["revoke", "--all"]).ok();
    assert_eq!(git(), json!(null));
}
