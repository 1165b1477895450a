//! An undo brings back history, branches, stashes and the index.

use hotcell_tests::{Lab, Mcp, eventually, on_bound_workspaces};
use serde_json::json;

use super::{GATE, copy_of, paths, redo, tool, undo};

on_bound_workspaces!(
    all_comes_back_after_rm_rf_beside_a_server,
    a_branch_and_a_stash_come_back,
    a_linked_worktree_has_its_repository_undone_too,
);

/// With unpushed commits on two branches, a stash, a staged file, hooks and editor settings.
pub fn work_in(lab: &Lab) {
    lab.write(".gitignore", "*.db\n*.log\nnotes/\ntarget/\n");
    lab.write(".vscode/settings.json", "{}\n");
    lab.write_program(".husky/pre-commit", "#!/bin/sh\n");
    lab.write_program(".git/hooks/pre-push", "#!/bin/sh\n");
    lab.host(
        "mkdir src notes target && echo code >src/a && git add -A && git commit -qm second &&
        git config core.hooksPath .husky && git gc -q && git switch -qc topic &&
        echo topic >src/b && git add -A && git commit -qm topic && git switch -q main &&
        echo stashed >>src/a && git stash -q && echo staged >src/c && git add src/c &&
        echo idea >notes/one && head -c 2M /dev/urandom >dev.db && echo built >target/out",
    )
    .ok();
}

pub fn state(lab: &Lab) -> String {
    let all =
        "git fsck --strict --no-dangling && git for-each-ref && git stash list && git reflog &&
        git status --porcelain -b";
    lab.host(all).ok()
}

fn all_comes_back_after_rm_rf_beside_a_server(lab: Lab) {
    work_in(&lab);
    let mut mcp = Mcp::start(&lab);
    mcp.background_until("exec 3<>dev.db 4>>app.log; echo started >&4; echo up; read", "up");
    let (was, mut before) = (state(&lab), copy_of(&lab.workspace));
    before.retain(|path, _| !path.starts_with("target"));
    mcp.exec("rm -rf .git ./* .[a-z]*");
    assert!(!lab.exists(".git/HEAD") && !lab.exists("src"));

    let told = lab.hotcell(&["undo", "--yes"]).ok();
    let after = copy_of(&lab.workspace);
    let differs = |path: &_| before.get(path) != after.get(path);
    let differing = Vec::from_iter(before.keys().chain(after.keys()).filter(|it| differs(*it)));
    assert!(differing.is_empty(), "{differing:?}\n{told}");
    assert_eq!(state(&lab), was);
    assert!(
        told.contains("bring back branch topic") && told.contains("Job 1 still writes"),
        "{told}"
    );
    mcp.exec("git commit -qm next").stdout();
}

fn a_branch_and_a_stash_come_back(lab: Lab) {
    work_in(&lab);
    let (was, mut mcp) = (state(&lab), Mcp::start(&lab));
    let purge = "git branch -qD topic; git stash clear; git reflog expire --expire=now --all; git gc -q --prune=now";
    for line in [
        "git branch -qD topic; git stash clear",
        purge,
        "git reset -q --hard HEAD~",
        "git rebase -q --autostash main topic",
    ] {
        mcp.exec(line).stdout();
        assert_ne!(state(&lab), was);
        tool(&mut mcp, "undo", None).ok();
        assert_eq!(state(&lab), was, "{line}");
    }
}

#[test]
fn an_agent_brings_back_the_git_folder_that_it_deleted() {
    let lab = Lab::with_repository();
    work_in(&lab);
    let (was, mut mcp) = (state(&lab), Mcp::start(&lab));
    mcp.exec("rm -rf .git");
    assert_eq!(tool(&mut mcp, "undo", None).ok()["not_restored"], json!([]));
    assert_eq!(state(&lab), was);
    assert_eq!(mcp.exec("git branch --show-current").stdout(), "main");
    lab.assert_waiting(&[]);
}

