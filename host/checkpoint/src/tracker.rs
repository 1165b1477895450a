//! Takes checkpoints. It blocks, so a brain runs it on a thread apart.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use hotcell_fs::{Stat, Unlocked};
use hotcell_places::Places;
use hotcell_policy::Policy;
use hotcell_protocol::message::journal::Author;
use hotcell_record::start_gc;
use hotcell_store::{Cause, Change, Checkpoint, Digest, Id, Sealed, Store, Why, Writer};

use super::cache;
use super::ignores::{Patterns, Repositories};
use super::journal::Journal;
use super::nodes::{Folder, Node};
use super::privacy::Privacy;
use super::publish::{Authored, is_unchosen};
use super::reading::Reading;
use super::rebuilt::Rebuilt;
use super::recording::Due;
use super::settings::{Settings, SharedGuard};
use super::stamp::{Stamp, file_id};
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
    /// The last tree that a checkpoint has. `root` may be newer.
    pub(super) published_tree: Option<Digest>,
    pub(super) work_list: Arc<WorkList>,
    pub(super) journal: Journal,
    pub(super) rebuilt: Rebuilt,
    /// The digests of large files that the journal has read.
    pub(super) remembered: HashMap<Stamp, Digest>,
    pub(super) dirty: DirtyPaths,
    watch: Watch,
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

/// Which checkpoints are to be taken. By default, only those of the authors that have ended.
#[derive(Default)]
pub struct TakeOptions {
    /// Whether to look at the whole workspace too.
    pub is_whole: bool,
    /// Whether someone will use that tree, so that the last checkpoint must have it.
    pub is_asked: bool,
    pub due: Due,
    /// With these, a checkpoint is published although nothing changed.
    pub always: Option<(Cause, Option<String>)>,
    /// An undo or a restore that has just ended, and what its checkpoint is to say.
    pub revert: Option<(Author, Checkpoint)>,
}

/// The outcome of asking for checkpoints.
#[derive(Default)]
pub struct Taken {
    pub published: Vec<Checkpoint>,
    /// The newest checkpoint, whether or not it is new.
    pub last: Option<Checkpoint>,
    /// What no undo can bring back, for a reason that nobody chose.
    pub dropped: Vec<(PathBuf, Why)>,
    /// Why the workspace could not be looked at as a whole. The authors have their changes anyway.
    pub unwhole: Option<anyhow::Error>,
}

impl TakeOptions {
    /// For a checkpoint that has the workspace as it is.
    pub fn present() -> Self {
        Self { is_whole: true, is_asked: true, due: Due::All, ..Self::default() }
    }
}

impl Taken {
    /// The checkpoint that has the workspace as it is, after [`TakeOptions::present`].
    pub fn present(self) -> Result<Checkpoint> {
        self.unwhole.map_or(Ok(()), Err)?;
        self.last.context("the newest checkpoint is damaged")
    }
}

