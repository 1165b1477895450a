//! What a cell sees of the host.

use std::path::{Path, PathBuf};

/// A host file or folder that a cell sees, and where it sees it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Exposed {
    /// The path on the host.
    pub host: PathBuf,
    /// The path in the cell.
    pub guest: PathBuf,
    /// Whether writes reach the host. They do not for a copy-on-write mount.
    pub writable: bool,
    /// Whether the guard searches it for private files, as it does a granted folder, and hides the
    /// history of its repositories.
    pub is_searched: bool,
}

impl Exposed {
    /// A tree that is searched only if it is the workspace or was granted.
    pub fn new(host: &Path, guest: &Path, writable: bool) -> Self {
        Self { host: host.to_owned(), guest: guest.to_owned(), writable, is_searched: false }
    }
}
