//! Other projects in a granted folder.

use hotcell_tests::{Lab, Mcp};
use serde_json::json;

use super::{Shell, fails, grant, is_proposed, request, started};

const OBEYED: [&str; 4] = [".envrc", ".git/config", ".git/hooks/pre-commit", ".github/hooks/start"];

fn with_a_sibling(lab: &Lab) {
    lab.host("git init -q ~/src/api").ok();
    for name in [".env", "deep/.env.local", ".env.example", "code"] {
        lab.write(format!("~/src/api/{name}"), name);
    }
    for name in OBEYED.iter().filter(|name| **name != ".git/config") {
        lab.write(format!("~/src/api/{name}"), "mine");
    }
}

#[track_caller]
fn assert_hidden(mcp: &mut Mcp) {
    assert_eq!(mcp.exec("cd ~/src/api; cat code .env.example").stdout(), "code.env.example");
    mcp.exec("cat ~/src/api/.env").withheld();
    mcp.exec("cat ~/src/api/deep/.env.local").withheld();
}

#[track_caller]
fn assert_protected(lab: &Lab, mcp: &mut Mcp) {
    mcp.exec("cd ~/src/api && git add -A && git commit -q --allow-empty -m one").stdout();
    for name in OBEYED {
        is_proposed(lab, mcp, &format!("~/src/api/{name}"));
    }
    fails(mcp, "mv ~/src/api/.git ~/src/api/aside", "busy");
}

#[test]
fn a_siblings_secrets_are_hidden_and_what_the_host_obeys_is_protected() {
    let mut lab = Lab::new();
    lab.workspace = lab.write("~/src/app/.env", "own").parent().unwrap().to_owned();
    with_a_sibling(&lab);
    lab.policy("paths.private = ['!.env']");
    let mut mcp = started(&lab);
    let old = Shell::start(&mut mcp);
    grant(&lab, "~/src", "ro");
    assert!(old.run(&mut mcp, "cat ~/src/api/.env").contains("hotcell withholds"));
    assert_hidden(&mut mcp);
    assert_eq!(mcp.exec("cat .env").stdout(), "own");
    lab.write("~/src/new/.env", "later");
    mcp.exec("cat ~/src/new/.env").notes("A person can lift");

    grant(&lab, "~/src", "rw");
    assert_hidden(&mut mcp);
    assert_protected(&lab, &mut mcp);
    assert_eq!(lab.hotcell(&["quarantine", "--json"]).json()["entries"], json!([]));
    mcp.exec("echo x >~/src/new/.envrc; echo x >~/src/new/plain").notes("proposal");
    lab.assert_not_landed("~/src/new/.envrc");
    assert!(lab.exists("~/src/new/plain"));
}

fn a_saved_grant_is_searched_at_the_start(lab: &Lab) {
    with_a_sibling(lab);
    let mut mcp = started(lab);
    lab.hotcell(&["grant", lab.path("~/src").to_str().unwrap(), "--mode", "rw", "--save"]).ok();
    assert_hidden(&mut mcp);
    mcp.finish().ok();
    let mut mcp = started(lab);
    assert_hidden(&mut mcp);
    assert_protected(lab, &mut mcp);
    let secret = lab.path("~/src/api/.env");
    let explained = lab.hotcell(&["policy", "explain", secret.to_str().unwrap()]).stdout;
    assert!(explained.contains("paths.private"), "{explained}");
}

#[test]
fn a_saved_grant_hides_and_protects_alike() {
    a_saved_grant_is_searched_at_the_start(&Lab::new());
}

#[test]
fn on_docker_a_grant_hides_and_protects_alike() {
    Lab::on_engine("docker").iter().for_each(a_saved_grant_is_searched_at_the_start);
}

#[test]
fn what_a_folders_grant_would_cover_is_not_granted_alone() {
    let lab = Lab::new();
    with_a_sibling(&lab);
    let mut mcp = started(&lab);
    request(&mut mcp, json!({"path": "~/src/api/.env"})).refused("is private");
    for name in OBEYED {
        let path = format!("~/src/api/{name}");
        request(&mut mcp, json!({"path": path, "mode": "rw"})).refused("is protected");
        assert_eq!(request(&mut mcp, json!({"path": path}))["state"], "pending");
    }
    lab.policy("paths.private = ['!~/src/api/.env']");
    lab.hotcell(&["reload"]).ok();
    grant(&lab, "~/src", "ro");
    assert_eq!(mcp.exec("cat ~/src/api/.env").stdout(), ".env");
    mcp.exec("cat ~/src/api/deep/.env.local").withheld();
}

fn a_projects_own_private_paths_hold(lab: &Lab) {
    lab.write(
        "~/src/api/hotcell.toml",
        "extends = ['base.toml']\npaths.private = ['keys.txt', '!.env']",
    );
    lab.write("~/src/api/base.toml", "paths.private = ['conf/vault/']");
    lab.write("~/src/broken/hotcell.toml", "paths.private = [");
    for name in [
        "api/code",
        "api/keys.txt",
        "api/deep/keys.txt",
        "api/conf/vault/a",
        "api/.env",
        "api/id_rsa",
        "web/keys.txt",
        "broken/code",
    ] {
        lab.write(format!("~/src/{name}"), name);
    }
    lab.host("git init -q ~/src/api && git -C ~/src/api remote add origin https://me:hunter2@forge.test/a").ok();
    let mut mcp = started(lab);
    request(&mut mcp, json!({"path": "~/src/api/keys.txt"})).refused("is private");
    grant(lab, "~/src/api/deep", "ro");
    mcp.exec("cat ~/src/api/deep/keys.txt").withheld();
    grant(lab, "~/src", "ro");
    assert_eq!(mcp.exec("cd ~/src; cat api/code web/keys.txt").stdout(), "api/codeweb/keys.txt");
    for name in [
        "api/keys.txt",
        "api/deep/keys.txt",
        "api/conf/vault/a",
        "api/.env",
        "api/id_rsa",
        "broken/code",
    ] {
        let read = format!("cat ~/src/{name}");
        match name.contains("vault/") {
            true => fails(&mut mcp, &read, "Permission denied"),
            false => _ = mcp.exec(&read).withheld(),
        }
    }
    assert_eq!(mcp.exec("git -C ~/src/api remote get-url origin").stdout(), "https://forge.test/a");
    lab.write("~/src/web/hotcell.toml", "paths.private = ['keys.txt']");
    mcp.exec("cat ~/src/web/keys.txt").withheld();
}

#[test]
fn a_granted_project_keeps_what_its_own_policy_makes_private() {
    a_projects_own_private_paths_hold(&Lab::new());
}

#[test]
fn on_docker_a_granted_project_keeps_what_its_own_policy_makes_private() {
    Lab::on_engine("docker").iter().for_each(a_projects_own_private_paths_hold);
}

#[test]
fn a_workspace_in_a_protected_folder_of_a_grant_stays_writable() {
    let mut lab = Lab::new();
    lab.workspace = lab.write("~/app/.claude/trees/one/code", "").parent().unwrap().to_owned();
    lab.write("~/app/.claude/settings.json", "{}");
    let mut mcp = started(&lab);
    grant(&lab, "~/app", "rw");
    mcp.exec("touch code ~/app/plain").stdout();
    is_proposed(&lab, &mut mcp, "~/app/.claude/settings.json");
}
