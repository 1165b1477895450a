//! Cells that are stopped for a while: by Ctrl-Z, or all at once as in a suspend.

use std::fs;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use hotcell_tests::{
    Lab, Lasting, Mcp, Screen, children, eventually, hotcell_binary, on_every_backend,
};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

on_every_backend!(ctrl_z_stops_a_pipeline_and_fg_and_bg_continue_it);

const PROMPT: &str = "prompt> ";

/// An interactive shell with job control, at its prompt.
fn shell(lab: &Lab) -> Screen {
    let mut screen = Screen::open(lab, &format!("PS1='{PROMPT}' exec bash --norc -ib"));
    screen.await_text(PROMPT);
    screen
}

fn suspend(screen: &mut Screen) {
    screen.press("\x1a");
    screen.await_text("Stopped");
    screen.await_text(PROMPT);
}

/// `pid` and all beneath it, parents first.
fn tree(pid: u32) -> Vec<u32> {
    [pid].into_iter().chain(children(pid).into_iter().flat_map(tree)).collect()
}

fn signal<'a>(pids: impl IntoIterator<Item = &'a u32>, signal: Signal) {
    for &pid in pids {
        let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), signal);
    }
}

/// The state of each process beneath `top` that has this name.
fn states(top: u32, name: &str) -> String {
    let state = |pid| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        stat.split_once(&format!("({name}) "))?.1.chars().next()
    };
    tree(top).into_iter().filter_map(state).collect()
}

fn ctrl_z_stops_a_pipeline_and_fg_and_bg_continue_it(lab: Lab) {
    lab.write(
        "job",
        "while sleep 0.05; do echo tick >&2; done & read word; kill $!; echo got $word",
    );
    let mut screen = shell(&lab);
    screen.press("$HOTCELL run -- bash job | tail -n 1\r");
    screen.await_text("tick");
    for verb in ["fg", "bg"] {
        suspend(&mut screen);
        screen.press(&format!("{verb}\r"));
        screen.await_text("tail -n 1");
        (0..5).for_each(|_| drop(screen.await_text("tick")));
    }
    screen.press("fg\r");
    screen.await_text("tail -n 1");
    screen.press("one\r");
    screen.await_text("got one");
    screen.await_text(PROMPT);
}

#[test]
fn a_command_with_the_keys_stops_and_goes_on_like_any_job() {
    let lab = Lasting::up(Lab::new());
    lab.write("job", "echo ready; while read word; do echo got $word; done; exit 3");
    for command in ["$HOTCELL run -- bash job", "$HOTCELL exec -- bash job", "sh script"] {
        lab.write("script", "$HOTCELL run -- bash job; exit $?");
        let mut screen = shell(&lab);
        screen.press(&format!("{command}\r"));
        screen.await_text("ready");
        suspend(&mut screen);
        screen.press("echo status=$?; bg\r");
        screen.await_text("status=148");
        screen.press("echo for the $((1 + 1))nd shell\r");
        screen.await_text("for the 2nd shell");
        screen.press("fg; echo status=$?\r");
        screen.await_text(&format!("{command}\r\n"));
        eventually("the command has the keys again", || !screen.is_cooked());
        screen.press("one\r");
        screen.await_text("got one");
        screen.press("\x04");
        screen.await_text("status=3");
    }
}

#[test]
fn vim_gives_the_screen_back_and_a_program_that_ignores_ctrl_z_goes_on() {
    let lab = Lab::new();
    if !lab.needs(&["vim"]) {
        return;
    }
    lab.write("notes", "first words\n");
    let mut screen = shell(&lab);
    screen.press("$HOTCELL run -- vim -u NONE notes\r");
    screen.await_text("first words");
    screen.press("\x1a");
    screen.await_text("\x1b[?1049l");
    screen.await_text("Stopped");
    screen.press("fg\r");
    screen.await_text("first words");
    screen.press("osecond\x1b:wq\r");
    screen.await_text(PROMPT);
    assert_eq!(lab.read("notes"), "first words\nsecond\n");

    lab.write("job", "trap '' TSTP; echo ready; read word; echo got $word");
    screen.press("$HOTCELL run -- bash job\r");
    screen.await_text("ready");
    screen.press("\x1aone\r");
    assert!(!screen.await_text("got one").contains("Stopped"));
}

