//! Makes the steps of a plan. Each is made in a folder that was reached with no symlink, and only
//! if what is there is still what was planned for. A file takes its name in one rename, once its
//! hash has been checked. Only one with several names is written in place.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use hotcell_fs::{Stat, Unlocked};
use hotcell_git::layout::{Tops, linked_from};
use hotcell_git::undo::part_of;
use hotcell_guard::{inherit_history, is_stand_in};
use hotcell_places::Places;
use hotcell_store::{Difference, Digest, Entry, Move, Objects, is_top};
use rustix::fs::{self, AtFlags, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;

use super::journal::Look;
use super::plan::{NotRestored, Write};
use super::rights::Admission;
use super::survey::STAGED;

const SMALLEST_HOLE: usize = 64 << 10;

/// A step was not made, though nothing failed.
#[derive(Debug)]
struct Skipped(&'static str);

impl std::fmt::Display for Skipped {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.0)
    }
}

const CHANGED: Skipped = Skipped("changed");
const PROTECTED: Skipped = Skipped("protected");

fn unmade(path: &Path, error: &anyhow::Error) -> NotRestored {
    match error.downcast_ref() {
        Some(Skipped(why)) => NotRestored::differing(path.to_owned(), why),
        None => NotRestored {
            error: Some(format!("{error:#}")),
            ..NotRestored::differing(path.to_owned(), "failed")
        },
    }
}

/// The git folder whose `HEAD` the step brings back, unless it is that of a linked work tree.
fn repository_made_by(step: &Difference) -> Option<&Path> {
    let folder =
        step.path.parent().filter(|_| step.path.ends_with("HEAD") && step.before.is_none())?;
    let is_linked = linked_from(folder).is_some();
    (!is_linked && part_of(&step.path).is_none_or(|(own, _)| own == folder)).then_some(folder)
}

/// A rename replaces neither a folder by something else, nor something else by a folder.
fn needs_removal(step: &Difference) -> bool {
    let is_folder = |entry: &Option<Entry>| entry.as_ref().map(Entry::is_folder);
    step.before.is_some() && is_folder(&step.before) != is_folder(&step.after)
}

/// Makes the steps of one phase in the workspace.
pub struct Applier<'a, 'b> {
    places: &'a Places,
    tops: Tops,
    objects: &'a Objects,
    admission: &'a mut Admission<'b>,
    /// The folder of the last step, and what had to be unlocked on the way to it.
    last: Option<(PathBuf, OwnedFd)>,
    unlocked: Unlocked,
}

impl<'a, 'b> Applier<'a, 'b> {
    pub fn new(places: &'a Places, objects: &'a Objects, admission: &'a mut Admission<'b>) -> Self {
        Self {
            places,
            tops: Tops::of(places),
            objects,
            admission,
            last: None,
            unlocked: Unlocked::default(),
        }
    }

    /// Returns the writes that were not made.
    pub fn write(&mut self, writes: &BTreeMap<PathBuf, Write>) -> BTreeMap<PathBuf, NotRestored> {
        let mut missed = BTreeMap::new();
        let mut attempt = |path: &Path, act: &mut dyn FnMut() -> Result<()>| {
            if !missed.contains_key(path)
                && let Err(error) = act()
            {
                missed.insert(path.to_owned(), unmade(path, &error));
            }
        };
        for (path, write) in writes.iter().rev().filter(|(_, it)| needs_removal(&it.step)) {
            attempt(path, &mut || self.remove(write));
        }
        for (path, write) in writes {
            attempt(path, &mut || self.put(write));
        }
        // Modes come last and from the inside out, since one may close a folder.
        for (path, write) in writes.iter().rev() {
            if let Some(Entry::Folder { mode, .. }) = write.step.after {
                attempt(path, &mut || self.set_mode(path, mode));
            }
        }
        missed
    }

    pub fn rename(&mut self, step: &Move) -> Result<(), NotRestored> {
        let mut rename = || {
            if !self.admission.admits_rename(step)? {
                bail!(PROTECTED);
            }
            let (source, old) = self.open_parent(&step.from)?;
            let _unlocked = std::mem::take(&mut self.unlocked);
            let (target, new) = self.open_parent(&step.to)?;
            self.last = None;
            match hotcell_fs::rename_to_free(&source, old, &target, new) {
                Err(Errno::EXIST | Errno::NOENT) => bail!(CHANGED),
                other => Ok(other?),
            }
        };
        rename().map_err(|error| unmade(&step.to, &error))
    }

    fn admit(&mut self, write: &Write) -> Result<()> {
        if !self.admission.admits(write, self.objects)? {
            bail!(PROTECTED);
        }
        Ok(())
    }

