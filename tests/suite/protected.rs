//! Protected paths can be read, and work's changes to them only wait.

use hotcell_tests::{Lab, Mcp, eventually, hotcell_binary, skip};
use serde_json::json;

const PROPOSED: &str = "waits as a proposal";

#[test]
fn protected_paths_are_readable_and_cannot_be_changed() {
    let lab = Lab::with_repository();
    let files = [
        ".envrc",
        "sub/.mcp.json",
        ".vscode/tasks.json",
        "hotcell.toml",
        ".git/hooks/pre-push",
        ".github/mcp.json",
        ".github/lsp.json",
        ".github/copilot/settings.json",
        ".hg/hgrc",
        ".hg/hgrc-not-shared",
        "a/.hg/sharedpath",
        ".sl/config",
        ".git/sl/config",
        ".jj/repo/config.toml",
        ".jj/workspace-config.toml",
        ".jj/repo/store/git_target",
        "a/.jj/repo",
        ".bzr/branch/branch.conf",
        "_darcs/prefs/defaults",
        ".pijul/config",
        ".fslckout",
    ];
    for file in files {
        lab.write(file, "# mine\n");
    }
    let look = || lab.host(&format!("stat -c '%n %a %h' {0} && cat {0}", files.join(" "))).ok();
    let before = look();
    let mut mcp = Mcp::start(&lab);
    for file in files {
        assert_eq!(mcp.exec(&format!("cat {file}")).stdout(), "# mine");
        mcp.exec(&format!("echo x >>{file}")).notes(PROPOSED).stdout();
        assert_eq!(mcp.exec(&format!("cat {file}")).stdout(), "# mine\nx");
        mcp.exec(&format!("ln {file} twin; echo y >>twin; rm twin")).stdout();
    }
    assert_eq!(look(), before);
    // Some files of other version control do no harm by going or by their mode.
    for file in &files[..8] {
        mcp.exec(&format!("chmod +x {file}; mv {file} x; rm -f {file}")).ok();
    }
    mcp.finish().ok();
    assert_eq!(look(), before);
    lab.deny_all();

    lab.cell_proposes("touch .vscode/new", ".vscode/new").ok();
    lab.cell_proposes("mv sub other", "sub/.mcp.json").denied("Operation not permitted");
    lab.cell("mv .git elsewhere").denied("busy");
    assert_eq!(look(), before);
    lab.cell("touch sub/new && echo x >>README").ok();
}

#[test]
fn notes_name_the_rule() {
    let lab = Lab::new();
    lab.write("sub/.envrc", "# mine\n");
    let mut mcp = Mcp::start(&lab);
    let rule = "sub/.envrc is protected by the rule `.envrc`";
    mcp.exec("echo x >sub/.envrc").notes(rule);
    mcp.call("read_file", json!({"path": "sub/.envrc"})).ok();
    mcp.call("write_file", json!({"path": "sub/.envrc", "content": "y"})).ok().notes(rule);
    mcp.exec("mv sub other").notes("sub cannot be moved, because it holds sub/.envrc");
    assert_eq!(lab.read("sub/.envrc"), "# mine\n");
}

#[test]
fn one_that_is_absent_gets_no_placeholder() {
    let lab = Lab::new();
    assert_eq!(lab.cell("ls -A").ok(), "");
    assert_eq!(lab.host("ls -A").ok(), "");
}

#[test]
fn none_that_work_makes_lands_however_it_arrives() {
    let ways = [
        ("echo x >.envrc", ".envrc"),
        ("mkdir -p a/b/.vscode && echo x >a/b/.vscode/tasks.json", "a/b/.vscode/tasks.json"),
        ("ln -s kept .mcp.json", ".mcp.json"),
        ("ln kept .envrc", ".envrc"),
        ("mkdir d && ln -s d .claude", ".claude"),
        (
            "mkdir -p node_modules/p && echo x >node_modules/p/.envrc && mv node_modules/p p",
            "p/.envrc",
        ),
        (
            "mkdir -p target && echo x >target/.envrc && chmod 500 target && mv target out",
            "out/.envrc",
        ),
    ];
    for (line, path) in ways {
        let lab = Lab::new();
        lab.cell_proposes(&format!("echo kept >kept && {line}"), path);
        assert_eq!(lab.read("kept"), "kept\n");
    }

    let lab = Lab::new();
    lab.cell("mkfifo .envrc").denied("Operation not permitted");
    lab.cell("mkdir -p target/d && echo x >target/d/.envrc && chmod 100 target/d && mv target out")
        .denied("Permission denied");
    assert_eq!(lab.host("chmod -R u+rwx . && find . -name .envrc").ok(), "./target/d/.envrc");
}

