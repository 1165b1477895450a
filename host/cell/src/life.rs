//! A cell from the launch of its hands to their confirmed end.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use hotcell_backend::{Instance, Started, Workspace};
use hotcell_link::{Link, SILENCE, Wire};
use hotcell_places::Places;
use hotcell_policy::Policy;
use hotcell_protocol::Error;
use hotcell_protocol::message::Reply;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::launch::launch;
use super::lending::Lending;
use super::relay::Relay;
use super::sync::{SyncExtent, Syncer};
use super::walls::{HeldFolders, Role, Walls};
use super::{CallError, Cell, Continuity, Notes, Secrets};

/// How long the kernel may take to end every process of a cell.
const DYING: Duration = Duration::from_secs(20);

pub async fn start(
    places: Places,
    policy: Arc<Policy>,
    continuity: Arc<Continuity>,
) -> Result<Cell> {
    let given_env = policy.env.for_cell(&places)?;
    let fingerprint = super::grants::fingerprint(&given_env);
    let (secrets, bundle) = Secrets::gather(&places, &policy, &continuity.recorder).await?;
    // A failure waits for the boot. Where that fails too, as in another cell, it has the remedy.
    let (mut folders, found) = match HeldFolders::of(&places, &policy) {
        Ok(folders) => (folders, Ok(())),
        Err(error) => (HeldFolders::default(), Err(error)),
    };
    let (started, mut guard) = launch(&places, &policy, secrets.authorities()).await?;
    let Started {
        wire,
        booting,
        masking,
        instance,
        mounts,
        mount_helper,
        workspace,
        hands,
        mut env,
        notes: first_notes,
    } = started;
    let notes = Arc::new(Notes::default());
    notes.add(first_notes);
    notes.add(policy.passed_over.clone());
    guard.report_to(continuity.recorder.clone());
    let found = found.and(secrets.check_login_outside(guard.trees()));
    env.extend(guard.env());
    env.extend(super::tuning::variables(&policy));
    let lending = Lending::new(&places, hands, &mut env)?;
    secrets.furnish(&mut env, given_env);
    for tree in guard.trees().iter().filter(|tree| tree.writable) {
        folders.add(&tree.host, Role::Mount);
    }
    let watcher = guard.watcher().map(|fd| fd.try_clone_to_owned()).transpose()?;
    let (link, remedies) = (wire.link().clone(), instance.remedies());
    let walls = Walls::new(guard, folders, mounts, link.clone(), notes.clone());
    let relay = Relay::new(&link, policy.clone(), secrets.broker(), continuity.recorder.clone());
    let (ended, over) = watch::channel(false);
    let (syncer, syncing) = match workspace {
        Workspace::Shared => None,
        Workspace::Copied(copies) => Some(Syncer::start(copies, walls.clone(), notes.clone())),
    }
    .unzip();
    let life = Life { wire, walls: walls.clone(), notes: notes.clone(), instance, syncing };
    let (login, last_notes) = (secrets.login(), notes.clone());
    tokio::spawn(async move {
        let confirmed = life.run(watcher).await;
        // A renewal that is cut short would leave the host with a spent token.
        if let Some(login) = login {
            last_notes.add(login.settle().await);
        }
        ended.send_replace(confirmed);
    });
    let hold = Hold { link, over };
    // The hands are still busy, so it costs nothing now.
    let first_digest = policy.digest();
    let answers = async {
        let booted = booting.answer().await?;
        let masked = match masking {
            Some(masking) => masking.answer().await?,
            None => Reply::Done,
        };
        if let Some(syncer) = &syncer {
            syncer.order(SyncExtent::Deliver).done().await?;
        }
        Ok((booted, masked))
    };
    let failure = match answers.await {
        Ok((Reply::Booted(mut enforcement), Reply::Done)) => {
            notes.add(std::mem::take(&mut enforcement.notes));
            if let Err(error) =
                found.and(relay.apply(&policy).await).and_then(|_| walls.publish(bundle))
            {
                hold.end("the cell failed to start").await;
                return Err(error.context("cannot start the cell"));
            }
            // Only now are they sure to exist.
            walls.hold_state_folders([
                policy.cell_state(&places).join("home"),
                places.workflow_state(),
            ]);
            tracing::debug!(?enforcement, "the cell is up");
            return Ok(Cell {
                places,
                policy: policy.into(),
                first_digest,
                given_env: fingerprint,
                mount_helper,
                continuity,
                enforcement,
                env,
                secrets,
                walls,
                notes,
                relay,
                lending,
                syncer,
                hold,
            });
        }
        Ok(_) => hold.link.lied(),
        Err(failure) => failure,
    };
    hold.end("the cell failed to start").await;
    let (kind, why) = match failure {
        CallError::Fault(fault) => (Some(fault.kind), fault.message),
        CallError::Lost(why) => (None, why),
    };
    let remedy = remedies(kind).map(|remedy| format!("\n{remedy}")).unwrap_or_default();
    Err(anyhow!("cannot start the cell: {why}{remedy}"))
}

/// Dropping it ends the cell.
pub struct Hold {
    pub link: Arc<Link>,
    /// Set when the cell is over and swept, to whether the kernel confirmed its end.
    over: watch::Receiver<bool>,
}

impl Hold {
    pub async fn end(&self, why: &str) -> bool {
        self.link.lose(why.to_owned());
        let _ = self.over.clone().changed().await;
        *self.over.borrow()
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.link.lose("the cell was stopped".into());
    }
}

struct Life {
    wire: Wire,
    walls: Arc<Walls>,
    notes: Arc<Notes>,
    instance: Box<dyn Instance>,
    syncing: Option<JoinHandle<()>>,
}

impl Life {
    async fn run(mut self, watcher: Option<OwnedFd>) -> bool {
        let link = self.wire.link().clone();
        let is_suspended = self.instance.suspension_probe();
        let why = tokio::select! {
            biased;
            () = link.until_lost() => None,
            heard = self.wire.listen() => Some(match heard {
                Ok(()) | Err(Error::Truncated) => match self.instance.stderr_head() {
                    Some(words) => format!("{}: {words}", self.instance.exit_reason()),
                    None => self.instance.exit_reason().into(),
                },
                Err(cause) => format!("the hands broke the protocol: {cause}"),
            }),
            () = link.beat(is_suspended) => Some(format!("the hands did not answer for {} s", SILENCE.as_secs())),
            never = self.walls.watch(watcher) => never,
        };
        why.into_iter().for_each(|why| link.lose(why));
        self.wire.hang_up();
        let stream_ended = timeout(DYING, self.wire.until_closed()).await.is_ok();
        let confirmed = self.instance.stop(stream_ended).await;
        if !confirmed {
            self.notes.add([
                "The cell was killed, but it is not confirmed that all its processes ended.".into(),
            ]);
        }
        // What it is still writing must be there for the guard's last look.
        if let Some(syncing) = self.syncing {
            let _ = syncing.await;
        }
        self.walls.close(confirmed, self.instance);
        confirmed
    }
}
