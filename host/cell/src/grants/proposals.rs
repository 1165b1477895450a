//! What a running cell remembers of its workspace's proposals: which are new, and how they were
//! answered. The proposals themselves are the guard's, and are on the disk.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, SystemTime};

use hotcell_guard::proposals::{Proposal, Proposals};
use hotcell_places::Places;

use super::{Grants, State, notify};
use crate::Cell;

/// How often new proposals are announced. Those of one checkout then share a notification.
const ANNOUNCING: Duration = Duration::from_secs(1);
/// A folder that changes twice within this time may keep its timestamp.
const CLOCK_STEP: Duration = Duration::from_secs(1);
const MOST_ANSWERS: usize = 1024;

#[derive(Default)]
pub struct Remembered {
    /// Those that no editor's dialog has been offered yet.
    unoffered: Option<Arc<Mutex<Arrivals>>>,
    answers: VecDeque<(String, State)>,
}

/// Finds the proposals that were made since the last look.
#[derive(Clone)]
struct Arrivals {
    places: Places,
    seen: HashSet<String>,
    /// The folder's timestamp at the last look, if any later change must alter it.
    stamp: Option<SystemTime>,
}

impl Arrivals {
    fn from_now(places: &Places) -> Self {
        let mut arrivals = Self { places: places.clone(), seen: HashSet::new(), stamp: None };
        arrivals.take();
        arrivals
    }

    /// The folder's timestamp, if the folder may have changed.
    fn changed(&self) -> Option<SystemTime> {
        let stamp = Proposals::of(&self.places).folder().metadata().ok()?.modified().ok()?;
        (self.stamp != Some(stamp)).then_some(stamp)
    }

    fn take(&mut self) -> Vec<Proposal> {
        let Some(stamp) = self.changed() else { return Vec::new() };
        self.stamp = stamp.elapsed().is_ok_and(|age| age > CLOCK_STEP).then_some(stamp);
        let Ok((mut all, _)) = Proposals::of(&self.places).all() else { return Vec::new() };
        let ids = all.iter().map(|it| it.id().to_owned()).collect();
        let earlier = std::mem::replace(&mut self.seen, ids);
        all.retain(|proposal| !earlier.contains(proposal.id()));
        all
    }
}

/// Reads the folder on another thread, as it may hold thousands.
async fn take(shared: &Arc<Mutex<Arrivals>>) -> Vec<Proposal> {
    if shared.try_lock().is_ok_and(|arrivals| arrivals.changed().is_none()) {
        return Vec::new();
    }
    let shared = Arc::clone(shared);
    let taking = move || shared.lock().unwrap_or_else(PoisonError::into_inner).take();
    tokio::task::spawn_blocking(taking).await.unwrap_or_default()
}

async fn announce(cell: Weak<Cell>, arrivals: Arc<Mutex<Arrivals>>) {
    loop {
        tokio::time::sleep(ANNOUNCING).await;
        let new = take(&arrivals).await;
        let Some(cell) = cell.upgrade() else { return };
        if !new.is_empty()
            && cell.policy().grants.notify
            && cell.grants().book().requests.may_notify()
        {
            notify::proposals(&cell, &new);
        }
    }
}

impl Grants {
    /// From now on, and while `cell` lives, the desktop is told of new proposals.
    pub(super) fn follow_proposals(&self, cell: &Arc<Cell>) {
        let arrivals = Arrivals::from_now(cell.places());
        let shared = |arrivals| Arc::new(Mutex::new(arrivals));
        self.book().proposals.unoffered.get_or_insert_with(|| shared(arrivals.clone()));
        tokio::spawn(announce(Arc::downgrade(cell), shared(arrivals)));
    }

    /// Takes the proposals that were made since this was last asked, or since the first launch.
    pub async fn take_new_proposals(&self) -> Vec<Proposal> {
        let Some(arrivals) = self.book().proposals.unoffered.clone() else { return Vec::new() };
        take(&arrivals).await
    }

    /// Keeps a person's answer to the proposal `id`, for an agent that waits for it.
    pub fn remember_answer(&self, id: &str, state: State) {
        let answers = &mut self.book().proposals.answers;
        if answers.len() == MOST_ANSWERS {
            answers.pop_front();
        }
        answers.push_back((id.to_owned(), state));
    }

    /// How the proposal `id` was answered, if that was lately.
    pub fn answer_to_proposal(&self, id: &str) -> Option<State> {
        self.book().proposals.answers.iter().find(|(it, _)| it == id).map(|(_, state)| *state)
    }
}
