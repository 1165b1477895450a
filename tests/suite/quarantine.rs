//! `hotcell quarantine` shows, restores and drops what was set aside.

use std::os::unix::fs::MetadataExt;

use hotcell_tests::{Lab, Mcp, Screen, hotcell_binary, skip};
use serde_json::json;

const LIST: &str = ".git/MERGE_RR";
/// Prints a list of conflicts that would have the host's git copy a file from outside.
const HARMFUL: &str = r"printf 'a\t../key\0'";

/// The ids and paths of the entries.
#[track_caller]
fn entries(lab: &Lab) -> Vec<(String, String)> {
    let listing = lab.hotcell(&["quarantine", "--json"]).json();
    let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
    listing["entries"]
        .as_array()
        .unwrap()
        .iter()
        .map(|e| (text(&e["id"]), text(&e["path"])))
        .collect()
}

#[track_caller]
fn only_id(lab: &Lab) -> String {
    let mut entries = entries(lab);
    assert_eq!(entries.len(), 1, "{entries:?}");
    entries.remove(0).0
}

/// Stores an entry as the first release did, which set aside any protected file.
fn store_old_entry(lab: &Lab, id: &str, path: &str, content: &str, replaced: bool) {
    lab.cell("true").ok();
    let state = lab.host("echo ~/.local/state/hotcell/workspaces/v1/*").ok();
    let path = lab.path(path).into_os_string().into_encoded_bytes();
    let description = json!({"version": 1, "path": path, "reason": "it appeared while work ran", "time": 1, "replaced": replaced});
    lab.write(format!("{state}/quarantine/{id}/entry.json"), description.to_string());
    lab.write(format!("{state}/quarantine/{id}/item"), content);
}

#[test]
fn an_entry_is_listed_shown_and_restored() {
    let lab = Lab::with_repository();
    let made = lab.cell(&format!(r"printf 'a\t../\033[2Jb\n' >x && chmod 750 x && mv x {LIST}"));
    let id = only_id(&lab);
    made.says(&format!("hotcell quarantine restore {id}"));
    assert!(lab.hotcell(&["quarantine"]).ok().contains("MERGE_RR: the host's git would copy"));
    assert!(lab.hotcell(&["quarantine", "show", &id]).ok().ends_with("    a    ../\\u{1b}[2Jb"));

    lab.hotcell(&["quarantine", "restore", &id]).refused("--yes");
    lab.hotcell(&["quarantine", "restore", &id, "--yes"]).ok();
    assert_eq!(lab.read(LIST), "a\t../\x1b[2Jb\n");
    assert_eq!(lab.host(&format!("stat -c %a {LIST}; find . -name '.hotcell*'")).ok(), "750");
    assert_eq!(entries(&lab), []);
}

#[test]
fn drop_needs_a_yes_and_a_real_id() {
    let lab = Lab::with_repository();
    lab.cell(&format!("{HARMFUL} >{LIST}")).ok();
    let id = only_id(&lab);
    lab.hotcell(&["quarantine", "drop", &id]).refused("--yes");
    lab.hotcell(&["quarantine", "drop", "../home", "--yes"]).refused("has no entry");
    lab.hotcell(&["quarantine", "drop", &id, "--yes"]).ok();
    assert_eq!(entries(&lab), []);
}

#[test]
fn a_terminal_is_asked_about_each_entry() {
    let lab = Lab::with_repository();
    lab.cell(&format!("git init -q n && {HARMFUL} | tee {LIST} >n/{LIST}")).ok();
    let listed = entries(&lab);
    let (first, second) = (&listed[0], &listed[1]);
    let restore =
        format!("{} quarantine restore {} {}", hotcell_binary().display(), first.0, second.0);
    let mut screen = Screen::open(&lab, &format!("{restore}; echo status $?"));
    for keys in ["n\n", "y\n"] {
        screen.await_text("[y/N]");
        screen.press(keys);
    }
    screen.await_text("status 1");
    assert!(!lab.exists(&first.1) && lab.exists(&second.1));
    assert_eq!(only_id(&lab), first.0);
}

