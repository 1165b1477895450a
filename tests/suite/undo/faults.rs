//! A full disk, and files that do not hold still.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};

use hotcell_tests::{Lab, Mcp, Outcome, Process, eventually, hotcell_binary};

use super::{change, checkpoints, paths, store_of, tool, undo};

#[test]
fn on_a_full_disk_a_call_says_so_and_nothing_recorded_is_lost() {
    let lab = Lab::new();
    if !lab.needs(&["bwrap"]) {
        return;
    }
    lab.hotcell(&["checkpoint"]).ok();
    let mut bwrap = lab.command(hotcell_tests::bwrap());
    bwrap.args(["--dev-bind", "/", "/", "--size", "524288", "--tmpfs"]).arg(store_of(&lab));
    bwrap.arg("--die-with-parent").arg(hotcell_binary()).arg("mcp");
    let piped = bwrap.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut mcp = Mcp::over(Process::spawn(piped)).shake_hands();
    mcp.exec("echo 1 >f").stdout();

    // A new file needs only its hash to be taken back.
    let filled = mcp.exec("head -c 2M /dev/urandom >big; echo 2 >f");
    filled.notes("as a whole could not be checkpointed").notes("No space left").stdout();
    tool(&mut mcp, "undo", None).refused("No space left");
    assert_eq!(lab.read("f"), "2\n");

    let emptied = mcp.exec(": >big; echo 3 >f");
    emptied.notes("The old bytes of big could not be kept").notes("No space left").stdout();
    let result = tool(&mut mcp, "undo", None);
    assert_eq!((paths(&result.ok()["changed"]), &*lab.read("f")), (vec!["f"], "2\n"));
    assert_eq!(super::why(&result.fields, "big"), Some("unkept"));
    lab.host("rm big").ok();
    tool(&mut mcp, "undo", None).ok();
    assert_eq!(lab.read("f"), "1\n");
}

#[test]
fn with_all_state_on_a_full_disk_a_rename_says_so_and_gc_makes_room() {
    let lab = Lab::new();
    if !lab.needs(&["bwrap"]) {
        return;
    }
    lab.write("src/a", "");
    let state = lab.write("~/.local/state/hotcell/.keep", "").with_file_name("");
    lab.policy("[limits]\ndisk = 0");
    let script = r#"
        for n in 1 2 3 4 5; do "$0" run -- sh -c 'head -c 500K /dev/urandom >big' || exit; done
        "$0" up && "$0" exec -- true && "$0" runs >/dev/null || exit
        cat /dev/zero >"$1/filler"
        "$0" call exec '{"command": "mv src lib"}' --cell project
        "$0" down
        cat /dev/zero >>"$1/filler"
        "$0" verify || exit
        "$0" gc --max-size 1
        head -c 500K /dev/zero >"$1/room" && "$0" verify"#;
    let mut bwrap = lab.command(hotcell_tests::bwrap());
    bwrap.args(["--dev-bind", "/", "/", "--size", "268435456", "--tmpfs"]).arg(&state);
    bwrap.args(["--die-with-parent", "bash", "-c", script]).arg(hotcell_binary()).arg(&state);
    let printed = Outcome::of(&mut bwrap).ok();
    assert!(
        printed.contains("`undo` may not take back what this work has made or renamed"),
        "{printed}"
    );
}

#[test]
fn an_undo_that_cannot_write_a_file_leaves_it_whole_and_can_be_repeated() {
    let lab = Lab::new();
    lab.write("big", "x".repeat(200_000));
    change(&lab, "echo short >big; touch small");
    let limited =
        lab.host(&format!("trap '' XFSZ; ulimit -f 64; {:?} undo --yes", hotcell_binary()));
    assert!(limited.status == 1 && limited.stdout.contains("big (File too large"), "{limited:?}");
    assert_eq!(lab.host("ls -A; cat big").ok(), "big\nshort");
    undo(&lab);
    assert_eq!(lab.read("big").len(), 200_000);
}

#[test]
fn a_file_that_changes_while_it_is_read_is_whole_or_left_out() {
    const SIZE: u64 = 5 << 20;
    let lab = Lab::new();
    lab.write("still", "x");
    let file = File::create(lab.path("busy")).unwrap();
    file.set_len(SIZE).unwrap();
    let stop = AtomicBool::new(false);
    std::thread::scope(|scope| {
        // The first bytes are never behind the last, and never over one ahead.
        scope.spawn(|| {
            let begun = std::time::Instant::now();
            for count in 1_u64.. {
                [0, SIZE - 8]
                    .iter()
                    .for_each(|at| file.write_all_at(&count.to_le_bytes(), *at).unwrap());
                if stop.load(Ordering::Relaxed) || begun.elapsed() > hotcell_tests::PATIENCE {
                    break;
                }
            }
        });
        eventually("a checkpoint leaves it out", || {
            lab.hotcell(&["checkpoint", "--json"]).json()["left_out"] == 1
        });
        stop.store(true, Ordering::Relaxed);
    });
    for checkpoint in checkpoints(&lab) {
        let id = checkpoint["id"].as_str().unwrap();
        let result = lab.hotcell(&["restore", "--yes", "--json", id]).json();
        assert_eq!(super::why(&result, "busy") == Some("unstable"), checkpoint["left_out"] == 1);
        let bytes = std::fs::read(lab.path("busy")).unwrap();
        let [first, last] =
            [bytes.first_chunk(), bytes.last_chunk()].map(|it| u64::from_le_bytes(*it.unwrap()));
        assert!(first == last || first == last + 1, "{first} {last}");
    }
    assert_eq!(lab.hotcell(&["checkpoint", "--json"]).json()["files"], 2);
}

#[test]
fn more_new_data_than_one_checkpoint_takes_is_refused_unread() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    mcp.exec("mkdir data; truncate -s 64M data/{1..129}").notes("hold over 8GiB").stdout();
    mcp.exec("echo data >.gitignore").stdout();
    assert_eq!(checkpoints(&lab).pop().unwrap()["files"], 1);
}

#[test]
fn an_undo_is_not_done_while_a_folder_is_in_a_files_place() {
    let lab = Lab::new();
    lab.write("name", "old");
    change(&lab, "rm name; mkdir name; touch name/made");
    lab.write("name/mine", "");
    let undone = lab.hotcell(&["undo", "--yes"]);
    assert!(undone.status == 1 && undone.stdout.contains("is in its place"), "{undone:?}");
    lab.host("mv name/mine .").ok();
    undo(&lab);
    assert_eq!(lab.read("name"), "old");
}

#[test]
fn an_undo_finds_another_name_to_stage_under_if_its_own_is_taken() {
    let lab = Lab::new();
    lab.write("file", "old");
    change(&lab, "rm file; mkdir .hotcell-undo.sample; mkfifo .hotcell-undo.sample/pipe");
    undo(&lab);
    assert_eq!(lab.host("ls -A; cat file").ok(), ".hotcell-undo.sample\nfile\nold");
}
