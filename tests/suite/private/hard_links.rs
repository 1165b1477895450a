//! The hard links that the person makes to private and protected files while a cell runs.

use hotcell_tests::{Lab, Mcp, on_every_backend};

use super::token;

on_every_backend!(
    a_new_link_is_covered_wherever_it_is_made,
    a_link_that_replaces_another_or_a_file_is_covered,
    links_that_arrive_in_a_folder_are_covered,
);

/// Private by name, private by content, and protected: untracked, tracked, and git's own.
const FILES: &str =
    ".env .npmrc .vscode/tasks.json .vscode/launch.json .git/hooks/pre-push .git/config";

fn started(lab: &Lab) -> Mcp {
    lab.write(".env", "KEY=hunter2\n");
    lab.write(".npmrc", format!("fund=false\n_authToken={}\n", token()));
    lab.write(".vscode/tasks.json", "{}");
    lab.write(".vscode/launch.json", "{}");
    lab.host("git add .vscode/launch.json && echo true >.git/hooks/pre-push").ok();
    let mut mcp = Mcp::start(lab);
    mcp.exec("true").stdout();
    mcp
}

/// Gives each of the files a name in `folder`, which starts with `prefix`.
fn link(lab: &Lab, folder: &str, prefix: &str) {
    let each = format!("n=$((n + 1)); ln -f $file {folder}/{prefix}$n");
    lab.host(&format!("mkdir -p {folder} && for file in {FILES}; do {each} || exit; done")).ok();
}

#[track_caller]
fn assert_covered(lab: &Lab, mcp: &mut Mcp, folder: &str, prefix: &str) {
    let each = format!("cat {folder}/{prefix}$n; echo '#spoilt' >>{folder}/{prefix}$n");
    let seen = mcp.exec(&format!("for n in 1 2 3 4 5 6; do {each}; done"));
    assert!(!seen.text.contains("hunter2") && !seen.text.contains(&token()), "{seen:#?}");
    assert_eq!(lab.host(&format!("grep -l spoilt {FILES}")).stdout, "", "{seen:#?}");
}

fn a_new_link_is_covered_wherever_it_is_made(lab: Lab) {
    lab.write("node_modules/app/index.js", "");
    let mut mcp = started(&lab);
    for folder in [".", "old", "old/older", "node_modules/app"] {
        link(&lab, folder, "a");
        assert_covered(&lab, &mut mcp, folder, "a");
    }
}

fn a_link_that_replaces_another_or_a_file_is_covered(lab: Lab) {
    let mut mcp = started(&lab);
    for round in 0..8 {
        let prefix = format!("a{round}-");
        lab.host(&format!("rm -f a*-?; for n in 1 2 3 4 5 6; do echo >{prefix}$n; done")).ok();
        mcp.exec("true").stdout();
        link(&lab, ".", &prefix);
        assert_covered(&lab, &mut mcp, ".", &prefix);
    }
}

fn links_that_arrive_in_a_folder_are_covered(lab: Lab) {
    let mut mcp = started(&lab);
    link(&lab, "~/away/inner", "a");
    mcp.exec("true").stdout();
    lab.host("mv ~/away .").ok();
    assert_covered(&lab, &mut mcp, "away/inner", "a");
}
