//! Undo and protected paths: a person restores any, and an agent those that a command could.

use hotcell_tests::{Lab, Mcp, on_every_backend};
use serde_json::json;

use super::{assert_is, copy, paths, stored, tool, undo, why};

on_every_backend!(an_agents_undo_of_a_switch_is_whole);

fn an_agents_undo_of_a_switch_is_whole(lab: Lab) {
    lab.host(
        "mkdir .idea && echo main | tee .envrc .idea/gone && git add -Af && git commit -qm main &&
        git switch -qc side && git rm -qr .idea && mkdir .vscode &&
        echo side | tee .envrc .vscode/new README && git add -Af && git commit -qm side &&
        git switch -q main && echo edited >>.idea/gone",
    )
    .ok();
    let on_main = copy(&lab);
    let mut mcp = Mcp::start(&lab);
    mcp.exec("git switch -qf side").stdout();
    let on_side = copy(&lab);
    assert_eq!(lab.host("cat .envrc .vscode/new").ok(), "side\nside");

    let shown = tool(&mut mcp, "diff", None);
    assert_eq!(paths(&shown["changed"]).iter().filter(|it| **it == ".envrc").count(), 1);
    let undone = tool(&mut mcp, "undo", None);
    assert_is(&lab, &on_main, &undone.ok().text);
    assert_eq!(mcp.exec("cat .envrc .idea/gone; ! test -e .vscode").stdout(), "main\nmain\nedited");
    let redone = tool(&mut mcp, "undo", Some(undone.string("id")));
    assert_is(&lab, &on_side, &redone.ok().text);
    lab.assert_waiting(&[]);
}

#[test]
fn an_agent_restores_nothing_that_confines_it_or_that_git_lacks() {
    let lab = Lab::with_repository();
    let kept = ["hotcell.toml", ".mcp.json", "hooks/pre-commit", "app/.envrc"];
    let write = |text: &str| {
        lab.write(".envrc", text);
        kept.iter().for_each(|name| _ = lab.write(name, text));
    };
    write("# hotcell, lax\n");
    lab.host("git config core.hooksPath hooks && git add -A && git rm -q --cached app/.envrc").ok();
    lab.host("git commit -qm lax").ok();
    let mut mcp = Mcp::start(&lab);
    let lax = tool(&mut mcp, "create", None);
    write("# hotcell, strict\n");
    let restored = tool(&mut mcp, "restore", Some(lax.string("id")));
    assert_eq!(paths(&restored.ok()["changed"]), [".envrc"]);
    for name in kept {
        assert_eq!(why(&restored.fields, name), Some("protected"), "{name}");
        assert_eq!(lab.read(name), "# hotcell, strict\n");
    }
}

#[test]
fn an_agent_restores_nothing_that_it_wrote_while_the_path_was_free() {
    let lab = Lab::with_repository();
    lab.host(
        "echo mine >setup && git add -A && git commit -qm setup && git switch -qc side &&
        ln -s setup .envrc && git add -A && git commit -qm link && git switch -q main",
    )
    .ok();
    let mut mcp = Mcp::start(&lab);
    mcp.exec("echo planted >setup").stdout();
    let planted = tool(&mut mcp, "create", None);
    mcp.exec("git restore setup && git switch -q side").stdout();
    let only_setup = json!({"action": "restore", "id": planted["id"], "path": "setup"});
    assert_eq!(why(&mcp.call("checkpoint", only_setup).fields, "setup"), Some("protected"));
    assert_eq!(lab.read(".envrc"), "mine\n");
}

#[test]
fn no_checkpoint_holds_a_proposal_or_its_stand_in() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    let job = mcp.background_until("exec 3>.envrc; echo plan''ted >&3; echo up; read", "up");
    lab.hotcell(&["checkpoint"]).ok();
    mcp.job("kill", &job, json!({})).ok();
    mcp.exec("echo plan''ted >.mcp.json; touch plain").notes("proposal");
    assert!(lab.exists(".envrc") && lab.exists(".mcp.json"));
    let id = lab.hotcell(&["checkpoint"]).ok();
    assert_eq!(
        paths(&lab.hotcell(&["diff", "1", "--since", "--json"]).json()["changed"]),
        ["plain"]
    );
    assert_eq!(paths(&undo(&lab)["changed"]), ["plain"]);
    lab.assert_waiting(&["add .envrc", "add .mcp.json"]);
    mcp.finish();

    lab.hotcell(&["restore", "--yes", "--protected", &id]).ok();
    assert_eq!(lab.host("ls -A").ok(), "plain");
    assert!(!stored(&lab, "planted"));
}

