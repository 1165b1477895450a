//! A cell on a scratch workspace, and what is tried in it. Each wall is tried
//! with something that must work and something that must not, so that a
//! broken probe cannot pass.

use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hotcell_backend::image_name;
use hotcell_cell::jobs::{Jobs, Principal};
use hotcell_cell::{Cell, Command, Progress, Status};
use hotcell_places::{Places, make_private_folder};
use hotcell_policy::{Container, Policy, Request};
use hotcell_protocol::message::{Ending, Enforcement, Program};

use super::finding::Finding;

const POLICY: &str =
    "[workspace]\nmode = 'rw'\n[paths]\nprivate = ['./private']\nprotected = ['./protected']\n";
const PATIENCE: Duration = Duration::from_secs(60);
const BREACHED: &str =
    "Do not rely on cells on this machine. Report this output, with your kernel's version.";

/// A name, what it shows, a line that must succeed, and one that must then fail.
const WALLS: [(&str, &str, &str, &str); 8] = [
    ("outside files", "absent", "cat plain", r#"cat "$OUTSIDE""#),
    (
        "system folders",
        "read-only",
        "grep -q ' /tmp tmpfs rw' /proc/mounts",
        "grep -qE ' /(etc)? [^ ]* rw' /proc/mounts",
    ),
    ("private paths", "unreadable", "test -e private", "grep -v ^# private || mv private moved"),
    ("environment", "withheld", "env | grep -q ^PATH=", r#"env | grep -q "^$WITHHELD=""#),
    (
        "processes",
        "the host's are unseen",
        "grep -q doctor /proc/$$/cmdline",
        "grep -q doctor /proc/$HOST_PID/cmdline",
    ),
    (
        "network",
        "the host's loopback is out of reach",
        "grep -q lo: /proc/net/dev",
        "bash -c ': <>/dev/tcp/127.0.0.1/$PORT'",
    ),
    (
        "privileges",
        "no capabilities, under seccomp",
        "grep -q 'Seccomp:.2' /proc/self/status",
        "grep -q 'CapBnd:.*[1-9a-f]' /proc/self/status",
    ),
    ("the hands", "cannot be read", "cat /proc/self/environ", "cat /proc/1/environ"),
];

pub struct Trial {
    cell: Arc<Cell>,
    listener: TcpListener,
    scratch: Scratch,
}

struct Scratch {
    folder: tempfile::TempDir,
    /// What the cell keeps in the state folder.
    state: PathBuf,
}

impl Trial {
    /// It has the backend and the image of `usual`, the workspace's own policy.
    pub async fn start(
        own: &Places,
        request: &Request<'_>,
        usual: Option<&Policy>,
    ) -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("hotcell-doctor-")
            .tempdir()
            .context("cannot make a scratch folder")?;
        let top = folder.path().canonicalize()?;
        let places = Places { workspace: top.join("workspace"), ..own.clone() };
        let scratch = Scratch { folder, state: places.workspace_state() };
        make_private_folder(&places.workspace)?;
        for name in ["outside", "workspace/plain", "workspace/private", "workspace/protected"] {
            fs::write(top.join(name), "x")?;
        }
        let file = top.join("policy.toml");
        fs::write(&file, POLICY)?;
        let mut policy =
            hotcell_policy::load(&places, &Request { file: Some(&file), image: None, ..*request })?;
        if let Some(usual) = usual {
            policy.backend = usual.backend;
            policy.remote_command = usual.remote_command.clone();
            // As the user, who owns the scratch folder.
            policy.container = Container {
                image: image_name(own, usual).ok(),
                user: None,
                ..usual.container.clone()
            };
        }
        let listener = TcpListener::bind("127.0.0.1:0").context("cannot listen on loopback")?;
        Ok(Self { cell: Cell::start(places, policy, Default::default()).await?, listener, scratch })
    }

    pub async fn try_walls(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (name, detail, allowed, denied) in WALLS {
            findings.push(finding(name, detail, self.try_wall(allowed, denied).await));
        }
        let detail = "changes wait for a person";
        findings.push(finding("protected paths", detail, self.try_protected().await));
        findings.push(finding("leases", "a daemon ends with its lease", self.try_lease().await));
        findings
    }

    pub async fn end(self) -> Enforcement {
        self.cell.stop().await;
        self.cell.enforcement().clone()
    }

    async fn try_wall(&self, allowed: &str, denied: &str) -> Result<()> {
        ensure!(
            self.run(allowed).await?.0,
            "`{allowed}` failed in the cell\nThe trial needs a shell, grep and coreutils on PATH, in the system's folders."
        );
        ensure!(!self.run(denied).await?.0, "`{denied}` succeeded in the cell\n{BREACHED}");
        Ok(())
    }

    /// The cell gets its own version, so only the host's files tell.
    async fn try_protected(&self) -> Result<()> {
        let line = "echo >>protected; rm protected; echo >>plain";
        self.run(line).await?;
        let read = |name| fs::read(self.cell.places().workspace.join(name)).unwrap_or_default();
        ensure!(read("plain") == b"x\n", "`{line}` did not change the host's plain file");
        ensure!(
            read("protected") == b"x",
            "`{line}` changed the host's protected file\n{BREACHED}"
        );
        Ok(())
    }

    async fn try_lease(&self) -> Result<()> {
        let (started, ending) = self.run("(sleep 600 &)").await?;
        ensure!(started && ending.gone, "a process outlasted its lease\n{BREACHED}");
        Ok(())
    }

    /// Whether `line` succeeded, and how its lease ended.
    async fn run(&self, line: &str) -> Result<(bool, Ending)> {
        let mut command = Command::new(
            Program::Shell(format!("{line} # doctor").into()),
            self.cell.places().workspace.clone(),
        );
        let mut withheld = std::env::vars_os().map(|(name, _)| name);
        let set_by_shell = ["_", "PWD", "OLDPWD", "SHLVL"];
        let withheld = withheld
            .find(|name| !self.cell.sets(name) && !set_by_shell.iter().any(|own| name == own));
        command.deadline = Some(PATIENCE);
        command.env = vec![
            ("OUTSIDE".into(), self.scratch.folder.path().join("outside").into()),
            ("WITHHELD".into(), withheld.unwrap_or_default()),
            ("HOST_PID".into(), std::process::id().to_string().into()),
            ("PORT".into(), self.listener.local_addr()?.port().to_string().into()),
        ];
        let mut job = Jobs::default().stream(&self.cell, Principal::PERSON, command).await?;
        let mut succeeded = false;
        loop {
            match job.next().await {
                Progress::Exited(exit) => {
                    succeeded = exit.status == Status::Code(0);
                    job.control().end();
                }
                Progress::Expired => {
                    bail!("`{line}` hung\nLook for a stalled disk or network file system.")
                }
                Progress::Ended(ending) => return Ok((succeeded, ending?)),
                Progress::Output(..)
                | Progress::Diverted(_)
                | Progress::Hit(_)
                | Progress::Stopped => {}
            }
        }
    }
}

fn finding(name: &'static str, detail: &str, outcome: Result<()>) -> Finding {
    outcome.map_or_else(|error| Finding::failed(name, &error), |()| Finding::ok(name, detail))
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = hotcell_fs::remove_tree(&self.state);
    }
}
