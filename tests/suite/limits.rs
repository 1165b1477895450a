//! A runaway hurts only itself. Each test runs under every mechanism that its user can have.

mod disk;
mod seen;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use hotcell_tests::{
    Answer, Mcp, Outcome, Rig, children, eventually, hotcell_binary, is_root, repeats,
};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

const SMALL: &str = "memory = \"256MiB\"";
const TOO_BIG: &str = "python3 -c 'x=b\"x\"*(512<<20)'";

#[track_caller]
fn assert_killed_for_memory(ended: &Answer) {
    assert!(ended["limit_hit"] == "memory" && ended["exit_code"] != 0, "{ended:#?}");
    assert!(ended["state"] != "running" && ended["left_running"] == false, "{ended:#?}");
    ended.notes("memory limit of 256MiB").notes("`limits.memory`");
}

/// Runs a command whose input stays open, until it ends.
#[track_caller]
fn gorge(mcp: &mut Mcp, command: &str) -> Answer {
    mcp.call("exec", json!({"command": command, "background": true, "wait_ms": 90_000}))
}

/// Lets a glutton go, which must have met no limit.
#[track_caller]
fn assert_unharmed(mcp: &mut Mcp, job: &Value) {
    let ended = mcp.job("write", job, json!({"eof": true, "wait_ms": 90_000}));
    assert!(ended["exit_code"] == 0 && ended["limit_hit"].is_null(), "{ended:#?}");
}

#[test]
fn the_mechanism_is_named_for_each_limit() {
    let (best, fallback) = (Rig::new("cpus = 1"), Rig::watchdog("cpus = 1"));
    let root_has_version_1 = is_root() && Path::new("/sys/fs/cgroup/memory/tasks").exists();
    let expected = std::env::var("HOTCELL_MECHANISM").ok();
    let expected = expected.or(root_has_version_1.then(|| "cgroup1".to_owned()));
    for limit in ["memory", "pids", "cpus"] {
        assert_eq!(fallback.mechanism(limit), "watchdog", "{limit}");
        if let Some(expected) = &expected {
            assert_eq!(&best.mechanism(limit), expected, "{limit}");
        }
    }
}

#[test]
fn cgroups_are_found_beside_a_mount_whose_name_is_not_utf_8() {
    let rig = Rig::new("");
    if !rig.needs(&["bwrap"]) {
        return;
    }
    let has_cgroups = rig.mechanism("memory") != "watchdog";
    rig.policy("limits.enforce = \"kernel\"");
    let machine = hotcell_tests::bwrap() + r#" --dev-bind / / --tmpfs ~/"$(printf 'caf\351')""#;
    let ran = rig.host(&format!("{machine} {} run -- touch ran", hotcell_binary().display()));
    assert_eq!(rig.exists("ran"), has_cgroups, "{ran:#?}");
}

#[test]
fn enforce_kernel_refuses_the_watchdog() {
    for rig in Rig::each("") {
        let has_cgroups = rig.mechanism("memory") != "watchdog";
        rig.policy("limits.enforce = \"kernel\"");
        let ran = rig.cell("touch ran");
        assert_eq!(rig.exists("ran"), has_cgroups, "{ran:#?}");
        if !has_cgroups {
            ran.refused("no cgroup with the memory controller").says("limits.enforce");
        }
    }
}

#[test]
fn the_memory_limit_is_named_and_all_else_lives() {
    for rig in Rig::each(SMALL) {
        let mut mcp = rig.mcp();
        let neighbour = mcp.background_until("./glutton private 1 16", "full");
        for _ in 0..repeats(10) {
            assert_killed_for_memory(&mcp.exec(TOO_BIG));
            let next = mcp.exec("echo alive");
            assert!(next.stdout() == "alive" && next["limit_hit"].is_null(), "{next:#?}");
        }
        mcp.exec(&TOO_BIG.replace("512", "128")).stdout();
        assert_unharmed(&mut mcp, &neighbour);

        let ran = rig.cell(TOO_BIG);
        assert_eq!(ran.says("memory limit of 256MiB").status, 137);
    }
}

#[test]
fn the_largest_job_dies_though_another_has_the_largest_process() {
    for rig in Rig::each(SMALL) {
        let mut mcp = rig.mcp();
        let neighbour = mcp.background_until("./glutton private 1 64", "full");
        for _ in 0..repeats(5) {
            assert_killed_for_memory(&gorge(&mut mcp, "./glutton private 64 6"));
        }
        assert_unharmed(&mut mcp, &neighbour);
    }
}

