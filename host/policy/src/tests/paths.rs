//! Private and protected paths.

use super::*;

#[test]
fn env_files_are_private_but_templates_and_virtualenvs_are_not() {
    let policy = Machine::new().load();
    for file in [".env", "a/b/.env", ".env.local", "a/.env.example.bak"] {
        assert!(is_private(&policy, file), "{file}");
    }
    for file in [".env.example", "a/.env.prod.sample", ".env.dist", ".envrc", "env", "etc/shadow"] {
        assert!(!is_private(&policy, file), "{file}");
    }
    assert!(policy.paths.private(Path::new("a/.env"), true).is_none());
}

#[test]
fn editors_settings_are_protected_at_any_depth() {
    let policy = Machine::new().load();
    for file in ["hotcell.toml", "a/.envrc", "a/.vscode", ".github/agents", "a/x.code-workspace"] {
        assert!(is_protected(&policy, file), "{file}");
    }
    for file in ["Makefile", ".github", "agents", "my.vscode"] {
        assert!(!is_protected(&policy, file), "{file}");
    }
}

#[test]
fn patterns_mean_what_they_do_in_gitignore() {
    let machine = Machine::new();
    for (pattern, matched, unmatched) in [
        ("*.key", "a/b.key", "b.keys"),
        ("**/*.key", "b.key", "key"),
        ("conf/prod", "conf/prod", "a/conf/prod"),
        ("./top", "top", "a/top"),
        ("a/**/z", "a/b/c/z", "b/z"),
        ("a/*", "a/b", "a/b/c"),
        ("*secret*", "a/my-secret.txt", "secret/a"),
        ("id_[a-c]?", "id_bx", "id_dx"),
        ("[[:digit:]]x", "1x", "ax"),
        (r"\!a\*", "!a*", "!ab"),
        ("ñ*", "a/ñu", "nu"),
    ] {
        machine.write(USER, &format!("paths.private = ['{pattern}']"));
        let policy = machine.load();
        assert!(is_private(&policy, matched) && !is_private(&policy, unmatched), "{pattern}");
    }
    machine.write(USER, "paths.private = ['vault/']");
    let policy = machine.load();
    assert!(policy.paths.private(Path::new("a/vault"), true).is_some());
    assert!(!is_private(&policy, "a/vault"));
}

#[test]
fn a_persons_rule_wins_over_a_shipped_one() {
    let machine = Machine::with(&[(USER, "\npaths.private = ['.env', '*.example', '!.env.test']")]);
    // Naming the default again must not bring its exceptions back on top.
    machine.write(WORKSPACE, "extends = 'default'");
    let policy = machine.load();
    let rule = policy.paths.private(Path::new(".env"), false).unwrap();
    assert!(!rule.shipped && rule.origin.ends_with("policy.toml:2"));
    assert!(policy.paths.private(Path::new(".env.local"), false).unwrap().shipped);
    assert!(is_private(&policy, ".env.example") && !is_private(&policy, ".env.test"));
}

#[test]
fn a_leading_slash_counts_both_ways() {
    let machine = Machine::with(&[(USER, "paths.private = ['/srv/keys']")]);
    let policy = machine.load();
    assert!(is_private(&policy, "srv/keys") && !is_private(&policy, "a/srv/keys"));
    assert!(policy.paths.private_on_host().iter().any(|rule| rule.path == Path::new("/srv/keys")));
}

#[test]
fn a_lift_frees_only_what_it_names() {
    let lifts = "paths.private = ['!~/.aws', '!~/.ssh/known_hosts', '!/etc', '!~/.config/hotcell']";
    let machine = Machine::with(&[(USER, lifts)]);
    let policy = machine.load();
    let lifted = |path: &str| policy.paths.lifted(&machine.root.join(path));
    assert!(lifted("home/.aws/config") && lifted("home/.ssh/known_hosts"));
    assert!(!lifted("home/.ssh/id") && !lifted("/etc/shadow") && !lifted("home/.config/hotcell"));
    assert!(lifted("/etc") && !lifted("/etc/under-no-rule") && !lifted("home/notes"));
    let listed = |end| policy.paths.private_on_host().iter().any(|rule| rule.path.ends_with(end));
    assert!(listed(".ssh") && listed(".config/hotcell") && !listed(".aws"));
}

#[test]
fn a_policy_file_in_use_is_protected() {
    let machine = Machine::with(&[(USER, "extends = '~/project/ci/[x].toml'")]);
    machine.write("home/project/ci/[x].toml", "paths.protected = ['!*.toml']");
    let policy = machine.load();
    assert!(is_protected(&policy, "ci/[x].toml") && !is_protected(&policy, "ci/x.toml"));
}

#[test]
fn a_private_folder_is_no_workspace() {
    let mut machine = Machine::new();
    machine.load();
    machine.places.workspace = machine.places.home.join(".ssh/keys");
    machine.refuses("is private by the rule \"~/.ssh\"");
}

#[test]
fn explain_judges_the_folders_above_too() {
    let machine = Machine::with(&[
        (USER, "paths.private = ['vault/']\nmount = { host = '~/data', mode = 'cow' }"),
        ("home/data/file", ""),
    ]);
    let policy = machine.load();
    for (path, access) in [
        ("home/project/vault/a/b", "private"),
        ("home/project/.env/bin/python", "writable"),
        ("home/project/.vscode/tasks.json", "protected"),
        ("home/project/.git/hooks/pre-commit", "protected"),
        ("home/project/.git/modules/lib/config", "protected"),
        ("home/project/.git/refs/heads/config", "writable"),
        ("home/data/file", "copy-on-write"),
        ("home/.ssh/id", "private"),
        ("home/notes", "outside"),
    ] {
        assert_eq!(machine.access(&policy, path), access, "{path}");
    }
}
