//! Protected paths can be read but not changed, and work cannot add one.

use hotcell_tests::{Lab, Mcp, eventually, hotcell_binary, skip};
use serde_json::json;

const READ_ONLY: &str = "Read-only file system";
const TAKEN: &str = "was moved to the quarantine";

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
    for file in files {
        assert_eq!(lab.cell(&format!("cat {file}")).ok(), "# mine");
        lab.cell(&format!("echo x >>{file}")).denied(READ_ONLY);
        let routes = format!("rm -f {file} || mv {file} x || ln {file} x || chmod +x {file}");
        lab.cell(&routes).denied(READ_ONLY);
        assert_eq!(lab.read(file), "# mine\n");
    }
    lab.cell("touch .vscode/new").denied(READ_ONLY);
    lab.cell("mv sub other").denied("busy");
    lab.cell("mv .git other").denied("busy");
    lab.cell("touch sub/new && echo x >>README").ok();
}

#[test]
fn refusals_name_the_rule() {
    let lab = Lab::new();
    lab.write("sub/.envrc", "# mine\n");
    let mut mcp = Mcp::start(&lab);
    let rule = "sub/.envrc is protected by the rule `.envrc`";
    mcp.exec("echo x >sub/.envrc").notes(rule);
    mcp.exec("mv sub other").notes("sub cannot be moved or removed, because it holds sub/.envrc");
    mcp.call("write_file", json!({"path": "sub/.envrc", "content": "x"}))
        .refused("read-only")
        .notes(rule);
    mcp.call("read_file", json!({"path": "sub/.envrc"})).ok();
}

#[test]
fn one_that_is_absent_gets_no_placeholder() {
    let lab = Lab::new();
    assert_eq!(lab.cell("ls -A").ok(), "");
    assert_eq!(lab.host("ls -A").ok(), "");
}

#[test]
fn one_that_work_makes_is_quarantined_however_it_arrives() {
    let ways = [
        ("echo x >.envrc", ".envrc"),
        ("mkdir -p a/b/.vscode && echo x >a/b/.vscode/tasks.json", "a/b/.vscode"),
        ("ln -s kept .mcp.json", ".mcp.json"),
        ("ln kept .envrc", ".envrc"),
        ("mkdir d && ln -s d .claude", ".claude"),
        (
            "mkdir -p node_modules/p && echo x >node_modules/p/.envrc && mv node_modules/p p",
            "p/.envrc",
        ),
        (
            "mkdir -p target/d && echo x >target/d/.envrc && chmod 100 target/d && mv target out",
            "out/d/.envrc",
        ),
        (
            "mkdir -p target && echo x >target/.envrc && chmod 500 target && mv target out",
            "out/.envrc",
        ),
        ("mkfifo .envrc", ".envrc"),
    ];
    for (line, path) in ways {
        let lab = Lab::new();
        lab.cell(&format!("echo kept >kept && {line}")).says(TAKEN).ok();
        assert!(!lab.exists(path), "{line}");
        assert_eq!(lab.read("kept"), "kept\n");
    }
}

#[test]
fn work_that_keeps_locking_a_folder_hides_nothing_in_it() {
    let lab = Lab::new();
    lab.write(
        "lock.py",
        "import os\n\
         for n in range(300): os.makedirs(f'target/{n}'); open(f'target/{n}/.envrc', 'w').close()\n\
         folder = os.open('target', os.O_RDONLY)\n\
         os.rename('target', 'out')\n\
         for _ in range(500_000): os.fchmod(folder, 0)\n",
    );
    // The cell is ended only if work wins the race, which it never does against root.
    lab.cell("python3 lock.py").says("quarantine");
    assert_eq!(lab.host("chmod 700 out && ls out | wc -l && find out -name .envrc").ok(), "300");
}

#[test]
fn one_is_quarantined_while_its_job_still_runs() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    mcp.background("echo x >.envrc; exec 3>.mcp.json; touch made; sleep 600");
    eventually("both are taken", || {
        lab.exists("made") && !lab.exists(".envrc") && !lab.exists(".mcp.json")
    });
}

