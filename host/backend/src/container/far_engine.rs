//! A container on an engine that does not see this machine's files.
//!
//! An engine mounts only what exists, so the sync container is started first, the caller makes the
//! first copy, and only then is the cell launched.

use std::sync::Arc;

use anyhow::{Error, Result, anyhow};
use hotcell_link::{Link, Wire};
use hotcell_policy::{Exposed, Policy};
use hotcell_protocol::message::Shields;
use hotcell_text::escaped;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::client::Container;
use super::plan::Plan;
use super::sync_container::SyncContainer;
use crate::copies::{CopiedFolder, Copies, survey};
use crate::{BoxFuture, CellSpec, Instance, Prepared, Start, Started, Workspace};

/// A cell that is to run on the copies in a running sync container.
struct OnCopies {
    plan: Plan,
    holder: SyncContainer,
    /// The sync container's client, until the cell's container takes it over.
    client: Option<Container>,
    copies: Copies,
    /// Takes the cell's link to the task that serves the sync container's.
    couple: oneshot::Sender<Arc<Link>>,
    serving: JoinHandle<()>,
}

/// Starts the sync container for `plan`, which has no masks yet.
pub async fn prepare(plan: Plan, spec: &CellSpec<'_>) -> Result<Start> {
    let copied = plan.copied_folders(spec.places, spec.policy)?;
    let (holder, client, pipes) =
        plan.start_sync_container(spec.places, spec.policy, &copied).await?;
    let (wire, (slot, folders)) = (Wire::over(pipes.into()), copied);
    let folders = folders.into_iter().filter(CopiedFolder::holds_anything).collect();
    let copies = Copies { slot: slot.into(), folders, link: wire.link().clone() };
    let (couple, coupled) = oneshot::channel();
    let serving = tokio::spawn(serve(wire, coupled));
    let client = Some(client);
    let mut next =
        Box::new(OnCopies { plan, holder, client, copies: copies.clone(), couple, serving });
    match next.make_folders().await {
        Ok(()) => Ok(Start::AfterCopy { copies, next }),
        Err(cause) => Err(next.abandon(cause).await),
    }
}

impl OnCopies {
    async fn make_folders(&mut self) -> Result<()> {
        let question = self.holder.survey([])?;
        survey(&self.copies.link, question).await?;
        Ok(())
    }

    async fn launch(&mut self, policy: &Policy, masks: &Shields) -> Result<Started> {
        let mounts = self.plan.cover(masks)?;
        mounts.send_to(&self.holder).await?;
        let question = self.holder.survey(self.plan.sources())?;
        let identities = survey(&self.copies.link, question).await?.probed;
        let mut launch = self.plan.launch_beside(&self.holder, &identities, policy)?;
        launch.container.sync_container = self.client.take().map(Box::new);
        self.plan.adopt(launch, mounts, Workspace::Copied(self.copies.clone()), masks.clone())
    }
}

impl Prepared for OnCopies {
    fn exposed(&self) -> &[Exposed] {
        &self.plan.view.exposed
    }

    fn has_gates(&self) -> bool {
        false
    }

    fn start<'a>(
        mut self: Box<Self>,
        spec: &'a CellSpec<'a>,
        masks: Shields,
    ) -> BoxFuture<'a, Result<Start>> {
        Box::pin(async move {
            let launched = self.launch(spec.policy, &masks).await;
            match launched {
                Ok(started) => {
                    let _ = self.couple.send(started.wire.link().clone());
                    Ok(Start::Started(Box::new(started)))
                }
                Err(cause) => Err(self.abandon(cause).await),
            }
        })
    }

    fn abandon(self: Box<Self>, cause: Error) -> BoxFuture<'static, Error> {
        let Self { client, couple, serving, copies, .. } = *self;
        Box::pin(async move {
            drop(couple);
            let _ = serving.await;
            let mut words = None;
            if let Some(mut client) = client {
                words = client.stderr_head().map(|words| format!(" ({})", escaped(&words)));
                client.stop(true).await;
            }
            // The next cell may take the copies only once the sync container is gone.
            drop(copies);
            let words = words.unwrap_or_default();
            anyhow!("cannot copy the workspace to the engine{words}: {cause:#}")
        })
    }
}

/// Serves the sync container's link. Once there is a `cell`, neither link outlives the other.
async fn serve(mut wire: Wire, cell: oneshot::Receiver<Arc<Link>>) {
    let link = wire.link().clone();
    let mut coupled = None;
    let cell_ended = async {
        let cell = coupled.insert(cell.await.ok()?);
        cell.until_lost().await;
        cell.why_lost()
    };
    let why = tokio::select! {
        biased;
        why = cell_ended => why,
        () = link.until_lost() => link.why_lost(),
        _ = wire.listen() => Some("the link to the engine was cut, or the container with its copy died".into()),
        () = link.beat(|| std::future::ready(false)) => Some("the engine stopped answering".into()),
    };
    let why = why.unwrap_or_else(|| "the cell failed to start".into());
    coupled.iter().chain([&link]).for_each(|link| link.lose(why.clone()));
    wire.hang_up();
}
