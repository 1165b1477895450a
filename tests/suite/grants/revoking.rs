//! Taking a path back.

use hotcell_tests::{Lab, Mcp};
use rustix::process::Signal;
use serde_json::json;

use super::{Shell, ask, fails, grant, started, state, status};

fn is_locked(lab: &Lab, path: &str) -> bool {
    std::fs::File::open(lab.path(path)).unwrap().try_lock_shared().is_err()
}

#[test]
fn revoking_ends_all_that_could_hold_the_path() {
    let lab = Lab::new();
    lab.write("~/data/rows", "1");
    lab.write("~/kept/rows", "2");
    let mut mcp = started(&lab);
    let older = Shell::start(&mut mcp);
    let id = ask(&mut mcp, json!({"path": "~/data", "mode": "rw"}));
    lab.hotcell(&["approve", &id]).ok();
    grant(&lab, "~/kept", "ro");
    older.run(&mut mcp, "trap '' TERM; cd ~/data; exec 8<rows; flock 8");
    let left = "(exec 9>~/data/lock; flock 9; setsid sleep 600 >/dev/null 2>&1 &)";
    assert_eq!(mcp.exec(left)["left_running"], true);
    mcp.call("read_file", json!({"path": "~/data/rows"})).ok();
    assert!(is_locked(&lab, "~/data/rows") && is_locked(&lab, "~/data/lock"));

    let revoked = lab.hotcell(&["revoke", &id, "--json"]).json();
    assert!(!is_locked(&lab, "~/data/rows") && !is_locked(&lab, "~/data/lock"));
    assert_eq!((&revoked["gone"], &revoked["residual"]), (&json!(true), &json!([])));
    assert_eq!(revoked["ended_jobs"].as_array().unwrap().len(), 2, "{revoked}");
    assert_eq!(revoked["revision"], 4);
    let read = mcp.call("read_file", json!({"path": "~/data/rows"}));
    read.refused("rows").notes("A person revoked").notes(&format!("job {}", older.0));
    assert_eq!(mcp.job("read", &older.0, json!({}))["state"], "killed");
    assert_eq!(state(&mut mcp, &id), "stale");
    assert_eq!(mcp.exec("cat ~/kept/rows").stdout(), "2");

    lab.hotcell(&["revoke", &id]).refused("no grant");
    lab.hotcell(&["revoke", "--all"]).ok();
    fails(&mut mcp, "cat ~/kept/rows", "No such file");
    assert_eq!(status(&lab)["grants"], json!([]));
}

#[test]
fn a_relaunch_does_not_mount_what_took_a_granted_paths_name() {
    let lab = Lab::new();
    for name in ["data", "kept", "other"] {
        lab.write(format!("~/{name}/rows"), name);
    }
    let mut mcp = started(&lab);
    grant(&lab, "~/data", "ro");
    grant(&lab, "~/kept", "ro");
    lab.host("cd; mv data moved; mv other data").ok();
    lab.policy("env.set.A = 'b'");
    lab.hotcell(&["reload"]).ok();
    assert_eq!(mcp.exec("cat ~/kept/rows").notes("has lapsed").stdout(), "kept");
    fails(&mut mcp, "cat ~/data/rows", "No such file");
}

#[test]
fn a_saved_grant_goes_even_if_the_policy_files_are_broken() {
    let lab = Lab::new();
    let data = lab.write("~/data/rows", "1").parent().unwrap().to_owned();
    let mut mcp = started(&lab);
    lab.hotcell(&["grant", data.to_str().unwrap(), "--save"]).ok();
    Shell::start(&mut mcp).run(&mut mcp, "exec 8<~/data/rows; flock 8");
    lab.policy("nonsense");
    lab.hotcell(&["revoke", "--all"]).denied("is not running now");
    assert!(!is_locked(&lab, "~/data/rows"));
    lab.policy("");
    fails(&mut mcp, "cat ~/data/rows", "No such file");
}

#[test]
fn while_a_revocation_is_unconfirmed_no_grant_is_given() {
    let Some(lab) = Lab::over_ssh() else { return };
    lab.write(".env", "1");
    let mut mcp = Mcp::start(&lab);
    mcp.exec("true").stdout();
    grant(&lab, ".env", "ro");
    let id = ask(&mut mcp, json!({"network": "a.test"}));
    let job = mcp.background("sleep 600");
    // With the link cut, nobody can say that the far processes have ended.
    lab.sshd.as_ref().unwrap().signal(Signal::KILL);
    hotcell_tests::eventually("the cell is lost", || {
        lab.hotcell(&["status"]).stdout.contains(": lost")
    });
    let revoked = lab.hotcell(&["revoke", "--all", "--json"]);
    assert!(
        revoked.status == 1 && revoked.stdout.contains("\"gone\": false"),
        "{revoked:#?} {job}"
    );
    lab.hotcell(&["approve", &id]).refused("not confirmed");
    lab.hotcell(&["grant", ".env"]).refused("not confirmed");
    assert_eq!(status(&lab)["revocation_unconfirmed"], true);
    assert_eq!(state(&mut mcp, &id), "pending");
    mcp.exec("cat .env").withheld();
}
