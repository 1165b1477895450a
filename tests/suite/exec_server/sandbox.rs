//! The `sandbox` of a request narrows what the cell allows, and never widens it.

use hotcell_tests::{HttpMock, Lab, on_bound_workspaces, on_every_backend};
use serde_json::{Value, json};

use super::{Executor, assert_fails, outcome, uri};

on_bound_workspaces!(a_protected_file_keeps_its_mode_and_no_other_failure_is_blamed_on_the_sandbox);
on_every_backend!(writes_stay_within_the_sandbox, denied_paths_stay_unread);

fn special(kind: &str, subpath: Option<&str>, access: &str) -> Value {
    json!({"path": {"type": "special", "value": {"kind": kind, "subpath": subpath}}, "access": access})
}

fn denied(pattern: &str) -> Value {
    json!({"path": {"type": "glob_pattern", "pattern": pattern}, "access": "deny"})
}

fn sandbox(lab: &Lab, network: &str, entries: Vec<Value>) -> Value {
    let file_system = json!({"type": "restricted", "entries": entries});
    json!({
        "permissions": {"type": "managed", "file_system": file_system, "network": network},
        "cwd": uri(lab, ""), "workspaceRoots": [uri(lab, "")],
    })
}

/// As Codex's profile `:workspace` has them, but for `/tmp`, in which the lab may lie.
fn workspace_write(more: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let mut absent = special("project_roots", Some(".absent"), "read");
    absent["missing_path_behavior"] = "skip".into();
    let usual = [special("root", None, "read"), special("project_roots", None, "write"), absent];
    usual.into_iter().chain(more).collect()
}

#[track_caller]
fn assert_kept_from(codex: &mut Executor, line: &str) {
    let ran = codex.run(line);
    assert!(ran.code != 0 && ran.is_denied, "{line}: {ran:#?}");
    assert!(ran.output.contains("The sandbox that your client asked for"), "{line}: {ran:#?}");
}

fn writes_stay_within_the_sandbox(lab: Lab) {
    lab.write("a/kept/file", "kept");
    lab.host("mkdir a/kept/empty; ln -s a/kept link").ok();
    let state =
        || lab.host("find a .git/HEAD -printf '%p %m %T@ %s %n\n'; git rev-parse HEAD").ok();
    let (before, mut codex) = (state(), Executor::start(&lab, &[]));
    let entries = workspace_write([special("project_roots", Some("a/kept"), "read")]);
    codex.sandbox = sandbox(&lab, "enabled", entries);
    codex.run("mkdir -p $PWD/b/c .absent a/kept && echo x >b/f && mv b d && ln d/f g").ok();
    codex.run("rm -f a/kept/none; cat <<<x >/dev/null; echo x >/dev/stderr; git status -s").ok();
    codex.write("mine", "x").unwrap();
    for line in [
        "echo x >>a/kept/file",
        "echo x >link/new",
        "echo x >d/../a/kept/file",
        "rm a/kept/file",
        "rmdir a/kept/empty",
        "mkdir a/kept/new",
        "mkfifo a/kept/new",
        "ln -s x a/kept/new",
        "ln a/kept/file mine2",
        "ln mine a/kept/new",
        "chmod 600 a/kept/file",
        "touch -c -d 2001-01-01 a/kept/file",
        "mv a/kept/file .",
        "mv mine a/kept/file",
        "mv a z",
        "touch ~/cache",
        "mkdir .agents",
        "git commit -qm no --allow-empty",
    ] {
        assert_kept_from(&mut codex, line);
    }
    assert!(codex.write("link/file", "x").is_err() && codex.write(".git/new", "x").is_err());
    assert!(outcome(codex.file("remove", "a/kept", json!({"recursive": true}))).is_err());
    assert_eq!(state(), before);

    codex.sandbox = sandbox(&lab, "enabled", vec![special("root", None, "read")]);
    assert!(codex.run("cat README").ok().starts_with("read me"));
    assert_kept_from(&mut codex, "echo x >README");
    assert!(codex.write("README", "x").is_err());

    codex.sandbox = Value::Null;
    codex.run("echo x >>a/kept/file && touch ~/cache && git commit -qm yes --allow-empty").ok();
}

fn a_protected_file_keeps_its_mode_and_no_other_failure_is_blamed_on_the_sandbox(lab: Lab) {
    lab.write_program(".husky/pre-commit", "echo old\n");
    let mut codex = Executor::start(&lab, &[]);
    codex.sandbox = sandbox(&lab, "enabled", workspace_write([]));
    let edited = codex.run("sed -i s/old/new/ .husky/pre-commit && stat -c %a .husky/pre-commit");
    assert!(edited.ok().starts_with("755"), "{edited:?}");
    codex.run("cp -p README .envrc").ok();
    let failed = codex.run("touch -d 2001-01-01 README; git status -s; false");
    assert!(failed.code == 1 && !failed.is_denied, "{failed:?}");
}

