//! A cell on another machine than its brain.
//!
//! The *courier* keeps the copies of the brain's folders. The keeper forks it before any namespace
//! is made, and kills it after PID 1. So work cannot name it, and it stands to the cell as a person
//! on the host does: no shield stops it. PID 1 holds the other end of its socket, and only passes
//! calls on.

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
use crate::{keeper, parcel, sys};

/// The keeper's hold on it. Dropping it ends the process.
pub struct Courier(Pid);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Free,
    /// In a container, where it can make no namespace.
    Contained,
}

impl Courier {
    /// `folder` holds all that remote cells keep on this machine. The socket is for PID 1.
    pub fn start(folder: &Path, standing: Standing) -> Result<(Self, UnixStream)> {
        let (ours, theirs) = UnixStream::pair()?;
        let child = || u8::from(serve(&theirs, folder, standing).is_err());
        Ok((Self(sys::spawn(child).context("cannot start the courier")?), ours))
    }
}

impl Drop for Courier {
    fn drop(&mut self) {
        // Nobody has waited for it, so the number is still its own.
        let _ = process::kill_process(self.0, Signal::KILL);
        let _ = rustix::io::retry_on_intr(|| process::waitpid(Some(self.0), WaitOptions::empty()));
    }
}

/// PID 1's way to the courier. The lock is fair, so calls keep their order.
pub struct Post(Mutex<tokio::net::UnixStream>);

impl Post {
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
        parcel::send(&mut socket, op).await.map_err(failed)?;
        parcel::receive(&mut socket).await.map_err(failed)?
    }
}

fn serve(socket: &UnixStream, folder: &Path, standing: Standing) -> Result<()> {
    sys::close_all_except(socket.as_fd())?;
    if standing == Standing::Free {
        // There no mode of the user's own files keeps us out. Where this fails, so does the cell.
        keeper::enter_namespaces(CloneFlags::CLONE_NEWUSER)?;
    }
    let mut areas = None;
    loop {
        let answer = perform(parcel::receive_blocking(socket)?, folder, &mut areas);
        parcel::send_blocking(socket, &answer.or_fault(FaultKind::Other))?;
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
