//! Changes that rename a folder, and do more before or after.

use hotcell_tests::{Lab, Mcp, on_bound_workspaces, on_every_backend};

use super::{assert_is, copy, stored, undo};

on_every_backend!(a_repository_among_the_dependencies_comes_back);
on_bound_workspaces!(
    a_folder_that_was_moved_into_a_build_folder_is_kept_by_later_calls,
    a_file_that_was_moved_out_of_a_build_folder_returns_there,
);

fn with_sources(lab: Lab) -> Lab {
    lab.write(".gitignore", "build/\nnotes/\nvendor/\n__pycache__/\n");
    lab.host(
        "mkdir -p src notes && echo a >src/a && echo b >src/b && echo idea >notes/n &&
        git add -A && git commit -qm sources",
    )
    .ok();
    lab
}

fn a_folder_that_was_moved_into_a_build_folder_is_kept_by_later_calls(lab: Lab) {
    let lab = with_sources(lab);
    lab.host("mkdir build && head -c 2M /dev/urandom >large").ok();
    let before = copy(&lab);
    let lines: [&[&str]; 6] = [
        &["mv notes build", "rm -r build/notes"],
        &["mv src build", "echo junk >build/src/a; rm build/src/b"],
        &["mv src build", "mv build/src build/moved", "rm -r build/moved"],
        &["mkdir t; mv notes t; mv t build", "rm -r build/t/notes"],
        &["mkdir t; mv large t; mv t build", "rm build/t/large"],
        &["rmdir build; mv notes build", "rm -r build"],
    ];
    for calls in lines {
        calls.iter().for_each(|line| _ = lab.cell(line).ok());
        calls.iter().for_each(|_| _ = undo(&lab));
        // No undo makes or removes a folder that is left out.
        lab.host("rm -rf build/t; mkdir -p build").ok();
        assert_is(&lab, &before, calls[0]);
    }
}

fn a_file_that_was_moved_out_of_a_build_folder_returns_there(lab: Lab) {
    let lab = with_sources(lab);
    lab.host("mkdir build; cd build; echo o >out; ln -s out link; head -c 2M /dev/urandom >large")
        .ok();
    let before = copy(&lab);
    for line in [
        "mv build/out build/link build/large src",
        "mv build/out src/a; mv build/large src/b; echo more | tee -a src/a src/b",
        "sleep 0.1; echo new >build/staged; mv build/staged src/a",
    ] {
        lab.cell(line).ok();
        undo(&lab);
        assert_is(&lab, &before, line);
    }
}

#[test]
fn a_job_that_has_cleaned_a_build_folder_before_keeps_what_was_moved_there_since() {
    let lab = with_sources(Lab::with_repository());
    let mut mcp = Mcp::start(&lab);
    let line =
        "mkdir build; echo 'made by' a tool >build/out; echo up; read; rm -r build; echo gone";
    let job = mcp.background_until(line, "up");
    mcp.exec("mv notes build").stdout();
    mcp.job("write", &job, serde_json::json!({"input": "\n"})).ok();
    mcp.job("wait", &job, serde_json::json!({})).ok();
    lab.hotcell(&["checkpoint"]).ok();
    assert!(stored(&lab, "idea") && !stored(&lab, "made by a tool"));
}

fn a_repository_among_the_dependencies_comes_back(lab: Lab) {
    let lab = with_sources(lab);
    lab.host(
        "git init -q vendor/lib && echo 'made by' a tool >vendor/a && cd vendor/lib &&
        mkdir src && echo mine >src/m && git add src && git commit -qm unpushed",
    )
    .ok();
    for line in ["echo more >>vendor/a; rm vendor/lib/src/m", "rm -rf vendor"] {
        lab.cell(line).ok();
        undo(&lab);
        let state =
            "cd vendor/lib && git fsck && git status -s && git log --format=%s && cat src/m";
        assert_eq!(lab.host(state).ok(), "unpushed\nmine", "{line}");
    }
    assert!(!stored(&lab, "made by a tool"));
}

const REPLACES: &str = "mv src old; cp -r old src; echo junk >>src/a; mkdir -p src/new/__pycache__";