#[test]
fn the_largest_job_dies_though_a_smaller_one_crossed_the_limit() {
    for rig in Rig::each(SMALL) {
        let mut mcp = rig.mcp();
        for largest in ["private 1 180", "private 30 6", "shared 1 180", "thread 1 180"] {
            let job = mcp.background_until(&format!("./glutton {largest}"), "full");
            let smaller = mcp.background_until("./glutton private 1 100", "full");
            let ended = mcp.job("wait", &job, json!({"wait_ms": 30_000}));
            println!("{largest}");
            assert_killed_for_memory(&ended);
            assert_unharmed(&mut mcp, &smaller);
        }
    }
}

#[test]
fn shared_pages_and_cached_files_are_not_held_against_a_job() {
    let forks = "import os, time\nx = b'x' * (100 << 20)\n\
        for _ in range(2): os.fork()\ntime.sleep(0.5)";
    for rig in Rig::each(SMALL) {
        rig.write("forks.py", forks);
        let line = "python3 forks.py && truncate -s 400M sparse && cat sparse | wc -c";
        let ran = rig.cell(line);
        assert_eq!((ran.ok().as_str(), ran.stderr.as_str()), ("419430400", ""));
    }
}

#[test]
fn shared_memory_counts_though_nothing_maps_it() {
    for rig in Rig::each("memory = \"64MiB\"") {
        let mut mcp = rig.mcp();
        let neighbour = mcp.background_until("./glutton private 1 8", "full");
        for runaway in ["memfd 1 200", "memfd 20 10", "segment 1 200", "segment 20 10"] {
            let ended = gorge(&mut mcp, &format!("./glutton {runaway}"));
            assert!(ended["limit_hit"] == "memory" && ended["exit_code"] != 0, "{ended:#?}");
            eventually("nothing of it is left", || {
                mcp.exec("tail -n +2 /proc/sysvipc/shm").stdout().is_empty()
            });
        }
        let beside_files = "head -c 30M /dev/zero >/dev/shm/a && ./glutton private 1 40";
        assert_eq!(gorge(&mut mcp, beside_files)["limit_hit"], "memory");
        mcp.exec("rm /dev/shm/a").stdout();
        assert_unharmed(&mut mcp, &neighbour);
    }
}

#[test]
fn shared_memory_counts_once_however_many_map_it_or_have_it_open() {
    for rig in Rig::each("memory = \"64MiB\"\ntmp = \"64MiB\"") {
        let mut mcp = rig.mcp();
        for kind in ["memfd", "segment", "file"] {
            let job = mcp.background_until(&format!("./glutton mapped-{kind} 3 44"), "full");
            // Long enough for several samples.
            assert_eq!(
                mcp.job("wait", &job, json!({"wait_ms": 700}))["state"],
                "running",
                "{kind}"
            );
            assert_unharmed(&mut mcp, &job);
            mcp.job("kill", &job, json!({})).ok();
        }
    }
}

#[test]
fn the_process_limit_is_named_and_all_else_lives() {
    for rig in Rig::each("pids = 40") {
        let mut mcp = rig.mcp();
        let neighbour = mcp.background_until("./glutton forks 5", "full");
        let within = mcp.background_until("./glutton forks 25", "full");
        assert_unharmed(&mut mcp, &within);
        mcp.job("kill", &within, json!({})).ok();

        let ended = gorge(&mut mcp, "./glutton forks 200");
        assert!(ended["limit_hit"] == "pids" && ended["exit_code"] != 0, "{ended:#?}");
        ended.notes("limit of 40 processes").notes("`limits.pids`");
        // Under a cgroup its children still fill the cell.
        assert_eq!(mcp.exec("echo alive").stdout(), "alive");
        assert_eq!(mcp.job("kill", &ended["job"], json!({}))["gone"], true);
        assert_eq!(mcp.exec("echo a | cat | cat").stdout(), "a");
        assert_unharmed(&mut mcp, &neighbour);
    }
}

#[test]
fn a_command_whose_fork_is_refused_is_told_though_another_job_filled_the_cell() {
    for rig in Rig::each("pids = 40").filter(|rig| rig.mechanism("pids") != "watchdog") {
        let mut mcp = rig.mcp();
        mcp.background_until("exec ./glutton forks 30", "full");
        // The pause lets the watchdog see the refusal first.
        let line = "./glutton forks 20 || { read -t 0.3; exit 1; }";
        assert_eq!(gorge(&mut mcp, line)["limit_hit"], "pids");
    }
}

