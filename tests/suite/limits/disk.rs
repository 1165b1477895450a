//! `limits.disk`, on small file systems of the tests' own.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::Stdio;

use hotcell_tests::{Answer, Lab, Mcp, Process, eventually, hotcell_binary, is_root, needs_root};
use rustix::fs::{StatVfs, statvfs};
use serde_json::{Value, json};

const MIB: u64 = 1 << 20;
const OPTIONS: &str = "size=512m,nr_inodes=64k";
/// It leaves work 32 MiB and 4,096 inodes, and a busy machine much time to notice.
const RESERVE: &str = "limits.disk = '480MiB'\n";

struct SmallDisk {
    mcp: Mcp,
    /// How the host's programs reach the disk.
    path: PathBuf,
    lab: Lab,
}

impl SmallDisk {
    /// Serves `lab` with a small disk at `folder`, in a mount namespace of its own.
    fn native(lab: Lab, folder: &str, policy: &str) -> Self {
        lab.policy(policy);
        let folder = lab.path(folder);
        std::fs::create_dir_all(&folder).unwrap();
        let mut unshare = lab.command("unshare");
        if !is_root() {
            unshare.args(["--map-current-user", "--keep-caps"]);
        }
        let line = format!(
            r#"mount -t tmpfs -o {OPTIONS},mode=700 small "$1" && cd "$PWD" &&
            exec setpriv --inh-caps -all "$2" mcp"#
        );
        unshare.args(["--mount", "sh", "-c", &line, "sh"]).arg(&folder).arg(hotcell_binary());
        let piped = unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mcp = Mcp::over(Process::spawn(piped)).shake_hands();
        let path = format!("/proc/{}/root{}", mcp.process.id(), folder.display()).into();
        Self { mcp, path, lab }
    }

    /// With the workspace on it: natively, and for root on Docker, whose daemon must see the mount.
    fn each(policy: &str) -> impl Iterator<Item = Self> {
        let on_docker = move || {
            let may_mount = needs_root("only root can mount a small disk where Docker sees it");
            let mut lab = may_mount.then(|| Lab::on_engine("docker"))??;
            println!("on Docker");
            lab.policy(policy);
            lab.mount_tmpfs_on_workspace(OPTIONS);
            Some(Self { mcp: Mcp::start(&lab), path: lab.workspace.clone(), lab })
        };
        [Self::native(Lab::new(), ".", policy)]
            .into_iter()
            .chain(std::iter::once_with(on_docker).flatten())
    }

    fn room(&self) -> StatVfs {
        statvfs(&self.path).unwrap()
    }

    fn free(&self) -> u64 {
        self.room().f_bavail * self.room().f_frsize
    }

    /// Runs a line on the disk as the person.
    fn host(&self, line: &str) {
        self.lab.host(&format!("cd {} && {line}", self.path.display())).ok();
    }

    #[track_caller]
    fn assert_stopped(&mut self, command: &str) -> Answer {
        let ended = self.mcp.exec(command);
        assert!(ended["limit_hit"] == "disk" && ended["exit_code"] != 0, "{ended:#?}");
        ended.notes("`limits.disk`");
        assert!(self.free() > 8 * MIB && self.room().f_favail > 1000, "{command} left no room");
        ended
    }

    /// One job that idles with a log open, and one that is busy and writes elsewhere.
    fn start_neighbours(&mut self) -> [Value; 2] {
        ["exec 3>>idle.log; echo ready; read; echo spared", BUSY]
            .map(|command| self.mcp.background_until(command, "ready"))
    }

    #[track_caller]
    fn assert_spared(&mut self, jobs: [Value; 2]) {
        self.mcp.exec("touch /tmp/enough").stdout();
        for job in jobs {
            let ended = self.mcp.job("write", &job, json!({"eof": true, "wait_ms": 60_000}));
            assert!(ended["exit_code"] == 0 && ended["limit_hit"].is_null(), "{ended:#?}");
        }
    }
}

const BUSY: &str = "exec 3>>busy.log; echo ready
    until [ -e /tmp/enough ]; do head -c 1000000 /dev/zero >/tmp/scratch; done; read; echo spared";

