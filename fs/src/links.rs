//! Follows symlinks one at a time.
//!
//! `canonicalize` hides where the links lay, and fails on what is missing. Who could have made a
//! link on the way matters as much as where the way ends.

use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

use crate::forced;

/// As many symlinks as the kernel follows in one path.
pub const MOST_LINKS: usize = 40;

/// Where a path leads, and through what.
#[derive(Debug, Default)]
pub struct Trace {
    /// The path with each of `links` resolved. Nothing need be there.
    pub end: PathBuf,
    /// The symlinks that were followed, in order, each by its real path.
    pub links: Vec<PathBuf>,
    /// The symlinks that [`trace_without`] took for plain names.
    pub doomed: Vec<PathBuf>,
    /// The folders that were entered and left again by `..`.
    pub detours: Vec<PathBuf>,
    /// Whether there were over [`MOST_LINKS`] symlinks. The others were taken for plain names.
    pub is_loop: bool,
}

/// Resolves `path` name by name. `read_link` gets the real path of each name, and returns its
/// target if it is a symlink to be followed.
pub fn follow_links(path: &Path, mut read_link: impl FnMut(&Path) -> Option<PathBuf>) -> Trace {
    let mut trace = Trace::default();
    trace.follow(path, &mut read_link);
    trace
}

impl Trace {
    fn follow(&mut self, path: &Path, read_link: &mut dyn FnMut(&Path) -> Option<PathBuf>) {
        for part in path.components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir => {
                    self.detours.push(self.end.clone());
                    self.end.pop();
                }
                Component::Normal(name) if !self.is_loop => {
                    self.end.push(name);
                    let Some(target) = read_link(&self.end) else { continue };
                    self.is_loop = self.links.len() == MOST_LINKS;
                    if !self.is_loop {
                        self.links.push(self.end.clone());
                        self.end.pop();
                        self.follow(&target, read_link);
                    }
                }
                _ => self.end.push(part),
            }
        }
    }
}

/// Whether `path` has no `..`, and no symlink in as much of it as exists, so that it needs no
/// resolving. This takes one system call, not one for each name. It fails if the kernel cannot
/// tell, as when a folder on the way is closed.
pub fn is_direct(path: &Path) -> io::Result<bool> {
    if path.components().any(|part| part == Component::ParentDir) {
        return Ok(false);
    }
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    match openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
        Ok(_) | Err(Errno::NOENT) => Ok(true),
        Err(Errno::LOOP) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// Resolves an absolute `path`, past any mode that the user could change.
pub fn trace(path: &Path) -> Trace {
    trace_without(path, &|_| false)
}

/// As [`trace`], but says where `path` will lead once the symlinks that are `doomed` are gone.
pub fn trace_without(path: &Path, doomed: &dyn Fn(&Path) -> bool) -> Trace {
    if is_direct(path).unwrap_or(false) {
        return Trace { end: path.components().collect(), ..Trace::default() };
    }
    let mut gone: Vec<PathBuf> = Vec::new();
    let trace = follow_links(path, |step| {
        if gone.iter().any(|link| step.starts_with(link)) {
            return None;
        }
        let target = forced(step, || fs::read_link(step)).ok()?;
        if doomed(step) {
            gone.push(step.to_owned());
            return None;
        }
        Some(target)
    });
    Trace { doomed: gone, ..trace }
}

/// `path` as it would be resolved if it had no symlink.
pub fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir { _ = plain.pop() } else { plain.push(part) }
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Scratch, obey_modes};

    #[test]
    fn every_link_and_detour_is_recorded_even_on_the_way_to_nothing() {
        let scratch = Scratch::with(&["real/bin/file"]);
        scratch.link("near", "real/bin/..");
        scratch.link("far", scratch.at("near").to_str().unwrap());
        let found = trace(&scratch.at("far/missing"));
        assert_eq!(found.end, scratch.at("real/missing"));
        assert_eq!(found.links, [scratch.at("far"), scratch.at("near")]);
        assert_eq!(found.detours, [scratch.at("real/bin")]);
        let direct = |name| is_direct(&scratch.at(name)).unwrap();
        assert_eq!(["real/bin", "real/missing"].map(direct), [true; 2]);
        assert_eq!(["near", "near/bin", "real/.."].map(direct), [false; 3]);
    }

    #[test]
    fn as_many_links_are_followed_as_the_kernel_follows() {
        let scratch = Scratch::with(&["0"]);
        (0..=MOST_LINKS).for_each(|it| scratch.link(&(it + 1).to_string(), &it.to_string()));
        for (links, is_loop) in [(MOST_LINKS, false), (MOST_LINKS + 1, true)] {
            let path = scratch.at(&links.to_string());
            assert_eq!((trace(&path).is_loop, fs::read(&path).is_err()), (is_loop, is_loop));
        }
    }

    #[test]
    fn a_doomed_link_is_a_plain_name_with_nothing_in_it() {
        let scratch = Scratch::with(&["real/file"]);
        scratch.link("link", "real");
        scratch.link("real/inner", "file");
        let path = scratch.at("link/inner");
        assert_eq!(trace(&path).end, scratch.at("real/file"));
        let found = trace_without(&path, &|link| link.ends_with("link"));
        assert_eq!((found.end, found.doomed), (path, vec![scratch.at("link")]));
    }

    #[test]
    fn a_closed_folder_hides_no_link() {
        obey_modes();
        let scratch = Scratch::with(&["closed/file"]);
        scratch.link("closed/link", "file");
        scratch.chmod("closed", 0);
        assert!(is_direct(&scratch.at("closed/link")).is_err());
        assert_eq!(trace(&scratch.at("closed/link")).end, scratch.at("closed/file"));
    }
}
