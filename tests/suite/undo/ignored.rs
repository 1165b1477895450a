//! What git does not have, and a person cannot make again.

use hotcell_tests::{Lab, Mcp, on_every_backend};
use serde_json::json;

use super::{assert_is, copy, copy_of, paths, store_of, stored, tool, undo, why};

on_every_backend!(what_git_clean_takes_comes_back, a_rename_of_what_is_ignored_is_renamed_back);

fn stored_bytes(lab: &Lab) -> usize {
    copy_of(&store_of(lab)).values().map(|(_, bytes)| bytes.len()).sum()
}

fn what_git_clean_takes_comes_back(lab: Lab) {
    lab.write(".gitignore", "*.db\nnotes/\n*.bin\n");
    lab.host(
        "git add -A && git commit -qm ignore && mkdir notes && echo idea >notes/one &&
        head -c 300000 /dev/urandom >dev.db && truncate -s 65M model.bin && echo end >>model.bin",
    )
    .ok();
    let (before, mut mcp) = (copy(&lab), Mcp::start(&lab));
    mcp.exec("git clean -qfdx").stdout();
    assert_eq!(lab.host("ls").ok(), "README");
    tool(&mut mcp, "undo", None).ok();
    assert_is(&lab, &before, "after the undo");
}

fn a_rename_of_what_is_ignored_is_renamed_back(lab: Lab) {
    lab.write(".gitignore", "dev.db*\nnode_modules/\n");
    lab.cell("echo rows >dev.db; mkdir node_modules; echo bund''led >node_modules/index.js").ok();
    let before = copy(&lab);
    // A harvest knows no renames. It keeps the folder, and no undo deletes one that is left out.
    let lines = ["mv dev.db dev.db.bak", "mv node_modules old", "mkdir in; mv node_modules in"];
    for line in &lines[..if lab.works_on_a_copy() { 2 } else { 3 }] {
        lab.cell(line).ok();
        undo(&lab);
        assert_is(&lab, &before, line);
    }
    assert_eq!(stored(&lab, "bundled"), lab.works_on_a_copy());
}

#[test]
fn a_database_that_a_migration_empties_comes_back() {
    let lab = Lab::with_repository();
    let sql = |text| {
        format!("python3 -c \"import sqlite3; sqlite3.connect('app.db').executescript('{text}')\"")
    };
    lab.write(".gitignore", "app.db*\n");
    lab.host(&sql("create table t (n); insert into t values (zeroblob(200000))")).ok();
    let mut mcp = Mcp::start(&lab);
    mcp.exec("echo earlier >other").stdout();
    let before = copy(&lab);
    mcp.exec(&sql("drop table t; vacuum")).stdout();
    assert_eq!(paths(&undo(&lab)["changed"]), ["app.db"]);
    assert_is(&lab, &before, "after the undo");
}

#[test]
fn a_worktree_under_an_ignored_folder_comes_back() {
    let lab = Lab::with_repository();
    lab.write(".gitignore", ".trees/\n");
    lab.host(
        "git worktree add -q .trees/side && mkdir .trees/side/src && echo new >.trees/side/src/a",
    )
    .ok();
    let before = copy_of(&lab.path(".trees"));
    for line in ["cd .trees/side && rm -rf src", "git worktree remove --force .trees/side"] {
        Mcp::start(&lab).exec(line).stdout();
        undo(&lab);
        assert!(copy_of(&lab.path(".trees")) == before, "{line}");
        assert_eq!(lab.host("git -C .trees/side status --porcelain").ok(), "?? src/");
    }
}

#[test]
fn build_folders_are_left_out_and_only_a_deleted_one_is_named() {
    let lab = Lab::with_repository();
    lab.write(".gitignore", "__pycache__/\ntarget/\nnode_modules/\n");
    for name in ["a/__pycache__/x.pyc", "b/__pycache__/x.pyc", "target/out", "node_modules/m/i"] {
        lab.write(name, "made by a tool");
    }
    lab.write("build/tracked", "by hand");
    let mut mcp = Mcp::start(&lab);
    mcp.exec("echo new >README; echo again >target/out; mkdir __pycache__; touch __pycache__/y")
        .stdout();
    let result = undo(&lab);
    assert_eq!((paths(&result["changed"]), &result["not_restored"]), (vec!["README"], &json!([])));

    mcp.exec("rm -r a node_modules build").stdout();
    let result = undo(&lab);
    assert_eq!(paths(&result["not_restored"]), ["node_modules"]);
    assert_eq!(why(&result, "node_modules"), Some("ignored"));
    assert!(lab.read("build/tracked") == "by hand" && !stored(&lab, "made by a tool"));
}

#[test]
fn what_is_ignored_costs_nothing_until_work_changes_it() {
    let lab = Lab::with_repository();
    lab.write(".gitignore", "data/\n");
    lab.host("mkdir data && head -c 20M /dev/urandom >data/set && echo words >data/small").ok();
    let mut mcp = Mcp::start(&lab);
    mcp.exec("cat data/set >/dev/null; rm data/small; mv data/set data/moved").stdout();
    assert!(stored_bytes(&lab) < 1 << 20, "{}", stored_bytes(&lab));
    undo(&lab);
    assert_eq!(lab.host("ls data").ok(), "set\nsmall");
}

