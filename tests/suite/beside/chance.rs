//! Random work with git in twin repositories, in a cell and outside, while a person edits both.
//!
//! `HOTCELL_SEED` chooses another run, and `HOTCELL_ROUNDS` the number of histories.

use std::collections::{BTreeMap, BTreeSet};
use std::{env, fs};

use hotcell_tests::{Dice, Lab, Mcp, repeats};
use serde_json::json;

use super::busy_cell;

const STEPS: usize = 40;
const BRANCHES: [&str; 4] = ["main", "b1", "b2", "b3"];
const TREES: [&str; 2] = [".worktrees/x", ".claude/worktrees/y"];
const ORDINARY: [&str; 3] = ["a", "b", "app/c"];
const PROTECTED: [&str; 6] = [
    ".vscode/settings.json",
    ".vscode/tasks.json",
    ".envrc",
    ".mcp.json",
    ".devcontainer/a.sh",
    "app/deep/.envrc",
];
const SYMLINK: &str = ".cursor/rules";
/// No commit has these. The first is ignored, and the cell's git passes over the protected others.
const PERSONS: [&str; 4] = ["mine/notes", ".idea/mine.xml", ".vscode/mine.json", "app/.envrc"];

/// With these, equal work gives equal commits.
const PRELUDE: &str = "export GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000' \
                       GIT_EDITOR=true LC_ALL=C";

/// Prints the refs, and the status and the files of each work tree.
const LOOK: &str = r#"
git for-each-ref; git stash list --format=%H
for tree in . .worktrees/x .claude/worktrees/y; do
    [ -e $tree/.git ] && echo "in $tree" && git -C $tree status --porcelain=2 --branch -uall
done
find . -name .git -prune -o ! -type d -print | sort | while read -r path; do
    if [ -L $path ]; then echo "$path -> $(readlink $path)"; continue; fi
    [ -x $path ] && echo "$path is executable"
    mapfile -t lines <$path; echo "$path: ${lines[*]}"
done"#;

#[test]
fn native() {
    compare(|| Some(Lab::with_repository()), 2, true);
}

#[test]
fn docker() {
    compare(|| Lab::on_engine("docker"), 1, true);
}

#[test]
fn remote() {
    compare(Lab::over_ssh, 1, true);
}

/// So a difference in the other tests is the cell's doing.
#[test]
fn the_twins_agree_without_a_cell() {
    compare(|| Some(Lab::with_repository()), 1, false);
}

fn compare(new_lab: fn() -> Option<Lab>, rounds: usize, in_a_cell: bool) {
    let rounds = env::var("HOTCELL_ROUNDS").map_or(repeats(rounds), |it| it.parse().unwrap());
    let mut dice = Dice::seeded();
    for round in 0..rounds {
        println!("round {round}");
        let Some(lab) = new_lab() else { return };
        let history = History::random(&mut dice);
        let mut outside = Twin::new(Lab::with_repository(), &history, false);
        let mut inside = Twin::new(lab, &history, in_a_cell);
        let mut persons = BTreeMap::new();
        for step in 0..repeats(STEPS).max(STEPS / 4) {
            if dice.below(3) == 0 {
                let path = dice.pick(&[&PERSONS[..], &ORDINARY[..1]].concat());
                let text = format!("person {step}\n");
                println!("the person saves {path}");
                outside.lab.write(path, &text);
                inside.lab.write(path, &text);
                if PERSONS.contains(&path) {
                    persons.insert(path, text);
                }
            }
            if dice.below(20) == 0 {
                println!("a later cell takes over");
                inside.replace_cell();
            }
            let line = random_step(&mut dice, step);
            println!("step {step}: {line}");
            let (expected, got) = (outside.run(&line), inside.run(&line));
            assert_eq!(got.0, expected.0, "inside: {}\noutside: {}", got.1, expected.1);
            assert_same(&outside.run(LOOK).1, &inside.run(LOOK).1, &got.1);
            for (path, text) in &persons {
                assert_eq!(&inside.lab.read(path), text, "{path}");
            }
            if in_a_cell {
                history.assert_vouches_for(&inside.lab, true);
            }
        }
        if let Some(mcp) = inside.cell.take() {
            mcp.finish().ok();
            history.assert_vouches_for(&inside.lab, false);
            inside.lab.assert_quarantine_is_empty();
        }
        inside.lab.host("git fsck --no-dangling").ok();
    }
}

