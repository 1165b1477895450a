//! Describes the failure of one call, after which the stream goes on.

use std::fmt;

use bincode::{Decode, Encode};

/// Says why the hands did not do what a call asked.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Fault {
    /// The class of the failure, by which the brain chooses a remedy or a status.
    pub kind: FaultKind,
    /// The operation, its object and the cause. The brain adds the remedy.
    pub message: String,
}

/// Classifies a [`Fault`], so that the brain never has to read its message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub enum FaultKind {
    /// The brain has no special handling for this failure.
    Other,
    /// This kind of cell cannot serve the request, as a container cannot add a mount.
    Unsupported,
    /// The brain cancelled the call.
    Cancelled,
    /// A stated limit of size or count was reached.
    TooLarge,
    /// The file, or the program to run, does not exist.
    NotFound,
    /// The kernel refused access to the file, or to run the program.
    Denied,
    /// The call's working folder cannot be entered.
    BadFolder,
    /// The machine refuses to make namespaces.
    Namespaces,
    /// The machine refuses a fresh `/proc`.
    Proc,
    /// A mount or a cover could not be made, or a container's are not as they were asked for.
    Mount,
    /// Landlock is missing or too old, or refused the rules.
    Landlock,
    /// The seccomp filter could not be built or applied.
    Seccomp,
    /// A limit could not be set, or a command could not be put under it.
    Limits,
}

impl FaultKind {
    /// The status with which a shell reports a command that cannot start for this reason. It is
    /// `None` where the failure is hotcell's and not the command's.
    pub fn shell_status(self) -> Option<u8> {
        match self {
            Self::NotFound => Some(127),
            Self::Denied | Self::TooLarge => Some(126),
            _ => None,
        }
    }
}

impl Fault {
    /// Makes a fault whose `message` names the operation, its object and the cause.
    pub fn new(kind: FaultKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Fault {}
