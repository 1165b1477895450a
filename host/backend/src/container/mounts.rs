//! The mounts of a running container.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use hotcell_protocol::message::Shields;

use super::covers::Covers;
use super::scratch::Scratch;
use super::sync_container::SyncContainer;
use super::view::PUBLISHED_IN_SCRATCH;
use crate::{Mounts, Renewal};

pub struct FixedMounts {
    covers: Covers,
    scratch: Arc<Scratch>,
    /// Whether it has the host's own folders, and so gates that follow the covers which its mounts
    /// cannot. A copy holds nothing private, so it can do without a new cover.
    has_gates: bool,
}

impl FixedMounts {
    pub(super) fn new(
        covers: Covers,
        scratch: Arc<Scratch>,
        shields: &Shields,
        has_gates: bool,
    ) -> Result<Self> {
        let mounts = Self { covers, scratch, has_gates };
        mounts.publish(shields).map(|()| mounts)
    }

    /// Sends an engine on another machine what is not in the copies.
    pub async fn send_to(&self, holder: &SyncContainer) -> Result<()> {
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
        if self.has_gates {
            self.covers.take(&shields);
        }
        // Without gates, the hands still need to know where the notices are.
        Ok(Renewal::by_hands(Shields { publish: Vec::new(), ..shields }))
    }

    fn outdated(&self, is_idle: bool) -> Option<String> {
        self.covers.outdated(is_idle)
    }
}