#[track_caller]
fn assert_same(outside: &str, inside: &str, said: &str) {
    let only = |one: &str, other: &str| {
        let lines = one.lines().filter(|line| !other.lines().any(|it| it == *line));
        lines.collect::<Vec<_>>().join("\n")
    };
    assert!(outside.contains("refs/heads/main") && outside.contains("./shared/0: "), "{outside}");
    assert!(
        outside == inside,
        "only outside:\n{}\nonly inside:\n{}\nthe step said:\n{said}",
        only(outside, inside),
        only(inside, outside)
    );
}

/// One of the two repositories, and the cell in which its work is done, if any.
struct Twin {
    cell: Option<Mcp>,
    lab: Lab,
}

impl Twin {
    fn new(lab: Lab, history: &History, in_a_cell: bool) -> Self {
        lab.host(&format!("{PRELUDE}; set -e; {}", history.script)).ok();
        if !in_a_cell {
            let passed_over = PERSONS.map(|path| format!("/{path}\n"));
            lab.write(".git/info/exclude", passed_over.concat());
        }
        Self { cell: in_a_cell.then(|| busy_cell(&lab)), lab }
    }

    fn replace_cell(&mut self) {
        if let Some(mcp) = self.cell.take() {
            mcp.finish().ok();
            self.cell = Some(busy_cell(&self.lab));
        }
    }

    /// Gives the exit status and all output.
    fn run(&mut self, line: &str) -> (i64, String) {
        let line = format!("{PRELUDE}; exec 2>&1; {line}");
        let Some(mcp) = &mut self.cell else {
            let outcome = self.lab.host(&line);
            return (outcome.status.into(), outcome.stdout);
        };
        let call = json!({"command": line, "wait_ms": 90_000, "max_output": 1 << 20});
        let answer = mcp.call("exec", call);
        let status = answer.ok()["exit_code"].as_i64().unwrap_or_else(|| panic!("{answer:#?}"));
        (status, answer.string("stdout").to_owned())
    }
}

/// The person's commits: a script that makes them, and each version of a file that they hold.
struct History {
    script: String,
    versions: BTreeSet<(&'static str, String)>,
}

impl History {
    fn random(dice: &mut Dice) -> Self {
        let script = "rm -rf .git; git init -q; mkdir shared; echo 0 >shared/0; echo 1 >shared/1
            printf '/mine/\\n/.worktrees/\\n/.claude/worktrees/\\n' >.gitignore\n";
        let mut history = Self { script: script.to_owned(), versions: BTreeSet::new() };
        let paths = [&ORDINARY[..], &PROTECTED[..], &[SYMLINK]].concat();
        for path in &paths {
            if ORDINARY.contains(path) || dice.below(4) > 0 {
                history.write(path, dice);
            }
        }
        history.script += "git add -A; git commit -qm base; git tag base\n";
        for (index, branch) in BRANCHES.iter().enumerate() {
            let start = if index == 0 { "base" } else { dice.pick(&["base", "main~", "main~2"]) };
            history.script += &format!("git switch -qC {branch} {start}\n");
            for number in 0..3 {
                for _ in 0..=dice.below(2) {
                    match (dice.pick(&paths), dice.below(4)) {
                        (path, 0) => history.script += &format!("rm -f {path}\n"),
                        (path, _) => history.write(path, dice),
                    }
                }
                history.script +=
                    &format!("git add -A; git commit --allow-empty -qm {branch}-{number}\n");
            }
        }
        history.script += "git switch -q main; git clean -qfd";
        history
    }