#[test]
fn work_that_keeps_locking_a_folder_hides_nothing_in_it() {
    let lab = Lab::new();
    lab.write(
        "lock.py",
        "import os, threading\n\
         for n in range(300): os.makedirs(f'target/{n}'); open(f'target/{n}/.envrc', 'w').close()\n\
         folder = os.open('target', os.O_RDONLY)\n\
         threading.Thread(target=lambda: [os.fchmod(folder, 0) for _ in iter(int, 1)], daemon=True).start()\n\
         for _ in range(50):\n    \
             try: os.rename('target', 'out')\n    \
             except OSError as error: print(error.strerror, flush=True)\n",
    );
    // The cell is ended only if work wins the race, which it never does against root.
    let outcome = lab.cell("python3 lock.py");
    let is_ended = outcome.stderr.contains("keeps changing the mode");
    assert!(is_ended || outcome.ok().contains("cross-device"), "{outcome:#?}");
    assert!(!lab.exists("out"));
    assert_eq!(lab.host("chmod 700 target && ls target | wc -l").ok(), "300");
}

#[test]
fn none_lands_while_its_job_still_runs() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    mcp.background_until(
        "echo x >.envrc; exec 3>.mcp.json; echo x >&3; echo made; sleep 600",
        "made",
    );
    eventually("the closed one is proposed", || {
        lab.proposals().iter().any(|it| it.path == ".envrc")
    });
    lab.assert_not_landed(".envrc");
    lab.assert_not_landed(".mcp.json");
}

#[test]
fn one_that_the_person_makes_between_calls_is_protected() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    mcp.exec("true").stdout();
    lab.write(".envrc", "# mine\n");
    lab.write("a/.vscode/tasks.json", "# mine\n");
    for file in [".envrc", "a/.vscode/tasks.json"] {
        mcp.exec(&format!("echo x >{file}")).notes(PROPOSED);
        assert_eq!(lab.read(file), "# mine\n");
    }
}

#[test]
fn the_persons_saves_and_renames_during_work_are_kept_and_protected() {
    let lab = Lab::with_repository();
    lab.write("a/.envrc", "# mine\n");
    let mut mcp = Mcp::start(&lab);
    mcp.background("sleep 600");
    lab.host("echo '# saved' >new && mv new a/.envrc && git config alias.st status").ok();
    for file in ["a/.envrc", ".git/config"] {
        let before = lab.read(file);
        mcp.exec(&format!("echo x >>{file}")).notes(PROPOSED);
        assert_eq!(lab.read(file), before);
    }
    lab.host("mv a b").ok();
    assert_eq!(mcp.exec("cat b/.envrc").stdout(), "# saved");
    mcp.exec("echo x >b/.envrc").notes(PROPOSED);
    mcp.finish();
    assert_eq!(lab.read("b/.envrc"), "# saved\n");
    lab.host("git st").ok();
}

#[test]
fn what_a_protected_name_leads_to_is_protected() {
    let lab = Lab::with_repository();
    for file in ["env/real", "scripts/check", ".mcp.json"] {
        lab.write(file, "# mine\n");
    }
    lab.host("ln -s env/real .envrc && ln -s ../../scripts/check .git/hooks/pre-commit").ok();
    lab.host("ln .mcp.json twin && ln -s ../../later/hook .git/hooks/pre-push").ok();
    lab.cell_proposes("echo x >.envrc", "env/real").ok();
    for file in ["env/real", "scripts/check", "twin"] {
        lab.cell_proposes(&format!("echo x >{file}"), file).ok();
    }
    lab.cell_proposes("rm .envrc", ".envrc").denied("Operation not permitted");
    lab.cell_proposes("mkdir other && touch other/hook scripts/new && ln -s other later", "later")
        .ok();
    lab.cell_proposes("mkdir later && touch later/hook", "later/hook").ok();
    assert!(!lab.exists("later/hook") && lab.exists("other/hook"));
}

#[test]
fn a_rule_holds_through_a_symlink_at_a_folder_that_it_names() {
    let lab = Lab::new();
    lab.write("d/hooks/a.json", "# mine\n");
    lab.cell_proposes("ln -s d .github && ln -s d other", ".github").ok();
    assert!(!lab.exists(".github") && lab.exists("other/hooks/a.json"));

    lab.host("ln -s d .github").ok();
    lab.cell_proposes("echo x >.github/hooks/a.json", "d/hooks/a.json").ok();
    lab.cell_proposes("mkdir d/agents && touch d/agents/a.md d/kept", "d/agents/a.md").ok();
    assert!(lab.exists(".github/kept"));
}

