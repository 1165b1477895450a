//! Host paths, resolved with a record of the symlinks on the way.
//!
//! A mount needs the real path, while programs use the named one, so a cell gets both.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

const LARGEST_SETTINGS: u64 = 128 << 10;

#[derive(Clone, PartialEq, Eq)]
pub enum Node {
    Folder,
    File,
    Link(PathBuf),
    /// Missing, out of reach, or something like a socket that no default brings into a cell.
    Absent,
}

impl Node {
    pub fn at(path: &Path) -> Self {
        match fs::symlink_metadata(path) {
            Ok(found) if found.is_dir() => Self::Folder,
            Ok(found) if found.is_file() => Self::File,
            Ok(found) if found.is_symlink() => fs::read_link(path).map_or(Self::Absent, Self::Link),
            _ => Self::Absent,
        }
    }
}

pub struct Resolved {
    pub real: PathBuf,
    pub is_folder: bool,
    /// Where each symlink is, and what it says.
    pub links: Vec<(PathBuf, PathBuf)>,
}

/// Remembers what it saw, because most paths share their first folders.
#[derive(Default)]
pub struct Resolver {
    seen: HashMap<OsString, Node>,
}

impl Resolver {
    pub fn node(&mut self, path: &Path) -> Node {
        if let Some(node) = self.seen.get(path.as_os_str()) {
            return node.clone();
        }
        let node = Node::at(path);
        self.seen.insert(path.into(), node.clone());
        node
    }

    /// `None` unless `named` is absolute and leads to a file or folder.
    pub fn resolve(&mut self, named: &Path) -> Option<Resolved> {
        named.is_absolute().then_some(())?;
        let (mut targets, mut is_there) = (Vec::new(), true);
        let trace = hotcell_fs::follow_links(named, |step| {
            let node = is_there.then(|| self.node(step))?;
            is_there = node != Node::Absent;
            let Node::Link(target) = node else { return None };
            targets.push(target.clone());
            Some(target)
        });
        let is_file = |path: &PathBuf| self.seen.get(path.as_os_str()) == Some(&Node::File);
        (is_there && !trace.is_loop && !trace.detours.iter().any(is_file)).then(|| Resolved {
            is_folder: !is_file(&trace.end),
            real: trace.end,
            links: trace.links.into_iter().zip(targets).collect(),
        })
    }
}

/// The text of a small regular file. A cell may just have put a FIFO or a symlink in its place.
pub fn read_settings(real: &Path) -> Option<String> {
    let file = hotcell_fs::open(real, OFlags::RDONLY).ok()?;
    let bytes = hotcell_fs::read_whole(&file.into(), LARGEST_SETTINGS).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn every_link_on_the_way_is_recorded_and_a_loop_ends() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        fs::create_dir_all(top.join("real/bin")).unwrap();
        symlink("real/bin/..", top.join("near")).unwrap();
        symlink(top.join("near"), top.join("far")).unwrap();
        symlink("loop", top.join("loop")).unwrap();

        let mut resolver = Resolver::default();
        let found = resolver.resolve(&top.join("far/bin")).unwrap();
        assert_eq!(found.real, top.join("real/bin"));
        let places: Vec<_> = found.links.into_iter().map(|(at, _)| at).collect();
        assert_eq!(places, [top.join("far"), top.join("near")]);
        assert!(resolver.resolve(&top.join("loop")).is_none());
        assert!(resolver.resolve(Path::new("relative")).is_none());
    }
}