    fn remove(&mut self, write @ Write { step, .. }: &Write) -> Result<()> {
        self.admit(write)?;
        let (folder, name) = self.open_parent(&step.path)?;
        self.check(write, &folder, name)?;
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

    fn put(&mut self, write @ Write { step, .. }: &Write) -> Result<()> {
        let Some(entry) = step.after.as_ref() else { return Ok(()) };
        let replaces = step.before.is_some() && !needs_removal(step);
        if replaces && entry.is_folder() {
            return Ok(());
        }
        if let Some(folder) = repository_made_by(step) {
            inherit_history(self.places, &self.tops.git_folder(folder))?;
        }
        if !needs_removal(step) {
            self.admit(write)?;
        }
        let (folder, name) = self.open_parent(&step.path)?;
        if let Entry::File { mode, size, content } = *entry
            && write.is_in_place
        {
            self.objects.copy(content, io::sink())?;
            self.check(write, &folder, name)?;
            let handle = hotcell_fs::open_beneath(&folder, name.as_ref(), OFlags::PATH)?;
            if write.look != Some(Look::of(&Stat::of(&handle)?)) {
                bail!(CHANGED);
            }
            return self.overwrite(&handle, (mode, size, content));
        }
        let has_stand_in = || Stat::at(&folder, name).is_ok_and(|stat| is_stand_in(&stat));
        // Work can do nothing with a file under either name, so an undo that was killed left it.
        let is_taken =
            fs::unlinkat(&folder, STAGED, AtFlags::empty()).is_err_and(|it| it != Errno::NOENT);
        let random = is_taken.then(hotcell_fs::random_name).transpose()?;
        let staged = random.map_or(STAGED.to_owned(), |random| format!(".hotcell-{random}.sample"));
        let staged = if entry.is_folder() { name } else { staged.as_ref() };
        let arrive = || {
            self.make(entry, &folder, staged)?;
            hand_over(&folder, staged, if replaces { name } else { OsStr::new("") });
            if replaces {
                self.check(write, &folder, name)?;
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
        })?;
        if entry.size().is_some() { self.admission.note_written(&step.path) } else { Ok(()) }
    }

    fn overwrite(&self, handle: &OwnedFd, (mode, size, content): (u32, u64, Digest)) -> Result<()> {
        hotcell_fs::set_mode(handle, 0o600)?;
        let file = File::options().write(true).open(hotcell_fs::handle_path(handle));
        hotcell_fs::set_mode(handle, mode & 0o777)?;
        let file = file?;
        self.objects.copy(content, &file)?;
        Ok(file.set_len(size)?)
    }

    fn make(&self, entry: &Entry, folder: &OwnedFd, name: &OsStr) -> Result<()> {
        match entry {
            Entry::File { mode, size, content } => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let file = File::from(fs::openat(folder, name, flags, Mode::RUSR | Mode::WUSR)?);
                self.objects.copy(*content, WithHoles(&file))?;
                file.set_len(*size)?;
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

    fn set_mode(&mut self, path: &Path, mode: u32) -> Result<()> {
        let flags = OFlags::PATH | OFlags::DIRECTORY;
        let handle = if is_top(path) {
            // What was unlocked gets its old mode back first.
            (self.last, self.unlocked) = (None, Unlocked::default());
            hotcell_fs::open(&self.tops.workspace, flags)?
        } else {
            let (folder, name) = self.open_parent(path)?;
            hotcell_fs::open_beneath(folder, name.as_ref(), flags)?
        };
        Ok(hotcell_fs::set_mode(&handle, mode)?)
    }

    /// Fails unless what is there is what the plan has found.
    fn check(
        &self,
        Write { step, look, .. }: &Write,
        folder: &OwnedFd,
        name: &OsStr,
    ) -> Result<()> {
        // The plan goes by the packs' indexes, so the file may be the last sound copy.
        if let Some(content) = step.before.as_ref().and_then(Entry::content) {
            let sound = self.objects.copy(content, io::sink());
            sound.context("its present content is not safe in a checkpoint")?;
        }
        let is_unchanged = match (&step.before, Stat::at(folder, name)) {
            (Some(Entry::File { size, .. }), Ok(stat)) => {
                stat.kind.is_file()
                    && stat.size == *size
                    && look.is_none_or(|it| it == Look::of(&stat))
            }
            (Some(Entry::Symlink { target }), Ok(_)) => fs::readlinkat(folder, name, Vec::new())
                .is_ok_and(|found| found.as_bytes() == target.as_bytes()),
            (Some(Entry::Folder { .. }), Ok(stat)) => stat.kind.is_dir(),
            _ => false,
        };
        if is_unchanged { Ok(()) } else { Err(anyhow::Error::msg(CHANGED)) }
    }

    /// The folder of `path`, which its owner may write to for now, and the name in it.
    fn open_parent<'p>(&mut self, path: &'p Path) -> io::Result<(OwnedFd, &'p OsStr)> {
        let (parent, name) =
            path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        if let Some((_, folder)) = self.last.as_ref().filter(|(last, _)| last == parent) {
            return Ok((folder.try_clone()?, name));
        }
        (self.last, self.unlocked) = (None, Unlocked::default());
        let rights = |left: &Path| if left.as_os_str().is_empty() { 0o700 } else { 0o100 };
        let (top, rest) = self.tops.split(path);
        let mut names = rest.parent().unwrap_or(rest).iter();
        let mut folder = self.unlocked.top(top, rights(names.as_path()))?;
        while let Some(next) = names.next() {
            folder = self.unlocked.folder(&folder, next.as_ref(), rights(names.as_path()))?;
        }
        self.last = Some((parent.to_owned(), folder.try_clone()?));
        Ok((folder, name))
    }
}

/// Writes a new file, and leaves a hole for each long run of zeros, so that a sparse one stays so.
struct WithHoles<'a>(&'a File);

impl io::Write for WithHoles<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.len() < SMALLEST_HOLE || bytes.iter().any(|byte| *byte != 0) {
            return self.0.write(bytes);
        }
        self.0.seek_relative(bytes.len() as i64).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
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
