//! Finds what is private beyond the workspace: the matches of host rules, root's secrets and live
//! sockets.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::{fs, io};

use gix_glob::wildmatch;
use hotcell_fs::bound_sockets;
use hotcell_places::resolved;
use rustix::fs::OFlags;

use super::mount_map::MountMap;
use super::scan::{Listing, Scan};

/// The paths that a host rule stands for. Those without a glob in their last component need not
/// exist. `listen` gets each folder that the cell sees where a new match could appear, before it is listed.
pub fn expand(pattern: &Path, mounts: &MountMap, listen: &mut dyn FnMut(&Path)) -> Vec<PathBuf> {
    let mut expansion = Expansion { paths: Vec::new(), listen };
    expansion.descend(PathBuf::new(), &pattern.iter().collect::<Vec<_>>(), mounts);
    expansion.paths
}

struct Expansion<'a> {
    paths: Vec<PathBuf>,
    listen: &'a mut dyn FnMut(&Path),
}

impl Expansion<'_> {
    fn descend(&mut self, mut folder: PathBuf, pattern: &[&OsStr], mounts: &MountMap) {
        let is_glob = |part: &OsStr| part.as_bytes().iter().any(|byte| b"*?[\\".contains(byte));
        let literal = pattern.iter().take_while(|part| !is_glob(part)).count();
        folder.extend(&pattern[..literal]);
        let Some((glob, rest)) = pattern[literal..].split_first() else {
            return self.paths.push(folder);
        };
        let real = resolved(&folder);
        let seen = mounts.sees(&real);
        if !seen && mounts.trees_within(&real).next().is_none() {
            return;
        }
        if seen {
            (self.listen)(&real);
        }
        let entries: Vec<_> = fs::read_dir(&real).into_iter().flatten().flatten().collect();
        if *glob == "**" && !rest.is_empty() {
            if rest.len() > 1 || is_glob(rest[0]) || hotcell_fs::exists(&real.join(rest[0])) {
                self.descend(real.clone(), rest, mounts);
            }
            for entry in entries.iter().filter(|entry| entry.file_type().is_ok_and(|t| t.is_dir()))
            {
                self.descend(entry.path(), &pattern[literal..], mounts);
            }
        } else {
            let matches = |name: &OsStr| {
                wildmatch(glob.as_bytes().into(), name.as_bytes().into(), wildmatch::Mode::empty())
            };
            for entry in entries.iter().filter(|entry| matches(&entry.file_name())) {
                self.descend(folder.join(entry.file_name()), rest, mounts);
            }
        }
    }
}

/// What in `folder` not everyone may read. Root owns it, so no mode keeps a cell of root's out.
pub fn not_world_readable(folder: &Path) -> Vec<PathBuf> {
    let sift = |folder: &Path, listing: &Listing, picked: &mut Vec<_>, enter: &mut Vec<_>| {
        for entry in listing.entries().filter(|entry| !entry.kind.is_symlink()) {
            let needed = if entry.kind.is_dir() { 0o005 } else { 0o004 };
            match listing.stat(&entry) {
                Some(stat) if stat.mode & needed != needed => picked.push(folder.join(entry.name)),
                Some(stat) if stat.kind.is_dir() => enter.push(folder.join(entry.name)),
                _ => {}
            }
        }
    };
    // The hands and the rest of the guard are at work too.
    Scan { watch: None, force: false }.walk_sparing(2, folder, sift).picked
}

/// The places of the bound sockets whose names are absolute.
pub fn bound_socket_paths() -> Vec<PathBuf> {
    bound_sockets().iter().filter(|name| name.is_absolute()).map(|name| resolved(name)).collect()
}

/// Whether a socket of our network namespace may be the one at `path`.
pub fn is_bound(path: &Path) -> bool {
    let mut namesakes =
        bound_sockets().into_iter().filter(|name| name.file_name() == path.file_name());
    namesakes.any(|name| name.is_relative() || resolved(&name) == path)
}

/// Whether any program has the socket at `path`. A datagram socket's `connect` sends nothing, and
/// its owner does not learn of it.
pub fn is_live(path: &Path) -> bool {
    let probe = || {
        let handle = hotcell_fs::open(path, OFlags::PATH)?;
        UnixDatagram::unbound()?.connect(hotcell_fs::handle_path(&handle))
    };
    let dead = [io::ErrorKind::ConnectionRefused, io::ErrorKind::NotFound];
    !probe().is_err_and(|error| dead.contains(&error.kind()))
}
