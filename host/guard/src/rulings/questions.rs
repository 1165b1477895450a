//! Answers a gate's questions about files.

use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Question, Ruling, Stamp};
use rustix::fs::RenameFlags;
use rustix::io::Errno;

use super::class::{Class, GitPart, has_head, is_reflog, owners_of_ref};
use super::landing::Outcome;
use super::verdict::Verdict;
use super::{Judge, Looked, Ruled};
use crate::suspects::own_suspicion;
use crate::version::{self, Form, Version, is_stand_in};

/// What lies beside a longer path could not be looked at, so nobody could say what it is.
const LONGEST_PATH: usize = 3750;

impl Judge<'_, '_> {
    pub fn answer(&mut self, question: &Question) -> Ruled<Ruling> {
        if let Some(ruling) = self.rule_if_unshared(question) {
            return ruling;
        }
        match question {
            Question::Read { path, stamp } => self.read(&self.host(path)?, *stamp),
            Question::Watch(path) => self.watch(&self.host(path)?),
            &Question::Write { ref path, creates, is_exclusive } => {
                self.write(&self.host(path)?, creates, is_exclusive)
            }
            Question::Remove { path, is_rewriting } => {
                self.remove(&self.host(path)?, *is_rewriting)
            }
            Question::Rename { from, to, flags } => {
                // No rename leads from one mount to another.
                let tree = |path: &WirePath| self.pass.state.search.mounts.tree_at(path.as_path());
                if tree(from) != tree(to) {
                    return Err(Errno::XDEV.into());
                }
                self.rename(
                    &self.host(from)?,
                    &self.host(to)?,
                    RenameFlags::from_bits_retain(*flags),
                )
            }
            Question::Symlink { path, target } => {
                let bytes = target.as_path().as_os_str().as_encoded_bytes().to_vec();
                self.make_symlink(&self.host(path)?, &Version { form: Form::Symlink, bytes })
            }
            Question::Share(path) => self.share(&self.host(path)?),
            Question::Folder(path) => self.make_folder(&self.host(path)?),
            Question::Journal(_) => Ok(Ruling::Go),
        }
    }

    /// The hands may send any path.
    pub(super) fn host(&self, guest: &WirePath) -> Ruled<PathBuf> {
        let mut parts = guest.as_path().components();
        let is_plain = parts.next() == Some(Component::RootDir)
            && parts.all(|it| matches!(it, Component::Normal(_)));
        let host = self.pass.state.search.mounts.host(guest.as_path()).filter(|_| is_plain);
        let host = host.ok_or(Errno::ACCESS)?;
        if host.as_os_str().len() > LONGEST_PATH {
            Err(Errno::NAMETOOLONG.into())
        } else {
            Ok(host)
        }
    }

    fn read(&mut self, path: &Path, stamp: Stamp) -> Ruled<Ruling> {
        let stat = || {
            hotcell_fs::stat(path)
                .filter(|it| (it.identity.inode, it.changed) == (stamp.inode, stamp.changed))
        };
        // A copy-on-write view has other files than the host, and a search never goes there.
        if !self.enforcers.may_be_private(path, &self.pass.state.search)
            && self.mask_on(path).is_none()
        {
            return self.refuse_if_hidden(Errno::ACCESS, path).map(|()| Ruling::Go);
        }
        let before = stat();
        self.judge_masks(path);
        self.refuse_if_hidden(Errno::ACCESS, path)?;
        let is_covered = self.mask_on(path).is_some() || self.pass.state.drafts.has(path);
        let is_settled = before.is_some() && stat().is_some() && !self.is_being_saved(path);
        Ok(if is_settled && !is_covered { Ruling::Go } else { Ruling::Again })
    }

    /// Whether the person may be about to write a secret into a file that is still empty.
    fn is_being_saved(&self, path: &Path) -> bool {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64;
        own_suspicion(path).is_some_and(|it| it.is_suggestive())
            && hotcell_fs::stat(path).is_some_and(|stat| {
                stat.size == 0
                    && now.abs_diff(stat.changed.0) <= 1
                    && !self.enforcers.suspects.claims.has(&stat)
            })
    }

    fn watch(&mut self, path: &Path) -> Ruled<Ruling> {
        self.judge_masks(path);
        let is_own = self.pass.state.drafts.has(path) || self.enforcers.masks.is_readable(path);
        let is_private = self.mask_on(path).is_some()
            || self.is_being_saved(path)
            || matches!(self.classifier().of(path, false), Class::Private);
        if is_private && !is_own { Err(Errno::ACCESS.into()) } else { Ok(Ruling::Go) }
    }

    /// Whether work may do as it likes with `path`, so that the gate can make its call.
    fn is_free(&mut self, path: &Path, is_symlink: bool, errno: Errno) -> Ruled<bool> {
        self.judge_masks(path);
        self.refuse_if_hidden(errno, path)?;
        if is_symlink && self.enforcers.masks.leads_to_one(path, &self.pass.state.search) {
            return Err(self.refusal(
                Errno::BUSY,
                path,
                "leads to something private, so only the host can change it.",
            ));
        }
        match self.classifier().of(path, is_symlink) {
            Class::Staging => Err(Errno::ACCESS.into()),
            Class::Free => Ok(self.mask_on(path).is_none() && !self.pass.state.drafts.has(path)),
            _ => Ok(false),
        }
    }

