//! A change that nobody has vouched for waits, while the cell goes on with its own version.

use hotcell_tests::{Lab, eventually, on_bound_workspaces, on_every_backend};
use serde_json::json;

use super::{SETTINGS, approve, busy_cell, commit, deny, proposed};

on_every_backend!(
    a_launch_configuration_is_one_approval_away,
    the_settings_of_hook_managers_are_proposed,
    an_answer_reaches_a_live_cell,
    a_proposal_outlasts_its_cell_and_no_commit_reverts_it,
    the_persons_later_edit_makes_a_proposal_stale,
    only_a_tracked_file_goes_without_a_word,
    a_folder_brings_no_protected_file_along,
    a_moved_package_has_its_settings_proposed,
    each_new_mode_is_proposed,
    a_made_repository_neither_brings_nor_takes_a_protected_file,
);
on_bound_workspaces!(a_repository_is_renamed_with_all_its_files);

const LAUNCH: &str = ".vscode/launch.json";

fn a_launch_configuration_is_one_approval_away(lab: Lab) {
    commit(&lab, &[(SETTINGS, "old")]);
    let mut mcp = busy_cell(&lab);
    let written = mcp.call("write_file", json!({"path": LAUNCH, "content": "debug it\n"}));
    proposed(&lab, &written, LAUNCH);
    let id = proposed(&lab, &mcp.exec(&format!("sed -i s/old/new/ {SETTINGS}")), SETTINGS);
    assert_eq!(mcp.exec(&format!("cat {LAUNCH} {SETTINGS}")).stdout(), "debug it\nnew");
    assert!(mcp.call("read_file", json!({"path": LAUNCH})).ok().text.contains("debug it"));
    lab.assert_not_landed(LAUNCH);
    assert_eq!(lab.read(SETTINGS), "old\n");
    lab.assert_waiting(&["add .vscode/launch.json", "change .vscode/settings.json"]);

    let listed = lab.hotcell(&["requests"]).ok();
    for words in [&id, SETTINGS, "-old", "+new", "+debug it"] {
        assert!(listed.contains(words), "{words} is not in {listed}");
    }
    approve(&lab, LAUNCH);
    assert_eq!(lab.read(LAUNCH) + &lab.read(SETTINGS), "debug it\nold\n");
    lab.assert_waiting(&["change .vscode/settings.json"]);

    // A note tells of what happened, and not of what a line looks like.
    let quiet = mcp.exec("echo 'echo x >.envrc: Read-only file system'");
    assert!(!quiet["notes"].to_string().contains(".envrc"), "{quiet:#?}");
    proposed(&lab, &mcp.exec("(echo x >.en$(echo vrc)) 2>/dev/null"), ".envrc");
}

fn the_settings_of_hook_managers_are_proposed(lab: Lab) {
    let files = [".husky/pre-commit", ".pre-commit-config.yaml", "lefthook.yml"];
    commit(&lab, &files.map(|path| (path, "# none")));
    let mut mcp = busy_cell(&lab);
    for path in files {
        proposed(&lab, &mcp.exec(&format!("echo '# more' >>{path}")), path);
        assert_eq!(mcp.exec(&format!("cat {path}")).stdout(), "# none\n# more");
    }
    mcp.finish().ok();
    assert_eq!(lab.host("git status --porcelain").ok(), "");
    lab.assert_quarantine_is_empty();
}

fn an_answer_reaches_a_live_cell(lab: Lab) {
    commit(&lab, &[(SETTINGS, "person")]);
    let mut mcp = busy_cell(&lab);
    mcp.exec(&format!("echo cell >{SETTINGS}; echo cell >.envrc")).stdout();
    deny(&lab, SETTINGS);
    deny(&lab, ".envrc");
    assert_eq!(mcp.exec(&format!("cat {SETTINGS}; test ! -e .envrc")).stdout(), "person");
    assert!(!lab.exists(".envrc"));
    lab.assert_waiting(&[]);

    // A job keeps the file open. What it writes after the approval was not approved.
    let job = mcp.background("exec 3>.zed; echo first >&3; read; echo second >&3");
    mcp.exec(&format!("echo better >{SETTINGS}; chmod +x {SETTINGS}")).stdout();
    approve(&lab, SETTINGS);
    assert_eq!(lab.host(&format!("test -x {SETTINGS} && cat {SETTINGS}")).ok(), "better");
    mcp.exec("until [ -s .zed ]; do sleep .02; done").stdout();
    eventually("the job's file is proposed", || lab.proposals().len() == 1);
    approve(&lab, ".zed");
    mcp.job("write", &job, json!({"input": "\n", "wait_ms": 90_000})).stdout();
    assert_eq!(
        mcp.exec(&format!("echo again >>{SETTINGS}; cat {SETTINGS}")).stdout(),
        "better\nagain"
    );
    mcp.finish().ok();
    assert_eq!(lab.read(SETTINGS) + &lab.read(".zed"), "better\nfirst\n");
    assert_eq!(lab.proposal(SETTINGS).change, "change");
    lab.assert_quarantine_is_empty();
}

fn a_proposal_outlasts_its_cell_and_no_commit_reverts_it(lab: Lab) {
    commit(&lab, &[(SETTINGS, "person")]);
    let mut mcp = busy_cell(&lab);
    mcp.exec(&format!("echo cell | tee {SETTINGS} >app.code-workspace")).stdout();
    mcp.exec("git add -A && git commit -qm settings").stdout();
    mcp.finish().ok();
    assert!(!lab.exists("app.code-workspace"));
    let waiting = ["change .vscode/settings.json", "add app.code-workspace"];
    lab.assert_waiting(&waiting);

    let mut later = busy_cell(&lab);
    assert_eq!(later.exec("git status --porcelain").stdout(), "");
    later.exec("echo x >>README && git commit -qam next").stdout();
    later.finish().ok();
    assert_eq!(lab.host("git show --format= --name-status").ok(), "M\tREADME");
    assert_eq!(lab.read(SETTINGS), "person\n");
    lab.assert_waiting(&waiting);

    approve(&lab, SETTINGS);
    approve(&lab, "app.code-workspace");
    assert_eq!(lab.host("git status --porcelain").ok(), "");
    lab.assert_waiting(&[]);
    lab.hotcell(&["approve", "0123456789", "--yes"]).refused("0123456789");
}

