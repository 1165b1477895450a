//! Paths that a native cell gets while it runs.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

use hotcell_tests::{Lab, Mcp};
use serde_json::json;

use super::{Shell, ask, fails, grant, is_proposed, request, started, state, status, waiting_for};

#[test]
fn an_approved_folder_appears_and_running_jobs_live_on() {
    let lab = Lab::new();
    let data = lab.write("~/data/rows", "1,2").parent().unwrap().to_owned();
    let mut mcp = started(&lab);
    let old = Shell::start(&mut mcp);
    mcp.call("read_file", json!({"path": "~/data/rows"})).notes("sandbox_request");
    let asked = request(&mut mcp, json!({"path": "~/data", "reason": "fixtures"}));
    let id = asked.string("id");
    assert!(asked.text.contains(&format!("hotcell approve {id}")), "{asked:#?}");
    assert_eq!(asked["command"], format!("hotcell approve {id}"));
    fails(&mut mcp, "echo kept >/tmp/note; cat ~/data/rows", "No such file");

    let waiting = mcp.begin("sandbox_request", waiting_for(id));
    let elsewhere = format!("cd / && '{}' approve {id}", hotcell_tests::hotcell_binary().display());
    lab.host(&elsewhere).says("fixtures").says(data.to_str().unwrap()).ok();
    assert_eq!(mcp.answer(waiting)["state"], "approved");
    assert_eq!(old.run(&mut mcp, "cat ~/data/rows"), "1,2");
    assert_eq!(mcp.exec("cat /tmp/note ~/data/rows").stdout(), "kept\n1,2");
    fails(&mut mcp, "touch ~/data/new", "Read-only");
    let cell = status(&lab);
    assert_eq!(cell["policy"]["revision"], 2);
    assert_eq!(cell["grants"][0]["path"], data.to_str().unwrap());
    let seen = mcp.call("sandbox_request", json!({"action": "status"}));
    assert_eq!(seen["grants"], cell["grants"]);
    assert_eq!(seen["policy"]["digest"], cell["policy"]["digest"]);
    assert_eq!(seen["enforcement"], cell["enforcement"]);
    assert_eq!(request(&mut mcp, json!({"path": "~/data/rows"}))["state"], "approved");

    let id = ask(&mut mcp, json!({"path": "~/data", "mode": "rw"}));
    lab.hotcell(&["approve", &id]).ok();
    assert_eq!(old.run(&mut mcp, "echo old >~/data/old"), "");
    assert_eq!(lab.read("~/data/old"), "old\n");
    assert_eq!(status(&lab)["grants"].as_array().unwrap().len(), 1);
    mcp.finish().ok();
    lab.cell("cat ~/data/rows").denied("No such file");
}

#[test]
fn a_writable_grant_outside_every_mount_serves_new_commands_and_file_tools() {
    // Not beneath /tmp or the home folder, where Landlock lets every job write.
    let outside = tempfile::tempdir_in("/run/lock").unwrap();
    let (lab, top) = (Lab::new(), outside.path().to_str().unwrap());
    let mut mcp = started(&lab);
    mcp.call("write_file", json!({"path": "warm", "content": ""})).ok();
    let old = Shell::start(&mut mcp);
    grant(&lab, top, "rw");
    mcp.exec(&format!("echo command >{top}/a")).stdout();
    mcp.call("write_file", json!({"path": format!("{top}/b"), "content": "tool"})).ok();
    assert_eq!(old.run(&mut mcp, &format!("cat {top}/a {top}/b")), "command\ntool");
    assert_eq!(lab.read(format!("{top}/b")), "tool");
    fails(&mut mcp, &format!("touch {top}/../beside"), "Read-only");
}

#[test]
fn one_file_of_the_host_can_be_granted() {
    let lab = Lab::new();
    lab.write("~/notes/one", "1");
    lab.write("~/notes/two", "2");
    let mut mcp = started(&lab);
    grant(&lab, "~/notes/one", "rw");
    assert_eq!(mcp.exec("echo 1 >>~/notes/one; ls ~/notes").stdout(), "one");
    assert_eq!(lab.read("~/notes/one"), "11\n");
    lab.hotcell(&["revoke", "--all"]).ok();
    fails(&mut mcp, "cat ~/notes/one", "No such file");
}

#[test]
fn another_cell_cannot_remove_a_grants_place_in_the_shared_home() {
    let lab = Lab::new();
    lab.write("~/data/rows", "1");
    let mut mcp = started(&lab);
    grant(&lab, "~/data", "ro");
    lab.cell("mkdir ~/own && rmdir ~/own && rmdir ~/data").denied("busy");
    assert_eq!(mcp.exec("cat ~/data/rows").stdout(), "1");
}