    /// Whether the cell sees anything at `path`.
    fn is_there(&self, path: &Path) -> bool {
        self.pass.state.drafts.has(path)
            || hotcell_fs::stat(path).is_some_and(|it| !is_stand_in(&it))
    }

    /// Git was told that a file is gone which waits for a person's word, and now makes it anew.
    fn refuse_if_there(&self, path: &Path) -> Ruled<()> {
        if self.is_there(path) && !self.is_proposed_to_go(path) {
            Err(Errno::EXIST.into())
        } else {
            Ok(())
        }
    }

    fn is_symlink(&self, path: &Path) -> bool {
        let own = || self.pass.state.drafts.read(path).is_ok_and(|it| it.is_symlink());
        hotcell_fs::stat(path).is_some_and(|it| it.kind.is_symlink()) || own()
    }

    fn write(&mut self, path: &Path, creates: bool, is_exclusive: bool) -> Ruled<Ruling> {
        if is_exclusive {
            self.refuse_if_there(path)?;
        }
        if self.is_free(path, false, Errno::ACCESS)? || self.is_mere_reflog(path) {
            return Ok(Ruling::Go);
        }
        let is_new = is_exclusive || !self.is_there(path);
        if is_new && !creates {
            return Err(Errno::NOENT.into());
        }
        if is_new || !self.pass.state.drafts.has(path) {
            self.begin_draft(path, is_new)?;
        }
        let drafts = &mut self.pass.state.drafts;
        let draft = drafts.table.get_mut(path).ok_or(Errno::IO)?;
        draft.writers += 1;
        drafts.open.insert(path.to_owned());
        Ok(Ruling::Draft { name: draft.name.clone(), is_new })
    }

    /// Whether `path` is the reflog of a `HEAD`, to which two gits must be able to append at once.
    fn is_mere_reflog(&mut self, path: &Path) -> bool {
        let Class::Git(GitPart::Head, folder) = self.classifier().of(path, false) else {
            return false;
        };
        // A branch can be named `x/logs/HEAD`.
        is_reflog(path)
            && owners_of_ref(path).next().is_none()
            && has_head(&folder)
            && !self.pass.state.drafts.has(path)
            && self.mask_on(path).is_none()
            && self.may_go_whole(&folder)
    }

    fn begin_draft(&mut self, path: &Path, is_new: bool) -> Ruled<()> {
        let (looked, class) = (self.look(path)?, self.classifier().of(path, false));
        match class {
            Class::Free | Class::Private if looked.cleaned.is_some() => {
                return Err(self.masked(Errno::ROFS, path));
            }
            Class::Free
            | Class::Private
            | Class::Git(GitPart::Head | GitPart::Ref | GitPart::Sequencer, _) => {}
            _ => self.require_room(path, 0)?,
        }
        self.make_room_for_draft(path)?;
        if looked.host.is_none() {
            self.before_making(path, &class)?;
            self.put_back(path);
        }
        let empty = Version { form: Form::File(0o644), bytes: Vec::new() };
        self.cover(path, looked.seen().filter(|_| !is_new).unwrap_or(&empty), false)?;
        if let Some(draft) = self.pass.state.drafts.table.get_mut(path).filter(|_| is_new) {
            draft.judged = None;
        }
        Ok(())
    }

    fn remove(&mut self, path: &Path, is_rewriting: bool) -> Ruled<Ruling> {
        let stat = hotcell_fs::stat(path).ok_or(Errno::NOENT)?;
        if stat.kind.is_dir() {
            return Err(Errno::ISDIR.into());
        }
        if self.is_free(path, self.is_symlink(path), Errno::BUSY)? {
            return Ok(Ruling::Go);
        }
        if is_rewriting && matches!(self.classifier().of(path, false), Class::Protected(_)) {
            // It is about to write another version, and must not be left without either.
            self.require_room(path, 0)?;
        }
        match self.take_away(path)? {
            Outcome::Proposed if !is_rewriting => Err(Errno::PERM.into()),
            _ => Ok(Ruling::Done),
        }
    }

    pub(super) fn take_away(&mut self, path: &Path) -> Ruled<Outcome> {
        let outcome = self.submit(path, None)?;
        if outcome == Outcome::Shared {
            // A stand-in, or a socket. Another cell's file would have been judged.
            if matches!(Version::at(path), Ok(None)) {
                let _ = version::remove(path);
            }
            self.pass.state.drafts.stand_ins.remove(path);
        }
        self.uncover(path);
        Ok(outcome)
    }

    fn make_symlink(&mut self, path: &Path, link: &Version) -> Ruled<Ruling> {
        self.refuse_if_there(path)?;
        if self.is_free(path, true, Errno::ACCESS)? {
            return Ok(Ruling::Go);
        }
        self.put(path, link).map(|()| Ruling::Done)
    }

