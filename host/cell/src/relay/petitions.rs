//! The connections of the cell's git to the lender, which lead nowhere but into the brain.

use std::sync::{Arc, Weak};

use hotcell_protocol::Tunnel;
use hotcell_protocol::message::ConnectionId;

use super::Relay;
use super::connections::End;
use crate::Cell;

/// How many bytes may wait between the tunnel and the lender, each way.
const BUFFER: usize = 128 << 10;

impl Relay {
    /// From now on `cell` serves the petitions.
    pub(crate) fn lend_for(&self, cell: Weak<Cell>) {
        self.state().lender = cell;
    }

    /// Puts a refusal on the record, thinned as those of connections are.
    pub(crate) fn record_refusal(&self, destination: &str, why: &str) {
        self.journal.refusal(destination, why);
    }

    pub(super) fn petition(self: &Arc<Self>, tunnel: Tunnel, id: ConnectionId) {
        let Some(cell) = self.state().lender.upgrade() else { return };
        self.admit(id, End::Lender, async move {
            let (near, far) = tokio::io::duplex(BUFFER);
            let (reader, writer) = tokio::io::split(near);
            let mut carrying = std::pin::pin!(tunnel.carry(reader, writer));
            // Boxed, so that other connections do not pay for its size.
            tokio::select! {
                () = Box::pin(cell.lend(far)) => drop(carrying.await),
                _ = &mut carrying => {}
            }
        });
    }
}
