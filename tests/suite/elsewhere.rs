//! No success hides that the work went where the host will not find it.

use hotcell_tests::{Answer, Lab, Mcp, on_every_backend};
use serde_json::json;

const ALONE: &str = "is outside the workspace, so it is the cell's alone";

on_every_backend!(
    a_write_beside_the_workspace_gets_a_note,
    a_worktree_that_the_host_lacks_is_refused
);

#[track_caller]
fn assert_quiet(answer: &Answer) {
    answer.stdout();
    assert!(!answer.text.contains("outside the workspace"), "{answer:#?}");
}

fn a_write_beside_the_workspace_gets_a_note(lab: Lab) {
    let mut mcp = Mcp::start(&lab);
    let alone = |name: &str| format!("{} {ALONE}", lab.home.join(name).display());
    let write = json!({"path": "../notes.md", "content": "one\n"});
    mcp.call("write_file", write).ok().notes(&alone("notes.md")).notes("`sandbox_request`");
    let edit = json!({"path": "../notes.md", "old": "one", "new": "two"});
    mcp.call("edit_file", edit).ok().notes(&alone("notes.md"));
    let patch = "*** Begin Patch\n*** Add File: ../patched\n+x\n*** End Patch\n";
    mcp.call("apply_patch", json!({"patch": patch})).ok().notes(&alone("patched"));
    for (line, name) in [
        ("echo x >>../notes.md", "notes.md"),
        ("git init -q ../other", "other"),
        ("mkdir -p ~/Desktop && cp README ~/Desktop/", "Desktop"),
        ("cp README ~/Desktop/out.pdf", "Desktop/out.pdf"),
        ("touch made && mv made ../moved", "moved"),
        ("echo x >../.env", ".env"),
    ] {
        let answer = mcp.exec(line);
        answer.notes(&alone(name)).stdout();
        assert_eq!(answer.text.matches(ALONE).count(), 1, "{answer:#?}");
        assert!(!lab.home.join(name).exists());
    }
    for line in [
        "mkdir -p ~/.cache/tool ~/go/pkg && touch ~/.cache/tool/a ~/.history",
        "echo x >/tmp/scratch && mkdir /tmp/d && cd /tmp/d && echo x >../other",
        "mkdir -p $PWD/sub && cd sub && echo x >../inside",
        "mkdir ../brief && rmdir ../brief && cat ../notes.md",
    ] {
        assert_quiet(&mcp.exec(line));
    }
    assert!(
        !mcp.call("write_file", json!({"path": "/tmp/a", "content": ""})).ok().text.contains(ALONE)
    );
}

fn a_worktree_that_the_host_lacks_is_refused(lab: Lab) {
    let mut mcp = Mcp::start(&lab);
    for place in ["../side", "~/.cache/a/deep", "/tmp/scratch", "--detach $(mktemp -d)"] {
        let answer = mcp.exec(&format!("git worktree add {place}"));
        answer.notes("git worktree add .worktrees/NAME");
        assert!(answer["exit_code"] != 0 && !answer.text.contains(ALONE), "{answer:#?}");
        assert_eq!(lab.host("git worktree list | wc -l; git worktree prune -nv 2>&1").ok(), "1");
    }
    assert_quiet(&mcp.exec("git worktree add -q .worktrees/side side"));
    assert_eq!(lab.host("git -C .worktrees/side branch --show-current").ok(), "side");
    assert_quiet(&mcp.exec("git init -q /tmp/own && cd /tmp/own && git commit -qm 1 --allow-empty && git worktree add -q ../tree"));
}

#[test]
fn the_same_holds_for_a_workspace_outside_the_home_folder() {
    let mut lab = Lab::new();
    let in_tmp = tempfile::tempdir_in("/tmp").unwrap();
    for workspace in [lab.root.join("apart"), in_tmp.path().canonicalize().unwrap()] {
        std::fs::create_dir_all(&workspace).unwrap();
        lab.workspace = workspace;
        lab.host("git init -q && git commit -q --allow-empty -m first").ok();
        let mut mcp = Mcp::start(&lab);
        // It fails where the folder above the workspace is not one of the cell's own.
        mcp.exec("echo x >../notes.md").notes("notes.md is outside the workspace");
        mcp.call("write_file", json!({"path": "../more.md", "content": ""}))
            .notes("outside the workspace");
        mcp.exec("git clone -q . ../clone").notes("clone is outside the workspace");
        mcp.exec("git worktree add ../side").notes("was refused");
        assert_quiet(&mcp.exec("touch /tmp/scratch"));
    }
}

#[test]
fn a_shared_folder_gets_no_note_and_takes_a_worktree() {
    let lab = Lab::with_repository();
    lab.host("mkdir ~/Desktop").ok();
    lab.cell("cp README ~/Desktop/").denied("Desktop is outside the workspace");
    lab.policy("[[mount]]\nhost = '~/Desktop'\nmode = 'rw'\n");
    let mut mcp = Mcp::start(&lab);
    assert_quiet(&mcp.exec("cp README ~/Desktop/ && git worktree add -q ../Desktop/side"));
    let write = mcp.call("write_file", json!({"path": "../Desktop/notes.md", "content": "x"}));
    assert!(!write.ok().text.contains(ALONE) && lab.exists("~/Desktop/notes.md"));
    assert_eq!(lab.host("git -C ~/Desktop/side branch --show-current").ok(), "side");
}

#[test]
fn a_command_is_told_of_three_places_and_three_stand_ins() {
    let lab = Lab::new();
    lab.host("for n in 1 2 3 4; do echo A=1 >.env.$n; done").ok();
    let told = lab.cell("for n in 1 2 3 4; do cp .env.$n ../$n; done").stderr;
    assert_eq!([ALONE, "read a stand-in"].map(|it| told.matches(it).count()), [3, 3], "{told}");
}
