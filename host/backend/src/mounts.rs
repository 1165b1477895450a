//! How the mounts of a running cell follow the guard and a person's grants.

use std::path::Path;

use anyhow::Result;
use hotcell_places::Places;
use hotcell_protocol::message::Shields;

use crate::BoxFuture;

/// The mounts of a running cell.
pub trait Mounts: Send {
    /// Takes the changes that the guard asks for, and says what the caller must do about them. It
    /// is called around every call to the hands, so it must be cheap when `shields` is empty.
    fn renew(&mut self, shields: Shields) -> Result<Renewal>;

    /// Why the cell must end before its next call, if its mounts no longer do. With `is_idle`, no
    /// job would end with it.
    fn outdated(&self, _is_idle: bool) -> Option<String> {
        None
    }

    /// Learns that a grant is about to make a mount point at `guest`.
    fn announce(&mut self, _guest: &Path) -> Result<()> {
        Ok(())
    }

    /// Notes on what a program that failed with this `output` may have missed in the cell.
    fn explain_failure(&self, _output: &[u8]) -> Vec<String> {
        Vec::new()
    }

    /// Frees what the mounts hold for the next cell. It is called only once the cell is confirmed
    /// gone.
    fn release(&self) {}
}

/// What it takes for a cell to have the shields that the guard asks for.
pub enum Renewal {
    /// The cell has them already.
    Current,
    /// The caller must send these to the hands, which raise them.
    Send(Box<Shields>),
}

impl Renewal {
    /// The renewal for hands that raise `shields` themselves.
    pub(crate) fn by_hands(shields: Shields) -> Self {
        if shields.is_empty() { Self::Current } else { Self::Send(shields.into()) }
    }
}

/// Gives running hands a mount of a host tree, which they have no way to get by themselves.
pub trait MountHelper: Send + Sync {
    /// Passes the hands a mount of `path`. It waits there until a request tells them to attach it.
    fn pass<'a>(
        &'a self,
        places: &'a Places,
        path: &'a Path,
        writable: bool,
    ) -> BoxFuture<'a, Result<()>>;
}
