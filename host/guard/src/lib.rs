//! Keeps private paths hidden and protected paths unchanged while a cell lives.
//!
//! The guard runs on the host and tells the hands what to cover. `scan` and `watch` say which
//! names may have changed; a `Round` then visits each of them and shows it to `masks`,
//! `suspects`, `protected` and `git`. A visit goes by what is on disk at that moment, never by the event, so
//! visiting too often does no harm and a new scan repairs any loss of events. Paths are the host's
//! until a round ends.
#![forbid(unsafe_code)]

mod checkouts;
mod explain;
mod git;
mod host_command;
mod known;
mod machine;
mod masks;
mod opening;
mod outlook;
mod outposts;
mod protected;
pub mod quarantine;
mod round;
mod scan;
mod search;
mod sight;
mod standing;
mod survey;
mod suspects;
mod visit;
mod watch;
mod witness;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow};
use hotcell_places::{Places, make_private_folder};
use hotcell_policy::{Exposed, Policy};
use hotcell_protocol::message::{Shields, Written};

use self::explain::Explainer;
use self::git::{CellGit, Repositories, UserGit};
use self::known::Known;
use self::masks::{Masks, Secret};
pub use self::opening::Opening;
use self::protected::Reason;
use self::quarantine::Quarantine;
use self::round::{Ground, Round};
use self::search::Search;
use self::sight::Sight;
pub use self::standing::Standing;
use self::survey::Survey;
pub use self::suspects::Foreground;
use self::suspects::Suspects;
use self::visit::Keepers;
use self::watch::{Sign, Watch};

/// A visit can miss a folder that is being renamed, and the rename is then in the next batch.
const BATCHES_TO_SETTLE: usize = 8;

pub struct Guard {
    ground: Ground,
    keepers: Keepers,
    survey: Survey,
    cell_git: CellGit,
    /// Where a whole scan starts.
    roots: Vec<PathBuf>,
    /// Notes for the next refresh.
    notes: Vec<String>,
    told_of_watches: bool,
}

#[derive(Debug, Default)]
pub struct Changes {
    pub shields: Shields,
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    /// No work has run since the last refresh, so what appeared is the person's.
    Idle,
    /// Work is running. What it is still writing can wait for a moment.
    Working,
    /// Work ran since the last refresh, and a call begins or ends or the cell is gone: nothing waits.
    Settling,
}

impl Guard {
    pub fn start(places: &Places, policy: &Policy, exposed: &[Exposed]) -> Result<(Self, Changes)> {
        let sight = Sight { workspace: places.workspace.clone(), trees: exposed.to_vec() };
        make_own_folders(places, &sight)?;
        let seek = || thread::Builder::new().spawn(|| machine::not_for_everyone(Path::new("/etc")));
        let seeking = rustix::process::geteuid().is_root().then(seek).transpose();
        let seeking = seeking.context("cannot start a thread")?;

        let mut notes = Vec::new();
        let user_git = UserGit::read(places, &sight, &mut notes);
        let search = Search::new(sight, places, policy);
        let mut guard = Self {
            roots: scan_roots(places, &search),
            keepers: Keepers::new(
                Masks::new(Known::new(places)),
                Suspects::new(places),
                Repositories::new(places, &user_git),
            ),
            survey: Survey::new(&places.state),
            cell_git: CellGit::new(&user_git),
            ground: Ground {
                search,
                watch: Watch::new(),
                outposts: Default::default(),
                quarantine: Quarantine::of(places),
                agenda: Default::default(),
                witness: Default::default(),
            },
            notes,
            told_of_watches: false,
        };

        guard.roots.iter().try_for_each(|root| hotcell_places::case::require_exact_names(root))?;

        let keepers = &mut guard.keepers;
        let mut round = Round::new(&mut guard.ground, Moment::Idle);
        name_settings(places, policy, &user_git, keepers, &mut round);
        for root in &guard.roots {
            if *root != places.workspace {
                round.keep_in_view(root);
            }
            round.visit(root.clone(), Sign::Opened);
        }
        guard.survey.run(&mut keepers.masks, &mut keepers.protected, &mut round);
        keepers.work_off(&mut round);

        let sockets = machine::bound_paths();
        let secrets = seeking.map_or(Ok(Vec::new()), JoinHandle::join);
        for secret in &secrets.map_err(|_| anyhow!("the search of /etc failed"))? {
            if !round.ground.search.rules.lifted(secret) {
                keepers.masks.name(secret, &Secret::Roots, &mut round);
            }
        }
        survey::hide_bound(&sockets, &mut keepers.masks, &mut round);
        keepers.work_off(&mut round);
        let changes = round.finish()?;
        let changes = guard.completed(changes);
        Ok((guard, changes))
    }

    pub fn report_to(&mut self, recorder: hotcell_record::Recorder) {
        self.ground.witness.0 = Some(recorder);
    }

    /// The variables that the cell's git needs.
    pub fn env(&self) -> BTreeMap<OsString, OsString> {
        CellGit::env()
    }

