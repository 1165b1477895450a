//! A job gains no right from the gate that makes its calls.

use hotcell_tests::{Lab, Mcp, on_bound_workspaces};

use super::GROUNDS;

on_bound_workspaces!(
    a_read_only_role_changes_and_proposes_nothing,
    the_reapers_entries_in_proc_stay_closed,
    no_route_fills_a_protected_file_on_the_host,
    neither_a_crash_nor_a_folder_takes_a_protected_name,
);

fn a_read_only_role_changes_and_proposes_nothing(lab: Lab) {
    lab.host("mkdir folder; echo mine >.envrc; git add -A; git commit -qm more").ok();
    let changes = [
        "echo x >new",
        "echo x >>README",
        "echo x 3<README >/proc/self/fd/3",
        "truncate -s 1 README",
        "ln README second",
        "ln -s README link",
        "mkdir made",
        "mkfifo fifo",
        "rmdir folder",
        "mv README moved",
        "echo x >>.envrc",
        "echo x >.mcp.json",
        "echo A=1 >.env",
        "git config user.name Other",
        "rm .envrc",
    ];
    let look = || lab.host("ls -AlR --full-time . | grep -v ^total; cat .git/config").ok();
    let mut reviewer = Mcp::with_options(&lab, &["--role", "reviewer"]);
    reviewer.exec("true").stdout();
    let before = look();
    for ground in GROUNDS {
        assert_eq!(ground.run(&mut reviewer, "cat README 2>/dev/null").stdout(), "read me");
        for change in changes.iter().chain(&["chmod 700 README"]) {
            let answer = ground.run(&mut reviewer, change);
            assert!(answer["exit_code"].as_i64().is_some_and(|code| code != 0), "{answer:#?}");
        }
    }
    assert_eq!(look(), before);
    lab.assert_waiting(&[]);
    reviewer.finish().ok();
    Mcp::start(&lab).exec(&changes[..11].join(" && ")).stdout();

    let mut reviewer = Mcp::with_options(&lab, &["--role", "reviewer"]);
    let through_draft = "echo y 3<.envrc >>/proc/self/fd/3; cat .envrc";
    assert_eq!(reviewer.exec(through_draft).stdout(), "mine\nx");
}

fn the_reapers_entries_in_proc_stay_closed(lab: Lab) {
    // Each entry is only opened. The kernel lets a process open its own, and the gate is the reaper.
    let opens = r#"
        try() {
            for entry in mem environ maps fd/0 fd/1 fd/2 fd/3 fd/4 cwd/README root/dev/null; do
                (: <$1/$entry) 2>/dev/null && echo "read $entry"
            done
            for entry in mem fd/1 fd/3 fd/4 root/dev/null; do
                (: >>$1/$entry) 2>/dev/null && echo "write $entry"
            done
            true
        }"#;
    let mut mcp = Mcp::start(&lab);
    for ground in GROUNDS {
        let mut run = |line| ground.run(&mut mcp, &format!("{opens}; {line}")).stdout().to_owned();
        let own = run("try /proc/self");
        assert!(own.contains("read environ") && own.contains("write root/dev/null"), "{own}");
        assert_eq!(run("try /proc/$PPID; try /proc/1; try /proc/self/../$PPID"), "");
        assert_eq!(run("for t in /proc/$PPID/task/*; do try $t; try /proc/${t##*/}; done"), "");
        assert_eq!(run("ln -sfn /proc/$PPID /tmp/link; try /tmp/link"), "");
        assert_eq!(run("cd /proc/$PPID && try . && try /proc/self/cwd"), "");
    }
}

fn no_route_fills_a_protected_file_on_the_host(lab: Lab) {
    lab.install_probe("strain");
    for ground in GROUNDS {
        for name in ["swapped", "reopened", "aliased", "mapped", "cut", "emptied", "mode"] {
            lab.write(format!("{ground:?}/.vscode/{name}"), "the person's\n");
            lab.write(format!("{ground:?}/free/{name}"), "the person's\n");
        }
    }
    let list = "find */.vscode ! -type d ! -empty -printf '%p %y %m %n ' -exec cat {} \\; | sort";
    let before = lab.host(list).ok();
    let mut mcp = Mcp::start(&lab);
    for ground in GROUNDS {
        assert_eq!(ground.run_apart(&mut mcp, "../strain routes").stdout(), "13");
        assert_eq!(lab.host(list).ok(), before);
    }
    mcp.finish().ok();
    assert_eq!(lab.host(list).ok(), before);
    assert_eq!(lab.host("find */.vscode -empty").ok(), "");
    lab.assert_quarantine_is_empty();
}

fn neither_a_crash_nor_a_folder_takes_a_protected_name(lab: Lab) {
    lab.write(".claude/settings.json", "{}");
    let mut mcp = Mcp::start(&lab);
    let crash = "ulimit -c unlimited && cd .claude && { sh -c 'kill -SEGV $$'; ulimit -Hc; }";
    assert_eq!(mcp.exec(crash).stdout(), "0");
    assert_eq!(lab.host("ls .claude").ok(), "settings.json");
    for name in [".git/commondir", "hotcell.toml"] {
        mcp.exec(&format!("mkdir {name}")).ok().notes("cannot be a folder");
        assert!(!lab.exists(name));
    }
    mcp.exec("umask 0; mkdir -p app/config .vscode/more && chmod 777 app .claude .git").stdout();
    assert_eq!(lab.host("echo $(stat -c %a app .claude .git .vscode)").ok(), "777 775 775 775");
}

#[test]
fn a_socket_does_not_stop_the_hosts_git() {
    let lab = Lab::with_repository();
    let bind = r#"python3 -c 'import socket as s; s.socket(s.AF_UNIX).bind(".git/commondir")'"#;
    Mcp::start(&lab).exec(bind).ok().notes("was removed");
    lab.host("git status").ok();
}
