//! Takes checkpoints. It blocks, so a brain runs it on a thread apart.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use hotcell_fs::{Stat, Unlocked};
use hotcell_git::RepositoryReader;
use hotcell_places::Places;
use hotcell_policy::Policy;
use hotcell_record::{now, start_gc};
use hotcell_store::{Cause, Checkpoint, Difference, Id, Sealed, Store, Trees, Why, Work, Writer};

use super::cache;
use super::ignores::{Patterns, Repositories};
use super::nodes::{Folder, Node};
use super::privacy::Privacy;
use super::reading::Reading;
use super::settings::{GuardHandle, Settings};
use super::stamp::file_id;
use super::survey::{Scope, Survey, SurveyResult};
use super::visible::{CellHistory, VisibleHistory};
use super::watch::{DirtyPaths, Watch};
use super::work_list::WorkList;

/// Up to this many files with hard links are looked at for every call, and more only with a change.
const MOST_POLLED: usize = 256;
/// Reading less again costs a later process less than writing the cache costs this one.
const WORTH_CACHING: u64 = 256 << 10;
/// What opening a file costs, in bytes read.
const COST_OF_A_FILE: u64 = 8 << 10;

/// The workspace as of the last checkpoint, with the paths that may have changed since.
pub struct Tracker {
    pub(super) places: Places,
    pub(super) writer: Writer,
    pub(super) root: Folder,
    pub(super) work_list: Arc<WorkList>,
    watch: Watch,
    dirty: DirtyPaths,
    repositories: Repositories,
    linked: BTreeSet<PathBuf>,
    scope: Option<(Arc<Policy>, Scope)>,
    /// The epoch of the store's objects when `root` was last sealed. There is none before the first
    /// checkpoint.
    epoch: Option<u64>,
    /// The oldest checkpoint that was taken or found current here.
    first: Option<Id>,
    /// The cost of what was read since the cache was written.
    uncached: u64,
}

/// Why a checkpoint is taken, and what its manifest is to say.
pub struct TakeOptions {
    pub cause: Cause,
    /// Whether to publish one although nothing changed.
    pub always: bool,
    pub label: Option<String>,
    pub target: Option<Id>,
    pub partial: bool,
}

/// The outcome of asking for a checkpoint.
pub struct Taken {
    /// The checkpoint that has the workspace as it is.
    pub checkpoint: Checkpoint,
    pub is_new: bool,
    /// What is left out of it, and was not before, for a reason that nobody chose.
    pub dropped: Vec<(PathBuf, Why)>,
}

impl TakeOptions {
    pub const IF_CHANGED: Self =
        Self { cause: Cause::Auto, always: false, label: None, target: None, partial: false };
}

impl Tracker {
    /// Without `watching`, every checkpoint is a scan.
    pub fn new(places: Places, store: Store, work_list: Arc<WorkList>, watching: bool) -> Self {
        Self {
            places,
            writer: Writer::new(store),
            root: Folder::default(),
            work_list,
            watch: Watch::new(watching),
            dirty: DirtyPaths { whole: true, ..DirtyPaths::default() },
            repositories: Repositories::default(),
            linked: BTreeSet::new(),
            scope: None,
            epoch: None,
            first: None,
            uncached: 0,
        }
    }

    /// Whether the newest checkpoint is certain to have the workspace as it is. It does not block.
    pub fn is_current(&self, policy: &Arc<Policy>) -> bool {
        self.dirty.is_empty()
            && self.scope.as_ref().is_some_and(|(own, _)| Arc::ptr_eq(own, policy))
            && !(1..=MOST_POLLED).contains(&self.linked.len())
            && self.watch.is_quiet()
            && self.writer.is_current()
            && self.epoch == Some(self.writer.objects().epoch())
    }

    /// Makes the next checkpoint a scan, which finds what raised no event.
    pub fn rescan_next_time(&mut self) {
        self.dirty.whole = true;
    }

