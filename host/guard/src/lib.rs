//! Keeps private paths hidden while a cell lives, and rules on its changes to protected ones.
//!
//! A [`Guard`] runs on the host and knows of no cell. [`Guard::start`] searches the folders that
//! the cell will see, and returns the first [`Changes`]: the covers for the hands to mount, the
//! paths that their gates must ask about, and notes for the agent. [`Guard::refresh`] returns those
//! that are due since. [`Guard::rule`] answers a gate before work's call is made. So whatever else
//! changes at such a path is the host's side's, and stays. What work wants there, and may not have
//! unasked, waits among the [`proposals`].
//!
//! Inside, `scan` and `watch` say which names may have changed. A `Pass` queues them, and the
//! `Enforcers` show each to `masks`, `suspects`, `protected` and `git`. A visit goes by what is on
//! disk at that moment, never by the event, so visiting too often does no harm and a new scan
//! repairs any loss of events. `rulings` builds on what those know, and keeps the `drafts`. Paths
//! are the host's until a pass ends and the `MountMap` translates them.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod checkouts;
mod drafts;
mod enforcers;
mod explain;
mod extra_watches;
mod for_checkpoints;
mod for_copies;
mod for_gates;
mod git;
mod grants;

mod hard_links;
mod host_paths;
mod host_scan;
mod interests;
mod known_contents;
mod masks;
mod mount_map;

mod pass;
mod path_class;
mod preview;
pub mod proposals;
mod protected;
pub mod quarantine;
mod reporter;
mod rulings;
mod scan;
mod search;
mod suspects;
mod untracked;
mod version;
mod watch;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow};
use hotcell_places::{Places, make_private_folder};
use hotcell_policy::{Exposed, Policy};
use hotcell_protocol::message::{Interests, Shields};

use self::drafts::Drafts;
pub use self::drafts::{DraftFolder, NamesLocked};
use self::enforcers::Enforcers;
use self::explain::Explainer;
pub use self::for_checkpoints::{Restorer, inherit_history};
pub use self::for_copies::{Intake, Shown};
pub use self::for_gates::Answer;
use self::git::{CellGit, Repositories, UserGit};
pub use self::grants::GrantedPath;
use self::host_scan::HostScan;
use self::known_contents::KnownContents;
use self::masks::{Masks, Secret};
use self::mount_map::MountMap;
use self::pass::{GuardState, Pass};
pub use self::path_class::PathClass;
pub use self::preview::{preview_file, preview_masks};
use self::protected::Reason;
use self::quarantine::Quarantine;
use self::rulings::{Judge, Ledger};
pub use self::rulings::{Outcome, history_logs};
use self::search::Search;
pub use self::search::{is_bulk, is_rebuilt};
use self::suspects::{Claims, Suspects};
pub use self::version::is_stand_in;
use self::watch::{Trigger, Watch};

/// A visit can miss a folder that is being renamed, and the rename is then in the next batch.
const BATCHES_TO_SETTLE: usize = 8;

/// The private and protected paths of one cell, and the watches that keep them current.
pub struct Guard {
    state: GuardState,
    enforcers: Enforcers,
    ledger: Ledger,
    /// What the gates were told last, if the cell has any, and the folder that is no concern of theirs.
    interests: Option<(Interests, PathBuf)>,
    is_for_copies: bool,
    host_scan: HostScan,
    cell_git: CellGit,
    /// Where a whole scan starts.
    roots: Vec<PathBuf>,
    /// Notes for the next refresh.
    notes: Vec<String>,
    told_of_watches: bool,
}

/// What the caller must pass on after the guard has looked.
#[derive(Debug, Default)]
pub struct Changes {
    /// The covers for the hands to lift and raise, before they serve another request.
    pub shields: Shields,
    /// Sentences that tell the agent what was hidden or proposed.
    pub notes: Vec<String>,
}

/// Whether work is running. It says what a refresh may put off, and never who made a change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    /// No work has run since the last refresh, so covers can be exchanged.
    Idle,
    /// Work is running. What it is still writing can wait for a moment.
    Working,
    /// Work ran since the last refresh, and a call begins or ends or the cell is gone: nothing waits.
    Settling,
}

/// What a guard is started for.
pub enum Follows {
    /// A cell that works on the host's folders, and whose gates use this folder.
    Gates(Arc<DraftFolder>),
    /// A cell that works on copies.
    Copies,
    /// No cell. The guard only says what is private and protected.
    Nothing,
}

