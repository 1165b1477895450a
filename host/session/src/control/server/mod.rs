//! A brain's side: it serves its cell on a control socket, and ends both.

mod accept;
mod listing;
mod requests;
mod streams;

use std::os::unix::net::UnixListener;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use hotcell_places::Places;
use tokio::sync::{OnceCell, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::registry::Claim;
use super::{Kind, Name, Registry};
use crate::Closed;
use crate::supervisor::Supervisor;

/// Most cells of `run` and `call` are gone sooner, and so never pay for an entry and a socket.
const UNLISTED: Duration = Duration::from_millis(100);
/// How long clients get to take their last messages.
const PARTING: Duration = Duration::from_secs(2);

pub struct Server {
    supervisor: Arc<Supervisor>,
    started: SystemTime,
    claim: Mutex<Option<Claim>>,
    /// Requests that are being served.
    served: Count,
    /// Those of them that keep the cell from idling.
    uses: Count,
    stopping: CancellationToken,
    /// Whether it stops because no new client could reach it, which nobody asked for.
    is_unreachable: AtomicBool,
    closed: OnceCell<Closed>,
}

struct Count(watch::Sender<usize>);

struct Counted<'a>(&'a Count);

impl Count {
    fn add(&self) -> Counted<'_> {
        self.0.send_modify(|count| *count += 1);
        Counted(self)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.0.send_modify(|count| *count -= 1);
    }
}

impl Server {
    /// Nobody can reach it yet.
    pub fn new(supervisor: Arc<Supervisor>) -> Arc<Self> {
        Arc::new(Self {
            supervisor,
            started: SystemTime::now(),
            claim: Mutex::default(),
            served: Count(watch::Sender::new(0)),
            uses: Count(watch::Sender::new(0)),
            stopping: CancellationToken::new(),
            is_unreachable: AtomicBool::new(false),
            closed: OnceCell::new(),
        })
    }

    pub fn supervisor(&self) -> &Arc<Supervisor> {
        &self.supervisor
    }

    /// Makes the cell reachable, and returns its name. `None` as for [`Registry::claim`].
    /// A lasting cell's standard error goes to its log from here on.
    pub async fn open(
        self: &Arc<Self>,
        places: &Places,
        kind: Kind,
        name: Option<&Name>,
    ) -> Result<Option<Name>> {
        self.supervisor.recorder().open(places, kind.name());
        let registry = Registry::of(places);
        let claiming = registry.claim(name, kind, &places.workspace, self.started);
        let claimed = self.stopping.run_until_cancelled(claiming).await.transpose()?.flatten();
        claimed.map(|(claim, listener)| self.serve(registry, claim, listener)).transpose()
    }

    /// As [`Self::open`], if the cell turns out to live for a while.
    pub fn open_later(self: &Arc<Self>, places: Places, kind: Kind) {
        self.supervisor.recorder().open(&places, kind.name());
        let this = Arc::clone(self);
        tokio::spawn(async move {
            sleep(UNLISTED).await;
            if let Err(error) = this.open(&places, kind, None).await {
                tracing::warn!("other commands cannot reach this cell: {error:#}");
            }
        });
    }

    fn serve(
        self: &Arc<Self>,
        registry: Registry,
        claim: Claim,
        listener: UnixListener,
    ) -> Result<Name> {
        let entry = claim.entry.clone();
        if entry.kind == Kind::Lasting {
            rustix::stdio::dup2_stderr(claim.open_log().context("cannot open the cell's log")?)?;
        }
        let name = entry.name.clone();
        let accepting =
            tokio::spawn(accept::serve(Arc::clone(self), entry.clone(), listener.try_into()?));
        *self.claim() = Some(claim);
        tokio::spawn(listing::keep(Arc::clone(self), registry, entry, accepting));
        Ok(name)
    }

    fn claim(&self) -> MutexGuard<'_, Option<Claim>> {
        self.claim.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until the cell has had no client and no live job for as long as its policy allows.
    pub async fn idle(&self) {
        let mut uses = self.uses.0.subscribe();
        loop {
            let _ = uses.wait_for(|&count| count == 0).await;
            // Only a client starts a job, and it leaves a change behind.
            self.supervisor.jobs().ended().await;
            let time = self.supervisor.grants().terms().map_or(Duration::MAX, |it| it.base.idle);
            if timeout(time, uses.changed()).await.is_err() {
                return;
            }
        }
    }

    /// Waits until a client has asked for the cell's end, or no client can reach a lasting cell.
    pub async fn asked_to_stop(&self) {
        self.stopping.cancelled().await;
    }

    /// Ends the cell, unless a client has, and lets clients hear of it.
    pub async fn close(&self) -> Closed {
        let closed = self.stop("hotcell is shutting down").await;
        let _ = timeout(PARTING, self.served.0.subscribe().wait_for(|&count| count == 0)).await;
        closed
    }

    async fn stop(&self, why: &'static str) -> Closed {
        self.stopping.cancel();
        let closing = || async {
            let mut closed = self.supervisor.close(why).await;
            let end = serde_json::json!({"gone": closed.gone});
            closed.notes.extend(self.supervisor.recorder().close(end).await);
            // Only now, so that a new cell of this name does not overlap the old one.
            self.claim().take();
            closed
        };
        self.closed.get_or_init(closing).await.clone()
    }
}
