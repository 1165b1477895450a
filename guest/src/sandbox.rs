//! What PID 1 needs to start a process, put it under the cell's limits, confine it, and find it
//! again. The leases and the watchdog share it, and each forked child has a copy.

use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;

use hotcell_protocol::message::{Fence, Surroundings};

use crate::children::Children;
use crate::confine::{Confinement, Referral};
use crate::gate::Desk;
use crate::lease::Pause;
use crate::limits::Limiter;
use crate::notices::Notices;
use crate::processes::Processes;

pub struct Sandbox {
    pub children: Rc<Children>,
    pub confinement: Confinement,
    pub limiter: Limiter,
    pub processes: Processes,
    pub pause: Pause,
    /// Whether the policy gives work a device of the host.
    pub has_devices: bool,
    /// A cell that works on copies has none.
    pub desk: Option<Rc<Desk>>,
    pub notices: Rc<Notices>,
    pub surroundings: Surroundings,
}

impl Sandbox {
    /// The descriptors that it takes to limit and confine a process, and `more`.
    pub fn descriptors_and<'a>(&'a self, more: &[BorrowedFd<'a>]) -> Vec<BorrowedFd<'a>> {
        let own = self.limiter.descriptors().chain(self.confinement.descriptors());
        let desk = self.desk.iter().flat_map(|desk| desk.descriptors());
        own.chain(desk).chain([self.processes.as_fd()]).chain(more.iter().copied()).collect()
    }

    /// Which calls of a command its gate must see.
    pub fn referral(&self, is_lasting: bool, fence: Option<&Fence>) -> Referral {
        match self.desk {
            _ if fence.is_some_and(Fence::limits_reads) => Referral::Looks,
            None => Referral::Writes,
            Some(_) if self.confinement.is_contained() => Referral::Looks,
            Some(_) if is_lasting => Referral::Reads,
            Some(_) => Referral::Changes,
        }
    }
}
