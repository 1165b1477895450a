//! What the guard reads of git, what may wait as a proposal, and what the quarantine takes.

use std::os::unix::fs::MetadataExt;

use hotcell_tests::{Lab, eventually, skip};
use rustix::process::Signal;

use super::lines;

const LIST: &str = ".git/MERGE_RR";

#[test]
fn an_index_over_512_mib_is_not_read() {
    let lab = Lab::with_repository();
    lab.host("echo tracked >.env && git add -f .env").ok();
    lab.host("truncate -s 1M .git/index").ok();
    assert_eq!(lab.cell("cat .env").ok(), "tracked");
    let grow = format!("truncate -s {} .git/index", (512 << 20) + 1);
    lab.host(&grow).ok();
    lab.cell("cat .env").withheld();
}

#[test]
fn work_cannot_grow_gits_config_beyond_the_4_mib_that_are_read() {
    let lab = Lab::with_repository();
    lab.host("git config core.hooksPath checks && mkdir checks").ok();
    let grow = |size: usize| {
        let room = size - lab.read(".git/config").len();
        lab.write("more", format!("[user]\n\tname = {}\n", "n".repeat(room - 16)));
        "cat more >>.git/config"
    };
    lab.cell_proposes(grow((4 << 20) + 1), ".git/config").ok();
    lab.cell(grow(4 << 20)).ok();
    assert_eq!(lab.read(".git/config").len(), 4 << 20);
    lab.cell_proposes("echo x >checks/pre-commit", "checks/pre-commit").ok();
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
    for file in ["hooks/55/pre-commit", "conf/69"] {
        lab.cell_proposes(&format!("echo >>{file}"), file).ok();
    }
    lab.cell("echo >>hooks/64/pre-commit").ok();
    assert_eq!(lab.read("hooks/64/pre-commit"), "\n");
}

#[test]
fn a_tracked_private_file_over_8_mib_stays_hidden() {
    let lab = Lab::with_repository();
    let over = (8 << 20) + 1;
    lab.host(&format!("truncate -s 8M .env; truncate -s {over} .env.big; git add -f .env*")).ok();
    assert_eq!(lab.cell("head -c 1 .env").ok(), "\0");
    lab.cell("head -c 1 .env.big").withheld();
}

/// A lab whose quarantine is on another filesystem than its workspace.
fn with_state_apart() -> Option<(Lab, tempfile::TempDir)> {
    let mut lab = Lab::with_repository();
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
        until [ -e go ]; do sleep 0.01; done; exec mv target/big .git/MERGE_RR";
    let run = lab.start(&["run", "--", "sh", "-c", line]);
    eventually("the command is ready", || lab.exists("ready"));
    // So the brain hears of the exit before it sees the file.
    run.signal(Signal::STOP);
    lab.write("go", "");
    eventually("the file is there", || lab.exists(LIST));
    std::thread::sleep(std::time::Duration::from_millis(200));
    run.signal(Signal::CONT);
    let ended = run.finish();
    assert_eq!(ended.refused("quarantine").stderr.matches("where nothing obeys it").count(), 1);
    assert!(!lab.exists(LIST));
}

#[test]
fn the_quarantine_copies_256_mib_and_128_levels_to_another_filesystem() {
    let Some((lab, _state)) = with_state_apart() else { return };
    let leave = |make: &str| {
        lab.host(&format!("mkdir -p target/{make} && mv target {LIST}")).ok();
        lab.cell("true")
    };
    let deep = |levels| format!("{0} && touch target/{0}file", "d/".repeat(levels));
    leave(&deep(127)).says("quarantine").ok();
    assert_eq!(lab.host("find . -name '.hotcell*' -o -name MERGE_RR").ok(), "");

    leave(&format!(" && truncate -s {} target/big", (256 << 20) + 1)).refused("too large");
    leave(&deep(128)).refused("where nothing obeys it");
    assert!(!lab.exists(LIST));
    assert_eq!(lab.host("ls .git/.hotcell-*/ | grep -x 'big\\|d' | sort").ok(), "big\nd");
}

#[test]
fn the_quarantine_shows_1_mib_of_a_file() {
    let lab = Lab::with_repository();
    lab.cell(&format!(r"(printf '1\t../45\n'; yes 1234567) | head -c 1048579 >x; mv x {LIST}"))
        .ok();
    let listing = lab.hotcell(&["quarantine", "--json"]).json();
    let shown = lab.hotcell(&["quarantine", "show", listing["entries"][0]["id"].as_str().unwrap()]);
    assert_eq!(shown.ok().matches("    1234567\n").count(), (1 << 17) - 1);
    assert!(shown.stdout.contains("\n3 more bytes are in"));
}