#[test]
fn a_policy_file_in_use_is_protected() {
    let lab = Lab::new();
    lab.write("ci/rules.toml", "version = 1\n");
    let write = ["--", "bash", "-c", "echo >>ci/rules.toml"];
    lab.hotcell(&[&["run", "--policy", "ci/rules.toml"], &write[..]].concat()).says(PROPOSED).ok();
    assert_eq!(lab.read("ci/rules.toml"), "version = 1\n");
    lab.deny_all();
    lab.hotcell(&[&["run"], &write[..]].concat()).ok();
    assert_eq!(lab.read("ci/rules.toml"), "version = 1\n\n");
}

#[test]
fn the_walls_hold_when_inotify_runs_out() {
    for limit in ["max_inotify_watches", "max_inotify_instances"] {
        let lab = Lab::new();
        lab.write("a/.env", "TOKEN=1\n");
        // The limit belongs to a user namespace that this test makes.
        let starved = |line: &str| {
            lab.host(&format!("unshare -Ur bash -c 'echo 0 >/proc/sys/user/{limit} && {line}'"))
        };
        if starved("true").status != 0 {
            return skip("cannot set the limits of a new user namespace");
        }
        let work = "mkdir b && touch b/.envrc b/plain && cat a/.env";
        let run = starved(&format!("{} run -- bash -c \"{work}\"", hotcell_binary().display()));
        run.withheld().says("inotify watches ran out").says(PROPOSED);
        assert!(lab.exists("b/plain") && !lab.exists("b/.envrc"));
    }
}

#[test]
fn a_folder_too_deep_to_search_is_hidden_and_gets_no_protected_file() {
    let lab = Lab::new();
    let dig = |depth, line| {
        format!(
            "n=$(printf %0200d {depth}); for _ in $(seq {depth}); do mkdir -p $n && cd $n || exit; done; {line}"
        )
    };
    assert_eq!(lab.cell(&dig(10, "touch plain")).stderr, "");
    // The second is deeper than any path can name.
    for depth in [19, 25] {
        lab.cell(&dig(depth, "echo x >.envrc"));
        assert_eq!(lab.host("find . -name .envrc").ok(), "");
        lab.host(&dig(depth, "echo A=hunter2 >.env")).ok();
        lab.cell(&dig(depth, "cat .env")).denied("cannot be searched for private files");
    }
}

#[test]
fn the_launcher_that_editors_run_is_protected_wherever_the_state_is() {
    let mut lab = Lab::new();
    lab.set_env("XDG_STATE_HOME", lab.root.join("state"));
    lab.write("~/.local/state/hotcell/launch/hotcell", "");
    lab.policy("[[mount]]\nhost = '~/.local'\nmode = 'rw'");
    lab.cell("touch ~/.local/state/other").ok();
    let launcher = "~/.local/state/hotcell/launch/hotcell";
    lab.cell_proposes(&format!("ln -sf /bin/false {launcher}"), launcher).ok();
    lab.cell_proposes("mv ~/.local/state/hotcell ~/.local/state/moved", launcher)
        .denied("Operation not permitted");
}

#[test]
fn a_disk_that_ignores_case_is_refused() {
    let lab = Lab::new();
    if !hotcell_tests::needs_root("only root may mount a disk image") || !lab.needs(&["lowntfs-3g"])
    {
        return;
    }
    lab.host("truncate -s 8M ~/image && /usr/sbin/mkntfs -qFf ~/image && mkdir ~/disk").ok();
    let on_disk = |options: &str, line: &str| {
        let hotcell = hotcell_binary().display().to_string();
        let line = format!(
            "lowntfs-3g -o {options} ~/image ~/disk || exit; trap \"umount -l ~/disk\" EXIT; \
             mkdir -p ~/disk/empty ~/disk/full && echo secret >~/disk/full/.env; {}",
            line.replace("hotcell", &hotcell)
        );
        lab.host(&format!("unshare --mount bash -c '{line}'"))
    };
    for line in [
        "cd ~/disk/full && hotcell run -- cat .ENV",
        "cd ~/disk/empty && hotcell run -- touch .ENVRC",
        "hotcell up && hotcell grant ~/disk/full; status=$?; hotcell down; exit $status",
    ] {
        on_disk("ignore_case", line).refused("is on a disk that ignores case");
    }
    on_disk("rw", "cd ~/disk/full && touch .ENV && hotcell run -- cat .ENV").ok();
}
