//! Keeps a remote cell's copies and the host's folders alike.
//!
//! One task does it all, so a caller that gives up leaves nothing half done. Each side says what
//! changed, an `area` compares that with its `ledger` and has `verdict` decide, and `carry` moves
//! the bytes. A change to a guarded path is handed to the guard, which lands it or proposes it.
//! Nothing that the other side says is believed further than the guard allows.

mod area;
mod bar;
mod carry;
mod configs;
mod far;
mod ledger;
mod substitute;
mod verdict;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hotcell_backend::Copies;
use hotcell_link::Link;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};

use self::area::Area;
use super::walls::Walls;
use super::{CallError, Notes};

/// How often state, and the work of running jobs, is brought back.
const INTERVAL: Duration = Duration::from_secs(5);
/// A build can change thousands of paths, and nobody reads a note for each.
const MOST_NOTES: usize = 8;

/// How much one sync of a copied workspace carries. Each includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SyncExtent {
    /// The host's changes to the workspace. Without any, the other machine is not asked.
    Deliver,
    /// The cell's too.
    Harvest,
    /// And the workflow state and what is to persist.
    Everything,
}

pub struct Receipt {
    over: oneshot::Receiver<()>,
    link: Arc<Link>,
}

impl Receipt {
    /// It may be cancelled and called again, until it has returned.
    pub async fn done(&mut self) -> Result<(), CallError> {
        let _ = (&mut self.over).await;
        self.link.why_lost().map_or(Ok(()), |why| Err(CallError::Lost(why)))
    }
}

/// Dropping the sender says that it is over.
type Order = (SyncExtent, oneshot::Sender<()>);

pub struct Syncer {
    orders: mpsc::UnboundedSender<Order>,
    link: Arc<Link>,
}

/// The state of the task that does the copying, which it lends to each area in turn.
struct Worker {
    link: Arc<Link>,
    walls: Arc<Walls>,
    /// Of the sync under way.
    notes: Vec<String>,
    /// Whether somebody waits for it, and so may want to see its progress.
    awaited: bool,
}

impl Syncer {
    /// The task begins with the first copy, and ends once the link is lost or this is dropped.
    pub fn start(
        Copies { slot, folders, link }: Copies,
        walls: Arc<Walls>,
        notes: Arc<Notes>,
    ) -> (Self, JoinHandle<()>) {
        let (sender, mut orders) = mpsc::unbounded_channel();
        let syncer = Self { orders: sender, link: link.clone() };
        let task = tokio::spawn(async move {
            let mut worker = Worker { link, walls, notes: Vec::new(), awaited: true };
            let (mut areas, mut waiting) = (Vec::new(), Vec::new());
            let serving = async {
                for folder in folders {
                    areas.push(Area::open(folder, &slot, &worker).await?);
                }
                worker.serve(&mut areas, &mut orders, &mut waiting, &notes).await
            };
            if let Err(cause) = serving.await {
                worker.link.lose(format!("the copy could not be kept up: {cause:#}"));
            }
            worker.tell(&notes);
            // Only now, so that whoever waits finds the cell lost.
            drop((waiting, orders));
            for area in &mut areas {
                notes.add(area.save().await.err().map(|cause| format!("{cause:#}.")));
            }
        });
        (syncer, task)
    }

    pub fn order(&self, extent: SyncExtent) -> Receipt {
        let (done, over) = oneshot::channel();
        let _ = self.orders.send((extent, done));
        Receipt { over, link: self.link.clone() }
    }
}

impl Worker {
    async fn serve(
        &mut self,
        areas: &mut [Area],
        orders: &mut mpsc::UnboundedReceiver<Order>,
        waiting: &mut Vec<Order>,
        notes: &Notes,
    ) -> Result<()> {
        let (mut extent, mut due) = (SyncExtent::Everything, Instant::now());
        loop {
            for area in areas.iter_mut() {
                area.run(extent, self).await?;
            }
            if extent == SyncExtent::Everything {
                for area in areas.iter_mut() {
                    area.save().await?;
                }
                due = Instant::now() + INTERVAL;
            }
            self.tell(notes);
            waiting.clear();
            tokio::select! {
                biased;
                () = self.link.until_lost() => return Ok(()),
                () = sleep_until(due) => {}
                order = orders.recv() => match order {
                    Some(order) => waiting.push(order),
                    None => return Ok(()),
                },
            }
            waiting.extend(std::iter::from_fn(|| orders.try_recv().ok()));
            let asked = waiting.iter().map(|(extent, _)| *extent).max();
            extent = asked.filter(|_| Instant::now() < due).unwrap_or(SyncExtent::Everything);
            self.awaited = asked.is_some();
        }
    }

    fn tell(&mut self, notes: &Notes) {
        let more = self.notes.len().saturating_sub(MOST_NOTES);
        notes.add(self.notes.drain(..).take(MOST_NOTES));
        notes.add((more > 0).then(|| format!("{more} more paths conflicted or were not copied.")));
    }
}