#[test]
fn one_that_the_person_makes_between_calls_is_covered() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    mcp.exec("true").stdout();
    lab.write(".envrc", "# mine\n");
    lab.write("a/.vscode/tasks.json", "# mine\n");
    for file in [".envrc", "a/.vscode/tasks.json"] {
        assert!(mcp.exec(&format!("echo x >{file}")).string("stderr").contains(READ_ONLY));
        assert_eq!(lab.read(file), "# mine\n");
    }
}

#[test]
fn the_persons_saves_and_renames_during_work_are_kept_and_covered() {
    let lab = Lab::with_repository();
    lab.write("a/.envrc", "# mine\n");
    let mut mcp = Mcp::start(&lab);
    mcp.background("sleep 600");
    lab.host("echo '# saved' >new && mv new a/.envrc && git config alias.st status").ok();
    for file in ["a/.envrc", ".git/config"] {
        assert!(mcp.exec(&format!("echo x >>{file}")).string("stderr").contains(READ_ONLY));
    }
    lab.host("mv a b").ok();
    assert!(mcp.exec("echo x >b/.envrc").string("stderr").contains(READ_ONLY));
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
    for file in [".envrc", "env/real", "scripts/check", "twin"] {
        lab.cell(&format!("echo x >{file}")).denied(READ_ONLY);
    }
    lab.cell("rm .envrc").denied("busy");
    lab.cell("mkdir other && touch other/hook scripts/new && ln -s other later").says(TAKEN).ok();
    lab.cell("mkdir later && touch later/hook").says(TAKEN).ok();
    assert!(!lab.exists("later/hook") && lab.exists("other/hook"));
}

#[test]
fn a_rule_holds_through_a_symlink_at_a_folder_that_it_names() {
    let lab = Lab::new();
    lab.write("d/hooks/a.json", "# mine\n");
    lab.cell("ln -s d .github && ln -s d other").says(TAKEN).ok();
    assert!(!lab.exists(".github") && lab.exists("other/hooks/a.json"));

    lab.host("ln -s d .github").ok();
    lab.cell("echo x >.github/hooks/a.json").denied(READ_ONLY);
    lab.cell("mkdir d/agents && touch d/agents/a.md d/kept").says(TAKEN).ok();
    assert_eq!(lab.host("ls .github/").ok(), "hooks\nkept");
}

#[test]
fn a_policy_file_in_use_is_protected() {
    let lab = Lab::new();
    lab.write("ci/rules.toml", "version = 1\n");
    let write = ["--", "bash", "-c", "echo >>ci/rules.toml"];
    lab.hotcell(&[&["run", "--policy", "ci/rules.toml"], &write[..]].concat()).denied(READ_ONLY);
    lab.hotcell(&[&["run"], &write[..]].concat()).ok();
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
        run.denied("Permission denied").says("inotify watches ran out").says(TAKEN);
        assert!(lab.exists("b/plain") && !lab.exists("b/.envrc"));
    }
}

#[test]
fn a_folder_too_deep_to_search_is_quarantined() {
    let lab = Lab::new();
    let dig = |depth| {
        format!(
            "n=$(printf %0200d {depth}); for _ in $(seq {depth}); do mkdir $n && cd $n || break; done; true"
        )
    };
    assert_eq!(lab.cell(&dig(10)).stderr, "");
    lab.cell(&dig(19)).says("too deep to be searched").ok();
}

#[test]
fn the_launcher_that_editors_run_is_protected_wherever_the_state_is() {
    let mut lab = Lab::new();
    lab.set_env("XDG_STATE_HOME", lab.root.join("state"));
    lab.write("~/.local/state/hotcell/launch/hotcell", "");
    lab.policy("[[mount]]\nhost = '~/.local'\nmode = 'rw'");
    lab.cell("touch ~/.local/state/other").ok();
    lab.cell("ln -sf /bin/false ~/.local/state/hotcell/launch/hotcell").denied("Read-only");
    lab.cell("mv ~/.local/state/hotcell ~/.local/state/moved").denied("busy");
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
