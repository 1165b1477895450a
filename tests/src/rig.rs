//! A lab for tests of leases and limits: it has the probes, and one mechanism of limits.

use std::fs::File;
use std::ops::Deref;
use std::process::{Command, Stdio};
use std::{env, io};

use rustix::process::geteuid;
use serde_json::json;

use crate::{Lab, Mcp, Outcome, Process, children, hotcell_binary, not_for_this_user};

const PROBES: [(&str, &[u8]); 2] = [
    ("glutton", include_bytes!(concat!(env!("OUT_DIR"), "/glutton"))),
    ("tree", include_bytes!(concat!(env!("OUT_DIR"), "/tree"))),
];

pub struct Rig {
    lab: Lab,
    without_cgroups: bool,
}

/// How often to repeat something: `count` times, or a tenth of that on an emulated processor.
pub fn repeats(count: usize) -> usize {
    if env::var_os("HOTCELL_EMULATED").is_some() { count.div_ceil(10) } else { count }
}

impl Rig {
    /// With the best mechanism that this user has. `limits` is the body of the policy's table.
    pub fn new(limits: &str) -> Self {
        let lab = Lab::new();
        lab.policy(&format!("[limits]\n{limits}\n"));
        for (name, program) in PROBES {
            lab.write(format!("~/probes/{name}"), program);
        }
        // Another test's fork could inherit a file that we write, and then it could not be executed.
        lab.host("install ~/probes/* .").ok();
        Self { lab, without_cgroups: false }
    }

    pub fn watchdog(limits: &str) -> Self {
        let mut rig = Self { without_cgroups: true, ..Self::new(limits) };
        let no_bus = format!("unix:path={}/no-bus", rig.root.display());
        rig.lab.set_env("DBUS_SESSION_BUS_ADDRESS", no_bus);
        rig
    }

    /// One for each mechanism that this user can have.
    pub fn each(limits: &str) -> impl Iterator<Item = Self> {
        let best = Some(Self::new(limits)).filter(|rig| rig.mechanism("memory") != "watchdog");
        if best.is_none() {
            not_for_this_user("this user gets no cgroup, so only the watchdog is tried");
        }
        let rigs = best.into_iter().chain([Self::watchdog(limits)]);
        rigs.inspect(|rig| println!("without cgroups: {}", rig.without_cgroups))
    }

    /// What `doctor` says enforces `limit`.
    #[track_caller]
    pub fn mechanism(&self, limit: &str) -> String {
        let report = Outcome::of(&mut self.hotcell(&["doctor", "--json"])).json();
        let name = report["enforcement"]["limits"][limit].as_str();
        name.unwrap_or_else(|| panic!("no mechanism for {limit}: {report}")).to_owned()
    }

    /// The command keeps its process number when it becomes `hotcell`.
    pub fn hotcell(&self, args: &[&str]) -> Command {
        let mut command = self.lab.command(hotcell_binary());
        if self.without_cgroups && geteuid().is_root() {
            let cover = "mount -t tmpfs covered /sys/fs/cgroup && exec \"$@\"";
            command = self.lab.command("unshare");
            command.args(["--mount", "--propagation", "private", "sh", "-c", cover, "sh"]);
            command.arg(hotcell_binary());
        }
        command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    #[track_caller]
    pub fn cell(&self, line: &str) -> Outcome {
        Outcome::of(&mut self.hotcell(&["run", "--", "bash", "-c", line]))
    }

    #[track_caller]
    pub fn mcp(&self) -> Mcp {
        Mcp::over(Process::spawn(&mut self.hotcell(&["mcp"]))).shake_hands()
    }

    /// Whether a process holds the lock on this file. The host's kernel answers, not the hands.
    #[track_caller]
    pub fn is_locked(&self, name: &str) -> bool {
        let file = File::open(self.path(name)).expect("open a lock");
        // Shared, so that our own copy in another test's fork is not in the way of the next look.
        file.try_lock_shared().map_err(io::Error::from).is_err()
    }
}

impl Deref for Rig {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

impl Mcp {
    /// Starts a background job, and waits until it prints `word`.
    #[track_caller]
    pub fn background_until(&mut self, command: &str, word: &str) -> serde_json::Value {
        let job = self.background(command);
        let printed = self.job("wait", &job, json!({"pattern": word}));
        assert_eq!(printed["matched"], true, "{command}: {printed:#?}");
        job
    }

    /// The host's numbers for the monitor and for the cell's PID 1.
    #[track_caller]
    pub fn monitor_and_hands(&self) -> [u32; 2] {
        let only_child = |pid| match children(pid)[..] {
            [child] => child,
            ref others => panic!("{pid} has the children {others:?}"),
        };
        let monitor = only_child(self.process.id());
        [monitor, only_child(monitor)]
    }
}
