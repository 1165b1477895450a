//! What the copy and the workspace carry over to each other.

use hotcell_tests::{Screen, hotcell_binary};

use super::*;

#[test]
fn modes_symlinks_and_deletions_carry_over_both_ways() {
    const LIST: &str = "find . -name .git -prune -o -type f -printf '%p %m %T@ ' -exec cksum {} \\; \
        -o -printf '%p %y %m %l\\n' | grep -av '^\\. ' | LC_ALL=C sort";
    const CHANGES: [&str; 5] = [
        "mkdir -p a/b/c empty && seq 400000 >a/b/big && touch a/none $'odd\\xff\\n' && ln -s /etc/x link",
        "chmod 750 a/b/big a && mv a/b moved && ln -sfn ../up link && echo one >>README",
        "rm -r moved link && echo file >moved && mkdir link && ln README link/hard && rmdir empty",
        "echo two >>link/hard && rm -r a moved odd*",
        "rm -r link",
    ];
    let lab = unshared();
    let mut mcp = Mcp::start(&lab);
    for in_cell in [true, false] {
        for change in CHANGES {
            if in_cell {
                mcp.exec(change).stdout();
            } else {
                lab.host(change).ok();
            }
            let theirs = mcp.exec(LIST);
            assert_eq!(theirs.stdout(), lab.host(LIST).ok(), "{change}");
            assert!(theirs["notes"].is_null(), "{theirs:#?}");
        }
    }
    mcp.exec("touch tool && chmod 6755 tool && mkfifo pipe").stdout();
    assert_eq!(lab.host("stat -c %a tool; ls").ok(), "755\nREADME\ntool");
}

#[test]
fn a_later_cell_copies_only_what_changed_and_a_lost_copy_deletes_nothing() {
    let lab = unshared();
    lab.write("gone", "");
    let stamp = "stat -c '%i %z' README";
    let first = lab.cell(stamp).ok();
    lab.host("rm gone && echo new >new").ok();
    assert_eq!(lab.cell(&format!("{stamp}; ls")).ok(), format!("{first}\nREADME\nnew"));
    fs::remove_dir_all(lab.far(FAR_STATE).join("copies")).unwrap();
    assert_eq!(lab.cell("ls; git log --format=%s").ok(), "README\nnew\nfirst");
    assert_eq!(lab.host("ls").ok(), "README\nnew");
}

#[test]
fn more_changes_than_inotify_queues_all_arrive() {
    let lab = unshared();
    lab.write("many/first", "");
    lab.cell("cd many && for i in 1 2; do for j in {1..5000}; do echo >$j; done; done; echo last >first; exit 3").denied("");
    assert_eq!(lab.host("ls many | wc -l; cat many/first").ok(), "5001\nlast");
    lab.host("rm many/1* && echo host >many/first").ok();
    assert_eq!(lab.cell("ls many | wc -l; cat many/first").ok(), "3890\nhost");
}

#[test]
fn a_read_only_workspace_follows_the_host_and_takes_nothing_back() {
    let lab = unshared();
    lab.policy("workspace.mode = 'ro'");
    lab.cell("cat README && touch made").denied("Read-only");
    lab.write(copy(&lab).join("planted"), "");
    lab.write("README", "new");
    assert_eq!(lab.cell("cat README").ok(), "new");
    assert_eq!(lab.host("ls").ok(), "README");
}

#[test]
fn cells_at_the_same_time_have_a_copy_each_and_meet_in_the_workspace() {
    let lab = unshared();
    let (mut first, mut second) = (Mcp::start(&lab), Mcp::start(&lab));
    first.exec("echo one >shared; touch ~/own").stdout();
    assert_eq!(second.exec("echo two >>shared; cat shared; ls ~").stdout(), "one\ntwo\nproject");
    assert_eq!(first.exec("cat shared").stdout(), "one\ntwo");
}

#[test]
fn a_linked_worktree_commits() {
    let lab = unshared();
    lab.host("git worktree add -q ../linked").ok();
    let linked = lab.path("~/linked");
    let line = "echo 1 >a && git add -A && git commit -qm two && git config user.name Cell";
    lab.hotcell(&["run", "--workspace", &linked.to_string_lossy(), "--", "bash", "-c", line]).ok();
    assert_eq!(lab.host("git log -1 --format=%s linked; git -C ../linked status -s").ok(), "two");
    assert_eq!(lab.host("git config --local user.name").ok(), "Cell");
}