#[test]
fn an_undo_says_that_it_moves_a_branch_and_keeps_what_a_person_has_staged_since() {
    let lab = Lab::with_repository();
    let first = lab.host("git rev-parse HEAD").ok();
    lab.cell("echo 1 >a && git add a && git commit -qm x").ok();
    let second = lab.host("git rev-parse HEAD").ok();
    lab.host("git status && echo staged >mine && git add mine && echo later >mine").ok();
    let line = format!("move branch main from {} to {}", &second[..12], &first[..12]);
    lab.hotcell(&["undo"]).says(&line);
    let moved =
        json!({"repository": ".git", "name": "refs/heads/main", "from": second, "to": first});
    assert_eq!(undo(&lab)["refs"], json!([moved]));
    assert_eq!(lab.host("git status --porcelain; git show :mine").ok(), "AM mine\nstaged");
}

#[test]
fn a_commit_that_a_person_has_built_on_is_a_conflict() {
    let lab = Lab::with_repository();
    lab.cell("echo 1 >a && git add a && git commit -qm agent").ok();
    lab.host("git commit -q --allow-empty -m person").ok();
    let was = state(&lab);
    lab.hotcell(&["undo", "--yes"]).denied("conflict").says(".git/refs/heads/main");
    assert_eq!(state(&lab), was);
    lab.hotcell(&["undo", "--yes", "--path", "a"]).ok();
    assert_eq!(lab.host("git status --porcelain; git log -1 --format=%s").ok(), " D a\nperson");
}

#[test]
fn a_branch_that_a_person_made_from_an_undone_commit_stays_whole() {
    let lab = Lab::with_repository();
    lab.cell("echo 1 >a && git add a && git commit -qm agent").ok();
    lab.host("git branch keep").ok();
    undo(&lab);
    assert_eq!(
        lab.host("git fsck --strict && git show keep:a && git status --porcelain").ok(),
        "1"
    );
}

#[test]
fn a_call_that_only_looks_at_git_is_no_change() {
    let lab = Lab::with_repository();
    lab.cell("echo 1 >mistake").ok();
    lab.host("touch README").ok();
    lab.cell("git status; git diff; git log").ok();
    assert_eq!(paths(&undo(&lab)["changed"]), ["mistake"]);
}

#[test]
fn objects_that_a_call_has_damaged_come_back() {
    let lab = Lab::with_repository();
    work_in(&lab);
    let was = state(&lab);
    lab.cell("find .git/objects -type f -exec sed -i 's/./x/' {} +").ok();
    assert_ne!(lab.host("git fsck").status, 0);
    undo(&lab);
    assert_eq!(state(&lab), was);
}

#[test]
fn a_ref_that_git_has_packed_or_orphaned_since_is_a_conflict() {
    let prune = "git reflog expire --expire=now --all && git gc -q --prune=now";
    for (call, then) in [
        ("git branch -qD topic", prune),
        ("git branch -qD topic", "git branch topic && git gc -q"),
        ("git commit -qm agent", "git gc -q"),
    ] {
        let lab = Lab::with_repository();
        work_in(&lab);
        lab.cell(call).ok();
        lab.host(then).ok();
        let was = state(&lab);
        lab.hotcell(&["undo", "--yes"]).denied("conflict").says(".git/refs/heads/");
        assert_eq!(state(&lab), was);
    }
}

#[test]
fn an_index_or_a_stash_whose_objects_git_has_dropped_since_is_a_conflict() {
    let stashes = "for n in 1 2; do echo $n >>README; git stash -q; done";
    for (first, call, path) in [
        ("echo staged >new && git add new", "git reset -q --hard", ".git/index"),
        (stashes, "git stash drop -q 'stash@{1}'", ".git/logs/refs/stash"),
    ] {
        let lab = Lab::with_repository();
        lab.host(first).ok();
        lab.cell(call).ok();
        lab.host("git gc -q --prune=now").ok();
        lab.hotcell(&["undo", "--yes"]).denied("conflict").says(path);
        lab.host("git fsck").ok();
    }
}