impl Guard {
    /// Searches the `exposed` trees, and returns the guard with the covers that the cell must start
    /// with.
    pub fn start(
        places: &Places,
        policy: &Policy,
        exposed: &[Exposed],
        follows: Follows,
    ) -> Result<(Self, Changes)> {
        Self::start_with(places, policy, exposed, Suspects::new(places), follows)
    }

    fn start_with(
        places: &Places,
        policy: &Policy,
        exposed: &[Exposed],
        mut suspects: Suspects,
        follows: Follows,
    ) -> Result<(Self, Changes)> {
        let has_cell = !matches!(follows, Follows::Nothing);
        let is_for_copies = matches!(follows, Follows::Copies);
        let folder = if let Follows::Gates(folder) = follows { Some(folder) } else { None };
        suspects.claims = Claims::from(folder.as_ref().and_then(|folder| folder.claims()));
        let hotcell_git::layout::Tops { workspace, outer } = hotcell_git::layout::Tops::of(places);
        let mounts = MountMap { workspace, outer_git: outer, trees: exposed.to_vec() };
        make_own_folders(places, &mounts)?;
        let seek =
            || thread::Builder::new().spawn(|| host_paths::not_world_readable(Path::new("/etc")));
        let seeking = rustix::process::geteuid().is_root().then(seek).transpose();
        let seeking = seeking.context("cannot start a thread")?;

        let user_git = UserGit::read(places);
        let search = Search::new(mounts, places, policy);
        let mut guard = Self {
            roots: scan_roots(places, &search),
            enforcers: Enforcers::new(
                Masks::new(KnownContents::new(places)),
                suspects,
                Repositories::new(places, &user_git),
            ),
            ledger: Ledger::new(places),
            interests: folder.is_some().then(|| (Interests::default(), places.state.clone())),
            is_for_copies,
            host_scan: HostScan::new(&places.state),
            cell_git: CellGit::new(places),
            state: GuardState {
                search,
                watch: Watch::new(),
                extra_watches: Default::default(),
                hard_links: Default::default(),
                quarantine: Quarantine::of(places),
                drafts: Drafts::in_folder(folder.clone()),
                pending: Default::default(),
                reporter: Default::default(),
            },
            notes: Vec::new(),
            told_of_watches: false,
        };

        guard.roots.iter().try_for_each(|root| hotcell_places::case::require_exact_names(root))?;

        let enforcers = &mut guard.enforcers;
        let mut pass = Pass::new(&mut guard.state, Activity::Idle);
        protect_settings(places, policy, &user_git, enforcers, &mut pass);
        for root in &guard.roots {
            if *root != places.workspace {
                pass.watch_path(root);
            }
            pass.visit(root.clone(), Trigger::Opened);
        }
        guard.host_scan.run(&mut enforcers.masks, &mut enforcers.protected, &mut pass);
        enforcers.run_queue(&mut pass);

        let sockets = host_paths::bound_socket_paths();
        let secrets = seeking.map_or(Ok(Vec::new()), JoinHandle::join);
        for secret in &secrets.map_err(|_| anyhow!("the search of /etc failed"))? {
            if !pass.state.search.rules.lifted(secret) {
                enforcers.masks.name(secret, &Secret::Roots, &mut pass);
            }
        }
        host_scan::hide_bound_sockets(&sockets, &mut enforcers.masks, &mut pass);
        enforcers.run_queue(&mut pass);
        if has_cell {
            let proposals = guard.ledger.proposals.folder();
            make_private_folder(proposals)?;
            folder
                .iter()
                .map(|it| it.path())
                .chain([proposals])
                .for_each(|it| pass.watch_folder(it));
            Judge { enforcers, ledger: &mut guard.ledger, pass: &mut pass }.read_all_proposals();
        }
        let mut changes = pass.finish()?;
        if is_for_copies {
            changes.shields.raise.extend(guard.shields_on(&places.workspace.join(".git")));
        }
        let changes = guard.completed(changes);
        Ok((guard, changes))
    }

    /// Has the guard tell `recorder` which files work changes, and what it proposes.
    pub fn report_to(&mut self, recorder: hotcell_record::Recorder) {
        self.state.reporter.0 = Some(recorder);
    }

