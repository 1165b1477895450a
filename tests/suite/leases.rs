//! Stopped means stopped. Each tree holds a lock, which shows from outside whether any of it lives.

use std::fs;
use std::path::PathBuf;

use hotcell_tests::{
    Answer, Dice, Mcp, Outcome, Process, Rig, children, eventually, memory_kib, needs_root,
    repeats, skip,
};
use rustix::process::Signal;
use serde_json::{Value, json};

/// Steps of tests/probes/tree.c that others may follow, and those that come last.
const STEPS: [&str; 7] = ["setsid", "orphan", "child", "clone", "deaf", "heir", "kill-reaper"];
const LAST_STEPS: [&str; 4] = ["stop", "stream", "stop-reaper", "thread"];

#[track_caller]
fn plant(rig: &Rig, mcp: &mut Mcp, lock: &str, branches: &str) -> Value {
    let job = mcp.background_until(&format!("exec ./tree {lock} {branches}"), "ready");
    assert!(rig.is_locked(lock), "{branches} ended by itself");
    job
}

#[track_caller]
fn assert_gone(rig: &Rig, killed: &Answer, lock: &str, what: &str) {
    assert!(killed.ok()["gone"] == true && killed["residual"] == json!([]), "{what}: {killed:#?}");
    assert!(!rig.is_locked(lock), "{what} is said to be gone, and lives");
}

fn begin_kill(mcp: &mut Mcp, job: &Value) -> u64 {
    mcp.begin("job", json!({"action": "kill", "job": job}))
}

#[test]
fn a_timeout_ends_a_sleeper_in_another_session() {
    let rig = Rig::new("");
    let line = "echo begun; exec 9>lock; flock 9; setsid sleep 90 & echo both >&2; sleep 90";
    let mut mcp = rig.mcp();
    let job = mcp.background_until(line, "both");
    assert!(rig.is_locked("lock"));
    mcp.job("renew", &job, json!({"timeout_ms": 100})).ok();
    assert_eq!(mcp.job("wait", &job, json!({}))["state"], "timed_out");
    assert!(!rig.is_locked("lock"));

    let ran = Outcome::of(&mut rig.hotcell(&["run", "--timeout", "2s", "--", "sh", "-c", line]));
    assert_eq!((ran.status, ran.stdout.as_str()), (124, "begun\n"), "{ran:#?}");
    assert!(!rig.is_locked("lock"));
}

#[test]
fn a_killed_brain_takes_the_whole_cell_with_it() {
    let rig = Rig::new("");
    let mut mcp = rig.mcp();
    plant(&rig, &mut mcp, "lock", "deaf+setsid+orphan deaf+stop");
    let [monitor, hands] = mcp.monitor_and_hands();
    mcp.process.signal(Signal::KILL);
    let lives = |pid| {
        fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
    };
    eventually("the monitor and the hands are gone", || !lives(monitor) && !lives(hands));
    assert!(!rig.is_locked("lock"));
}

#[test]
fn every_stubborn_tree_is_confirmed_gone_and_its_neighbour_lives() {
    let trees = [
        "setsid",
        "orphan+setsid+orphan",
        "deaf+child+child",
        "deaf+stop",
        "deaf+stream",
        "deaf+thread",
        "deaf+clone+orphan",
        "heir heir+setsid",
        "deaf+stop-reaper",
        "kill-reaper deaf+orphan deaf+stream",
    ];
    for rig in Rig::each("") {
        let mut mcp = rig.mcp();
        let neighbour = plant(&rig, &mut mcp, "neighbour", "setsid+orphan");
        let lock = |index: usize| format!("lock{index}");
        let jobs: Vec<_> =
            (0..trees.len()).map(|at| plant(&rig, &mut mcp, &lock(at), trees[at])).collect();
        let kills: Vec<_> = jobs.iter().map(|job| begin_kill(&mut mcp, job)).collect();
        for (at, kill) in kills.into_iter().enumerate() {
            assert_gone(&rig, &mcp.answer(kill), &lock(at), trees[at]);
        }
        assert_eq!(mcp.job("read", &neighbour, json!({}))["state"], "running");
        assert!(rig.is_locked("neighbour"));
    }
}

