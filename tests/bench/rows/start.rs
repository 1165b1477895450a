//! A whole cell's life, around a command that does nothing.

use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use hotcell_tests::{Lab, Mcp, is_root, test_virtualenv};

use super::{Figure, Row};
use crate::fixture::{bare, in_cell, lab};
use crate::timing::{interleave, time_command};

const ROUNDS: usize = 100;
/// The kernel takes a sandbox's namespaces apart after its exit. That must not slow the other side.
const REST: Duration = Duration::from_millis(20);

pub const SMALL: Row = Row {
    name: "start",
    measures: "`hotcell run -- /bin/true`, against bubblewrap",
    at_most: Some(2.5),
    goal: Some(1.5),
    measure: || {
        let lab = lab();
        compare(in_cell(&lab, &["/bin/true"]), bubblewrap(&lab))
    },
};

pub const CODEX: Row = Row {
    name: "start-codex",
    measures: "The same, against `codex sandbox`",
    at_most: None,
    goal: Some(0.2),
    measure: || {
        let lab = lab();
        let venv = test_virtualenv().expect("this row needs `make venv`");
        let found =
            format!("echo '{}'/lib/*/site-packages/codex_cli_bin/bin/codex", venv.display());
        let mut codex = bare(&lab, &[&lab.host(&found).ok(), "sandbox", "--", "/bin/true"]);
        // It warns of a home folder in /tmp.
        codex.stderr(Stdio::null());
        compare(in_cell(&lab, &["/bin/true"]), codex)
    },
};

pub const SCOPE: Row = Row {
    name: "start-scope",
    measures: "A delegated scope from systemd, which a start under `cgroup2` waits for",
    at_most: None,
    goal: None,
    measure: || {
        let lab = Lab::new();
        let manager = if is_root() { "--system" } else { "--user" };
        let request = ["systemd-run", manager, "--scope", "--quiet", "--property=Delegate=yes"];
        let mut scoped = bare(&lab, &[&request[..], &["/bin/true"]].concat());
        if !scoped.output().is_ok_and(|ended| ended.status.success()) {
            return Figure::Absent("no systemd");
        }
        let mut unscoped = bare(&lab, &["/bin/true"]);
        interleave(ROUNDS, || rested(&mut scoped), || rested(&mut unscoped)).by_difference()
    },
};

pub const LARGE: Row = Row {
    name: "start-large",
    measures: "What a workspace of 100,000 files adds to that, against `rg --files -uu` there",
    at_most: Some(1.2),
    goal: None,
    measure: || {
        let (large, small) = (lab(), lab());
        for number in 0..100_000 {
            large.write(format!("src/{}/{}/{number}.rs", number % 50, number / 2500), "");
        }
        large.hotcell(&["checkpoint"]).ok();
        let [mut in_large, mut in_small] = [&large, &small].map(|lab| in_cell(lab, &["/bin/true"]));
        let mut ripgrep = bare(&large, &["rg", "--files", "-uu"]);
        ripgrep.stdout(Stdio::null());
        let added = || rested(&mut in_large).saturating_sub(rested(&mut in_small));
        interleave(21, added, || rested(&mut ripgrep))
    },
};

pub const SERVER: Row = Row {
    name: "start-mcp",
    measures: "`hotcell mcp`, from the spawn to the first `exec` result, against bubblewrap",
    at_most: Some(3.0),
    goal: None,
    measure: || {
        let lab = lab();
        let mut theirs = bubblewrap(&lab);
        let ours = || {
            sleep(REST);
            let begun = Instant::now();
            let mut server = Mcp::start(&lab);
            assert_eq!(server.exec("true").stdout(), "");
            let took = begun.elapsed();
            server.finish();
            took
        };
        interleave(ROUNDS, ours, || rested(&mut theirs))
    },
};

pub const PRIVATE_FOLDER: Row = Row {
    name: "start-private",
    measures: "`hotcell run -- /bin/true` with a private folder of 20,000 files, against none",
    at_most: Some(1.2),
    goal: None,
    measure: || {
        let (with, without) = (lab(), lab());
        for number in 0..20_000 {
            with.write(format!("vault/{}/{number}", number / 100), "");
        }
        with.cell("cat vault/0/0").ok();
        with.policy("[paths]\nprivate = [\"vault/\"]\n");
        with.cell("cat vault/0/0").denied("Permission denied");
        compare(in_cell(&with, &["/bin/true"]), in_cell(&without, &["/bin/true"]))
    },
};

fn compare(mut subject: Command, mut baseline: Command) -> Figure {
    interleave(ROUNDS, || rested(&mut subject), || rested(&mut baseline))
}

fn rested(command: &mut Command) -> Duration {
    sleep(REST);
    time_command(command)
}

fn bubblewrap(lab: &Lab) -> Command {
    let found = lab.host("command -v bwrap");
    assert_eq!(found.status, 0, "this row needs bubblewrap (`bwrap`)");
    let options = "--unshare-all --die-with-parent --ro-bind /usr /usr \
        --symlink usr/bin /bin --symlink usr/lib /lib --symlink usr/lib64 /lib64 \
        --proc /proc --dev /dev --tmpfs /tmp /bin/true";
    let mut command = bare(lab, &[&found.ok()]);
    command.args(options.split_whitespace());
    command
}
