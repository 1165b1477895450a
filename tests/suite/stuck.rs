//! A command that the kernel keeps from starting is a job like any other.

use hotcell_tests::{Lab, Lasting, eventually};
use rustix::process::Signal;
use serde_json::json;

/// A file lease makes `execve` wait, for 45 s by default. After that this program fails to start.
const HOLD_THE_PROGRAM: &str = "echo '#!/no/interpreter' >/tmp/program; chmod +x /tmp/program
exec python3 -c '
import fcntl, os, signal
signal.signal(signal.SIGIO, signal.SIG_IGN)
fcntl.fcntl(os.open(\"/tmp/program\", os.O_RDONLY), fcntl.F_SETLEASE, fcntl.F_WRLCK)
os.mkdir(\"held\")
signal.pause()'";

/// Its job 1 holds `/tmp/program`.
fn cell() -> Lasting {
    let lab = Lasting::up(Lab::new());
    let holder = lab.call("exec", json!({"command": HOLD_THE_PROGRAM, "background": true}));
    assert_eq!(holder["job"], 1, "{holder}");
    eventually("the program is held", || lab.exists("held"));
    lab
}

#[test]
fn its_deadline_ends_it() {
    assert_eq!(cell().hotcell(&["exec", "--timeout", "1s", "/tmp/program"]).status, 124);
}

#[test]
fn a_signal_reaches_it() {
    let lab = cell();
    let exec = lab.start(&["exec", "/tmp/program"]);
    lab.await_job(2, "running");
    exec.signal(Signal::TERM);
    assert_eq!(exec.finish().status, 143);
}

#[test]
fn a_late_failure_says_why() {
    let lab = cell();
    let exec = lab.start(&["exec", "/tmp/program"]);
    lab.await_job(2, "running");
    lab.call("job", json!({"action": "kill", "job": 1}));
    assert_eq!(exec.finish().says("cannot run /tmp/program").status, 127);
}