    /// Work's own `link` is about to give a file a private name. What work can read now stays readable.
    fn take_link_for_cells(&mut self, path: &Path, link: &Version) {
        self.enforcers.masks.remember(path, &link.bytes, self.pass);
        let file = &hotcell_fs::trace(&path.with_file_name("").join(link.as_path())).end;
        if self.pass.state.search.reaches(file)
            && matches!(self.classifier().of(file, false), Class::Free)
            && let Ok(Looked { host: Some(version), cleaned: None }) = self.look(file)
            && !version.bytes.is_empty()
        {
            self.enforcers.masks.remember(file, &version.bytes, self.pass);
        }
    }

    /// A whole new file takes the name `path`.
    pub(super) fn put(&mut self, path: &Path, version: &Version) -> Ruled<()> {
        self.make_room_for_draft(path)?;
        if version.is_symlink() && matches!(self.classifier().of(path, true), Class::Private) {
            self.take_link_for_cells(path, version);
        }
        // The draft of the old file must not make this one land in place.
        let old =
            self.pass.state.drafts.table.get(path).is_some_and(|it| !it.is_own && it.writers == 0);
        if old && self.mask_on(path).is_none() {
            self.uncover(path);
        }
        match self.submit(path, Some(version))? {
            Outcome::Shared => self.uncover(path),
            _ => drop(self.cover(path, version, true)?),
        }
        Ok(())
    }

    fn rename(&mut self, from: &Path, to: &Path, flags: RenameFlags) -> Ruled<Ruling> {
        if flags.contains(RenameFlags::NOREPLACE) {
            self.refuse_if_there(to)?;
        }
        if flags.contains(RenameFlags::EXCHANGE) {
            // Programs do without, as on a disk that cannot.
            let is_plain = self.moves_freely(from, to)? && self.moves_freely(to, from)?;
            return if is_plain { Ok(Ruling::Go) } else { Err(Errno::INVAL.into()) };
        }
        if from == to || self.moves_freely(from, to)? {
            return Ok(Ruling::Go);
        }
        if hotcell_fs::stat(from).is_some_and(|it| it.kind.is_dir()) {
            let anew = self.check_move(from, to)?;
            return self.move_folder((from, to), flags, &anew).map(|()| Ruling::Done);
        }
        if hotcell_fs::stat(to).is_some_and(|it| it.kind.is_dir()) {
            return Err(Errno::ISDIR.into());
        }
        let (looked, version) = (self.look(from)?, self.seen_at(from)?);
        let class = self.classifier().of(from, self.is_symlink(from));
        if looked.host.is_some()
            && !matches!(self.verdict(from, &class, &looked, None)?, Verdict::Lands)
        {
            let why = "is protected and git has no copy of it, or it confines the cell, so it cannot \
                       be moved. Copy it instead; removing it makes a proposal.";
            return Err(self.refusal(Errno::PERM, from, why));
        }
        self.put(to, &version)?;
        self.take_away(from).map(|_| Ruling::Done)
    }

    /// The version that the cell has at `path`.
    pub(super) fn seen_at(&mut self, path: &Path) -> Ruled<Version> {
        match self.pass.state.drafts.read(path) {
            Ok(own) => Ok(own),
            Err(_) => Ok(self.look(path)?.seen().cloned().ok_or(Errno::PERM)?),
        }
    }

    /// Whether the gate can make this rename itself.
    pub fn moves_freely(&mut self, from: &Path, to: &Path) -> Ruled<bool> {
        let stat = hotcell_fs::stat(from).ok_or(Errno::NOENT)?;
        if stat.kind.is_dir() {
            return Ok(self.check_move(from, to)?.is_empty()
                && hotcell_fs::beneath(&self.ledger.waiting, from).next().is_none()
                && hotcell_fs::beneath(&self.pass.state.drafts.table, from).next().is_none());
        }
        let is_symlink = self.is_symlink(from);
        let is_source_free = self.is_free(from, is_symlink, Errno::BUSY)?;
        Ok(self.is_free(to, is_symlink || self.is_symlink(to), Errno::BUSY)? && is_source_free)
    }

    pub fn make_folder(&self, path: &Path) -> Ruled<Ruling> {
        // Once the folder is there, those files pass for the person's own hooks.
        let top = path.parent().filter(|_| path.ends_with(".git"));
        if top.is_some_and(|top| self.has_hooks_in_waiting(top)) {
            return Err(self.refusal_of_repository(path, "hooks"));
        }
        let why = "cannot be a folder, because the host reads a file of that name.";
        match self.classifier().must_be_a_file(path) {
            true => Err(self.refusal(Errno::PERM, path, why)),
            false => Ok(Ruling::Go),
        }
    }

    fn share(&mut self, path: &Path) -> Ruled<Ruling> {
        match self.is_free(path, false, Errno::ACCESS)? {
            true => Ok(Ruling::Go),
            false => Err(Errno::PERM.into()),
        }
    }
}
