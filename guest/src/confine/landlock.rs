//! Landlock backs up the mounts: nothing outside the cell's root can be
//! opened, whatever leads there, and only the writable mounts can be changed.
//! Each process gets a domain of its own, so none can trace another command.
//!
//! Signals are not scoped, since one command may signal another, but for read-only work.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result, ensure};
use hotcell_protocol::message::HANDS_FOLDER;
use landlock::{ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd};
use landlock::{Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr, Scope};
use rustix::fs::{FileType, fstat};

use crate::boot::Built;
use crate::sys;

/// Before this, Landlock refuses every rename between folders.
const OLDEST: u32 = 2;
/// The last that added a right over files: connecting to a unix socket.
const NEWEST: u32 = 9;

/// Before this, a file that may be read can be emptied with `O_TRUNC`.
pub const STOPS_TRUNCATION: u32 = 3;

const DEVICES: [&str; 7] = ["null", "zero", "full", "random", "urandom", "tty", "pts"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Readable {
    All,
    /// A container has nothing outside its root, so the hands' own folder lies in it.
    AllButTheHands,
}

pub struct Rules {
    abi: u32,
    read_write: OwnedFd,
    read_only: OwnedFd,
    /// The same ruleset to the kernel as `read_write`, in the form that takes more rules.
    growing: RulesetCreated,
}

impl Rules {
    pub fn new(readable: Readable, built: &Built) -> Result<Self> {
        let abi = sys::landlock_abi().context("this kernel has no Landlock")?.min(NEWEST);
        ensure!(abi >= OLDEST, "this kernel's Landlock is ABI {abi}, and {OLDEST} is needed");
        let build = |writable: &[OwnedFd]| {
            let abi = ABI::from(abi as i32);
            let rights = if writable.is_empty() {
                AccessFs::ReadFile.into()
            } else {
                // The gate makes the journal's files there.
                AccessFs::from_file(abi) | AccessFs::MakeReg
            };
            // A device can be changed by an `ioctl`, so read-only work gets none.
            let mut devices = built.devices.iter().filter(|_| !writable.is_empty());
            ruleset(abi, readable, writable)
                .and_then(|rules| {
                    devices.try_fold(rules, |rules, it| with_writable(rules, it, abi))
                })
                .and_then(|rules| {
                    with_needs_of_gate(rules, readable, built.drafts.as_ref(), rights)
                })
                .context("cannot make Landlock's rules")
        };
        let growing = build(&built.writable)?;
        let read_write = descriptor(growing.try_clone()?)?;
        Ok(Self { abi, read_write, read_only: descriptor(build(&[])?)?, growing })
    }

    pub fn abi(&self) -> u32 {
        self.abi
    }

    pub fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.read_write.as_fd(), self.read_only.as_fd()]
    }

    pub fn enter(&self, read_only: bool) -> Result<()> {
        let rules = if read_only { &self.read_only } else { &self.read_write };
        Ok(sys::landlock_enter(rules.as_fd())?)
    }

    /// For processes that enter from now on.
    pub fn allow_writing(&self, mount: &OwnedFd) -> Result<()> {
        with_writable(self.growing.try_clone()?, mount, ABI::from(self.abi as i32)).map(drop)
    }

    /// Leaves nothing but the current folder.
    pub fn enter_current_folder(&self) -> Result<()> {
        let all = AccessFs::from_all(ABI::from(self.abi as i32));
        let rules = strict().handle_access(all)?.create()?;
        let rules = descriptor(rules.add_rule(PathBeneath::new(PathFd::new(".")?, all))?)?;
        Ok(sys::landlock_enter(rules.as_fd())?)
    }
}

/// A rule that the kernel would enforce only in part is an error.
fn strict() -> Ruleset {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement)
}

fn descriptor(rules: RulesetCreated) -> Result<OwnedFd> {
    Option::from(rules).context("the kernel made no ruleset")
}

/// With nothing `writable`, the rules are those of read-only work.
fn ruleset(abi: ABI, readable: Readable, writable: &[OwnedFd]) -> Result<RulesetCreated> {
    let mut handled = strict().handle_access(AccessFs::from_all(abi))?;
    if writable.is_empty() && abi >= ABI::V6 {
        handled = handled.scope(Scope::Signal)?;
    }
    let at_root =
        if readable == Readable::All { AccessFs::from_read(abi) } else { AccessFs::ReadDir.into() };
    let mut rules = handled.create()?.add_rule(PathBeneath::new(PathFd::new("/")?, at_root))?;
    // Not all of /dev, which holds the files of /dev/shm.
    for device in DEVICES.iter().filter_map(|name| PathFd::new(format!("/dev/{name}")).ok()) {
        rules = rules.add_rule(PathBeneath::new(device, AccessFs::from_file(abi)))?;
    }
    if readable == Readable::AllButTheHands {
        for entry in std::fs::read_dir("/")? {
            let entry = entry?;
            if !entry.file_type()?.is_symlink()
                && entry.path() != std::path::Path::new(HANDS_FOLDER)
            {
                rules = rules.add_rule(PathBeneath::new(
                    PathFd::new(entry.path())?,
                    AccessFs::ReadFile | AccessFs::Execute,
                ))?;
            }
        }
    }
    for mount in writable {
        rules = with_writable(rules, mount, abi)?;
    }
    Ok(rules)
}

/// Work's rules are the same as its gate's, but all that it makes or opens for writing passes the gate.
fn with_needs_of_gate(
    mut rules: RulesetCreated,
    readable: Readable,
    drafts: Option<&OwnedFd>,
    rights: BitFlags<AccessFs>,
) -> Result<RulesetCreated> {
    let Some(drafts) = drafts else { return Ok(rules) };
    if readable == Readable::AllButTheHands {
        // It writes what `stat` returns for a substitute into the caller's memory.
        rules = rules.add_rule(PathBeneath::new(PathFd::new("/proc")?, AccessFs::WriteFile))?;
    }
    Ok(rules.add_rule(PathBeneath::new(drafts, rights))?)
}

fn with_writable(rules: RulesetCreated, mount: &OwnedFd, abi: ABI) -> Result<RulesetCreated> {
    let is_folder = FileType::from_raw_mode(fstat(mount)?.st_mode).is_dir();
    let rights = if is_folder { AccessFs::from_all(abi) } else { AccessFs::from_file(abi) };
    Ok(rules.add_rule(PathBeneath::new(mount, rights))?)
}