#[test]
fn when_both_sides_change_a_file_both_versions_are_kept() {
    let lab = unshared();
    lab.host("touch same edited deleted").ok();
    lab.cell("true").ok();
    // Between two cells, so that no harvest can fall between the two changes.
    let theirs = "echo cell | tee README deleted; echo alike >same; rm edited";
    lab.host(&format!("cd '{}' && {theirs}", copy(&lab).display())).ok();
    lab.host("echo host | tee README edited; echo alike >same; rm deleted").ok();
    let show = "ls | wc -l; cat README README.conflict-* same edited deleted";
    let answer = Mcp::start(&lab).exec(show);
    answer
        .notes("README is in conflict")
        .notes("edited is in conflict")
        .notes("deleted is in conflict");
    assert_eq!(answer.stdout(), "5\nhost\ncell\nalike\nhost\ncell");
    assert_eq!(lab.host(show).ok(), answer.stdout());
}

#[test]
fn state_goes_out_and_a_database_comes_back_consistent_while_it_is_written() {
    const WRITER: &str = "import os, sqlite3, sys\n\
        db = sqlite3.connect(os.path.expanduser(f'~/.agent/{sys.argv[1]}.db'), timeout=60)\n\
        db.executescript(f'''pragma journal_mode={sys.argv[1]}; pragma synchronous=off;\n\
        pragma wal_autocheckpoint=50; begin; create table t(id integer primary key, n, pad);\n\
        with recursive c(i) as (select 1 union select i+1 from c where i<400)\n\
        insert into t select i, 0, zeroblob(3000) from c; commit''')\n\
        import random, time\n\
        while True:\n \
        with db:\n  \
        for by in (1, -1) * 5: db.execute('update t set n=n+? where id=?', (by, random.randint(1, 400)))\n \
        time.sleep(.002)";
    const CHECK: &str = "import sqlite3, sys\n\
        db = sqlite3.connect(sys.argv[1])\n\
        print(*db.execute('pragma integrity_check').fetchone(), *db.execute('select sum(n), max(n) > 0 from t').fetchone())";
    let mut lab = unshared();
    if !lab.needs(&["python3"]) {
        return;
    }
    lab.set_env("CHECK", CHECK);
    lab.write("writer.py", WRITER);
    lab.policy("paths.persist = ['~/.agent']");
    lab.hotcell(&[
        "run",
        "--backend",
        "native",
        "--",
        "sh",
        "-c",
        "mkdir ~/.agent; echo native >~/.agent/from",
    ])
    .ok();
    let kept =
        PathBuf::from(lab.host("echo ~/.local/state/hotcell/workspaces/v1/*/home/.agent").ok());

    let mut mcp = Mcp::start(&lab);
    assert_eq!(mcp.exec("cat ~/.agent/from; touch ~/other").stdout(), "native");
    let writers =
        ["wal", "delete"].map(|mode| mcp.background(&format!("python3 writer.py {mode}")));
    let stamps =
        || lab.host(&format!("cd '{}' && stat -c %z wal.db-wal delete.db", kept.display()));
    let mut last = String::new();
    for _ in 0..3 {
        eventually("another copy has come", || {
            std::thread::sleep(std::time::Duration::from_millis(200));
            let now = stamps();
            now.status == 0 && std::mem::replace(&mut last, now.stdout.clone()) != now.stdout
        });
    }
    for writer in &writers {
        assert_eq!(mcp.job("read", writer, json!({}))["state"], "running");
    }
    // No last harvest: this is a copy that was taken in the middle of the writing.
    drop(mcp);
    for mode in ["wal", "delete"] {
        assert_eq!(
            lab.host(&format!("python3 -c \"$CHECK\" '{}/{mode}.db'", kept.display())).ok(),
            "ok 0 1"
        );
    }
    assert!(!kept.with_file_name("other").exists());
}

#[test]
fn a_long_copy_shows_its_progress_on_a_terminal() {
    const SLOW: &str = "import os, time\n\
        while data := os.read(0, 1 << 16):\n \
        os.write(1, data); time.sleep(.02)";
    let mut lab = linked_by("far | python3 -c \"$SLOW\"");
    lab.set_env("SLOW", SLOW);
    if !lab.needs(&["python3"]) {
        return;
    }
    let line =
        format!("'{}' run -- truncate -s 4M big; echo status $?", hotcell_binary().display());
    let mut screen = Screen::open(&lab, &line);
    screen.await_text("bringing back [");
    screen.await_text("status 0");
    assert_eq!(lab.read("big").len(), 4 << 20);
}

#[test]
fn a_file_that_the_disk_has_no_room_for_stays_and_costs_no_other() {
    let lab = unshared();
    let disk = rustix::fs::statvfs(&lab.workspace).unwrap();
    // It is all a hole, so it takes no room where it is.
    let too_much = disk.f_blocks * disk.f_frsize + 1;
    let mut mcp = Mcp::start(&lab);
    mcp.exec(&format!("mv README moved && truncate -s {too_much} moved && echo 1 >small"))
        .notes("no room");
    assert!(lab.exists("README") && lab.exists("small") && !lab.exists("moved"));
    mcp.exec("truncate -s 8 moved").stdout();
    assert!(!lab.exists("README") && lab.read("moved") == "read me\n");
}
