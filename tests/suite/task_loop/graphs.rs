//! Where the graph comes from, and what is refused.

use super::*;

const SPLIT: [&str; 4] = ["loop", "Have two files", "--agent", "scripted"];

#[test]
fn the_agent_splits_the_outcome_and_tasks_follow_their_needs() {
    let tasks = r#"{"tasks": [{"id": "b", "prompt": "B", "needs": ["a"], "verify": ["test -f a.txt"]},
        {"id": "a", "prompt": "A", "verify": ["true"]}]}"#;
    let lab = scripted(&format!("split:*) echo 'Here: {tasks} Enjoy.';;"), "");
    let texts = ["split into 2 tasks", "2 of 2 tasks done", "added a.txt\n  added b.txt"];
    assert_prints(&lab.hotcell(&SPLIT), 0, &texts);
    assert_eq!(
        calls(&lab),
        "split: plan:a execute:a review:a validate:a plan:b execute:b review:b validate:b"
    );
    assert!(kept(&lab, "split::1").contains("at most 20"));
    assert!(kept(&lab, "validate:b:1").contains("Have two files"));
}

#[test]
fn a_graph_that_does_not_fit_gets_one_retry_with_the_error() {
    let graph = |needs| {
        format!(
            r#"echo '{{"tasks":[{{"id":"a","prompt":"A","needs":[{needs}],"verify":["true"]}}]}}'"#
        )
    };
    let cases = format!(
        "split::1) echo Sure;; split::[23]) {};; split::4) {};;",
        graph("\"a\""),
        graph("")
    );
    let lab = scripted(&cases, "");
    lab.hotcell(&SPLIT).refused("no usable tasks in 2 tries: the tasks have a cycle: a needs a");
    assert_eq!(calls(&lab), "split: split:");
    assert_prints(&lab.hotcell(&SPLIT), 0, &["split (asked again)", "a: done"]);
    assert!(kept(&lab, "split::4").contains("cycle: a needs a"));
}

#[test]
fn a_file_that_windows_saved_is_read() {
    let lab = scripted("", "");
    let saved = "\u{feff}[[task]]\r\nid = 'a'\r\nprompt = 'A'\r\nverify = ['''\r\ntrue\r\n''']\r\n";
    lab.write("~/tasks.toml", saved.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    assert_prints(&run(&lab, &[]), 0, &["a: done"]);
}

#[test]
fn a_faulty_file_is_refused_before_anything_runs() {
    let (lab, a) = (scripted("", ""), task("a", &[]));
    for (tasks, words) in [
        (task("a", &["b"]) + &task("b", &["a"]), "cycle: a needs b needs a"),
        (task("a", &["z"]), "task a needs `z`, and there is no such task"),
        ("[[task]]\nid = 'a'\nprompt = 'A'".into(), "task a has no verify command"),
        (a.repeat(2), "two tasks have the id a"),
        (String::new(), "there are no tasks"),
        (a.replace("needs", "need"), "tasks.toml:4: unknown field `need`"),
        (format!("version = 2\nnovel = 1\n{a}"), "for a newer hotcell"),
        (format!("{a}[budgets]\nrun_time = 'soon'"), "is not a duration"),
        (format!("{a}[budgets]\nrevisions = 101"), "revisions is over 100"),
        (format!("{a}[budgets]\nrevisions = '101'"), "revisions is over 100"),
        (format!("{a}[budgets]\nrevisions = -1"), "expected a whole number"),
        (format!("outcome =\u{a0}'x'\n{a}"), "an unusual space"),
        (format!("{a}[deliver]\nrun = []"), "no command to run"),
        (format!("# note\r{a}"), "tasks.toml: line 1 ends in a carriage return"),
        (format!("{a}#{}", "x".repeat(1 << 20)), "is over 1 MiB"),
    ] {
        lab.write("~/tasks.toml", tasks);
        run(&lab, &[]).refused(words);
    }
    lab.write("~/tasks.toml", &a);
    run(&lab, &["--policy", "readonly"]).refused("the workspace is read-only");
    lab.hotcell(&["loop", "x", "--agent", "nobody"]).refused("there is no agent");
    lab.hotcell(&["loop", "--tasks", "absent.toml"]).refused("cannot read absent.toml");
    assert_eq!(calls(&lab), "");
    // It is the only agent that has what it needs.
    assert_prints(&lab.hotcell(&["loop", "--tasks", "../tasks.toml"]), 0, &["agent scripted"]);
}
