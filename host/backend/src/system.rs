//! The folders that are the same in every cell that the hands build, on whichever machine.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;

/// The hands make these, and only the policy may put the host's in their place.
pub const CELLS_OWN: [&str; 5] = ["/proc", "/dev", "/tmp", "/var/tmp", "/run/hotcell"];
/// No toolchain lives here, and the symlinks here mean something else in a cell.
const KERNELS: [&str; 3] = ["/proc", "/dev", "/sys"];
/// Stands in for a home folder that cannot be covered, such as `/`.
pub const SPARE_HOME: &str = "/home/hotcell";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct System {
    folders: Vec<PathBuf>,
}

/// The folders that every cell sees of its machine, if the machine has them.
pub fn system_folders() -> Result<Vec<PathBuf>> {
    let system: System = toml::from_str(include_str!("../../../policies/view/system.toml"))
        .context("the built-in list of system folders is malformed")?;
    Ok(system.folders)
}

/// Whether a lasting folder at `path` would leave the cell's own folders alone.
pub fn may_cover(path: &Path) -> bool {
    !is_kernels(path) && !CELLS_OWN.iter().any(|own| Path::new(own).starts_with(path))
}

/// Whether `path` lies in a folder that the kernel fills.
pub fn is_kernels(path: &Path) -> bool {
    KERNELS.iter().any(|top| path.starts_with(top))
}
