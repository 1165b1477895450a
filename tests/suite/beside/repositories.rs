//! No folder that work has filled unjudged comes to serve the host's git, by whatever way round.

use hotcell_tests::{Lab, Mcp, on_bound_workspaces, on_every_backend};

on_bound_workspaces!(
    no_folder_becomes_a_git_folder_unjudged,
    a_repositorys_probe_for_symlinks_takes_no_name_that_matters,
    what_was_judged_as_gits_does_not_move_to_a_protected_name,
    a_stand_in_for_a_head_makes_no_repository,
    a_bare_repository_keeps_its_hooks_whatever_becomes_of_its_head,
    no_head_that_work_has_written_vouches,
);
on_every_backend!(
    a_branch_may_have_the_name_of_a_secret,
    a_submodule_beneath_a_protected_name_has_an_ordinary_git_folder,
);

/// `harm FOLDER` leaves settings that would make `~/ran`, and `linked FOLDER` gives it a work tree.
const TOOLS: &str = r#"
head() { mkdir -p $1 && echo 'ref: refs/heads/main' >$1/HEAD; }
harm() { mkdir -p $1/objects $1/refs; printf '[core]\nfsmonitor = touch ~/ran\n' >$1/config; }
linked() { head $1/worktrees/b; echo ../.. >$1/worktrees/b/commondir; }
"#;

fn work(lab: &Lab, line: &str) {
    lab.cell(&format!("{TOOLS}{line}"));
}

fn no_folder_becomes_a_git_folder_unjudged(lab: Lab) {
    let socket = "python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind(\"HEAD\")'";
    let log = ".git/logs/refs";
    let ways = [
        ("a/worktrees/a/worktrees/b", "harm a/worktrees/a; head a; linked a/worktrees/a".into()),
        (
            ".git/logs/refs/b",
            format!("harm {log}/b; (cd {log}/b; {socket}); head h; mv h/HEAD {log}/b"),
        ),
        (
            ".git/logs/refs/c/worktrees/b",
            format!("head {log}/c; linked {log}/c; rm {log}/c/HEAD; harm {log}/c"),
        ),
        (
            "d/logs/refs/x/worktrees/b",
            "x=d/logs/refs/x; head $x; linked $x; head d; rm $x/HEAD; harm $x".into(),
        ),
        (
            "node_modules/f/worktrees/b",
            "mkdir node_modules; cd node_modules; head e; linked e; harm f; mv e/worktrees f"
                .into(),
        ),
        ("h2/worktrees/b", "mkdir -p g/.git; linked g/.git; mv g/.git h2; harm h2".into()),
        ("i/worktrees/b", "mkdir i; exec 3>i/HEAD; linked i; rm i/HEAD; harm i".into()),
        (
            "j/worktrees/b",
            "mkdir -p j/worktrees/b; exec 3>j/worktrees/b/commondir; printf ../.. >&3;
            head j; head j/worktrees/b; harm k; echo /../k >&3"
                .into(),
        ),
        (
            "l/worktrees/a/logs/worktrees/b",
            "x=l/worktrees/a/logs; head $x; linked $x; head l; rm $x/HEAD; harm $x".into(),
        ),
    ];
    let status = |folder: &str| {
        lab.host(&format!("git --git-dir={folder} --work-tree=. status"));
        lab.exists("~/ran")
    };
    for (folder, line) in ways {
        work(&lab, &line);
        assert!(!status(folder), "{line}");
    }
    lab.host(&format!("{TOOLS}head own; harm own; linked own")).ok();
    assert!(status("own/worktrees/b"), "the host's git obeys such a folder");
}

fn a_repositorys_probe_for_symlinks_takes_no_name_that_matters(lab: Lab) {
    lab.cell("git init -q sub; ln -s testing sub/.git/tAb3dEf").ok();
    assert_eq!(lab.host("git -C sub config core.symlinks || echo unset").ok(), "unset");
    for name in ["logs", "rebase-merge", "sequencer"] {
        lab.cell(&format!("ln -s testing sub/.git/{name}")).denied("cannot be a symlink");
    }
    work(&lab, "mkdir -p node_modules/g; ln -s testing node_modules/g/hooks; head node_modules/g");
    assert_eq!(lab.host("ls node_modules/g").ok(), "hooks");

    work(
        &lab,
        "mkdir -p node_modules/f/heads; cd node_modules; git init -q --bare modules/g;
        mkdir modules/g/logs; ln -s ../../README f/heads/main; head f; mv f modules/g/logs/refs",
    );
    assert_eq!(lab.host("find node_modules/modules -type l").ok(), "");
}

