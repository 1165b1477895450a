//! Builds or adopts a cell, and joins the parts that serve its calls. None of those parts knows of
//! [`Hands`]: a request that touches several of them, as a new mount does, is carried out here.

use std::cell::RefCell;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use anyhow::Context;
use hotcell_protocol::Sender;
use hotcell_protocol::message::{
    Adoption, Enforcement, Fault, FaultKind, LiveMount, Plan, Shields, Surroundings,
};

use crate::adopt;
use crate::boot::{self, Built, Shielding};
use crate::children::Children;
use crate::confine::Confinement;
use crate::fault::OrFault;
use crate::file_worker::FileWorkers;
use crate::gate::Desk;
use crate::lease::{LeaseRunner, LeaseTable, Pause};
use crate::limits::{CellCgroups, Engine, Limiter};
use crate::notices::Notices;
use crate::processes::Processes;
use crate::sandbox::Sandbox;
use crate::watchdog::{self, DiskWatch};
use crate::workflow::State;

/// A running cell, as the server of the frame stream holds it.
pub struct Hands {
    pub sandbox: Rc<Sandbox>,
    pub leases: Rc<LeaseTable>,
    pub runner: Rc<LeaseRunner>,
    pub file_workers: FileWorkers,
    pub state: Option<State>,
    /// A container has none, since the hands cannot mount there.
    shielding: Option<RefCell<Shielding>>,
    disk_watch: DiskWatch,
}

impl Hands {
    pub fn boot(
        plan: &Plan,
        cgroups: &CellCgroups,
        sender: Sender,
    ) -> Result<(Rc<Self>, Enforcement), Fault> {
        let limiter = Limiter::new(cgroups, None, plan.limits).or_fault(FaultKind::Limits)?;
        let built = boot::build(plan, &limiter).or_fault(FaultKind::Mount)?;
        let confinement = Confinement::native(&built, plan.landlock_optional)?;
        Self::start(built, limiter, confinement, &plan.surroundings, sender)
    }

    pub fn adopt(adoption: &Adoption, sender: Sender) -> Result<(Rc<Self>, Enforcement), Fault> {
        let built = adopt::check(adoption).or_fault(FaultKind::Mount)?;
        let engine = Some(Engine::find(&adoption.limits));
        let limiter = Limiter::new(&CellCgroups::default(), engine, adoption.limits)
            .or_fault(FaultKind::Limits)?;
        let confinement = Confinement::contained(&built, adoption.landlock_optional)?;
        Self::start(built, limiter, confinement, &adoption.surroundings, sender)
    }

    pub fn shield(&self, shields: &Shields) -> Result<(), Fault> {
        let raise = || {
            self.shielding.iter().try_for_each(|it| it.borrow_mut().apply(shields))?;
            anyhow::Ok(self.sandbox.desk.iter().try_for_each(|desk| desk.learn(shields))?)
        };
        raise().or_fault(FaultKind::Mount)?;
        if self.sandbox.notices.learn(shields, self.sandbox.desk.as_deref()) {
            self.file_workers.retire();
        }
        Ok(())
    }

    /// The outer error is a shield that could not be raised. After the inner one the cell is as it was.
    pub fn add_mount(&self, mount: &LiveMount) -> Result<Result<(), Fault>, Fault> {
        let Some(shielding) = &self.shielding else {
            let why = "a container's mounts cannot change";
            return Ok(Err(Fault::new(FaultKind::Unsupported, why)));
        };
        let admit = |tree: &OwnedFd| {
            // The gates must know of the tree before work can see it.
            let interests =
                Shields { interests: mount.shields.interests.clone(), ..Shields::default() };
            self.sandbox.desk.iter().try_for_each(|desk| desk.learn(&interests))?;
            if mount.writable {
                self.sandbox.confinement.allow_writing(tree)?;
                // The spare was confined ahead of time, without that rule.
                self.runner.discard_spare();
                self.disk_watch.mounts_changed();
            }
            // A read-only worker has a namespace of its own, which a writable mount must not reach.
            self.file_workers.retire();
            Ok(())
        };
        let added =
            boot::add_mount(&mut shielding.borrow_mut(), mount, self.leases.any_read_only(), admit);
        self.shield(&mount.shields)?;
        Ok(added
            .with_context(|| format!("cannot mount {}", mount.target))
            .or_fault(FaultKind::Mount))
    }

    fn start(
        built: Built,
        limiter: Limiter,
        confinement: Confinement,
        surroundings: &Surroundings,
        sender: Sender,
    ) -> Result<(Rc<Self>, Enforcement), Fault> {
        let enforcement = Enforcement {
            landlock: confinement.landlock_abi(),
            limits: limiter.mechanisms(),
            notes: built.notes,
        };
        let leases = Rc::new(LeaseTable::default());
        let can_mount = built.shielding.is_some();
        let notices = Notices::new(leases.clone(), can_mount || built.drafts.is_none());
        let desk = built.drafts.map(|drafts| {
            Desk::open(drafts, can_mount, sender.clone(), leases.clone(), notices.clone())
        });
        let sandbox = Rc::new(Sandbox {
            desk: desk.transpose().or_fault(FaultKind::Other)?,
            children: Children::start().or_fault(FaultKind::Other)?,
            confinement: confinement.telling_sizes(&limiter.sizes.calls()),
            limiter,
            notices,
            surroundings: surroundings.clone(),
            processes: Processes::new(built.proc),
            pause: Pause::default(),
            has_devices: !built.devices.is_empty(),
        });
        let state = built.state.map(State::new).transpose().or_fault(FaultKind::Other)?;

        tokio::task::spawn_local(watchdog::watch_work(sandbox.clone(), leases.clone()));
        let hands = Self {
            disk_watch: DiskWatch::start(sandbox.clone(), leases.clone()),
            runner: LeaseRunner::new(sandbox.clone(), leases.clone(), sender),
            file_workers: FileWorkers::default(),
            shielding: built.shielding.map(RefCell::new),
            state,
            sandbox,
            leases,
        };
        Ok((Rc::new(hands), enforcement))
    }
}