impl Tracker {
    /// Without `watching`, every checkpoint is a scan.
    pub fn new(places: Places, store: Store, work_list: Arc<WorkList>, watching: bool) -> Self {
        Self {
            places,
            journal: Journal::of(store.folder()),
            rebuilt: Rebuilt::default(),
            remembered: HashMap::new(),
            writer: Writer::new(store),
            root: Folder::default(),
            published_tree: None,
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

    /// Whether a whole checkpoint would cost only what has changed since the last.
    pub fn has_tree(&self) -> bool {
        self.epoch.is_some() && self.watch.is_wanted()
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
        let is_first = self.epoch.is_none();
        // What is in memory may name objects that were not stored.
        let tree = options.is_whole.then(|| self.capture(lock, settings));
        let (tree, unwhole) = match tree.transpose().inspect_err(|_| self.rescan_next_time()) {
            Ok(tree) => (tree, None),
            Err(error) => (None, Some(error)),
        };
        let taken = self.publish_all(lock, settings, tree, options);
        let taken = taken.inspect_err(|_| self.rescan_next_time())?;
        // The numbers start again in a store that was deleted.
        let last = taken.last.as_ref().map(|it| it.id).filter(|_| tree.is_some());
        self.first = self.first.into_iter().chain(last).min();
        if is_first && tree.is_some() {
            self.save_cache();
        }
        Ok(Taken { unwhole, ..taken })
    }

    fn publish_all(
        &mut self,
        lock: &File,
        settings: &Settings,
        tree: Option<Sealed>,
        options: TakeOptions,
    ) -> Result<Taken> {
        let survey = self.take_notes(lock, settings)?;
        let closing = self.close(lock, settings, &survey, &options.due)?;
        closing.sequel.into_iter().for_each(|input| self.journal.take(input));
        let published = self.publish_each(lock, settings, tree, options, closing.authored, &survey);
        // The file and the notes still have all that the table has just lost.
        let taken = published.inspect_err(|_| self.forget_journal())?;
        self.published_tree = taken.last.as_ref().and_then(|it| it.tree).or(self.published_tree);
        self.drop_scratch();
        self.save_journal(&survey, true)?;
        self.work_list.remove_saved(&survey.work);
        Ok(taken)
    }

    fn publish_each(
        &mut self,
        lock: &File,
        settings: &Settings,
        tree: Option<Sealed>,
        mut options: TakeOptions,
        mut authored: Vec<Authored>,
        survey: &super::recording::Survey,
    ) -> Result<Taken> {
        let mut taken = Taken::default();
        // A damaged tree must not keep later checkpoints from being taken.
        let rest = tree.and_then(|tree| self.unexplained(tree.manifest, &authored).ok());
        let (rest, dropped) = rest.unwrap_or_default();
        taken.dropped = dropped;
        // An undo is on record even if it came to nothing, so that the next goes further back.
        if let Some((author, _)) = options.revert
            && authored.iter().all(|it| it.work.began_us != Some(author))
        {
            let work = survey.work.listed.get(&author).map(|it| it.work.clone());
            authored.extend(work.map(|work| Authored { work, change: Change::default() }));
        }
        for Authored { work, change } in authored {
            let unkept = change
                .edits()
                .filter_map(|it| Some((it.path.clone(), it.before.as_ref()?.left_out()?)));
            let unread = change
                .edits()
                .filter(|it| it.after.as_ref().and_then(|it| it.left_out()) == Some(Why::TooLarge));
            taken.dropped.extend(unkept.filter(|(_, why)| is_unchosen(*why)));
            taken.dropped.extend(unread.map(|it| (it.path.clone(), Why::TooLarge)));
            let own = options.revert.take_if(|(author, _)| work.began_us == Some(*author));
            let checkpoint =
                Checkpoint { work: vec![work], ..own.map(|it| it.1).unwrap_or_default() };
            taken.published.push(self.publish(lock, settings, (&change, tree), checkpoint)?);
        }
        if tree.is_some_and(|tree| {
            options.always.is_some()
                || rest != Change::default()
                || self.is_behind(tree.manifest, &options)
        }) {
            let (cause, label) = options.always.unwrap_or_default();
            let work = if rest.0.is_empty() { Vec::new() } else { survey.work.nameless.clone() };
            let checkpoint = Checkpoint { cause, label, work, ..Checkpoint::default() };
            taken.published.push(self.publish(lock, settings, (&rest, tree), checkpoint)?);
        }
        Ok(Taken { last: self.writer.latest().cloned(), ..taken })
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
        if self.scope.is_some()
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
    pub(super) fn capture(&mut self, lock: &File, settings: &Settings) -> Result<Sealed> {
        let guard = settings.guard.started()?;
        self.watch.drain(&mut self.dirty);
        let mut scope = self.take_scope(settings)?;
        let (mut dirty, store) =
            (std::mem::take(&mut self.dirty), self.writer.store().folder().to_owned());
        if dirty.whole {
            scope.user_excludes = guard.ask(|guard| guard.user_excludes(&self.places));
        }
        self.repositories.recheck(&self.places.workspace, &mut dirty);
        self.linked.iter().for_each(|path| _ = dirty.at(path));

        let mut unlocked = Unlocked::default();
        let handle = unlocked.top(&self.places.workspace, 0o500);
        let handle = handle.context("cannot open the workspace")?;
        let (identity, epoch) = (file_id(&Stat::of(&handle)?), self.writer.objects().epoch());
        dirty.whole |= self.root.identity != identity || self.epoch != Some(epoch);
        self.root.identity = identity;
        let mut found = self.survey(&handle, &dirty, &mut scope, guard, &mut unlocked)?;
        // A new hard link says that some other name has changed, but not which.
        if !dirty.whole && !found.linked.is_subset(&self.linked) {
            dirty.whole = true;
            found = self.survey(&handle, &dirty, &mut scope, guard, &mut unlocked)?;
        }
        self.linked = found.linked;
        scope.privacy.remember(&store)?;

        let mut pack = self.writer.pack();
        let (root, writer) = (&handle, &self.writer);
        let (largest, pack_of_all) = (scope.max_file, Mutex::new(&mut pack));
        let reading = Reading { root, scope: &scope, writer, pack: pack_of_all, largest };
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
        self.put_scope(settings, scope);
        self.epoch = Some(epoch);
        Ok(tree)
    }

    /// What the policy says that checkpoints hold, with the guard's present verdicts. Unless it is
    /// put back, the next whole checkpoint is a scan.
    pub(super) fn take_scope(
        &mut self,
        Settings { policy, guard, .. }: &Settings,
    ) -> Result<Scope> {
        let mut scope = match self.scope.take() {
            Some((own, scope)) if Arc::ptr_eq(&own, policy) => scope,
            _ => {
                self.dirty.whole = true;
                Scope {
                    privacy: Privacy::new(&self.places, Arc::clone(policy)),
                    include: Patterns::parse(policy.checkpoint.include.join("\n").as_bytes()),
                    max_file: policy.checkpoint.max_file,
                    user_excludes: Vec::new(),
                }
            }
        };
        let guard = guard.is_started().then(|| guard.started()).transpose()?;
        let judged = guard.map(|guard| guard.ask(|guard| guard.judged()));
        scope.privacy.renew(judged, self.writer.store().folder(), &mut self.dirty)?;
        Ok(scope)
    }

    pub(super) fn put_scope(&mut self, settings: &Settings, scope: Scope) {
        self.scope = Some((Arc::clone(&settings.policy), scope));
    }

    fn survey(
        &mut self,
        handle: &OwnedFd,
        dirty: &DirtyPaths,
        scope: &mut Scope,
        guard: &dyn SharedGuard,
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
}
