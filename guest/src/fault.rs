//! Turns errors into the protocol's faults.

use std::io::Write;

use hotcell_protocol::message::{Fault, FaultKind};

pub trait OrFault<T> {
    /// Gives an error this kind, unless it already is a fault.
    fn or_fault(self, kind: FaultKind) -> Result<T, Fault>;
}

impl<T> OrFault<T> for anyhow::Result<T> {
    fn or_fault(self, kind: FaultKind) -> Result<T, Fault> {
        self.map_err(|error| {
            let kind = error.downcast_ref::<Fault>().map_or(kind, |fault| fault.kind);
            Fault::new(kind, format!("{error:#}"))
        })
    }
}

/// Reports a failure that no frame could carry.
pub fn exit_status(outcome: anyhow::Result<()>) -> u8 {
    outcome.map_or_else(
        |error| {
            let _ = writeln!(std::io::stderr(), "hotcell-hands: {error:#}");
            125
        },
        |()| 0,
    )
}
