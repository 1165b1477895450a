//! What a cell hands on to the one that is launched in its place.

use super::grants::Grants;
use crate::record::Recorder;

#[derive(Default)]
pub struct Continuity {
    pub recorder: Recorder,
    pub grants: Grants,
}