    pub fn checkpoint(&mut self, settings: &Settings, options: TakeOptions) -> Result<Taken> {
        let lock = self.writer.lock()?;
        self.take(&lock, settings, options)
    }

    pub(super) fn take(
        &mut self,
        lock: &File,
        settings: &Settings,
        options: TakeOptions,
    ) -> Result<Taken> {
        let mut snapshot = self.work_list.snapshot();
        let is_first = self.epoch.is_none();
        let taken = self.capture(lock, settings).and_then(|tree| {
            self.work_list.extend_snapshot(&mut snapshot);
            self.publish(lock, tree, settings, options, std::mem::take(&mut snapshot.work))
        });
        // What is in memory may name objects that were not stored.
        let taken = taken.inspect_err(|_| self.rescan_next_time())?;
        self.work_list.remove_saved(&snapshot);
        // The numbers start again in a store that was deleted.
        let id = taken.checkpoint.id;
        self.first = Some(self.first.map_or(id, |first| first.min(id)));
        if is_first {
            self.save_cache();
        }
        Ok(taken)
    }

    /// What the agents of this tracker's cell may use.
    pub fn own_history(&self, settings: &Settings, is_tracked: bool) -> VisibleHistory {
        let run = settings.run.clone().unwrap_or_default();
        VisibleHistory::of_cell(
            self.writer.store(),
            CellHistory { run, first: self.first, is_tracked },
        )
    }

    /// Saves the cache and tidies the store, as the process is about to end.
    pub fn leave(&mut self) {
        if self.uncached >= WORTH_CACHING
            && !self.dirty.whole
            && let Ok(_lock) = self.writer.lock()
        {
            self.save_cache();
        }
        self.tidy();
    }

    pub fn tidy(&mut self) {
        // Only the runs say which checkpoints an unfinished loop needs, and no brain reads those.
        if self.epoch.is_some()
            && let Err(error) = self.writer.tidy(start_gc)
        {
            tracing::warn!("the checkpoints were not tidied: {error:#}");
        }
    }

    fn save_cache(&mut self) {
        if self.uncached >= WORTH_CACHING
            && cache::save(self.writer.store().folder(), &self.root).is_ok()
        {
            self.uncached = 0;
        }
    }

    /// Stores what changed, and returns the tree.
    fn capture(&mut self, lock: &File, settings: &Settings) -> Result<Sealed> {
        let mut dirty = std::mem::take(&mut self.dirty);
        let mut scope = match self.scope.take() {
            Some((policy, scope)) if Arc::ptr_eq(&policy, &settings.policy) => scope,
            _ => {
                dirty.whole = true;
                self.scope_of(settings)
            }
        };
        let store = self.writer.store().folder().to_owned();
        self.watch.drain(&mut dirty);
        scope.privacy.renew(settings.guard.ask(|guard| guard.judged()), &store, &mut dirty)?;
        self.repositories.recheck(&self.places.workspace, &mut dirty);
        self.linked.iter().for_each(|path| _ = dirty.at(path));

        let mut unlocked = Unlocked::default();
        let handle = unlocked.top(&self.places.workspace, 0o500);
        let handle = handle.context("cannot open the workspace")?;
        let (identity, epoch) = (file_id(&Stat::of(&handle)?), self.writer.objects().epoch());
        dirty.whole |= self.root.identity != identity || self.epoch != Some(epoch);
        self.root.identity = identity;
        let mut found = self.survey(&handle, &dirty, &mut scope, &settings.guard, &mut unlocked)?;
        // A new hard link says that some other name has changed, but not which.
        if !dirty.whole && !found.linked.is_subset(&self.linked) {
            dirty.whole = true;
            found = self.survey(&handle, &dirty, &mut scope, &settings.guard, &mut unlocked)?;
        }
        self.linked = found.linked;
        scope.privacy.remember(&store)?;

        let mut pack = self.writer.pack();
        let (root, writer) = (&handle, &self.writer);
        let reading = Reading { root, scope: &scope, writer, pack: Mutex::new(&mut pack) };
        for (file, node) in reading.run(&found.unread)? {
            if let Some(Node::LeftOut(Why::Unstable)) = node {
                self.dirty.at(&file.path);
            }
            self.uncached += file.size + COST_OF_A_FILE;
            self.root.set(&file.path, node);
        }
        drop(unlocked);
        let tree = self.root.seal(self.writer.objects(), &mut pack);
        let tree = tree.with_context(|| self.writer.unwritable())?;
        self.writer.add(lock, pack, false)?;
        (self.scope, self.epoch) = (Some((Arc::clone(&settings.policy), scope)), Some(epoch));
        Ok(tree)
    }