#[test]
fn a_restore_overwrites_nothing_and_follows_no_symlink() {
    let lab = Lab::new();
    store_old_entry(&lab, "0a", "d/.envrc", "work\n", false);
    let restore = ["quarantine", "restore", &only_id(&lab), "--yes"];
    lab.write("d/.envrc", "mine\n");
    lab.hotcell(&restore).refused("something else has that name");
    assert_eq!(lab.read("d/.envrc"), "mine\n");

    lab.host("rm -r d && mkdir ~/outside && ln -s ~/outside d").ok();
    lab.hotcell(&restore).refused("symlink");
    assert_eq!(lab.host("ls -A ~/outside && rm d").ok(), "");
    lab.hotcell(&restore).ok();
    assert_eq!(lab.read("d/.envrc"), "work\n");
}

#[test]
fn a_restore_during_work_stays_and_is_protected() {
    let lab = Lab::new();
    store_old_entry(&lab, "0a", ".envrc", "1\n", false);
    store_old_entry(&lab, "0b", ".vscode/tasks.json", "2\n", false);
    let mut mcp = Mcp::start(&lab);
    mcp.background("sleep 600");
    lab.hotcell(&["quarantine", "restore", "0a", "0b", "--yes"]).ok();
    assert_eq!(mcp.exec("cat .envrc .vscode/tasks.json").stdout(), "1\n2");
    mcp.exec("echo cell | tee .envrc .vscode/tasks.json").stdout();
    mcp.finish().ok();
    assert_eq!(lab.read(".envrc") + &lab.read(".vscode/tasks.json"), "1\n2\n");
    lab.assert_waiting(&["change .envrc", "change .vscode/tasks.json"]);
}

#[test]
fn a_restored_git_config_takes_the_place_of_the_harmless_one() {
    let lab = Lab::new();
    lab.host("git init -q n").ok();
    let config = lab.read("n/.git/config") + "[alias]\nst = status\n";
    store_old_entry(&lab, "0a", "n/.git/config", &config, true);
    let mut mcp = Mcp::start(&lab);
    mcp.background("sleep 600");
    lab.hotcell(&["quarantine", "restore", &only_id(&lab), "--yes"])
        .says("version that was there")
        .ok();
    mcp.exec("git -C n st").stdout();
    mcp.finish();
    lab.host("git -C n st").ok();
    assert_eq!(entries(&lab)[0].1, "n/.git/config");
}

#[test]
fn work_cannot_change_an_entry_through_a_hard_link() {
    let lab = Lab::with_repository();
    lab.cell(&format!(r"printf 'a\t../reviewed' >twin && ln twin {LIST}")).ok();
    lab.cell("echo changed >twin").ok();
    assert!(lab.hotcell(&["quarantine", "show", &only_id(&lab)]).ok().ends_with("reviewed"));
}

#[test]
fn the_quarantine_may_be_on_another_filesystem() {
    let mut lab = Lab::with_repository();
    let device = |path: &std::path::Path| path.metadata().unwrap().dev();
    let state = tempfile::tempdir_in("/dev/shm").ok();
    let Some(state) = state.filter(|state| device(state.path()) != device(&lab.root)) else {
        return skip("/dev/shm is no second filesystem");
    };
    lab.set_env("XDG_STATE_HOME", state.path());
    lab.write("~/outside", "not to be copied\n");
    lab.host(&format!("mkdir -p d/e && echo 1 >d/e/f && ln -s ~/outside d/link && mv d {LIST}"))
        .ok();
    lab.cell("true").ok();
    assert_eq!(lab.host("find . -name '.hotcell*' -o -name MERGE_RR").ok(), "");
    let id = only_id(&lab);
    assert!(lab.hotcell(&["quarantine", "show", &id]).ok().contains("MERGE_RR/link is a symlink"));
    lab.hotcell(&["quarantine", "restore", &id, "--yes"]).ok();
    assert_eq!(lab.read(format!("{LIST}/e/f")), "1\n");
}

#[test]
fn what_cannot_be_quarantined_is_made_harmless_and_ends_the_cell() {
    let lab = Lab::with_repository();
    lab.cell("true").ok();
    lab.host("cd ~/.local/state/hotcell/workspaces/v1/* && touch quarantine").ok();
    lab.cell(&format!("{HARMFUL} >{LIST}; sleep 600")).refused("cannot move");
    assert!(!lab.exists(LIST));
    assert_eq!(lab.host("cat .git/.hotcell-*").ok(), "a\t../key\0");
}
