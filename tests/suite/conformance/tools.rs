use hotcell_tests::{Lab, Mcp};
use serde_json::json;

pub fn file_tools_and_commands_share_one_view(lab: Lab) {
    let mut mcp = Mcp::start(&lab);
    mcp.call("write_file", json!({"path": "src/run.sh", "content": "echo one\n"})).ok();
    mcp.call("edit_file", json!({"path": "src/run.sh", "old": "one", "new": "two"})).ok();
    let patch = "*** Begin Patch\n*** Update File: src/run.sh\n*** Move to: run.sh\n-echo two\n+echo three\n*** End Patch";
    mcp.call("apply_patch", json!({"patch": patch})).ok();
    assert_eq!(mcp.exec("chmod +x run.sh && ./run.sh | tee /tmp/note").stdout(), "three");
    assert_eq!(mcp.call("read_file", json!({"path": "/tmp/note"})).string("content"), "three\n");
    assert!(mcp.call("search", json!({"pattern": "thre+"})).ok().text.contains("run.sh"));
    assert!(mcp.call("list_dir", json!({})).ok().text.contains("run.sh"));
    assert_eq!(lab.host("test -O run.sh && ./run.sh").ok(), "three");
}

pub fn a_call_can_be_undone(lab: Lab) {
    lab.write("src/new", "untracked\n");
    let mut mcp = Mcp::start(&lab);
    mcp.exec("rm -rf ./*").stdout();
    mcp.call("write_file", json!({"path": "made", "content": ""})).ok();
    mcp.call("checkpoint", json!({"action": "undo"})).ok();
    assert_eq!(mcp.exec("ls").stdout(), "");
    lab.hotcell(&["undo", "--yes"]).ok();
    assert_eq!(mcp.exec("cat README src/new").stdout(), "read me\nuntracked");
}

pub fn git_commits_reach_the_host(lab: Lab) {
    lab.cell("echo 1 >a && ln -s a link && git rm -q README && git add -A && git commit -qm one")
        .ok();
    assert_eq!(
        lab.host("git log -1 --format='%an %s' && git status --porcelain -uall && ls").ok(),
        "Lab one\na\nlink"
    );
    lab.cell("git worktree add -q side && sleep 1 && git -C side commit -q --allow-empty -m two")
        .ok();
    assert_eq!(lab.host("git log -1 --format=%s side --").ok(), "two");
}

pub fn state_and_home_outlast_the_cell(lab: Lab) {
    lab.policy("[paths]\npersist = ['~/.agent']");
    let mut first = Mcp::start(&lab);
    first.call("todo", json!({"todos": ["the one thing"]})).ok();
    first.exec("mkdir ~/.agent && echo kept >~/.agent/state").stdout();
    first.finish();
    let mut second = Mcp::start(&lab);
    assert_eq!(second.call("todo", json!({}))["todos"][0]["title"], "the one thing");
    assert_eq!(second.exec("cat ~/.agent/state").stdout(), "kept");
    assert_eq!(second.exec("find / -xdev -type f -path '*hotcell/state*' -exec cat {} + 2>/dev/null; cat /.hotcell/state/*/* 2>/dev/null; true").stdout(), "");
}
