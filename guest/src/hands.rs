//! A cell that was built: what PID 1's tasks share.

use std::cell::RefCell;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;

use hotcell_protocol::Sender;
use hotcell_protocol::message::{Adoption, Enforcement, Fault, FaultKind, Plan};

use crate::boot::{self, Built, Shielding};
use crate::children::Children;
use crate::confine::Confinement;
use crate::container;
use crate::fault::OrFault;
use crate::lease::Leases;
use crate::limits::{self, Engine, Limiter, Site};
use crate::processes::Processes;
use crate::worker::Workers;
use crate::workflow::State;

pub struct Hands {
    pub sender: Sender,
    pub shielding: Option<RefCell<Shielding>>,
    pub confinement: Confinement,
    pub children: Rc<Children>,
    pub processes: Processes,
    pub limiter: Limiter,
    pub leases: Leases,
    pub workers: Workers,
    pub state: Option<State>,
}

impl Hands {
    pub fn boot(
        plan: &Plan,
        site: &Site,
        sender: Sender,
    ) -> Result<(Rc<Self>, Enforcement), Fault> {
        let limiter = Limiter::new(site, None, plan.limits).or_fault(FaultKind::Limits)?;
        let built = boot::build(plan, limiter.tmp_bytes()).or_fault(FaultKind::Mount)?;
        let confinement = Confinement::native(&built.writable, plan.landlock_optional)?;
        Self::start(built, limiter, confinement, sender)
    }

    pub fn adopt(adoption: &Adoption, sender: Sender) -> Result<(Rc<Self>, Enforcement), Fault> {
        let built = container::adopt(adoption).or_fault(FaultKind::Mount)?;
        let engine = Some(Engine::find(&adoption.limits));
        let limiter =
            Limiter::new(&Site::default(), engine, adoption.limits).or_fault(FaultKind::Limits)?;
        let confinement = Confinement::contained(&built.writable, adoption.landlock_optional)?;
        Self::start(built, limiter, confinement, sender)
    }

    pub fn is_contained(&self) -> bool {
        self.shielding.is_none()
    }

    /// The descriptors that it takes to limit and confine a process, and `more`.
    pub fn kit_and<'a>(&'a self, more: &[BorrowedFd<'a>]) -> Vec<BorrowedFd<'a>> {
        let kit = self.limiter.descriptors().chain(self.confinement.descriptors());
        kit.chain([self.processes.as_fd()]).chain(more.iter().copied()).collect()
    }

    fn start(
        built: Built,
        limiter: Limiter,
        confinement: Confinement,
        sender: Sender,
    ) -> Result<(Rc<Self>, Enforcement), Fault> {
        let enforcement = Enforcement {
            landlock: confinement.landlock_abi(),
            limits: limiter.mechanisms(),
            notes: built.notes,
        };
        let hands = Rc::new(Self {
            sender,
            shielding: built.shielding.map(RefCell::new),
            confinement,
            children: Children::start().or_fault(FaultKind::Other)?,
            processes: Processes::new(built.proc),
            limiter,
            leases: Leases::default(),
            workers: Workers::default(),
            state: built.state.map(State::new).transpose().or_fault(FaultKind::Other)?,
        });
        tokio::task::spawn_local(limits::patrol(hands.clone()));
        tokio::task::spawn_local(limits::watch_disks(hands.clone()));
        Ok((hands, enforcement))
    }
}