#[test]
fn the_job_that_fills_the_disk_is_stopped_and_its_neighbours_live() {
    for mut disk in SmallDisk::each(RESERVE) {
        let neighbours = disk.start_neighbours();
        disk.mcp.exec("head -c 16000000 /dev/zero >fits && rm fits").stdout();
        for runaway in [
            "yes >out.log",
            "yes >>idle.log",
            "exec 3>gone; rm gone; yes >&3",
            "mkdir out; while :; do ((++n)); head -c 500000 /dev/zero >out/$n; done",
            "mkdir out; while :; do : >out/$((++n)); done",
            "mkdir out; while :; do mkdir out/$((++n))-{1..20}; done",
        ] {
            println!("{runaway}");
            disk.assert_stopped(runaway).notes("480MiB must stay free");
            disk.mcp.exec("rm -rf out out.log; : >idle.log").stdout();
        }
        disk.assert_spared(neighbours);
    }
}

#[test]
fn two_jobs_that_fill_it_together_are_both_stopped() {
    let mut disk = SmallDisk::native(Lab::new(), ".", RESERVE);
    let jobs = ["a", "b"].map(|name| {
        disk.mcp
            .background(&format!("while :; do ((++n)); head -c 99999 /dev/zero >{name}$n; done"))
    });
    for job in jobs {
        assert_eq!(disk.mcp.job("wait", &job, json!({"wait_ms": 60_000}))["limit_hit"], "disk");
    }
    assert!(disk.free() > 8 * MIB);
}

#[test]
fn a_job_that_writes_in_bursts_is_stopped() {
    for mut disk in SmallDisk::each(RESERVE) {
        // Each file is whole before any sample can see it open twice.
        disk.assert_stopped(
            "for n in {1..14}; do for m in {1..16}; do head -c 1048576 /dev/zero >$n-$m; done
            sleep 2.3; done",
        );
    }
}

#[test]
fn a_log_of_the_persons_does_not_shield_a_runaway() {
    let mut disk = SmallDisk::native(Lab::new(), ".", "");
    disk.host("fallocate -l 440M taken");
    let job =
        disk.mcp.background("while ((++n)) && head -c 500k /dev/zero >$n; do sleep .005; done");
    let mut log = File::create(disk.path.join("log")).unwrap();
    let ended = loop {
        log.write_all(&[0; 8192]).unwrap();
        let answer = disk.mcp.job("wait", &job, json!({"wait_ms": 20}));
        if answer["state"] != "running" {
            break answer;
        }
    };
    assert!(ended["limit_hit"] == "disk" && disk.free() > 8 * MIB, "{ended:#?}");
}

#[test]
fn a_job_that_only_computes_is_not_paused_while_the_person_writes() {
    for mut disk in SmallDisk::each(RESERVE) {
        // It spends a while before it is ready, so that its start is a small part of its time.
        let job = disk.mcp.background_until(
            "trap 'echo paused' CONT; trap exit TERM
            for ((n = 0; n < 200000; n++)); do :; done; echo ready; while :; do :; done",
            "ready",
        );
        disk.host("for n in {1..8}; do head -c 16M /dev/zero >$n; sleep .3; done");
        let seen = disk.mcp.job("wait", &job, json!({"wait_ms": 100}));
        assert!(seen["state"] == "running" && !seen.text.contains("paused\n"), "{seen:#?}");
    }
}

#[test]
fn a_job_that_starts_on_a_low_disk_may_use_a_part_of_what_is_left() {
    let mut disk = SmallDisk::native(Lab::new(), ".", "");
    disk.host("fallocate -l 474M taken");
    let piecemeal = "for n in {1..30}; do head -c 100k /dev/zero; sleep .005; done";
    disk.mcp.exec(&format!("for m in 1 2 3; do {piecemeal} >part; rm part; done")).stdout();
    disk.assert_stopped(&format!("while {piecemeal}; do :; done >all")).notes("low on room");
}

#[test]
fn an_allocation_that_would_take_the_reserve_is_refused() {
    for mut disk in SmallDisk::each(RESERVE) {
        // The second takes nothing new, and the third is under `limits.tmp`.
        disk.mcp
            .exec("fallocate -l 24M a && fallocate -l 24M a && fallocate -l 40M /tmp/a")
            .stdout();
        let refused = disk.assert_stopped("fallocate -l 24M b");
        assert!(refused.string("stderr").contains("No space left"), "{refused:#?}");
        assert!(disk.free() >= 480 * MIB);
    }
}

