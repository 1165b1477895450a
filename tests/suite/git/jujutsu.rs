//! Jujutsu's settings and second workspaces, played on the files that jj 0.40 writes.

use super::*;

/// Makes the lab's workspace a Jujutsu repository with this `git_target`, and `~/second` another
/// workspace of it, in which the lab then works.
fn second_workspace(lab: &mut Lab, git_target: &str) {
    lab.write(".jj/repo/store/git_target", git_target);
    lab.write(format!(".jj/repo/op_store/operations/{}", "61".repeat(64)), "");
    lab.workspace = lab.path("~/second");
    lab.write(".jj/repo", "../../project/.jj/repo");
    lab.write(".jj/working_copy/checkout", format!("\x12@{}\x1a\x06second", "a".repeat(64)));
}

#[test]
fn the_persons_settings_come_with_their_conditions_and_no_credential() {
    let lab = Lab::new();
    if !lab.needs(&["python3"]) {
        return;
    }
    lab.write(
        "~/.config/jj/config.toml",
        "user.name = 'Lab'\nsigning.key = 'hunter2'\n[aliases]\nl = ['log']\n\
         up = ['util', 'exec', '--', 'push', '--token', 'hunter2']\n",
    );
    lab.write("~/.config/jj/conf.d/a.toml", "--when.repositories = ['~/a']\nuser.name = 'A'\n");
    lab.write("~/.config/jj/repos/0123456789abcdef0123/config.toml", "user.name = 'Own'\n");
    lab.write(".jj/repo/config-id", "0123456789abcdef0123");
    let read = "python3 -c 'import json, os, tomllib
print(json.dumps(tomllib.load(open(os.environ[\"JJ_CONFIG\"], \"rb\"))))'";
    let expected = serde_json::json!([
        {"user": {"name": "Lab"}, "aliases": {"l": ["log"]}},
        {"--when": {"repositories": ["~/a"]}, "user": {"name": "A"}},
        {"--when": {"repositories": [lab.path(".jj/repo")]}, "--scope": [{"user": {"name": "Own"}}]},
    ]);
    assert_eq!(lab.cell(read).json()["--scope"], expected);
}

#[test]
fn a_second_workspace_has_its_repository_with_the_settings_protected() {
    for (target, git) in [("../../../.git", ".git"), ("git", ".jj/repo/store/git")] {
        let mut lab = Lab::with_repository();
        let remote = "remote add origin https://me:hunter2@forge.test/a";
        lab.host(&format!("git init -q --bare .jj/repo/store/git && git -C {git} {remote}")).ok();
        second_workspace(&mut lab, target);
        let store =
            "cd .jj && cd $(cat repo) && touch op_store/new && cd store && cd $(cat git_target)";
        let line = format!("{store} && git tag -l && git remote get-url origin");
        assert_eq!(lab.cell(&line).ok(), "https://forge.test/a");
        assert!(lab.exists("~/project/.jj/repo/op_store/new"));
        lab.cell("cat ~/project/README").denied("No such file");
        let own =
            ["config.toml", "config-id", "store/git_target"].map(|it| format!(".jj/repo/{it}"));
        for file in own.into_iter().chain([format!("{git}/hooks/pre-commit")]) {
            let path = format!("~/project/{file}");
            lab.cell_proposes(&format!("echo x >>{path}"), &path).ok();
        }
    }
}

#[test]
fn a_pointer_brings_no_repository_that_the_workspace_does_not_belong_to() {
    let mut lab = Lab::with_repository();
    second_workspace(&mut lab, "../../../.git");
    let look = "ls ~/project/.jj/repo";
    lab.cell(look).ok();
    lab.host("git init -q ~/other; printf ~/other/.git >~/project/.jj/repo/store/git_target").ok();
    lab.cell("ls ~/other").says("not that repository's own").denied("No such file");
    lab.write(".jj/working_copy/checkout", format!("\x12@{}", "b".repeat(64)));
    lab.cell(look).says("last operation").denied("No such file");
}
