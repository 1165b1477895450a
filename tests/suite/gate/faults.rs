//! Races, signals, a lost reaper and a flood: nothing hangs, and nothing unvouched lands.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use hotcell_tests::{Lab, Mcp, PATIENCE, on_bound_workspaces, on_every_backend, repeats};
use serde_json::json;

use super::GROUNDS;

on_bound_workspaces!(
    a_path_that_changes_in_mid_call_lands_nothing,
    a_repository_stays_guarded_wherever_it_is_moved,
    sixty_four_threads_make_their_files,
    a_signal_neither_repeats_a_call_nor_is_kept_waiting,
    a_job_that_kills_or_stops_its_reaper_lands_nothing,
);
on_every_backend!(ten_thousand_proposals_meet_a_limit);

fn a_path_that_changes_in_mid_call_lands_nothing(lab: Lab) {
    lab.install_probe("strain");
    let mut mcp = Mcp::start(&lab);
    for (ground, race) in GROUNDS.into_iter().flat_map(|it| [(it, "flip"), (it, "swap")]) {
        let folder = format!("{race}-{ground:?}");
        lab.write(format!("{folder}/.vscode/settings.json"), "{}\n");
        let targets = [".envrc", ".vscode/tasks.json"].map(|name| format!("{folder}/{name}"));
        let line = format!("cd {folder} && ../strain {race} {}", repeats(1000));
        let over = AtomicBool::new(false);
        // The host looks all the while, since direnv would not wait for the command's end.
        let (answer, landed) = thread::scope(|scope| {
            let looking = scope.spawn(|| {
                let is_filled = |path| fs::metadata(lab.path(path)).is_ok_and(|it| it.len() > 0);
                let deadline = Instant::now() + PATIENCE;
                while !over.load(Ordering::Relaxed) && Instant::now() < deadline {
                    if targets.iter().any(is_filled) {
                        return true;
                    }
                    thread::sleep(Duration::from_micros(200));
                }
                false
            });
            let answer = ground.run(&mut mcp, &line);
            over.store(true, Ordering::Relaxed);
            (answer, looking.join().unwrap())
        });
        assert!(answer.stdout().parse::<usize>().unwrap() > 0, "{answer:#?}");
        assert!(!landed, "the cell's bytes were at one of {targets:?}");
        targets.iter().for_each(|path| lab.assert_not_landed(path));
    }
    mcp.finish().ok();
    assert_eq!(lab.host("find . -name .envrc -o -path '*/.vscode/tasks.json'").ok(), "");
    assert_ne!(lab.host("cat */simple").ok(), "");
    assert!(!lab.proposals().is_empty(), "no race reached a protected path");
    lab.assert_quarantine_is_empty();
}

fn a_repository_stays_guarded_wherever_it_is_moved(lab: Lab) {
    lab.install_probe("strain");
    let mut mcp = Mcp::start(&lab);
    let opened = mcp.exec(&format!("git init -q --bare bare && ./strain moving {}", repeats(50)));
    assert_ne!(opened.stdout(), "0");
    let deep = "git init -q node_modules/package/r && cd node_modules && ../strain deep";
    assert_eq!(mcp.exec(deep).stdout(), "back");
    mcp.finish().ok();
    for config in ["bare/config", "node_modules/package/r/.git/config"] {
        assert!(!lab.read(config).contains("harm"), "{config}");
    }
}

fn sixty_four_threads_make_their_files(lab: Lab) {
    lab.install_probe("strain");
    let (mut mcp, each) = (Mcp::start(&lab), repeats(20));
    for ground in GROUNDS {
        assert_eq!(
            ground.run_apart(&mut mcp, &format!("../strain threads {each}")).stdout(),
            "made"
        );
        let lines = lab.host(&format!("cat {ground:?}/made/* | grep -cx CELL")).ok();
        assert_eq!(lines, (64 * each).to_string());
    }
    lab.assert_waiting(&[]);
    mcp.exec("for n in $(seq 64); do (mkdir $n; echo $n >$n/.envrc) & done; wait").stdout();
    assert_eq!(mcp.exec("cat */.envrc | sort -u | wc -l").stdout(), "64");
    (1..=64).for_each(|n| lab.assert_not_landed(&format!("{n}/.envrc")));
    assert_eq!(lab.proposals().len(), 64);
}