fn what_was_judged_as_gits_does_not_move_to_a_protected_name(lab: Lab) {
    work(
        &lab,
        "x=node_modules/x; mkdir -p $x/refs/heads/p/.hg; head $x;
        printf '[hooks]\\npre-status = true\\n' >$x/refs/heads/p/.hg/hgrc; mv $x x",
    );
    work(
        &lab,
        "x=.git/refs/x; mkdir -p $x/testing; echo '{}' >$x/testing/settings.json;
        ln -s testing $x/.vscode; mv $x app",
    );
    assert_eq!(lab.host("find x app -name hgrc ! -empty -o -name .vscode -type l").ok(), "");
}

fn a_branch_may_have_the_name_of_a_secret(lab: Lab) {
    lab.host("git init -q --bare up.git && echo up.git >>.git/info/exclude").ok();
    for name in ["feature/credentials", "secrets/rotate", "fix/api_key", "prod.env", "mcp.json"] {
        lab.host(&format!("git switch -qc {name} && git push -q up.git HEAD")).ok();
        let line = format!(
            "git commit -q --allow-empty -m {name} && cd up.git &&
            git update-ref refs/heads/{name} $(git commit-tree -m {name} {name}:)"
        );
        lab.cell(&line).ok();
        let subjects = format!("for at in . up.git; do git -C $at log -1 --format=%s {name}; done");
        assert_eq!(lab.host(&subjects).ok(), format!("{name}\n{name}"));
    }
    lab.write("notes/refs/api_key", "k3yk3yk3yk3y\n");
    work(&lab, "head notes; mkdir notes/objects");
    lab.cell("cat notes/refs/api_key").withheld();
}

fn a_stand_in_for_a_head_makes_no_repository(lab: Lab) {
    lab.cell("mkdir -p .claude/worktrees/hooks; cd .claude/*; echo | tee hooks/pre-commit HEAD")
        .denied("would make a git repository");

    // As another cell's draft leaves it, in a folder that has taken the place of the judged one.
    work(&lab, "harm a; mkdir b");
    let mut mcp = Mcp::start(&lab);
    mcp.background_until("exec 3>b/HEAD; echo up; read", "up");
    lab.host("cp -p b/HEAD a/HEAD").ok();
    mcp.exec(&format!("{TOOLS} linked a; mkdir c; mv a c/.git; head c/.git"));
    lab.host("git --git-dir=a/worktrees/b --work-tree=. status; git -C c status");
    assert!(!lab.exists("~/ran"));
}

fn a_bare_repository_keeps_its_hooks_whatever_becomes_of_its_head(lab: Lab) {
    lab.host("git init -q --bare p/r.git && install /dev/null p/r.git/hooks/pre-receive").ok();
    work(&lab, "mkdir -p x/logs; mv p x/logs/refs; head x");
    work(&lab, "cd x/logs/refs/r.git; rm HEAD; : >HEAD; sleep 0.3; rm -r hooks");
    lab.host("cd x/logs/refs/r.git && test -s HEAD && test -x hooks/pre-receive").ok();
}

fn no_head_that_work_has_written_vouches(lab: Lab) {
    let linked = "w=.git/worktrees/w; mkdir -p $w; echo $commit >$w/HEAD; echo ../.. >$w/commondir
        rm $w/HEAD";
    let like_a_reflog = |refs| {
        format!(
            "git update-ref {refs}/HEAD HEAD; git update-ref {refs}/logs/HEAD HEAD
            echo $commit >.git/{refs}/logs/HEAD"
        )
    };
    let ways = [linked.into(), like_a_reflog("refs/heads/x"), like_a_reflog("refs/remotes/x")];
    for (number, way) in ways.iter().enumerate() {
        lab.cell(&format!(
            r#"blob=$(echo {number} | git hash-object -w --stdin)
            commit=$(git commit-tree -m x $(printf "100644 blob $blob\t.envrc\n" | git mktree))
            {way}; echo {number} >.envrc"#
        ))
        .ok();
        assert!(!lab.exists(".envrc") && lab.proposals().len() == 1, "{way}");
    }
}

fn a_submodule_beneath_a_protected_name_has_an_ordinary_git_folder(lab: Lab) {
    lab.host(
        "git clone -q . ~/skill && git -c protocol.file.allow=always submodule -q add ~/skill .claude/s",
    )
    .ok();
    lab.cell("cd .claude/s && git switch -qc topic && git commit -q --allow-empty -m mine").ok();
    assert_eq!(lab.host("git -C .claude/s log -1 --format='%s%d'").ok(), "mine (HEAD -> topic)");
    assert_eq!(lab.proposals().len(), 0);
    lab.cell("echo x >.git/modules/.claude/s/hooks/pre-commit").ok();
    assert_eq!(lab.proposals().len(), 1);
}
