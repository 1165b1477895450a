//! What `top` knows. Each cell is asked by a task of its own, so a silent one freezes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use hotcell_places::Places;
use hotcell_session::Status;
use hotcell_session::control::{Client, Entry, Name};
use tokio::task::JoinSet;

use super::dialog::Item;
use crate::cli::backlog::Backlog;
use crate::cli::options::with_those_of;

pub struct CellList {
    /// The cell of this workspace is chosen until a key says otherwise.
    places: Places,
    pub cells: BTreeMap<Name, Sample>,
    live: Vec<Entry>,
    chosen: Option<Name>,
    asked: BTreeSet<Name>,
    answers: JoinSet<(Name, Option<Status>)>,
    /// Of this workspace, and of those of the cells.
    pub backlogs: Vec<Backlog>,
    reading: JoinSet<Vec<Backlog>>,
}

pub struct Sample {
    pub status: Status,
    /// By job, how many processors it used since the sample before.
    pub loads: BTreeMap<u64, f64>,
}

impl CellList {
    pub fn new(places: &Places) -> Self {
        Self {
            places: places.clone(),
            cells: BTreeMap::new(),
            live: Vec::new(),
            chosen: None,
            asked: BTreeSet::new(),
            answers: JoinSet::new(),
            backlogs: Vec::new(),
            reading: JoinSet::new(),
        }
    }

    pub fn ask(&mut self, live: Vec<Entry>) {
        self.cells.retain(|name, _| live.iter().any(|entry| entry.name == *name));
        self.live.clone_from(&live);
        if self.reading.is_empty() {
            let workspaces = with_those_of(&self.places, &live);
            self.reading.spawn_blocking(|| workspaces.into_iter().map(Backlog::of).collect());
        }
        for entry in live {
            let name = entry.name.clone();
            let unheard = || Sample::after(None, Status::bare(&entry, "…", None));
            self.cells.entry(name.clone()).or_insert_with(unheard);
            if self.asked.insert(name.clone()) {
                self.answers.spawn(async move { (name, Client::new(entry).status().await) });
            }
        }
    }

    /// Waits for one answer.
    pub async fn hear(&mut self) {
        let (name, status) = tokio::select! {
            Some(Ok(answer)) = self.answers.join_next() => answer,
            Some(Ok(backlogs)) = self.reading.join_next() => {
                self.backlogs = backlogs;
                return;
            }
            else => std::future::pending().await,
        };
        self.asked.remove(&name);
        if let (Some(before), Some(status)) = (self.cells.remove(&name), status) {
            self.cells.insert(name, Sample::after(Some(&before.status), status));
        }
    }

    /// The pending requests of all cells, and then the proposals.
    pub fn pending(&self) -> impl Iterator<Item = Item> {
        let asking = self.live.iter().filter_map(|cell| Some((cell, self.cells.get(&cell.name)?)));
        let each =
            asking.flat_map(|(cell, it)| it.status.requests.iter().map(move |it| (cell, it)));
        let proposals = self.backlogs.iter().flat_map(|Backlog { places, proposals, .. }| {
            proposals.iter().map(|proposal| Item::Proposal(places.clone(), proposal.clone()))
        });
        each.map(|(cell, request)| Item::Request(cell.clone(), request.clone())).chain(proposals)
    }

    /// The index of the cell whose jobs are shown.
    pub fn chosen(&self) -> usize {
        let by_key = self.cells.keys().position(|name| Some(name) == self.chosen.as_ref());
        let is_here = |cell: &Sample| self.places.workspace == Path::new(&cell.status.workspace);
        by_key.or_else(|| self.cells.values().position(is_here)).unwrap_or(0)
    }

    pub fn step(&mut self, by: isize) {
        if let Some(name) = self.cells.keys().nth(self.chosen().saturating_add_signed(by)) {
            self.chosen = Some(name.clone());
        }
    }
}

impl Sample {
    fn after(before: Option<&Status>, status: Status) -> Self {
        let same_cell = before.filter(|before| before.pid == status.pid);
        let earlier = same_cell.iter().flat_map(|before| &before.jobs);
        let earlier: BTreeMap<_, _> =
            earlier.filter_map(|job| Some((job.job, (job.usage?.cpu_ms, job.age_ms)))).collect();
        let loads = status.jobs.iter().filter_map(|job| {
            // A job that is seen for the first time gets the mean of its life.
            let (cpu_ms, age_ms) = earlier.get(&job.job).copied().unwrap_or_default();
            let used = job.usage?.cpu_ms.saturating_sub(cpu_ms) as f64;
            Some((job.job, used / job.age_ms.saturating_sub(age_ms).max(1) as f64))
        });
        Self { loads: loads.collect(), status }
    }

    pub fn load(&self) -> Option<f64> {
        self.status.usage.map(|_| self.loads.values().fold(0.0, |sum, load| sum + load))
    }
}
