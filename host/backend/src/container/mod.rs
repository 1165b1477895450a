//! A cell in a Docker or Podman container. The engine builds the walls, and the hands check them.
//! Our child is the engine's client. When the frame stream closes, the hands leave and the engine
//! removes the container.

pub(crate) mod account;
mod aliases;
mod binds;
mod client;
mod covers;
mod devices;
mod engine;
mod far_engine;
mod home;
pub(crate) mod image;
mod java;
mod mounts;
mod named_pipes;
mod options;
mod plan;
mod recipe;
mod scratch;
mod subscriptions;
mod sync_container;
mod view;
mod volumes;

use anyhow::{Context, Result, ensure};
use hotcell_git::Outside;
use hotcell_places::Places;
use hotcell_policy::{Exposed, Policy};
use hotcell_protocol::message::Shields;

use self::plan::Plan;
pub use self::recipe::{Freshness, Recipe};
pub use self::volumes::remove_volume;
use crate::{Backend, BoxFuture, CellSpec, Features, Prepared, Programs, Start, Workspace};

const LABEL: &str = "--label=hotcell.cell";

pub struct Containers;

impl Backend for Containers {
    fn features(&self) -> Features {
        Features { live_masks: false, live_mounts: false, programs: Programs::Image }
    }

    fn prepare<'a>(&self, spec: &'a CellSpec<'a>) -> BoxFuture<'a, Result<Box<dyn Prepared>>> {
        Box::pin(async move {
            let mut plan = Plan::new(spec.places, spec.policy, spec.outside()).await?;
            plan.extend_java_stores(spec).await?;
            Ok(Box::new(plan) as Box<dyn Prepared>)
        })
    }
}

impl Prepared for Plan {
    fn exposed(&self) -> &[Exposed] {
        &self.view.exposed
    }

    fn has_gates(&self) -> bool {
        true
    }

    /// Only a launch shows whether the engine sees this machine's files.
    fn start<'a>(
        self: Box<Self>,
        spec: &'a CellSpec<'a>,
        masks: Shields,
    ) -> BoxFuture<'a, Result<Start>> {
        let mut plan = *self;
        Box::pin(async move {
            plan.share_drafts(spec.drafts)?;
            let mounts = plan.cover(&masks)?;
            if let Some(launch) = plan.launch(spec.policy).await? {
                let started = plan.adopt(launch, mounts, Workspace::Shared, masks)?;
                return Ok(Start::Started(Box::new(started)));
            }
            ensure!(
                spec.policy.devices.is_empty(),
                "the engine is on another machine or cannot see this one's files, so its cell cannot \
                 have `devices`\nUse the native backend, or an engine on this machine."
            );
            // Only folders are copied.
            let outside = Outside { hook_files: Vec::new(), ..spec.outside().clone() };
            let policy = spec.policy.clone().without_state_mounts();
            let mut plan = plan.afresh(spec.places, &policy, &outside).await?;
            if !spec.policy.state_mounts(spec.places, &spec.places.home).is_empty() {
                let note =
                    "your own instructions and skills do not reach an engine on another machine.";
                plan.notes.push(note.into());
            }
            plan.extend_java_stores(spec).await?;
            far_engine::prepare(plan, spec).await
        })
    }
}

/// The name of the policy's image, or of the one that `image build` makes for this workspace.
pub fn image_name(places: &Places, policy: &Policy) -> Result<String> {
    let built =
        || format!("hotcell-{}", places.workspace_key().rsplit('-').next().unwrap_or_default());
    let name =
        policy.container.image.clone().or_else(|| policy.container.base.as_ref().map(|_| built()));
    name.context("a container needs an image\nName a local one with --image, or with container.image in the policy.")
}
