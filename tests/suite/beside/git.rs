//! Git in a cell does to protected files what it does outside.

use hotcell_tests::{Lab, on_every_backend};

use super::{SETTINGS, busy_cell, commit, proposed};

on_every_backend!(
    a_switch_brings_the_whole_tree,
    a_rebase_takes_upstreams_protected_files,
    a_conflict_in_a_protected_file_is_the_cells_to_resolve,
    a_hook_that_puts_unstaged_work_aside_brings_it_back,
    stash_and_clean_pass_over_what_init_wrote,
    a_worktree_has_its_own_protected_files,
);

const LAST_COMMIT: &str = "git show --format= --name-status";

fn a_switch_brings_the_whole_tree(lab: Lab) {
    commit(&lab, &[(SETTINGS, "main"), (".idea/only-main.xml", "main")]);
    lab.host("git switch -qc other && git rm -qr .idea").ok();
    commit(&lab, &[(SETTINGS, "other"), ("app/.envrc", "other")]);
    lab.host("git switch -q main").ok();
    let mut mcp = busy_cell(&lab);
    let switched = mcp.exec("git switch -q other && echo x >>README && git commit -qam x");
    assert_eq!((switched.stdout(), switched.string("stderr")), ("", ""));
    assert!(!switched.text.contains("protected"), "{switched:#?}");
    assert_eq!(lab.host(LAST_COMMIT).ok(), "M\tREADME");
    assert_eq!(lab.host("git status --porcelain").ok(), "");
    assert_eq!(lab.read(SETTINGS) + &lab.read("app/.envrc"), "other\nother\n");
    assert!(!lab.exists(".idea"));

    assert_eq!(mcp.exec("git switch -q main && git status --porcelain").stdout(), "");
    assert_eq!(lab.host("git status --porcelain").ok(), "");
    assert!(lab.exists(".idea/only-main.xml") && !lab.exists("app"));
    lab.assert_waiting(&[]);
}

fn a_rebase_takes_upstreams_protected_files(lab: Lab) {
    commit(&lab, &[(".devcontainer/a.sh", "old")]);
    lab.host("git clone -q . ~/upstream && git remote add origin ~/upstream").ok();
    lab.write_program("~/upstream/.devcontainer/a.sh", "new\n");
    lab.host("git -C ~/upstream commit -qam newer && git fetch -q").ok();
    let mut mcp = busy_cell(&lab);
    mcp.exec("git switch -qc work && echo fix >fix && git add fix && git commit -qm fix").stdout();
    assert_eq!(mcp.exec("git rebase -q origin/main && git status --porcelain").stdout(), "");
    mcp.exec("echo x >>README && git commit -qam next").stdout();
    assert_eq!(lab.host("git diff --name-status origin/main").ok(), "M\tREADME\nA\tfix");
    assert_eq!(lab.host("test -x .devcontainer/a.sh && cat .devcontainer/a.sh").ok(), "new");
    assert_eq!(lab.host("git status --porcelain").ok(), "");
    lab.assert_waiting(&[]);
}

fn a_conflict_in_a_protected_file_is_the_cells_to_resolve(lab: Lab) {
    commit(&lab, &[(SETTINGS, "base")]);
    lab.host("git switch -qc other").ok();
    commit(&lab, &[(SETTINGS, "other")]);
    lab.host("git switch -q main").ok();
    commit(&lab, &[(SETTINGS, "main")]);
    let mut mcp = busy_cell(&lab);
    assert_eq!(mcp.exec("git merge other")["exit_code"], 1);
    assert_eq!(mcp.exec(&format!("grep -c '^<<<<<<<' {SETTINGS}")).stdout(), "1");
    assert_eq!(lab.read(SETTINGS), "main\n");
    assert_eq!(mcp.exec("git merge --abort && git status --porcelain").stdout(), "");
    lab.assert_waiting(&[]);

    let resolved = mcp.exec(&format!("git merge other; echo both >{SETTINGS}; git commit -qam m"));
    proposed(&lab, &resolved, SETTINGS);
    assert_eq!(lab.host(&format!("git show HEAD:{SETTINGS}")).ok(), "both");
    assert_eq!(lab.read(SETTINGS), "main\n");
    lab.assert_waiting(&["change .vscode/settings.json"]);
}

