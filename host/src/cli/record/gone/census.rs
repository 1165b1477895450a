//! Tells whose each state folder is, and when it was last used.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use hotcell_places::{Origin, Places};
use hotcell_record::{Run, State};

/// What the record of runs knows of the workspaces.
pub struct Census<'a> {
    places: &'a Places,
    /// By state folder: the workspace, and when its last run ended.
    known: HashMap<PathBuf, (PathBuf, SystemTime)>,
    /// The folders in which workspaces are known to lie.
    parents: BTreeSet<PathBuf>,
}

impl<'a> Census<'a> {
    pub fn take(places: &'a Places, runs: &[Run]) -> Self {
        let mut known = HashMap::new();
        for run in runs {
            let millis = Duration::from_millis(run.ended.unwrap_or(run.started));
            // A live run is newer than any age, even while it has no cell.
            let time = match run.state {
                State::Running => SystemTime::now() + Duration::from_secs(3600),
                _ => SystemTime::UNIX_EPOCH + millis,
            };
            let workspace = run.workspace();
            let state = places.at(&workspace).workspace_state();
            let (_, latest) = known.entry(state).or_insert((workspace, time));
            *latest = time.max(*latest);
        }
        let workspaces = known.values().map(|(workspace, _)| workspace).chain([&places.workspace]);
        let parents = workspaces.filter_map(|it| it.parent()).chain([&*places.home]);
        Self { parents: parents.map(Path::to_owned).collect(), places, known }
    }

    /// State that no launch has left an origin in gets one, if its workspace can be told.
    pub fn origin(&self, state: &Path) -> Option<Origin> {
        Origin::read(self.places, state)
            .or_else(|| Some(Origin::note(&self.places.at(&self.workspace_of(state)?))))
    }

    /// A state folder has its workspace's name, and a hash that confirms a guess at the rest.
    fn workspace_of(&self, state: &Path) -> Option<PathBuf> {
        if let Some((workspace, _)) = self.known.get(state) {
            return Some(workspace.clone());
        }
        let (name, _) = state.file_name()?.to_str()?.rsplit_once('-')?;
        let mut guesses = self.parents.iter().map(|parent| parent.join(name));
        guesses.find(|guess| self.places.at(guess).workspace_state() == state)
    }

    /// Whether a run has ended, a checkpoint was taken or anything else was stored within `age`.
    pub fn was_used_within(&self, state: &Path, age: Duration) -> bool {
        // `gc` itself writes the origin, and in the store's own folder.
        let store = state.join("checkpoints");
        let entries = [state, &store.join("log")].map(fs::read_dir).into_iter().flatten().flatten();
        let entries =
            entries.flatten().filter(|it| it.path() != store && it.file_name() != Origin::FILE);
        let written = entries.filter_map(|it| it.metadata().and_then(|it| it.modified()).ok());
        let mut times = written.chain(self.known.get(state).map(|(_, ended)| *ended));
        times.any(|time| time.elapsed().ok().is_none_or(|since| since < age))
    }
}
