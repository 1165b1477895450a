//! The `exec` tool: results, output, and commands that would hold a call.

use std::fs;

use hotcell_tests::{Lab, Mcp, memory_kib};
use serde_json::json;

/// The brain's descriptors, the bytes of its unlinked files, and its resident memory.
fn holdings(mcp: &Mcp) -> (usize, u64, u64) {
    let process = format!("/proc/{}", mcp.process.id());
    let open: Vec<_> = fs::read_dir(format!("{process}/fd")).unwrap().flatten().collect();
    let is_spool = |target: std::path::PathBuf| {
        let target = target.to_string_lossy();
        target.contains("/state/hotcell/") && target.ends_with("(deleted)")
    };
    let spools = open.iter().filter(|fd| fs::read_link(fd.path()).is_ok_and(is_spool));
    let spooled = spools.map(|fd| fs::metadata(fd.path()).unwrap().len()).sum();
    (open.len(), spooled, memory_kib(mcp.process.id(), "RssAnon") << 10)
}

#[test]
fn a_failing_command_is_a_result_and_no_error() {
    let lab = Lab::new();
    let answer = Mcp::start(&lab).exec("echo out; echo err >&2; exit 3");
    let expected = json!({
        "job": 1, "state": "exited", "exit_code": 3, "signal": null,
        "stdout": "out\n", "stderr": "err\n", "omitted_bytes": 0,
        "left_running": false, "expires_in_ms": null, "limit_hit": null,
    });
    assert_eq!(answer.ok().fields, expected);
    assert_eq!(answer.text, "out\n[stderr]\nerr\n[job 1 exited, exit code 3]");
}

#[test]
fn a_signal_is_not_an_exit_code() {
    let lab = Lab::new();
    let answer = Mcp::start(&lab).exec("kill -USR1 $$");
    assert_eq!(answer.ok()["state"], "killed");
    assert_eq!((&answer["signal"], &answer["exit_code"]), (&json!(10), &json!(null)));
}

#[test]
fn input_is_what_was_given_or_nothing() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    assert_eq!(mcp.exec("wc -c; echo end").stdout(), "0\nend");
    let large = "x".repeat(3 << 20);
    for (command, stdin, expected) in
        [("wc -c", &*large, "3145728"), ("wc -c", "", "0"), ("echo unread", &large, "unread")]
    {
        assert_eq!(
            mcp.call("exec", json!({"command": command, "stdin": stdin})).stdout(),
            expected
        );
    }
}

#[test]
fn long_output_keeps_its_ends_and_the_rest_can_be_read() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    let answer = mcp.exec("printf '%0300000d' 0; echo BROKEN; exit 2");
    let stdout = answer.string("stdout");
    assert!(stdout.len() <= 16 << 10 && stdout.ends_with("0BROKEN\n"), "{answer:?}");
    assert_eq!(answer["exit_code"], 2);
    let (head, rest) = stdout.split_once('\n').unwrap();
    let (marker, tail) = rest.split_once('\n').unwrap();
    let omitted = 300_007 - head.len() - tail.len();
    assert_eq!(answer["omitted_bytes"], omitted);
    let how = format!("job action=read job=1 stream=stdout offset={}", head.len());
    assert_eq!(marker, format!("[{omitted} bytes omitted; see {how}]"));

    let (mut whole, mut offset) = (head.to_owned(), json!(head.len()));
    while !offset.is_null() {
        let page = mcp.job("read", &answer["job"], json!({"stream": "stdout", "offset": offset}));
        whole += page.string("stdout");
        offset = page["next_offset"].clone();
    }
    assert!(whole == "0".repeat(300_000) + "BROKEN\n");
}

