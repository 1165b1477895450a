//! Lasting cells: their life, `exec`, and several agents on one.

mod footing;

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};

use hotcell_tests::{Lab, Lasting, Mcp, Process, Screen, eventually};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

/// Starts a bash line with `exec`, and waits for its first line.
fn begin(lab: &Lasting, line: &str) -> Process {
    let mut exec = lab.start(&["exec", "--", "bash", "-c", line]);
    let mut first = String::new();
    BufReader::with_capacity(1, exec.stdout.as_mut().unwrap()).read_line(&mut first).unwrap();
    assert_eq!(first, "ready\n");
    exec
}

fn kill_brain(lab: &Lasting) {
    let brain = Pid::from_raw(lab.status()["pid"].as_i64().unwrap() as i32).unwrap();
    kill_process(brain, Signal::KILL).unwrap();
    eventually("the cell is no longer listed", || lab.names().is_empty());
}

/// What the registry and the socket folder hold, but for the registry's own lock.
fn traces(lab: &Lab) -> String {
    lab.host("cd ~/.local/state/hotcell && find cells run ! -type d ! -name .lock | sort").ok()
}

#[test]
fn a_cell_lasts_from_up_to_down() {
    let lab = Lasting::up(Lab::new());
    lab.exec("echo kept >/tmp/note").ok();
    assert_eq!(lab.hotcell(&["up"]).says("up already").ok(), "project");
    assert_eq!(lab.exec("cat /tmp/note").ok(), "kept");
    lab.call(
        "exec",
        json!({"command": "setsid flock held sleep 600 & sleep 600", "background": true}),
    );
    eventually("the job holds its lock", || lab.host("flock -n held true").status == 1);
    assert!(lab.hotcell(&["ls"]).ok().contains("project  lasting  running"));

    assert_eq!(lab.hotcell(&["down"]).ok(), "project is down, and all its processes are gone");
    lab.host("flock -n held true").ok();
    assert_eq!((lab.hotcell(&["ls"]).ok(), traces(&lab)), ("no cells".into(), String::new()));
    lab.exec("true").refused("has no cell\nStart one with `hotcell up`");
}

#[test]
fn status_names_the_policy_the_walls_and_the_jobs() {
    let lab = Lab::new();
    lab.policy("limits = { memory = '300M', pids = 200, idle = '90m' }");
    let lab = Lasting::up(lab);
    lab.call("exec", json!({"command": "sleep 600 # \u{1b}[2J", "background": true}));
    lab.exec("exit 3");
    let (status, text) = (lab.status(), lab.hotcell(&["status"]).ok());
    let digest = lab.hotcell(&["policy", "show", "--json"]).json()["digest"].clone();
    assert_eq!(status["policy"], json!({"digest": digest, "revision": 1}));
    assert_eq!(status["jobs"][0]["usage"]["tasks"], status["usage"]["tasks"]);
    assert!(status["usage"]["memory_bytes"].as_u64().unwrap() > 0, "{status}");
    let by = |limit: &str| status["enforcement"]["limits"][limit].as_str().unwrap();
    for words in [
        format!("{}, revision 1", digest.as_str().unwrap()),
        format!("ABI {}", status["enforcement"]["landlock_abi"].as_u64().unwrap()),
        format!("of 300MiB ({})", by("memory")),
        format!("of 200 ({})", by("pids")),
        "stops after 90m".into(),
        r"sleep 600 # \u{1b}[2J".into(),
        "exited 3".into(),
    ] {
        assert!(text.contains(&words), "{words:?} is not in\n{text}");
    }
}

#[test]
fn the_brain_is_detached() {
    let lab = Lasting(Lab::new());
    let binary = hotcell_tests::hotcell_binary();
    lab.write("own.toml", "env.set.FROM = 'a relative policy'");
    lab.host(&format!("{} up --policy own.toml 7>leaked", binary.display())).ok();
    assert_eq!(lab.exec("echo $FROM").ok(), "a relative policy");
    let pid = &lab.status()["pid"];
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let session = stat.rsplit_once(") ").unwrap().1.split(' ').nth(3).unwrap();
    assert_eq!(session, pid.to_string());
    assert_eq!(lab.host(&format!("readlink /proc/{pid}/cwd")).ok(), "/");
    let open = lab.host(&format!("ls -l /proc/{pid}/fd")).stdout;
    assert!(open.contains("project.json") && !open.contains("leaked"), "{open}");
}

