//! Confines a process before it does any work: drops its capabilities, and then applies Landlock
//! and seccomp. PID 1 prepares the rules once, and each child enters them by itself.

mod landlock;
mod referrals;
mod seccomp;

use std::fs::File;
use std::os::fd::{BorrowedFd, OwnedFd};

use anyhow::{Context, Result};
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Fault, FaultKind, Fence};
use nix::sched::{CloneFlags, unshare};
use rustix::io::Errno;
use rustix::mount::{MountAttrFlags, MountPropagationFlags};
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use self::landlock::{Readable, Rules};
pub use self::referrals::{OWN_ARCHITECTURE, Referral, SET_ID};
use crate::boot::Built;
use crate::fault::OrFault;
use crate::sys::{self, MountChange, change_mount};

pub struct Confinement {
    landlock: Option<Rules>,
    filter: seccompiler::BpfProgram,
    /// Refers the questions for the machine's size to the gate, where a limit changes the answer.
    about_sizes: seccompiler::BpfProgram,
    /// In a container, where the hands can make no namespace, this stands in for read-only mounts.
    read_only_filter: Option<seccompiler::BpfProgram>,
}

impl Confinement {
    pub fn native(built: &Built, landlock_optional: bool) -> Result<Self, Fault> {
        empty_bounding_set().context("cannot drop capabilities").or_fault(FaultKind::Other)?;
        Ok(Self {
            landlock: rules(Rules::new(Readable::All, built), landlock_optional)?,
            filter: seccomp::filter(false).or_fault(FaultKind::Seccomp)?,
            about_sizes: Vec::new(),
            read_only_filter: None,
        })
    }

    pub fn contained(built: &Built, landlock_optional: bool) -> Result<Self, Fault> {
        Ok(Self {
            landlock: rules(Rules::new(Readable::AllButTheHands, built), landlock_optional)?,
            filter: seccomp::filter(true).or_fault(FaultKind::Seccomp)?,
            about_sizes: Vec::new(),
            read_only_filter: Some(seccomp::read_only_filter().or_fault(FaultKind::Seccomp)?),
        })
    }

    /// Has each gate answer these `calls` too.
    pub fn telling_sizes(self, calls: &[libc::c_long]) -> Self {
        let cases: Vec<_> = calls.iter().map(|&call| (call, &[][..])).collect();
        Self { about_sizes: referrals::answer(&cases, libc::SECCOMP_RET_USER_NOTIF), ..self }
    }

    /// Whether the cell is a container, where the hands have no capability.
    pub fn is_contained(&self) -> bool {
        self.read_only_filter.is_some()
    }

    pub fn landlock_abi(&self) -> Option<u32> {
        self.landlock.as_ref().map(Rules::abi)
    }

    /// For processes that are confined from now on.
    pub fn allow_writing(&self, mount: &OwnedFd) -> Result<()> {
        self.landlock.iter().try_for_each(|rules| rules.allow_writing(mount))
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.landlock.iter().flat_map(Rules::descriptors)
    }

    /// Gives the calling process the mounts and the Landlock domain within which its next child's
    /// lie. So it may read that child's memory, and may do nothing for it that the child could not.
    pub fn enter_as_gate(&self, read_only: bool) -> Result<()> {
        if read_only && !self.is_contained() {
            remount_read_only().context("cannot make the cell read-only")?;
        }
        self.enter_landlock(|rules| rules.enter(read_only))
    }

    /// For a gate whose child is forked. Some settings of Yama ask for the one that it keeps, which
    /// only Landlock keeps from reaching PID 1.
    pub fn drop_capabilities_of_gate(&self) -> rustix::io::Result<()> {
        let wanted = if self.landlock.is_some() {
            CapabilitySet::SYS_PTRACE
        } else {
            CapabilitySet::empty()
        };
        keep_capabilities(thread::capabilities(None)?.permitted & wanted)
    }

