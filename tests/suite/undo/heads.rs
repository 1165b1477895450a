//! An undo leaves no HEAD on a commit that its index and its files do not belong to.

use hotcell_tests::{Lab, eventually};

use super::git::{state, work_in};
use super::{GATE, copy_of, redo, undo};

#[test]
fn a_head_is_a_conflict_if_a_branch_that_it_leaves_or_returns_to_has_moved() {
    let commit = "git commit -q --allow-empty -m person";
    let advance = "git branch -f main $(git commit-tree -p main -m person main:) && git gc -q";
    for (first, call, then) in [
        ("! git rebase -q topic", "git rebase --abort", commit),
        ("true", "git switch -q topic", commit),
        ("true", "git switch -q topic", advance),
        ("true", "git switch -q --orphan new", commit),
        ("true", "git checkout -q --orphan new", "git branch -qD main"),
        ("true", "git checkout -q --orphan new", "git branch -f main topic"),
        (
            "git config core.logAllRefUpdates false && rm -r .git/logs",
            "git switch -q topic",
            commit,
        ),
        ("! git merge -q topic", "git merge --abort", commit),
        ("true", "git merge -q --no-commit -s ours topic", commit),
        ("true", "git switch -q topic", "git branch -qD main"),
        ("true", "git switch -q topic", "git branch -m main trunk"),
        ("true", "git switch -q topic", "git worktree add -q ../side main"),
        ("true", "git switch -q topic && git merge -qs ours main", "git branch -qd main"),
        ("true", "git checkout -q --orphan new && git commit -qm new", "git branch -qD main"),
    ] {
        let lab = Lab::with_repository();
        let fork = "git switch -qc topic && echo 1 >README && git commit -qam topic &&
            git switch -q main && echo 2 >README && git commit -qam main";
        lab.host(&format!("{fork} && {first}")).ok();
        lab.cell(call).ok();
        lab.host(then).ok();
        let was = copy_of(&lab.workspace);
        lab.hotcell(&["undo", "--yes"]).denied("conflict").says(".git/HEAD (");
        assert!(copy_of(&lab.workspace) == was, "{call}; {then}");
    }
}

#[test]
fn a_commit_is_redone_after_another_packed_branch_has_gone() {
    let lab = Lab::with_repository();
    lab.host("git branch topic && git gc -q").ok();
    lab.cell("git commit -qm agent --allow-empty").ok();
    let undone = undo(&lab);
    lab.host("git branch -qD topic").ok();
    redo(&lab, &undone);
    assert_eq!(lab.host("git log -1 --format=%s").ok(), "agent");
}

#[test]
fn a_switch_to_a_branch_without_commits_is_undone_and_redone() {
    let lab = Lab::with_repository();
    let branch = || lab.host("git branch --show-current").ok().to_owned();
    lab.cell("git checkout -q --orphan new").ok();
    let undone = undo(&lab);
    assert_eq!(branch(), "main");
    redo(&lab, &undone);
    assert_eq!(branch(), "new");
}

#[test]
fn a_work_tree_does_not_come_back_on_a_branch_that_is_no_longer_as_it_left_it() {
    let commit = "git switch -q side && git commit -qm mine --allow-empty && git switch -q main";
    for then in [commit, "git branch -qd side", "git switch -q side", "true"] {
        let lab = Lab::with_repository();
        lab.host("git worktree add -q side").ok();
        lab.cell("git worktree remove side").ok();
        lab.host(then).ok();
        let undone = lab.hotcell(&["undo", "--yes"]);
        if then == "true" {
            assert_eq!(lab.host("git -C side status -sb").ok(), "## side", "{undone:?}");
        } else {
            undone.denied("conflict").says(".git/worktrees/side/HEAD (");
        }
    }
}

#[test]
fn what_nobody_has_touched_since_is_undone_and_redone_without_a_conflict() {
    for call in [
        "git commit -qm more",
        "git stash -q",
        "git checkout -q --orphan new && git commit -qm new",
        "git switch -q topic && git worktree add -q side main",
    ] {
        let lab = Lab::with_repository();
        work_in(&lab);
        lab.host("git gc -q").ok();
        let before = state(&lab);
        lab.cell(call).ok();
        let after = state(&lab);
        let undone = undo(&lab);
        assert_eq!(state(&lab), before, "{call}");
        redo(&lab, &undone);
        assert_eq!(state(&lab), after, "{call}");
    }
}

#[test]
fn a_switch_is_undone_once_the_calls_that_followed_it_are() {
    let lab = Lab::with_repository();
    work_in(&lab);
    let was = state(&lab);
    let calls = ["git switch -q topic", "git commit -qm agent", "git branch -m other"];
    calls.iter().for_each(|line| _ = lab.cell(line).ok());
    calls.iter().for_each(|_| _ = undo(&lab));
    assert_eq!(state(&lab), was);
}

#[test]
fn a_persons_commit_in_the_middle_of_a_call_that_switches_is_a_conflict() {
    for then in ["git commit -qm agent --allow-empty", "git switch -q main"] {
        let lab = Lab::with_repository();
        lab.host("git branch topic").ok();
        // What is written just after a call has closed a file may count as that call's.
        let line = format!("git switch -q topic; sleep 1; touch done; {GATE}; {then}");
        let run = lab.start(&["run", "--", "sh", "-c", &line]);
        eventually("the call has switched", || lab.exists("done"));
        lab.host("echo mine >>README && git commit -qam person && touch go").ok();
        run.finish().ok();
        lab.hotcell(&["undo", "--yes"]).denied("conflict").says(".git/HEAD (");
    }
}
