//! Makes a draft real. Until the last step has succeeded nothing is destroyed:
//! what has to go waits under a temporary name, so undoing needs no disk space.
//!
//! New content is staged beside its file and takes the name in one step. Where
//! that would lose something (a hard link, an owner, an attribute) or cannot be
//! done (a mount point, a closed folder), the file is overwritten in place.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use hotcell_fs::rename_to_free;
use hotcell_protocol::message::Fault;
use rustix::fs::{AtFlags, Mode, OFlags, fchmod, mkdirat, renameat, symlinkat, unlinkat};
use rustix::io::Errno;

use super::draft::{Draft, Found, MAX_FILE, Node, Slot, SlotId};
use super::staged::{KEPT_MODE, copy_metadata, overwrite, random_name, replace, stage};
use crate::files::cause::{Cause, Failure};
use crate::files::locate::{Place, handle, open_file};

/// A name in a folder.
type Name = (Rc<OwnedFd>, OsString);
type Undo = Box<dyn FnOnce() -> Result<(), Cause>>;

pub fn commit(draft: &Draft) -> Result<(), Failure> {
    check(draft)?;
    let mut journal = Journal {
        draft,
        undo: Vec::new(),
        aside: HashMap::new(),
        replaced: Vec::new(),
        locks: Vec::new(),
    };
    match journal.run() {
        Ok(()) => {
            journal.clear_up();
            Ok(())
        }
        Err((path, cause)) => {
            // Each is tried, whatever became of the others.
            let undone: Vec<_> = journal.undo.drain(..).rev().map(|undo| undo()).collect();
            let Some(stuck) = undone.into_iter().find_map(Result::err) else {
                return Err((path, cause));
            };
            let why = format!(
                "{}\nEarlier steps could not all be undone ({}), so check the other files. Old \
                 content may be in .hotcell-* files beside them.",
                Fault::from(cause),
                Fault::from(stuck)
            );
            Err((path, Cause::Unfit(why)))
        }
    }
}

/// Finds what would fail before anything is touched, as far as that can be known.
fn check(draft: &Draft) -> Result<(), Failure> {
    let mut rewritten = HashSet::new();
    for (id, slot) in draft.slots.iter().enumerate() {
        slot.require_unchanged().map_err(|cause| draft.blame(id, cause))?;
        if displaces_folder(slot) && !empties(draft, &slot.place.path) {
            return Err(draft.blame(id, Cause::NotAFile("a folder")));
        }
        if let Some(Node { origin: Some(from), content: Some(_), .. }) = slot.planned
            && let Found::File(_, stat) = &draft.slots[from].found
        {
            // A rename asks only the folder, so this is what proves that a command could write it.
            draft.slots[from]
                .place
                .open(OFlags::WRONLY)
                .map_err(|cause| draft.blame(from, cause))?;
            if !rewritten.insert((stat.st_dev, stat.st_ino)) {
                let why = "it is a hard link of another file that the patch changes";
                return Err(draft.blame(id, Cause::unfit(why)));
            }
        }
    }
    Ok(())
}

fn displaces_folder(slot: &Slot) -> bool {
    matches!(slot.found, Found::Folder) && slot.planned.is_some()
}

/// Whether the draft takes away every file beneath `folder`, and there is one.
fn empties(draft: &Draft, folder: &Path) -> bool {
    let paths = draft.slots.iter().map(|slot| (slot.place.path.as_path(), slot.planned.is_none()));
    let beneath: HashMap<_, _> =
        paths.filter(|(path, _)| path.starts_with(folder) && *path != folder).collect();
    !beneath.is_empty()
        && beneath.values().all(|&leaves| leaves)
        && folders_holding_only(folder, &|file| beneath.contains_key(file)).is_some()
}

