//! The operations of a client that works on whole files and names by itself, as Codex does.

use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use hotcell_fs::handle_path;
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{About, FileReply, MAX_NAMES, MAX_WHOLE_FILE, Name};
use rustix::fs::{AtFlags, Mode, OFlags, mkdirat, unlinkat};
use rustix::io::Errno;

use super::cause::{Cause, Failure};
use super::locate::{Goal, Place, handle, locate, open_folder};
use super::{at, read};

pub fn bytes(path: &Path) -> Result<FileReply, Failure> {
    at(path, Goal::File, |place| {
        read::whole(&place.open(OFlags::RDONLY)?, MAX_WHOLE_FILE).map(FileReply::Bytes)
    })
}

/// It gives no content, so the kernel may follow the path as it does for a command.
pub fn examine(path: &Path) -> Result<FileReply, Failure> {
    let milliseconds = |time: io::Result<SystemTime>| {
        let since = time.ok().and_then(|it| it.duration_since(SystemTime::UNIX_EPOCH).ok());
        since.unwrap_or_default().as_millis() as u64
    };
    let look = || {
        let (is_symlink, about) = (path.symlink_metadata()?.is_symlink(), path.metadata()?);
        io::Result::Ok(FileReply::Examined(About {
            real: WirePath::new(path.canonicalize()?),
            is_folder: about.is_dir(),
            is_file: about.is_file(),
            is_symlink,
            size: about.len(),
            created_ms: milliseconds(about.created()),
            modified_ms: milliseconds(about.modified()),
        }))
    };
    look().map_err(|cause| (path.to_owned(), cause.into()))
}

pub fn names(path: &Path) -> Result<FileReply, Failure> {
    at(path, Goal::Tree, |place| {
        let folder = open_folder(existing(place)?, &place.name)?;
        let mut names = Vec::new();
        for entry in rustix::fs::Dir::new(folder)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name == "." || name == ".." {
                continue;
            }
            if names.len() == MAX_NAMES {
                return Err(Cause::Unfit(format!("it has over {MAX_NAMES} names")));
            }
            let path = place.path.join(name);
            let about = path.metadata();
            names.push(Name {
                name: WirePath::new(name),
                is_folder: about.as_ref().is_ok_and(Metadata::is_dir),
                is_file: about.as_ref().is_ok_and(Metadata::is_file),
                is_symlink: path.is_symlink(),
            });
        }
        names.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(FileReply::Names(names))
    })
}

pub fn make_folder(path: &Path, with_parents: bool) -> Result<FileReply, Failure> {
    at(path, Goal::Tree, |place| {
        match (with_parents, place.is_folder()) {
            (true, true) => return Ok(written(&place.path)),
            (false, _) => _ = existing(place)?,
            (true, false) => {}
        }
        let mut folder = place.folder.try_clone()?;
        for name in place.missing.iter().chain([&place.name]) {
            mkdirat(&folder, name, Mode::from_raw_mode(0o777))?;
            folder = handle(&folder, name)?;
        }
        Ok(written(&place.path))
    })
}

pub fn remove(path: &Path, with_content: bool) -> Result<FileReply, Failure> {
    let place = locate(path, Goal::Name)?;
    let remove = || {
        let folder = existing(&place)?;
        match unlinkat(folder, &place.name, AtFlags::empty()) {
            Err(Errno::ISDIR) if with_content => {
                Ok(fs::remove_dir_all(PathBuf::from(handle_path(folder)).join(&place.name))?)
            }
            Err(Errno::ISDIR) => Ok(unlinkat(folder, &place.name, AtFlags::REMOVEDIR)?),
            removed => Ok(removed?),
        }
    };
    remove().map(|()| FileReply::Removed).map_err(|cause| (place.path.clone(), cause))
}

/// The folder that `place` is in.
fn existing(place: &Place) -> Result<&OwnedFd, Cause> {
    if place.missing.is_empty() { Ok(&place.folder) } else { Err(Errno::NOENT.into()) }
}

fn written(path: &Path) -> FileReply {
    FileReply::Written(WirePath::new(path))
}
