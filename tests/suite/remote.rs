//! Cells on another machine. What holds on every backend is in `conformance`.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;

use hotcell_tests::{Lab, Mcp, Screen, eventually, hotcell_binary};
use rustix::process::Signal;
use serde_json::json;

const FAR_STATE: &str = "home/.local/state/hotcell/remote/v1";

/// A lab whose link is a bash line, in which `far` gives the other machine's shell.
fn linked_by(line: &str) -> Lab {
    let mut lab = Lab::with_far_machine();
    let line = format!("far() {{ '{}' sh; }}; {line}", lab.far("enter").display());
    lab.reach_by(&["bash", "-c", &line]);
    lab
}

fn unshared() -> Lab {
    linked_by("far")
}

/// The other machine's copy of the workspace.
fn copy(lab: &Lab) -> PathBuf {
    lab.host(&format!("ls -d '{}'/copies/*/tree-*/", lab.far(FAR_STATE).display())).ok().into()
}

#[test]
fn the_hands_are_uploaded_once_and_again_when_they_differ() {
    let Some(lab) = Lab::over_ssh() else { return };
    assert_eq!(lab.cell("whoami; echo $HOME").ok(), format!("far\n{}", lab.home.display()));
    let hands = format!("'{}'/hands/*/hotcell-hands", lab.far(FAR_STATE).display());
    let look = || lab.host(&format!("stat -c '%i %z' {hands}")).ok();
    let uploaded = look();
    lab.cell("true").ok();
    assert_eq!(look(), uploaded);
    let sum = || lab.host(&format!("cksum {hands}")).ok();
    let sound = sum();
    lab.host(&format!("chmod u+w {hands} && echo >>{hands}")).ok();
    lab.cell("true").ok();
    assert_eq!(sum(), sound);
}

#[test]
fn doctor_tries_the_walls_on_the_other_machine() {
    let lab = unshared();
    lab.hotcell(&["doctor"]).ok();
    assert!(lab.exists(lab.far(FAR_STATE).join("copies")));
}

#[test]
fn what_cannot_work_is_refused_and_nothing_runs() {
    let mut lab = unshared();
    lab.policy("[[mount]]\nhost = '/usr/share'");
    lab.cell("touch ran").refused("has no mounts");
    lab.policy("paths.private = ['/opt/*/key']");
    lab.cell("touch ran").refused("has a wildcard");
    lab.policy("paths.persist = ['~/project/a']");
    lab.cell("touch ran").refused("overlaps the workspace");

    let uname = lab.write_program(lab.far("bin/uname"), "#!/bin/sh\necho Linux vax\n");
    lab.reach_by(&[
        "env",
        &format!("PATH={}:/usr/bin:/bin", uname.with_file_name("").display()),
        "sh",
    ]);
    lab.cell("touch ran").refused("the other machine is Linux vax");
    lab.reach_by(&["sh", "-c", "echo no route >&2"]);
    lab.cell("touch ran").refused("no route").says("POSIX shell");
    let planted = lab.write_program("ssh", "#!/bin/sh\ntouch \"${0%/*}/ran\"\n");
    lab.reach_by(&[&planted.to_string_lossy()]);
    lab.cell("touch ran").refused("outside the workspace");
    lab.start_policies_with("backend = 'remote'\n");
    lab.cell("touch ran").refused("Set remote.command");
    assert!(!lab.exists("ran"));
}

#[test]
fn a_workspaces_command_needs_trust() {
    let lab = Lab::with_far_machine();
    let line =
        format!("touch '{}'; exec '{}' sh", lab.far("ran").display(), lab.far("enter").display());
    lab.policy("backend = 'remote'");
    lab.write("hotcell.toml", format!("remote.command = {}", json!(["sh", "-c", line])));
    lab.cell("true").refused("remote.command");
    assert!(!lab.exists(lab.far("ran")));
    lab.hotcell(&["trust", "--yes"]).ok();
    assert_eq!(lab.cell("whoami").ok(), "far");
}

#[test]
fn a_shared_workspace_is_bound_and_another_is_copied() {
    let lab = unshared();
    let inode = "stat -c %d:%i README";
    assert_ne!(lab.cell(inode).ok(), lab.host(inode).ok());
    lab.share_with_far_machine();
    lab.write(".env", "KEY=secret");
    assert_eq!(lab.cell(inode).ok(), lab.host(inode).ok());
    lab.cell("cat .env").denied("Permission denied");
    lab.cell("echo planted >.envrc").says("quarantine");
    assert!(!lab.exists(".envrc") && !copy(&lab).join(".env").exists());
}

