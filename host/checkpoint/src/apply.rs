//! Carries a plan out. Every step is made in a folder that was reached with no symlink, and only
//! if what is there is still what the last checkpoint holds. A file takes its name in one rename,
//! once its hash has been checked.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use hotcell_fs::{Stat, Unlocked};
use hotcell_guard::NamesLocked;
use hotcell_guard::is_stand_in;
use hotcell_store::{Checkpoint, Difference, Entry};
use rustix::fs::{self, AtFlags, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;

use super::nodes::Node;
use super::plan::{NotRestored, Requester, RevertPlan, RevertRequest};
use super::settings::Settings;
use super::stamp::Stamp;
use super::survey::STAGED;
use super::tracker::{TakeOptions, Tracker};

/// What an undo or a restore came to.
pub struct RevertReport {
    /// The plan, with only the steps that were made. After a conflict, none of its steps was.
    pub plan: RevertPlan,
    /// The checkpoint that was taken afterwards, or why none could be. None after a conflict.
    pub after: Option<Result<Checkpoint>>,
}

/// A step was not made, though nothing failed.
#[derive(Debug)]
struct Skipped(&'static str);

impl std::fmt::Display for Skipped {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.0)
    }
}

const CHANGED: Skipped = Skipped("changed");

impl Tracker {
    /// What [`Self::revert`] would do now.
    pub fn propose(
        &mut self,
        settings: &Settings,
        request: &RevertRequest,
        requester: Requester,
    ) -> Result<RevertPlan> {
        let lock = self.writer.lock()?;
        self.prepare(&lock, settings, request, requester)
    }

    pub fn revert(
        &mut self,
        settings: &Settings,
        request: &RevertRequest,
        requester: Requester,
    ) -> Result<RevertReport> {
        let lock = self.writer.lock()?;
        // No running job may make a path protected between the plan and its step.
        let names = NamesLocked::wait(&self.places)?;
        let mut plan = self.prepare(&lock, settings, request, requester)?;
        if !plan.conflicts.is_empty() {
            return Ok(RevertReport { plan, after: None });
        }
        // The store is about to have the only copy of what is replaced.
        self.writer.take_unsynced().sync()?;
        let mut unmade = self.apply(&plan);
        drop(names);
        plan.steps.retain(|step| !unmade.contains_key(&step.path));
        if requester != Requester::Person {
            let written =
                plan.steps.iter().filter(|it| matches!(it.after, Some(Entry::File { .. })));
            for step in written.filter(|step| plan.guarded.contains(&step.path)) {
                settings.guard.ask(|it| it.note_restored(&self.places.workspace.join(&step.path)));
            }
        }
        let is_cut_short = unmade.values().any(|it| it.why != "not_empty");
        plan.not_restored.splice(..0, std::mem::take(&mut unmade).into_values());
        // What this very change deleted is left for a person to bring back, so it still stands.
        let is_withheld = plan.deleted_in.contains(&plan.target.id);
        let partial = is_cut_short || is_withheld || !request.paths.is_empty();
        let options = TakeOptions {
            cause: plan.cause,
            always: true,
            label: None,
            target: Some(plan.target.id),
            partial,
        };
        let after = self.take(&lock, settings, options).map(|taken| taken.checkpoint);
        Ok(RevertReport { plan, after: Some(after) })
    }

    fn prepare(
        &mut self,
        lock: &File,
        settings: &Settings,
        request: &RevertRequest,
        requester: Requester,
    ) -> Result<RevertPlan> {
        self.rescan_next_time();
        let now = self.take(lock, settings, TakeOptions::IF_CHANGED);
        let now =
            now.context("nothing was changed, because the present state cannot be saved first")?;
        self.plan(settings, request, requester, now.checkpoint)
    }