fn denied_paths_stay_unread(lab: Lab) {
    for path in [
        "closed/file",
        "closed/open/file",
        "deep/er/x.plan",
        "deep/er/x.txt",
        "deep/y.own",
        "z.far",
    ] {
        lab.write(path, "zebra");
    }
    lab.host("ln -s closed/file link; ln -s . again").ok();
    let mut codex = Executor::start(&lab, &[]);
    let entries = workspace_write([
        json!({"path": {"type": "path", "path": uri(&lab, "closed")}, "access": "deny"}),
        special("project_roots", Some("closed/open"), "read"),
        denied("deep/*/*.{plan,draft}"),
        denied("codex-project-roots://**/*.own"),
        denied(&format!("{}/*.far", lab.path("again").display())),
    ]);
    codex.sandbox = sandbox(&lab, "enabled", entries);
    assert_kept_from(&mut codex, "cat deep/y.own");
    assert_kept_from(&mut codex, "cat z.far");
    assert_eq!(codex.run("cat closed/open/file deep/er/x.txt").ok(), "zebrazebra");
    assert_eq!(codex.read("deep/er/x.txt").unwrap(), b"zebra");
    for line in ["cat link", "ls closed", "cat deep/er/x.plan", "mv deep/er .", "ln closed/file f"]
    {
        assert_kept_from(&mut codex, line);
    }
    assert_fails(codex.read("link"), "permission denied");
    assert_fails(codex.read("deep/er/x.plan"), "permission denied");

    let only =
        vec![special("minimal", None, "read"), special("project_roots", Some("deep"), "read")];
    codex.sandbox = sandbox(&lab, "enabled", only);
    assert!(codex.run("cat deep/er/x.plan; git -C /usr --version").ok().starts_with("zebra"));
    assert_kept_from(&mut codex, "cat README");
}

#[test]
fn no_network_means_none_and_a_wide_sandbox_opens_nothing() {
    let (lab, server) = (Lab::new(), HttpMock::start("hello"));
    lab.policy(&server.allowed_as("api.test"));
    lab.write(".env", "KEY=sesame\n");
    let (mut codex, fetch) =
        (Executor::start(&lab, &[]), format!("curl -s api.test:{}", server.port));
    codex.sandbox = sandbox(&lab, "enabled", vec![special("root", None, "write")]);
    assert_eq!(codex.run(&fetch).ok(), "hello");
    assert!(!codex.run("cat .env").output.contains("sesame") && codex.read(".env").is_err());
    assert!(codex.run("touch /usr/mine").code != 0);
    let proxied = codex.begin(&fetch, json!({"enforceManagedNetwork": true})).unwrap();
    assert!(codex.finish(&proxied).is_denied);

    codex.sandbox = sandbox(&lab, "restricted", workspace_write([]));
    assert_kept_from(&mut codex, &fetch);
    codex.sandbox = json!({"permissions": {"type": "external", "network": "restricted"}});
    assert_kept_from(&mut codex, &fetch);
    assert_eq!(codex.run(&format!("{fetch}; touch ~/.cache")).ok(), "");
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn a_sandbox_that_is_not_understood_runs_nothing() {
    let lab = Lab::new();
    let mut codex = Executor::start(&lab, &[]);
    let with = |entry| sandbox(&lab, "enabled", workspace_write([entry]));
    for (sandbox, cause) in [
        (json!({"permissions": {"type": "newer"}}), "newer"),
        (json!({"permissions": {"type": "external", "network": "enabled", "ipc": "off"}}), "ipc"),
        (sandbox(&lab, "some", Vec::new()), "some"),
        (with(special("caches", None, "deny")), "caches"),
        (with(special("root", None, "append")), "append"),
        (with(denied("/a/[")), "cannot read a pattern"),
        (with(denied("newer://*")), "no folder is known"),
        (sandbox(&lab, "enabled", vec![special("root", None, "write"); 4097]), "over 4096 rules"),
    ] {
        codex.sandbox = sandbox;
        assert_fails(codex.begin("touch ran", json!({})), cause);
        assert_fails(codex.write("ran", ""), cause);
    }
    assert!(!lab.exists("ran"));
    codex.sandbox = sandbox(&lab, "enabled", vec![special("root", None, "write"); 4096]);
    codex.run("touch ran").ok();
}
