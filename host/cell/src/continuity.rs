//! What a cell hands on to the one that is launched in its place.

use hotcell_record::Recorder;

use super::grants::Grants;
use super::history::History;

#[derive(Default)]
pub struct Continuity {
    pub recorder: Recorder,
    pub grants: Grants,
    pub history: History,
}
