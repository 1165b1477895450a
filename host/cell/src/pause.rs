//! Holds a cell's work still while its brain is suspended.

use std::time::Duration;

use hotcell_protocol::message::Request;
use tokio::time::timeout;

use crate::Cell;

/// Hands that do not answer within this time end the cell once they miss the heartbeat.
const ANSWERING: Duration = Duration::from_secs(5);
/// Hands on another machine may never learn that their brain has died.
const LONGEST_ELSEWHERE: Duration = Duration::from_secs(24 * 3600);

impl Cell {
    /// Stops all work. Until [`Self::resume`], the cell outlasts the brain's silence.
    pub async fn pause(&self) {
        let patience_ms =
            if self.works_on_a_copy() { LONGEST_ELSEWHERE.as_millis() as u64 } else { u64::MAX };
        self.order(&Request::Pause { patience_ms }).await;
    }

    /// Lets the work go on, once what a person has saved meanwhile is guarded.
    pub async fn resume(&self) {
        self.walls.settle();
        self.order(&Request::Resume).await;
    }

    /// A lost cell is reported by the calls that it had.
    async fn order(&self, request: &Request) {
        if let Ok(call) = self.hold.link.open(request, None) {
            let _ = timeout(ANSWERING, call.answer()).await;
        }
    }
}