#[test]
fn no_work_runs_or_outlives_its_lease_while_the_brain_is_stopped() {
    let lab = Lab::new();
    lab.write(".env", "KEY=first\n");
    lab.write("job", "setsid sleep 600 & echo ready >&2; read; cat .env; echo done");
    let mut screen = shell(&lab);
    let top = screen.process.id();
    screen.press("$HOTCELL run -- bash job 2>&1 | cat\r");
    screen.await_text("ready");
    eventually("the daemon runs", || states(top, "sleep") == "S");
    suspend(&mut screen);
    assert_eq!(states(top, "sleep"), "T");
    lab.host("echo KEY=second >new && mv new .env").ok();
    screen.press("fg\r");
    screen.await_text("| cat");
    screen.press("\r");
    assert!(!screen.await_text("done").contains("second"));
    screen.await_text(PROMPT);

    for (options, end) in [("--timeout 5s", "true"), ("", "kill -9 %%"), ("", "kill %%")] {
        screen.press(&format!("$HOTCELL run {options} -- bash job\r"));
        screen.await_text("ready");
        suspend(&mut screen);
        screen.press(&format!("{end}\r"));
        eventually("the work is gone", || states(top, "bash").len() == 1);
    }
}

/// A server with a job, and a file in `/tmp`.
fn at_work(lab: &Lab) -> (Mcp, Value) {
    // In a group of its own, which has a parent to continue it and so may stop on TSTP.
    let mut mcp = Mcp::spawn(lab.command(hotcell_binary()).arg("mcp").process_group(0));
    mcp.exec("echo kept >/tmp/file").stdout();
    let job = mcp.background("read word; echo got $word");
    (mcp, job)
}

/// The cases share one wait, which is longer than the heartbeat's limit.
#[test]
fn a_cell_that_is_stopped_for_40_seconds_goes_on() {
    let labs = [(); 5].map(|()| Lab::new());
    let [with_brain, without_brain, by_ctrl_z, only_hands, only_brain] =
        labs.each_ref().map(at_work);
    let docker = Lab::on_engine("docker").map(|lab| (at_work(&lab), lab));
    let tell_engine = |verb: &str| {
        for (_, lab) in docker.iter() {
            lab.host(&format!("docker {verb} {}", lab.launched("docker")[0])).ok();
        }
    };
    let stopped = [
        tree(with_brain.0.process.id()),
        tree(without_brain.0.monitor_and_hands()[0]),
        vec![only_hands.0.monitor_and_hands()[1], only_brain.0.process.id()],
    ]
    .concat();
    signal(&stopped, Signal::STOP);
    by_ctrl_z.0.process.signal(Signal::TSTP);
    tell_engine("pause");
    std::thread::sleep(Duration::from_secs(40));
    tell_engine("unpause");
    let brain = by_ctrl_z.0.process.id();
    let while_stopped = states(brain, "hotcell") + &states(brain, "bash");
    // Hands that a brain has ended are not to be signalled by their number.
    let living = [&with_brain, &without_brain, &by_ctrl_z, &only_brain];
    let living = living.map(|(mcp, _)| tree(mcp.process.id())).concat();
    signal(stopped.iter().rev().filter(|pid| living.contains(pid)), Signal::CONT);
    by_ctrl_z.0.process.signal(Signal::CONT);
    assert_eq!(while_stopped, "TT");

    let (in_docker, _lab) = docker.unzip();
    for (mut mcp, job) in [with_brain, without_brain, by_ctrl_z].into_iter().chain(in_docker) {
        let answer = mcp.job("write", &job, json!({"input": "on\n", "wait_ms": 90_000}));
        assert_eq!(answer.stdout(), "got on");
        assert_eq!(mcp.exec("cat /tmp/file").stdout(), "kept");
        mcp.finish().ok();
    }
    for (mut mcp, job) in [only_hands, only_brain] {
        assert_eq!(mcp.job("wait", &job, json!({}))["state"], "lost");
    }
}
