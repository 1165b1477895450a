//! What a cell sees of the host.

use std::path::PathBuf;

/// A host file or folder that a cell sees, and where it sees it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Exposed {
    /// The path on the host.
    pub host: PathBuf,
    /// The path in the cell.
    pub guest: PathBuf,
    /// Whether writes reach the host. They do not for a copy-on-write mount.
    pub writable: bool,
}
