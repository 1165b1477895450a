//! The folders that a cell stands on are moved or deleted while it lives.

use hotcell_tests::{Lab, Lasting, Mcp, eventually};
use rustix::process::Signal;
use serde_json::{Value, json};

fn labs() -> impl Iterator<Item = Lab> {
    [Lab::with_repository()].into_iter().chain(Lab::on_engine("docker"))
}

/// Runs `hotcell` from the lab's root, which stays where it is.
fn hotcell(lab: &Lab, args: &[&str]) -> hotcell_tests::Outcome {
    let mut command = lab.command(hotcell_tests::hotcell_binary());
    hotcell_tests::Outcome::of(command.current_dir(&lab.root).args(args))
}

/// Runs a bash line on the host, in the home folder.
#[track_caller]
fn host(lab: &Lab, line: &str) {
    hotcell_tests::Outcome::of(lab.command("bash").current_dir(&lab.home).args(["-c", line])).ok();
}

/// It asks for the status alone, so that no call makes the cell look.
#[track_caller]
fn await_loss(lab: &Lab, why: &str) {
    let mut cell = Value::Null;
    eventually("the cell is lost", || {
        cell = hotcell(lab, &["ls", "--json"]).json()["cells"][0].take();
        cell["state"] == "lost"
    });
    assert!(cell["error"].as_str().unwrap().contains(why), "{cell}");
}

#[test]
fn a_cell_ends_when_its_workspace_or_a_folder_above_is_moved() {
    for mut lab in labs() {
        host(&lab, "mkdir above && mv project above");
        lab.workspace = lab.path("~/above/project");
        let mut mcp = Mcp::start(&lab);
        for (away, back) in [
            ("mv above/project above/moved", "mv above/moved above/project"),
            ("mv above moved", "mv moved above"),
            ("mv above moved && ln -s moved above", "rm above && mv moved above"),
        ] {
            let job = mcp.background("sleep 600");
            host(&lab, away);
            mcp.exec("cat .env").refused("project was moved or deleted").notes("project was moved");
            host(&lab, &format!("{back} && echo KEY=hunter2 >above/project/.env"));
            assert_eq!(mcp.exec("cat README; grep -q withholds .env").stdout(), "read me");
            assert_ne!(mcp.job("read", &job, json!({}))["state"], "running");
        }
        mcp.finish();
    }
}

#[test]
fn a_job_ends_with_the_move_though_no_call_comes() {
    for lab in labs() {
        // The guard has no rounds for a job that cannot write, so only an event can end this one.
        let mut mcp = Mcp::with_options(&lab, &["--role", "reviewer"]);
        mcp.background("sleep 600");
        host(&lab, "mv project moved");
        await_loss(&lab, "project was moved");
        mcp.finish();
        host(&lab, "mv moved project");
    }
}

#[test]
fn a_workspace_that_was_moved_away_and_back_unnoticed_is_guarded_still() {
    let lab = Lab::with_repository();
    let mut mcp = Mcp::start(&lab);
    let job = mcp.background("sleep 600");
    mcp.process.signal(Signal::STOP);
    host(&lab, "mv project moved && echo KEY=hunter2 >moved/.env && mv moved project");
    mcp.process.signal(Signal::CONT);
    let line = "cat README; grep -q withholds .env && git config core.pager planted";
    assert_eq!(mcp.exec(line).notes("proposal").stdout(), "read me");
    assert!(!lab.read(".git/config").contains("planted"));
    assert_eq!(mcp.job("read", &job, json!({}))["state"], "running");
}

#[test]
fn a_cell_ends_when_a_granted_folder_or_a_writable_mount_is_moved() {
    for lab in labs() {
        lab.write("~/granted/rows", "granted ");
        lab.write("~/mounted/rows", "mounted");
        lab.policy("[[mount]]\nhost = '~/mounted'\nmode = 'rw'");
        let mut mcp = Mcp::start(&lab);
        mcp.exec("true").stdout();
        lab.hotcell(&["grant", lab.path("~/granted").to_str().unwrap()]).ok();
        assert_eq!(mcp.exec("cat ~/granted/rows ~/mounted/rows").stdout(), "granted mounted");

        mcp.background("sleep 600");
        host(&lab, "mv granted old && echo KEY=hunter2 >old/.env");
        await_loss(&lab, "granted was moved");
        let read = mcp.exec("cat ~/granted/.env ~/mounted/rows 2>/dev/null; true");
        assert_eq!(read.notes("has lapsed").stdout(), "mounted");

        host(&lab, "mv mounted older && mkdir mounted && echo new >mounted/rows");
        assert_eq!(mcp.exec("cat ~/mounted/rows").notes("mounted was moved").stdout(), "new");
        mcp.finish();
    }
}