#[test]
fn the_objects_of_a_bare_repository_stay_for_those_who_have_built_on_them() {
    for bare in [".bare", "store"] {
        let lab = Lab::new();
        lab.host(&format!(
            "git init -q ~/first && git -C ~/first commit -q --allow-empty -m first &&
            git clone -q --bare ~/first {bare} && git -C {bare} worktree add -q ../main &&
            git -C {bare} worktree add -q ../side"
        ))
        .ok();
        lab.cell("cd side && echo 1 >a && git add a && git commit -qm agent").ok();
        lab.host("git -C main merge -q side").ok();
        undo(&lab);
        assert_eq!(lab.host("ls side; cd main && git fsck --strict && git show HEAD:a").ok(), "1");
    }
}

#[test]
fn a_submodule_in_which_a_person_has_worked_is_not_taken_away() {
    let lab = Lab::with_repository();
    lab.host("git init -q lib && git -C lib commit -q --allow-empty -m first").ok();
    lab.cell("git -c protocol.file.allow=always submodule -q add \"$PWD/lib\" m").ok();
    lab.host("cd m && git branch mine $(git commit-tree -m mine HEAD^{tree})").ok();
    lab.hotcell(&["undo", "--yes"]).denied("conflict").says(".git/modules/m\n");
}

fn a_linked_worktree_has_its_repository_undone_too(mut lab: Lab) {
    work_in(&lab);
    lab.host("git config http.extraHeader 'Authorization: Bearer hunter2' && git worktree add -q ~/project-side").ok();
    lab.workspace = lab.path("~/project-side");
    let (was, mut mcp) = (state(&lab), Mcp::start(&lab));
    for line in [
        "git branch -qD topic; git stash clear",
        "echo 1 >a; git add a; git commit -qm agent; git config a.b c",
        "git reset -q --hard HEAD~",
    ] {
        for by_tool in [true, false] {
            mcp.exec(line).stdout();
            assert_ne!(state(&lab), was);
            let result = if by_tool { tool(&mut mcp, "undo", None).fields } else { undo(&lab) };
            assert_eq!(state(&lab), was, "{result}");
        }
    }
    assert!(!super::stored(&lab, "hunter2"));
}

#[test]
fn a_branch_that_a_work_tree_has_switched_to_or_from_is_a_conflict() {
    let lab = Lab::with_repository();
    let refused = |branch| _ = lab.hotcell(&["undo", "--yes"]).denied("has switched").says(branch);
    lab.cell("git branch topic").ok();
    lab.host("git switch -q topic").ok();
    refused("refs/heads/topic");
    lab.host("git switch -q main && git worktree add -q ../side topic").ok();
    refused("refs/heads/topic");
    lab.host("git worktree remove ../side").ok();
    undo(&lab);

    lab.cell("echo more >>README && git commit -qam more").ok();
    lab.host("git switch -qc release HEAD~ && git cherry-pick main").ok();
    refused("refs/heads/main");
    lab.host("git switch -q main").ok();
    undo(&lab);
    assert_eq!(lab.host("git status -s; git rev-list --count main..release").ok(), "1");

    lab.cell("git commit -qm more --allow-empty && git branch backup").ok();
    lab.host("git switch -q backup").ok();
    refused("refs/heads/backup");
}

#[test]
fn a_persons_later_stash_stays_on_top() {
    let lab = Lab::with_repository();
    lab.host("touch theirs && git add theirs && git commit -qm second && echo cell >README").ok();
    lab.cell("git stash -q -m cells").ok();
    lab.host("echo person >theirs && git stash -q -m persons").ok();
    undo(&lab);
    assert_eq!(lab.host("git stash list --format=%s; cat README").ok(), "On main: persons\ncell");
    assert_eq!(lab.host("git stash pop -q && cat theirs").ok(), "person");
}

