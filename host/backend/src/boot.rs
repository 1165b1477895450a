//! The first order to the hands.

use std::path::Path;

use hotcell_link::SILENCE;
use hotcell_policy::Policy;
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Mount, Plan, Request};

/// How long the hands wait for a frame before they end the cell.
pub const SILENCE_MS: u64 = SILENCE.as_millis() as u64;

/// Asks hands that have namespaces of their own to build a cell from `mounts`, with its workflow
/// state in the folder `state` of their machine. The masks follow in a request of their own.
pub fn request(
    policy: &Policy,
    mounts: Vec<Mount>,
    state: WirePath,
    drafts: Option<&Path>,
) -> Request {
    Request::Boot(Plan {
        mounts,
        limits: policy.limits,
        landlock_optional: policy.landlock_optional,
        silence_ms: SILENCE_MS,
        state: Some(state),
        drafts: drafts.map(WirePath::new),
    })
}
