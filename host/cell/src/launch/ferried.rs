//! A container on an engine that does not see this machine's files.
//!
//! An engine mounts only what exists, so the first copy is made before the cell is launched.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use hotcell_backend::Fittings;
use hotcell_backend::container::{Container, Ferry, Prepared};
use hotcell_backend::remote::Mirrored;
use hotcell_guard::Guard;
use hotcell_link::{Link, Wire};
use hotcell_places::Places;
use hotcell_policy::Policy;
use hotcell_protocol::message::{Machine, Reply, Request, Survey, SyncOp, SyncReply};
use hotcell_text::escaped;
use tokio::sync::oneshot;

use super::{Launched, SILENCE_MS, adopting, wire_over};
use crate::footing::Footing;
use crate::sync::{Copies, Errand, Syncer};
use crate::walls::Walls;
use crate::{CallError, Notes};

/// `prepared` has no covers yet, and `guard` has been started on it.
pub async fn launch(
    places: &Places,
    policy: &Policy,
    prepared: Prepared,
    guard: Guard,
) -> Result<Launched> {
    let mirrored = prepared.mirrored(places, policy)?;
    let (ferry, container, streams) = prepared.start_ferry(places, policy, &mirrored).await?;
    let (wire, (slot, folders)) = (wire_over(streams), mirrored);
    let folders = folders.into_iter().filter(Mirrored::holds_anything).collect();
    let copies = Copies { slot: slot.into(), folders, link: wire.link().clone() };
    let (couple, coupled) = oneshot::channel();
    let attending = tokio::spawn(attend(wire, coupled));
    let (mut container, notes) = (Some(container), Arc::new(Notes::default()));
    let boarding = async {
        first_copy(&ferry, &copies, guard, Footing::of(places, policy)?, &notes).await?;
        board(places, policy, prepared, (&ferry, &mut container), copies).await
    };
    match boarding.await {
        Ok(launched) => {
            let _ = couple.send(launched.wire.link().clone());
            Ok(Launched { notes: [notes.take(), launched.notes].concat(), ..launched })
        }
        Err(cause) => {
            drop(couple);
            let _ = attending.await;
            let mut words = None;
            if let Some(container) = &mut container {
                words = container.last_words().map(|words| format!(" ({})", escaped(&words)));
                container.end(true).await;
            }
            let notes: String = notes.take().iter().map(|note| format!("\n{note}")).collect();
            let words = words.unwrap_or_default();
            Err(anyhow!("cannot copy the workspace to the engine{words}: {cause:#}{notes}"))
        }
    }
}

/// It also brings back what an earlier cell left, which `guard` takes for work's.
async fn first_copy(
    ferry: &Ferry,
    copies: &Copies,
    guard: Guard,
    footing: Footing,
    notes: &Arc<Notes>,
) -> Result<()> {
    survey(&copies.link, ferry.survey([])?).await?;
    let walls = Walls::new(guard, footing, Fittings::Unbuilt, copies.link.clone(), notes.clone());
    let (syncer, syncing) = Syncer::start(copies.clone(), walls.clone(), notes.clone());
    let delivered = syncer.order(Errand::Deliver).done().await;
    drop(syncer);
    let synced = syncing.await;
    // The last look, if the link was cut: the next guard would take what has landed for the person's.
    walls.settle();
    Ok(synced.map(|()| delivered)??)
}

/// Launches the cell on the copy. A new guard names all that is to be covered now.
async fn board(
    places: &Places,
    policy: &Policy,
    mut prepared: Prepared,
    ferry: (&Ferry, &mut Option<Container>),
    copies: Copies,
) -> Result<Launched> {
    let (guard, changes) = Guard::start(places, policy, prepared.exposed())?;
    let env = prepared.take_env();
    let mut fixtures = prepared.cover(&changes.shields)?;
    fixtures.carry(ferry.0).await?;
    let identities = survey(&copies.link, ferry.0.survey(prepared.sources())?).await?.probed;
    let launch = prepared.launch_beside(ferry, &identities, policy, SILENCE_MS)?;
    Ok(Launched { copies: Some(copies), ..adopting(launch, guard, fixtures, env, changes.notes)? })
}

async fn survey(link: &Arc<Link>, survey: Survey) -> Result<Machine, CallError> {
    match link.open(&Request::Sync(SyncOp::Survey(survey)), None)?.answer().await? {
        Reply::Sync(SyncReply::Machine(machine)) => Ok(machine),
        _ => Err(link.lied()),
    }
}

/// Serves the ferry's link. Once there is a `cell`, neither outlives the other.
async fn attend(mut wire: Wire, cell: oneshot::Receiver<Arc<Link>>) {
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
        _ = wire.listen() => Some("the link to the engine was cut, or its copy's keeper died".into()),
        () = link.beat() => Some("the engine stopped answering".into()),
    };
    let why = why.unwrap_or_else(|| "the cell failed to start".into());
    coupled.iter().chain([&link]).for_each(|link| link.lose(why.clone()));
    wire.hang_up();
}
