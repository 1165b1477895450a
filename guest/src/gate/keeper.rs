//! Starts a process beneath a gate. A lease's reaper does so for its command, and a keeper for a
//! file worker.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use anyhow::Result;
use hotcell_protocol::descriptors;
use hotcell_protocol::message::Fence;
use hotcell_protocol::message::journal::Author;
use rustix::io::retry_on_intr;
use rustix::net::{RecvFlags, SendFlags};
use rustix::process::Pid;

use super::fence::Bounds;
use super::{Byline, Gate, Terms};
use crate::confine::Referral;
use crate::sandbox::Sandbox;
use crate::sys;

/// The walls that one child is to have.
#[derive(Clone, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub struct Walls {
    pub read_only: bool,
    pub referral: Referral,
    pub fence: Option<Fence>,
}

/// What a child needs to confine itself.
pub struct Entry<'a> {
    sandbox: &'a Sandbox,
    walls: &'a Walls,
    /// How its parent fared with the walls that the two share.
    shared: &'a Result<()>,
    parent: &'a UnixStream,
    byline: Byline,
}

impl Entry<'_> {
    /// Has the gate note the calling process's changes from now on under this name, or not at all.
    pub fn work_as(&self, author: Option<Author>) {
        self.byline.set(author);
    }

    /// Confines the calling process, and closes all its descriptors but `kept`.
    pub fn confine(&self, kept: BorrowedFd) -> Result<()> {
        let Walls { read_only, referral, ref fence } = *self.walls;
        let confinement = &self.sandbox.confinement;
        // From here on it opens no file, for its parent could not read its memory before `execve`.
        let needed = confinement.descriptors().chain([kept, self.parent.as_fd()]);
        sys::keep_only(&needed.collect::<Vec<_>>())?;
        self.shared.as_ref().map_err(|cause| anyhow::anyhow!("{cause:#}"))?;
        if let Some(listener) = confinement.enter(read_only, referral, fence.as_ref())? {
            descriptors::send(self.parent, [listener.as_fd()], &[], SendFlags::empty())?;
        }
        Ok(sys::close_others(&[kept])?)
    }
}

/// A child that runs, and waits for its gate if it needs one.
pub struct Forked {
    pub child: Pid,
    from_child: UnixStream,
    byline: Byline,
    read_only: bool,
    bounds: Option<Bounds>,
}

impl Walls {
    /// Confines the calling process as a gate must be, and has `fork` start the child, which gives
    /// it an [`Entry`].
    pub fn fork(
        &self,
        sandbox: &Sandbox,
        fork: impl FnOnce(&Entry) -> io::Result<Pid>,
    ) -> io::Result<Forked> {
        let (from_child, parent) = UnixStream::pair()?;
        let may_note = sandbox.desk.is_some() && !self.read_only;
        let byline = if may_note { Byline::shared()? } else { Byline::default() };
        let mut bounds = None;
        let shared = sandbox.confinement.enter_as_gate(self.read_only).and_then(|()| {
            self.fence.as_ref().map(Bounds::of).transpose().map(|made| bounds = made)
        });
        let child =
            fork(&Entry { sandbox, walls: self, shared: &shared, parent: &parent, byline })?;
        Ok(Forked { child, from_child, byline, read_only: self.read_only, bounds })
    }
}

impl Forked {
    /// Closes all descriptors but `kept`, and opens the child's gate if it has one.
    pub fn open_gate(
        self,
        sandbox: &Sandbox,
        kept: &[BorrowedFd],
    ) -> io::Result<Option<Arc<Gate>>> {
        let desk = sandbox.desk.as_deref();
        let needed = desk.into_iter().flat_map(|desk| desk.descriptors());
        let needed = needed.chain([self.from_child.as_fd()]).chain(kept.iter().copied());
        sys::keep_only(&needed.collect::<Vec<_>>())?;
        sandbox.confinement.drop_capabilities_of_gate()?;
        // The child closes the socket when it is confined, with or without a listener.
        let listener = retry_on_intr(|| descriptors::receive(&self.from_child, RecvFlags::empty()));
        let terms = Terms {
            read_only: self.read_only,
            is_contained: sandbox.confinement.is_contained(),
            has_devices: sandbox.has_devices,
            reserve: sandbox.limiter.reserve,
            sizes: sandbox.limiter.sizes,
        };
        let around = sandbox.surroundings.clone();
        let open = |[it]: [_; 1]| Gate::open(it, terms, desk, self.byline, around, self.bounds);
        listener.ok().map(open).transpose()
    }
}
