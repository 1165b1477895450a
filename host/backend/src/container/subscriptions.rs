//! Keeps out what Podman's `mounts.conf` copies into every container, such as Red Hat's keys.

use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_places::Places;
use hotcell_protocol::message::Reach;

use super::binds::Binds;
use super::scratch::Scratch;

/// The one place that distributions name.
const USUAL: &str = "/run/secrets";

/// Podman leaves out a mount of its own where it is given another. That holds on any machine.
pub fn cover(binds: &mut Binds, scratch: &Scratch) -> Result<()> {
    let usual = Path::new(USUAL);
    if binds.targets().all(|(guest, _)| !guest.starts_with(usual) && !usual.starts_with(guest)) {
        binds.add(&scratch.folder("no-secrets", 0o755)?, usual, Reach::ReadOnly);
    }
    Ok(())
}

/// The option that turns the whole file off, if it has a mount that `binds` do not replace. A
/// client of a Podman elsewhere does not know the option, so it is given only where it is needed.
pub fn option(binds: &Binds, places: &Places) -> Option<&'static str> {
    let files = [
        places.home.join(".config/containers/mounts.conf"),
        PathBuf::from("/etc/containers/mounts.conf"),
        PathBuf::from("/usr/share/containers/mounts.conf"),
    ];
    let is_left = |line: &str| {
        let target = Path::new(line.split_once(':').map_or(line, |(_, target)| target));
        line.starts_with('/') && binds.targets().all(|(guest, _)| guest != target)
    };
    let mut texts = files.iter().filter_map(|file| hotcell_text::read_lossy(file).ok());
    let is_needed = texts.any(|text| text.lines().map(str::trim).any(is_left));
    is_needed.then_some("--default-mounts-file=/dev/null")
}
