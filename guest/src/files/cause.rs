//! Says why a file operation failed, in words for a model.

use std::io;
use std::path::PathBuf;

use hotcell_protocol::message::{Fault, FaultKind};
use rustix::io::Errno;

/// As much of the real path as is known, and what went wrong there.
pub type Failure = (PathBuf, Cause);

#[derive(Debug, PartialEq, Eq)]
pub enum Cause {
    System(Errno),
    /// What it is instead, with its article.
    NotAFile(&'static str),
    /// The path leads through a link of /proc, or into the worker's own entry.
    Proc,
    Binary {
        size: u64,
    },
    /// What was asked for starts beyond the first `limit` bytes.
    TooDeep {
        limit: u64,
    },
    TooLarge {
        limit: u64,
    },
    /// Another process holds the file's lock, or changed it meanwhile. Worth another try.
    Contended,
    /// The request does not fit the file, in whole words.
    Unfit(String),
}

impl Cause {
    pub fn unfit(why: impl Into<String>) -> Self {
        Self::Unfit(why.into())
    }
}

impl From<Errno> for Cause {
    fn from(errno: Errno) -> Self {
        Self::System(errno)
    }
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        Self::System(Errno::from_io_error(&error).unwrap_or(Errno::IO))
    }
}

impl From<Cause> for Fault {
    fn from(cause: Cause) -> Self {
        let (kind, message) = match cause {
            Cause::System(errno) => {
                let kind = match errno {
                    Errno::NOENT => FaultKind::NotFound,
                    // A covered path is a mount point, and so is busy.
                    Errno::ACCESS | Errno::PERM | Errno::ROFS | Errno::BUSY => FaultKind::Denied,
                    _ => FaultKind::Other,
                };
                let text = io::Error::from(errno).to_string().to_lowercase();
                (kind, text.split(" (os error").next().unwrap_or_default().to_owned())
            }
            Cause::NotAFile(what) => (FaultKind::Other, format!("it is {what}, not a file")),
            Cause::Proc => (
                FaultKind::Other,
                "file tools do not follow the links of /proc or enter their own process; use exec"
                    .to_owned(),
            ),
            Cause::Binary { size } => (
                FaultKind::Other,
                format!("it is a binary file of {size} bytes; inspect it with exec (file, od)"),
            ),
            Cause::TooDeep { limit } => (
                FaultKind::TooLarge,
                format!(
                    "that part lies beyond its first {} MiB; use exec (tail, sed)",
                    limit >> 20
                ),
            ),
            Cause::TooLarge { limit } => (
                FaultKind::TooLarge,
                format!("it is over this tool's limit of {} MiB; use exec", limit >> 20),
            ),
            Cause::Contended => (
                FaultKind::Other,
                "another process keeps it locked or keeps changing it".to_owned(),
            ),
            Cause::Unfit(why) => (FaultKind::Other, why),
        };
        Fault::new(kind, message)
    }
}
