//! One version of a guarded file, and how it is read from the host and written there.
//!
//! Work can change every folder on the way, so nothing here follows a symlink.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use hotcell_fs::Stat;
use hotcell_text::hex;
use rustix::fs::{AtFlags, Mode, OFlags};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::quarantine::tree::{self, Spot};
use crate::quarantine::{new_id, staging_name};

/// A guarded file that is larger can be neither changed nor moved in a cell.
pub const LARGEST: u64 = 64 << 20;

/// An empty file that was last changed at this second is a stand-in. So any later hotcell knows
/// one, and it stops being one when the person saves it.
const STAND_IN_TIME: u32 = 86_400;

/// What a version is, beside its bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    /// A regular file with these permission bits.
    File(u32),
    /// A symlink, whose bytes are its target.
    Symlink,
}

/// The content of a file or a symlink.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Version {
    /// Whether it is a file or a symlink.
    pub form: Form,
    /// The file's bytes, or the symlink's target.
    pub bytes: Vec<u8>,
}

impl Version {
    /// Whether it is a file that its owner may run.
    pub fn is_executable(&self) -> bool {
        matches!(self.form, Form::File(mode) if mode & 0o100 != 0)
    }

    /// Whether it is a symlink.
    pub fn is_symlink(&self) -> bool {
        self.form == Form::Symlink
    }

    /// Whether git would take the two for the same.
    pub fn is_like(&self, other: &Self) -> bool {
        self.kind() == other.kind() && self.bytes == other.bytes
    }

    /// It is the same for versions that are alike.
    pub(crate) fn digest(&self) -> String {
        hex(&Sha256::new_with_prefix([self.kind()]).chain_update(&self.bytes).finalize())
    }

    pub(crate) fn with_bytes(&self, bytes: Vec<u8>) -> Self {
        Self { form: self.form, bytes }
    }

    /// The bytes as a path, as a symlink has them.
    pub(crate) fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.bytes))
    }

    fn kind(&self) -> u8 {
        u8::from(self.is_executable()) + 2 * u8::from(self.is_symlink())
    }

    /// What is at `path`. A stand-in counts as nothing, and so does a socket or a FIFO.
    pub(crate) fn at(path: &Path) -> io::Result<Option<Self>> {
        if hotcell_fs::stat(path).is_some_and(|stat| is_stand_in(&stat)) {
            Ok(None)
        } else {
            Self::of(path)
        }
    }

    /// As [`Self::at`], where no stand-in can be.
    pub(crate) fn of(path: &Path) -> io::Result<Option<Self>> {
        let Some(stat) = hotcell_fs::stat(path) else { return Ok(None) };
        Ok(if stat.kind.is_symlink() {
            let target = tree::at(path, |spot| {
                Ok(rustix::fs::readlinkat(spot.folder, spot.name, Vec::new())?)
            })?;
            Some(Self { form: Form::Symlink, bytes: target.into_bytes() })
        } else if stat.kind.is_file() {
            let bytes = hotcell_fs::read(path, LARGEST)?;
            Some(Self { form: Form::File(stat.mode & 0o777), bytes })
        } else if stat.kind.is_dir() {
            return Err(io::ErrorKind::IsADirectory.into());
        } else {
            None
        })
    }

    /// Puts it at `path` in one step, as a new file that no other name or descriptor reaches.
    pub(crate) fn replace(&self, path: &Path) -> io::Result<()> {
        let staged = staging_name(&new_id().map_err(io::Error::other)?);
        tree::at(path, |spot| {
            let staged = Spot { name: staged.as_ref(), ..spot };
            let made = match self.form {
                Form::File(mode) => staged.create(mode).and_then(|file| {
                    give_to_owner_of_folder(&file, spot);
                    file.write_all_at(&self.bytes, 0)
                }),
                Form::Symlink => {
                    let target = std::ffi::OsString::from_vec(self.bytes.clone());
                    Ok(rustix::fs::symlinkat(target, staged.folder, staged.name)?)
                }
            };
            made.and_then(|()| staged.rename_over(spot)).inspect_err(|_| drop(staged.remove()))
        })
    }

    /// Writes it into the file at `path` where there is one. The kernel drops the mounts on a
    /// file that is replaced, and a cell's mask or draft is such a mount.
    pub(crate) fn overwrite(&self, path: &Path) -> io::Result<()> {
        let (Form::File(mode), Some(old)) =
            (self.form, hotcell_fs::stat(path).filter(|stat| stat.kind.is_file()))
        else {
            return self.replace(path);
        };
        let handle = hotcell_fs::open(path, OFlags::PATH)?;
        if Stat::of(&handle)?.identity != old.identity {
            return Err(io::ErrorKind::ResourceBusy.into());
        }
        // Only its owner can, and another user may have left it open to us.
        let _ = hotcell_fs::set_mode(&handle, old.mode | 0o200);
        let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file =
            File::from(rustix::fs::open(hotcell_fs::handle_path(&handle), flags, Mode::empty())?);
        file.write_all_at(&self.bytes, 0)?;
        file.set_len(self.bytes.len() as u64)?;
        if is_stand_in(&old) {
            file.set_modified(SystemTime::now())?;
        }
        match hotcell_fs::set_mode(&handle, mode) {
            Err(_) if old.mode & 0o100 == mode & 0o100 => Ok(()),
            changed => changed,
        }
    }
}

