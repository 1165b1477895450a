//! `gc`, for workspaces that are gone.

use std::fs;
use std::path::PathBuf;

use hotcell_tests::{Lab, Mcp, Outcome, Screen, eventually, hotcell_binary, needs_root};
use serde_json::{Value, json};

const STATES: &str = "~/.local/state/hotcell/workspaces";
const AT_ONCE: [&str; 2] = ["--max-age", "1ms"];

/// Runs `gc` in the home folder, since the workspace may be gone.
fn gc(lab: &Lab, options: &[&str]) -> Outcome {
    Outcome::of(lab.command(hotcell_binary()).current_dir(&lab.home).arg("gc").args(options))
}

#[track_caller]
fn report(lab: &Lab, options: &[&str]) -> Value {
    gc(lab, &[options, &["--json"]].concat()).json()
}

/// How many workspaces were removed, were kept for now, and could not be judged.
#[track_caller]
fn counts(lab: &Lab, options: &[&str]) -> [u64; 3] {
    let workspaces = &report(lab, options)["workspaces"];
    ["removed", "kept", "unsure"].map(|name| workspaces[name].as_u64().unwrap())
}

#[track_caller]
fn at_home(lab: &Lab, line: &str) -> String {
    Outcome::of(lab.command("/bin/bash").current_dir(&lab.home).args(["-c", line])).ok()
}

/// The state folders, with those that are set aside.
fn states(lab: &Lab) -> Vec<PathBuf> {
    let list = |folder| fs::read_dir(lab.path(STATES).join(folder)).into_iter().flatten();
    list("v1").chain(list("gone-v1")).map(|it| it.unwrap().path()).collect()
}

fn far_copies(lab: &Lab) -> usize {
    fs::read_dir(lab.far("home/.local/state/hotcell/remote/v1/copies")).unwrap().count()
}

#[test]
fn all_the_state_goes_after_the_age_and_nothing_else() {
    let lab = Lab::with_repository();
    lab.write("~/outside/file", "kept");
    lab.write("~/.cache/pip/wheel", "");
    let mess = "cd; mkdir -p a/b; head -c 99999 /dev/urandom >big; ln -s ~/outside a/b/link
        echo new >.cache/pip/new; chmod 0 a/b a";
    lab.cell(mess).ok();
    lab.hotcell(&["checkpoint"]).ok();
    at_home(&lab, &format!("mkdir other; cd other; '{}' run -- true", hotcell_binary().display()));
    let key = states(&lab).into_iter().find(|it| it.join("home/big").exists());
    let key = key.unwrap().file_name().unwrap().to_str().unwrap().to_owned();
    let grants = lab.write(format!("~/.config/hotcell/grants/{key}.toml"), "");
    assert_eq!(counts(&lab, &AT_ONCE), [0, 0, 0]);

    at_home(&lab, "rm -rf project");
    assert!(gc(&lab, &[]).ok().contains("of 0 missing workspaces (0B), and kept that of 1"));
    let report = report(&lab, &AT_ONCE);
    assert_eq!(report["workspaces"]["paths"], json!([lab.workspace]));
    assert!(report["workspaces"]["freed_bytes"].as_u64().unwrap() > 99_999, "{report:#}");
    assert!(matches!(&states(&lab)[..], [other] if other.to_string_lossy().contains("/v1/other-")));
    assert!(grants.exists() && lab.exists("~/.cache/pip/wheel"));
    assert_eq!(lab.read("~/outside/file"), "kept");
}

#[test]
fn a_workspace_that_was_deleted_by_mistake_can_still_be_restored() {
    let lab = Lab::new();
    lab.write("thesis", "the only copy");
    lab.cell("true").ok();
    gc(&lab, &AT_ONCE).ok();
    // Of all its uses, only this checkpoint is recent.
    at_home(&lab, &format!("touch -d '40 days ago' {STATES}/v1/*/*"));
    lab.hotcell(&["checkpoint"]).ok();
    at_home(&lab, "rm -rf project");
    assert_eq!(counts(&lab, &[]), [0, 1, 0]);
    at_home(&lab, "mkdir project");
    lab.hotcell(&["restore", "1", "--yes"]).ok();
    assert_eq!(lab.read("thesis"), "the only copy");

    // An idle project may only be moved for a moment, so the age also counts from its absence.
    let idle = format!("touch -d '31 days ago' {STATES}/v1/*/{{*,checkpoints/log/*}}");
    assert_eq!(counts(&lab, &[]), [0, 0, 0]);
    at_home(&lab, &format!("rm -r project; {idle}"));
    assert_eq!(counts(&lab, &[]), [0, 1, 0]);
    at_home(&lab, &idle);
    assert!(gc(&lab, &[]).ok().contains(&format!("\n  {}", lab.workspace.display())));
    assert_eq!(states(&lab), [] as [PathBuf; 0]);
}

