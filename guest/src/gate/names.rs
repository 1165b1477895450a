//! Makes, moves and removes names for the caller.
//!
//! Only a regular file can appear in a host's tree without the lock on names. So while a gate holds
//! that lock, nothing becomes a folder or a symlink between the brain's ruling and the call.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use hotcell_protocol::WirePath;
use hotcell_protocol::message::{PathAccess, Question, Ruling};
use rustix::fs::{self, Access, AtFlags, CWD, FileType, Mode, OFlags, RenameFlags};
use rustix::io::{Errno, Result};

use super::caller::Named;
use super::find::{Handle, Spot, claim_on};
use super::interests::Interest;
use super::{Answer, Call, DONE, errno};

impl Call<'_> {
    pub(super) fn remove(&mut self, named: &Named, flags: u64) -> Result<Answer> {
        match flags as i32 {
            0 => {}
            libc::AT_REMOVEDIR => return self.remove_folder(named),
            _ => return Err(Errno::INVAL),
        }
        self.remove_file(named).or_else(|cause| self.remove_in_vain(named, cause))
    }

    fn remove_file(&mut self, named: &Named) -> Result<Answer> {
        let spot = self.spot(named)?;
        self.fence_allows_removal(&spot)?;
        let interest = self.view.interest(&spot.path);
        let is_asked =
            (interest.is_guarded || interest.is_way) && !spot.has_slash && spot.is_plain();
        let mut change = self.will_remove(&spot, is_asked);
        let _names = self.lock_names(is_asked, &[&spot])?;
        if is_asked {
            // Git tries to remove many a file that is not there.
            fs::statat(&spot.folder, &spot.name, AtFlags::SYMLINK_NOFOLLOW)?;
            self.may_change_names(&spot)?;
            let is_rewriting = self.caller.file("comm")? == "git\n" || self.is_by_archiver();
            if self.ask(Question::Remove { path: WirePath::new(&spot.path), is_rewriting })?
                == Ruling::Done
            {
                change.was_made_by_brain();
                return Ok(DONE);
            }
        }
        change.make(|| fs::unlinkat(&spot.folder, spot.spelled(), AtFlags::empty())).map(|()| DONE)
    }

    /// Only the journal and a fence care, since the folder is empty.
    fn remove_folder(&self, named: &Named) -> Result<Answer> {
        let spot = match self.spot(named) {
            Ok(spot) if spot.is_plain() => spot,
            found if self.is_fenced() => found?,
            _ => return Ok(Answer::Proceeds),
        };
        self.fence_allows_removal(&spot)?;
        let remove = || fs::unlinkat(&spot.folder, spot.spelled(), AtFlags::REMOVEDIR);
        self.will_remove_folder(&spot).make(remove).map(|()| DONE)
    }

    pub(super) fn make_folder(&mut self, named: &Named, mode: u64) -> Result<Answer> {
        let spot = self.spot(named)?;
        self.fence_allows_new(&spot)?;
        let interest = self.view.interest(&spot.path);
        self.refuse_stray_work_tree(&spot.path, true)?;
        let mut change = self.will_make_folder(&spot);
        let _names = self.lock_names(interest.is_hosts, &[])?;
        let is_there = || fs::statat(&spot.folder, &spot.name, AtFlags::SYMLINK_NOFOLLOW).is_ok();
        if interest.is_guarded && !is_there() {
            self.ask(Question::Folder(WirePath::new(&spot.path)))?;
        }
        let mut mode = Mode::from_raw_mode(mode as u32);
        if interest.is_guarded && self.holds_settings(&spot.path) {
            mode.remove(Mode::WOTH);
        }
        change.make(|| self.with_umask(|| fs::mkdirat(&spot.folder, spot.spelled(), mode)))?;
        self.made_folder(&spot.path);
        Ok(DONE)
    }

    pub(super) fn make_node(&mut self, named: &Named, mode: u64, device: u64) -> Result<Answer> {
        let spot = self.spot(named)?;
        self.fence_allows_new(&spot)?;
        let is_asked = self.view.interest(&spot.path).is_guarded && spot.is_plain();
        let mut change = self.will_make(&spot);
        let _names = self.lock_names(is_asked, &[&spot])?;
        if is_asked {
            self.ask(Question::Share(WirePath::new(&spot.path)))?;
        }
        let kind = match mode as u32 & libc::S_IFMT {
            0 => FileType::RegularFile,
            bits => FileType::from_raw_mode(bits),
        };
        let (mode, device) = (Mode::from_raw_mode(mode as u32), u64::from(device as u32));
        let make = || fs::mknodat(&spot.folder, spot.spelled(), kind, mode, device);
        change.make(|| self.with_umask(make)).map(|()| DONE)
    }

    pub(super) fn make_symlink(&mut self, target: u64, named: &Named) -> Result<Answer> {
        let (target, spot) = (self.caller.text(target)?, self.spot(named)?);
        self.fence_allows_new(&spot)?;
        let mut change = self.will_make(&spot);
        let _names = self.lock_names(self.view.interest(&spot.path).is_hosts, &[&spot])?;
        if self.is_symlink_made_for_us(&target, &spot)? {
            change.was_made_by_brain();
            return Ok(DONE);
        }
        change.make(|| fs::symlinkat(&target[..], &spot.folder, spot.spelled()))?;
        self.wrote(&spot.path);
        Ok(DONE)
    }

    fn is_symlink_made_for_us(&mut self, target: &[u8], spot: &Spot) -> Result<bool> {
        if target.is_empty()
            || spot.has_slash
            || !spot.is_plain()
            || !self.symlink_matters(&spot.path)
        {
            return Ok(false);
        }
        self.may_change_names(spot)?;
        let (path, target) = (WirePath::new(&spot.path), WirePath::new(OsStr::from_bytes(target)));
        Ok(self.ask(Question::Symlink { path, target })? == Ruling::Done)
    }

    /// Package managers make thousands among the dependencies, where only repositories matter.
    fn symlink_matters(&self, path: &Path) -> bool {
        let interest = self.view.interest(path);
        let is_repository = |folder: &Path| {
            [".git", ".hg"].iter().any(|name| folder.ends_with(name))
                || fs::statat(CWD, folder.join("HEAD"), AtFlags::SYMLINK_NOFOLLOW).is_ok()
        };
        interest.is_hosts
            && (!interest.is_bulk
                || interest.is_guarded
                || interest.is_way
                || path.ancestors().skip(1).take(interest.depth).any(is_repository))
    }

    pub(super) fn link(&mut self, from: &Named, to: &Named, flags: u64) -> Result<Answer> {
        const FOLLOW: u64 = libc::AT_SYMLINK_FOLLOW as u64;
        const NOFOLLOW: u64 = libc::AT_SYMLINK_NOFOLLOW as u64;
        if flags & NOFOLLOW != 0 {
            return Err(Errno::INVAL);
        }
        let flags = if flags & FOLLOW == 0 { flags | NOFOLLOW } else { flags & !FOLLOW };
        self.until_settled(|call| {
            let (path, file) = call.target(from, flags)?;
            call.try_to_link(&path, &file, call.spot(to)?)
        })
    }

    fn try_to_link(&mut self, path: &Path, file: &Handle, to: Spot) -> Result<Option<Answer>> {
        let (source, interest) = (self.view.interest(path), self.view.interest(&to.path));
        let has_name = file.about.stx_nlink > 0;
        // The file could be written under its new name. Programs copy it instead.
        self.fence_allows_on(path, file, PathAccess::Write).map_err(|_| Errno::XDEV)?;
        self.fence_allows_new(&to)?;
        if !self.may_read(path, file, source)? {
            return Ok(None);
        }
        if interest.is_guarded && file.kind().is_file() && to.is_plain() && !to.has_slash {
            return self.copy_in_place_of_link(file, to);
        }
        let mut change = self.will_link(path, file, &to);
        let _names = match source.is_guarded && has_name {
            true => self.lock_name_of(path, file)?,
            false => self.lock_names(interest.is_hosts && !file.kind().is_file(), &[])?,
        };
        self.check_path(&to)?;
        if (source.is_guarded && has_name) || (source.is_private && !has_name) {
            self.ask(Question::Share(WirePath::new(path))).map_err(|_| Errno::XDEV)?;
        }
        if file.kind().is_symlink() {
            let target = fs::readlinkat(&file.fd, "", Vec::new())?;
            if self.is_symlink_made_for_us(target.as_bytes(), &to)? {
                change.was_made_by_brain();
                return Ok(Some(DONE));
            }
        } else if interest.is_guarded {
            self.ask(Question::Share(WirePath::new(&to.path)))?;
        }
        self.claim_on_arrival(file, interest);
        let follow = AtFlags::SYMLINK_FOLLOW;
        let own_files = &self.gate.own_files;
        change.make(|| fs::linkat(own_files, file.number(), &to.folder, to.spelled(), follow))?;
        self.wrote(&to.path);
        Ok(Some(DONE))
    }

    /// A guarded file has no second name, through which it could change unjudged.
    fn copy_in_place_of_link(&mut self, file: &Handle, to: Spot) -> Result<Option<Answer>> {
        let source =
            fs::openat(&self.gate.own_files, file.number(), OFlags::CLOEXEC, Mode::empty())?;
        let mode = Mode::from_raw_mode(u32::from(file.about.stx_mode) & 0o777);
        let Some(copy) = self.create(to, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, mode)?
        else {
            return Ok(None);
        };
        let _ = fs::fchmod(&copy, mode);
        io::copy(&mut File::from(source), &mut File::from(copy)).map_err(errno)?;
        Ok(Some(DONE))
    }

    pub(super) fn rename(&mut self, from: &Named, to: &Named, flags: u64) -> Result<Answer> {
        let flags = RenameFlags::from_bits_retain(flags as u32);
        self.until_settled(|call| call.try_to_rename(&call.spot(from)?, &call.spot(to)?, flags))
            .or_else(|cause| {
                if flags.is_empty() { self.rename_in_vain(from, to, cause) } else { Err(cause) }
            })
    }

    fn try_to_rename(
        &mut self,
        from: &Spot,
        to: &Spot,
        flags: RenameFlags,
    ) -> Result<Option<Answer>> {
        self.fence_allows_move([from, to])?;
        let is_hosts =
            [from, to].iter().all(|it| self.view.interest(&it.path).is_hosts && it.is_plain());
        let mut change = self.will_rename(from, to, flags);
        let _names = self.lock_names(is_hosts, &[from, to])?;
        if is_hosts {
            let mut ways = vec![(from, to)];
            ways.extend(flags.contains(RenameFlags::EXCHANGE).then_some((to, from)));
            let mut is_asked = false;
            for (from, to) in ways {
                let Some(matters) = self.move_matters(from, to)? else { return Ok(None) };
                is_asked |= matters;
            }
            if is_asked {
                [from, to].into_iter().try_for_each(|spot| self.may_change_names(spot))?;
                let (from, to) = (WirePath::new(&from.path), WirePath::new(&to.path));
                if self.ask(Question::Rename { from, to, flags: flags.bits() })? == Ruling::Done {
                    change.was_made_by_brain();
                    return Ok(Some(DONE));
                }
            }
        }
        let (old, new) = (from.spelled(), to.spelled());
        change.make(|| fs::renameat_with(&from.folder, old, &to.folder, new, flags))?;
        self.wrote(&to.path);
        Ok(Some(DONE))
    }

    /// Whether the brain must rule on it. `None` if `from` must be looked at again.
    fn move_matters(&mut self, from: &Spot, to: &Spot) -> Result<Option<bool>> {
        let file = Handle::of(hotcell_fs::open_name(&from.folder, &from.name, OFlags::PATH)?)?;
        let (source, target) = (self.view.interest(&from.path), self.view.interest(&to.path));
        if file.kind().is_dir() {
            return Ok(Some(true));
        }
        if from.has_slash || to.has_slash {
            return Err(Errno::NOTDIR);
        }
        let is_guarded = source.is_guarded || target.is_guarded;
        if !is_guarded && !self.may_read(&from.path, &file, source)? {
            return Ok(None);
        }
        if is_guarded {
            self.may_use(&file, Access::READ_OK)?;
        }
        self.claim_on_arrival(&file, target);
        let is_symlink = file.kind().is_symlink();
        Ok(Some(
            is_guarded
                || target.is_way
                || (is_symlink && (source.is_way || self.symlink_matters(&to.path))),
        ))
    }

    /// Work could read the file under its old name, so it is no secret under the new one.
    fn claim_on_arrival(&self, file: &Handle, interest: Interest) {
        let line = self.gate.line.as_ref();
        if let Some(line) = line.filter(|_| interest.is_suspect && !interest.is_guarded) {
            line.claim(claim_on(&file.about));
        }
    }
}