/// `top` and the folders in it, parents first, if all else in there is `expected`.
fn folders_holding_only(top: &Path, expected: &dyn Fn(&Path) -> bool) -> Option<Vec<PathBuf>> {
    let (mut folders, mut done) = (vec![top.to_owned()], 0);
    while let Some(folder) = folders.get(done) {
        for entry in fs::read_dir(folder).ok()? {
            let entry = entry.ok()?;
            if entry.file_type().ok()?.is_dir() {
                folders.push(entry.path());
            } else if !expected(&entry.path()) {
                return None;
            }
        }
        done += 1;
    }
    Some(folders)
}

struct Journal<'a> {
    draft: &'a Draft,
    undo: Vec<Undo>,
    /// Where what left a slot is waiting.
    aside: HashMap<SlotId, Name>,
    replaced: Vec<Name>,
    locks: Vec<Rc<File>>,
}

impl Journal<'_> {
    fn run(&mut self) -> Result<(), Failure> {
        let draft = self.draft;
        // All names are freed first, so that files may swap them.
        for (id, slot) in draft.slots.iter().enumerate() {
            if draft.is_vacated(id) || displaces_folder(slot) {
                self.set_aside(id, &slot.place).map_err(|cause| draft.blame(id, cause))?;
            }
        }
        for (id, slot) in draft.slots.iter().enumerate() {
            if let Some(node) = &slot.planned {
                self.fill(id, &slot.place, node).map_err(|cause| match cause {
                    Cause::System(Errno::EXIST) => draft.blame(id, Cause::Contended),
                    cause => draft.blame(id, cause),
                })?;
            }
        }
        Ok(())
    }

    fn set_aside(&mut self, id: SlotId, place: &Place) -> Result<(), Errno> {
        let aside = (place.folder.clone(), random_name()?);
        self.rename((place.folder.clone(), place.name.clone()), aside.clone())?;
        self.aside.insert(id, aside);
        Ok(())
    }

    fn rename(&mut self, from: Name, to: Name) -> Result<(), Errno> {
        rename_to_free(&from.0, &from.1, &to.0, &to.1)?;
        self.undo.push(Box::new(move || Ok(rename_to_free(&to.0, &to.1, &from.0, &from.1)?)));
        Ok(())
    }

    fn fill(&mut self, id: SlotId, place: &Place, node: &Node) -> Result<(), Cause> {
        let name = (self.make_folders(place)?, place.name.clone());
        let Some(from) = node.origin else { return self.create(name, node, None) };
        let found = &self.draft.slots[from].found;
        if from != id {
            match self.rename(self.aside[&from].clone(), name.clone()) {
                Err(Errno::XDEV) => return self.create(name, node, Some(found)),
                moved => moved?,
            }
            self.aside.remove(&from);
        }
        let Found::File(old, _) = found else { return Ok(()) };
        let file = match &node.content {
            Some(content) => self.rewrite(name, found, content)?,
            None => old.clone(),
        };
        self.set_executable(file, node.executable)
    }

    fn make_folders(&mut self, place: &Place) -> Result<Rc<OwnedFd>, Errno> {
        let mut folder = place.folder.clone();
        for name in &place.missing {
            match mkdirat(&folder, name, Mode::from(0o777)) {
                Err(Errno::EXIST) => {}
                made => {
                    made?;
                    let (folder, name) = (folder.clone(), name.clone());
                    // It stays if another process has begun to use it.
                    self.undo.push(Box::new(move || {
                        let _ = unlinkat(folder, name, AtFlags::REMOVEDIR);
                        Ok(())
                    }));
                }
            }
            folder = Rc::new(handle(&folder, name)?);
        }
        Ok(folder)
    }

    /// `model` is what moves here from another file system.
    fn create(
        &mut self,
        (folder, name): Name,
        node: &Node,
        model: Option<&Found>,
    ) -> Result<(), Cause> {
        let carried = model
            .filter(|_| node.content.is_none())
            .map(|found| found.content(MAX_FILE))
            .transpose()?;
        let content = node.content.as_deref().or(carried.as_deref()).unwrap_or_default();
        if node.is_link {
            symlinkat(content, &folder, &name)?;
        } else {
            let staged = stage(&folder, if node.executable == Some(true) { 0o777 } else { 0o666 })?;
            staged.file().write_all_at(content, 0)?;
            if let Some(Found::File(old, stat)) = model {
                copy_metadata(old, staged.file())
                    .or_else(|_| fchmod(staged.file(), Mode::from(stat.st_mode & 0o777)))?;
                self.set_executable(staged.file().clone(), node.executable)?;
            }
            self.locks.push(staged.file().clone());
            staged.create(&name)?;
        }
        self.undo.push(Box::new(move || Ok(unlinkat(folder, name, AtFlags::empty())?)));
        Ok(())
    }

    /// Returns the file that has the name afterwards.
    fn rewrite(
        &mut self,
        (folder, name): Name,
        found: &Found,
        content: &[u8],
    ) -> Result<Rc<File>, Cause> {
        let Found::File(old, _) = found else { return Err(Errno::NOENT.into()) };
        let more_follows = match &self.draft.slots[..] {
            [only] => only.planned.as_ref().is_some_and(|node| node.executable.is_some()),
            _ => true,
        };
        if old.metadata()?.nlink() <= 1
            && let Ok(staged) = stage(&folder, 0o600)
        {
            let file = staged.file().clone();
            // A full disk is a failure, and no reason to risk the old content.
            file.write_all_at(content, 0)?;
            if copy_metadata(old, &file).is_ok()
                && let Ok(kept) = replace(staged, &name, more_follows)
            {
                self.locks.push(file.clone());
                if let Some(kept) = kept {
                    self.replaced.push((folder.clone(), kept.clone()));
                    self.undo.push(Box::new(move || Ok(renameat(&folder, kept, &folder, name)?)));
                }
                return Ok(file);
            }
        }
        let file = open_file(&folder, &name, OFlags::WRONLY)?;
        let identity = |file: &File| file.metadata().map(|data| (data.dev(), data.ino()));
        if identity(&file)? != identity(old)? {
            return Err(Cause::Contended);
        }
        let before = more_follows.then(|| found.content(MAX_FILE)).transpose()?;
        let overwritten = overwrite(&file, content);
        if let Some(before) = before {
            self.undo.push(Box::new(move || overwrite(&file, &before)));
        }
        overwritten.map(|()| old.clone())
    }

    fn set_executable(&mut self, file: Rc<File>, executable: Option<bool>) -> Result<(), Cause> {
        let Some(executable) = executable else { return Ok(()) };
        let old = file.metadata()?.mode() & KEPT_MODE;
        if executable != (old & 0o100 != 0) {
            // Whoever may read it may run it.
            let new = if executable { old | 0o100 | (old & 0o044) >> 2 } else { old & !0o111 };
            fchmod(&file, Mode::from(new))?;
            self.undo.push(Box::new(move || Ok(fchmod(&file, Mode::from(old))?)));
        }
        Ok(())
    }

    fn clear_up(&self) {
        let draft = self.draft;
        for (folder, name) in self.aside.values().chain(&self.replaced) {
            let _ = unlinkat(folder, name, AtFlags::empty());
        }
        for (id, slot) in draft.slots.iter().enumerate() {
            if displaces_folder(slot) {
                remove_folders(&slot.place.path, &self.aside[&id].1);
            } else if let Some(top) = draft.prune_beneath.as_ref().filter(|_| draft.is_vacated(id))
            {
                let above = slot.place.path.ancestors().skip(1);
                let mut above = above.take_while(|folder| folder.starts_with(top) && folder != top);
                let _ = above.try_for_each(fs::remove_dir);
            }
        }
    }
}

/// Removes the tree of empty folders that was set aside from `path` as `aside`.
fn remove_folders(path: &Path, aside: &OsStr) {
    let folders = folders_holding_only(&path.with_file_name(aside), &|_| false);
    let _ = folders.iter().flatten().rev().try_for_each(fs::remove_dir);
}