#[test]
fn up_gives_the_reason_when_the_cell_cannot_start() {
    let lab = Lasting(Lab::new());
    lab.write("hotcell.toml", "env.pass = ['TOKEN']");
    lab.hotcell(&["up"]).refused("not trusted");
    assert_eq!(traces(&lab), "");
    for name in ["", "../x", "a b", ".lock", &"x".repeat(65)] {
        lab.hotcell(&["up", "--cell", name]).refused("a cell's name is");
    }
    lab.hotcell(&["trust", "--yes"]).ok();
    assert_eq!(lab.hotcell(&["up", "--cell", "v1.2"]).ok(), "v1.2");
}

#[test]
fn racing_ups_give_one_cell() {
    for args in [&["up"][..], &["up", "--cell", "project"]] {
        let lab = Lasting(Lab::new());
        lab.policy("hooks.start = ['echo once >>starts']");
        for up in [(); 5].map(|()| lab.start(args)) {
            assert_eq!(up.finish().ok(), "project");
        }
        assert_eq!((lab.names(), lab.read("starts")), (vec!["project".into()], "once\n".into()));
    }
}

#[test]
fn without_a_name_only_a_single_cell_will_do() {
    let lab = Lasting::up(Lab::new());
    lab.hotcell(&["up", "--cell", "second"]).ok();
    lab.exec("true").refused("several cells").says("project (lasting").says("second (lasting");
    lab.hotcell(&["up"]).refused("several cells");
    lab.hotcell(&["status", "--cell", "third"]).refused("no cell is called third").says("second");
    assert_eq!(lab.hotcell(&["down", "--cell", "second", "--json"]).json()["gone"], true);
    lab.exec("true").ok();
}

