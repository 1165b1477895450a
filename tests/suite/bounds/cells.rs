//! A cell's brain, its jobs and its link.

use hotcell_tests::{Lab, Lasting, Mcp};
use serde_json::json;

#[test]
fn a_path_over_3000_bytes_stays_on_its_side_of_a_remote_cell() {
    let mut lab = Lab::with_far_machine();
    lab.reach_by(&[&lab.far("enter").to_string_lossy(), "sh"]);
    let folder = ("d".repeat(199) + "/").repeat(14);
    let [fits, over] = [200, 201].map(|length| folder.clone() + &"f".repeat(length));
    lab.cell(&format!("mkdir -p {folder} && touch {fits} {over}")).ok();
    assert!(lab.exists(fits) && !lab.exists(over));
}

#[test]
fn ended_jobs_and_changed_paths_are_listed_only_so_far() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    let jobs: Vec<_> = (0..120).map(|_| mcp.exec("true")["job"].clone()).collect();
    mcp.job("read", &jobs[0], json!({})).refused("forgotten");
    mcp.job("read", &jobs[20], json!({})).ok();
    assert_eq!(mcp.call("job", json!({"action": "list"}))["jobs"].as_array().unwrap().len(), 20);

    for (count, is_cut) in [(100, false), (101, true)] {
        mcp.exec(&format!("touch {count}-{{1..{count}}}")).stdout();
        let shown = mcp.call("checkpoint", json!({"action": "diff"}));
        assert_eq!(shown.ok()["truncated"], is_cut, "{shown:#?}");
    }
}

#[test]
fn a_brain_serves_512_requests_at_once() {
    const CROWD: &str = r#"
import glob, os, socket, struct, sys
os.chdir(os.path.expanduser("~/.local/state/hotcell"))
[path] = [it for it in glob.glob("**/*", recursive=True) if os.stat(it).st_mode >> 12 == 0o14]
body, held = sys.argv[1].encode(), []
for _ in range(513):
    held.append(socket.socket(socket.AF_UNIX))
    held[-1].connect(path)
    held[-1].sendall(struct.pack("<IB", len(body), 0) + body)
    if b"serving 512 requests" in held[-1].recv(4096):
        print(len(held))
"#;
    let lab = Lasting::up(Lab::new());
    if !lab.needs(&["python3"]) {
        return;
    }
    lab.call("exec", json!({"command": "sleep 600", "background": true}));
    lab.write("~/crowd.py", CROWD);
    assert_eq!(
        lab.host(&format!("python3 ~/crowd.py '{}'", crate::control::attach(1))).ok(),
        "513"
    );
}

#[test]
fn a_result_has_room_for_64_bytes_to_4_mib() {
    let lab = Lab::new();
    lab.write("long", "x".repeat(5 << 20));
    for (asked, room) in [("1", 64), ("8MiB", 4 << 20)] {
        let read =
            lab.hotcell(&["call", "--max-output", asked, "read_file", r#"{"path": "long"}"#]);
        assert_eq!(read.json()["content"].as_str().unwrap().len(), room);
    }
}

#[test]
fn a_failed_hook_is_told_with_the_ends_of_its_output() {
    let lab = Lab::new();
    for (last, is_whole) in [(1500, true), (1999, false)] {
        lab.policy(&format!("hooks.start = ['seq 1000 {last}; false']"));
        let refused = lab.cell("true");
        refused.refused("| 1000").says(&format!("| {last}"));
        assert_eq!(refused.stderr.contains("| 1500"), is_whole, "{refused:?}");
    }
}

#[test]
fn another_machine_may_greet_with_64_kib() {
    let mut lab = Lab::with_far_machine();
    let enter = lab.far("enter").display().to_string();
    let greeting = |lines: usize| format!("yes 1234567 | head -n {lines}; exec '{enter}' sh");
    lab.reach_by(&["sh", "-c", &greeting(63 << 7)]);
    lab.cell("true").ok();
    lab.reach_by(&["sh", "-c", &greeting(64 << 7)]);
    lab.cell("true").refused("it printed much, but no answer");
}
