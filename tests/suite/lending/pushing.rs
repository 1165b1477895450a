//! Which pushes pass, and to which remotes. The remote is a folder of the host.

use hotcell_tests::{Lab, Mcp, eventually, on_every_backend};
use serde_json::json;

use super::{approve_what_fails, asked};

const COMMIT: &str = "git commit -q --allow-empty -m";

fn with_remote(lab: Lab, policy: &str) -> Lab {
    lab.host("git clone -q --bare . ~/remotes/x.git && git remote add origin ~/remotes/x.git").ok();
    lab.host("git fetch -q").ok();
    lab.policy(policy);
    lab
}

/// The remote's refs, each with the title of its commit.
fn refs(lab: &Lab) -> String {
    lab.host("git -C ~/remotes/x.git for-each-ref --format='%(refname:short) %(subject)'").ok()
}

#[test]
fn a_push_to_a_folder_of_the_host_gets_a_note_and_a_request() {
    let lab = with_remote(Lab::with_repository(), "");
    let mut mcp = Mcp::start(&lab);
    mcp.exec(&format!("{COMMIT} work; git push")).notes("is a folder of the host");
    approve_what_fails(&lab, &mut mcp, "git push", &["push:main"]);
    mcp.exec("git push").stdout();
    assert_eq!(refs(&lab), "main work");
    assert_eq!(mcp.exec("git remote -v; ! ls ~/remotes").stdout(), lab.host("git remote -v").ok());
}

