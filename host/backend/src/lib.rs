//! The ways to make a cell: namespaces on this machine, a container, or another machine.
//!
//! Callers never learn which backend they have. [`of`] gives the policy's [`Backend`], whose
//! [`Features`] say what its cells can do. A launch then takes three steps:
//!
//! 1. [`Backend::prepare`] does all that needs no masks, and returns a [`Prepared`] cell.
//! 2. The caller's guard searches the trees that the prepared cell will see.
//! 3. [`Prepared::start`] takes the guard's masks and gives a [`Started`] cell: the wire to its
//!    hands, its [`Mounts`], its [`Workspace`], and the [`Instance`] that stops it.
//!
//! Each backend is one private module that imports no other backend. What two of them need lives
//! beside them. The library also embeds the [`hands`], and builds images that hold them
//! ([`Recipe`]). A [`CopyRemover`] removes the copies of workspaces that are gone.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod boot;
mod container;
mod copies;
mod devices;
mod features;
pub mod hands;
mod java;
mod leftovers;
mod mounts;
mod native;
mod outside;
pub mod parsers;
mod pipes;
mod remote;
mod seam;
mod suspension;
mod system;

use hotcell_policy::{Backend as Choice, Policy};

pub use self::boot::surroundings;
pub use self::container::{Freshness, Recipe, image_name};
pub use self::copies::{CopiedFolder, Copies, CopySlot};
pub use self::features::{Features, Programs};
pub use self::leftovers::CopyRemover;
pub use self::mounts::{MountHelper, Mounts, Renewal};
pub use self::native::{host_remedy, toolchain_variables};
pub use self::seam::{
    Backend, BoxFuture, CellSpec, Instance, Prepared, Remedies, Start, Started, SuspensionProbe,
    Workspace,
};

/// The backend that `policy` chooses.
pub fn of(policy: &Policy) -> &'static dyn Backend {
    match policy.backend {
        Choice::Native => &native::Native,
        Choice::Docker | Choice::Podman => &container::Containers,
        Choice::Remote => &remote::Remote,
    }
}
