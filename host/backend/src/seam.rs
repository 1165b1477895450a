//! What every backend implements, from the preparation of a cell to its confirmed end.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};

use anyhow::{Error, Result};
use hotcell_git::Outside;
use hotcell_link::{Call, Wire};
use hotcell_places::Places;
use hotcell_policy::{Exposed, Policy};
use hotcell_protocol::message::{FaultKind, Shields};

use crate::{Copies, Features, MountHelper, Mounts};

/// The future of a trait method, boxed so that the trait can be used as an object.
pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Says what a person can do about a start that failed with this kind of fault. It is given `None`
/// if the hands were lost instead.
pub type Remedies = Box<dyn Fn(Option<FaultKind>) -> Option<String> + Send>;

/// What a cell is to be made of.
pub struct CellSpec<'a> {
    /// The workspace, the home folder and hotcell's own folders.
    pub places: &'a Places,
    /// What the cell may see and use.
    pub policy: &'a Policy,
    /// The host folder for the drafts of a cell that works on the host's folders.
    pub drafts: &'a Path,
    /// The certificates, in DER, that the cell's Java is to trust beside its own roots.
    pub authorities: &'a [Vec<u8>],
    outside: OnceLock<Outside>,
}

impl<'a> CellSpec<'a> {
    /// Describes a cell for the workspace of `places`.
    pub fn new(
        places: &'a Places,
        policy: &'a Policy,
        drafts: &'a Path,
        authorities: &'a [Vec<u8>],
    ) -> Self {
        Self { places, policy, drafts, authorities, outside: OnceLock::new() }
    }

    /// What the workspace's repository needs of the rest of the host. It is looked for on first
    /// use, so that a backend can start something slow beforehand.
    pub fn outside(&self) -> &Outside {
        self.outside.get_or_init(|| Outside::find(self.places))
    }

    /// What that search has to tell a person.
    pub fn into_notes(self) -> Vec<String> {
        self.outside.into_inner().unwrap_or_default().notes
    }
}

/// One way to make cells.
pub trait Backend: Sync {
    /// What the cells of this backend can do.
    fn features(&self) -> Features;

    /// Decides what the cell will see, and begins all that needs no masks. Whatever it sets going
    /// goes on while the guard searches, but no work may be able to run yet.
    fn prepare<'a>(&self, spec: &'a CellSpec<'a>) -> BoxFuture<'a, Result<Box<dyn Prepared>>>;
}

/// A cell that waits for its masks. Dropping it ends whatever was begun.
pub trait Prepared: Send {
    /// Every host tree that the cell will see or get a copy of, the workspace included. The guard
    /// masks nothing outside these.
    fn exposed(&self) -> &[Exposed];

    /// Whether the cell will have the host's own folders, and so gates that ask the guard.
    fn has_gates(&self) -> bool;

    /// Launches the cell behind `masks`, without waiting for the hands' answers.
    fn start<'a>(
        self: Box<Self>,
        spec: &'a CellSpec<'a>,
        masks: Shields,
    ) -> BoxFuture<'a, Result<Start>>;

    /// Gives the cell up because the caller failed with `cause`, and returns the error to report.
    /// A backend overrides it if an orderly end must be waited for, or can add to the error.
    fn abandon(self: Box<Self>, cause: Error) -> BoxFuture<'static, Error> {
        Box::pin(async move { cause })
    }
}

/// How far [`Prepared::start`] got.
pub enum Start {
    /// The hands have their first orders.
    Started(Box<Started>),
    /// The cell can mount only what exists, and its copies are still to be made. The caller brings
    /// them up to date, and then guards and starts `next` as it would any prepared cell.
    AfterCopy {
        /// What the caller must copy first.
        copies: Copies,
        /// The cell that will run on those copies.
        next: Box<dyn Prepared>,
    },
}

/// A launched cell. Nobody may use it until `booting` and `masking` are answered.
pub struct Started {
    /// The frame stream to the hands. Nobody reads it yet.
    pub wire: Wire,
    /// The call that the hands answer with `Booted`.
    pub booting: Call,
    /// The call that raises the first masks, if the hands raise them.
    pub masking: Option<Call>,
    /// What holds the cell, and stops it.
    pub instance: Box<dyn Instance>,
    /// What follows the guard's later masks.
    pub mounts: Box<dyn Mounts>,
    /// It is present exactly if the backend has [`Features::live_mounts`].
    pub mount_helper: Option<Arc<dyn MountHelper>>,
    /// Whether the cell works on the host's folders or on copies.
    pub workspace: Workspace,
    /// Where work finds the hands' program.
    pub hands: PathBuf,
    /// The variables that commands start from. The policy's are laid over these.
    pub env: BTreeMap<OsString, OsString>,
    /// What the backend has to tell a person about this cell.
    pub notes: Vec<String>,
}

/// How a cell's files relate to the host's.
pub enum Workspace {
    /// The cell has the host's own folders.
    Shared,
    /// The cell has copies of some or all of them, which the caller must keep in step.
    Copied(Copies),
}

/// Says whether every process of a cell is stopped or frozen now.
pub type SuspensionProbe = Box<dyn Fn() -> BoxFuture<'static, bool> + Send + Sync>;

/// What holds a running cell, and knows when it is gone.
pub trait Instance: Send {
    /// The remedies for a start that fails.
    fn remedies(&self) -> Remedies;

    /// What it means when the hands' output ends unasked.
    fn exit_reason(&self) -> &'static str {
        "the hands died"
    }

    /// Up to a kilobyte of what the hands, or the program that leads to them, wrote to standard
    /// error.
    fn stderr_head(&self) -> Option<String>;

    /// Keeps a copy of `fd` open until the cell is dead and this instance is dropped, so that the
    /// brain is spared a slow last close. A backend without a process for that does nothing.
    fn keep_open(&self, _fd: BorrowedFd<'_>) {}

    /// Tells silent hands that are only suspended from those that are gone. A backend that cannot
    /// see them says that they are not.
    fn suspension_probe(&self) -> SuspensionProbe {
        Box::new(|| Box::pin(std::future::ready(false)))
    }

    /// Ends the cell, once the hands' input is closed. `stream_ended` says whether their output
    /// has ended too. Returns true only if it is confirmed that no process of the cell is left.
    fn stop(&mut self, stream_ended: bool) -> BoxFuture<'_, bool>;
}