/// Whether both are nothing, or are alike.
pub fn are_alike(one: Option<&Version>, other: Option<&Version>) -> bool {
    one.zip(other).map_or(one.is_none() && other.is_none(), |(one, other)| one.is_like(other))
}

/// Whether it is the empty file that holds the place of a cell's own version.
pub fn is_stand_in(stat: &Stat) -> bool {
    stat.kind.is_file() && stat.size == 0 && stat.modified == (STAND_IN_TIME.into(), 0)
}

/// Fails if something is at `path`. At no moment does it look like an empty file of the person's.
pub fn make_stand_in(path: &Path) -> io::Result<()> {
    let staged = staging_name(&new_id().map_err(io::Error::other)?);
    tree::at(path, |spot| {
        let staged = Spot { name: staged.as_ref(), ..spot };
        let file = staged.create(0o644)?;
        give_to_owner_of_folder(&file, spot);
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(STAND_IN_TIME.into());
        let made = file.set_modified(time).and_then(|()| staged.rename(spot));
        made.inspect_err(|_| drop(staged.remove()))
    })
}

/// Leaves anything else at `path` alone.
pub fn remove_stand_in(path: &Path) {
    if hotcell_fs::stat(path).is_some_and(|stat| is_stand_in(&stat)) {
        let _ = remove(path);
    }
}

/// `folder` is about to be no git folder, so no other may go on taking its settings from there.
pub fn unlink_work_trees(folder: &Path) -> io::Result<()> {
    let pointers = hotcell_git::layout::linked_to(folder).map(|linked| linked.join("commondir"));
    let mut pointers = pointers.filter(|it| !folder.ends_with(".git") && hotcell_fs::exists(it));
    pointers.try_for_each(|pointer| remove(&pointer))
}

/// Even the stand-in of a `HEAD` has made a git folder of its own.
pub fn remove(path: &Path) -> io::Result<()> {
    path.parent().filter(|_| path.ends_with("HEAD")).map_or(Ok(()), unlink_work_trees)?;
    tree::at(path, |spot| Ok(rustix::fs::unlinkat(spot.folder, spot.name, AtFlags::empty())?))
}

/// Root's container may run as the user who owns the workspace.
fn give_to_owner_of_folder(file: &File, spot: Spot<'_>) {
    if rustix::process::geteuid().is_root()
        && let Ok(folder) = Stat::of(spot.folder)
        && folder.owner != 0
    {
        let _ = std::os::unix::fs::fchown(file, Some(folder.owner), Some(folder.group));
    }
}