#[test]
fn options_that_contradict_a_cell_are_refused() {
    let lab = Lasting::up(Lab::new());
    lab.host("git init -q ../other && mkdir ../plain").ok();
    let call = |folder: &str, options: &[&str]| {
        let mut command = lab.command(hotcell_tests::hotcell_binary());
        command
            .args(["call", "--cell", "project"])
            .args(options)
            .args(["job", r#"{"action":"list"}"#]);
        hotcell_tests::Outcome::of(command.current_dir(lab.path(folder)))
    };
    call(".", &["--workspace", "../other"]).refused("the cell project works on");
    call("../other", &[]).refused("the cell project works on");
    call(".", &["--policy", "readonly"]).refused("another policy");
    lab.hotcell(&["status", "--cell", "project", "--workspace", "../other"]).refused("works on");
    call("../other", &["--workspace", "../project", "--policy", "default"]).ok();
    call("../plain", &[]).ok();
}

#[test]
fn exec_behaves_like_the_command() {
    let lab = Lab::new();
    lab.policy("env = { pass = ['MINE', 'FIXED'], set = { FIXED = 'policy' } }");
    let mut lab = Lasting::up(lab);
    for name in ["MINE", "FIXED", "SECRET"] {
        lab.0.set_env(name, "shell");
    }
    let both = lab.exec("echo $MINE $FIXED ${SECRET-unset}; echo err >&2; exit 7");
    assert_eq!((both.status, &*both.stdout, &*both.stderr), (7, "shell policy unset\n", "err\n"));
    lab.write("sub/text", "");
    let placed = lab.hotcell(&["exec", "--cwd", "sub", "--env", "A=b", "sh", "-c", "echo $A *"]);
    assert_eq!(placed.ok(), "b text");
    assert_eq!(lab.exec("kill -TERM $$").status, 143);
    assert_eq!(lab.hotcell(&["exec", "--timeout", "50ms", "sleep", "600"]).status, 124);
    assert_eq!(lab.hotcell(&["exec", "sub/text"]).status, 126);
    assert_eq!(lab.hotcell(&["exec", "no-such-program"]).status, 127);
    lab.exec("sleep 600 &").says("left running was ended").ok();
}

#[test]
fn exec_drops_nothing_in_either_direction() {
    let lab = Lasting::up(Lab::new());
    let binary = hotcell_tests::hotcell_binary();
    let binary = binary.display();
    lab.host(&format!("head -c 40M /dev/urandom >big; {binary} exec cat <big | cmp - big")).ok();
    let cut = lab.host(&format!("{binary} exec yes | head -1; echo ${{PIPESTATUS[0]}}"));
    assert_eq!(cut.ok(), "y\n141");
}

#[test]
fn a_signal_overtakes_input_that_the_command_does_not_read() {
    let lab = Lasting::up(Lab::new());
    let mut exec = begin(&lab, "trap 'exit 9' TERM; echo ready; while :; do sleep .05; done");
    let input = exec.stdin.as_mut().unwrap();
    rustix::io::ioctl_fionbio(&*input, true).unwrap();
    let mut sent = 0;
    eventually("more was sent than the hands take", || {
        sent += input.write(&[0; 64 << 10]).unwrap_or(0);
        sent > 1200 << 10
    });
    exec.signal(Signal::TERM);
    assert_eq!(exec.finish().status, 9);
}

#[test]
fn exec_has_a_terminal() {
    let lab = Lasting::up(Lab::new());
    let line = "$HOTCELL exec sh -c 'echo $TERM; stty size; read a; stty size; exec sleep 600'";
    let mut screen = Screen::open(&lab, &format!("{line}; echo status=$?"));
    screen.await_text("xterm\r\n24 80");
    screen.press("\r");
    screen.await_text("24 80");
    screen.press("\x03");
    screen.await_text("status=130");
    assert!(screen.is_cooked());
}

#[test]
fn a_command_ends_with_its_client_and_can_be_killed_while_unread() {
    let lab = Lasting::up(Lab::new());
    let doomed = begin(&lab, "echo ready; setsid sleep 600 & sleep 600");
    let mut unread = begin(&lab, "echo ready; head -c 1G /dev/zero; touch finished");
    doomed.signal(Signal::KILL);
    lab.await_job(1, "killed");
    lab.await_job(2, "running");
    assert_eq!(lab.call("job", json!({"action": "kill", "job": 2}))["gone"], true);
    unread.stdout.as_mut().unwrap().read_to_end(&mut Vec::new()).unwrap();
    assert_eq!(unread.finish().status, 143);
    assert!(!lab.exists("finished"));
}

#[test]
fn agents_share_a_cell_and_keep_their_own_settings() {
    let lab = Lasting(Lab::new());
    lab.host("mkdir a b").ok();
    let mut a = Mcp::with_options(&lab, &["--cell", "team", "--cwd", "a", "--max-output", "200"]);
    let mut b = Mcp::with_options(&lab, &["--cell", "team", "--cwd", "b"]);
    assert_eq!(a.exec("basename $PWD | tee /tmp/shared").stdout(), "a");
    assert_eq!(b.exec("basename $PWD; cat /tmp/shared").stdout(), "b\na");
    assert_ne!(a.exec("seq 1000")["omitted_bytes"], 0);
    assert_eq!(b.exec("seq 1000")["omitted_bytes"], 0);

    let kept = a.background("sleep 600");
    let waiting =
        b.begin("exec", json!({"command": "until [ -e go ]; do sleep .05; done; echo on"}));
    lab.await_job(6, "running");
    a.begin("exec", json!({"command": "sleep 600", "wait_ms": 600_000}));
    lab.await_job(7, "running");
    a.process.signal(Signal::KILL);
    lab.await_job(7, "killed");
    lab.write("b/go", "");
    assert_eq!(b.answer(waiting).stdout(), "on");
    b.job("read", &kept, json!({})).refused("another scope");
    let mut again = Mcp::with_options(&lab, &["--cell", "team", "--cwd", "a"]);
    assert_eq!(again.job("read", &kept, json!({}))["state"], "running");
    b.finish().ok();
    assert_eq!(lab.names(), ["team"]);
}

#[test]
fn progress_and_cancellation_carry_over() {
    let lab = Lasting(Lab::new());
    let mut mcp = Mcp::with_options(&lab, &["--cell", "team"]);
    let arguments = json!({"command": "echo compiling; sleep 600", "wait_ms": 600_000});
    let params = json!({"name": "exec", "arguments": arguments, "_meta": {"progressToken": "p"}});
    let id = mcp.send("tools/call", params);
    mcp.receive(|message| message["params"]["message"] == "job 1: compiling");
    mcp.cancel(id);
    lab.await_job(1, "killed");
    assert_eq!(mcp.exec("echo on").stdout(), "on");
}

#[test]
fn an_editors_cell_is_reachable_and_down_stays_down() {
    let lab = Lasting(Lab::new());
    let mut mcp = Mcp::start(&lab);
    assert_eq!(lab.status()["kind"], "mcp");
    mcp.exec("echo agent >/tmp/note").ok();
    assert_eq!(lab.exec("cat /tmp/note").ok(), "agent");
    lab.hotcell(&["up", "--cell", "project"]).refused("belongs to a `hotcell mcp`");
    let second = Mcp::start(&lab);
    assert_eq!(lab.names(), ["project", "project-2"]);
    second.finish().ok();
    lab.hotcell(&["down"]).ok();
    mcp.exec("true").refused("`hotcell down`");
    assert_eq!(traces(&lab), "");
}

#[test]
fn a_run_that_lives_on_is_reachable() {
    let lab = Lasting(Lab::new());
    let run = lab.start(&["run", "sleep", "600"]);
    eventually("the cell is listed", || lab.names() == ["project"]);
    lab.await_job(1, "running");
    assert_eq!(lab.status()["jobs"][0]["command"], "sleep 600");
    lab.hotcell(&["attach", "1"]).refused("that started it");
    lab.hotcell(&["down"]).ok();
    assert_eq!(run.finish().status, 143);
}

#[test]
fn an_agent_restarts_a_crashed_cell_but_not_a_stopped_one() {
    let lab = Lasting(Lab::new());
    let mut mcp = Mcp::with_options(&lab, &["--cell", "team"]);
    mcp.exec("true").ok();
    kill_brain(&lab);
    mcp.exec("true").ok().notes("started afresh");
    lab.hotcell(&["down"]).ok();
    mcp.exec("true").refused("hotcell up --cell team");
    lab.hotcell(&["up", "--cell", "team"]).ok();
    assert_eq!(mcp.exec("echo on").stdout(), "on");
}

#[test]
fn the_next_start_clears_what_a_crash_left() {
    let lab = Lasting::up(Lab::new());
    let exec = begin(&lab, "flock held sh -c 'echo ready; sleep 600'");
    kill_brain(&lab);
    exec.finish().refused("its brain died");
    lab.host("flock -w 100 held true").ok();
    let left = traces(&lab);
    assert_eq!(left.lines().count(), 3, "{left}");
    lab.hotcell(&["up", "--cell", "next"]).ok();
    let now = traces(&lab);
    assert!(left.lines().all(|file| !now.contains(file)), "{now}");
}

#[test]
fn a_cell_stops_when_it_has_no_client_and_no_job() {
    let lab = Lasting(Lab::new());
    lab.policy("limits.idle = '2s'\nhooks.stop = ['echo >>stops']");
    let mut agent = Mcp::with_options(&lab, &["--cell", "attended"]);
    agent.exec("true").ok();
    let mut worker = Mcp::with_options(&lab, &["--cell", "working"]);
    worker.exec("(until [ -e go ]; do sleep .05; done) &").ok();
    worker.finish().ok();
    // This one is the clock: it starts last, and stops first.
    lab.hotcell(&["up", "--cell", "unused"]).ok();
    eventually("the unused cell stops", || lab.names() == ["attended", "working"]);
    lab.write("go", "");
    eventually("the cell whose job ended stops", || lab.names() == ["attended"]);
    agent.finish().ok();
    eventually("the cell whose client left stops", || lab.names().is_empty());
    assert_eq!(lab.read("stops"), "\n\n\n");
}
