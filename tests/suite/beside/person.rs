//! What the host's side makes is the person's, whatever runs meanwhile.

use hotcell_tests::{Lab, Mcp, eventually, on_every_backend};
use serde_json::json;

use super::{SETTINGS, busy_cell, commit};

on_every_backend!(
    what_the_person_pulls_stays,
    what_the_person_saves_clones_and_checks_out_stays,
    a_command_that_names_a_file_is_not_taken_for_its_author,
);

fn what_the_person_pulls_stays(lab: Lab) {
    lab.host("git clone -q . ~/upstream").ok();
    let mut mcp = busy_cell(&lab);
    for version in ["one", "two"] {
        lab.write("~/upstream/.mcp.json", format!("{{\"{version}\": 1}}\n"));
        lab.write("~/upstream/.cursor/rules/a.mdc", format!("{version}\n"));
        lab.host("cd ~/upstream && git add -A && git commit -qm more").ok();
        lab.host("git pull -q --ff-only ~/upstream main").ok();
        let seen = mcp.exec("cat .mcp.json .cursor/rules/a.mdc; git status --porcelain");
        assert_eq!(seen.stdout(), format!("{{\"{version}\": 1}}\n{version}"));
        assert_eq!(lab.host("git status --porcelain").ok(), "");
    }
    assert_eq!(mcp.job("read", &json!(1), json!({}))["state"], "running");
    mcp.finish().ok();
    assert_eq!(lab.host("git status --porcelain").ok(), "");
    lab.assert_waiting(&[]);
}

fn what_the_person_saves_clones_and_checks_out_stays(lab: Lab) {
    commit(&lab, &[(".envrc", "use nix"), (".claude/settings.json", "{}"), ("src/a", "a")]);
    let mut mcp = busy_cell(&lab);
    lab.write(SETTINGS, "first\n");
    assert_eq!(mcp.exec(&format!("cat {SETTINGS}")).stdout(), "first");
    lab.host(&format!("echo second >~/saved && mv ~/saved {SETTINGS}")).ok();
    lab.host("git clone -q . cloned && git -C cloned config core.pager 'less -S'").ok();
    lab.write_program("cloned/.git/hooks/pre-commit", "#!/bin/sh\n");
    lab.host("git worktree add -q .claude/worktrees/x -b x").ok();
    let seen = mcp.exec(&format!("cat {SETTINGS} cloned/.envrc .claude/worktrees/x/src/a"));
    assert_eq!(seen.stdout(), "second\nuse nix\na");
    assert_eq!(mcp.job("read", &json!(1), json!({}))["state"], "running");
    mcp.finish().ok();

    assert_eq!(lab.read(SETTINGS), "second\n");
    for tree in ["cloned", ".claude/worktrees/x"] {
        assert_eq!(lab.host(&format!("git -C {tree} status --porcelain")).ok(), "");
    }
    assert_eq!(lab.host("git -C cloned config core.pager").ok(), "less -S");
    assert!(lab.exists("cloned/.git/hooks/pre-commit"));
    lab.assert_waiting(&[]);
}

fn a_command_that_names_a_file_is_not_taken_for_its_author(lab: Lab) {
    let mut mcp = Mcp::start(&lab);
    let line =
        ": .envrc .mcp.json; : >started; until [ -e go ]; do sleep .02; done; echo cell >.mcp.json";
    let call = mcp.begin("exec", json!({"command": line, "wait_ms": 90_000}));
    eventually("the command runs", || lab.exists("started"));
    lab.write(".envrc", "person\n");
    lab.write("go", "");
    // A copied workspace gets the host's changes before each call.
    mcp.exec("true").stdout();
    mcp.answer(call).stdout();
    assert_eq!(lab.read(".envrc"), "person\n");
    lab.assert_not_landed(".mcp.json");
    lab.assert_waiting(&["add .mcp.json"]);
}
