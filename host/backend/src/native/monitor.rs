//! Starts the hands on this machine. Our child is their monitor, which ends the
//! cell when its input closes, and closes its output once the cell is dead.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, Result};
use hotcell_places::Places;
use hotcell_protocol::descriptors;
use rustix::net::{RecvFlags, SendFlags, recv};
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

use super::mount_helper::Helper;
use super::{hands_file, host_remedy};
use crate::pipes::Pipes;
use crate::{BoxFuture, Instance, Remedies, SuspensionProbe, suspension};

/// The way to the user's systemd. The hands get nothing else of our environment.
const PASSED: [&str; 2] = ["XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"];

/// The hands' process outside the cell, which is the brain's child.
pub struct Monitor {
    process: Child,
    /// The other end of its standard error.
    side: UnixStream,
    pub mount_helper: Arc<Helper>,
}

impl Monitor {
    /// Once the cell is over, the monitor empties the folder `trash`.
    pub fn start(places: &Places, trash: &Path) -> Result<(Self, Pipes)> {
        let (side, theirs) = UnixStream::pair()?;
        // A socket, because the hands can splice a flood of output only into one.
        let (output, their_output) = UnixStream::pair()?;
        output.set_nonblocking(true)?;
        let mount_helper = Arc::new(Helper(output.try_clone()?));
        let output = pipe::Receiver::from_owned_fd_unchecked(output.into())?;
        let spawn = |program: &Path| spawn(program, trash, &their_output, &theirs);
        let mut process = hands_file::start(places, spawn)?;
        let input = process.stdin.take().context("the hands have no input")?;
        let to_hands = pipe::Sender::from_owned_fd(input.into_owned_fd()?)?;
        Ok((Self { process, side, mount_helper }, Pipes { from_hands: output, to_hands }))
    }
}

impl Instance for Monitor {
    fn remedies(&self) -> Remedies {
        Box::new(|kind| host_remedy(kind?))
    }

    fn stderr_head(&self) -> Option<String> {
        let mut words = [0; 1024];
        let (length, _) = recv(&self.side, &mut words, RecvFlags::DONTWAIT).ok()?;
        Some(String::from_utf8_lossy(&words[..length]).trim().to_owned())
            .filter(|words| !words.is_empty())
    }

    /// The copy waits unread in the monitor's socket, so it lasts even if the brain is killed.
    fn keep_open(&self, fd: BorrowedFd<'_>) {
        // If this fails, the hands have died, and the stream is about to say so.
        let _ = descriptors::send(&self.side, [fd], &[], SendFlags::DONTWAIT);
    }

    fn suspension_probe(&self) -> SuspensionProbe {
        let monitor = self.process.id();
        Box::new(move || {
            let hands = monitor.into_iter().flat_map(suspension::children).next();
            Box::pin(std::future::ready(hands.is_some_and(suspension::holds_tree)))
        })
    }

    fn stop(&mut self, stream_ended: bool) -> BoxFuture<'_, bool> {
        if !stream_ended {
            // The kernel then kills the cell's PID 1, and so all in it.
            let _ = self.process.start_kill();
        }
        Box::pin(std::future::ready(stream_ended))
    }
}

fn spawn(
    program: &Path,
    trash: &Path,
    output: &UnixStream,
    side: &UnixStream,
) -> io::Result<Child> {
    Command::new(program)
        .arg0("hotcell-hands")
        .arg("native")
        .env_clear()
        // As an argument it would name the project, and `pkill -f` with that would find the hands.
        .env("HOTCELL_TRASH", trash)
        .envs(PASSED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
        .stdin(Stdio::piped())
        .stdout(OwnedFd::from(output.try_clone()?))
        .stderr(OwnedFd::from(side.try_clone()?))
        .spawn()
}
