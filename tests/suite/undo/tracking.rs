//! Finding what changed, at a cost that follows the change.

use std::fs;
use std::process::Stdio;

use hotcell_tests::{Lab, Mcp, Process, eventually, hotcell_binary, skip};
use rustix::process::Signal;
use serde_json::json;

use super::{assert_is, checkpoints, copy, copy_of, paths, store_of, tool, undo};

fn bytes_read(mcp: &Mcp) -> usize {
    let io = fs::read_to_string(format!("/proc/{}/io", mcp.process.id())).unwrap();
    io.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse().unwrap()
}

#[test]
fn one_change_in_a_large_folder_stores_little_and_a_later_cell_reads_no_content() {
    const SIZE: usize = 3000 * 2000;
    let lab = Lab::new();
    for number in 0..3000 {
        lab.write(format!("flat/{number}"), format!("{number:2000}"));
    }
    let before = copy(&lab);
    let size = || copy_of(&store_of(&lab)).values().map(|(_, bytes)| bytes.len()).sum::<usize>();
    let mut first = Mcp::start(&lab);
    eventually("the first checkpoint is taken unasked", || checkpoints(&lab).len() == 1);
    first.exec("true").stdout();
    let (stored, read) = (size(), bytes_read(&first));
    assert!(stored > 3000 * 64 && read > SIZE, "{stored} {read}");
    first.exec("echo new >flat/7").stdout();
    assert!(size() - stored < 32 << 10, "{}", size() - stored);
    assert!(bytes_read(&first) - read < 128 << 10);
    first.finish();

    let mut second = Mcp::start(&lab);
    second.exec("true").stdout();
    assert!(bytes_read(&second) < SIZE / 3, "{}", bytes_read(&second));
    // The folder is now too small to be split.
    second.exec("rm flat/[12]??? flat/[1-7]??").stdout();
    assert_eq!(checkpoints(&lab)[2]["changed"], 2700);
    undo(&lab);
    undo(&lab);
    assert_is(&lab, &before, "after both were undone");
}

#[test]
fn changes_that_hide_from_times_or_from_events_are_found() {
    let lab = Lab::with_repository();
    lab.write(".gitignore", "*.o\n");
    for name in ["same", "mapped", "shared", "linked", "d/e/f", "forced.o"] {
        lab.write(name, "old");
    }
    lab.host("ln shared ~/outside").ok();
    let mut mcp = Mcp::start(&lab);
    mcp.exec("git add -f forced.o; mv d moved").stdout();
    lab.write("~/outside", "the person's");
    let before = copy(&lab);
    for line in [
        "cp -p same /tmp/s; printf new >same; touch -r /tmp/s same",
        "python3 -c 'import mmap; f = open(\"mapped\", \"r+b\"); mmap.mmap(f.fileno(), 0)[:] = b\"new\"'",
        "echo agent >shared",
        "ln linked other; echo new >other",
        "echo new >moved/e/f",
        "chmod 700 moved/e; chmod +x same",
        "mv moved/e e; mv moved e/in; touch e/in/x",
        "rm forced.o",
    ] {
        mcp.exec(line).stdout();
        let last = checkpoints(&lab).pop().unwrap();
        assert!(last["work"][0]["what"] == line && last["changed"] != 0, "{line}: {last}");
        undo(&lab);
        assert_is(&lab, &before, line);
    }
}

#[test]
fn lost_events_fall_back_to_a_scan() {
    let queue = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    let rounds = queue.trim().parse::<usize>().unwrap().min(1 << 16);
    let lab = Lab::new();
    lab.write("sub/late", "old");
    let mut mcp = Mcp::start(&lab);
    let flood = format!("for ((n = 0; n < {rounds}; n++)); do : >>a; : >>b; done");
    mcp.exec(&format!("{flood}; echo new >sub/late; mkdir unseen")).stdout();
    mcp.exec("touch unseen/x").stdout();
    let changed: Vec<_> = checkpoints(&lab).iter().map(|it| it["changed"].clone()).collect();
    assert_eq!(changed, [0, 4, 1]);
}

