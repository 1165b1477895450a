//! Confines a process before it does any work: drops its capabilities, and then applies Landlock
//! and seccomp. PID 1 prepares the rules once, and each child enters them by itself.

mod landlock;
mod modes;
mod seccomp;

use std::fs::File;
use std::os::fd::{BorrowedFd, OwnedFd};

use anyhow::{Context, Result};
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Fault, FaultKind};
use nix::sched::{CloneFlags, unshare};
use rustix::io::Errno;
use rustix::mount::{MountAttrFlags, MountPropagationFlags};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use self::landlock::{Readable, Rules};
pub use self::modes::SET_ID;
use self::modes::Subject;
use crate::fault::OrFault;
use crate::sys::{self, MountChange, change_mount};

pub struct Confinement {
    landlock: Option<Rules>,
    filter: seccompiler::BpfProgram,
    /// In a container, where the hands can make no namespace, this stands in for read-only mounts.
    read_only_filter: Option<seccompiler::BpfProgram>,
}

impl Confinement {
    pub fn native(writable: &[OwnedFd], landlock_optional: bool) -> Result<Self, Fault> {
        empty_bounding_set().context("cannot drop capabilities").or_fault(FaultKind::Other)?;
        Ok(Self {
            landlock: rules(Rules::new(Readable::All, writable), landlock_optional)?,
            filter: seccomp::filter(false).or_fault(FaultKind::Seccomp)?,
            read_only_filter: None,
        })
    }

    pub fn contained(writable: &[OwnedFd], landlock_optional: bool) -> Result<Self, Fault> {
        Ok(Self {
            landlock: rules(Rules::new(Readable::AllButTheHands, writable), landlock_optional)?,
            filter: seccomp::filter(true).or_fault(FaultKind::Seccomp)?,
            read_only_filter: Some(seccomp::read_only_filter().or_fault(FaultKind::Seccomp)?),
        })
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

    /// Confines a process of the hands, which must still hold [`Self::descriptors`].
    pub fn enter(&self, read_only: bool) -> Result<()> {
        self.enter_walls(read_only)?;
        self.filter_calls(Subject::Hands)
    }

    /// As [`Self::enter`], for what becomes a command. Returns the listener for its reaper.
    pub fn enter_as_command(&self, read_only: bool) -> Result<Option<OwnedFd>> {
        self.enter_walls(read_only)?;
        // The reaper's mounts are writable, so it must not act for read-only work. The kernel
        // refuses a second listener where whatever runs hotcell has one already.
        if !read_only
            && let Ok(listener) =
                sys::apply_filter_with_listener(&self.program(Subject::SupervisedCommand))
        {
            return Ok(Some(listener));
        }
        self.filter_calls(Subject::Command).map(|()| None)
    }

    /// For a reaper's child that acts for its command, and ends before it runs any program.
    pub fn enter_as_open_helper(&self) -> Result<()> {
        self.restrict(|rules| rules.enter(false))?;
        self.filter_calls(Subject::Hands)
    }

    fn enter_walls(&self, read_only: bool) -> Result<()> {
        if !self.is_contained() {
            unshare(CloneFlags::CLONE_NEWCGROUP).context("cannot make a cgroup namespace")?;
            if read_only {
                remount_read_only().context("cannot make the cell read-only")?;
            }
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
        self.filter_calls(Subject::Hands)
    }

    fn restrict(&self, enter_landlock: impl FnOnce(&Rules) -> Result<()>) -> Result<()> {
        let none = CapabilitySet::empty();
        thread::set_capabilities(
            None,
            CapabilitySets { effective: none, permitted: none, inheritable: none },
        )
        .context("cannot drop capabilities")?;
        thread::set_no_new_privs(true).context("cannot set no_new_privs")?;
        if let Some(rules) = &self.landlock {
            enter_landlock(rules).context("cannot apply Landlock").or_fault(FaultKind::Landlock)?;
        }
        Ok(())
    }

    fn program(&self, subject: Subject) -> seccompiler::BpfProgram {
        [&modes::instructions(subject)[..], &self.filter].concat()
    }

    fn filter_calls(&self, subject: Subject) -> Result<()> {
        Ok(seccompiler::apply_filter(&self.program(subject))
            .context("cannot apply seccomp")
            .or_fault(FaultKind::Seccomp)?)
    }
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
