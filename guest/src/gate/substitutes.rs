//! Covers without mounts, for a container.
//!
//! Its hands cannot mount, so the gate sees every open and every `stat` there, and gives work a
//! file from the folder of drafts in the place of one that is covered.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bincode::{Decode, Encode};
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Cover, Shields};
use rustix::fs::{self, AtFlags, Mode, OFlags, Timespec, Timestamps, UTIME_NOW};
use rustix::io::{Errno, Result};

use super::caller::Named;
use super::find::Handle;
use super::{Answer, Call, DONE};
use crate::sys;

const COVER_PREFIX: &str = "cover-";

#[derive(Clone, Encode, Decode)]
pub enum Substitute {
    /// Nothing opens, at the path or beneath it.
    Closed,
    /// The file of this name in the folder of drafts.
    File(String),
}

impl Substitute {
    /// Whether it is a file that work may not change, which a draft is not.
    pub fn is_mask(&self) -> bool {
        matches!(self, Self::File(name) if name.starts_with(COVER_PREFIX))
    }
}

/// The covers of a container, as PID 1 keeps them.
#[derive(Default)]
pub struct Substitutes {
    standing: BTreeMap<WirePath, (Cover, Substitute)>,
    made: u64,
}

impl Substitutes {
    pub fn apply(&mut self, shields: &Shields, drafts: &OwnedFd) -> io::Result<()> {
        let mut fallen: Vec<_> =
            shields.lift.iter().filter_map(|it| self.standing.remove(it)).collect();
        for shield in shields.raise.iter().filter(|shield| shield.cover.is_mask()) {
            if self.standing.get(&shield.path).is_none_or(|(cover, _)| *cover != shield.cover) {
                let new = (shield.cover.clone(), self.make(&shield.cover, drafts)?);
                fallen.extend(self.standing.insert(shield.path.clone(), new));
            }
        }
        for (_, substitute) in fallen {
            match substitute {
                Substitute::File(name) if name.starts_with(COVER_PREFIX) => {
                    let _ = fs::unlinkat(drafts, name, AtFlags::empty());
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn all(&self) -> Vec<(WirePath, Substitute)> {
        self.standing.iter().map(|(path, (_, it))| (path.clone(), it.clone())).collect()
    }

    /// The name of the file that stands for `path`.
    pub fn file_for(&self, path: &Path) -> Option<&str> {
        match self.standing.get(&WirePath::new(path))? {
            (_, Substitute::File(name)) => Some(name),
            (_, Substitute::Closed) => None,
        }
    }

    fn make(&mut self, cover: &Cover, drafts: &OwnedFd) -> io::Result<Substitute> {
        self.made += 1;
        let name = format!("{COVER_PREFIX}{}", self.made);
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let create = || fs::openat(drafts, &name, flags, Mode::empty()).map(File::from);
        match cover {
            Cover::Hide | Cover::Pin => return Ok(Substitute::Closed),
            Cover::Draft(name) => return Ok(Substitute::File(name.clone())),
            &Cover::Decoy { size, mtime, executable } => {
                hotcell_fs::make_decoy(&create()?, size, mtime, executable)?;
            }
            Cover::Notice(it) => {
                let file = create()?;
                hotcell_fs::make_readable_decoy(
                    &file,
                    &it.bytes(),
                    it.size(),
                    it.mtime,
                    it.executable,
                )?;
            }
            Cover::StandIn { content, executable } => {
                let mut file = create()?;
                file.write_all(content)?;
                fs::fchmod(file, Mode::from_raw_mode(if *executable { 0o755 } else { 0o644 }))?;
            }
        }
        Ok(Substitute::File(name))
    }
}

impl Call<'_> {
    /// What takes the place of the file at `path`, if anything does.
    pub(super) fn substitute_for(&self, path: &Path) -> Result<Option<Handle>> {
        let Some((line, substitute)) = self.gate.line.as_ref().zip(self.view.substitute(path))
        else {
            return Ok(None);
        };
        let Substitute::File(name) = substitute else {
            self.tell_of_refusal(path);
            return Err(Errno::ACCESS);
        };
        match hotcell_fs::open_name(&line.drafts, name.as_ref(), OFlags::PATH) {
            // It is being lifted. If the file beneath is private, the brain is asked about that.
            Err(Errno::NOENT) => Ok(None),
            opened => Ok(Some(Handle { is_cover: true, ..Handle::of(opened?)? })),
        }
    }

    /// For the calls of the `stat` family, of which only `statx` has a mask. No safety rests on
    /// them, so the kernel makes all but those that meet a substitute.
    pub(super) fn examine(
        &self,
        what: (u64, Option<u64>, u64),
        result: u64,
        mask: Option<u32>,
    ) -> Result<Answer> {
        let Some(file) = self.substitute_at(what) else { return Ok(Answer::Proceeds) };
        let bytes = sys::stat_as_bytes(file.fd.as_fd(), mask).map_err(super::errno)?;
        self.caller.write(result, &bytes).map(|()| DONE)
    }

    /// A stand-in that got another time would pass for an empty file of the person's.
    pub(super) fn set_times(&self, what: (u64, Option<u64>, u64), times: u64) -> Result<Answer> {
        let Some(file) = self.substitute_at(what) else { return Ok(Answer::Proceeds) };
        let mut words = [0, UTIME_NOW, 0, UTIME_NOW].map(i64::to_ne_bytes);
        if times != 0 {
            self.caller.read(times, words.as_flattened_mut())?;
        }
        let [last_access, last_modification] = [0, 2].map(|at| Timespec {
            tv_sec: i64::from_ne_bytes(words[at]),
            tv_nsec: i64::from_ne_bytes(words[at + 1]),
        });
        let times = Timestamps { last_access, last_modification };
        fs::utimensat(&self.gate.own_files, file.number(), &times, AtFlags::empty()).map(|()| DONE)
    }

    pub(super) fn read_link(
        &self,
        (folder, path): (u64, u64),
        room: u64,
        size: u64,
    ) -> Result<Answer> {
        let flags = libc::AT_SYMLINK_NOFOLLOW as u64;
        let Some(file) = self.substitute_at((folder, Some(path), flags)) else {
            return Ok(Answer::Proceeds);
        };
        if !file.kind().is_symlink() || size as i32 <= 0 {
            return Err(Errno::INVAL);
        }
        let target = fs::readlinkat(&file.fd, "", Vec::new())?.into_bytes();
        let target = &target[..target.len().min(size as u32 as usize)];
        self.caller.write(room, target).map(|()| Answer::Returns(target.len() as i64))
    }

    /// A call names its file by a descriptor, the address of a path, and flags.
    fn substitute_at(&self, (folder, address, flags): (u64, Option<u64>, u64)) -> Option<Handle> {
        if !self.view.has_substitute_files() {
            return None;
        }
        let path = address.map_or(Some(Vec::new()), |address| self.caller.text(address).ok())?;
        if path.is_empty() {
            let (path, _) = self.descriptor(folder).ok()?;
            let is_file = matches!(self.view.substitute(&path), Some(Substitute::File(_)));
            return is_file.then(|| self.substitute_for(&path).ok().flatten())?;
        }
        let name = Path::new(std::ffi::OsStr::from_bytes(&path)).file_name()?;
        if !self.view.may_have_substitute(name) {
            return None;
        }
        let start = (!path.starts_with(b"/")).then(|| self.caller.descriptor(folder as i32));
        let named = Named { start: start.transpose().ok()?, path };
        let spot = self.spot(&named).ok()?;
        let is_file = matches!(self.view.substitute(&spot.path), Some(Substitute::File(_)));
        let follows = flags as i32 & libc::AT_SYMLINK_NOFOLLOW == 0;
        let found = is_file.then(|| self.look(spot, follows).ok())??;
        found.existing().ok().map(|(_, file)| file)
    }
}
