//! An engine that does not see this machine's files. `conformance` has the walls.

use hotcell_tests::{Lab, Mcp, eventually};
use rustix::process::Signal;
use serde_json::json;

fn docker() -> Option<Lab> {
    Lab::on_far_engine("docker")
}

/// Runs a bash line in a container that has all of the lab's copy at /copy.
fn on_the_copy(lab: &Lab, line: &str) -> hotcell_tests::Outcome {
    lab.host(&format!(
        "docker run --rm --network=none --volume \
         hotcell-$(cat ~/.local/state/hotcell/workspaces/v1/*/remote/*/0/copy):/copy {} bash -c '{line}'",
        hotcell_tests::IMAGE
    ))
}

#[test]
fn changes_go_both_ways_and_private_files_stay_here() {
    for lab in ["docker", "podman"].into_iter().filter_map(Lab::on_far_engine) {
        lab.write(".env", "KEY=hunter2");
        lab.write("old", "");
        let mut mcp = Mcp::start(&lab);
        mcp.exec("rm old && echo made >new && chmod +x new && ln -s new link").stdout();
        assert_eq!(lab.host("ls old; test -x new && cat link").stdout.trim(), "made");
        lab.write("README", "edited");
        assert_eq!(
            mcp.exec("cat README; grep -q withholds .env && echo ' masked'").stdout(),
            "edited masked"
        );
        mcp.finish();
    }
}

#[test]
fn the_engine_gets_no_private_byte() {
    let Some(lab) = docker() else { return };
    lab.write(".env", "KEY=hunter2");
    lab.write("open", "KEY=plain");
    lab.cell("true").ok();
    assert_eq!(on_the_copy(&lab, "grep -rh KEY= /copy").ok(), "KEY=plain");
}

#[test]
fn a_protected_file_that_the_host_edits_in_place_stays_protected() {
    let Some(lab) = docker() else { return };
    lab.write(".envrc", "one\n");
    let mut mcp = Mcp::start(&lab);
    assert_eq!(mcp.exec("cat .envrc").stdout(), "one");
    lab.host("echo two >>.envrc").ok();
    let tried = mcp.exec("{ echo three >>.envrc; } 2>/dev/null; cat .envrc");
    assert_eq!(tried.notes("proposal").stdout(), "one\ntwo\nthree");
    assert_eq!(lab.read(".envrc"), "one\ntwo\n");
}

#[test]
fn a_repository_that_work_makes_comes_back() {
    let Some(lab) = docker() else { return };
    let mut mcp = Mcp::start(&lab);
    mcp.exec("mkdir n && cd n && git init -q && git commit -q --allow-empty -m x").stdout();
    assert_eq!(lab.host("git -C n log --format=%s").ok(), "x");
    assert_eq!(mcp.exec("git -C n log --format=%s").stdout(), "x");
}

#[test]
fn a_symlink_left_in_the_copy_steers_no_mount() {
    let Some(lab) = docker() else { return };
    lab.write("app/.env", "KEY=hunter2");
    lab.cell("true").ok();
    on_the_copy(&lab, "cd /copy/copies/*/tree-*/ && rm -r app && ln -s /etc app").ok();
    let line = "ls -A app && readlink app.conflict-* && grep -q withholds app/.env";
    assert_eq!(lab.cell(line).says("app is in conflict").ok(), ".env\n/etc");
    assert_eq!(lab.read("app/.env"), "KEY=hunter2");
}

#[test]
fn both_containers_go_and_what_a_killed_brain_left_comes_back() {
    let Some(lab) = docker() else { return };
    let mut mcp = Mcp::start(&lab);
    let job = mcp.background("trap '' TERM; echo late >late; echo written; sleep 600");
    mcp.job("wait", &job, json!({"pattern": "written"})).ok();
    let names = lab.launched("docker");
    assert_eq!(lab.containers("docker", &names).len(), 2);
    mcp.process.signal(Signal::KILL);
    eventually("the containers are gone", || lab.containers("docker", &names).is_empty());
    mcp.finish();
    lab.cell("true").ok();
    assert_eq!(lab.read("late"), "late\n");
    assert_eq!(lab.launched("docker"), [""; 0]);
}

#[test]
fn a_mount_is_refused() {
    let Some(lab) = docker() else { return };
    lab.write("~/data/file", "");
    lab.policy("[[mount]]\nhost = '~/data'");
    lab.cell("true").refused("does not see this machine's files");
}

#[test]
fn a_first_copy_that_is_cut_lands_no_hook() {
    let Some(lab) = docker() else { return };
    lab.cell("true").ok();
    let left = "git init -q a && mkdir a/.git/hooks && echo planted >a/.git/hooks/pre-commit && seq 9000000 >z";
    on_the_copy(
        &lab,
        &format!("cd /copy/copies/*/tree-*/ && {left} && chown -R $(stat -c %u:%g .) a z"),
    )
    .ok();
    let far = lab.read("~/wrappers/docker");
    let cut = r#"[[ $1 == start ]] && exec stdbuf -o0 head -c 40M < <($REAL "$@" <&3)"#;
    lab.write_program(
        "~/wrappers/docker",
        far.replace("\nexec ", &format!("\nexec 3<&0; {cut}\nexec ")),
    );
    lab.cell("true").refused("cannot copy the workspace");
    assert!(lab.exists("a/.git/HEAD") && !lab.exists("a/.git/hooks/pre-commit"));
    lab.write_program("~/wrappers/docker", far);
    lab.cell("true").ok();
    assert!(lab.exists("z") && !lab.exists("a/.git/hooks/pre-commit"));
    lab.assert_waiting(&["add a/.git/hooks/pre-commit"]);
}