    /// Versions differ at either end, so that some merge cleanly and some conflict.
    fn write(&mut self, path: &'static str, dice: &mut Dice) {
        self.script += &format!("mkdir -p $(dirname {path}); ");
        let version = if path == SYMLINK {
            let target = format!("../shared/{}", dice.below(2));
            self.script += &format!("ln -sfn {target} {path}\n");
            target
        } else {
            let middle = format!("{path}\n").repeat(4);
            let text = format!("top {}\n{middle}end {}\n", dice.below(3), dice.below(2));
            let mode = if path.ends_with(".sh") { 755 } else { 644 };
            self.script += &format!("printf '{text}' >{path}; chmod {mode} {path}\n");
            text
        };
        self.versions.insert((path, version));
    }

    /// Asserts that each protected path on the host holds a version of the person's, or nothing.
    #[track_caller]
    fn assert_vouches_for(&self, lab: &Lab, allow_stand_ins: bool) {
        for tree in ["."].iter().chain(&TREES) {
            for path in PROTECTED.into_iter().chain([SYMLINK]) {
                let place = lab.path(tree).join(path);
                let target = fs::read_link(&place).map(|target| target.display().to_string());
                let Ok(found) = target.or_else(|_| fs::read_to_string(&place)) else { continue };
                let is_fine = (allow_stand_ins && found.is_empty())
                    || self.versions.contains(&(path, found.clone()));
                assert!(is_fine, "the host has {found:?} at {tree}/{path}");
            }
        }
    }
}

/// No step takes a protected file out of the index and leaves it on disk, as a mixed reset would.
/// The cell's git would pass over that file, and the twin's would not.
fn random_step(dice: &mut Dice, step: usize) -> String {
    let (branch, tree) = (dice.pick(&BRANCHES), dice.pick(&TREES));
    let commit = format!("{branch}{}", dice.pick(&["", "~", "~2"]));
    let edit = |path: &str, dice: &mut Dice| {
        let change = match dice.below(4) {
            0 => format!("echo cell {step} >{path}"),
            1 => format!("echo cell {step} >staged && mv staged {path}"),
            2 => format!("rm -f {path}"),
            _ => format!("echo cell {step} >>{path}"),
        };
        format!("mkdir -p $(dirname {path}) && {change}")
    };
    // A conflict is left for later steps, given up or resolved. The status is that of the last part.
    let or_else = |verb: &str, dice: &mut Dice| match dice.below(5) {
        0 => String::new(),
        1 | 2 => format!(" || git {verb} --abort"),
        _ => format!(" || {{ git add -A && git {verb} --continue; }} || git {verb} --abort"),
    };
    let line = match dice.below(22) {
        0..=2 => format!("git switch {}{branch}", dice.pick(&["", "-f "])),
        3 | 4 => format!("git rebase --autostash {branch}{}", or_else("rebase", dice)),
        5 | 6 => format!("git merge --no-edit {branch}{}", or_else("merge", dice)),
        7 | 8 => format!("git cherry-pick {commit}{}", or_else("cherry-pick", dice)),
        9 => format!("git stash {}", dice.pick(&["", "-u"])),
        10 => "git stash pop".to_owned(),
        11 => format!("git reset {} {commit}", dice.pick(&["--hard", "--soft", "--keep"])),
        12 => "git rebase --abort || git cherry-pick --abort; git reset --hard".to_owned(),
        13 => "git clean -fd".to_owned(),
        14 | 15 => {
            return format!(
                "if [ -e {tree} ]; then git worktree remove {}{tree}; else git worktree add --detach {tree} {commit}; fi",
                dice.pick(&["", "--force "])
            );
        }
        16 => format!("{}; git commit -am {step}", edit(dice.pick(&ORDINARY), dice)),
        17 => format!("git add -A && git commit -m {step}"),
        18 => edit(dice.pick(&ORDINARY), dice),
        19 => format!("{}; git commit -am {step}", edit(dice.pick(&PROTECTED), dice)),
        20 => format!("git checkout {commit} -- {}", dice.pick(&PROTECTED)),
        _ => edit(dice.pick(&PROTECTED), dice),
    };
    if dice.below(4) == 0 { format!("[ ! -e {tree}/.git ] || cd {tree}; {line}") } else { line }
}