#[test]
fn force_deletion_and_tags_each_need_their_own_word() {
    let lab = with_remote(Lab::with_repository(), "git.push = ['agent/*']");
    lab.cell(&format!(
        "git switch -qc agent/x && {COMMIT} one && git push -q && git switch -q main && {COMMIT} side &&
         git switch -q - && git merge -q -m merged main && git push -q && git tag v1"
    ))
    .ok();
    let before = refs(&lab);
    assert_eq!(before, "agent/x merged\nmain first");
    for (command, why) in [
        ("git push -f origin HEAD~:agent/x", "may not push agent/x by force"),
        ("git push --force-with-lease origin main:agent/x", "may not push agent/x by force"),
        ("git push origin :agent/x", "may not push agent/x by force"),
        ("git push origin v1", "may not push refs/tags/v1"),
        ("git push origin HEAD:agent/y HEAD:main", "another ref of this push is not allowed"),
        ("git push --mirror", "nothing was pushed"),
        ("git push origin HEAD:refs/heads/agent", "may not push agent"),
        ("git push -o merge origin HEAD:agent/y", "does not support push options"),
        // The cell's git believes a replaced parent, and would push without --force.
        (
            "git replace --graft main agent/x && git push origin main:agent/x",
            "may not push agent/x by force",
        ),
    ] {
        lab.host("git -C ~/remotes/x.git config receive.advertisePushOptions true").ok();
        lab.cell(command).denied(why);
        assert_eq!(refs(&lab), before, "{command}");
    }
    lab.host("git replace -d $(git replace -l)").ok();
    lab.policy("git.force = ['agent/*']\ngit.push = ['refs/tags/v*']");
    lab.cell("git push -f origin v1 HEAD~:agent/x HEAD:agent/y && git push origin :agent/y").ok();
    assert_eq!(refs(&lab), "agent/x one\nmain first\nv1 merged");
    let logs = lab.hotcell(&["logs", "--json"]).ok();
    assert!(logs.contains(r#""ref": "refs/heads/agent/y""#), "{logs}");
}

#[test]
fn the_remotes_own_words_and_refusals_reach_the_cell() {
    let lab = with_remote(Lab::with_repository(), "git.push = ['agent/*']");
    let hook = "#!/bin/sh\necho open a review >&2; ! grep -q agent/bad\n";
    lab.write_program("~/remotes/x.git/hooks/pre-receive", hook);
    lab.cell("git push origin HEAD:agent/good").says("remote: open a review").ok();
    lab.cell("git push origin HEAD:agent/a/b 'HEAD:agent/{c,d}'").ok();
    lab.cell("git push origin HEAD:agent/bad").denied("pre-receive hook declined");
    lab.cell("git push origin HEAD:agent/good").says("Everything up-to-date").ok();
}

on_every_backend!(the_host_reads_no_folder_that_a_cell_chose);

fn the_host_reads_no_folder_that_a_cell_chose(lab: Lab) {
    let lab = with_remote(lab, "git.push = ['agent/*']");
    lab.host(&format!("git init -q ~/secret && cd ~/secret && {COMMIT} unread")).ok();
    let secret = lab.path("~/secret").display().to_string();
    let read = "git fetch -q origin main && git log --format=%s FETCH_HEAD";
    lab.cell("git remote add --mirror=fetch backup /tmp/b; git remote set-branches origin main")
        .ok();
    assert_eq!(lab.cell(read).ok(), "first");
    for command in [
        format!("git fetch {secret}"),
        format!("git remote-hotcell origin {secret} <<<'connect git-upload-pack'"),
        format!("git remote add other {secret}; git -c remote.other.vcs=hotcell fetch other"),
        "git -c remote.other.vcs=hotcell fetch other".into(),
        // The second name is what the first looks like as text.
        format!(
            "git config $'remote.\\xff.url' {secret}; git config remote.\u{fffd}.prune true; false"
        ),
        format!("git remote-hotcell \u{fffd} {secret} <<<'connect git-upload-pack'"),
        format!("git remote set-url --push origin {secret}; git push origin HEAD:agent/x"),
        "git -c remote.origin.vcs=hotcell push origin HEAD:agent/x".into(),
        format!("git remote set-url origin {secret}; {read}"),
        "git -c remote.origin.vcs=hotcell fetch origin".into(),
    ] {
        let ran = lab.cell(&command);
        assert!(ran.status != 0 && ran.status != 125, "{command}: {ran:#?}");
    }
    assert_eq!(lab.host("git -C ~/secret for-each-ref | wc -l").ok(), "1");
    lab.policy(&format!("git.fetch = true\ngit.remotes = ['{secret}']"));
    lab.cell(read).denied("the host runs no git in its folder");
}

#[test]
fn a_repository_that_a_cell_made_has_no_remote_of_the_persons() {
    let lab = with_remote(Lab::with_repository(), "git.fetch = true");
    lab.cell("git fetch").ok();
    let fetch = "git -c remote.origin.vcs=hotcell fetch origin";
    let anew = "rm -rf .git; git init -q; git remote add origin ~/remotes/x.git";
    lab.cell(&format!("{anew}; {fetch}")).denied("a cell has set up the remote origin");
    let swap = "git init -q /tmp/r; git -C /tmp/r remote add origin ~/remotes/x.git; \
                rm -rf .git; cp -r /tmp/r/.git made; mv made .git";
    let ran = lab.cell(&format!("{swap}; {fetch}"));
    assert!(ran.status != 0 && !lab.exists(".git/refs/remotes/origin/main"), "{ran:#?}");
}

#[test]
fn the_host_runs_no_git_where_a_cell_can_write() {
    let lab = Lab::with_repository();
    lab.policy("git.push = ['*']");
    lab.host("git clone -q --bare . backup.git && git remote add origin ./backup.git").ok();
    lab.write_program("backup.git/hooks/post-receive", "#!/bin/sh\nls /run/hotcell >&2\n");
    lab.cell("git push origin HEAD:copy").says("remote: gitconfig").ok();
    lab.cell("git -c remote.origin.vcs=hotcell push origin HEAD:more").denied("runs no git in");
}

#[test]
fn a_remote_that_the_person_adds_meanwhile_works_also_from_a_worktree() {
    let lab = Lab::with_repository();
    lab.policy("git.push = ['agent/*']");
    let mut mcp = Mcp::start(&lab);
    mcp.exec("git worktree add -q .worktrees/x -b agent/x && git init -q inner").stdout();
    lab.host("git init -q --bare ~/remotes/x.git && git remote add origin ../remotes/x").ok();
    mcp.exec("cd .worktrees/x && git push -q").stdout();
    assert_eq!(refs(&lab), "agent/x first");
    assert_eq!(mcp.exec("git -C inner remote").stdout(), "");
    assert_eq!(asked(&lab), []);
    lab.host("git -C ~/remotes/x.git worktree add -q ~/tree agent/x && git remote add tree ~/tree")
        .ok();
    mcp.exec("git fetch -q tree agent/x").stdout();
}

#[test]
fn the_hosts_side_ends_with_the_job_and_with_the_grant() {
    let lab = with_remote(Lab::with_repository(), "");
    let hook = "#!/bin/sh\necho $$ >~/new && mv ~/new ~/pid && exec sleep 600\n";
    lab.write_program("~/remotes/x.git/hooks/pre-receive", hook);
    // A remote that says nothing while it works gives no occasion to notice that git is gone.
    lab.host("git -C ~/remotes/x.git config receive.keepAlive 0").ok();
    let mut mcp = Mcp::start(&lab);
    mcp.exec("true").stdout();
    lab.hotcell(&["grant", "--git", "push:agent/*"]).ok();
    for by_revoking in [false, true] {
        let job = mcp.background("git push origin HEAD:agent/x");
        eventually("the hook runs", || lab.exists("~/pid"));
        let status = format!("/proc/{}/status", lab.host("cat ~/pid && rm ~/pid").ok());
        match by_revoking {
            true => drop(lab.hotcell(&["revoke", "push:agent/*"]).ok()),
            false => drop(mcp.job("kill", &job, json!({})).ok()),
        }
        eventually("the hook has ended", || {
            std::fs::read_to_string(&status).map_or(true, |status| status.contains("(zombie)"))
        });
    }
    assert_eq!(refs(&lab), "main first");
}
