//! What the guard reads of git, and what the quarantine takes.

use std::os::unix::fs::MetadataExt;

use hotcell_tests::{Lab, eventually, skip};
use rustix::process::Signal;

use super::{lines, padded};

#[test]
fn an_index_over_512_mib_is_not_read() {
    let lab = Lab::with_repository();
    lab.host("echo tracked >.env && git add -f .env").ok();
    lab.host("truncate -s 1M .git/index").ok();
    assert_eq!(lab.cell("cat .env").ok(), "tracked");
    let grow = format!("truncate -s {} .git/index", (512 << 20) + 1);
    lab.host(&grow).ok();
    lab.cell("cat .env").denied("Permission denied");

    lab.host("rm .git/index && git reset -q").ok();
    lab.cell(&grow).says("it cannot be read").ok();
    assert!(!lab.exists(".git/index"));
}

#[test]
fn a_made_repository_keeps_a_config_of_4_mib() {
    let lab = Lab::new();
    for (name, size, is_kept) in [("fits", 4 << 20, true), ("over", (4 << 20) + 1, false)] {
        lab.write("config", padded("[user]\nname = Kept", size));
        let made = lab.cell(&format!("git init -q {name} && mv config {name}/.git/"));
        assert_eq!(made.stderr.contains("cannot be checked"), !is_kept, "{made:?}");
        assert_eq!(lab.exists(format!("{name}/.git/config")), is_kept);
    }
}

#[test]
fn of_gits_config_files_64_are_read() {
    let lab = Lab::with_repository();
    for number in 0..70 {
        lab.write(format!("conf/{number}"), format!("[core]\nhooksPath = hooks/{number}\n"));
        lab.write(format!("hooks/{number}/pre-commit"), "");
    }
    let includes = lines(70, |number| format!("[include]\npath = ../conf/{number}"));
    lab.write(".git/config", lab.read(".git/config") + &includes);
    // The repository's own files count too.
    lab.cell("touch hooks/55/pre-commit").denied("Read-only");
    lab.cell("touch conf/69").denied("Read-only");
    lab.cell("touch hooks/64/pre-commit").ok();
}

#[test]
fn a_tracked_private_file_over_8_mib_stays_hidden() {
    let lab = Lab::with_repository();
    let over = (8 << 20) + 1;
    lab.host(&format!("truncate -s 8M .env; truncate -s {over} .env.big; git add -f .env*")).ok();
    lab.cell("head -c 1 .env").ok();
    lab.cell("head -c 1 .env.big").denied("Permission denied");
}

/// A lab whose quarantine is on another filesystem than its workspace.
fn with_state_apart() -> Option<(Lab, tempfile::TempDir)> {
    let mut lab = Lab::new();
    let device = |path: &std::path::Path| path.metadata().unwrap().dev();
    let state = tempfile::tempdir_in("/dev/shm").ok();
    let Some(state) = state.filter(|state| device(state.path()) != device(&lab.root)) else {
        skip("/dev/shm is no second filesystem");
        return None;
    };
    lab.set_env("XDG_STATE_HOME", state.path());
    Some((lab, state))
}

#[test]
fn a_quarantine_that_fails_after_the_exit_still_fails_the_run() {
    let Some((lab, _state)) = with_state_apart() else { return };
    let line = "mkdir target; truncate -s 257M target/big; touch ready
        until [ -e go ]; do sleep 0.01; done; exec mv target .vscode";
    let run = lab.start(&["run", "--", "sh", "-c", line]);
    eventually("the command is ready", || lab.exists("ready"));
    // So the brain hears of the exit before it sees the folder.
    run.signal(Signal::STOP);
    lab.write("go", "");
    eventually("the folder is there", || lab.exists(".vscode"));
    std::thread::sleep(std::time::Duration::from_millis(200));
    run.signal(Signal::CONT);
    let ended = run.finish();
    assert_eq!(ended.refused("quarantine").stderr.matches("where nothing obeys it").count(), 1);
    assert!(!lab.exists(".vscode"));
}

#[test]
fn the_quarantine_copies_256_mib_and_128_levels_to_another_filesystem() {
    let Some((lab, _state)) = with_state_apart() else { return };
    let leave = |make: &str| lab.cell(&format!("mkdir -p target/{make} && mv target .vscode"));
    let deep = |levels| format!("{0} && touch target/{0}file", "d/".repeat(levels));
    leave(&deep(127)).says("quarantine").ok();
    assert_eq!(lab.host("ls -A").ok(), "");

    leave(&format!(" && truncate -s {} target/big", (256 << 20) + 1)).refused("too large");
    leave(&deep(128)).refused("where nothing obeys it");
    assert!(!lab.exists(".vscode"));
    assert_eq!(lab.host("ls .hotcell-*/ | grep -x 'big\\|d' | sort").ok(), "big\nd");
}

#[test]
fn the_quarantine_shows_1_mib_of_a_file() {
    let lab = Lab::new();
    lab.cell("yes 1234567 | head -c 1048579 >x; mv x .envrc").ok();
    let listing = lab.hotcell(&["quarantine", "--json"]).json();
    let shown = lab.hotcell(&["quarantine", "show", listing["entries"][0]["id"].as_str().unwrap()]);
    assert_eq!(shown.ok().matches("    1234567\n").count(), 1 << 17);
    assert!(shown.stdout.contains("\n3 more bytes are in"));
}

#[test]
fn a_gitfile_may_have_8_kib() {
    let lab = Lab::with_repository();
    for (tree, size, is_kept) in [("fits", 8192, true), ("over", 8193, false)] {
        let pad = format!("(cat {tree}/.git; yes '') | head -c {size} >new && mv new {tree}/.git");
        lab.cell(&format!("git worktree add -q {tree} && {pad}")).ok();
        assert_eq!(lab.exists(format!("{tree}/.git")), is_kept);
    }
}

#[test]
fn the_paths_of_an_indexs_submodules_may_have_32_mib() {
    let lab = Lab::with_repository();
    let folder = ("d".repeat(199) + "/").repeat(19);
    let add = |count: u32| {
        let entries = format!("seq -f \"160000 $(git rev-parse HEAD)\t{folder}%g\" {count}");
        lab.cell(&format!("{entries} | git update-index --index-version 4 --index-info"))
    };
    add(9).ok();
    assert!(lab.exists(".git/index"));
    add(9000).says("it cannot be read").ok();
    assert!(!lab.exists(".git/index"));
}