#[test]
fn a_cache_in_the_folder_that_took_the_name_is_set_aside() {
    let lab = with_sources(Lab::with_repository());
    lab.cell(&format!("{REPLACES}; echo c >src/new/__pycache__/m.pyc")).ok();
    undo(&lab);
    let state = lab.host("git status -s; find src.* -type f");
    assert_eq!(state.ok(), "src.set-aside/new/__pycache__/m.pyc");
}

#[test]
fn a_persons_file_in_the_folder_that_took_the_name_is_a_conflict() {
    let lab = with_sources(Lab::with_repository());
    lab.cell(REPLACES).ok();
    lab.write("src/mine", "mine");
    let before = copy(&lab);
    lab.hotcell(&["undo", "--yes"]).denied("conflict").says("src/mine");
    assert_is(&lab, &before, "after the conflict");
    lab.hotcell(&["undo", "--yes", "--force"]).ok();
    assert_eq!(lab.host("git status -s; cat src.*/mine").ok(), "?? src.set-aside/\nmine");
}

#[test]
fn a_path_is_followed_through_a_rename_under_either_name() {
    let edits = "echo junk >$at/a; rm $at/b";
    for line in [format!("at=src; {edits}; mv src lib"), format!("mv src lib; at=lib; {edits}")] {
        for (path, left) in [
            ("src", "src/a:a\nsrc/b:b"),
            ("lib", "src/a:a\nsrc/b:b"),
            ("src/a", "lib/a:a"),
            ("lib/b", "lib/a:junk\nlib/b:b"),
        ] {
            let lab = with_sources(Lab::with_repository());
            let before = copy(&lab);
            lab.cell(&line).ok();
            let patch = lab.hotcell(&["diff", "--path", path]).ok();
            assert_eq!(patch.contains("+junk"), path != "lib/b", "{line}, {path}: {patch}");
            lab.hotcell(&["undo", "--yes", "--path", path]).ok();
            assert_eq!(lab.host("grep -H . [sl]*/*").ok(), left, "{line}, {path}");
            lab.hotcell(&["undo", "--yes", "1"]).ok();
            assert_is(&lab, &before, &format!("{line}, {path} and then the rest"));
        }
    }
}

#[test]
fn the_rest_is_undone_in_a_folder_that_has_its_old_name_again() {
    let lab = with_sources(Lab::with_repository());
    let before = copy(&lab);
    lab.cell("mv src lib; echo new >lib/n; rm lib/b").ok();
    lab.host("mv lib src").ok();
    undo(&lab);
    assert_is(&lab, &before, "after the undo");
}

#[test]
fn a_folder_that_an_undo_has_brought_back_into_a_build_folder_is_still_kept() {
    let lab = with_sources(Lab::with_repository());
    lab.cell("mv src build").ok();
    for round in ["first", "second"] {
        lab.write(format!("build/{round}"), round);
        let before = copy(&lab);
        lab.cell("rm -r build").ok();
        undo(&lab);
        assert_is(&lab, &before, round);
    }
}

#[test]
fn a_name_that_two_files_have_had_takes_back_no_other_than_is_meant() {
    let lab = with_sources(Lab::with_repository());
    lab.cell("mv src old; mkdir src; echo new >src/a; echo junk >>old/a").ok();
    lab.hotcell(&["undo", "--yes", "--path", "src/a"]).refused("names two files. Name src");
    lab.hotcell(&["undo", "--yes", "--path", "old/a"]).ok();
    assert_eq!(lab.host("cat old/a src/a").ok(), "a\nnew");
    lab.hotcell(&["undo", "--yes", "--path", "src", "1"]).ok();
    assert_eq!(lab.host("git status -s").ok(), "");
}

#[test]
fn a_commit_is_taken_back_in_a_repository_that_was_then_renamed() {
    let lab = with_sources(Lab::with_repository());
    lab.host("git clone -q . sub").ok();
    lab.cell("git -C sub rm -q src/a && git -C sub commit -qm x && mv sub moved").ok();
    undo(&lab);
    assert_eq!(lab.host("cd sub && git status -s && git log -1 --format=%s").ok(), "sources");
}