#[test]
fn a_jobs_later_changes_are_named_also_after_its_brain_was_killed() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    let line = "while read name; do touch $name; done";
    let job = mcp.background(line);
    let make = |mcp: &mut Mcp, job, name: &str| {
        mcp.job("write", job, json!({"input": format!("{name}\n")})).ok();
        eventually("the job has made it", || lab.exists(name));
    };
    make(&mut mcp, &job, "one");
    let undo_last = || {
        let last = lab.hotcell(&["diff", "--json"]).json();
        lab.hotcell(&["undo", "--yes", "--json", last["id"].as_str().unwrap()]).json()
    };
    let result = undo_last();
    assert_eq!(paths(&result["changed"]), ["one"]);
    let work = &result["work"][0];
    assert_eq!([&work["job"], &work["what"], &work["running"]], [&job, &json!(line), &json!(true)]);

    make(&mut mcp, &job, "two");
    mcp.job("kill", &job, json!({})).ok();
    let last = checkpoints(&lab).pop().unwrap();
    assert_eq!([&last["changed"], &last["work"][0]["running"]], [&json!(1), &json!(false)]);

    let job = mcp.background(line);
    make(&mut mcp, &job, "three");
    mcp.process.signal(Signal::KILL);
    mcp.finish();
    let result = undo_last();
    assert_eq!((paths(&result["changed"]), &result["work"][0]["job"]), (vec!["three"], &job));
}

#[test]
fn brains_and_collections_share_one_store() {
    let lab = Lab::new();
    std::thread::scope(|scope| {
        for name in ["a", "b", "c"] {
            let lab = &lab;
            scope.spawn(move || {
                let mut mcp = Mcp::start(lab);
                for number in 0..10 {
                    let done =
                        mcp.exec(&format!("echo {name}{number} >/tmp/x; mv /tmp/x {name}{number}"));
                    assert!(!done.ok().text.contains("could not"), "{done:?}");
                }
            });
        }
        (0..5).for_each(|_| _ = lab.hotcell(&["gc"]).ok());
    });
    lab.hotcell(&["verify"]).ok();
    let all = copy(&lab);
    let mut mcp = Mcp::start(&lab);
    let last = tool(&mut mcp, "create", None);
    lab.hotcell(&["restore", "--yes", "1"]).ok();
    assert_eq!((all.len(), copy(&lab).len()), (30, 0));
    tool(&mut mcp, "restore", Some(last.string("id"))).ok();
    assert_is(&lab, &all, "after the restore");
}

#[test]
fn closed_folders_and_files_come_back_with_their_modes() {
    let lab = Lab::new();
    lab.write("a/b/f", "old");
    lab.host("chmod 555 a/b a").ok();
    let before = copy(&lab);
    let mut mcp = Mcp::start(&lab);
    for line in ["chmod -R u+w a; rm -r a", "echo new >a/b/f; chmod 0 a/b/f a/b a"] {
        mcp.exec(line).stdout();
        undo(&lab);
        assert_is(&lab, &before, line);
    }
}

#[test]
fn each_call_is_a_change_when_inotify_runs_out() {
    // With four watches, they run out part of the way through the tree.
    for (limit, most) in [("watches", 0), ("watches", 4), ("instances", 0)] {
        let lab = Lab::new();
        lab.write("a/b/c/d/e/file", "old");
        let before = copy(&lab);
        // The limit belongs to a user namespace that this test makes.
        let starve = format!("echo {most} >/proc/sys/user/max_inotify_{limit}");
        if lab.host(&format!("unshare -Ur sh -c '{starve}'")).status != 0 {
            return skip("cannot set the limits of a new user namespace");
        }
        let mut starved = lab.command("unshare");
        starved.args(["-Ur", "sh", "-c", &format!("{starve} && exec \"$0\" mcp")]);
        starved.arg(hotcell_binary()).stdin(Stdio::piped());
        let piped = starved.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut mcp = Mcp::over(Process::spawn(piped)).shake_hands();
        for line in ["echo new >a/b/c/d/e/file", "true", "mkdir f; touch f/g"] {
            mcp.exec(line).stdout();
        }
        let changed: Vec<_> = checkpoints(&lab).iter().map(|it| it["changed"].clone()).collect();
        assert_eq!(changed, [0, 1, 2], "{limit} {most}");
        (0..2).for_each(|_| _ = tool(&mut mcp, "undo", None).ok());
        assert_is(&lab, &before, limit);
    }
}
