//! Resolves a caller's path as the kernel would for that caller.
//!
//! We share its root and its rights. What differs is `/proc/self`, and in a container the
//! [substitutes](super::substitutes). So the kernel resolves only stretches that have no symlink.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use hotcell_protocol::message::{Claim, DRAFT_PREFIX, HANDS_FOLDER, Stamp};
use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::fs::{Statx, StatxAttributes, StatxFlags};
use rustix::io::{Errno, Result};

use super::Call;
use super::caller::Named;

/// All that [`claim_on`] and the usual `stat` need.
pub const ABOUT: StatxFlags = StatxFlags::BASIC_STATS.union(StatxFlags::BTIME);
const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
/// The kernel ends the path of a file that has lost its name with this.
const DELETED: &[u8] = b" (deleted)";

/// What `ps` reads of any process.
const PUBLIC: [&str; 5] = ["stat", "statm", "status", "comm", "cmdline"];

/// A name in a folder. Nothing need be there.
pub struct Spot {
    pub folder: OwnedFd,
    pub name: OsString,
    /// Whether the caller's path ended in a slash.
    pub has_slash: bool,
    /// The whole path in the cell.
    pub path: PathBuf,
}

/// Something that exists.
pub struct Handle {
    pub fd: OwnedFd,
    pub about: Statx,
    /// Whether it is a mask, a draft or the like, and not the host's file of that name.
    pub is_cover: bool,
}

/// What a path leads to.
pub enum Found {
    Nothing(Spot),
    At(Spot, Handle),
    /// A descriptor of the caller's whose file no path need lead to, with what the kernel calls it.
    Nameless(PathBuf, Handle),
}

impl Spot {
    /// The name as the caller spelled it, for calls that follow no symlink even before a slash.
    pub fn spelled(&self) -> OsString {
        let mut name = self.name.clone();
        name.push(if self.has_slash { "/" } else { "" });
        name
    }

    /// Whether it is a name that a file could have.
    pub fn is_plain(&self) -> bool {
        self.name != "." && self.name != ".."
    }
}

impl Handle {
    pub fn of(fd: OwnedFd) -> Result<Self> {
        let about = examine(&fd)?;
        Ok(Self { fd, is_cover: about.stx_attributes.contains(StatxAttributes::MOUNT_ROOT), about })
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.about.stx_mode.into())
    }

    pub fn stamp(&self) -> Stamp {
        let changed = self.about.stx_ctime;
        Stamp { inode: self.about.stx_ino, changed: (changed.tv_sec, changed.tv_nsec) }
    }

    /// Its name in the gate's `fd` folder.
    pub fn number(&self) -> String {
        self.fd.as_raw_fd().to_string()
    }
}

impl Found {
    pub fn existing(self) -> Result<(PathBuf, Handle)> {
        match self {
            Self::Nothing(_) => Err(Errno::NOENT),
            Self::At(spot, file) if spot.has_slash && !file.kind().is_dir() => Err(Errno::NOTDIR),
            Self::At(Spot { path, .. }, file) | Self::Nameless(path, file) => Ok((path, file)),
        }
    }
}

pub fn examine(file: impl AsFd) -> Result<Statx> {
    fs::statx(file, "", AtFlags::EMPTY_PATH, ABOUT)
}

pub fn claim_on(about: &Statx) -> Claim {
    let has_birth = about.stx_mask & StatxFlags::BTIME.bits() != 0;
    let born = has_birth.then_some((about.stx_btime.tv_sec, about.stx_btime.tv_nsec));
    Claim { inode: about.stx_ino, born: born.unwrap_or_default() }
}

