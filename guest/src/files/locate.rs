//! Finds where a path leads, one name at a time.
//!
//! The kernel would follow /proc's links into the worker's own descriptors,
//! which no command can reach. Walking by hand refuses those, yields the real
//! path for messages, and leaves a handle on the folder that later renames
//! cannot redirect.

use std::collections::{HashSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::OnceLock;

use hotcell_fs::{Identity, MOST_LINKS, Stat, open_name};
use rustix::fs::{
    CWD, FileType, OFlags, PROC_SUPER_MAGIC, StatVfsMountFlags, fstat, fstatfs, fstatvfs,
    readlinkat,
};
use rustix::io::Errno;

use super::cause::{Cause, Failure};

/// As in the kernel.
const MAX_PATH: usize = 4096;

/// The notices that stood in the place of private files when this worker was forked.
static NOTICES: OnceLock<HashSet<Identity>> = OnceLock::new();

/// Has this process refuse the `notices`, which a model would take for the files themselves.
pub fn refuse(notices: HashSet<Identity>) {
    NOTICES.get_or_init(|| notices);
}

/// What a path may end in, besides a regular file or nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    File,
    /// A folder, which is then `.` in itself.
    Tree,
    /// A folder, or a symlink, which is then not followed.
    Name,
}

/// A name in a folder. It need not exist.
pub struct Place {
    /// Absolute, with symlinks resolved.
    pub path: PathBuf,
    /// The deepest folder of `path` that exists.
    pub folder: Rc<OwnedFd>,
    /// The folders between `folder` and `name`.
    pub missing: Vec<OsString>,
    pub name: OsString,
}

pub fn locate(path: &Path, goal: Goal) -> Result<Place, Failure> {
    locate_without(path, goal, &|_| false)
}

/// As if the real paths that are `gone` did not exist.
pub fn locate_without(
    path: &Path,
    goal: Goal,
    gone: &dyn Fn(&Path) -> bool,
) -> Result<Place, Failure> {
    let mut walk = Walk { real: PathBuf::from("/"), ahead: VecDeque::new() };
    walk.prepend(path.as_os_str().as_bytes());
    if path.as_os_str().len() >= MAX_PATH {
        return Err((path.components().take(8).collect(), Errno::NAMETOOLONG.into()));
    }
    walk.run(goal, gone).map_err(|cause| (walk.whole(), cause))
}

struct Walk {
    real: PathBuf,
    ahead: VecDeque<OsString>,
}

impl Walk {
    fn prepend(&mut self, path: &[u8]) {
        if path.ends_with(b"/") {
            self.ahead.push_front(".".into());
        }
        for name in path.rsplit(|&byte| byte == b'/').filter(|name| !name.is_empty()) {
            self.ahead.push_front(OsStr::from_bytes(name).to_owned());
        }
    }

    fn whole(&self) -> PathBuf {
        let mut path = self.real.clone();
        path.extend(self.ahead.iter().filter(|name| *name != "."));
        path
    }

    fn run(&mut self, goal: Goal, gone: &dyn Fn(&Path) -> bool) -> Result<Place, Cause> {
        let mut folder = handle(CWD, "/".as_ref())?;
        let mut links = 0;
        while let Some(name) = self.ahead.pop_front() {
            if name == ".." {
                self.real.pop();
            } else if name != "." {
                self.real.push(&name);
            }
            let node = match handle(&folder, &name) {
                Err(Errno::NOENT) => return self.absent(folder, name),
                _ if gone(&self.real) => return self.absent(folder, name),
                node => node?,
            };
            let itself = goal == Goal::Name && self.ahead.is_empty() && name != "." && name != "..";
            match file_type(&node)? {
                FileType::Symlink if on_proc(&node)? => return Err(Cause::Proc),
                FileType::Symlink | FileType::Directory if itself => {
                    return Ok(self.place(folder, name));
                }
                FileType::Symlink if links == MOST_LINKS => return Err(Errno::LOOP.into()),
                FileType::Symlink => {
                    links += 1;
                    let target = readlinkat(&node, "", Vec::new())?;
                    self.real.pop();
                    self.prepend(target.as_bytes());
                    if target.as_bytes().starts_with(b"/") {
                        self.real = PathBuf::from("/");
                        folder = handle(CWD, "/".as_ref())?;
                    }
                }
                FileType::Directory if is_own_process(&node, &name)? => return Err(Cause::Proc),
                FileType::Directory => folder = node,
                _ if !self.ahead.is_empty() => return Err(Errno::NOTDIR.into()),
                _ => {
                    // Judged before it is opened, because opening a device or a FIFO has effects.
                    require_file(&node)?;
                    return Ok(self.place(folder, name));
                }
            }
        }
        match goal {
            Goal::Tree => Ok(self.place(folder, ".".into())),
            _ => Err(Cause::NotAFile("a folder")),
        }
    }