#[test]
fn a_process_that_keeps_forking_and_exiting_is_caught_in_flight() {
    for rig in Rig::each("") {
        let mut mcp = rig.mcp();
        for tree in ["deaf+hop deaf+hop", "kill-reaper deaf+hop"] {
            let job = plant(&rig, &mut mcp, "lock", tree);
            let killed = mcp.job("kill", &job, json!({}));
            assert_gone(&rig, &killed, "lock", tree);
            assert!(!killed.text.contains("tired"), "{tree} was caught only at rest");
        }
    }
}

#[test]
fn term_comes_before_kill_and_reaches_a_stopped_process() {
    let rig = Rig::new("");
    let mut mcp = rig.mcp();
    let job = plant(&rig, &mut mcp, "lock", "polite+setsid+orphan polite+stop");
    let killed = mcp.job("kill", &job, json!({}));
    assert_gone(&rig, &killed, "lock", "a polite tree");
    assert_eq!(killed["stdout"], "farewell\nfarewell\n");
    assert_eq!(killed["signal"], Signal::TERM.as_raw());
}

#[test]
fn a_command_that_kills_its_reaper_is_over_only_when_its_tree_is() {
    for rig in Rig::each("") {
        let mut mcp = rig.mcp();
        let tree = "./tree lock deaf+orphan deaf+stream deaf+child+child";
        let ended = mcp.exec(&format!("read < <({tree}); kill -9 $PPID; sleep 600"));
        assert!(ended["state"] == "killed" && ended["left_running"] == false, "{ended:#?}");
        assert!(!rig.is_locked("lock"));
        assert_eq!(mcp.exec("kill -STOP $PPID; echo reported").stdout(), "reported");
    }
}

#[test]
fn signalling_everything_ends_the_jobs_and_spares_the_cell() {
    for rig in Rig::each("") {
        let mut mcp = rig.mcp();
        mcp.exec("echo kept >/tmp/note").stdout();
        let job = plant(&rig, &mut mcp, "lock", "deaf+setsid+orphan");
        for signal in ["STOP", "CONT", "KILL"].repeat(repeats(10)) {
            mcp.exec(&format!("kill -{signal} -1")).ok();
            assert_eq!(mcp.exec("cat /tmp/note").stdout(), "kept", "after {signal}");
        }
        assert_gone(&rig, &mcp.job("kill", &job, json!({})), "lock", "a tree after `kill -9 -1`");
    }
}

#[test]
fn killing_the_processes_that_wait_for_the_next_command_costs_no_call() {
    let rig = Rig::new("");
    let mut mcp = rig.mcp();
    // The one child of PID 1 that is not this command's reaper, and that child's own.
    let find = "until spare=$(pgrep -P 1 | grep -vx $PPID) && child=$(pgrep -P $spare) \
        2>/dev/null; do :; done";
    let kill_spare = "-KILL $spare; while [[ -e /proc/$spare ]]; do :; done";
    for order in [kill_spare, "-KILL $child", "-STOP $child", "-TERM $spare $child"] {
        mcp.exec(&format!("{find}; kill {order}")).stdout();
        assert_eq!(mcp.exec("sleep 0.1; echo alive").stdout(), "alive", "after kill {order}");
    }
}

#[test]
fn a_command_may_signal_another() {
    let rig = Rig::new("");
    let mut mcp = rig.mcp();
    let job = mcp.background_until("echo $$ >pid; echo ready; exec sleep 600", "ready");
    mcp.exec("kill -USR1 $(<pid)").stdout();
    assert_eq!(mcp.job("wait", &job, json!({}))["signal"], Signal::USR1.as_raw());
}

#[test]
fn a_command_cannot_starve_the_hands() {
    let rig = Rig::new("");
    let mut mcp = rig.mcp();
    let ways = ["renice -n 19 -p", "chrt --idle -p 0", "taskset -p -c $cpu", "ionice -c 3 -p"];
    let cpu = "cpu=$(cut -d ' ' -f 39 /proc/self/stat)";
    for way in ways {
        mcp.exec(&format!("{cpu}; {way} $$")).stdout();
        let on_hands = mcp.exec(&format!("{cpu}; ! {way} 1 && ! {way} $PPID"));
        assert!(on_hands["exit_code"] == 0, "{way}: {on_hands:#?}");
    }
    mcp.exec("prlimit --nofile=64 true && ! prlimit --nofile=8 --pid 1").stdout();
}