    /// Readable when a refresh has something to do.
    pub fn watcher(&self) -> Option<BorrowedFd<'_>> {
        self.ground.watch.descriptor()
    }

    /// After an error the walls no longer hold, and the cell must end.
    pub fn refresh(&mut self, moment: Moment) -> Result<Changes> {
        let keepers = &mut self.keepers;
        // The survey's interval covers what raises no event, such as a network file system.
        let stirred = self.ground.watch.take_stirred() | self.survey.is_due();
        let mut round = Round::new(&mut self.ground, moment);
        if stirred {
            self.survey.run(&mut keepers.masks, &mut keepers.protected, &mut round);
        }
        keepers.recheck(stirred, &mut round);
        let batches = if moment == Moment::Settling { BATCHES_TO_SETTLE } else { 1 };
        for number in 0..batches {
            let batch = round.ground.watch.drain();
            if moment != Moment::Idle {
                let Ground { witness, search, watch, .. } = &*round.ground;
                witness.changed(&batch, search, number == 0 && watch.is_incomplete());
            }
            if batch.overflowed || (number == 0 && round.needs_scan()) {
                keepers.rescan(&self.roots, &mut round);
            } else if number > 0 && batch.changed.is_empty() {
                break;
            }
            for (path, sign) in batch.changed {
                if keepers.repositories.hear(&path, &keepers.protected, &round) {
                    round.visit(path, sign);
                }
            }
            keepers.work_off(&mut round);
        }
        let changes = round.finish()?;
        if moment != Moment::Working {
            let fresh = self.keepers.masks.take_fresh();
            self.notes.extend(self.explainer().newly_hidden(&fresh));
        }
        Ok(self.completed(changes))
    }

    /// A file tool wrote `file`, so the cell knows its bytes. A refresh must follow.
    pub fn wrote(&mut self, file: &Written) {
        let search = &self.ground.search;
        let Keepers { masks, suspects, .. } = &mut self.keepers;
        let Some(path) = search.sight.host(file.path.as_path()) else { return };
        if search.private(&path, false).is_some()
            || masks.is_named(&path)
            || suspects.may_cover(&path, search)
        {
            if let Err(error) = masks.known.remember(&file.sha256) {
                let name = search.sight.shown(&path);
                self.notes.push(format!("{name} will be private to later cells: {error:#}."));
            }
            self.keepers.reconsider();
        }
    }

    /// A command begins for which its caller waits. It may make keys of its own.
    pub fn in_foreground(&self, line: &str) -> Foreground {
        self.keepers.suspects.commands.begin(line)
    }

    /// Notes for a command that ended. `output` is a bounded head and tail of what it printed.
    pub fn explain_command(
        &self,
        line: &str,
        cwd: &Path,
        output: &[u8],
        failed: bool,
    ) -> Vec<String> {
        self.explainer().command(line, cwd, output, failed)
    }

    /// The rule and the way on, when a file tool was refused this absolute guest path.
    pub fn explain_path(&self, path: &Path, writing: bool) -> Option<String> {
        self.explainer().path(path, writing)
    }

    fn explainer(&self) -> Explainer<'_> {
        let Keepers { masks, protected, .. } = &self.keepers;
        Explainer { sight: &self.ground.search.sight, masks, protected }
    }

    fn completed(&mut self, mut changes: Changes) -> Changes {
        let Keepers { masks, repositories, .. } = &mut self.keepers;
        if std::mem::take(&mut masks.changed) | std::mem::take(&mut repositories.changed) {
            changes.shields.publish = self.cell_git.changed_files(masks, repositories);
        }
        if self.ground.watch.is_incomplete() && !std::mem::replace(&mut self.told_of_watches, true)
        {
            self.notes.push(
                "The user's inotify watches ran out, so the workspace is searched anew for every \
                 call, which is slow. A person can raise fs.inotify.max_user_watches and \
                 fs.inotify.max_user_instances with sysctl."
                    .to_owned(),
            );
        }
        changes.notes.append(&mut self.notes);
        changes
    }
}

/// A mask needs something to cover, and later cells would obey a folder that work made.
fn make_own_folders(places: &Places, sight: &Sight) -> Result<()> {
    let folders = places.own_as_named.iter().map(|named| hotcell_fs::trace(named).end);
    folders.filter(|folder| sight.writes(folder)).try_for_each(|it| make_private_folder(&it))
}

/// Protects what hotcell and the host's git obey, and has the known places of secrets looked at.
fn name_settings(
    places: &Places,
    policy: &Policy,
    user_git: &UserGit,
    Keepers { protected, suspects, .. }: &mut Keepers,
    round: &mut Round,
) {
    suspects.recall(round);
    suspects.include(&user_git.files, round);
    for folder in &places.own_as_named {
        protected.pin(folder, &Reason::PolicyFile, round);
    }
    for file in &policy.files_as_named {
        protected.name(file, &Reason::PolicyFile, true, round);
    }
    for file in &user_git.files {
        protected.name(file, &Reason::GitConfig, true, round);
    }
}

/// The workspace, the granted folders, the git folders that the workspace's repository has
/// elsewhere, and the git folder at the top of each other tree that work can write to.
fn scan_roots(places: &Places, search: &Search) -> Vec<PathBuf> {
    let others = search.sight.trees.iter().filter(|tree| {
        (tree.writable || tree.host.iter().any(|name| name.as_encoded_bytes().ends_with(b".git")))
            && !tree.host.starts_with(&places.workspace)
            && !tree.host.starts_with(&places.state)
    });
    let git_folder = |tree: &Exposed| {
        if hotcell_git::is_git_folder(&tree.host) {
            tree.host.clone()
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