    fn place(&self, folder: OwnedFd, name: OsString) -> Place {
        Place { path: self.whole(), folder: Rc::new(folder), missing: Vec::new(), name }
    }

    /// `first` is not in `folder`.
    fn absent(&self, folder: OwnedFd, first: OsString) -> Result<Place, Cause> {
        let names_a_folder = self.ahead.back().is_some_and(|name| name == ".");
        if names_a_folder || self.ahead.iter().any(|name| name == "..") {
            return Err(Errno::NOENT.into());
        }
        let mut missing = vec![first];
        missing.extend(self.ahead.iter().filter(|name| *name != ".").cloned());
        let name = missing.pop().unwrap_or_default();
        Ok(Place { missing, ..self.place(folder, name) })
    }
}

impl Place {
    /// Opens the regular file that is here.
    pub fn open(&self, access: OFlags) -> Result<File, Cause> {
        if !self.missing.is_empty() {
            return Err(Errno::NOENT.into());
        }
        open_file(&self.folder, &self.name, access)
    }

    pub fn is_folder(&self) -> bool {
        self.name == "."
    }
}

/// Opens a name that was seen to be a regular file. Something else may have taken it since.
pub fn open_file(folder: impl AsFd, name: &OsStr, access: OFlags) -> Result<File, Cause> {
    let file = open_name(folder, name, access)?;
    require_file(&file)?;
    Ok(file.into())
}

/// Opens a folder to read its names.
pub fn open_folder(parent: impl AsFd, name: &OsStr) -> Result<OwnedFd, Cause> {
    let folder = open_name(parent, name, OFlags::RDONLY | OFlags::DIRECTORY)?;
    if is_own_process(&folder, name)? { Err(Cause::Proc) } else { Ok(folder) }
}

/// A handle on `name` itself, even if it is a symlink.
pub fn handle(folder: impl AsFd, name: &OsStr) -> Result<OwnedFd, Errno> {
    open_name(folder, name, OFlags::PATH)
}

fn file_type(node: &OwnedFd) -> Result<FileType, Errno> {
    Ok(FileType::from_raw_mode(fstat(node)?.st_mode))
}

fn require_file(node: &OwnedFd) -> Result<(), Cause> {
    let Stat { kind, identity, .. } = Stat::of(node)?;
    Err(match kind {
        _ if NOTICES.get().is_some_and(|all| all.contains(&identity)) => Errno::ACCESS.into(),
        FileType::RegularFile => return Ok(()),
        FileType::Directory => Cause::NotAFile("a folder"),
        FileType::Fifo => Cause::NotAFile("a FIFO"),
        FileType::Socket => Cause::NotAFile("a socket"),
        // This is how a closed file is masked, and a command gets the same error.
        _ if fstatvfs(node)?.f_flag.contains(StatVfsMountFlags::NODEV) => Errno::ACCESS.into(),
        _ => Cause::NotAFile("a device"),
    })
}

fn on_proc(node: &OwnedFd) -> Result<bool, Errno> {
    Ok(fstatfs(node)?.f_type == PROC_SUPER_MAGIC)
}

/// Whether `folder` is the /proc entry of one of our threads.
fn is_own_process(folder: &OwnedFd, name: &OsStr) -> Result<bool, Errno> {
    Ok(name.as_bytes().iter().all(u8::is_ascii_digit)
        && on_proc(folder)?
        && Path::new("/proc/self/task").join(name).exists())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_own_proc_entry_is_refused_under_each_of_its_names() {
        let thread = rustix::thread::gettid().as_raw_nonzero();
        for name in [std::process::id().to_string(), thread.to_string(), "self".to_owned()] {
            let found = locate(&Path::new("/proc").join(name).join("status"), Goal::File);
            assert_eq!(found.err().map(|(_, cause)| cause), Some(Cause::Proc));
        }
        let parent = std::os::unix::process::parent_id();
        assert!(locate(format!("/proc/{parent}/status").as_ref(), Goal::File).is_ok());
    }
}