#[test]
fn a_person_restores_protected_paths_while_work_runs() {
    let lab = Lab::new();
    let names = [".mcp.json", ".vscode/sub/tasks.json", "app/.envrc"];
    names.iter().for_each(|name| _ = lab.write(name, "mine"));
    lab.hotcell(&["checkpoint"]).ok();
    lab.host("rm -r .mcp.json .vscode app").ok();
    let mut mcp = Mcp::start(&lab);
    mcp.exec("echo planted >.mcp.json").notes("proposal");
    let meddler = "echo up; shopt -s nullglob; while :; do
        for staged in {.,app,.vscode/sub}/.hotcell-*; do echo planted >>$staged; done
    done 2>/dev/null";
    mcp.background_until(meddler, "up");
    lab.hotcell(&["restore", "--yes", "1"]).ok();
    assert!(lab.proposal(".mcp.json").stale);
    for name in names {
        assert_eq!(mcp.exec(&format!("cat {name}")).stdout(), "mine");
        mcp.exec(&format!("echo x >{name}")).notes("proposal");
        assert_eq!(lab.read(name), "mine");
    }
    lab.assert_quarantine_is_empty();
}

#[test]
fn work_cannot_touch_a_file_that_an_undo_has_staged() {
    let lab = Lab::new();
    lab.write(".hotcell-undo.sample", "mine");
    let staged = ".hotcell-undo.sample";
    lab.cell(&format!("cat {staged} && ! echo x >>{staged} && ! ln {staged} a && ! mv {staged} b"))
        .ok();
    assert_eq!(lab.host("cat .hotcell-undo.sample; ls").ok(), "mine");
}

#[test]
fn a_persons_undo_gives_the_host_nothing_to_obey_that_work_wrote_while_it_was_free() {
    let plant = "mkdir -p gh && echo planted >gh/pre-commit && chmod +x gh/pre-commit";
    let linked = "git config core.hooksPath gh && git worktree add -q w";
    let settings =
        "mkdir cfg && echo mine >cfg/a && ln -s cfg .vscode && git add -A && git commit -qm x";
    let (in_w, set) = (format!("cd w && {plant}"), "git config core.hooksPath gh");
    let global = "git config --global core.hooksPath gh && git init -q w";
    for (start, calls, then, undone, path) in [
        ("true", [plant, "rm gh/pre-commit"], set, "2", "gh/pre-commit"),
        (linked, ["rm w/.git", &in_w], "true", "1", "w/.git"),
        (global, ["rm -rf w/.git", &in_w], "true", "1", "w/.git"),
        (settings, ["rm .vscode", "echo planted >cfg/tasks.json"], "true", "1", ".vscode"),
    ] {
        let lab = Lab::with_repository();
        lab.host(start).ok();
        calls.iter().for_each(|line| _ = lab.cell(line).ok());
        lab.host(then).ok();
        let said = lab.hotcell(&["undo", "--yes", "--json", undone]);
        let result = serde_json::from_str(&said.stdout).unwrap();
        assert_eq!((why(&result, path), lab.exists(path)), (Some("protected"), false), "{said:?}");
        lab.hotcell(&["undo", "--yes", "--protected", undone]).ok();
        assert!(lab.exists(path));
    }
}

#[test]
fn no_repository_is_made_around_hooks_that_a_global_setting_names() {
    let lab = Lab::with_repository();
    lab.host("git config --global core.hooksPath gh").ok();
    let made = lab.cell("mkdir -p n/gh && install /bin/true n/gh/pre-commit && git init -q n");
    made.says("Make the repository first");
    assert!(!lab.exists("n/.git"));
}

#[test]
fn a_whole_checkpoint_does_not_hand_the_host_a_hook_that_work_wrote() {
    let lab = Lab::with_repository();
    lab.write_program("hooks/pre-push", "#!/bin/sh\necho mine\n");
    let hook = "printf '#!/bin/sh\\ntouch ran\\n' >hooks/pre-commit; chmod +x hooks/pre-commit";
    super::change(&lab, hook);
    lab.hotcell(&["checkpoint", "--label", "planted"]).ok();
    lab.host("rm -r hooks && git config core.hooksPath hooks").ok();
    for command in [&["undo"][..], &["restore", "planted"]] {
        let result = lab.hotcell(&[command, &["--yes", "--json"]].concat()).json();
        assert_eq!(why(&result, "hooks/pre-commit"), Some("protected"));
        assert_eq!(lab.host("ls hooks").ok(), "pre-push");
    }
    lab.hotcell(&["restore", "planted", "--yes", "--protected"]).ok();
    assert!(lab.exists("hooks/pre-commit"));
}
