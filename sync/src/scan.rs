//! Finding what changed. Events only say where to look, so a scan repairs any loss of them.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hotcell_fs::{Drained, Event, Feed};
use hotcell_protocol::message::Node;
use rustix::fs::Dir;
use rustix::fs::inotify::ReadFlags;

use crate::disk::{self, is_file, is_folder};
use crate::{Found, Tree};

impl Tree {
    /// What differs from all that was reported or written so far: at first, everything. After an
    /// error the tree is of no more use.
    pub fn changes(&mut self) -> io::Result<Found> {
        let mut suspects = std::mem::take(&mut self.suspects);
        self.renames.clear();
        // The two events of a rename come in a row. Only those of what was known are of interest.
        let (mut old_name, mut new_names) = (None, HashSet::new());
        let suspect = |Event { folder, name, kind }: Event| {
            let path = folder.join(name);
            if kind.contains(ReadFlags::MOVED_FROM) {
                let is_known = self.known.contains_key(&path) || new_names.contains(&path);
                old_name = is_known.then(|| path.clone());
            } else if kind.contains(ReadFlags::MOVED_TO)
                && let Some(from) = old_name.take().filter(|_| self.scope.holds(&path))
            {
                new_names.insert(path.clone());
                self.renames.push((from, path.clone()));
            } else if kind.contains(ReadFlags::CREATE) {
                old_name = None;
            }
            *suspects.entry(path).or_default() |= kind.contains(ReadFlags::ISDIR);
        };
        if self.watch.as_mut().is_none_or(|watch| watch.drain(suspect) == Drained::Part) {
            suspects = BTreeMap::from([(PathBuf::new(), true)]);
        }
        let mut found = Found::new();
        let mut walked: Option<PathBuf> = None;
        for (path, deep) in suspects {
            let is_root = path.as_os_str().is_empty();
            let is_done = walked.as_ref().is_some_and(|top| path.starts_with(top));
            if is_done || !(is_root || self.scope.holds(&path)) {
                continue;
            }
            let was_folder = is_folder(self.get(&path));
            let mut now_folder = true;
            if !is_root {
                let node = match disk::look(&self.root, &path) {
                    Err(cause) if cause.kind() == ErrorKind::PermissionDenied => continue,
                    node => node?,
                };
                now_folder = is_folder(node.as_ref());
                self.notice(&path, node, &mut found);
            }
            if deep || was_folder != now_folder {
                self.walk(&path, &mut found)?;
                walked = Some(path);
            }
        }
        self.follow_links(&mut found);
        if self.scope.is_state() {
            self.take_snapshots(&mut found);
        }
        Ok(found)
    }

    /// The renames that the last [`Self::changes`] heard of, in order. A scan hears of none, and a
    /// move into a folder that is not watched yet raises no event there.
    pub fn take_renames(&mut self) -> Vec<(PathBuf, PathBuf)> {
        std::mem::take(&mut self.renames)
    }

    /// Whether events have come since the last [`Self::changes`].
    pub fn is_stirred(&self) -> bool {
        self.watch.as_ref().is_some_and(|watch| !watch.is_quiet())
    }

    pub(crate) fn notice(&mut self, path: &Path, node: Option<Node>, found: &mut Found) {
        if self.get(path) != node.as_ref() {
            self.remember(path, node.clone());
            found.insert(path.to_owned(), node);
        }
    }

    /// A change through one name of a file raises no event for its others.
    fn follow_links(&mut self, found: &mut Found) {
        let linked =
            found.values().flatten().filter(|node| is_file(Some(node)) && node.ctime.is_none());
        let inodes: HashSet<_> = linked.map(|node| node.inode).collect();
        if inodes.is_empty() {
            return;
        }
        let others = self
            .known
            .iter()
            .filter(|(path, node)| inodes.contains(&node.inode) && !found.contains_key(*path));
        for path in others.map(|(path, _)| path.clone()).collect::<Vec<_>>() {
            if let Ok(node) = disk::look(&self.root, &path) {
                self.notice(&path, node, found);
            }
        }
    }

    /// Compares all that lies beneath `top`, which need not be a folder any more.
    fn walk(&mut self, top: &Path, found: &mut Found) -> io::Result<()> {
        let mut present = BTreeMap::new();
        // What cannot be listed is not taken for deleted.
        let mut closed = Vec::new();
        let mut folders = vec![top.to_owned()];
        while let Some(folder) = folders.pop() {
            match self.list(&folder, &mut present, &mut folders) {
                Err(cause) if cause.kind() == ErrorKind::PermissionDenied => closed.push(folder),
                Err(cause) if !disk::is_absence(&cause) => return Err(cause),
                _ => {}
            }
        }
        let is_gone = |path: &&PathBuf| {
            *path != top
                && !present.contains_key(*path)
                && !closed.iter().any(|folder| path.starts_with(folder))
        };
        let gone: Vec<_> = self.beneath(top).filter(is_gone).cloned().collect();
        gone.iter().for_each(|path| self.notice(path, None, found));
        present.into_iter().for_each(|(path, node)| self.notice(&path, Some(node), found));
        Ok(())
    }

    fn list(
        &mut self,
        folder: &Path,
        present: &mut BTreeMap<PathBuf, Node>,
        folders: &mut Vec<PathBuf>,
    ) -> io::Result<()> {
        let handle = disk::open_folder(&self.root, folder)?;
        // Before the listing, so that no change falls between the two.
        self.watch.take_if(|watch| watch.add(&handle, folder, Feed::CHANGES).is_err());
        for item in Dir::read_from(&handle)? {
            let item = item?;
            let name = OsStr::from_bytes(item.file_name().to_bytes());
            let path = folder.join(name);
            if name == "." || name == ".." || !self.scope.leads_through(&path) {
                continue;
            }
            let Some(node) = disk::node_at(&handle, name)? else { continue };
            if is_folder(Some(&node)) {
                folders.push(path.clone());
            }
            if self.scope.holds(&path) {
                present.insert(path, node);
            }
        }
        Ok(())
    }
}
