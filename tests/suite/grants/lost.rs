//! Granted paths that are deleted or become symlinks.

use hotcell_tests::{Lab, Mcp};
use serde_json::json;

use super::{Shell, ask, fails, grant, started, status};

fn save(lab: &Lab, path: &str, mode: &str) {
    lab.hotcell(&["grant", lab.path(path).to_str().unwrap(), "--mode", mode, "--save"]).ok();
}

#[test]
fn a_deleted_grant_stops_neither_later_grants_nor_later_cells() {
    let lab = Lab::new();
    for name in ["~/live/rows", "~/saved/rows", "~/next/rows", ".env"] {
        lab.write(name, "1");
    }
    let mut mcp = started(&lab);
    grant(&lab, "~/live", "ro");
    grant(&lab, ".env", "rw");
    save(&lab, "~/saved", "ro");
    let old = Shell::start(&mut mcp);
    lab.host("rm -r ~/live ~/saved .env").ok();
    let id = ask(&mut mcp, json!({"network": "a.test"}));
    lab.hotcell(&["approve", &id]).ok();
    grant(&lab, "~/next", "ro");
    assert_eq!(old.run(&mut mcp, "cat ~/next/rows"), "1");

    lab.hotcell(&["revoke", lab.path("~/next").to_str().unwrap()]).ok();
    mcp.exec("true").notes("has lapsed").notes("passed over");
    mcp.finish().ok();
    assert_eq!(lab.cell("echo up").says("passed over").ok(), "up");
    lab.write("~/saved/rows", "back");
    assert_eq!(lab.cell("cat ~/saved/rows").ok(), "back");
}

#[test]
fn a_granted_file_that_work_makes_a_symlink_opens_no_other() {
    let lab = Lab::new();
    lab.write(".env", "granted");
    lab.write("api/.env", "secret");
    let mut mcp = started(&lab);
    grant(&lab, ".env", "rw");
    assert_eq!(mcp.exec("cat .env && ln -sf api/.env .env").stdout(), "granted");
    lab.hotcell(&["grant", "--network", "a.test"]).ok();
    mcp.exec("cat api/.env").withheld();
    lab.policy("env.set.A = 'b'");
    lab.hotcell(&["reload"]).ok();
    mcp.exec("cat api/.env").withheld();
}

#[test]
fn a_saved_grant_follows_no_symlink_and_can_still_be_revoked() {
    let lab = Lab::new();
    lab.write("~/data/rows", "granted");
    lab.write("~/other/rows", "secret");
    let mcp = started(&lab);
    save(&lab, "~/data", "ro");
    mcp.finish().ok();
    assert_eq!(lab.cell("cat ~/data/rows").ok(), "granted");
    lab.host("rm -r ~/data; ln -s other ~/data").ok();
    lab.cell("cat ~/data/rows").says("passed over").denied("No such file");
    assert!(lab.hotcell(&["revoke", "--all"]).ok().contains("revoked"));
    assert!(lab.hotcell(&["revoke", "--all"]).ok().contains("no grant"));
}

#[test]
fn saving_an_ordinary_file_of_the_workspace_takes_nothing_away() {
    let lab = Lab::new();
    lab.write("code", "");
    let _mcp = started(&lab);
    save(&lab, "code", "ro");
    assert_eq!(status(&lab)["grants"], json!([]));
    lab.cell("echo x >code").ok();
}

#[test]
fn a_saved_path_is_taken_from_a_cell_that_has_it_in_another_mode() {
    let lab = hotcell_tests::Lasting::up(Lab::new());
    let data = lab.write("~/data/rows", "1").parent().unwrap().to_owned();
    let data = data.to_str().unwrap();
    save(&lab, "~/data", "ro");
    let mut other = Mcp::start(&lab);
    assert_eq!(other.exec("cat ~/data/rows").stdout(), "1");
    lab.hotcell(&["grant", "--cell", "project", data, "--mode", "rw", "--save"]).ok();
    lab.hotcell(&["revoke", "--cell", "project", data]).ok();
    fails(&mut other, "cat ~/data/rows", "No such file");
}
