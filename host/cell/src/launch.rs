//! The one sequence that launches a cell, on whichever backend.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use hotcell_backend::{CellSpec, Copies, Mounts, Prepared, Renewal, Start, Started};
use hotcell_guard::{DraftFolder, Follows, Guard};
use hotcell_places::Places;
use hotcell_policy::Policy;
use hotcell_protocol::message::Shields;

use crate::Notes;
use crate::sync::{SyncExtent, Syncer};
use crate::walls::{HeldFolders, Walls};

/// Returns a cell whose hands have their first orders, and the guard that chose its masks. The
/// cell's notes include the guard's.
pub async fn launch(
    places: &Places,
    policy: &Policy,
    authorities: &[Vec<u8>],
) -> Result<(Started, Guard)> {
    let drafts = Arc::new(DraftFolder::new(places)?);
    let spec = CellSpec::new(places, policy, drafts.path(), authorities);
    let prepared = hotcell_backend::of(policy).prepare(&spec).await;
    // The hands are at work by now. A launch that fails has made a state folder too.
    hotcell_places::Origin::note(places);
    places.remember_aliases();
    let noted = hotcell_policy::note_repository(places);
    let prepared = match (prepared?, noted) {
        (prepared, Ok(())) => prepared,
        (prepared, Err(cause)) => return Err(prepared.abandon(cause).await),
    };
    let copy_notes = Arc::new(Notes::default());
    match guard_and_start(prepared, &spec, &drafts, &copy_notes).await {
        Ok((mut started, guard)) => {
            started.notes = [spec.into_notes(), copy_notes.take(), started.notes].concat();
            guard.watcher().into_iter().for_each(|watcher| started.instance.keep_open(watcher));
            Ok((started, guard))
        }
        // A first copy may have changed the workspace, and no result is left to say so.
        Err(cause) => Err(match copy_notes.take().join("\n") {
            notes if notes.is_empty() => cause,
            notes => anyhow!("{cause:#}\n{notes}"),
        }),
    }
}

async fn guard_and_start(
    mut prepared: Box<dyn Prepared>,
    spec: &CellSpec<'_>,
    drafts: &Arc<DraftFolder>,
    copy_notes: &Arc<Notes>,
) -> Result<(Started, Guard)> {
    let mut notes = Vec::new();
    loop {
        // The backend goes on with what it has begun while the guard searches.
        let follows =
            if prepared.has_gates() { Follows::Gates(drafts.clone()) } else { Follows::Copies };
        let searched = Guard::start(spec.places, spec.policy, prepared.exposed(), follows);
        let (mut guard, changes) = match searched {
            Ok(searched) => searched,
            Err(cause) => return Err(prepared.abandon(cause).await),
        };
        notes.extend(changes.notes);
        match prepared.start(spec, changes.shields).await? {
            Start::Started(mut started) => {
                started.notes.extend(notes);
                return Ok((*started, guard));
            }
            // The copy can bring files back, so a new guard names what is to be masked after it.
            Start::AfterCopy { copies, next } => {
                let restart =
                    |_| Guard::start(spec.places, spec.policy, next.exposed(), Follows::Copies);
                let copied = match guard.close().and_then(restart) {
                    Ok((guard, _)) => first_copy(copies, guard, spec, copy_notes).await,
                    Err(cause) => Err(cause),
                };
                if let Err(cause) = copied {
                    return Err(next.abandon(cause).await);
                }
                prepared = next;
            }
        }
    }
}

/// Brings `copies` up to date before any cell runs on them. That also brings back what an earlier
/// cell left there, which `guard` judges as work's.
async fn first_copy(
    copies: Copies,
    guard: Guard,
    spec: &CellSpec<'_>,
    notes: &Arc<Notes>,
) -> Result<()> {
    let folders = HeldFolders::of(spec.places, spec.policy)?;
    let walls = Walls::new(guard, folders, Box::new(NoMounts), copies.link.clone(), notes.clone());
    let (syncer, syncing) = Syncer::start(copies, walls.clone(), notes.clone());
    let delivered = syncer.order(SyncExtent::Deliver).done().await;
    drop(syncer);
    let synced = syncing.await;
    // The last look, if the link was cut: the next guard would take what has landed for the person's.
    walls.settle();
    notes.add(walls.untold_failure());
    Ok(synced.map(|()| delivered)??)
}

/// Stands for the mounts of a cell that is not launched yet, and so needs no masks.
struct NoMounts;

impl Mounts for NoMounts {
    fn renew(&mut self, _: Shields) -> Result<Renewal> {
        Ok(Renewal::Current)
    }
}
