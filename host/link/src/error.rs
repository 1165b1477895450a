//! The two ways in which a call fails.

use std::fmt;

use hotcell_protocol::message::{Fault, FaultKind};

/// Why a call to the hands has no result.
#[derive(Debug, Clone)]
pub enum CallError {
    /// The hands refused or failed, and the cell carries on.
    Fault(Fault),
    /// The cell is over, for this reason.
    Lost(String),
}

impl CallError {
    pub(super) fn too_large(cause: hotcell_protocol::Error) -> Self {
        Self::Fault(Fault::new(FaultKind::TooLarge, cause.to_string()))
    }
}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fault(fault) => fault.fmt(f),
            Self::Lost(why) => write!(f, "the cell ended: {why}"),
        }
    }
}

impl std::error::Error for CallError {}
