//! A cell that was built: what PID 1's tasks share.

use std::cell::RefCell;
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
    /// The last of those that confining a process needs. Higher ones came with calls.
    pub last_descriptor: u32,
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
        let processes = Processes::new(built.proc);
        let hands = Rc::new(Self {
            last_descriptor: processes.last_descriptor().or_fault(FaultKind::Other)?,
            sender,
            shielding: built.shielding.map(RefCell::new),
            confinement,
            children: Children::start().or_fault(FaultKind::Other)?,
            processes,
            limiter,
            leases: Leases::default(),
            workers: Workers::default(),
            state: built.state.map(State::new).transpose().or_fault(FaultKind::Other)?,
        });
        tokio::task::spawn_local(limits::patrol(hands.clone()));
        Ok((hands, enforcement))
    }
}