fn the_persons_later_edit_makes_a_proposal_stale(lab: Lab) {
    commit(&lab, &[(SETTINGS, "old")]);
    let mut mcp = busy_cell(&lab);
    mcp.exec(&format!("echo cell >{SETTINGS}; echo cell >.envrc")).stdout();
    assert!(lab.proposals().iter().all(|proposal| !proposal.stale));
    // The second write goes into the stand-in, where there is one.
    lab.write(SETTINGS, "person\n");
    lab.write(".envrc", "person\n");
    mcp.exec("true").stdout();
    mcp.finish().ok();
    for path in [SETTINGS, ".envrc"] {
        assert!(lab.proposal(path).stale, "{path}");
        deny(&lab, path);
        assert_eq!(lab.read(path), "person\n");
    }
    lab.assert_waiting(&[]);
}

fn only_a_tracked_file_goes_without_a_word(lab: Lab) {
    commit(&lab, &[(SETTINGS, "tracked")]);
    lab.write(".envrc", "untracked\n");
    let mut mcp = busy_cell(&lab);
    mcp.exec("rm -r .vscode && echo cell >.mcp.json").stdout();
    mcp.exec("rm .mcp.json").stdout();
    assert!(!lab.exists(".vscode") && !lab.exists(".mcp.json"));
    lab.assert_waiting(&[]);

    proposed(&lab, &mcp.exec("rm .envrc"), ".envrc");
    assert_eq!(lab.read(".envrc"), "untracked\n");
    lab.assert_waiting(&["remove .envrc"]);
    approve(&lab, ".envrc");
    assert!(!lab.exists(".envrc"));
    mcp.exec("test ! -e .envrc").stdout();
}

fn a_folder_brings_no_protected_file_along(lab: Lab) {
    let mut mcp = busy_cell(&lab);
    mcp.exec("mkdir plain && echo cell >plain/tasks.json && mv plain .vscode").stdout();
    mcp.exec("mkdir -p node_modules/p && echo cell >node_modules/p/.envrc").stdout();
    mcp.exec("mv node_modules/p app").stdout();
    assert_eq!(mcp.exec("cat .vscode/tasks.json app/.envrc").stdout(), "cell\ncell");
    lab.assert_not_landed(".vscode/tasks.json");
    lab.assert_not_landed("app/.envrc");
    lab.assert_waiting(&["add .vscode/tasks.json", "add app/.envrc"]);

    mcp.exec("mkdir real && echo cell >real/tasks.json && ln -s real .zed").ok();
    lab.assert_not_landed(".zed");
    lab.assert_quarantine_is_empty();
}

fn a_moved_package_has_its_settings_proposed(lab: Lab) {
    commit(&lab, &[("old/.envrc", "person"), ("old/code", "code")]);
    let mut mcp = busy_cell(&lab);
    proposed(&lab, &mcp.exec("git mv old new && git commit -qm moved"), "new/.envrc");
    assert_eq!(mcp.exec("git status --porcelain; cat new/.envrc").stdout(), "person");
    assert!(!lab.exists("old") && lab.exists("new/code"));
    lab.assert_waiting(&["add new/.envrc"]);
}

fn each_new_mode_is_proposed(lab: Lab) {
    (0..20).for_each(|number| drop(lab.write(format!(".husky/{number}"), "true\n")));
    busy_cell(&lab).exec("chmod +x .husky/*").stdout();
    assert_eq!(lab.host("find .husky -type f -perm -100").ok(), "");
    assert_eq!(lab.proposals().len(), 20);
}

fn a_made_repository_neither_brings_nor_takes_a_protected_file(lab: Lab) {
    commit(&lab, &[("app/hotcell.toml", "# person")]);
    let mut mcp = busy_cell(&lab);
    mcp.exec("mkdir -p d/refs/heads/x; echo 'ref: refs/heads/m' >d/HEAD").stdout();
    mcp.exec("echo cell >d/refs/heads/x/.envrc").stdout();
    lab.assert_not_landed("d/refs/heads/x/.envrc");
    for way in
        ["mkdir app/.git", "git init -q app", "rm -r app/.git; echo 'gitdir: ../.git' >app/.git"]
    {
        mcp.exec(&format!("{way}; mv app old")).ok();
        assert_eq!(lab.read("app/hotcell.toml"), "# person\n", "{way}");
        mcp.exec("rm -rf old; mkdir -p app").ok();
    }
}

fn a_repository_is_renamed_with_all_its_files(lab: Lab) {
    lab.host("git clone -q . lib").ok();
    lab.write("lib/.envrc", "person\n");
    let mut mcp = busy_cell(&lab);
    mcp.exec("git init -q new && git -C new commit -q --allow-empty -m x").stdout();
    let inodes = |folders| lab.host(&format!("stat -c %i {folders}")).ok();
    let before = inodes("lib new");
    mcp.exec("mv lib lib2 && mv new new2").stdout();
    assert_eq!(inodes("lib2 new2"), before);
    assert_eq!(lab.read("lib2/.envrc"), "person\n");
    lab.assert_waiting(&[]);
}
