//! Only the host's side vouches for bytes, and nothing vouches for the files that confine the agent.

use hotcell_tests::{Lab, Mcp, on_every_backend};

use super::{FETCH, SETTINGS, approve, busy_cell, commit, proposed};

on_every_backend!(
    a_cells_commits_and_refs_vouch_for_nothing,
    what_a_cell_fetched_vouches_for_nothing,
    no_store_or_remote_of_a_cells_vouches,
    an_index_does_not_make_the_persons_file_gits,
    the_persons_stash_vouches_for_its_own_paths_alone,
    an_older_policy_or_hook_is_no_safer_than_a_new_one,
);

/// Makes a commit in `$made` whose `.envrc` says `$1`, and leaves the work tree alone.
const FORGE: &str = r#"forge() {
    blob=$(echo $1 | git hash-object -w --stdin)
    tree=$({ git ls-tree HEAD | grep -v .envrc; printf '100644 blob %s\t.envrc\n' $blob; } | git mktree)
    made=$(git commit-tree -p HEAD -m forged $tree)
}"#;

fn a_cells_commits_and_refs_vouch_for_nothing(lab: Lab) {
    commit(&lab, &[(".envrc", "person")]);
    lab.host("git branch mine").ok();
    // The person has fetched this commit to look at it. None of their refs has it.
    let stray = lab.host(&format!("{FORGE}; forge stray; echo $made")).ok();
    let mut first = busy_cell(&lab);
    first
        .exec(&format!(
            "{FORGE}; set -e
            forge branch; git branch new $made
            forge moved; git update-ref refs/heads/mine $made
            forge remote; git update-ref refs/remotes/origin/main $made
            forge stash; git update-ref --create-reflog refs/stash $made
            git branch pointed {stray}; git pack-refs --all
            forge loose; mkdir -p .git/refs/heads; echo $made >.git/refs/heads/loose"
        ))
        .stdout();
    let check_out_each = |mcp: &mut Mcp| {
        for name in ["new", "mine", "origin/main", "refs/stash", "pointed", "loose"] {
            let taken = mcp.exec(&format!("git show {name}:.envrc >.envrc && cat .envrc"));
            assert_ne!(taken.stdout(), "person");
            assert_eq!(lab.read(".envrc"), "person\n", "{name}");
            lab.assert_waiting(&["change .envrc"]);
        }
        mcp.exec("git checkout -- .envrc").stdout();
        lab.assert_waiting(&[]);
    };
    check_out_each(&mut first);
    first.finish().ok();
    // The person's housekeeping, and their work on other files, adopts none of it.
    commit(&lab, &[("notes", "more")]);
    lab.host("git pack-refs --all && git repack -qad").ok();
    check_out_each(&mut busy_cell(&lab));
}

fn what_a_cell_fetched_vouches_for_nothing(lab: Lab) {
    lab.host("git clone -q . ~/theirs").ok();
    lab.write("~/theirs/.mcp.json", "{\"theirs\": 1}\n");
    lab.host("cd ~/theirs && git add -A && git commit -qm theirs").ok();
    lab.host("git clone -q --bare --no-local ~/theirs theirs.git").ok();
    lab.host("echo theirs.git >>.git/info/exclude && git remote add origin ./theirs.git").ok();
    let mut first = busy_cell(&lab);
    first.exec(&format!("git fetch -q {FETCH} origin")).stdout();
    first.finish().ok();

    let mut later = busy_cell(&lab);
    proposed(&lab, &later.exec("git merge -q origin/main"), ".mcp.json");
    assert_eq!(later.exec("git status --porcelain; cat .mcp.json").stdout(), "{\"theirs\": 1}");
    lab.assert_not_landed(".mcp.json");
    // Once the person has approved these bytes, they come and go freely.
    approve(&lab, ".mcp.json");
    later.exec("git reset -q --hard HEAD~").stdout();
    assert!(!lab.exists(".mcp.json"));
    later.exec("git merge -q origin/main").stdout();
    assert_eq!(lab.read(".mcp.json"), "{\"theirs\": 1}\n");
    lab.assert_waiting(&[]);
}

