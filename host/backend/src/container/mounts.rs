//! The mounts of a running container.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use hotcell_protocol::message::Shields;

use super::covers::Covers;
use super::scratch::Scratch;
use super::sync_container::SyncContainer;
use super::view::PUBLISHED_IN_SCRATCH;
use crate::{Mounts, Renewal};

/// When a file last changed.
type Stamp = Option<(i64, i64)>;

pub struct FixedMounts {
    covers: Covers,
    scratch: Arc<Scratch>,
    /// Whether its gates follow the covers that its mounts cannot.
    has_gates: bool,
    /// If the container has copies: the files whose change it cannot follow.
    copied: BTreeMap<PathBuf, Stamp>,
}

impl FixedMounts {
    pub(super) fn new(
        covers: Covers,
        scratch: Arc<Scratch>,
        shields: &Shields,
        has_gates: bool,
    ) -> Result<Self> {
        let mounts = Self { covers, scratch, has_gates, copied: BTreeMap::new() };
        mounts.publish(shields).map(|()| mounts)
    }

    /// Sends an engine on another machine what is not in the copies.
    pub async fn send_to(&mut self, holder: &SyncContainer) -> Result<()> {
        for file in std::fs::read_dir(self.scratch.path.join(PUBLISHED_IN_SCRATCH))?.flatten() {
            self.copied.insert(file.path(), stamp(&file.path()));
        }
        holder.send_scratch(&self.scratch, &self.covers.points).await
    }

    fn publish(&self, shields: &Shields) -> Result<()> {
        for (name, content) in &shields.publish {
            let name = Path::new(PUBLISHED_IN_SCRATCH).join(name);
            if std::fs::read(self.scratch.path.join(&name)).ok().as_ref() != Some(content) {
                self.scratch.file(name, content, 0o644)?;
            }
        }
        Ok(())
    }
}

impl Mounts for FixedMounts {
    fn renew(&mut self, shields: Shields) -> Result<Renewal> {
        self.publish(&shields)?;
        self.covers.take(&shields);
        if self.has_gates {
            return Ok(Renewal::by_hands(Shields { publish: Vec::new(), ..shields }));
        }
        Ok(Renewal::Current)
    }

    fn outdated(&self, is_idle: bool) -> Option<String> {
        let has_changed = self.copied.iter().any(|(file, then)| stamp(file) != *then);
        let settings =
            (has_changed && is_idle).then(|| "git's settings for the cell have changed".into());
        self.covers.outdated(self.has_gates, is_idle).or(settings)
    }
}

fn stamp(file: &Path) -> Stamp {
    file.symlink_metadata().ok().map(|about| (about.ctime(), about.ctime_nsec()))
}
