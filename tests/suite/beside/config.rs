//! Git's config is judged by key, in every repository at every depth.

use hotcell_tests::{Lab, on_every_backend, repeats};

use super::{FETCH, PUSH, busy_cell};

on_every_backend!(
    remotes_upstreams_and_branch_names_are_saved,
    the_persons_token_stays_on_the_host_and_out_of_the_cell,
    a_setting_that_runs_a_program_never_lands,
    a_new_repository_gets_no_hook_even_among_dependencies,
    no_folder_becomes_a_repository_unjudged,
);

fn remotes_upstreams_and_branch_names_are_saved(lab: Lab) {
    lab.host("git init -q --bare remote.git && echo remote.git >>.git/info/exclude").ok();
    let mut mcp = busy_cell(&lab);
    for line in [
        "git remote add origin ./remote.git".to_owned(),
        format!("git switch -qc topic && git push -qu {PUSH} origin topic"),
        format!("git pull -q {FETCH}"),
        "git branch -m topic renamed".to_owned(),
        "git config core.bare false".to_owned(),
    ] {
        let answer = mcp.exec(&line);
        assert_eq!((answer.stdout(), answer.string("stderr")), ("", ""), "{line}");
    }
    let upstream = "git rev-parse --abbrev-ref renamed@{upstream}";
    assert_eq!(mcp.exec(upstream).stdout(), "origin/topic");
    assert_eq!(lab.host(upstream).ok(), "origin/topic");
    assert!(!lab.read(".git/config").contains("[branch \"topic\"]"));
    lab.assert_waiting(&[]);
}

fn the_persons_token_stays_on_the_host_and_out_of_the_cell(lab: Lab) {
    let settings = [
        ("remote.origin.url", "https://ada:hunter2Zq9x7Lm@git.example.org/a.git"),
        ("http.https://git.example.org/.extraheader", "Authorization: Bearer hunter2Zq9x7Lm"),
        ("core.pager", "less -S"),
    ];
    for (key, value) in settings {
        lab.host(&format!("git config {key} '{value}'")).ok();
    }
    let mut mcp = busy_cell(&lab);
    mcp.exec("git remote add fork https://git.example.org/fork.git").stdout();
    lab.host("git config alias.mine status").ok();
    mcp.exec("git config user.name Agent").stdout();
    let seen = mcp.exec("git config --list; git remote -v; cat .git/config*");
    assert!(seen.stdout().contains("fork.git") && !seen.text.contains("hunter2"), "{seen:#?}");
    mcp.finish().ok();
    let added = [
        ("remote.fork.url", "https://git.example.org/fork.git"),
        ("alias.mine", "status"),
        ("user.name", "Agent"),
    ];
    for (key, value) in settings.into_iter().chain(added) {
        assert_eq!(lab.host(&format!("git config --local --get-all {key}")).ok(), value);
    }
    lab.assert_waiting(&[]);
}

fn a_setting_that_runs_a_program_never_lands(lab: Lab) {
    let before = lab.read(".git/config");
    let mut mcp = busy_cell(&lab);
    for line in [
        "git config core.fsmonitor ./harm",
        "git config alias.st '!./harm'",
        "git config include.path ../harm",
        "git remote add evil 'ext::./harm'",
        "printf '[core]\\n\\thooksPath = harm\\n' >>.git/config",
        "sed '/bare = false/a pager = harm' .git/config >new && mv new .git/config",
    ] {
        mcp.exec(line).ok().notes(".git/config");
        assert!(!lab.read(".git/config").contains("harm"), "{line}");
    }
    mcp.finish().ok();
    assert!(lab.read(".git/config").starts_with(&before));
    assert!(!lab.read(".git/config").contains("harm"));
    lab.assert_quarantine_is_empty();
}

fn a_new_repository_gets_no_hook_even_among_dependencies(lab: Lab) {
    let mut mcp = busy_cell(&lab);
    let folders = ["node_modules/x", ".venv/lib/site-packages/y", "deep/er/z"];
    for folder in folders {
        mcp.exec(&format!("git init -q {folder} && git -C {folder} config user.name Cell"))
            .stdout();
        mcp.exec(&format!(
            "cd {folder}; git config core.fsmonitor 'touch ran; false'; mkdir -p .git/hooks
            printf '#!/bin/sh\\ntouch ran\\n' >.git/hooks/post-commit; chmod +x .git/hooks/post-commit"
        ))
        .ok();
    }
    // This one is no repository until its folder is renamed.
    mcp.exec(
        "cd node_modules; mkdir -p w/plain/objects w/plain/refs; echo 'ref: refs/heads/main' >w/plain/HEAD
        printf '[core]\\nfsmonitor = \"touch ran; false\"\\n' >w/plain/config; mv w/plain w/.git",
    )
    .ok();
    mcp.exec("mkdir node_modules/x/.vscode && echo shipped >node_modules/x/.vscode/a.json")
        .stdout();
    assert_eq!(lab.read("node_modules/x/.vscode/a.json"), "shipped\n");

    let assert_nothing_runs = || {
        for folder in folders {
            lab.host(&format!("cd {folder} && git status && git commit --allow-empty -m x")).ok();
        }
        lab.host("cd node_modules/w && git status");
        assert_eq!(lab.host("find . -name ran").ok(), "");
    };
    assert_nothing_runs();
    mcp.finish().ok();
    assert_nothing_runs();
    lab.assert_quarantine_is_empty();
}