impl Call<'_> {
    /// The last name of a path, which is not followed.
    pub(super) fn spot(&self, named: &Named) -> Result<Spot> {
        self.links.set(0);
        self.climbs.set(named.path.starts_with(b"../"));
        self.spot_from(named.start.as_ref().map_or(CWD, AsFd::as_fd), &named.path)
    }

    pub(super) fn find(&self, named: &Named, follows: bool) -> Result<Found> {
        self.look(self.spot(named)?, follows)
    }

    /// What a call with these `AT_` flags acts on.
    pub(super) fn target(&self, named: &Named, flags: u64) -> Result<(PathBuf, Handle)> {
        let flags = flags as i32;
        if flags & !(libc::AT_SYMLINK_NOFOLLOW | libc::AT_EMPTY_PATH) != 0 {
            return Err(Errno::INVAL);
        }
        match &named.start {
            Some(start) if named.path.is_empty() && flags & libc::AT_EMPTY_PATH != 0 => {
                self.unnamed(rustix::io::fcntl_dupfd_cloexec(start, 0)?)
            }
            _ => self.find(named, flags & libc::AT_SYMLINK_NOFOLLOW == 0)?.existing(),
        }
    }

    /// What the caller has open under `number`.
    pub(super) fn descriptor(&self, number: u64) -> Result<(PathBuf, Handle)> {
        let number = Some(number as i32).filter(|number| *number >= 0).ok_or(Errno::BADF)?;
        self.unnamed(self.caller.descriptor(number)?)
    }

    fn unnamed(&self, fd: OwnedFd) -> Result<(PathBuf, Handle)> {
        let (mut path, file) = (self.path_of(&fd)?, Handle::of(fd)?);
        if let Some(former) = path.as_os_str().as_bytes().strip_suffix(DELETED) {
            path = OsStr::from_bytes(former).into();
        }
        let is_draft = || path.file_name().is_some_and(|name| starts(name, DRAFT_PREFIX));
        if !(path.starts_with(HANDS_FOLDER) && is_draft()) {
            self.refuse_our_own(&path)?;
        }
        Ok((path, file))
    }

    fn spot_from(&self, start: BorrowedFd, path: &[u8]) -> Result<Spot> {
        let end = path.iter().rposition(|&byte| byte != b'/').map_or(0, |last| last + 1);
        let (way, name) = match memchr::memrchr(b'/', &path[..end]) {
            _ if path.is_empty() => return Err(Errno::NOENT),
            _ if end == 0 => (&b"/"[..], &b"."[..]),
            Some(slash) => (&path[..=slash], &path[slash + 1..end]),
            None => (&b""[..], &path[..end]),
        };
        self.spot_in(self.folder(start, way)?, name, end < path.len())
    }

    fn spot_in(&self, folder: OwnedFd, name: &[u8], has_slash: bool) -> Result<Spot> {
        let (mut path, name) = (self.path_of(&folder)?, OsStr::from_bytes(name));
        path.push(name);
        self.refuse_our_own(&path)?;
        Ok(Spot { folder, name: name.to_owned(), has_slash, path })
    }

    fn folder(&self, start: BorrowedFd, way: &[u8]) -> Result<OwnedFd> {
        if way.is_empty() {
            return rustix::io::fcntl_dupfd_cloexec(start, 0);
        }
        let flags = HANDLE | OFlags::DIRECTORY;
        match fs::openat2(start, way, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
            // A substitute can be a symlink, and the runtime of a container may lack the call.
            Err(Errno::LOOP | Errno::NOTDIR | Errno::NOSYS | Errno::PERM) => {}
            direct => return direct,
        }
        let first = if way.starts_with(b"/") { "/" } else { "." };
        let mut at = fs::openat(start, first, flags, Mode::empty())?;
        for name in way.split(|&byte| byte == b'/').filter(|name| !name.is_empty()) {
            let (_, next) = self.look(self.spot_in(at, name, true)?, true)?.existing()?;
            at = Some(next).filter(|next| next.kind().is_dir()).ok_or(Errno::NOTDIR)?.fd;
        }
        Ok(at)
    }

    pub(super) fn look(&self, spot: Spot, follows: bool) -> Result<Found> {
        let file = match self.substitute_for(&spot.path)? {
            Some(substitute) => substitute,
            None => match hotcell_fs::open_name(&spot.folder, &spot.name, OFlags::PATH) {
                Err(Errno::NOENT) => return Ok(Found::Nothing(spot)),
                opened => Handle::of(opened?)?,
            },
        };
        if !file.kind().is_symlink() || !(follows || spot.has_slash) {
            return Ok(Found::At(spot, file));
        }
        if self.links.replace(self.links.get() + 1) >= hotcell_fs::MOST_LINKS {
            return Err(Errno::LOOP);
        }
        let is_in_proc = fs::fstatfs(&spot.folder)?.f_type == fs::PROC_SUPER_MAGIC;
        let process = || self.caller.status("Tgid", 10);
        let mut target = match spot.name.as_bytes() {
            b"self" if is_in_proc => process()?.to_string().into_bytes(),
            b"thread-self" if is_in_proc => {
                format!("{}/task/{}", process()?, self.caller.thread).into_bytes()
            }
            _ if is_in_proc && process_in(&spot.path).is_some() => return self.jump(&spot),
            _ => fs::readlinkat(&file.fd, "", Vec::new())?.into_bytes(),
        };
        target.extend(spot.has_slash.then_some(b'/'));
        self.look(self.spot_from(spot.folder.as_fd(), &target)?, true)
    }

    /// Follows a link such as `/proc/1/fd/2`, which leads to a file and not to a path.
    fn jump(&self, link: &Spot) -> Result<Found> {
        let (path, file) =
            self.unnamed(fs::openat(&link.folder, &link.name, HANDLE, Mode::empty())?)?;
        if link.has_slash && !file.kind().is_dir() {
            return Err(Errno::NOTDIR);
        }
        // The descriptor may be older than a cover on its name, and the cover is what counts.
        let has_name = file.kind().is_file() && file.about.stx_nlink > 0;
        match has_name && self.view.interest(&path).matters() {
            true => self.look(self.spot_from(CWD, path.as_os_str().as_bytes())?, false),
            false => Ok(Found::Nameless(path, file)),
        }
    }

    /// The path of an open file in the cell, however long.
    pub(super) fn path_of(&self, file: &OwnedFd) -> Result<PathBuf> {
        let mut room = [0; libc::PATH_MAX as usize];
        let number = file.as_raw_fd().to_string();
        match fs::readlinkat_raw(&self.gate.own_files, number, &mut room[..]) {
            Ok(length) => Ok(OsStr::from_bytes(&room[..length]).into()),
            Err(Errno::NAMETOOLONG) => self.long_path_of(file),
            Err(cause) => Err(cause),
        }
    }

    /// Only a folder tells what is above it. Any other file that deep could be a guarded one.
    fn long_path_of(&self, file: &OwnedFd) -> Result<PathBuf> {
        let (mut names, mut at) = (Vec::new(), rustix::io::fcntl_dupfd_cloexec(file, 0)?);
        let mut path = loop {
            match fs::readlinkat(&self.gate.own_files, at.as_raw_fd().to_string(), Vec::new()) {
                Err(Errno::NAMETOOLONG) => {}
                path => break PathBuf::from(OsString::from_vec(path?.into_bytes())),
            }
            let inode = fs::fstat(&at)?.st_ino;
            at = match fs::openat(&at, "..", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()) {
                Err(Errno::NOTDIR) => return Err(Errno::NAMETOOLONG),
                above => above?,
            };
            let mut entries = fs::Dir::read_from(&at)?.flatten();
            let entry = entries.find(|entry| entry.ino() == inode).ok_or(Errno::NAMETOOLONG)?;
            names.push(OsStr::from_bytes(entry.file_name().to_bytes()).to_owned());
        };
        path.extend(names.iter().rev());
        Ok(path)
    }

    /// The kernel would let us into our own memory and descriptors, and Landlock into the drafts.
    fn refuse_our_own(&self, path: &Path) -> Result<()> {
        let is_ours = |thread: &OsStr| {
            let task = Path::new("self/task").join(thread);
            fs::statat(&self.gate.proc, &task, AtFlags::empty()).is_ok()
        };
        let is_of_hands = self.gate.terms.is_contained && path.starts_with(HANDS_FOLDER);
        let is_public = || PUBLIC.iter().any(|name| path.ends_with(name));
        match is_of_hands || (process_in(path).is_some_and(is_ours) && !is_public()) {
            true => Err(Errno::ACCESS),
            false => Ok(()),
        }
    }
}

/// The number of the process that `path` tells of, if it lies within such a folder of `/proc`.
fn process_in(path: &Path) -> Option<&OsStr> {
    let rest = path.as_os_str().as_bytes().strip_prefix(b"/proc/")?;
    let number = &rest[..memchr::memchr(b'/', rest)?];
    number.iter().all(u8::is_ascii_digit).then(|| OsStr::from_bytes(number))
}

fn starts(name: &OsStr, head: &str) -> bool {
    name.as_bytes().starts_with(head.as_bytes())
}