    /// The variables that the cell's git needs.
    pub fn env(&self) -> BTreeMap<OsString, OsString> {
        self.cell_git.env()
    }

    /// A descriptor that is readable when a refresh has something to do. There is none if the user
    /// has run out of inotify instances.
    pub fn watcher(&self) -> Option<BorrowedFd<'_>> {
        self.state.watch.descriptor()
    }

    /// Visits what has changed since the last refresh. After an error the walls no longer hold, and
    /// the cell must end.
    pub fn refresh(&mut self, activity: Activity) -> Result<Changes> {
        let settle = |judge: &mut Judge| {
            if activity != Activity::Working {
                judge.settle();
            }
        };
        Ok(self.refresh_and(activity, settle)?.1)
    }

    /// Refreshes, and has the rulings `act` within the same pass.
    fn refresh_and<T>(
        &mut self,
        activity: Activity,
        act: impl FnOnce(&mut Judge) -> T,
    ) -> Result<(T, Changes)> {
        let (enforcers, ledger) = (&mut self.enforcers, &mut self.ledger);
        // The host scan's interval covers what raises no event, such as a network file system.
        // A build makes thousands of events, so while work runs only those in their own folders
        // have the host's paths looked at.
        let watch = &mut self.state.watch;
        let mut first = (activity == Activity::Working).then(|| watch.drain());
        let stirred = match &first {
            Some(batch) => watch.take_woken() || batch.overflowed,
            None => watch.take_stirred(),
        } | self.host_scan.is_due();
        if activity != Activity::Working {
            self.cell_git.recheck();
        }
        let mut pass = Pass::new(&mut self.state, activity);
        if stirred {
            self.host_scan.run(&mut enforcers.masks, &mut enforcers.protected, &mut pass);
        }
        enforcers.recheck(stirred, &mut pass);
        let batches = if activity == Activity::Settling { BATCHES_TO_SETTLE } else { 1 };
        for number in 0..batches {
            let mut batch = first.take().unwrap_or_else(|| pass.state.watch.drain());
            let own = Judge { enforcers, ledger, pass: &mut pass }.take_own_events(&mut batch);
            let is_blind = batch.overflowed || (number == 0 && pass.state.watch.is_incomplete());
            let is_quiet = batch.changed.is_empty()
                && batch.relinked.is_empty()
                && own.0.is_empty()
                && own.1.is_empty();
            if !is_quiet || is_blind || activity == Activity::Working {
                enforcers.note_closes(&batch);
            }
            if activity != Activity::Idle {
                let GuardState { reporter, search, watch, .. } = &*pass.state;
                reporter.changed(&batch, search, number == 0 && watch.is_incomplete());
            }
            if batch.overflowed || (number == 0 && pass.needs_scan()) {
                enforcers.rescan(&self.roots, &mut pass);
            } else if number > 0 && is_quiet {
                break;
            }
            for (path, &trigger) in &batch.changed {
                if !enforcers.repositories.is_in_store(path, &pass) {
                    pass.visit(path.clone(), trigger);
                }
            }
            batch.relinked.iter().for_each(|file| enforcers.seek_names_again(file, &mut pass));
            enforcers.run_queue(&mut pass);
            Judge { enforcers, ledger, pass: &mut pass }.keep_up(&batch, own, is_blind);
        }
        let outcome = act(&mut Judge { enforcers, ledger, pass: &mut pass });
        match activity {
            Activity::Idle => enforcers.suspects.claims.clear(),
            _ => enforcers.suspects.claims.retire(),
        }
        let changes = pass.finish()?;
        Ok((outcome, self.completed(changes)))
    }

    /// Notes that name the masks which stopped a command that has ended. `output` is a bounded head
    /// and tail of what the command printed.
    pub fn explain_command(&self, cwd: &Path, output: &[u8], failed: bool) -> Vec<String> {
        let mut notes = self.explainer().command(cwd, output, failed);
        if self.is_for_copies {
            notes.extend(self.explainer().read_only_copies(cwd, output));
        }
        notes
    }

    /// A note that names the rule and the way on, for a file tool that was refused this absolute
    /// guest path.
    pub fn explain_path(&self, path: &Path, writing: bool) -> Option<String> {
        self.explainer().path(path, writing)
    }

    /// A note that names the rule and the way on, for a `reader` of the notice at this guest path.
    pub fn explain_notice(&self, path: &Path, reader: &str) -> Option<String> {
        self.explainer().notice(path, reader)
    }

    fn explainer(&self) -> Explainer<'_> {
        Explainer { enforcers: &self.enforcers, search: &self.state.search }
    }

    fn completed(&mut self, mut changes: Changes) -> Changes {
        use std::mem::take;
        let Enforcers { masks, repositories, protected, .. } = &mut self.enforcers;
        let (has_new_masks, has_new_names) =
            (take(&mut masks.changed), take(&mut protected.changed));
        let has_new_files = take(&mut protected.untracked.changed) | take(&mut self.ledger.changed);
        let has_new_settings = take(&mut repositories.changed) | take(&mut self.cell_git.changed);
        if has_new_masks | has_new_files | has_new_settings {
            let Enforcers { masks, protected, .. } = &self.enforcers;
            let (drafts, waiting) = (&self.state.drafts, &self.ledger.waiting);
            let hidden = masks.hidden().keys().filter(|path| !drafts.stand_ins.contains(*path));
            let to_go = waiting.iter().filter(|(_, it)| it.change() == proposals::Change::Remove);
            let mut all =
                hidden.chain(protected.untracked.all()).chain(to_go.map(|(path, _)| path));
            let known = (&self.enforcers, &self.state.search);
            changes.shields.publish = self.cell_git.changed_files(known, &mut all, &mut self.notes);
        }
        if let Some((told, state)) =
            self.interests.as_mut().filter(|_| has_new_masks | has_new_names)
        {
            let now = interests::gather(&self.enforcers, &self.state.search, state);
            if now != *told {
                changes.shields.interests = Some(now.clone());
                *told = now;
            }
        }
        if self.state.watch.is_incomplete() && !std::mem::replace(&mut self.told_of_watches, true) {
            self.notes.push(
                "The user's inotify watches ran out, so the workspace is searched anew for every \
                 call, which is slow. A person can raise fs.inotify.max_user_watches and \
                 fs.inotify.max_user_instances with sysctl."
                    .to_owned(),
            );
        }
        if self.is_for_copies {
            changes.shields.raise.retain(|it| !self.is_writable_copy(it.path.as_path(), &it.cover));
        }
        changes.notes.append(&mut self.notes);
        changes
    }
}