    fn scope_of(&self, Settings { policy, guard, .. }: &Settings) -> Scope {
        Scope {
            privacy: Privacy::new(&self.places, Arc::clone(policy)),
            include: Patterns::parse(policy.checkpoint.include.join("\n").as_bytes()),
            max_file: policy.checkpoint.max_file,
            user_excludes: guard.ask(|guard| guard.user_excludes(&self.places)),
        }
    }

    fn survey(
        &mut self,
        handle: &OwnedFd,
        dirty: &DirtyPaths,
        scope: &mut Scope,
        guard: &GuardHandle,
        unlocked: &mut Unlocked,
    ) -> Result<SurveyResult> {
        let store = self.writer.store().folder();
        let cache = if self.epoch.is_none() { cache::load(store) } else { HashMap::new() };
        let survey = Survey {
            workspace: &self.places.workspace,
            guard,
            scope,
            repositories: &mut self.repositories,
            watch: &mut self.watch,
            objects: self.writer.objects(),
            cache: &cache,
            unlocked,
            found: SurveyResult::default(),
        };
        survey.run(&mut self.root, handle, dirty)
    }

    fn publish(
        &mut self,
        lock: &File,
        tree: Sealed,
        settings: &Settings,
        options: TakeOptions,
        work: Vec<Work>,
    ) -> Result<Taken> {
        let git = RepositoryReader::of(&self.places.workspace).and_then(|facts| facts.head());
        let latest = self.writer.latest();
        if let Some(same) = latest.filter(|it| (it.tree, &it.git) == (tree.manifest, &git))
            && !options.always
        {
            return Ok(Taken { checkpoint: same.clone(), is_new: false, dropped: Vec::new() });
        }
        let trees = Trees::of(self.writer.objects());
        let (changed, dropped) = match latest.map(|it| trees.differences(it.tree, tree.manifest)) {
            None => (0, Vec::new()),
            Some(Ok(all)) => (
                all.iter().filter(|it| it.is_kept()).count() as u64,
                all.iter().filter_map(dropped).collect(),
            ),
            // An undo must stop at this change and say why, not pass over it.
            Some(Err(_)) => (tree.totals.files.max(1), Vec::new()),
        };
        let TakeOptions { cause, label, target, partial, .. } = options;
        let checkpoint = Checkpoint {
            cause,
            changed,
            files: tree.totals.files,
            git,
            label,
            left_out: tree.totals.left_out,
            partial,
            run: settings.run.clone(),
            size: tree.totals.size,
            target,
            time_ms: now(),
            tree: tree.manifest,
            work,
            // The writer's to fill in.
            id: 0,
            parent: None,
            version: 0,
        };
        Ok(Taken { checkpoint: self.writer.publish(lock, checkpoint)?, is_new: true, dropped })
    }
}

fn dropped(difference: &Difference) -> Option<(PathBuf, Why)> {
    let why = difference.after.as_ref()?.left_out()?;
    let is_unchosen = matches!(why, Why::TooLarge | Why::TooDeep | Why::Unreadable | Why::Unstable);
    is_unchosen.then(|| (difference.path.clone(), why))
}