    /// Confines the child of a process that has entered as its gate. The child must still hold
    /// [`Self::descriptors`]. Returns the listener for the gate.
    pub fn enter(
        &self,
        read_only: bool,
        referral: Referral,
        fence: Option<&Fence>,
    ) -> Result<Option<OwnedFd>> {
        self.enter_walls(read_only)?;
        if referral < Referral::Writes {
            return self.filter_calls(referral).map(|()| None);
        }
        let none = Rlimit { current: Some(0), maximum: Some(0) };
        setrlimit(Resource::Core, none).context("cannot forbid core dumps")?;
        let is_offline = fence.is_some_and(|fence| fence.is_offline);
        match sys::apply_filter_with_listener(&self.program(referral, is_offline)) {
            Ok(listener) => Ok(Some(listener)),
            Err(_) if referral == Referral::Writes && fence.is_none() => {
                self.filter_calls(Referral::None).map(|()| None)
            }
            Err(cause) => Err(cause).context(
                "cannot have seccomp refer calls to the hands. The kernel allows one such \
                 listener, and whatever runs hotcell may have it",
            ),
        }
    }

    fn enter_walls(&self, read_only: bool) -> Result<()> {
        if !self.is_contained() {
            unshare(CloneFlags::CLONE_NEWCGROUP).context("cannot make a cgroup namespace")?;
        }
        self.restrict(|rules| rules.enter(read_only))?;
        if let Some(filter) = self.read_only_filter.as_ref().filter(|_| read_only) {
            let has_landlock =
                self.landlock_abi().is_some_and(|abi| abi >= landlock::STOPS_TRUNCATION);
            anyhow::ensure!(
                has_landlock,
                "a read-only role in a container needs Landlock ABI 3, from Linux 6.2"
            );
            seccompiler::apply_filter(filter).context("cannot apply seccomp")?;
        }
        Ok(())
    }

    /// Confines the calling process to its current folder. It needs no descriptor of PID 1.
    pub fn enter_current_folder(&self) -> Result<()> {
        self.restrict(Rules::enter_current_folder)?;
        self.filter_calls(Referral::NoneOfTheHands)
    }

    fn restrict(&self, enter_landlock: impl FnOnce(&Rules) -> Result<()>) -> Result<()> {
        keep_capabilities(CapabilitySet::empty()).context("cannot drop capabilities")?;
        self.enter_landlock(enter_landlock)
    }

    fn enter_landlock(&self, enter_landlock: impl FnOnce(&Rules) -> Result<()>) -> Result<()> {
        thread::set_no_new_privs(true).context("cannot set no_new_privs")?;
        if let Some(rules) = &self.landlock {
            enter_landlock(rules).context("cannot apply Landlock").or_fault(FaultKind::Landlock)?;
        }
        Ok(())
    }

    fn program(&self, referral: Referral, is_offline: bool) -> seccompiler::BpfProgram {
        let about_sizes = if referral >= Referral::Writes { &self.about_sizes[..] } else { &[] };
        let sockets = if is_offline { referrals::ip_sockets() } else { Vec::new() };
        [&referrals::instructions(referral)[..], about_sizes, &sockets, &self.filter].concat()
    }

    fn filter_calls(&self, referral: Referral) -> Result<()> {
        Ok(seccompiler::apply_filter(&self.program(referral, false))
            .context("cannot apply seccomp")
            .or_fault(FaultKind::Seccomp)?)
    }
}

fn keep_capabilities(kept: CapabilitySet) -> rustix::io::Result<()> {
    let inheritable = CapabilitySet::empty();
    thread::set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable })
}

fn rules(made: Result<Rules>, optional: bool) -> Result<Option<Rules>, Fault> {
    if optional { Ok(made.ok()) } else { made.map(Some).or_fault(FaultKind::Landlock) }
}

/// Enters a call's working folder. It comes after confinement, so that it reaches only what work can.
pub fn change_folder(folder: &WirePath) -> Result<(), Fault> {
    std::env::set_current_dir(folder.as_path()).map_err(|cause| {
        Fault::new(FaultKind::BadFolder, format!("cannot enter the folder {folder}: {cause}"))
    })
}

/// Without this, uid 0 would get every capability back at `execve`. PID 1
/// keeps those that it has, and all that it forks inherit the empty set.
fn empty_bounding_set() -> rustix::io::Result<()> {
    for bit in 0..u64::BITS {
        match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit))
        {
            // One past the last that this kernel knows.
            Err(Errno::INVAL) => break,
            dropped => dropped?,
        }
    }
    Ok(())
}

/// Landlock alone would still allow `chmod`, `utime` and `setxattr`.
fn remount_read_only() -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    let change = MountChange {
        set: MountAttrFlags::MOUNT_ATTR_RDONLY,
        propagation: MountPropagationFlags::DOWNSTREAM,
        recursive: true,
    };
    Ok(change_mount(File::open("/")?, change)?)
}