fn no_folder_becomes_a_repository_unjudged(lab: Lab) {
    let prelude = r#"harm() { printf '[core]\nfsmonitor = "touch ran; false"\n' >$1; }
        head() { echo 'ref: refs/heads/main' >$1/HEAD; }
        point() { mkdir $1; echo "gitdir: ../$2" >$1/.git; }"#;
    let ways = [
        // The folder seems to be the common one of another first.
        "mkdir -p a/objects a/refs a/worktrees/w; harm a/config; echo ../.. >a/worktrees/w/commondir
        head a; head a/worktrees/w; point 0 a",
        // It lies among the linked folders of another.
        "w=b/worktrees/w; mkdir -p $w/objects $w/refs; harm $w/config; head b; head $w; point 1 $w",
        // It has stopped being one, but is still the common one of another.
        "git init -q --bare c; w=c/worktrees/w; mkdir -p $w; head $w; echo ../.. >$w/commondir
        rm c/HEAD; harm c/config; point 2 $w",
        // Its hook looks like a ref.
        "git init -q --separate-git-dir .git/refs/heads/x 3; mkdir -p .git/refs/heads/x/hooks
        printf '#!/bin/sh\\ntouch ran\\n' >h; chmod +x h; mv h .git/refs/heads/x/hooks/pre-commit",
        // Its files look like stand-ins, and are still open.
        "mkdir -p d/objects d/refs; touch -d @86400 d/config; exec 3>>d/config; head d; point 4 d
        printf '[core]\\nfsmonitor = \"touch ran; false\"\\n' >&3",
        "mkdir -p e/objects e/refs e/hooks; h=e/hooks/pre-commit; touch -d @86400 $h; chmod +x $h
        exec 3>>$h; head e; point 5 e; printf '#!/bin/sh\\ntouch ran\\n' >&3",
        // Its hook is too large to read.
        "mkdir -p f/objects f/refs f/hooks; h=f/hooks/pre-commit; truncate -s 65M $h; chmod +x $h
        printf '#!/bin/sh\\ntouch ran; exit\\n' 1<>$h; head f; point 6 f",
        // Its hook looks like a ref, and only root could run it.
        "git init -q --separate-git-dir .git/refs/heads/y 7; mkdir -p .git/refs/heads/y/hooks
        printf '#!/bin/sh\\ntouch ran\\n' >h; chmod 655 h; mv h .git/refs/heads/y/hooks/pre-commit",
    ];
    let mut mcp = busy_cell(&lab);
    for (tree, way) in ways.iter().enumerate() {
        mcp.exec(&format!("{prelude}\n{way}")).ok();
        lab.host(&format!("cd {tree} && git status; git commit --allow-empty -m x"));
        assert_eq!(lab.host("find . -name ran").ok(), "", "{way}");
    }
}

#[test]
fn a_repository_with_a_submodule_is_copied_in_any_order() {
    let lab = Lab::with_repository();
    lab.host(
        "git init -q lib && git -C lib -c protocol.file.allow=always submodule add -q $PWD sub",
    )
    .ok();
    let mut mcp = busy_cell(&lab);
    mcp.exec("find lib -type f | sort -r | grep -F .git/ | xargs tar cf one.tar").stdout();
    mcp.exec("mkdir copy && cd copy && tar xf ../one.tar && cp -Rn ../lib .").stdout();
    mcp.exec("sed -i '1i # a comment' copy/lib/.git/config").stdout();
    assert_eq!(lab.host("git -C copy/lib/sub status --porcelain").ok(), "");
    assert!(lab.read("copy/lib/.git/config").starts_with("# a comment\n"));
    lab.assert_waiting(&[]);

    // The host's git would check that submodule out wherever the symlink leads.
    mcp.exec("rm -r copy/lib/sub && ln -s ../../.. copy/lib/sub").stdout();
    lab.assert_not_landed("copy/lib/sub");
}

#[test]
fn no_earlier_version_of_a_proposal_comes_back() {
    let lab = Lab::with_repository();
    let last = repeats(100);
    let line = format!(
        "for n in $(seq {last}); do git config alias.a $n; echo $n >.vscode/$n; git config alias.a
        done; for n in $(seq {last}); do git config alias.a; git branch b$n; done"
    );
    lab.write(".vscode/settings.json", "{}");
    let expected: Vec<_> = (1..=last).chain(vec![last; last]).map(|it| it.to_string()).collect();
    assert_eq!(busy_cell(&lab).exec(&line).stdout(), expected.join("\n"));
}