#[test]
fn a_short_stream_is_not_crowded_out_by_a_long_one() {
    let lab = Lab::new();
    let arguments = json!({"command": "seq 100000; echo why >&2", "max_output": 1000});
    let answer = Mcp::start(&lab).call("exec", arguments);
    assert_eq!(answer["stderr"], "why\n");
    let stdout = answer.stdout();
    assert!((800..1000).contains(&json!(stdout).to_string().len()), "{answer:?}");
    assert!(stdout.starts_with("1\n2\n") && stdout.ends_with("99999\n100000"));
}

#[test]
fn a_flood_is_bounded_counted_and_holds_no_other_call() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    let endless = mcp.background("yes | head -c 200G");
    assert_eq!(mcp.job("wait", &endless, json!({"pattern": "y"}))["matched"], true);
    assert_eq!(mcp.exec("echo prompt").stdout(), "prompt");
    assert_eq!(mcp.job("kill", &endless, json!({}))["state"], "killed");

    let answer = mcp.exec("yes | head -c 2G; echo end");
    assert!(answer.stdout().starts_with("y\n") && answer.stdout().ends_with("y\nend"));
    let count = |field: &str| answer[field].as_u64().unwrap();
    assert!(((2 << 30) - (16 << 10)..2 << 30).contains(&count("omitted_bytes")));
    assert_eq!(count("dropped_bytes"), (2 << 30) - (16 << 20));
    let (_, spooled, memory) = holdings(&mcp);
    assert!((16 << 20..=32 << 20).contains(&spooled), "{spooled} bytes are spooled");
    assert!(memory < 48 << 20, "{memory} bytes of memory");
    let middle = mcp.job("read", &answer["job"], json!({"offset": 1 << 30}));
    assert_eq!(middle["dropped_bytes"], (1 << 30) - (8 << 20));
    assert!(middle.string("stdout").starts_with("y\n"));
}

#[test]
fn many_commands_leave_the_brain_as_it_was() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    let mut round = |count| {
        for _ in 0..count {
            mcp.call("exec", json!({"command": "printf %70000s", "max_output": 64})).stdout();
        }
        holdings(&mcp)
    };
    let (before, after) = (round(160), round(480));
    let flat = after.0 <= before.0 && after.1 <= before.1 + (1 << 20);
    assert!(flat && after.2 <= before.2 + (2 << 20), "from {before:?} to {after:?}");
    mcp.job("read", &json!(1), json!({})).refused("forgotten");
    mcp.job("read", &json!(600), json!({})).ok();
}

#[test]
fn a_character_that_comes_in_halves_is_read_whole() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    let job = mcp.call(
        "exec",
        json!({"command": r"read; printf 'a\303'; read; printf '\261\n'", "background": true}),
    )["job"]
        .clone();
    let first = mcp.job("write", &job, json!({"input": "\n", "pattern": "a"}));
    assert_eq!(first["stdout"], "a");
    assert_eq!(mcp.job("write", &job, json!({"input": "\n", "wait_ms": 90_000})).stdout(), "ñ");
}

#[test]
fn binary_output_and_escapes_are_harmless() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    let coloured = mcp.exec(r"printf '\033[31mred\033[0m\033]52;c;eA==\a \377\0\303'");
    assert_eq!(coloured.stdout(), "red \u{fffd}\u{fffd}\u{fffd}");
    let noise = mcp.exec("head -c 1000000 /dev/urandom; echo; echo end");
    assert!(noise.stdout().len() <= 16 << 10 && noise.stdout().ends_with("end"));
    assert!(!noise.text.contains(['\x1b', '\0']));
}

#[test]
fn a_child_that_keeps_the_pipes_does_not_hold_the_call() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    let answer = mcp.exec("(for i in {1..3000}; do sleep .1; echo tick; done) & echo ready");
    assert!(answer.stdout().starts_with("ready"));
    assert_eq!((&answer["left_running"], &answer["expires_in_ms"]), (&json!(true), &json!(null)));
    let job = &answer["job"];
    assert_eq!(mcp.job("wait", job, json!({"pattern": "tick"}))["matched"], true);
    assert_eq!(mcp.call("job", json!({"action": "list"}))["jobs"][0]["left_running"], true);
    let killed = mcp.job("kill", job, json!({}));
    assert_eq!((&killed["gone"], &killed["left_running"]), (&json!(true), &json!(false)));
}