#[test]
fn a_bounded_fork_bomb_is_ended() {
    // Ten levels, so 2,046 processes at most.
    let bomb = "b() { (($1)) && { b $(($1 - 1)) & b $(($1 - 1)) & }; read -u 8; }; \
        trap '' TERM; exec 8<&0 9>lock 2>/dev/null; flock 9; b 10";
    for rig in Rig::each("pids = 100") {
        let mut mcp = rig.mcp();
        let job = mcp.background(bomb);
        eventually("it meets the limit", || {
            mcp.job("wait", &job, json!({"wait_ms": 50}))["limit_hit"] == "pids"
        });
        assert_eq!(mcp.job("kill", &job, json!({}))["gone"], true);
        assert!(!rig.is_locked("lock"));
        assert_eq!(mcp.exec("echo a | cat").stdout(), "a");
    }
}

#[test]
fn processor_time_is_rationed() {
    for rig in Rig::each("cpus = 0.25") {
        let mut mcp = rig.mcp();
        if rig.mechanism("cpus") == "watchdog" {
            assert_eq!(mcp.exec("nproc").stdout(), "1");
        } else {
            mcp.exec("true").stdout();
            let begun = Instant::now();
            assert_eq!(mcp.exec("./glutton cpu 400").stdout(), "full");
            // A busy machine can only make it longer.
            assert!(begun.elapsed() > Duration::from_millis(1200), "{:?}", begun.elapsed());
        }
    }
    let unlimited = Rig::watchdog("");
    assert_eq!(unlimited.cell("nproc").ok(), unlimited.host("nproc").ok());
}

#[test]
fn the_temporary_folders_share_one_limit_which_is_named() {
    let rig = Rig::new("tmp = \"8MiB\"");
    let mut mcp = rig.mcp();
    mcp.exec("head -c 5M /dev/zero >/tmp/a").stdout();
    for folder in ["/tmp", "/var/tmp", "/dev/shm"] {
        let full = mcp.exec(&format!("head -c 5M /dev/zero >{folder}/b"));
        assert!(full["exit_code"] == 1 && full["limit_hit"] == "tmp", "{full:#?}");
        full.notes("limit of 8MiB").notes("`limits.tmp`");
        mcp.exec(&format!("rm {folder}/b")).stdout();
    }
    assert!(mcp.exec("false")["limit_hit"].is_null());
}

/// The folders of the cgroups that hold this server's work. None under the watchdog.
fn cgroups_of(mcp: &mut Mcp) -> Vec<PathBuf> {
    mcp.background_until("echo ready; exec sleep 600", "ready");
    let [_, hands] = mcp.monitor_and_hands();
    let sleeper = children(hands).into_iter().flat_map(children).find(|pid| {
        fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| !line.starts_with(b"hotcell"))
    });
    let memberships = fs::read_to_string(format!("/proc/{}/cgroup", sleeper.unwrap())).unwrap();
    let folders = memberships.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let folder = PathBuf::from(format!("/sys/fs/cgroup/{controllers}{path}"));
        // The topmost of ours, which with systemd is the scope.
        let is_ours = |folder: &&Path| folder.to_string_lossy().contains("/hotcell-");
        folder.ancestors().filter(is_ours).last().map(Path::to_owned)
    });
    folders.inspect(|folder| assert!(folder.is_dir(), "{folder:?}")).collect()
}

#[test]
fn cgroups_are_removed_however_the_cell_ends() {
    let rig = Rig::new("");
    let has_cgroups = rig.mechanism("memory") != "watchdog";
    for end in ["normally", "brain", "monitor"] {
        let mut mcp = rig.mcp();
        let folders = cgroups_of(&mut mcp);
        assert_eq!(!folders.is_empty(), has_cgroups);
        let [monitor, _] = mcp.monitor_and_hands();
        match end {
            "normally" => drop(mcp.finish().ok()),
            "brain" => mcp.process.signal(Signal::KILL),
            _ => {
                // Stopped, the brain cannot reap the monitor, whose number so stays its own.
                mcp.process.signal(Signal::STOP);
                kill_process(Pid::from_raw(monitor as i32).unwrap(), Signal::KILL).unwrap();
                mcp.process.signal(Signal::KILL);
            }
        }
        eventually(&format!("the cgroups are removed: {end}"), || {
            if end == "monitor" {
                Outcome::of(&mut rig.hotcell(&["run", "--", "true"])).ok();
            }
            !folders.iter().any(|folder| folder.exists())
        });
    }
}

#[test]
fn cgroups_of_a_live_cell_survive_the_start_of_another() {
    let rig = Rig::new(SMALL);
    let mut mcp = rig.mcp();
    mcp.exec("true").stdout();
    rig.cell("true").ok();
    let jobs: Vec<_> = (0..3).map(|_| mcp.background_until("./glutton forks 0", "full")).collect();
    assert_killed_for_memory(&mcp.exec(TOO_BIG));
    jobs.iter().for_each(|job| assert_unharmed(&mut mcp, job));
}
