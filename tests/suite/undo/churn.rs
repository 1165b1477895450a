//! Files that come and go, for as long as a job runs or from one build to the next.

use hotcell_tests::{Lab, Mcp, eventually};
use serde_json::json;

use super::{checkpoints, files_in, store_of, undo};

#[test]
fn a_queue_between_two_live_jobs_does_not_stay_in_the_journal() {
    let lab = Lab::new();
    lab.host("mkdir queue").ok();
    let mut mcp = Mcp::start(&lab);
    mcp.background("while sleep 0.1; do rm -f queue/*.new; done");
    let producer = r#"
import glob, os, time
for number in range(2000):
    open("queue/next", "wb").write(os.urandom(16384))
    os.rename("queue/next", f"queue/{number}.new")
while glob.glob("queue/*.new"):
    time.sleep(0.1)
print("sent", flush=True)
input()
"#;
    lab.write("producer.py", producer);
    mcp.background_until("python3 producer.py", "sent");
    // Nobody has asked for a checkpoint, and `gc` can drop only what the log has.
    let logged = files_in(&store_of(&lab).join("log"));
    for job in ["producer.py", "rm -f"] {
        assert!(logged.iter().any(|it| lab.read(it).contains(job)), "{job}: {logged:?}");
    }
}

#[test]
fn a_jobs_passing_files_are_nobody_elses_change() {
    let lab = Lab::new();
    lab.host("mkdir target && echo target >.gitignore").ok();
    let mut mcp = Mcp::start(&lab);
    let line =
        "echo up; while read n; do echo >$n.tmp; rm -f $((n - 1)).tmp; touch target/$n; done";
    let job = mcp.background_until(line, "up");
    for number in 0..9 {
        mcp.job("write", &job, json!({"input": format!("{number}\n")})).ok();
        // A file of a build folder is in no checkpoint, and is made once the gate has noted the rest.
        eventually("the job has gone on", || lab.exists(format!("target/{number}")));
        // The tree of a call that changes nothing is in no checkpoint.
        mcp.exec(&if number % 3 == 0 { format!("touch {number}") } else { "true".into() }).stdout();
    }
    let all = checkpoints(&lab);
    let persons = all.iter().filter(|it| it["changed"] != 0 && it["work"][0].is_null());
    assert_eq!(persons.count(), 0, "{all:?}");
}

#[test]
fn bundles_with_new_names_go_before_a_persons_only_copy() {
    let lab = Lab::new();
    let sum = lab.host("head -c 100K /dev/urandom >thesis && cksum thesis").ok();
    lab.cell("rm thesis").ok();
    for number in 0..8 {
        lab.cell(&format!("mkdir -p out; rm -f out/*; head -c 300K /dev/urandom >out/{number}.js"))
            .ok();
    }
    lab.hotcell(&["gc", "--max-size", "1MiB"]).says("of out/*").ok();
    lab.hotcell(&["verify"]).ok();
    undo(&lab);
    lab.hotcell(&["undo", "--yes", "1"]).ok();
    assert_eq!(lab.host("cksum thesis; ls out").ok(), format!("{sum}\n6.js"));
}

#[test]
fn works_scratch_files_go_before_a_persons_draft_that_it_overwrote() {
    let (lab, mut sums) = (Lab::new(), Vec::new());
    for _ in 0..3 {
        sums.push(lab.host("head -c 300K /dev/urandom >draft && cksum draft").ok());
        lab.cell("echo junk >draft").ok();
    }
    for number in 0..3 {
        lab.cell(&format!("head -c 300K /dev/urandom >scratch{number}")).ok();
        lab.cell("rm scratch*").ok();
    }
    lab.cell("echo 1 >last").ok();
    lab.cell("echo 2 >last").ok();
    lab.hotcell(&["gc", "--max-size", "1400KiB"]).says("dropped").ok();
    lab.hotcell(&["undo", "--yes", "--force", "2"]).ok();
    assert_eq!(lab.host("cksum draft").ok(), sums[1]);
}