#[test]
fn a_live_cell_keeps_the_state_of_a_workspace_that_was_renamed() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    mcp.exec("echo kept >~/note").stdout();
    at_home(&lab, "mv project renamed");
    assert_eq!(counts(&lab, &AT_ONCE), [0, 1, 0]);
    at_home(&lab, "mv renamed project");
    mcp.finish();
    assert_eq!(counts(&lab, &AT_ONCE), [0, 0, 0]);
    assert_eq!(lab.cell("cat ~/note").ok(), "kept");
}

#[test]
fn a_workspace_on_a_disk_that_is_not_mounted_is_not_gone() {
    if !needs_root("to mount a disk") {
        return;
    }
    let lab = Lab::new();
    let hotcell = hotcell_binary().display().to_string();
    let mounted = |line: &str| {
        at_home(&lab, &format!("unshare --mount sh -c 'mount --bind disk mnt && {line}'"))
    };
    at_home(&lab, "mkdir -p disk/project mnt; touch mnt/stray");
    mounted(&format!("{hotcell} run --workspace mnt/project -- true"));
    assert_eq!(counts(&lab, &AT_ONCE), [0, 0, 1]);
    let said = mounted(&format!("rmdir mnt/project && {hotcell} gc --max-age 1ms"));
    assert!(said.contains("the state of 1 missing workspace "), "{said}");
}

#[test]
fn state_without_an_origin_is_told_by_its_runs_or_its_name_or_else_stays() {
    let lab = Lab::new();
    let hotcell = hotcell_binary().display().to_string();
    let used =
        |path| at_home(&lab, &format!("mkdir -p {path}; {hotcell} run --workspace {path} -- true"));
    let forget = |name| at_home(&lab, &format!("rm {STATES}/v1/{name}-*/origin-v1"));
    used("named");
    used("far/down/unknown");
    gc(&lab, &AT_ONCE).ok();
    used("deep/down/recorded");
    for name in ["named", "unknown", "recorded"] {
        forget(name);
    }
    at_home(&lab, "rm -r named far deep");
    // The path outlasts the runs that told it.
    assert_eq!(counts(&lab, &["--max-size", "1"]), [0, 2, 1]);
    assert_eq!(counts(&lab, &AT_ONCE), [2, 0, 1]);
    assert!(matches!(&states(&lab)[..], [left] if left.to_string_lossy().contains("/unknown-")));
}

#[test]
fn a_killed_gc_leaves_no_half_of_a_state_and_the_next_one_finishes() {
    let lab = Lab::new();
    lab.cell("cd; mkdir many; cd many; seq 5000 | xargs mkdir").ok();
    let state = states(&lab).remove(0);
    at_home(&lab, "rmdir project");
    let mut command = lab.command(hotcell_binary());
    let mut killed = command.current_dir("/").arg("gc").args(AT_ONCE).spawn().unwrap();
    eventually("the state has left its place", || !state.exists());
    killed.kill().unwrap();
    killed.wait().unwrap();
    at_home(&lab, "mkdir project");
    assert_eq!(lab.cell("ls ~/many 2>/dev/null | wc -l").ok(), "0");
    assert_eq!(report(&lab, &[])["complete"], true);
    assert_eq!(states(&lab), [state]);
}