#[test]
fn work_plants_nothing_as_its_cell_ends_and_the_folder_that_replaced_a_grant_is_spared() {
    let lab = Lab::with_repository();
    host(&lab, "git init -q granted");
    let mut mcp = Mcp::start(&lab);
    mcp.exec("true").stdout();
    lab.hotcell(&["grant", "--mode", "rw", lab.path("~/granted").to_str().unwrap()]).ok();
    mcp.background(
        "until [ -e go ]; do sleep 0.01; done; touch trying
        echo planted >.envrc & echo planted >~/granted/.envrc; sleep 600",
    );
    mcp.process.signal(Signal::STOP);
    host(&lab, "mv granted old && git init -q granted && echo mine >granted/.envrc");
    host(&lab, "git -C granted config alias.mine status && touch project/go");
    eventually("the job is about to plant", || lab.exists("trying"));
    mcp.process.signal(Signal::CONT);
    mcp.exec("true").notes("granted was moved").stdout();
    lab.assert_not_landed(".envrc");
    lab.assert_not_landed("~/old/.envrc");
    assert_eq!(lab.host("cd ~/granted; cat .envrc; git config alias.mine").ok(), "mine\nstatus");
}

#[test]
fn a_workspace_that_is_cloned_anew_gets_a_new_cell_and_keeps_all_its_files() {
    for lab in labs().chain(Lab::over_ssh()).chain(Lab::on_far_engine("docker")) {
        lab.write(".vscode/tasks.json", "{}");
        lab.host("git add -A && git commit -qm second && git clone -q --bare . ~/origin").ok();
        let mut mcp = Mcp::start(&lab);
        mcp.background("sleep 600");
        host(&lab, "rm -rf project && git clone -q origin project && echo new >project/mine");
        assert_eq!(mcp.exec("ls").notes("project was deleted").stdout(), "README\nmine");
        assert_eq!(lab.host("git status --short").ok(), "?? mine");

        host(&lab, "rm -rf project");
        mcp.exec("ls").refused("project was moved or deleted");
        host(&lab, "git clone -q origin project");
        let planting = mcp.exec("ls; git config core.pager planted");
        assert_eq!(planting.notes("proposal").stdout(), "README");
        assert!(!lab.read(".git/config").contains("planted"));
        mcp.finish();
    }
}

#[test]
fn a_lasting_cell_is_reached_after_its_workspace_or_its_runtime_folder_went() {
    let mut lab = Lab::with_repository();
    lab.set_env("XDG_RUNTIME_DIR", lab.root.join("runtime"));
    let lab = Lasting::up(lab);
    lab.exec("echo kept >/tmp/file").ok();
    host(&lab, "rm -r $XDG_RUNTIME_DIR");
    assert_eq!(lab.exec("cat /tmp/file").ok(), "kept");

    host(&lab, "mv project moved && rm -r $XDG_RUNTIME_DIR");
    let tried = hotcell(&lab, &["exec", "--cell", "project", "--", "true"]);
    let down = hotcell(&lab, &["down", "--cell", "project"]);
    host(&lab, "mv moved project");
    tried.refused("project was moved or deleted");
    assert!(down.ok().contains("all its processes are gone"));
}

#[test]
fn a_lasting_cell_ends_with_the_state_folder_and_leaves_its_successor_alone() {
    for lab in labs() {
        let lab = Lasting::up(lab);
        let mut joined = Mcp::with_options(&lab, &["--cell", "project"]);
        joined.background("sleep 600");
        let brain = format!("/proc/{}/cwd", lab.status()["pid"]);
        // In one step, so that the new cell's folder is not deleted too.
        host(&lab, "mv .local/state/hotcell old-state");
        assert_eq!(lab.hotcell(&["up"]).ok(), "project");
        eventually("the old brain has ended", || std::fs::read_link(&brain).is_err());
        assert_eq!(joined.exec("cat README").notes("afresh").stdout(), "read me");
        assert_eq!(lab.names(), ["project"]);
        lab.hotcell(&["down"]).ok();
        joined.finish();
    }
}

#[test]
fn a_server_whose_state_folder_is_deleted_starts_afresh_and_is_listed_again() {
    for lab in labs() {
        let mut mcp = Mcp::start(&lab);
        mcp.exec("touch ~/old first").stdout();
        mcp.process.signal(Signal::STOP);
        host(&lab, "chmod -R u+rwX .local/state/hotcell && rm -r .local/state/hotcell");
        mcp.process.signal(Signal::CONT);
        let made = mcp.exec("test ! -e ~/old && touch ~/.new second");
        assert_eq!(made.notes("state folder")["notes"].as_array().unwrap().len(), 1, "{made:?}");
        made.stdout();
        mcp.call("todo", json!({"todos": ["one"]})).ok();
        mcp.call("checkpoint", json!({"action": "undo"})).ok();
        assert!(lab.exists("first") && !lab.exists("second"));
        eventually("it is listed", || lab.hotcell(&["status"]).status == 0);
        lab.hotcell(&["verify"]).ok();
        lab.hotcell(&["down"]).ok();
        mcp.exec("true").refused("hotcell down");
    }
}
