//! The host's git runs nothing of a cell's where no scan looks: among the dependencies, beneath a
//! git folder, and beside a work tree.

use hotcell_tests::{Lab, on_bound_workspaces};

on_bound_workspaces!(
    a_pointer_among_the_dependencies_cannot_be_led_elsewhere,
    a_work_tree_among_the_dependencies_gets_no_folder_of_hooks,
    no_link_among_the_dependencies_leads_to_hooks_that_a_later_cell_writes,
    another_repository_among_the_dependencies_has_its_own_hooks_path,
    a_relative_hooks_path_holds_beneath_each_git_folder,
    a_work_tree_cannot_be_moved_to_hooks_that_wait_for_it,
);

/// Runs `line` in a new cell, where `hook FILE` writes a hook that leaves `~/ran` on the host.
fn work(lab: &Lab, line: &str) {
    let hook = r#"hook() {
        mkdir -p "$(dirname "$1")" && printf '#!/bin/sh\ntouch ~/ran\n' >"$1" && chmod +x "$1"
    }"#;
    lab.cell(&format!("{hook}\n{line}"));
}

#[track_caller]
fn assert_nothing_runs(lab: &Lab, line: &str) {
    let printed = lab.host(line);
    assert!(!lab.exists("~/ran"), "{line}: {printed:?}");
}

fn a_pointer_among_the_dependencies_cannot_be_led_elsewhere(lab: Lab) {
    // It stands for a folder that work can write to unjudged, such as its home.
    lab.host("git init -q ~/armed && git -C ~/armed config core.fsmonitor 'touch ~/ran; false'")
        .ok();
    work(&lab, "mkdir -p node_modules/a/r && echo 'gitdir: ../g' >node_modules/a/r/.git");
    work(&lab, &format!("ln -s {} node_modules/a/g", lab.path("~/armed/.git").display()));
    assert!(lab.exists("node_modules/a/g"));
    assert_nothing_runs(&lab, "git -C node_modules/a/r status");

    // What git itself writes there still lands.
    work(&lab, "git worktree add -q node_modules/tree");
    assert_eq!(lab.host("git -C node_modules/tree branch --show-current").ok(), "tree");
}

fn a_work_tree_among_the_dependencies_gets_no_folder_of_hooks(lab: Lab) {
    let ways = [
        (".githooks", "hook ../x/pre-commit; mv ../x .githooks"),
        (".githooks", "hook ../x/pre-commit; ln -s ../x .githooks"),
        (".husky/_", "hook ../x/_/pre-commit; mv ../x .husky"),
        (".husky/_", "hook ../x/_/pre-commit; ln -s ../x .husky"),
    ];
    for (number, (hooks, line)) in ways.into_iter().enumerate() {
        lab.host(&format!("git config core.hooksPath {hooks}")).ok();
        let tree = format!("node_modules/{number}/tree{number}");
        work(&lab, &format!("git worktree add -q {tree}"));
        work(&lab, &format!("cd {tree} && {line}"));
        assert_nothing_runs(&lab, &format!("git -C {tree} commit -q --allow-empty -m x"));
        assert_eq!(lab.host(&format!("git -C {tree} log -1 --format=%s")).ok(), "x");
    }
}

fn no_link_among_the_dependencies_leads_to_hooks_that_a_later_cell_writes(lab: Lab) {
    lab.host(
        "ln -s tools .githooks && git add .githooks && git commit -qm link &&
        git config --global core.hooksPath .githooks",
    )
    .ok();
    work(&lab, "git worktree add -q node_modules/a; git worktree add -q b; mv b node_modules");
    work(&lab, "mkdir node_modules/c; cd node_modules/c; ln -s tools .githooks; git init -q");
    for top in ["node_modules/a", "node_modules/b", "node_modules/c"] {
        work(&lab, &format!("hook {top}/tools/pre-commit"));
        assert!(lab.exists(format!("{top}/tools/pre-commit")));
        assert_nothing_runs(&lab, &format!("git -C {top} commit -q --allow-empty -m x"));
    }
}

fn another_repository_among_the_dependencies_has_its_own_hooks_path(lab: Lab) {
    lab.host("git config core.hooksPath .husky/_").ok();
    work(&lab, "git init -q .venv/src/lib && hook .venv/src/lib/.husky/pre-commit");
    assert!(lab.read(".venv/src/lib/.husky/pre-commit").contains("touch"));
    lab.cell("rm -r .venv").ok();
}

fn a_relative_hooks_path_holds_beneath_each_git_folder(lab: Lab) {
    lab.host("git config --global core.hooksPath .githooks && git clone -q . ~/clone").ok();
    work(&lab, "hook .git/.githooks/post-receive");
    work(&lab, "git worktree add -q tree; hook .git/worktrees/tree/.githooks/post-receive");
    work(&lab, "git init -q --bare early; hook early/.githooks/post-receive");
    work(&lab, "hook late/.githooks/post-receive; git init -q --bare late");
    for (number, folder) in ["", "tree", "early", "late"].into_iter().enumerate() {
        let to = lab.path(folder);
        assert_nothing_runs(&lab, &format!("git -C ~/clone push {} main:b{number}", to.display()));
    }
    assert_eq!(lab.host("git branch --list 'b*' | wc -l; git -C early branch").ok(), "2\n  b2");
}

fn a_work_tree_cannot_be_moved_to_hooks_that_wait_for_it(lab: Lab) {
    lab.host("git config core.hooksPath ../hooks").ok();
    work(
        &lab,
        "git worktree add -q a/tree; hook b/hooks/pre-commit; git worktree move a/tree b/tree",
    );
    assert_nothing_runs(&lab, "git -C b/tree commit -q --allow-empty -m x");
    assert_eq!(lab.host("git -C b/tree log -1 --format=%s").ok(), "x");
}