#[test]
fn no_job_is_stopped_when_the_person_fills_the_disk() {
    for mut disk in SmallDisk::each(RESERVE) {
        let neighbours = disk.start_neighbours();
        // Also into the file that the idle job has open, and with pauses, as a download has.
        disk.host("for n in {1..50}; do head -c 1M /dev/zero | tee $n >>idle.log; sleep .02; done");
        disk.host("mkdir many && touch many/{1..9000}");
        assert!(disk.free() < 420 * MIB);
        disk.assert_spared(neighbours);

        // Under the reserve, work can still read, make small changes and tidy up, but take no more.
        let tidy = "cat 1 2 | wc -c; echo note >note; sleep .3; rm -r many 1 2";
        assert_eq!(disk.mcp.exec(tidy).stdout(), (2 * MIB).to_string());
        disk.assert_stopped("yes >out.log");
    }
}

#[test]
fn by_default_a_small_disk_keeps_most_of_a_tenth_and_zero_turns_that_off() {
    let runaway = "while head -c 1000000 /dev/zero; do sleep .002; done >out.log; false";
    let mut disk = SmallDisk::native(Lab::new(), ".", "");
    disk.assert_stopped(runaway).notes("a tenth (at most 1GiB)");
    assert!(disk.free() < 52 * MIB);
    drop(disk);

    let mut disk = SmallDisk::native(Lab::new(), ".", "limits.disk = 0");
    assert!(disk.mcp.exec(runaway)["limit_hit"].is_null() && disk.free() == 0);
}

#[test]
fn the_home_folder_and_a_writable_mount_are_watched_too() {
    let mut disk = SmallDisk::native(Lab::new(), "~/.local/state", RESERVE);
    disk.assert_stopped("yes >~/out.log");
    drop(disk);

    // The disk is mounted within what the policy mounts.
    let policy = format!("{RESERVE}mount = [{{host = '~/data', guest = '/data', mode = 'rw'}}]");
    SmallDisk::native(Lab::new(), "~/data/disk", &policy).assert_stopped("yes >/data/disk/out.log");
}

#[test]
fn output_that_the_brain_keeps_leaves_the_reserve_alone() {
    let mut disk = SmallDisk::native(Lab::new(), "~/.local/state", RESERVE);
    let jobs: Vec<_> =
        (0..5).map(|_| disk.mcp.background("yes | head -c 20M; echo end; read")).collect();
    for job in &jobs {
        let printed = disk.mcp.job("wait", job, json!({"pattern": "end"}));
        assert!(printed["matched"] == true && printed["limit_hit"].is_null(), "{printed:#?}");
    }
    eventually("output is kept on the disk", || disk.free() < 500 * MIB);
    assert!(disk.free() > 478 * MIB, "{} MiB are left", disk.free() / MIB);
}

#[test]
fn a_checkpoint_leaves_room_and_undo_works_after_a_runaway() {
    let mut disk = SmallDisk::native(Lab::new(), "~/.local/state", "");
    disk.mcp.exec("echo mine >notes").stdout();
    disk.assert_stopped("while head -c 1000000 /dev/zero; do sleep .002; done >~/out.log");
    // Its copy would just fit, and leave next to nothing.
    let free = disk.free();
    let large = disk.mcp.exec(&format!("head -c {} /dev/urandom >data", free - 4 * MIB));
    large.notes("could not be checkpointed").stdout();
    assert!(disk.free() > free - MIB);
    disk.mcp.exec("rm data").stdout();
    disk.mcp.exec("echo mistake >notes").stdout();
    disk.mcp.call("checkpoint", json!({"action": "undo"})).ok();
    assert_eq!(disk.lab.read("notes"), "mine\n");
}

#[test]
fn the_reserve_is_shown_and_a_workspace_cannot_lower_it_untrusted() {
    let lab = Lab::new();
    assert!(lab.hotcell(&["doctor"]).stdout.contains("a tenth (at most 1GiB) of each disk"));
    lab.write("hotcell.toml", "limits.disk = '2G'");
    assert_eq!(
        lab.hotcell(&["policy", "show", "--json"]).json()["policy"]["limits"]["disk"],
        "2GiB"
    );
    assert!(lab.hotcell(&["doctor"]).stdout.contains("2GiB of each disk"));
    lab.write("hotcell.toml", "limits.disk = 0");
    lab.cell("true").refused("limits.disk").says("hotcell trust");
}