    fn apply(&self, plan: &RevertPlan) -> BTreeMap<PathBuf, NotRestored> {
        let mut applier = Applier { tracker: self, last: None, unlocked: Unlocked::default() };
        let mut unmade = BTreeMap::new();
        let mut attempt = |step: &Difference, act: &mut dyn FnMut() -> Result<()>| {
            if !unmade.contains_key(&step.path)
                && let Err(error) = act()
            {
                let mut missed = NotRestored::differing(step.path.clone(), "failed");
                match error.downcast_ref() {
                    Some(Skipped(why)) => missed.why = why,
                    None => missed.error = Some(format!("{error:#}")),
                }
                unmade.insert(step.path.clone(), missed);
            }
        };
        for step in plan.steps.iter().rev().filter(|step| needs_removal(step)) {
            attempt(step, &mut || applier.remove(step));
        }
        for step in &plan.steps {
            attempt(step, &mut || applier.put(step));
        }
        // Modes come last and from the inside out, since one may close a folder.
        for step in plan.steps.iter().rev() {
            if let Some(Entry::Folder { mode, .. }) = step.after {
                attempt(step, &mut || applier.set_mode(step, mode));
            }
        }
        unmade
    }
}

/// A rename replaces neither a folder by something else, nor something else by a folder.
fn needs_removal(step: &Difference) -> bool {
    let is_folder = |entry: &Option<Entry>| entry.as_ref().map(Entry::is_folder);
    step.before.is_some() && is_folder(&step.before) != is_folder(&step.after)
}

/// Makes the steps of one plan in the workspace.
struct Applier<'a> {
    tracker: &'a Tracker,
    /// The folder of the last step, and what had to be unlocked on the way to it.
    last: Option<(&'a Path, OwnedFd)>,
    unlocked: Unlocked,
}