/// A version 1 freezer beneath our own. Even KILL waits for what is frozen in it.
struct Freezer(PathBuf);

impl Freezer {
    fn new() -> Option<Self> {
        let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
        let own = memberships.lines().find_map(|line| line.split_once(":freezer:"))?.1;
        let folder = format!("/sys/fs/cgroup/freezer{own}/hotcell-test-{}", std::process::id());
        fs::create_dir(&folder).ok().map(|()| Self(folder.into()))
    }

    fn freeze(&self, pid: u32) {
        fs::write(self.0.join("cgroup.procs"), pid.to_string()).unwrap();
        let state = self.0.join("freezer.state");
        fs::write(&state, "FROZEN").unwrap();
        eventually("it is frozen", || fs::read_to_string(&state).unwrap() == "FROZEN\n");
    }
}

impl Drop for Freezer {
    fn drop(&mut self) {
        let _ = fs::write(self.0.join("freezer.state"), "THAWED");
        for pid in fs::read_to_string(self.0.join("cgroup.procs")).unwrap_or_default().lines() {
            let _ = fs::write(self.0.join("../cgroup.procs"), pid);
        }
        eventually("the freezer is removed", || fs::remove_dir(&self.0).is_ok());
    }
}

#[test]
fn a_process_that_outlasts_kill_is_named_and_not_called_gone() {
    if !needs_root("only root can make a process outlast KILL") {
        return;
    }
    let rig = Rig::new("");
    let mut mcp = rig.mcp();
    let Some(freezer) = Freezer::new() else { return skip("there is no version 1 freezer") };
    let job = plant(&rig, &mut mcp, "lock", "setsid");
    let [_, hands] = mcp.monitor_and_hands();
    let commands = children(hands).into_iter().flat_map(children);
    freezer.freeze(commands.flat_map(children).next().expect("the tree's branch"));

    let killed = mcp.job("kill", &job, json!({"wait_ms": 90_000}));
    assert!(killed["gone"] == false && killed["left_running"] == true, "{killed:#?}");
    assert_eq!(killed["residual"].as_array().map(Vec::len), Some(1), "{killed:#?}");
    let survivor = &killed["residual"][0];
    assert_eq!(survivor["name"], "tree");
    assert_eq!(mcp.exec(&format!("cat /proc/{}/comm", survivor["pid"])).stdout(), "tree");
    assert!(rig.is_locked("lock"));
    drop(freezer);
    eventually("the KILL that waited has ended it", || !rig.is_locked("lock"));
}

fn random_branch(dice: &mut Dice) -> String {
    let mut steps: Vec<_> = (0..=dice.below(3)).map(|_| dice.pick(&STEPS)).collect();
    match dice.below(300) {
        // Rare, because each one takes a whole processor.
        0 => steps.push("hop"),
        1..150 => steps.push(dice.pick(&LAST_STEPS)),
        _ => {}
    }
    steps.join("+")
}

#[test]
fn a_thousand_random_trees_leave_no_survivor() {
    let rigs: Vec<Rig> = Rig::each("").collect();
    let mut dice = Dice(1);
    for rig in &rigs {
        let mut mcp = rig.mcp();
        for _ in 0..10 / rigs.len() {
            // Side by side, since most of them sit out the grace after TERM.
            let mut rounds = Vec::new();
            for round in 0..repeats(100) {
                let lock = format!("lock{round}");
                let tree: Vec<_> = (0..=dice.below(3)).map(|_| random_branch(&mut dice)).collect();
                let tree = tree.join(" ");
                let job = match dice.below(4) {
                    // Killed while it is still growing.
                    0 => {
                        rig.write(&lock, "");
                        mcp.background(&format!("exec ./tree {lock} {tree}"))
                    }
                    _ => plant(rig, &mut mcp, &lock, &tree),
                };
                rounds.push((begin_kill(&mut mcp, &job), lock, tree));
            }
            // In the order of the answers, so that a survivor has no time to die unseen.
            while !rounds.is_empty() {
                let reply = mcp.receive(|reply| rounds.iter().any(|round| reply["id"] == round.0));
                let at = rounds.iter().position(|round| reply["id"] == round.0).unwrap();
                let (_, lock, tree) = rounds.swap_remove(at);
                assert_eq!(reply["result"]["structuredContent"]["gone"], true, "{tree}: {reply}");
                assert!(!rig.is_locked(&lock), "{tree} is said to be gone, and lives");
            }
        }
        assert_eq!(mcp.exec("pgrep -c -x tree || true").stdout(), "0");
    }
}