#[test]
fn the_other_machines_secrets_are_hidden() {
    let lab = unshared();
    lab.cell("cat /etc/group && ! cat /etc/shadow").ok();
    lab.cell(&format!("ls '{}'", lab.far("home").display())).denied("No such file");
    lab.policy("paths.private = ['/etc/group']");
    lab.cell("cat /etc/group").denied("Permission denied");
}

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
fn a_running_jobs_files_arrive_and_its_repository_loses_its_hooks() {
    let lab = unshared();
    let mut mcp = Mcp::start(&lab);
    let plant = "git init -q made && echo planted >made/.git/hooks/pre-commit";
    let job = mcp.background(&format!("{plant} && touch zero; sleep 600"));
    eventually("the job's file has come", || lab.exists("zero"));
    assert_eq!(mcp.job("read", &job, json!({}))["state"], "running");
    mcp.finish();
    assert!(lab.exists("made/.git/HEAD") && !lab.exists("made/.git/hooks/pre-commit"));
    assert!(lab.hotcell(&["quarantine"]).ok().contains("pre-commit"));
}

#[test]
fn a_linked_worktree_commits() {
    let lab = unshared();
    lab.host("git worktree add -q ../linked").ok();
    let linked = lab.path("~/linked");
    let line = "echo 1 >a && git add -A && git commit -qm two && ! git config a.b c";
    lab.hotcell(&["run", "--workspace", &linked.to_string_lossy(), "--", "bash", "-c", line]).ok();
    assert_eq!(lab.host("git log -1 --format=%s linked; git -C ../linked status -s").ok(), "two");
}

#[test]
fn private_bytes_never_reach_the_other_machine() {
    let lab = unshared();
    lab.policy("paths.private = ['vault/']");
    for path in [".env", "vault/key", "node_modules/a/.env", "target.txt"] {
        lab.write(path, "hunter2");
    }
    lab.host("ln .env twin && ln -s target.txt .env.local && echo plain2 >plain").ok();
    let mut mcp = Mcp::start(&lab);
    for path in [".env", "vault/key", "node_modules/a/.env", "twin", ".env.local"] {
        assert!(
            mcp.exec(&format!("cat {path}")).string("stderr").contains("Permission denied"),
            "{path}"
        );
    }
    let holders = |word| lab.host(&format!("grep -rls {word} '{}'", copy(&lab).display())).stdout;
    assert_eq!((holders("hunter2"), holders("plain2").lines().count()), (String::new(), 1));
    // What the cell writes under such a name serves it there.
    mcp.exec("mkdir app && echo A=1 >app/.env").notes("app/.env is private");
    assert_eq!(mcp.exec("cat app/.env").stdout(), "A=1");
    assert!(lab.exists("app") && !lab.exists("app/.env"));
}

#[test]
fn a_copy_that_was_tampered_with_changes_no_private_or_protected_path() {
    let lab = unshared();
    lab.write(".env", "KEY=secret");
    lab.write(".vscode/tasks.json", "{}");
    lab.host("mkdir ~/outside && ln -s ~/outside out").ok();
    let config = lab.read(".git/config");
    lab.cell("true").ok();
    lab.host(&format!(
        "cd '{}' && rm -rf .env .vscode out && mkdir out && ln -s /tmp .idea && for file in .env .git/config \
         .git/commondir .git/hooks/pre-commit hotcell.toml out/file plain; do echo planted >$file; done",
        copy(&lab).display()
    ))
    .ok();
    let next = lab.cell("cat .vscode/tasks.json; ! cat .env && ! echo >.git/config");
    assert_eq!(next.says(".git/config is protected").ok(), "{}");
    assert_eq!(lab.host("grep -rl planted . ~/outside | sort").ok(), "./out/file\n./plain");
    assert_eq!((lab.read(".git/config"), lab.read(".env")), (config, "KEY=secret".into()));
    assert!(lab.exists(".vscode/tasks.json") && !lab.exists(".idea"));
}

