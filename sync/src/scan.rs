//! Finds what changed. Events only say where to look, so a scan repairs any loss of them.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use hotcell_fs::{Drained, Event, Feed, Finds, Listing, Threads, Walk};
use hotcell_protocol::message::{Miss, Node};
use rustix::fs::inotify::ReadFlags;

use crate::node::{self, is_file, is_folder};
use crate::{Found, Tree, failed};

impl Tree {
    /// The paths that differ from what was reported or written so far, which at first are all of
    /// them. After an error the tree is of no more use.
    pub fn changes(&mut self) -> io::Result<Found> {
        let mut unchecked = std::mem::take(&mut self.unchecked);
        let note = |Event { folder, name, kind }: Event| {
            *unchecked.entry(folder.join(name)).or_default() |= kind.contains(ReadFlags::ISDIR);
        };
        if self.watch.as_mut().is_none_or(|watch| watch.drain(note) == Drained::Part) {
            unchecked = BTreeMap::from([(PathBuf::new(), true)]);
        }
        let mut found = Found::new();
        let mut walked: Option<PathBuf> = None;
        for (path, deep) in unchecked {
            let is_root = path.as_os_str().is_empty();
            let is_done = walked.as_ref().is_some_and(|top| path.starts_with(top));
            if is_done || !(is_root || self.scope.holds(&path)) {
                continue;
            }
            let was_folder = is_folder(self.get(&path));
            let mut now_folder = true;
            if !is_root {
                let node = match node::node_beneath(&self.root, &path) {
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
        self.check_hard_links(&mut found);
        if self.scope.is_state() {
            self.take_snapshots(&mut found);
        }
        Ok(found)
    }

    /// Takes in what is at `path` now, for a caller that changes it by other means.
    /// [`Self::changes`] does not report the difference.
    pub fn look_again(&mut self, path: &Path) -> Result<Option<Node>, Miss> {
        let node = node::node_beneath(&self.root, path).map_err(failed)?;
        self.remember(path, node.clone());
        Ok(node)
    }

    /// Fails unless `path` is still as it was last reported or written.
    pub fn require_unchanged(&mut self, path: &Path) -> Result<(), Miss> {
        let node = node::node_beneath(&self.root, path).map_err(failed)?;
        if node::alike(node.as_ref(), self.get(path)) { Ok(()) } else { Err(self.changed(path)) }
    }

    /// Whether events have come since the last [`Self::changes`].
    pub fn has_events(&self) -> bool {
        self.watch.as_ref().is_some_and(|watch| !watch.is_quiet())
    }

    pub(crate) fn notice(&mut self, path: &Path, node: Option<Node>, found: &mut Found) {
        if self.get(path) != node.as_ref() {
            self.remember(path, node.clone());
            found.insert(path.to_owned(), node);
        }
    }

    /// A change through one name of a file raises no event for its others.
    fn check_hard_links(&mut self, found: &mut Found) {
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
            if let Ok(node) = node::node_beneath(&self.root, &path) {
                self.notice(&path, node, found);
            }
        }
    }

    /// Compares all that lies beneath `top`, which need not be a folder any more.
    fn walk(&mut self, top: &Path, found: &mut Found) -> io::Result<()> {
        let Finds { picked, unread } = self.list(top);
        let present = BTreeMap::from_iter(picked);
        // What cannot be listed is not taken for deleted.
        let mut closed = Vec::new();
        for (folder, cause) in unread {
            if hotcell_fs::is_refusal(&cause) {
                closed.push(folder);
            } else if !hotcell_fs::is_absence(&cause) {
                return Err(cause);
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

    /// Describes all that lies beneath `top`, and watches the folders.
    fn list(&mut self, top: &Path) -> Finds<(PathBuf, Node)> {
        let (root, scope, watch) = (&self.root, &self.scope, &self.watch);
        let is_unwatched = AtomicBool::new(false);
        let open = |folder: &Path| {
            let handle = hotcell_fs::open_folder(root, folder)?;
            if let Some(watch) = watch.as_ref().filter(|_| !is_unwatched.load(Ordering::Relaxed)) {
                let added = watch.add(&handle, folder, Feed::CHANGES);
                is_unwatched.store(added.is_err(), Ordering::Relaxed);
            }
            Ok(handle)
        };
        let sift = |folder: &Path, listing: &Listing, picked: &mut Vec<_>, enter: &mut Vec<_>| {
            let Some(handle) = listing.folder() else { return Ok(()) };
            for entry in listing.entries() {
                let path = folder.join(entry.name);
                if !scope.leads_through(&path) {
                    continue;
                }
                let Some(node) = node::node_at(handle, entry.name)? else { continue };
                if is_folder(Some(&node)) {
                    enter.push(path.clone());
                }
                if scope.holds(&path) {
                    picked.push((path, node));
                }
            }
            Ok(())
        };
        let finds = Walk { open, threads: Threads::One }.run(top, sift);
        self.watch.take_if(|_| is_unwatched.into_inner());
        finds
    }
}
