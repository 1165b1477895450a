//! `hotcell attach`

use hotcell_tests::{Lab, Lasting, Screen};
use serde_json::json;

const ATTACH: &str = "$HOTCELL attach 1; echo status=$?";

#[test]
fn a_terminal_job_is_replayed_typed_into_resized_and_left() {
    let lab = Lasting::up(Lab::new());
    // Not bash, which can lose a signal that comes while it runs that signal's trap.
    let shell = r#"exec python3 -c '
import os, signal, threading
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
def tell_sizes():
    while signal.sigwait([signal.SIGWINCH]):
        os.write(1, b"%d %d\n" % os.get_terminal_size()[::-1])
threading.Thread(target=tell_sizes, daemon=True).start()
print("before")
while (line := input()) != "end":
    print("got " + line)
os._exit(5)'"#;
    lab.call("exec", json!({"command": shell, "tty": true, "background": true}));
    lab.call("job", json!({"action": "wait", "job": 1, "pattern": "before"}));
    let mut screen = Screen::open(&lab, ATTACH);
    screen.await_text("before");
    screen.await_text("24 80");
    screen.resize(30, 100);
    screen.await_text("30 100");
    screen.press("one\r");
    screen.await_text("got one");
    screen.press("\x1d");
    screen.await_text("status=0");
    assert!(screen.is_cooked());
    let read = lab.call("job", json!({"action": "read", "job": 1}));
    assert!(
        read["stdout"].as_str().unwrap().contains("got one"),
        "the agent still gets it: {read}"
    );

    let mut screen = Screen::open(&lab, ATTACH);
    screen.await_text("got one");
    screen.press("end\r");
    screen.await_text("status=5");
}

#[test]
fn a_job_without_a_terminal_gets_lines_and_their_end() {
    let lab = Lasting::up(Lab::new());
    let command = "echo ready; while read a; do echo got $a >&2; done; exit 4";
    lab.call("exec", json!({"command": command, "background": true}));
    let mut screen = Screen::open(&lab, ATTACH);
    screen.await_text("ready");
    screen.press("onx\x7fe\r");
    screen.await_text("got one");
    screen.press("\x1d");
    screen.await_text("status=0");
    let mut screen = Screen::open(&lab, ATTACH);
    screen.await_text("ready");
    screen.press("\x04");
    screen.await_text("status=4");
}

#[test]
fn only_recent_output_is_replayed() {
    let lab = Lasting::up(Lab::new());
    lab.call("exec", json!({"command": "seq 100000 199999"}));
    let replayed = lab.hotcell(&["attach", "1"]).ok();
    assert!(replayed.ends_with("199999") && (30_000..33_000).contains(&replayed.len()));
    assert!(replayed.lines().all(|line| line.len() == 6), "it starts with a whole line");
    lab.hotcell(&["attach", "2"]).refused("no job 2");
}