#[test]
fn nothing_is_undone_while_a_persons_git_holds_the_index() {
    let lab = Lab::with_repository();
    lab.cell("echo more >>README && git commit -qam more").ok();
    lab.write(".git/index.lock", "");
    lab.hotcell(&["undo", "--yes"]).denied(".git/index.lock (git is at work");
    lab.host("rm .git/index.lock").ok();
    undo(&lab);
    assert_eq!(lab.host("git status -s; git rev-list --count HEAD").ok(), "1");
}

#[test]
fn a_switch_in_the_middle_of_a_run_is_a_conflict_too() {
    let cases = [("git branch topic", "topic"), ("git commit -qm more --allow-empty", "-c mine")];
    for (work, switch) in cases {
        let lab = Lab::with_repository();
        let run = lab.start(&["run", "--", "sh", "-c", &format!("{work}; touch done; {GATE}")]);
        eventually("the work is done", || lab.exists("done"));
        lab.host(&format!("git switch -q {switch} && touch go")).ok();
        run.finish().ok();
        lab.hotcell(&["undo", "--yes"]).denied("has switched");
        lab.host("git switch -q main").ok();
        undo(&lab);
        assert_eq!(lab.host("git branch --list topic; git rev-list --count main").ok(), "1");
    }
}

#[test]
fn the_undo_of_a_call_advises_nothing_about_a_persons_commit() {
    let lab = Lab::with_repository();
    lab.hotcell(&["checkpoint"]).ok();
    lab.host("git commit -q --allow-empty -m mine").ok();
    lab.cell("echo more >>README").ok();
    assert!(undo(&lab)["git_command"].is_null());
}

#[test]
fn a_stash_pops_what_it_lists_after_others_have_dropped_some() {
    let stash = "stash() { echo $1 >$1; git add $1; git stash -q -m $1; }";
    for (stashes, call, then, left) in [
        ("s1 s2", "git stash -q", "git stash drop -q stash@{1}", "s1"),
        ("s1", "git stash -q", "git stash drop -q stash@{1}", ""),
        ("s1", "git stash -q", "git stash clear", ""),
        ("s1 s2 s3", "git stash drop -q stash@{1}", "git stash drop -q", "s2 s1"),
        ("s1 s2", "git stash drop -q stash@{1}", "git stash drop -q", "s1"),
        ("s1 s2", "git stash clear", "stash s3", "s3 s2 s1"),
    ] {
        let lab = Lab::with_repository();
        lab.host(&format!("{stash}; for it in {stashes}; do stash $it; done; echo 1 >README")).ok();
        lab.cell(call).ok();
        lab.host(&format!("{stash}; {then}")).ok();
        undo(&lab);
        let pop =
            "while git reset -q --hard && git stash pop -q; do git diff --cached --name-only; done";
        assert_eq!(lab.host(pop).stdout.trim().replace('\n', " "), left, "{call}; {then}");
    }
}

#[test]
fn a_new_repository_goes_once_the_calls_that_worked_in_it_are_undone() {
    let commit = "git add -A && git -c user.name=a -c user.email=a@b commit -qm one";
    for calls in [["git init -q", commit], ["git init -q", "git add -A"]] {
        let lab = Lab::new();
        lab.write("a", "a");
        calls.iter().for_each(|line| _ = lab.cell(line).ok());
        let was = copy_of(&lab.workspace);
        let undone = calls.map(|_| undo(&lab));
        assert_eq!(lab.host("ls -A").ok(), "a", "{undone:?}");
        for it in undone.iter().rev() {
            redo(&lab, it);
        }
        assert!(copy_of(&lab.workspace) == was, "{calls:?}");
    }

    let lab = Lab::new();
    lab.cell("git init -q").ok();
    lab.host("echo staged >a && git add a && rm a").ok();
    lab.hotcell(&["undo", "--yes"]).denied("conflict");
    assert_eq!(lab.host("git show :a").ok(), "staged");
}
