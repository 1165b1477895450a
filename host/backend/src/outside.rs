//! What every backend does with the host's files that a cell gets unasked.

use std::path::Path;

use hotcell_git::Outside;
use hotcell_places::Places;
use hotcell_policy::{Exposed, Neighbour, Policy};

/// Whether a rule about host paths, a shipped name or its own project's policy makes the file at
/// `real` private. The guard searches only folders, so a lone file is judged here.
pub fn is_private(real: &Path, places: &Places, policy: &Policy) -> bool {
    policy.paths.private_by_host_rule(real)
        || policy.paths.private_in_grant(real, false).is_some()
        || Neighbour::covering(real, places).is_some()
}

/// `tree`, to be searched for private files if it is a folder of hooks.
pub fn searched_if_hooks(tree: Exposed, outside: &Outside) -> Exposed {
    let is_searched = outside.hooks.iter().any(|named| hotcell_fs::trace(named).end == tree.host);
    Exposed { is_searched, ..tree }
}
