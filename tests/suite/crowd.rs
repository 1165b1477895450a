//! In a native cell of many jobs the fork server forks the reapers, and nothing else may differ.

use hotcell_tests::{Lab, Lasting, Mcp, Rig, eventually};
use serde_json::{Value, json};

/// Enough jobs for a fork server.
pub const CROWD: usize = 40;

/// Until a file tool is called, no other child of PID 1 stays childless.
const FIND_FORK_SERVER: &str = "childless() { for pid in $(pgrep -P 1); do \
        pgrep -P $pid >/dev/null || echo $pid; done; }
    until found=($(childless)); [[ ${#found[@]} == 1 && $found == $(childless) ]]; do \
        ((SECONDS < 30)) || exit 1; done; echo $found";

struct Crowd {
    /// Each is a `cat`.
    jobs: Vec<Value>,
    /// Its number in the cell.
    fork_server: String,
}

impl Crowd {
    fn gather(mcp: &mut Mcp) -> Self {
        let jobs = (0..CROWD).map(|_| mcp.background("exec cat")).collect();
        Self { jobs, fork_server: mcp.exec(FIND_FORK_SERVER).stdout().to_owned() }
    }

    /// PID 1 kills a fork server that fails it once, and only an order wakes one.
    #[track_caller]
    fn assert_the_fork_server_served(&self, mcp: &mut Mcp) {
        let wakes = format!("grep ^voluntary_ctxt /proc/{}/status", self.fork_server);
        let counts = [(); 3].map(|()| mcp.exec(&wakes).stdout().to_owned());
        assert_ne!(counts[0], counts[2]);
    }
}

#[test]
fn work_can_neither_read_nor_slow_the_fork_server() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    let crowd = Crowd::gather(&mut mcp);
    for way in [
        "cat /proc/$pid/environ",
        ": </proc/$pid/mem",
        "readlink /proc/$pid/fd/0",
        "echo 1000 >/proc/$pid/oom_score_adj",
        "renice -n 19 -p $pid",
        "chrt --idle -p 0 $pid",
        "taskset -p -c $(cut -d ' ' -f 39 /proc/self/stat) $pid",
        "ionice -c 3 -p $pid",
        "prlimit --nofile=64 --pid $pid",
    ] {
        let tried = mcp.exec(&format!("pid={}; {way}", crowd.fork_server));
        assert_eq!(tried.ok()["exit_code"], 1, "{way}: {tried:#?}");
    }
    crowd.assert_the_fork_server_served(&mut mcp);
}

#[test]
fn a_late_job_is_limited_and_ended_like_any_other() {
    for rig in Rig::each("memory = '256MiB'") {
        let mut mcp = rig.mcp();
        let crowd = Crowd::gather(&mut mcp);
        assert_eq!(mcp.exec("head -c 600M /dev/zero | tail")["limit_hit"], "memory");
        for tree in ["deaf+setsid+orphan", "kill-reaper deaf+orphan"] {
            let job = mcp.background_until(&format!("exec ./tree lock {tree}"), "ready");
            assert_eq!(mcp.job("kill", &job, json!({})).ok()["gone"], true, "{tree}");
            assert!(!rig.is_locked("lock"), "{tree}");
        }
        crowd.assert_the_fork_server_served(&mut mcp);
    }
}

#[test]
fn a_late_job_of_a_read_only_role_changes_nothing() {
    let lab = Lasting(Lab::new());
    let mut writer = Mcp::with_options(&lab, &["--cell", "shared"]);
    let mut reviewer = Mcp::with_options(&lab, &["--cell", "shared", "--role", "reviewer"]);
    let crowd = Crowd::gather(&mut writer);
    assert!(reviewer.exec("touch made").ok().string("stderr").contains("Read-only file system"));
    writer.exec("test ! -e made && touch made").stdout();
    crowd.assert_the_fork_server_served(&mut writer);
}

#[test]
fn a_late_job_can_write_to_a_grant_that_is_newer_than_the_fork_server() {
    // Not beneath /tmp or the home folder, where Landlock lets every job write.
    let outside = tempfile::tempdir_in("/run/lock").unwrap();
    let (lab, top) = (Lab::new(), outside.path().to_str().unwrap());
    let mut mcp = Mcp::start(&lab);
    let crowd = Crowd::gather(&mut mcp);
    crate::grants::grant(&lab, top, "rw");
    mcp.exec(&format!("echo late >{top}/a")).stdout();
    assert_eq!(lab.read(format!("{top}/a")), "late\n");
    crowd.assert_the_fork_server_served(&mut mcp);
}

#[test]
fn work_that_stops_or_kills_the_fork_server_costs_no_call() {
    for order in ["kill -KILL $pid", "while kill -STOP $pid; do :; done"] {
        let lab = Lab::new();
        let mut mcp = Mcp::start(&lab);
        let crowd = Crowd::gather(&mut mcp);
        mcp.background(&format!("pid={}; {order}", crowd.fork_server));
        let look = format!("test -e /proc/{} || echo gone", crowd.fork_server);
        eventually("the fork server is gone", || mcp.exec(&look).stdout() == "gone");
        let last = crowd.jobs.last().unwrap();
        let echoed = mcp.job("write", last, json!({"input": "here\n", "pattern": "here"}));
        assert_eq!(echoed["matched"], true, "after {order}");
    }
}