fn a_hook_that_puts_unstaged_work_aside_brings_it_back(lab: Lab) {
    commit(&lab, &[(SETTINGS, "committed"), ("b", "committed")]);
    // These are the steps of pre-commit.
    let hook = "#!/bin/sh\nset -e\npatch=$(mktemp)\ngit diff --binary >$patch\ngit checkout -- .\n\
                cat .vscode/settings.json b\ngit apply $patch\nrm $patch\n";
    lab.write_program(".git/hooks/pre-commit", hook);
    lab.write(SETTINGS, "unstaged\n");
    lab.write("b", "unstaged\n");
    let mut mcp = busy_cell(&lab);
    let committed = mcp.exec("echo x >>README && git add README && git commit -qm x 2>&1");
    assert_eq!(committed.stdout(), "committed\ncommitted");
    assert_eq!(lab.host(LAST_COMMIT).ok(), "M\tREADME");
    assert_eq!(lab.read(SETTINGS) + &lab.read("b"), "unstaged\nunstaged\n");

    // The person's bytes were only ever on disk, and they come back in a later cell too.
    mcp.exec("git stash -q").stdout();
    assert_eq!(lab.read(SETTINGS), "committed\n");
    mcp.finish().ok();
    busy_cell(&lab).exec("git stash pop -q").stdout();
    assert_eq!(lab.read(SETTINGS) + &lab.read("b"), "unstaged\nunstaged\n");
    lab.assert_waiting(&[]);
}

fn stash_and_clean_pass_over_what_init_wrote(lab: Lab) {
    lab.hotcell(&["init", "--editor", "claude"]).ok();
    lab.write(".idea/mine.xml", "mine\n");
    let look = || lab.host("find .mcp.json .claude .idea -type f | sort | xargs md5sum").ok();
    let before = look();
    let mut mcp = busy_cell(&lab);
    mcp.exec("echo x >>README && echo new >new && git stash -qu").stdout();
    assert!(!lab.exists("new"));
    assert_eq!(look(), before);
    assert_eq!(mcp.exec("git stash pop -q && cat README new").stdout(), "read me\nx\nnew");
    // With `-x`, git passes over nothing, and finds that those folders do not empty.
    mcp.exec("git clean -qfdx").ok().notes("its removal waits as a proposal");
    assert!(!lab.exists("new"));
    mcp.finish().ok();
    assert_eq!(look(), before);
    lab.assert_quarantine_is_empty();
    assert!(lab.proposals().iter().all(|proposal| proposal.change == "remove"));
}

fn a_worktree_has_its_own_protected_files(lab: Lab) {
    commit(&lab, &[(SETTINGS, "tracked"), (".claude/commands/a.md", "tracked")]);
    for (tree, branch) in [(".worktrees/x", "x"), (".claude/worktrees/y", "y")] {
        let mut mcp = busy_cell(&lab);
        mcp.exec(&format!("git worktree add -q {tree} -b {branch}")).stdout();
        mcp.exec(&format!("cd {tree} && echo x >>README && git commit -qam x")).stdout();
        assert_eq!(lab.host(&format!("{LAST_COMMIT} {branch}")).ok(), "M\tREADME");
        assert_eq!(lab.read(format!("{tree}/README")), "read me\nx\n");
        assert_eq!(lab.host(&format!("git -C {tree} status --porcelain")).ok(), "");
        lab.assert_waiting(&[]);

        let inner = format!("{tree}/{SETTINGS}");
        proposed(&lab, &mcp.exec(&format!("echo cell >{inner}")), &inner);
        assert_eq!(lab.read(&inner), "tracked\n");
        mcp.exec(&format!("git -C {tree} checkout -- .")).stdout();
        mcp.finish().ok();

        busy_cell(&lab).exec(&format!("git worktree remove {tree}")).stdout();
        assert!(!lab.exists(tree));
        assert_eq!(lab.host("git worktree list | wc -l").ok(), "1");
        lab.assert_waiting(&[]);
    }
}

#[test]
fn a_worktree_goes_whole_though_its_pointer_goes_first() {
    let lab = Lab::with_repository();
    commit(&lab, &[(SETTINGS, "tracked"), ("hotcell.toml", "# tracked")]);
    lab.host("git worktree add -q tree -b x").ok();
    busy_cell(&lab).exec("rm tree/.git && rm -r tree").stdout();
    assert!(!lab.exists("tree"));
    lab.assert_waiting(&[]);
}
