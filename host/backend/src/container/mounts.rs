//! The mounts of a running container.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use hotcell_protocol::message::Shields;
use hotcell_text::escaped_path;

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
    /// If the container has copies: the files whose change it cannot follow, and whether each has a cover.
    copied: BTreeMap<PathBuf, (Stamp, bool)>,
}

impl FixedMounts {
    pub(super) fn new(covers: Covers, scratch: Arc<Scratch>, shields: &Shields) -> Result<Self> {
        let mounts = Self { covers, scratch, copied: BTreeMap::new() };
        mounts.publish(shields).map(|()| mounts)
    }

    /// Sends an engine on another machine what is not in the copies.
    pub async fn send_to(&mut self, holder: &SyncContainer) -> Result<()> {
        let published = std::fs::read_dir(self.scratch.path.join(PUBLISHED_IN_SCRATCH))?;
        let published = published.flatten().map(|entry| (entry.path(), false));
        for (file, covered) in published.chain(self.covers.protected_files().map(|it| (it, true))) {
            self.copied.insert(file.clone(), (stamp(&file), covered));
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
        let changed = self.copied.iter().filter(|(file, (then, _))| stamp(file) != *then);
        let changed = changed.max_by_key(|(_, (_, covered))| covered);
        Ok(match (self.covers.renew(&shields), changed) {
            // A copy is replaced whole, and its cover goes with it.
            (_, Some((file, (_, true)))) => Renewal::EndNow(format!(
                "a container's mounts cannot change, and the copy of {} must",
                escaped_path(file)
            )),
            (Renewal::Current, Some(_)) => {
                Renewal::EndBeforeNextCall("git's settings for the cell have changed".into())
            }
            (renewal, _) => renewal,
        })
    }
}

fn stamp(file: &Path) -> Stamp {
    file.symlink_metadata().ok().map(|about| (about.ctime(), about.ctime_nsec()))
}