#[test]
fn no_pager_or_editor_holds_the_call() {
    let lab = Lab::with_repository();
    lab.host("for i in {1..200}; do git commit -q --allow-empty -m c$i; done").ok();
    lab.host("git config core.pager 'sleep 600'; git config core.editor 'sleep 600 #'").ok();
    let mut mcp = Mcp::start(&lab);
    for tty in [false, true] {
        let log = mcp.call("exec", json!({"command": "git log", "tty": tty}));
        assert!(log.stdout().ends_with("first"), "{log:?}");
    }
    assert_eq!(mcp.exec("git commit -q --allow-empty")["exit_code"], 1);
}

#[test]
fn a_slow_command_becomes_a_job() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    let command = "until [ -e go ]; do sleep .02; done; echo finished";
    let early = mcp.call("exec", json!({"command": command, "wait_ms": 50}));
    assert_eq!((&early.ok()["state"], &early["exit_code"]), (&json!("running"), &json!(null)));
    assert!((1_500_000..=1_800_000).contains(&early["expires_in_ms"].as_u64().unwrap()));
    lab.write("go", "");
    assert_eq!(mcp.job("wait", &early["job"], json!({})).stdout(), "finished");
}

#[test]
fn a_timeout_ends_the_whole_tree_before_it_is_reported() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    let command = "exec 9>lock; flock 9; echo begun; setsid sleep 90 & sleep 90";
    let answer = mcp.call("exec", json!({"command": command, "timeout_ms": 2000}));
    assert_eq!(
        (&answer.ok()["state"], &answer["stdout"]),
        (&json!("timed_out"), &json!("begun\n"))
    );
    assert!(fs::File::open(lab.path("lock")).unwrap().try_lock().is_ok());
}

#[test]
fn a_given_timeout_also_ends_what_was_left_running() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    let answer = mcp.call("exec", json!({"command": "sleep 600 &", "timeout_ms": 2000}));
    assert!(answer["left_running"] == true && answer["expires_in_ms"].is_u64(), "{answer:?}");
    let later = mcp.job("wait", &answer["job"], json!({"pattern": "never"}));
    assert_eq!(later.notes("deadline ended")["left_running"], false);
}

#[test]
fn calls_run_side_by_side() {
    let lab = Lab::new();
    lab.host("mkfifo meeting").ok();
    let mut mcp = Mcp::start(&lab);
    let reader = mcp.begin("exec", json!({"command": "cat meeting"}));
    mcp.exec("echo hello >meeting").stdout();
    assert_eq!(mcp.answer(reader).stdout(), "hello");
}

#[test]
fn a_background_command_is_waited_for_only_as_long_as_is_asked() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    assert_eq!(mcp.call("exec", json!({"command": "cat", "background": true}))["state"], "running");
    let waited = json!({"command": "sleep 0.2; echo late", "background": true, "wait_ms": 90_000});
    assert_eq!(mcp.call("exec", waited).stdout(), "late");
}

#[test]
fn the_notes_of_a_chained_line_are_about_the_command_that_failed() {
    let lab = Lab::with_repository();
    let mut mcp = Mcp::start(&lab);
    for line in ["git config user.name A && git switch absent", "echo docker; git switch absent"] {
        let failed = mcp.exec(line);
        assert!(failed["exit_code"] == 128 && failed["notes"].is_null(), "{failed:#?}");
    }
    let line = "git remote add up https://up.test/a && git config core.fsmonitor ./x; git status";
    let chained = mcp.exec(line);
    let notes = chained.notes("core.fsmonitor")["notes"].to_string();
    assert!(!notes.contains("remote") && !notes.contains("git status"), "{notes}");
}