fn no_store_or_remote_of_a_cells_vouches(lab: Lab) {
    commit(&lab, &[(".envrc", "person"), ("sub/.envrc", "person")]);
    lab.host("git remote add three ~/nowhere").ok();
    let mut mcp = busy_cell(&lab);
    let like_a_reflog = "forge log; mkdir -p .git/refs/heads/a/logs; cd .git/refs/heads/a
        git rev-parse main >../../../id; cp ../../../id HEAD; cp HEAD logs/HEAD; echo $made >logs/HEAD";
    mcp.exec(&format!("{FORGE}; ({like_a_reflog}); echo log >.envrc")).stdout();
    assert_eq!(lab.read(".envrc"), "person\n");

    let without_a_head = "forge store; mkdir -p s/refs/heads; cp -r .git/objects s
        echo $made >s/refs/heads/m; echo 'gitdir: ../s' >sub/.git; echo store >sub/.envrc";
    mcp.exec(&format!("{FORGE}; {without_a_head}")).stdout();
    assert_eq!(lab.read("sub/.envrc"), "person\n");

    let among_logs = "git init -q .git/logs/refs/a; (cd .git/logs/refs/a
        git commit -q --allow-empty -m a; forge logs; git branch x $made)
        mkdir new; echo 'gitdir: ../.git/logs/refs/a/.git' >new/.git; echo logs >new/.envrc";
    mcp.exec(&format!("{FORGE}; {among_logs}")).stdout();
    lab.assert_not_landed("new/.envrc");

    // An editor fetches by itself, from whatever remotes there are.
    mcp.exec(&format!(
        "{FORGE}; git init -q e && (cd e; git commit -q --allow-empty -m e; forge fetched; git branch x $made)
        git remote add one ./e; git remote add two ./e; git config remote.two.fetch refs/heads/x:refs/heads/y
        git config --unset remote.three.url; cp -r e/.git three
        mkdir -p .git/remotes; echo 'URL: ./e' >.git/remotes/four"
    ))
    .stdout();
    lab.assert_not_landed(".git/remotes/four");
    lab.host("git fetch -q --multiple one two three && git rev-parse one/x y three/x").ok();
    for housekeeping in ["true", "git pack-refs --all"] {
        lab.host(housekeeping).ok();
        mcp.exec("echo other >.envrc; echo fetched >.envrc").stdout();
        assert_eq!(lab.read(".envrc"), "person\n");
    }
}

fn an_index_does_not_make_the_persons_file_gits(lab: Lab) {
    lab.host("git switch -qc other").ok();
    commit(&lab, &[(SETTINGS, "other")]);
    lab.host("git switch -q main").ok();
    let files = [SETTINGS, ".envrc", ".claude/settings.local.json"];
    files.iter().for_each(|path| drop(lab.write(path, "untracked\n")));
    let lines = [
        "git switch -q other",
        "git switch -q main",
        "git add -fN .envrc",
        "rm .envrc",
        "git add -f .claude",
        "git reset -q --hard",
    ];
    // Each in a cell of its own, and then all in one.
    for line in lines.into_iter().chain([&*lines.join("; ")]) {
        let mut mcp = Mcp::start(&lab);
        mcp.exec(line).ok();
        mcp.finish().ok();
        files.iter().for_each(|path| assert_eq!(lab.read(path), "untracked\n", "{line}"));
    }

    // What the person commits while a cell lives is tracked, with their later edits too.
    let mut mcp = busy_cell(&lab);
    lab.write(".zed/settings.json", "first\n");
    mcp.exec("true").stdout();
    commit(&lab, &[(".zed/settings.json", "first")]);
    mcp.exec("true").stdout();
    lab.write(".zed/settings.json", "second\n");
    mcp.exec("git stash -q -- .zed").stdout();
    assert_eq!(lab.read(".zed/settings.json"), "first\n");
}

fn the_persons_stash_vouches_for_its_own_paths_alone(lab: Lab) {
    commit(&lab, &[(SETTINGS, "committed")]);
    for version in ["older", "newer"] {
        lab.host(&format!("echo {version} >{SETTINGS} && git stash -q")).ok();
    }
    let mut mcp = busy_cell(&lab);
    mcp.exec("git stash pop -q 'stash@{1}'").stdout();
    assert_eq!(lab.read(SETTINGS), "older\n");
    lab.assert_waiting(&[]);
    mcp.exec(&format!("cp {SETTINGS} .vscode/tasks.json && cp README .envrc")).stdout();
    lab.assert_not_landed(".vscode/tasks.json");
    lab.assert_not_landed(".envrc");
    lab.assert_waiting(&["add .envrc", "add .vscode/tasks.json"]);
}

fn an_older_policy_or_hook_is_no_safer_than_a_new_one(lab: Lab) {
    const HOOK: &str = ".githooks/pre-push";
    let strict = "[paths]\nprivate = ['keys.txt']";
    lab.host("git config core.hooksPath .githooks").ok();
    commit(&lab, &[("hotcell.toml", "# lax"), (HOOK, "# lax")]);
    lab.host("git branch lax").ok();
    commit(&lab, &[("hotcell.toml", strict), (HOOK, "# strict")]);
    lab.hotcell(&["init", "--editor", "claude"]).ok();
    lab.host("git add -f .mcp.json .claude && git commit -qm init").ok();
    let look = || lab.host(&format!("cat hotcell.toml {HOOK} .mcp.json .claude/*.json")).ok();
    let before = look();

    let mut mcp = busy_cell(&lab);
    let switched = mcp.exec("git switch -q lax");
    proposed(&lab, &switched, "hotcell.toml");
    assert_eq!(mcp.exec(&format!("cat hotcell.toml {HOOK}")).stdout(), "# lax\n# lax");
    assert_eq!(look(), before);
    assert_eq!(lab.proposal(HOOK).change, "change");
    assert_eq!(lab.proposal(".mcp.json").change, "remove");
    assert_eq!(mcp.exec("git switch -q main && git status --porcelain -uno").stdout(), "");
    lab.assert_waiting(&[]);

    mcp.exec(&format!("rm -f hotcell.toml {HOOK}; mv .githooks gone; mv .claude away")).ok();
    mcp.finish().ok();
    assert_eq!(look(), before);
    assert_eq!(lab.proposal("hotcell.toml").change, "remove");
    lab.assert_quarantine_is_empty();
}