/// Descriptors, and private memory in KiB.
fn holdings(pid: u32) -> (usize, u64) {
    // Where the folder cannot be listed, its size is the count, from Linux 6.2.
    let folder = format!("/proc/{pid}/fd");
    let counted = || fs::metadata(&folder).unwrap().len() as usize;
    let descriptors = fs::read_dir(&folder).map_or_else(|_| counted(), Iterator::count);
    (descriptors, memory_kib(pid, "RssAnon"))
}

#[test]
fn ten_thousand_commands_leave_nothing_behind() {
    let rig = Rig::new("");
    let mut mcp = rig.mcp();
    let kinds = [
        json!({"command": "echo out; echo err >&2"}),
        json!({"command": "read line; exit 3", "stdin": "in\n"}),
        json!({"command": "echo shown", "tty": true}),
        json!({"command": ": & exit"}),
        json!({"command": ":", "cwd": "missing"}),
    ];
    // Asked now, since the brain of a long run has a second child, which tends the record.
    mcp.exec("true").stdout();
    let [_, hands] = mcp.monitor_and_hands();
    let run = |mcp: &mut Mcp, count: usize| {
        for _ in 0..count / kinds.len() {
            let calls = kinds.clone().map(|arguments| mcp.begin("exec", arguments));
            let answers = calls.map(|call| mcp.answer(call));
            let codes = answers.each_ref().map(|answer| answer["exit_code"].as_u64());
            assert_eq!(codes, [Some(0), Some(3), Some(0), Some(0), None]);
            // A job whose end nobody saw is remembered for longer.
            if answers[3]["left_running"] == true {
                mcp.job("kill", &answers[3]["job"], json!({})).ok();
            }
        }
        eventually("only the spare reaper is left", || children(hands).len() == 1);
        // Its answer comes after whatever the last lease had left to do.
        mcp.job("list", &Value::Null, json!({})).ok();
        [mcp.process.id(), hands].map(holdings)
    };
    let before = run(&mut mcp, 500);
    let after = run(&mut mcp, repeats(10_000));
    println!("the brain, then the hands: {before:?} became {after:?}");
    for (before, after) in before.into_iter().zip(after) {
        assert!(after.0 <= before.0 + 8, "descriptors grew");
        assert!(after.1 <= before.1 + 512, "memory grew");
    }
}

#[test]
fn hands_that_are_short_of_descriptors_refuse_jobs_and_can_still_end_them() {
    let rig = Rig::new("");
    let mut command = rig.command("bash");
    command.args(["-c", "ulimit -n 256; exec \"$0\" mcp"]).arg(hotcell_tests::hotcell_binary());
    command.stdin(std::process::Stdio::piped()).stdout(std::process::Stdio::piped());
    let mut mcp = Mcp::over(Process::spawn(&mut command)).shake_hands();
    let job = plant(&rig, &mut mcp, "lock", "kill-reaper deaf+orphan");
    let sleeper = json!({"command": "exec sleep 600", "background": true});
    let refusal = (0..100).map(|_| mcp.call("exec", sleeper.clone())).find(|start| start.is_error);
    refusal.expect("a refusal").refused("ulimit -Hn");
    assert_gone(&rig, &mcp.job("kill", &job, json!({})), "lock", "a tree in a full cell");
    assert_eq!(mcp.exec("echo room").stdout(), "room");
}