#[test]
fn calls_beside_a_job_that_appends_to_a_large_log_store_little() {
    let lab = Lab::new();
    lab.host("head -c 20M /dev/urandom >app.log").ok();
    let mut mcp = Mcp::start(&lab);
    mcp.background_until("exec 3>>app.log; echo up; while date +%N >&3; do sleep 0.01; done", "up");
    mcp.exec("true").stdout();
    let first = stored_bytes(&lab);
    (0..20).for_each(|_| _ = mcp.exec("true").stdout());
    assert!(
        first < 24 << 20 && stored_bytes(&lab) - first < 8 << 20,
        "{first} {}",
        stored_bytes(&lab)
    );
}

#[test]
fn a_build_folder_that_was_made_anew_is_set_aside_for_the_old_one() {
    let lab = Lab::new();
    lab.write(".gitignore", "node_modules/\n");
    ["node_modules/old", "source"].iter().for_each(|name| _ = lab.write(name, "old"));
    lab.cell("mv node_modules aside; mkdir node_modules; touch node_modules/new; echo bad >source")
        .ok();
    undo(&lab);
    assert_eq!(lab.host("cat source node_modules/old; ls *.set-aside").ok(), "oldoldnew");
}

#[test]
fn a_file_or_a_symlink_that_a_build_folder_has_replaced_comes_back() {
    let lab = Lab::with_repository();
    lab.write(".gitignore", "build\nnode_modules\ndist\n");
    lab.host("echo script >build; ln -s ../shared node_modules; mkdir dist").ok();
    lab.cell(
        "mv build build.sh; rm node_modules; mkdir build node_modules; touch build/out;
        rmdir dist; echo file >dist",
    )
    .ok();
    assert_eq!(why(&undo(&lab), "dist"), Some("ignored"));
    let state = lab.host("cat build; readlink node_modules; ls -d build?* build?*/* dist*; true");
    assert_eq!(state.stdout.trim(), "script\n../shared\nbuild.set-aside\nbuild.set-aside/out");
}

#[test]
fn a_tracked_symlink_that_a_build_folder_has_replaced_comes_back() {
    let lab = Lab::with_repository();
    lab.write(".gitignore", "node_modules/\n");
    lab.host("ln -s ../shared node_modules && git add . && git commit -qm link").ok();
    lab.cell("rm node_modules; mkdir -p node_modules/a; touch node_modules/a/index.js").ok();
    undo(&lab);
    assert_eq!(lab.host("git status -s").ok(), "?? node_modules.set-aside/");
}

#[test]
fn a_build_folder_that_was_renamed_and_deleted_holds_up_nothing() {
    let lab = Lab::with_repository();
    lab.write(".gitignore", "venv/\n.venv/\ntarget/\nbuild/\n");
    lab.host("mkdir build && git clone -q . .venv/lib && touch build/out").ok();
    let readme = lab.read("README");
    lab.cell("echo x >>README; mv build target; mv .venv venv; rm -rf target venv").ok();
    assert_eq!(why(&undo(&lab), "build"), Some("ignored"));
    assert_eq!([lab.read("README"), lab.read(".venv/lib/README")], [readme.clone(), readme]);
}

#[test]
fn a_folder_with_a_builds_name_comes_back_if_git_held_it_when_the_work_began() {
    let lines: [&[&str]; 5] = [
        &["rm -rf .git ./* .[a-z]*"],
        &["rm -rf .git", "rm -rf src"],
        &["git rm -rq --cached . && git add . && git clean -xfdq"],
        &["echo venv/ >>.gitignore && rm -rf venv"],
        &["rm -rf dist build"],
    ];
    for calls in lines {
        let lab = Lab::with_repository();
        lab.write(".gitignore", "build/\ntarget/\ndist/\n");
        lab.host(
            "mkdir -p src/build lib/target venv && touch src/build/a lib/target/b &&
            git add -f src lib && git commit -qm second && git worktree add -q dist -b pages &&
            git worktree add -q build/side -b side && mkdir dist/sub &&
            echo words | tee src/build/a lib/target/b venv/c dist/sub/d build/side/e",
        )
        .ok();
        let before = copy(&lab);
        calls.iter().for_each(|line| _ = lab.cell(line).ok());
        calls.iter().for_each(|_| _ = undo(&lab));
        assert_is(&lab, &before, calls[0]);
    }
}

#[test]
fn a_build_folder_that_the_work_itself_makes_and_ignores_is_left_out() {
    let lab = Lab::with_repository();
    lab.cell("echo target/ >.gitignore; mkdir target; echo 'made by' a tool >target/out").ok();
    assert!(stored(&lab, "target/\n") && !stored(&lab, "made by a tool"));
}

#[test]
fn a_sparse_file_comes_back_sparse() {
    let lab = Lab::new();
    let sum = lab
        .host("truncate -s 9M disk && echo end >>disk && truncate -s 20M disk && cksum disk")
        .ok();
    lab.cell("rm disk").ok();
    undo(&lab);
    assert_eq!(lab.host("cksum disk").ok(), sum);
    assert!(lab.host("stat -c %b disk").ok().parse::<u64>().unwrap() * 512 < 2 << 20);
}

#[test]
fn a_file_is_not_replaced_while_a_persons_program_writes_to_it() {
    let lab = Lab::new();
    lab.write("app.db", "old");
    lab.cell("printf new >app.db").ok();
    let open = std::fs::File::options().append(true).open(lab.path("app.db")).unwrap();
    let process = format!("app.db is open for writing in process {}", std::process::id());
    lab.hotcell(&["undo", "--yes", "--end-jobs"]).denied(&process);
    drop(open);
    undo(&lab);
    assert_eq!(lab.read("app.db"), "old");
}
