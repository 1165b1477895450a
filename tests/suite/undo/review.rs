//! `hotcell review`, in tmux.

use std::path::PathBuf;

use hotcell_tests::{Lab, Mcp, eventually, hotcell_binary};
use serde_json::json;

/// A server of its own, with `hotcell review` in its only pane.
struct Tmux<'a> {
    lab: &'a Lab,
    socket: PathBuf,
}

impl<'a> Tmux<'a> {
    fn review(lab: &'a Lab, columns: &str, rows: &str) -> Self {
        let tmux = Self { lab, socket: lab.path("~/tmux") };
        let line = format!("{:?} review; echo \"status $?\"; read x", hotcell_binary());
        tmux.run(&["new-session", "-d", "-x", columns, "-y", rows, &line]);
        tmux
    }

    fn run(&self, args: &[&str]) -> String {
        let mut tmux = self.lab.command("tmux");
        tmux.args(["-u", "-f", "/dev/null", "-S"]).arg(&self.socket).args(args);
        String::from_utf8(tmux.output().unwrap().stdout).unwrap()
    }

    /// Presses `keys`, and returns the screen once it has `text`.
    #[track_caller]
    fn after(&self, keys: &[&str], text: &str) -> String {
        keys.iter().for_each(|key| _ = self.run(&["send-keys", key]));
        let mut last = String::new();
        eventually(&format!("the screen has {text:?}"), || {
            let screen = self.run(&["capture-pane", "-p"]);
            let is_still = screen == last;
            if !is_still {
                println!("{screen}");
            }
            last = screen;
            is_still && last.contains(text)
        });
        last
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        self.run(&["kill-server"]);
    }
}

#[test]
fn a_person_reads_a_nights_work_and_undoes_a_file_and_a_call() {
    let lab = Lab::with_repository();
    if !lab.needs(&["tmux"]) {
        return;
    }
    lab.write("notes", "my notes\n");
    let mut mcp = Mcp::start(&lab);
    mcp.call("write_file", json!({"path": "good", "content": "fine\n"})).ok();
    mcp.exec("grep absent README");
    mcp.exec("rm notes; printf 'odd\\033]0;title\\a\\n' >README").stdout();
    mcp.finish();

    let tmux = Tmux::review(&lab, "120", "30");
    let screen = tmux.after(&[], "3 calls, 2 with changes, 1 failed");
    let place = |text| screen.find(text).unwrap_or_else(|| panic!("no {text}"));
    assert!(place("write_file") < place("exec `rm notes") && !screen.contains("grep"));
    assert!(
        ["M README", "A good", "D notes", "-my notes", "+odd\\u{1b}]0;title"]
            .iter()
            .all(|it| screen.contains(it))
    );
    let column = |text| screen.lines().find_map(|line| line.find(text));
    assert_eq!(column("write_file"), column("CALL"));
    assert!(tmux.after(&["a"], "grep absent").contains("exit 1"));

    let screen = tmux.after(&["a", "Down", "Down", "Right", "Right"], "u undo file");
    assert!(!screen.contains("+fine"));
    tmux.after(&["u"], "bring back notes");
    tmux.after(&["n"], "-my notes");
    assert!(!lab.exists("notes"));
    tmux.after(&["u"], "y yes");
    tmux.after(&["y"], "Undid change");
    assert!(lab.read("notes") == "my notes\n" && lab.read("README").starts_with("odd"));

    tmux.after(&["Up", "u"], "delete good");
    tmux.after(&["y"], "undone");
    assert!(!lab.exists("good"));
    assert!(!tmux.after(&["q"], "status 0").contains("README"));
}

#[test]
fn a_conflict_and_a_file_in_use_are_shown_on_a_small_screen() {
    let lab = Lab::new();
    if !lab.needs(&["tmux"]) {
        return;
    }
    lab.write("log", "old\n");
    let mut mcp = Mcp::start(&lab);
    mcp.exec("echo agent >both").stdout();
    lab.write("both", "person\n");
    mcp.background_until("exec 3>>log; echo up; read", "up");
    mcp.exec(": >log").stdout();

    let tmux = Tmux::review(&lab, "70", "16");
    tmux.after(&[], "u undo call");
    tmux.after(&["Down", "u"], "cannot be merged: both");
    tmux.after(&["y", "n", "Down", "u"], "log is open for writing");
    tmux.after(&["e"], "y yes");
    tmux.after(&["y"], "Undid change");
    assert_eq!([lab.read("both"), lab.read("log")], ["person\n", "old\n"]);
    tmux.run(&["resize-window", "-x", "10", "-y", "2"]);
    tmux.after(&["Up", "Right", "Space", "q"], "status 0");
}

#[test]
fn without_a_terminal_review_names_the_commands_that_print_the_same() {
    Lab::new().hotcell(&["review"]).refused("hotcell diff");
}
