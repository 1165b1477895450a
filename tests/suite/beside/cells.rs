//! The rules hold with two cells on one workspace, and after SIGKILL.

use hotcell_tests::{Lab, Mcp, on_every_backend};
use rustix::process::Signal;
use serde_json::json;

use super::{busy_cell, commit};

on_every_backend!(
    two_cells_do_not_take_each_other_for_the_person,
    a_killed_brain_leaves_nothing_of_the_cells_in_place,
);

fn two_cells_do_not_take_each_other_for_the_person(lab: Lab) {
    let mut cells = [busy_cell(&lab), Mcp::start(&lab)];
    cells[1].exec("true").stdout();
    let line = "for n in $(seq 50); do echo cell $n >.envrc; done";
    let write = json!({"command": line, "wait_ms": 90_000});
    let calls = cells.each_mut().map(|mcp| mcp.begin("exec", write.clone()));
    for (mcp, call) in cells.iter_mut().zip(calls) {
        mcp.answer(call).stdout();
    }
    lab.assert_not_landed(".envrc");

    // One cell commits while the other is idle, and the other checks that commit out.
    let [mut one, mut other] = cells;
    one.exec("git switch -qc x && echo cell >.mcp.json && git add .mcp.json").stdout();
    one.exec("git commit -qm x && git switch -q main").stdout();
    assert_eq!(other.exec("git switch -q x && cat .mcp.json").stdout(), "cell");
    lab.assert_not_landed(".mcp.json");
    lab.write(".zed/settings.json", "person\n");
    one.finish().ok();
    assert_eq!(other.exec("cat .mcp.json .zed/settings.json").stdout(), "cell\nperson");
    other.finish().ok();
    assert!(!lab.exists(".envrc") && !lab.exists(".mcp.json"));
    assert_eq!(lab.read(".zed/settings.json"), "person\n");
    lab.assert_waiting(&["add .envrc", "add .mcp.json"]);
}

fn a_killed_brain_leaves_nothing_of_the_cells_in_place(lab: Lab) {
    commit(&lab, &[(".mcp.json", "{}")]);
    let mut mcp = Mcp::start(&lab);
    mcp.exec("echo cell >closed.code-workspace").stdout();
    let holding = "exec 3>.envrc 4>>.mcp.json; echo cell >&3; echo cell >&4
        blob=$(echo cell | git hash-object -w --stdin)
        tree=$(printf '100644 blob %s\\t.zed\\n' $blob | git mktree)
        git branch forged $(git commit-tree -m forged $tree) && echo holding; sleep 600";
    mcp.background_until(holding, "holding");
    mcp.process.signal(Signal::KILL);
    mcp.finish();
    let assert_untouched = || {
        for path in [".envrc", "closed.code-workspace", ".zed"] {
            lab.assert_not_landed(path);
        }
        assert_eq!(lab.read(".mcp.json"), "{}\n");
    };
    assert_untouched();

    let mut next = Mcp::start(&lab);
    assert_eq!(next.exec("cat closed.code-workspace").stdout(), "cell");
    next.exec("echo cell >.envrc; git show forged:.zed >.zed").stdout();
    assert_untouched();
    next.finish().ok();
    assert!(!lab.exists(".envrc") && !lab.exists("closed.code-workspace"));
    assert_eq!(lab.proposal(".envrc").change, "add");
    lab.assert_quarantine_is_empty();
}
