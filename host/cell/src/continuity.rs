//! What a cell hands on to the one that is launched in its place.

use hotcell_checkpoint::History;
use hotcell_record::Recorder;

use super::grants::Grants;

/// The state that outlasts a relaunch. The caller makes one, and gives it to each cell in turn.
#[derive(Default)]
pub struct Continuity {
    /// The record of the run.
    pub recorder: Recorder,
    /// The requests for access, and the grants in force.
    pub grants: Grants,
    /// The workspace's checkpoints, and the work that they have yet to cover.
    pub history: History,
}