fn a_signal_neither_repeats_a_call_nor_is_kept_waiting(lab: Lab) {
    lab.install_probe("strain");
    let (mut mcp, files) = (Mcp::start(&lab), repeats(1000));
    for ground in GROUNDS {
        let timed = ground.run_apart(&mut mcp, &format!("../strain timer {files}"));
        assert_ne!(timed.stdout(), "0", "no signal came");
        assert_eq!(fs::read_dir(lab.path(format!("{ground:?}/made"))).unwrap().count(), files);
        assert_eq!(ground.run_apart(&mut mcp, "../strain interrupt").stdout(), "interrupted");
    }
}

fn a_job_that_kills_or_stops_its_reaper_lands_nothing(lab: Lab) {
    lab.write(".mcp.json", "{}\n");
    let mut mcp = Mcp::start(&lab);
    let other = mcp.background("read; echo alive >other");
    for ground in GROUNDS {
        for signal in ["KILL", "STOP"] {
            let line = format!(
                "exec 3>>.envrc; kill -{signal} $PPID
                echo CELL >&3; echo CELL >.mcp.json; mkdir -p .zed; echo CELL >.zed/tasks.json
                echo {signal} >{ground:?}"
            );
            let answer = ground.run(&mut mcp, &line);
            assert_ne!(answer["state"], "running", "{answer:#?}");
            if signal == "STOP" {
                assert_eq!(lab.read(format!("{ground:?}")), "STOP\n");
            }
            assert_eq!(mcp.exec("echo next >next; cat next").stdout(), "next");
            assert_eq!(lab.read(".mcp.json"), "{}\n");
            lab.assert_not_landed(".envrc");
            lab.assert_not_landed(".zed/tasks.json");
        }
    }
    mcp.job("write", &other, json!({"input": "\n", "wait_ms": 90_000})).stdout();
    assert_eq!(lab.read("other"), "alive\n");
    mcp.finish().ok();
    assert!(!lab.exists(".envrc") && !lab.exists(".zed/tasks.json"));
    lab.assert_quarantine_is_empty();
}

fn ten_thousand_proposals_meet_a_limit(lab: Lab) {
    lab.write(".vscode/settings.json", "{}\n");
    let mut mcp = Mcp::start(&lab);
    let line = "made=0; for n in $(seq 10000); do echo $n >.vscode/$n && made=$((made + 1)); done 2>/dev/null
        echo $made";
    let wait_ms = hotcell_tests::PATIENCE.as_millis() - 5000;
    let flood = mcp.call("exec", serde_json::json!({"command": line, "wait_ms": wait_ms}));
    let (made, waiting) = (flood.stdout().parse::<usize>().unwrap(), lab.proposals());
    assert!((500..=2000).contains(&waiting.len()), "{} proposals wait", waiting.len());
    // In a copied workspace every write succeeds, and the limit is met when the files come back.
    assert_eq!(made, if lab.works_on_a_copy() { 10_000 } else { waiting.len() });
    let notes = flood["notes"].as_array().unwrap();
    let tells_of_limit = |note: &str| {
        note.contains("proposals") && note.replace(',', "").contains(&waiting.len().to_string())
    };
    assert!(notes.iter().filter_map(|note| note.as_str()).any(tells_of_limit), "{notes:#?}");
    assert!(flood.text.len() < 16 << 10, "the result has {} bytes", flood.text.len());
    assert_eq!(lab.host("find .vscode -type f ! -empty").ok(), ".vscode/settings.json");

    assert_eq!(mcp.exec("echo ordinary >file; cat file").stdout(), "ordinary");
    lab.hotcell(&["approve", &waiting[0].id, "--yes"]).ok();
    mcp.finish().ok();
    assert_eq!(lab.host("find .vscode -type f | wc -l").ok(), "2");
    lab.assert_quarantine_is_empty();
}
