//! A client that asks faster than it reads.

use hotcell_tests::{Lab, Lasting, Mcp, eventually, memory_kib};
use rustix::process::Signal;
use serde_json::json;

use super::{await_holder, holder, is_held};

const CALLS: usize = 400;
const MIB: usize = 1 << 20;

/// Makes the calls and reads nothing. Returns once the server has taken them all in, which the
/// cancellation of an earlier call proves.
fn flood(lab: &Lab, mcp: &mut Mcp) -> Vec<u64> {
    lab.write("large", "x".repeat(MIB));
    let earlier = mcp.begin("exec", json!({"command": holder("first"), "wait_ms": 600_000}));
    await_holder(lab, "first");
    let call =
        json!({"command": "echo >>started; cat large", "max_output": MIB, "wait_ms": 600_000});
    let calls = (0..CALLS).map(|_| mcp.begin("exec", call.clone())).collect();
    eventually("results are ready", || lab.exists("started") && lab.read("started").len() > 16);
    mcp.cancel(earlier);
    eventually("the cancelled call has ended", || !is_held(lab, "first"));
    calls
}

#[test]
fn unread_results_hold_later_calls_back_and_none_is_lost() {
    for options in [&[][..], &["--cell", "shared"]] {
        let lab = Lasting(Lab::new());
        lab.policy("checkpoint.auto = false");
        let mut mcp = Mcp::with_options(&lab, options);
        let calls = flood(&lab, &mut mcp);
        let never = mcp.begin("exec", json!({"command": "touch never", "max_output": MIB}));
        mcp.cancel(never);
        eventually("no job runs any more", || {
            let status = lab.hotcell(&["status", "--json"]).json();
            status["jobs"].as_array().unwrap().iter().all(|job| job["state"] != "running")
        });
        assert!(lab.read("started").len() < 50, "{}", lab.read("started").len());

        // It waits for what is unwritten, but not for the calls.
        assert_eq!(mcp.request("ping", json!({}))["result"], json!({}));
        assert!(lab.read("started").len() < CALLS / 2);
        // Those that are read include calls that were held back. To read all would only take longer.
        let (read, rest) = calls.split_at(50);
        rest.iter().for_each(|&call| mcp.cancel(call));
        for &call in read {
            assert_eq!(mcp.answer(call).ok().string("stdout").len(), MIB);
        }
        let peak = memory_kib(mcp.process.id(), "VmHWM") >> 10;
        assert!(peak < 200, "{peak} MiB");
        mcp.call("exec", json!({"command": "true", "max_output": MIB})).stdout();
        assert!(!lab.exists("never"));
    }
}

#[test]
fn a_server_whose_results_are_unread_still_leaves() {
    let ways: [fn(&mut Mcp); 2] =
        [|mcp| drop(mcp.process.stdin.take()), |mcp| mcp.process.signal(Signal::TERM)];
    for leave in ways {
        let lab = Lab::new();
        let mut mcp = Mcp::start(&lab);
        mcp.background(&holder("job"));
        await_holder(&lab, "job");
        flood(&lab, &mut mcp);
        leave(&mut mcp);
        eventually("the server has left", || mcp.process.try_wait().unwrap().is_some());
        assert!(!is_held(&lab, "job"));
    }
}

#[test]
fn a_small_call_does_not_wait_for_large_ones() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    let call = json!({"command": "until test -e go; do sleep 0.1; done", "max_output": 4 * MIB, "wait_ms": 600_000});
    let calls: Vec<_> = (0..12).map(|_| mcp.begin("exec", call.clone())).collect();
    mcp.exec("touch go").stdout();
    calls.into_iter().for_each(|call| assert_eq!(mcp.answer(call).stdout(), ""));
}

#[test]
fn a_kill_does_not_wait_for_the_calls_that_it_ends() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    let job = mcp.background("sleep 600");
    let wait = json!({"action": "wait", "job": job, "max_output": 4 * MIB, "wait_ms": 600_000});
    let waits: Vec<_> = (0..12).map(|_| mcp.begin("job", wait.clone())).collect();
    mcp.exec("true").stdout();
    mcp.job("kill", &job, json!({"max_output": 4 * MIB})).ok();
    for call in waits {
        assert_ne!(mcp.answer(call).string("state"), "running");
    }
}
