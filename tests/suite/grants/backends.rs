//! Cells whose mounts cannot change.

use hotcell_tests::Lab;
use serde_json::json;

use super::network::a_refused_destination_is_approved_and_revoked;
use super::{Shell, ask, fails, grant, request, started, status, waiting_for};

#[test]
fn on_docker_a_path_relaunches_the_cell_and_state_survives() {
    let Some(lab) = Lab::on_engine("docker") else { return };
    lab.write("~/.config/gh/hosts.yml", "token");
    lab.write("~/.config/plain", "open");
    lab.write(".env", "values");
    let mut mcp = started(&lab);
    mcp.exec("echo home >~/kept").stdout();
    mcp.call("todo", json!({"todos": ["plan"]})).ok();
    let old = Shell::start(&mut mcp);
    let id = ask(&mut mcp, json!({"path": "~/.config"}));
    let other = ask(&mut mcp, json!({"path": ".env"}));
    let waiting = mcp.begin("sandbox_request", waiting_for(&id));
    assert!(lab.hotcell(&["approve", &id]).ok().contains(&format!("ended job {}", old.0)));
    let approved = mcp.answer(waiting);
    assert_eq!(approved["ended_jobs"][0]["job"], old.0, "{approved:#?}");
    lab.hotcell(&["approve", &other]).ok();
    assert_eq!(mcp.exec("cat ~/kept ~/.config/plain .env").stdout(), "home\nopenvalues");
    fails(&mut mcp, "cat ~/.config/gh/hosts.yml", "Permission denied");
    assert!(mcp.call("todo", json!({})).text.contains("plan"));
    assert_eq!(status(&lab)["policy"]["revision"], 3);
    assert_eq!(lab.hotcell(&["revoke", "--all", "--json"]).json()["gone"], true);
    fails(&mut mcp, "cat ~/.config/plain", "No such file");
}

#[test]
fn on_docker_a_destination_relaunches_nothing() {
    Lab::on_engine("docker").iter().for_each(a_refused_destination_is_approved_and_revoked);
}

#[test]
fn a_remote_cell_gets_a_private_file_and_no_mount() {
    let Some(lab) = Lab::over_ssh() else { return };
    lab.write(".env", "values");
    lab.write("~/data/rows", "1");
    let mut mcp = started(&lab);
    request(&mut mcp, json!({"path": "~/data"})).refused("no mounts");
    mcp.exec("cat .env").withheld();
    grant(&lab, ".env", "ro");
    assert_eq!(mcp.exec("cat .env").stdout(), "values");
    lab.hotcell(&["revoke", "--all"]).ok();
    mcp.exec("cat .env").withheld();
    assert_eq!(lab.read(".env"), "values");
}
