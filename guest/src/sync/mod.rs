//! Serves a cell that runs on another machine than its brain.
//!
//! The *sync agent* keeps the copies of the brain's folders. The monitor forks it before any
//! namespace is made, and kills and waits for it after PID 1. So work cannot name it, and it stands
//! to the cell as a person on the host does: no shield stops it. It closes every descriptor but its
//! socket. PID 1 holds the other end, and only passes calls on.

mod areas;
mod survey;

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result, bail};
use hotcell_protocol::message::{Fault, FaultKind, SyncOp, SyncReply};
use nix::sched::CloneFlags;
use rustix::process::{self, Pid, Signal, WaitOptions};
use tokio::sync::Mutex;

use self::areas::Areas;
use crate::fault::OrFault;
use crate::{ipc, namespaces, sys};

/// The monitor's hold on it. Dropping it ends the process.
pub struct SyncAgent(Pid);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    Free,
    /// In a container, where it can make no namespace.
    Contained,
}

impl SyncAgent {
    /// `folder` holds all that remote cells keep on this machine. The socket is for PID 1.
    pub fn start(folder: &Path, placement: Placement) -> Result<(Self, UnixStream)> {
        let (ours, theirs) = UnixStream::pair()?;
        let child = || u8::from(serve(&theirs, folder, placement).is_err());
        Ok((Self(sys::spawn(child).context("cannot start the sync agent")?), ours))
    }
}

impl Drop for SyncAgent {
    fn drop(&mut self) {
        // Nobody has waited for it, so the number is still its own.
        let _ = process::kill_process(self.0, Signal::KILL);
        let _ = rustix::io::retry_on_intr(|| process::waitpid(Some(self.0), WaitOptions::empty()));
    }
}

/// PID 1's way to the sync agent. The lock is fair, so calls keep their order.
pub struct SyncClient(Mutex<tokio::net::UnixStream>);

impl SyncClient {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self(Mutex::new(tokio::net::UnixStream::from_std(socket)?)))
    }

    /// The caller must not drop it half way.
    pub async fn perform(&self, op: &SyncOp) -> Result<SyncReply, Fault> {
        let failed = |cause: io::Error| {
            Fault::new(FaultKind::Other, format!("the process that keeps the copy failed: {cause}"))
        };
        let mut socket = self.0.lock().await;
        ipc::send(&mut *socket, op).await.map_err(failed)?;
        ipc::receive(&mut *socket).await.map_err(failed)?
    }
}

fn serve(socket: &UnixStream, folder: &Path, placement: Placement) -> Result<()> {
    sys::close_all_except(socket.as_fd())?;
    if placement == Placement::Free {
        // There no mode of the user's own files keeps us out. Where this fails, so does the cell.
        namespaces::enter(CloneFlags::CLONE_NEWUSER)?;
    }
    let mut areas = None;
    loop {
        let answer = perform(ipc::receive_blocking(socket)?, folder, &mut areas);
        ipc::send_blocking(socket, &answer.or_fault(FaultKind::Other))?;
    }
}

fn perform(op: SyncOp, folder: &Path, areas: &mut Option<Areas>) -> Result<SyncReply> {
    match (op, areas) {
        (SyncOp::Survey(survey), areas) => {
            let areas = match areas {
                Some(areas) => areas,
                None => areas.insert(Areas::take(folder, &survey)?),
            };
            survey::machine(&survey, folder, areas.folder()).map(SyncReply::Machine)
        }
        (_, None) => bail!("the survey comes first"),
        (SyncOp::Open { area, only, resume }, Some(areas)) => areas.open(area, only, resume),
        (SyncOp::Changes { area }, Some(areas)) => areas.changes(&area),
        (SyncOp::Read { area, pieces }, Some(areas)) => {
            let tree = areas.tree(&area)?;
            Ok(SyncReply::Read(pieces.iter().map(|piece| tree.read(piece)).collect()))
        }
        (SyncOp::Apply { area, steps }, Some(areas)) => {
            let tree = areas.tree(&area)?;
            Ok(SyncReply::Applied(steps.iter().map(|step| tree.apply(step)).collect()))
        }
    }
}