#[test]
fn a_copy_over_ssh_goes_once_its_machine_can_be_reached() {
    let Some(lab) = Lab::over_ssh() else { return };
    let outside = lab.write(lab.far("home/outside/file"), "kept");
    let mess =
        format!("cd; mkdir -p a/b; ln -s {} a/b; chmod 0 a/b a", lab.far("home/outside").display());
    lab.cell(&mess).ok();
    at_home(&lab, &format!("mkdir other; cd other; '{}' run -- true", hotcell_binary().display()));
    at_home(&lab, "rm -r project .config/hotcell/policy.toml");
    assert_eq!(report(&lab, &[])["copies"], json!({"removed": 0, "kept": 0}));

    let key = lab.far("user.pub");
    fs::rename(&key, key.with_extension("away")).unwrap();
    let said = gc(&lab, &AT_ONCE).says("is kept for the next `gc`").says("Permission denied").ok();
    assert!(said.ends_with("Removed 0 copies on other machines, and kept 1."), "{said}");
    assert_eq!(far_copies(&lab), 2);
    fs::rename(key.with_extension("away"), &key).unwrap();
    assert_eq!(report(&lab, &[])["copies"], json!({"removed": 1, "kept": 0}));
    assert_eq!([far_copies(&lab), states(&lab).len()], [1, 1]);
    assert_eq!(lab.read(outside), "kept");
}

#[test]
fn a_copy_without_a_route_is_found_by_the_users_policy() {
    let mut lab = Lab::with_far_machine();
    lab.reach_by(&[&lab.far("enter").to_string_lossy(), "sh"]);
    lab.cell("true").ok();
    at_home(&lab, &format!("rm -r project {STATES}/v1/*/remote/*/0/route-v1.json"));
    at_home(&lab, "mv .config/hotcell/policy.toml .");
    gc(&lab, &AT_ONCE).says("does not name the machine").ok();
    at_home(&lab, "mv policy.toml .config/hotcell");
    assert_eq!(report(&lab, &[])["copies"]["removed"], 1);
    assert_eq!([far_copies(&lab), states(&lab).len()], [0, 0]);
}

#[test]
fn the_gc_that_runs_by_itself_has_no_terminal_and_gives_up_on_a_silent_machine() {
    let mut lab = Lab::with_far_machine();
    let link = format!(
        "[[ -e ~/silent ]] || exec '{}' sh; (echo Password: >/dev/tty) 2>~/silent; exec sleep 600",
        lab.far("enter").display()
    );
    lab.reach_by(&["bash", "-c", &link]);
    lab.cell("true").ok();
    at_home(&lab, "rm -r project .config/hotcell/policy.toml; mkdir project; touch silent");
    // Its state is set aside, as a `gc` leaves it that could not reach the machine.
    at_home(&lab, &format!("cd {STATES}; mkdir gone-v1; mv v1/* gone-v1"));
    let stamp = super::folder(&lab).join("last-gc");
    at_home(&lab, &format!("touch -d '2 days ago' '{}'", stamp.display()));
    let line = format!("'{}' run -- sleep 1; echo Ended; read", hotcell_binary().display());
    let mut screen = Screen::open(&lab, &line);
    eventually("gc has tried", || lab.read("~/silent").contains("No such device or address"));
    assert!(!screen.await_text("Ended").contains("Password"));
    // That `gc` holds a lock on the folder until it gives up.
    at_home(&lab, &format!("flock {STATES}/gone-v1/* rm silent"));
    assert_eq!(report(&lab, &[])["copies"]["removed"], 1);
}

#[test]
fn a_volume_goes_once_its_engine_can_be_reached() {
    for lab in ["docker", "podman"].into_iter().filter_map(Lab::on_far_engine) {
        lab.cell("true").ok();
        let engine = at_home(&lab, "ls wrappers");
        let volume = at_home(&lab, &format!("echo hotcell-$(cat {STATES}/v1/*/remote/*/0/copy)"));
        let listed =
            || at_home(&lab, &format!("{engine} volume ls --quiet --filter name={volume}"));
        gc(&lab, &AT_ONCE).ok();
        at_home(&lab, "rm -r project");
        let wrapper = format!("~/wrappers/{engine}");
        let working = lab.read(&wrapper);
        lab.write_program(&wrapper, "#!/bin/sh\necho The engine is down >&2; exit 1");
        gc(&lab, &AT_ONCE).says("The engine is down").ok();
        lab.write_program(&wrapper, working);
        assert_eq!(listed(), volume);
        assert_eq!(report(&lab, &[])["copies"], json!({"removed": 1, "kept": 0}));
        assert_eq!((listed(), states(&lab).len()), (String::new(), 0));
    }
}