#[test]
fn a_forged_path_lands_nowhere() {
    const FORGE: &str = "import os, sys\n\
        while data := os.read(0, 1 << 20):\n \
        os.write(1, data.replace(b'aaa/evil', os.environb[b'FORGED']))";
    for (forged, said) in [
        ("../.evil", "broke the protocol"),
        ("a//.evil", "broke the protocol"),
        ("out/evil", "out/evil was not brought back"),
        ("a/b/fine", ""),
    ] {
        let mut lab = linked_by("far | python3 -c \"$FORGE\"");
        lab.set_env("FORGE", FORGE);
        lab.set_env("FORGED", forged);
        if !lab.needs(&["python3"]) {
            return;
        }
        lab.host("mkdir ~/outside && ln -s ~/outside out").ok();
        lab.cell("mkdir aaa && touch aaa/evil").says(said);
        assert_eq!(lab.host("find ~ -name '*evil'").ok(), "", "{forged}");
        assert_eq!(lab.exists("a/b/fine"), said.is_empty());
    }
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
fn cutting_the_link_at_100_points_of_a_harvest_tears_no_file() {
    /// Each is one line, its version, over and over. The last two are state.
    const FILES: [(&str, usize); 6] = [
        ("a", 600_000),
        ("b", 400),
        ("c", 1_200_000),
        ("d", 40_000),
        ("~/.agent/e", 700_000),
        ("~/.agent/f", 500_000),
    ];
    let lab = linked_by("exec 3<&0; exec stdbuf -o0 head -c \"$(cat ~/budget)\" < <(far <&3)");
    lab.policy("paths.persist = ['~/.agent']");
    let write = |version: usize, budget: usize| {
        lab.write("~/budget", budget.to_string());
        let one = |(name, size)| format!("yes {version:03} | head -c {size} >{name};");
        lab.cell(&format!("mkdir -p ~/.agent; {}", FILES.map(one).concat()))
    };
    write(0, 1 << 30).ok();
    let home = PathBuf::from(lab.host("echo ~/.local/state/hotcell/workspaces/v1/*/home").ok());
    let versions = || {
        FILES.map(|(name, size)| {
            let content =
                lab.read(name.strip_prefix("~/").map_or(name.into(), |name| home.join(name)));
            assert!(content == content[..4].repeat(size / 4), "{name} is torn");
            content[..3].to_owned()
        })
    };

    // What one cut leaves, the next cell begins with. So all but the first bytes are a harvest's.
    let (first, all) = (20_000, FILES.iter().map(|(_, size)| size).sum::<usize>());
    let mut random: u64 = 0x5eed;
    let mut seen = HashSet::new();
    for version in 1..=100 {
        random = random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        write(version, first + (random >> 33) as usize % (all - first)).says("the other machine");
        let now = versions();
        assert_eq!(now[4], now[5], "state came back in part");
        seen.insert(now);
        assert_eq!(
            lab.host(&format!("ls -A; ls -A '{}'", home.display())).ok().matches("staged").count(),
            0
        );
    }
    assert!(seen.len() > 20 && seen.iter().any(|now| now[0] != now[3]), "{seen:?}");
    write(101, 1 << 30).ok();
    assert_eq!(versions(), ["101"; 6]);
    assert_eq!(lab.host("LC_ALL=C ls").ok(), "README\na\nb\nc\nd");
}

fn a_broken_link_loses_the_call(signal: Signal) {
    let Some(lab) = Lab::over_ssh() else { return };
    let mut mcp = Mcp::start(&lab);
    mcp.exec("true").stdout();
    let name = lab.far("sleeper").display().to_string();
    let command = format!("echo once >>log; exec -a {name} sleep 600");
    let call = mcp.begin("exec", json!({"command": command, "wait_ms": 150_000}));
    let is_running = || lab.host(&format!("pgrep -f '^{name}'")).status == 0;
    eventually("the command runs", is_running);
    lab.sshd.as_ref().unwrap().signal(signal);
    assert_eq!(mcp.answer(call)["state"], "lost");
    eventually("the far cell has ended", || !is_running());
    lab.sshd.as_ref().unwrap().signal(Signal::KILL);
    assert_eq!(mcp.exec("cat log").notes("was lost").stdout(), "once");
    assert_eq!(lab.read("log"), "once\n");
}

#[test]
fn a_cut_link_loses_the_call_and_the_next_cell_brings_its_work_back() {
    a_broken_link_loses_the_call(Signal::KILL);
}

#[test]
fn a_stalled_link_ends_the_cell_by_heartbeat() {
    a_broken_link_loses_the_call(Signal::STOP);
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
fn a_new_match_of_a_host_rule_travels_in_neither_direction() {
    let lab = unshared();
    lab.policy("[paths]\nprivate = ['~/**/*.pem']");
    let mut mcp = Mcp::start(&lab);
    mcp.exec("true").stdout();
    lab.write("key.pem", "secret");
    lab.write("plain", "open");
    assert_eq!(
        mcp.exec("cat plain key.pem; echo made | tee made.pem >made; true").stdout(),
        "open"
    );
    assert_eq!(fs::read(copy(&lab).join("key.pem")).unwrap_or_default(), b"");
    assert!(lab.exists("made") && !lab.exists("made.pem"));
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
