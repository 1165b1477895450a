//! Describes bounds that a client asks for on one command or file operation, within the cell's.

use bincode::{Decode, Encode};

use crate::WirePath;

/// Keeps one piece of work from some of what its cell allows. It never allows more.
///
/// The rule with the longest path decides for all that is beneath it, and without one nothing can
/// be opened. Of two rules on one path, the later [`PathAccess`] wins.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Fence {
    /// What work may do at each path.
    pub rules: Vec<FenceRule>,
    /// Folders, each with a pattern of the paths in it that are closed, whatever the rules say.
    pub closed_globs: Vec<(WirePath, String)>,
    /// Whether work can make no IP socket, not even for the cell's own loopback.
    pub is_offline: bool,
}

/// What a [`Fence`] allows at and beneath one path.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct FenceRule {
    /// An absolute path in the cell. The rule also holds where its symlinks lead.
    pub path: WirePath,
    /// What work may do there.
    pub access: PathAccess,
    /// Whether the rule is void if nothing is at the path when the work starts.
    pub needs_path: bool,
}

/// What a [`FenceRule`] allows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub enum PathAccess {
    /// Work may read.
    Read,
    /// Work may read and write.
    Write,
    /// Work may do neither.
    Closed,
}

impl Fence {
    /// Whether there is a path that work must not read.
    pub fn limits_reads(&self) -> bool {
        !self.closed_globs.is_empty()
            || self.rules.iter().any(|rule| rule.access == PathAccess::Closed)
            || self.rules.iter().all(|rule| rule.path.as_path().parent().is_some())
    }

    /// Whether there is a path that work may write.
    pub fn allows_writes(&self) -> bool {
        self.rules.iter().any(|rule| rule.access == PathAccess::Write)
    }
}
