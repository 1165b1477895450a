//! Random changes, undos and kills, against plain copies. `HOTCELL_SEED` chooses another run.

use std::time::Instant;

use hotcell_tests::{Dice, Lab, Mcp, repeats};
use rustix::process::Signal;

use super::{Copy, assert_is, checkpoints, copy, tool, undo};

/// There are few, so that files, folders and symlinks take each other's places.
fn random_path(dice: &mut Dice) -> String {
    const NAMES: [&str; 4] = ["a", "b", r"$'\xfe%'", "'c d'"];
    (0..=dice.below(3)).map(|_| dice.pick(&NAMES)).collect::<Vec<_>>().join("/")
}

fn random_command(dice: &mut Dice) -> String {
    let (path, other, number) = (random_path(dice), random_path(dice), dice.below(1000));
    match dice.below(10) {
        0 | 1 => format!("mkdir -p \"$(dirname {path})\"; echo {number} >{path}"),
        2 => format!("seq {number} >>{path}"),
        3 => format!("mkdir -p {path}"),
        4 => format!("rm -rf {path}"),
        5 => format!("mv -T {path} {other}"),
        6 => format!("rm -rf {path}; ln -s {other} {path}"),
        7 => format!("chmod {} {path}", ["700", "755", "770"][number % 3]),
        8 => format!("cp -aT {path} {other}"),
        _ => format!("rm -rf {path}; : >{path}"),
    }
}

#[test]
fn random_changes_and_undos_agree_with_a_plain_copy() {
    let (lab, mut dice) = (Lab::new(), Dice::seeded());
    lab.write("mine/first", "");
    let mut mcp = Mcp::start(&lab);
    // The copies at both ends of each change that is not undone, and the copy at some checkpoints.
    let mut changes: Vec<(Copy, Copy)> = Vec::new();
    let mut marks = vec![(tool(&mut mcp, "create", None).string("id").to_owned(), copy(&lab))];
    let mut undone = 0;
    for step in 0..repeats(300) {
        let before = copy(&lab);
        match dice.below(20) {
            0..=9 => {
                let line: Vec<_> = (0..=dice.below(4)).map(|_| random_command(&mut dice)).collect();
                mcp.exec(&line.join("; ")).ok();
            }
            10..=14 => {
                let Some((old, new)) = changes.pop() else { continue };
                let mut expected = before;
                expected.retain(|path, _| old.get(path) == new.get(path));
                expected.extend(old.into_iter().filter(|(path, it)| new.get(path) != Some(it)));
                if dice.below(4) == 0 {
                    _ = undo(&lab)
                } else {
                    _ = tool(&mut mcp, "undo", None).ok()
                }
                assert_is(&lab, &expected, &format!("after the undo of step {step}"));
                undone += 1;
                continue;
            }
            15 | 16 => {
                lab.write(format!("mine/{step}"), "the person's");
                continue;
            }
            17 => {
                marks.push((tool(&mut mcp, "create", None).string("id").to_owned(), before.clone()))
            }
            _ => {
                let (id, expected) = &marks[dice.below(marks.len())];
                tool(&mut mcp, "restore", Some(id)).ok();
                assert_is(&lab, expected, &format!("after the restore of step {step}"));
            }
        }
        changes.extend(Some((before, copy(&lab))).filter(|(before, after)| before != after));
    }
    assert!(undone >= repeats(300) / 15, "only {undone} changes were undone");
    lab.hotcell(&["verify"]).ok();
}

#[test]
fn two_hundred_kills_leave_a_store_that_verifies() {
    let (lab, mut dice) = (Lab::new(), Dice::seeded());
    let write = |number: usize, round: usize| {
        lab.write(format!("{}/{number}", number % 4), format!("{number} {round}\n").repeat(300));
    };
    (0..24).for_each(|number| write(number, 0));
    let first = copy(&lab);
    let commands: [&[&str]; 5] = [
        &["checkpoint"],
        &["restore", "--yes", "1"],
        &["undo", "--yes", "--force"],
        &["run", "--checkpoint", "--", "sh", "-c", "date +%N >made"],
        &["gc"],
    ];
    lab.hotcell(&["checkpoint"]).ok();
    let mut spans = commands.map(|command| {
        (0..12).for_each(|number| write(number, dice.below(1000)));
        let begun = Instant::now();
        lab.hotcell(command).ok();
        begun.elapsed()
    });
    let (mut kills, mut round, mut known) = (0, 0, Vec::new());
    while kills < repeats(200) {
        round += 1;
        (0..12).for_each(|_| write(dice.below(24), round));
        let which = dice.below(commands.len());
        let process = lab.start(commands[which]);
        // The moment of the kill is this test's input. It follows the machine's speed.
        std::thread::sleep(spans[which].mul_f64(0.3 + dice.below(700) as f64 / 1000.0));
        process.signal(Signal::KILL);
        let ended = process.finish();
        assert!(matches!(ended.status, 0 | -9) || ended.stderr.contains("no change"), "{ended:?}");
        spans[which] = spans[which].mul_f64(if ended.status == -9 { 1.04 } else { 0.8 });
        kills += usize::from(ended.status == -9);
        for (path, (_, bytes)) in copy(&lab).iter().filter(|(path, _)| path.iter().count() == 2) {
            let line = &bytes[..bytes.len() / 300];
            let is_whole = !line.is_empty() && *bytes == line.repeat(300);
            assert!(is_whole || path.ends_with(".hotcell-undo.sample"), "{path:?} is torn");
        }
        if round % 25 == 0 {
            lab.hotcell(&["verify"]).ok();
            let listed = checkpoints(&lab);
            assert!(listed.starts_with(&known), "a checkpoint was lost");
            known = listed;
        }
    }
    lab.hotcell(&["verify"]).ok();
    lab.hotcell(&["restore", "--yes", "1"]).ok();
    assert_is(&lab, &first, "after all the kills");
}