#[test]
fn a_list_of_conflicts_may_have_16_mib() {
    let lab = Lab::with_repository();
    for (size, is_kept) in [(16 << 20, true), ((16 << 20) + 1, false)] {
        lab.cell(&format!("yes | head -c {size} >x; mv x {LIST}")).ok();
        assert_eq!(lab.exists(LIST), is_kept);
    }
}

#[test]
fn a_gitfile_may_have_8_kib() {
    let mut lab = Lab::with_repository();
    lab.host("git worktree add -q ~/linked").ok();
    lab.workspace = lab.path("~/linked");
    for (size, is_followed) in [(8192, true), (8193, false)] {
        lab.host(&format!("(cat .git; yes '') | head -c {size} >new && mv new .git && git log"))
            .ok();
        assert_eq!(lab.cell("git log").status == 0, is_followed);
    }
}

#[test]
fn the_paths_of_an_indexs_submodules_may_have_32_mib() {
    let lab = Lab::with_repository();
    lab.host("git init -q target/n && git -C target/n commit -q --allow-empty -m x").ok();
    lab.host("git -C target/n config include.path ../more && git add target/n").ok();
    let folder = ("d".repeat(199) + "/").repeat(19);
    let add = |count: u32| {
        let entries = format!("seq -f \"160000 $(git rev-parse HEAD)\t{folder}%g\" {count}");
        lab.cell(&format!("{entries} | git update-index --index-version 4 --index-info"))
    };
    add(9).ok();
    lab.cell_proposes("echo x >target/n/more", "target/n/more").ok();
    add(9000).ok();
    lab.cell_proposes("git -C target/n config core.pager harm", "target/n/.git/config").ok();
}

#[test]
fn a_proposal_may_have_8_mib() {
    let lab = Lab::new();
    lab.cell_proposes("truncate -s 8M .envrc", ".envrc").ok();
    lab.cell(&format!("truncate -s {} .envrc", (8 << 20) + 1))
        .says("a proposal may have 8 MiB")
        .ok();
    assert!(!lab.exists(".envrc"));
    lab.assert_waiting(&[]);
}

#[test]
fn the_proposals_of_a_cell_may_have_256_mib() {
    let lab = Lab::new();
    lab.cell("mkdir .vscode && cd .vscode && truncate -s 8M $(seq 32) && echo >last")
        .says("may have 256 MiB together")
        .ok();
    assert_eq!(lab.host("ls -A .vscode").ok(), "");
    assert_eq!(lab.proposals().len(), 32);
}

#[test]
fn a_result_tells_of_8_proposals_and_counts_the_others() {
    let lab = Lab::new();
    let outcome = lab.cell("mkdir .vscode && cd .vscode && touch $(seq 11)");
    assert_eq!(outcome.says("3 more proposals wait").stderr.matches("hotcell approve").count(), 8);
}

#[test]
fn a_cell_has_its_own_version_of_4096_files() {
    let lab = Lab::with_repository();
    // Each process holds 500 open, which any limit on descriptors allows.
    let hold = r#"hold() {
        [ $1 = 4500 ] && return
        for n in $(seq $1 $(($1 + 499))); do exec {file}>.git/refs/heads/$n || { echo $n; return; }; done
        (for ((n = 10; n <= file; n++)); do exec {n}>&-; done; hold $(($1 + 500)))
    }; hold 0"#;
    assert_eq!(lab.cell(hold).says("its own version of 4096 files").ok(), "4096");
}

#[test]
fn a_guarded_file_may_have_64_mib() {
    let lab = Lab::new();
    let over = (64 << 20) + 1;
    lab.cell(&format!("truncate -s {over} .env")).says("Only this cell has its version").ok();
    assert!(!lab.exists(".env"));
    lab.host(&format!("mkdir .vscode && truncate -s {over} .vscode/big")).ok();
    for line in ["echo >>.vscode/big", "mv .vscode/big other", "rm .vscode/big"] {
        lab.cell(line).denied("File too large");
    }
    lab.host("truncate -s 64M .vscode/big").ok();
    lab.cell("rm .vscode/big").denied("waits as a proposal");
}

#[test]
fn a_symlink_is_vouched_for_with_fewer_than_1000_files_behind_it() {
    for (count, lands) in [(998, true), (999, false)] {
        let lab = Lab::with_repository();
        let make = format!("mkdir real && (cd real && touch $(seq {count})) && ln -s real .vscode");
        lab.host(&format!("{make} && git add -A && git commit -qm link && rm .vscode")).ok();
        lab.cell("git checkout -- .vscode").ok();
        assert_eq!(lab.exists(".vscode"), lands);
        assert_eq!(lab.proposals().is_empty(), lands);
    }
}
