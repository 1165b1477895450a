//! The first order to the hands.

use std::path::{Path, PathBuf};

use hotcell_link::SILENCE;
use hotcell_places::Places;
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Mount, Plan, Request, Surroundings};

use crate::CellSpec;

/// How long the hands wait for a frame before they end the cell.
pub const SILENCE_MS: u64 = SILENCE.as_millis() as u64;

/// Asks hands that have namespaces of their own to build a cell from `mounts`, with its workflow
/// state in the folder `state` of their machine. The masks follow in a request of their own.
pub fn request(
    spec: &CellSpec,
    mounts: Vec<Mount>,
    state: WirePath,
    drafts: Option<&Path>,
) -> Request {
    Request::Boot(Plan {
        mounts,
        limits: spec.policy.limits,
        landlock_optional: spec.policy.landlock_optional,
        silence_ms: SILENCE_MS,
        state: Some(state),
        drafts: drafts.map(WirePath::new),
        surroundings: surroundings(spec.places, &spec.outside().own),
    })
}

/// The places that tell where a person would look for what work writes.
pub fn surroundings(places: &Places, git_folders: &[PathBuf]) -> Surroundings {
    Surroundings {
        workspace: WirePath::new(&places.workspace),
        git_folders: git_folders.iter().map(WirePath::new).collect(),
        home: WirePath::new(&places.home),
    }
}