impl<'a> Applier<'a> {
    fn remove(&mut self, step: &'a Difference) -> Result<()> {
        let (folder, name) = self.open_parent(step)?;
        self.check(step, &folder, name)?;
        let is_folder = step.before.as_ref().is_some_and(Entry::is_folder);
        match fs::unlinkat(
            &folder,
            name,
            if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() },
        ) {
            Err(Errno::NOTEMPTY) if step.after.is_some() => {
                bail!("a folder that holds other files is in its place")
            }
            Err(Errno::NOTEMPTY) => Err(anyhow::Error::msg(Skipped("not_empty"))),
            other => Ok(other?),
        }
    }

    fn put(&mut self, step: &'a Difference) -> Result<()> {
        let Some(entry) = step.after.as_ref() else { return Ok(()) };
        let replaces = step.before.is_some() && !needs_removal(step);
        if replaces && entry.is_folder() {
            return Ok(());
        }
        let (folder, name) = self.open_parent(step)?;
        let has_stand_in = || Stat::at(&folder, name).is_ok_and(|stat| is_stand_in(&stat));
        // Work can do nothing with a file under either name.
        let is_taken = Stat::at(&folder, STAGED.as_ref()).is_ok();
        let random = is_taken.then(hotcell_fs::random_name).transpose()?;
        let staged = random.map_or(STAGED.to_owned(), |random| format!(".hotcell-{random}.sample"));
        let staged = if entry.is_folder() { name } else { staged.as_ref() };
        let arrive = || {
            self.make(entry, &folder, staged)?;
            hand_over(&folder, staged, if replaces { name } else { OsStr::new("") });
            if replaces {
                self.check(step, &folder, name)?;
            }
            if replaces || has_stand_in() {
                return Ok(fs::renameat(&folder, staged, &folder, name)?);
            }
            if staged == name { Ok(()) } else { rename_anew(&folder, staged, name) }
        };
        arrive().inspect_err(|_| {
            if staged != name {
                let _ = fs::unlinkat(&folder, staged, AtFlags::empty());
            }
        })
    }

    fn make(&self, entry: &Entry, folder: &OwnedFd, name: &OsStr) -> Result<()> {
        match entry {
            Entry::File { mode, content, .. } => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let file = File::from(fs::openat(folder, name, flags, Mode::RUSR | Mode::WUSR)?);
                self.tracker.writer.objects().copy(*content, &file)?;
                fs::fchmod(&file, Mode::from_raw_mode(mode & 0o777))?;
            }
            Entry::Symlink { target } => fs::symlinkat(target, folder, name)?,
            Entry::Folder { mode, .. } => {
                fs::mkdirat(folder, name, Mode::from_raw_mode(mode | 0o700))?
            }
            Entry::LeftOut(_) => {}
        }
        Ok(())
    }

    fn set_mode(&mut self, step: &'a Difference, mode: u32) -> Result<()> {
        let (folder, name) = self.open_parent(step)?;
        let handle =
            hotcell_fs::open_beneath(folder, name.as_ref(), OFlags::PATH | OFlags::DIRECTORY)?;
        Ok(hotcell_fs::set_mode(&handle, mode)?)
    }

    /// Fails unless what is there is what the checkpoint before the plan holds.
    fn check(&self, step: &Difference, folder: &OwnedFd, name: &OsStr) -> Result<()> {
        let held = self.tracker.root.get(&step.path);
        // A checkpoint goes by the packs' indexes, so the file may be the last sound copy.
        if let Some(Node::File(seen)) = held {
            let sound = self.tracker.writer.objects().copy(seen.digest, io::sink());
            sound.context("its present content is not safe in a checkpoint")?;
        }
        let is_unchanged = match (held, Stat::at(folder, name)) {
            // Removing another name of a file moves its ctime.
            (Some(Node::File(seen)), Ok(stat)) => {
                let stamp = Stamp::of(&stat);
                (stamp.inode, stamp.size, stamp.mtime)
                    == (seen.stamp.inode, seen.stamp.size, seen.stamp.mtime)
            }
            (Some(Node::Symlink(target)), Ok(_)) => fs::readlinkat(folder, name, Vec::new())
                .is_ok_and(|found| found.as_bytes() == target.as_bytes()),
            (Some(Node::Folder(_)), Ok(stat)) => stat.kind.is_dir(),
            _ => false,
        };
        if is_unchanged { Ok(()) } else { Err(anyhow::Error::msg(CHANGED)) }
    }

    /// The folder of a step, which its owner may write to for now, and the name in it.
    fn open_parent(&mut self, step: &'a Difference) -> io::Result<(OwnedFd, &'a OsStr)> {
        let (parent, name) =
            step.path.parent().zip(step.path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        if let Some((_, folder)) = self.last.as_ref().filter(|(last, _)| *last == parent) {
            return Ok((folder.try_clone()?, name));
        }
        (self.last, self.unlocked) = (None, Unlocked::default());
        let rights = |left: &Path| if left.as_os_str().is_empty() { 0o700 } else { 0o100 };
        let (workspace, mut names) = (&self.tracker.places.workspace, parent.iter());
        let mut folder = self.unlocked.top(workspace, rights(parent))?;
        while let Some(next) = names.next() {
            folder = self.unlocked.folder(&folder, next.as_ref(), rights(names.as_path()))?;
        }
        self.last = Some((parent, folder.try_clone()?));
        Ok((folder, name))
    }
}

/// What root restores belongs to the owner of what it replaces, or else of its folder.
fn hand_over(folder: &OwnedFd, name: &OsStr, model: &OsStr) {
    if rustix::process::geteuid().is_root()
        && let Ok(Stat { owner: user, group, .. }) = Stat::at(folder, model)
        && (user, group) != (0, 0)
    {
        let (user, group) = (Some(Uid::from_raw(user)), Some(Gid::from_raw(group)));
        let _ = fs::chownat(folder, name, user, group, AtFlags::SYMLINK_NOFOLLOW);
    }
}

fn rename_anew(folder: &OwnedFd, from: &OsStr, to: &OsStr) -> Result<()> {
    match hotcell_fs::rename_to_free(folder, from, folder, to) {
        Err(Errno::EXIST) => Err(anyhow::Error::msg(CHANGED)),
        other => Ok(other?),
    }
}
