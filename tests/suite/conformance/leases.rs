use std::io::Write;

use hotcell_tests::{Lab, Mcp};
use serde_json::json;

use crate::crowd::CROWD;

const COUNT_SLEEPERS: &str = "cat /proc/[0-9]*/comm 2>/dev/null | grep -cx sleep; true";

pub fn run_behaves_like_the_command(lab: Lab) {
    let mut process = lab.start(&[
        "run",
        "--",
        "bash",
        "-c",
        "wc -c; pwd >&2; head -c 3000000 /dev/zero; exit 3",
    ]);
    process.stdin.as_mut().unwrap().write_all(b"four").unwrap();
    let ran = process.finish();
    assert_eq!((ran.status, ran.stderr.trim_end()), (3, lab.workspace.to_str().unwrap()));
    assert!(ran.stdout == format!("4\n{}", "\0".repeat(3_000_000)));
    assert_eq!(lab.hotcell(&["run", "--", "no-such-program"]).status, 127);
}

pub fn a_timeout_ends_the_whole_tree(lab: Lab) {
    let mut mcp = Mcp::start(&lab);
    let ended = mcp.call(
        "exec",
        json!({"command": "echo begun; setsid sleep 90 & sleep 90", "timeout_ms": 2000}),
    );
    assert_eq!((ended.string("state"), ended.string("stdout")), ("timed_out", "begun\n"));
    assert_eq!(mcp.exec(COUNT_SLEEPERS).stdout(), "0");
}

pub fn a_stubborn_job_is_confirmed_gone(lab: Lab) {
    let mut mcp = Mcp::start(&lab);
    let left = mcp.exec(
        "trap '' TERM; (setsid sleep 600 &); until grep -qx sleep /proc/[0-9]*/comm; do :; done",
    );
    assert_eq!(left["left_running"], true, "{left:#?}");
    assert_eq!(mcp.exec(COUNT_SLEEPERS).stdout(), "1");
    assert_eq!(mcp.job("kill", &left["job"], json!({})).ok()["gone"], true);
    assert_eq!(mcp.exec(COUNT_SLEEPERS).stdout(), "0");
}

pub fn a_crowded_cell_is_no_different(lab: Lab) {
    let mut mcp = Mcp::start(&lab);
    let look = "grep -E '^(Cap|NoNewPrivs|Seccomp|Sig[BI])' /proc/self/status; ulimit -a; \
        grep ^PPid /proc/$PPID/status; ls /proc/self/fd; cat /proc/self/oom_score_adj; \
        cut -d ' ' -f 19 /proc/self/stat; cat /proc/1/environ 2>&1; touch /dev/made 2>&1; true";
    let alone = mcp.exec(look).stdout().to_owned();
    let jobs: Vec<_> = (0..CROWD).map(|_| mcp.background("exec cat")).collect();
    mcp.exec("cd /proc; for pid in [0-9]*; do renice 19 -p $pid; done; true").stdout();
    // This one may have been waiting already.
    mcp.exec("true").stdout();
    assert_eq!(mcp.exec(look).stdout(), alone);
    // No process that came later may keep its pipes open.
    mcp.job("write", &jobs[0], json!({"eof": true})).ok();
    assert_eq!(mcp.job("wait", &jobs[0], json!({}))["exit_code"], 0);
}

pub fn a_terminal_can_be_driven(lab: Lab) {
    let mut mcp = Mcp::start(&lab);
    let command = "read -r word; test -t 0 && echo \"got $word on $(stty size)\"";
    let job =
        mcp.call("exec", json!({"command": command, "tty": true, "background": true})).ok()["job"]
            .clone();
    mcp.job("resize", &job, json!({"rows": 9, "cols": 70})).ok();
    let typed = mcp.job("write", &job, json!({"input": "this\n"}));
    let shown =
        typed.string("stdout").to_owned() + mcp.job("wait", &job, json!({})).string("stdout");
    assert!(shown.contains("got this on 9 70"), "{shown}");
}

pub fn the_memory_limit_is_named_and_others_live(lab: Lab) {
    lab.policy("[limits]\nmemory = '128MiB'");
    let mut mcp = Mcp::start(&lab);
    let bystander = mcp.background("sleep 600");
    let hog = |mebibytes| format!("dd if=/dev/zero of=/dev/null bs={mebibytes}M count=100");
    mcp.exec(&hog(8)).stdout();
    let killed = mcp.exec(&hog(400));
    assert_eq!(killed.notes("128MiB")["limit_hit"], "memory");
    assert_eq!(mcp.exec("echo alive").stdout(), "alive");
    assert_eq!(mcp.job("read", &bystander, json!({}))["state"], "running");
}

pub fn programs_are_told_the_limits(lab: Lab) {
    lab.policy("[limits]\nmemory = '128MiB'\ncpus = 1");
    let files = "/sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes";
    let told = lab.cell(&format!("echo $(cat {files} 2>/dev/null | head -n1) $GOMEMLIMIT"));
    assert_eq!(told.ok(), format!("{} {}", 128 << 20, 96 << 20));
    if !lab.works_on_a_copy() {
        assert_eq!(lab.cell("nproc").ok(), "1");
    }
}
