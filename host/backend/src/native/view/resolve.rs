//! Host paths, resolved with a record of the symlinks on the way.
//!
//! A mount needs the real path, while programs use the named one, so a cell gets both.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Mode, OFlags};

/// As many as the kernel follows.
pub const MOST_LINKS: usize = 40;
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
        let mut found = Resolved { real: PathBuf::new(), is_folder: true, links: Vec::new() };
        named.is_absolute().then(|| self.walk(named, &mut found))??;
        Some(found)
    }

    fn walk(&mut self, path: &Path, found: &mut Resolved) -> Option<()> {
        for component in path.components() {
            found.is_folder.then_some(())?;
            match component {
                Component::CurDir => {}
                Component::ParentDir => drop(found.real.pop()),
                Component::RootDir | Component::Prefix(_) => found.real.push(component),
                Component::Normal(name) => {
                    found.real.push(name);
                    match self.node(&found.real) {
                        Node::Folder => {}
                        Node::File => found.is_folder = false,
                        Node::Link(to) if found.links.len() < MOST_LINKS => {
                            found.links.push((found.real.clone(), to.clone()));
                            found.real.pop();
                            self.walk(&to, found)?;
                        }
                        Node::Link(_) | Node::Absent => return None,
                    }
                }
            }
        }
        Some(())
    }
}

/// The text of a small regular file. A cell may just have put a FIFO or a symlink in its place.
pub fn read_settings(real: &Path) -> Option<String> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(real, flags, Mode::empty()).ok()?);
    let about = file.metadata().ok()?;
    (about.is_file() && about.len() <= LARGEST_SETTINGS).then_some(())?;
    let mut bytes = Vec::with_capacity(about.len() as usize + 1);
    file.take(LARGEST_SETTINGS).read_to_end(&mut bytes).ok()?;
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