#[test]
fn a_mount_that_fails_leaves_the_cell_and_its_jobs_as_they_were() {
    let lab = Lab::new();
    lab.write("~/source/rows", "1");
    lab.write("~/data/plain", "2");
    lab.policy("mount = [{ host = '~/source', guest = '~/data/inner' }]");
    let mut mcp = started(&lab);
    let old = Shell::start(&mut mcp);
    let id = ask(&mut mcp, json!({"path": "~/data", "mode": "rw"}));
    lab.hotcell(&["approve", &id]).refused("no place for the cell's mount");
    assert_eq!(old.run(&mut mcp, "ls ~/data; cat ~/data/inner/rows"), "inner\n1");
    assert_eq!(status(&lab)["grants"], json!([]));
    lab.host("mkdir ~/data/inner").ok();
    lab.hotcell(&["approve", &id]).ok();
    assert_eq!(old.run(&mut mcp, "cat ~/data/inner/rows ~/data/plain"), "12");
}

#[test]
fn private_and_protected_paths_beneath_a_grant_are_never_open() {
    let lab = Lab::new();
    lab.write("~/.config/gh/hosts.yml", "token");
    lab.write("~/.config/fish/config.fish", "mine");
    lab.write("~/.config/plain", "open");
    let mut mcp = started(&lab);
    let spy = "echo up; until [ -e stop ]; do
        read -r -d '' line <~/.config/gh/hosts.yml; [ -n \"$line\" ] && echo LEAK
        [ -e ~/.config/fish/config.fish ] && echo x >>~/.config/fish/config.fish
    done 2>/dev/null; cat ~/.config/plain";
    let spy = mcp.background_until(spy, "up");
    grant(&lab, "~/.config", "rw");
    fails(&mut mcp, "cat ~/.config/gh/hosts.yml", "Permission denied");
    is_proposed(&lab, &mut mcp, "~/.config/fish/config.fish");
    fails(&mut mcp, "mv ~/.config/gh ~/.config/other", "busy");
    fails(&mut mcp, "touch ~/.config/hotcell/policy.toml", "Permission denied");
    mcp.exec("touch stop ~/.config/made").stdout();
    assert_eq!(mcp.job("wait", &spy, json!({})).stdout(), "open");
    assert_eq!(lab.read("~/.config/fish/config.fish"), "mine");
    assert!(lab.exists("~/.config/made"));

    lab.write("~/.config/op/later", "token");
    fails(&mut mcp, "cat ~/.config/op/later", "Permission denied");
    mcp.exec("mkdir ~/.config/autostart; echo x >~/.config/autostart/x").notes("proposal");
    lab.assert_not_landed("~/.config/autostart/x");
}

#[test]
fn a_granted_repository_keeps_its_hooks_and_loses_nothing_to_the_quarantine() {
    let lab = Lab::new();
    lab.host("git init -q ~/other").ok();
    lab.write("~/other/.git/hooks/pre-commit", "mine");
    let mut mcp = started(&lab);
    let _working = Shell::start(&mut mcp);
    grant(&lab, "~/other", "rw");
    is_proposed(&lab, &mut mcp, "~/other/.git/hooks/pre-commit");
    is_proposed(&lab, &mut mcp, "~/other/.git/config");
    mcp.exec("cd ~/other && git commit -q --allow-empty -m one").stdout();
    assert_eq!(lab.read("~/other/.git/hooks/pre-commit"), "mine");
    assert_eq!(lab.hotcell(&["quarantine", "--json"]).json()["entries"], json!([]));
}

#[test]
fn a_grant_around_the_workspace_keeps_it_and_its_walls() {
    let mut lab = Lab::new();
    lab.workspace = lab.write("~/src/app/.env", "secret").parent().unwrap().to_owned();
    lab.write("~/src/lib/code", "lib");
    let mut mcp = started(&lab);
    let old = Shell::start(&mut mcp);
    grant(&lab, "~/src", "ro");
    assert_eq!(mcp.exec("touch new; cat ../lib/code").stdout(), "lib");
    assert!(lab.exists("new"));
    fails(&mut mcp, "touch ../lib/new", "Read-only");
    mcp.exec("cat .env").withheld();
    // That job stands in the mount that the grant now covers.
    lab.write(".env.later", "secret");
    mcp.exec("cat .env.later").withheld();
    assert!(old.run(&mut mcp, "cat .env.later").contains("hotcell withholds"));
    assert_eq!(old.run(&mut mcp, "touch old; cat ~/src/lib/code"), "lib");
}

#[test]
fn a_writable_grant_stays_read_only_for_a_read_only_job() {
    let lab = hotcell_tests::Lasting::up(Lab::new());
    let file = lab.write("~/data/file", "text");
    let mut reviewer = Mcp::with_options(&lab, &["--cell", "project", "--role", "reviewer"]);
    let old = Shell::start(&mut reviewer);
    request(&mut reviewer, json!({"path": "~/data", "mode": "rw"})).refused("read-only");
    let mode = || file.metadata().unwrap().permissions().mode() & 0o777;
    let before = mode();
    grant(&lab, "~/data", "rw");
    assert_eq!(old.run(&mut reviewer, "cat ~/data/file"), "text");
    assert!(old.run(&mut reviewer, "chmod 700 ~/data/file").contains("Read-only"));
    fails(&mut reviewer, "chmod 700 ~/data/file", "Read-only");
    assert_eq!(mode(), before);
    lab.exec("chmod 700 ~/data/file").ok();
    assert_eq!(mode(), 0o700);
}

#[test]
fn sockets_are_neither_granted_nor_shown_in_a_granted_folder() {
    let mut lab = Lab::new();
    lab.write("~/run/plain", "open");
    lab.write("~/agent/plain", "open");
    let _server = UnixListener::bind(lab.path("~/run/server.sock")).unwrap();
    lab.set_env("SSH_AUTH_SOCK", lab.path("~/agent/not-yet.sock"));
    let mut mcp = started(&lab);
    request(&mut mcp, json!({"path": "~/run/server.sock"})).refused("cannot be granted");
    request(&mut mcp, json!({"path": "~/agent"})).refused("ssh agent");
    grant(&lab, "~/run", "rw");
    assert_eq!(mcp.exec("[ ! -S ~/run/server.sock ] && cat ~/run/plain").stdout(), "open");
}

#[test]
fn a_private_file_of_the_workspace_is_granted_by_name() {
    let lab = Lab::new();
    for name in [".env", ".env.local", "api/.env"] {
        lab.write(name, name);
    }
    let mut mcp = started(&lab);
    let old = Shell::start(&mut mcp);
    mcp.exec("cat .env").notes("`sandbox_request`").notes("hotcell grant");
    let id = ask(&mut mcp, json!({"path": ".env"}));
    lab.hotcell(&["approve", &id]).ok();
    assert_eq!(old.run(&mut mcp, "cat .env"), ".env");
    is_proposed(&lab, &mut mcp, ".env");
    mcp.exec("cat api/.env").withheld();
    lab.host("echo saved >new && mv new .env").ok();
    assert_eq!(mcp.exec("cat .env").stdout(), "saved");
    is_proposed(&lab, &mut mcp, ".env");

    grant(&lab, ".env.local", "rw");
    assert_eq!(old.run(&mut mcp, "echo x >>.env.local"), "");
    mcp.call("edit_file", json!({"path": ".env.local", "old": "x", "new": "y"})).ok();
    assert_eq!(lab.read(".env.local"), ".env.localy\n");
    grant(&lab, ".env", "rw");
    mcp.exec("echo x >>.env").stdout();
    lab.hotcell(&["revoke", ".env"]).ok();
    mcp.exec("cat .env").withheld();
}

#[test]
fn a_path_that_was_swapped_makes_the_request_stale() {
    let lab = Lab::new();
    lab.write("~/other/file", "other");
    let mut mcp = started(&lab);
    for (asked, swap) in [
        ("~/data", "rmdir ~/data; mkdir ~/data"),
        ("~/data", "rmdir ~/data; ln -s other ~/data"),
        ("link", "ln -sfn ~/other link"),
    ] {
        lab.host("rm -rf ~/data; mkdir ~/data; ln -sfn ~/data link").ok();
        let id = ask(&mut mcp, json!({"path": asked}));
        lab.host(swap).ok();
        lab.hotcell(&["approve", &id]).refused("stale");
        assert_eq!(state(&mut mcp, &id), "stale");
        fails(&mut mcp, "ls ~/data/ ~/other", "No such file");
    }
    assert_eq!(status(&lab)["policy"]["revision"], 1);
    let id = ask(&mut mcp, json!({"path": "link"}));
    lab.hotcell(&["approve", &id]).ok();
    assert_eq!(mcp.exec("cat link/file").stdout(), "other");
}
