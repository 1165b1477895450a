//! What a cell hands on to the one that is launched in its place.

use hotcell_checkpoint::History;
use hotcell_record::Recorder;

use super::grants::Grants;

#[derive(Default)]
pub struct Continuity {
    pub recorder: Recorder,
    pub grants: Grants,
    pub history: History,
}