/// A mask needs something to cover, and later cells would obey a folder that work made.
fn make_own_folders(places: &Places, mounts: &MountMap) -> Result<()> {
    let folders = places.own_as_named.iter().map(|named| hotcell_fs::trace(named).end);
    folders.filter(|folder| mounts.writes(folder)).try_for_each(|it| make_private_folder(&it))
}

/// Protects what hotcell and the host's git obey, and has the known places of secrets looked at.
fn protect_settings(
    places: &Places,
    policy: &Policy,
    user_git: &UserGit,
    Enforcers { protected, suspects, .. }: &mut Enforcers,
    pass: &mut Pass,
) {
    suspects.recall(pass);
    suspects.include(&user_git.files, pass);
    for folder in &places.own_as_named {
        protected.pin(folder, Path::new("/"), &Reason::PolicyFile, pass);
    }
    for file in &policy.files_as_named {
        protected.name(file, &Reason::PolicyFile, pass);
    }
    for file in &user_git.files {
        protected.name(file, &Reason::GitConfig, pass);
    }
}

/// The workspace, the granted folders, the git folders that the workspace's repository has
/// elsewhere, and the git folder at the top of each other tree that work can write to.
fn scan_roots(places: &Places, search: &Search) -> Vec<PathBuf> {
    let others = search.mounts.trees.iter().filter(|tree| {
        (tree.writable
            || tree.host.ends_with(".jj/repo")
            || tree.host.iter().any(|name| name.as_encoded_bytes().ends_with(b".git")))
            && !tree.host.starts_with(&places.workspace)
            && !tree.host.starts_with(&places.state)
    });
    let git_folder = |tree: &Exposed| {
        if hotcell_git::is_git_folder(&tree.host) {
            tree.host.clone()
        } else if tree.host.ends_with(".jj/repo") {
            tree.host.join("store/git")
        } else {
            tree.host.join(".git")
        }
    };
    others
        .map(git_folder)
        .chain(search.granted().cloned())
        .chain([places.workspace.clone()])
        .collect()
}
