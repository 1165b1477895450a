//! The reasons for which a path is hidden, as notes word them.

use std::fmt;

use hotcell_credentials::{Cause, Suspicion};
use hotcell_policy::Rule;
use hotcell_text::escaped;

/// Why a path is hidden. It reads as the end of "it is …".
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Secret {
    /// A pattern of the workspace.
    Pattern(Rule),
    /// A rule about a host path.
    Host(Rule),
    /// The file's name or content, by the judgement of [`crate::suspects`].
    Content(Suspicion, Cause),
    /// Something in `/etc` that not everyone may read.
    Roots,
    Socket,
}

impl Secret {
    /// The shipped patterns only guess what is secret, so they yield to what the cell knows.
    pub(super) fn is_a_guess(&self) -> bool {
        matches!(self, Self::Pattern(rule) if rule.shipped)
    }
}

impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pattern(rule) | Self::Host(rule) => {
                let (pattern, origin) = (escaped(&rule.pattern), escaped(&rule.origin));
                write!(f, "private by the rule `{pattern}` ({origin})")
            }
            Self::Content(_, cause) => write!(f, "private because {}", cause.clause()),
            Self::Roots => f.write_str("private as one of root's secrets"),
            Self::Socket => f.write_str("private as a socket of a program on the host"),
        }
    }
}
