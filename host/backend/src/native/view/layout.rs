//! The cell's file tree while it is planned: what is attached at each guest path.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, bail, ensure};
use hotcell_policy::Mode;
use hotcell_text::escaped_path;

use super::resolve::Node;

pub enum Entry {
    /// A file or folder of the host.
    Tree {
        host: PathBuf,
        mode: Mode,
    },
    /// A private folder, kept on the host at this path from one cell to the next.
    Lasting(PathBuf),
    File(Vec<u8>),
    Link(PathBuf),
}

/// Every guest path here is in its plainest form, with no `.`, `..` or spare slash. So it
/// can be compared as bytes, which is several times faster, and a parent sorts first.
#[derive(Default)]
pub struct Layout {
    entries: BTreeMap<OsString, Entry>,
}

impl Layout {
    pub fn put(&mut self, guest: &Path, entry: Entry) {
        self.entries.insert(guest.into(), entry);
    }

    pub fn put_at_own_path(&mut self, host: &Path, mode: Mode) {
        self.put(host, Entry::Tree { host: host.to_owned(), mode });
    }

    /// Repeats a symlink of the host, unless something else has its place.
    pub fn link(&mut self, at: &Path, to: &Path) {
        if self.is_vacant(at) && !self.has_entry_within(at) {
            self.put(at, Entry::Link(to.to_owned()));
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = (&Path, &Entry)> {
        self.entries.iter().map(|(guest, entry)| (Path::new(guest), entry))
    }

    pub fn size(&self) -> usize {
        self.entries.len()
    }

    pub fn has_entry_at(&self, guest: &Path) -> bool {
        self.entries.contains_key(guest.as_os_str())
    }

    /// Whether there is an entry at `guest` or beneath it.
    pub fn has_entry_within(&self, guest: &Path) -> bool {
        let mut beneath = self.entries.range(guest.join("").into_os_string()..);
        self.has_entry_at(guest)
            || beneath.next().is_some_and(|(next, _)| Path::new(next).starts_with(guest))
    }

    /// The entry that decides what `guest` is, and the rest of the path from there.
    pub fn cover<'a>(&self, guest: &'a Path) -> Option<(&Entry, &'a Path)> {
        let bytes = guest.as_os_str().as_bytes();
        let mut ends =
            (1..=bytes.len()).rev().filter(|&end| matches!(bytes.get(end), None | Some(b'/')));
        ends.find_map(|end| {
            let entry = self.entries.get(OsStr::from_bytes(&bytes[..end]))?;
            Some((entry, Path::new(OsStr::from_bytes(bytes.get(end + 1..).unwrap_or_default()))))
        })
    }

    /// How the cell sees the host's `path` at that same path, if it does.
    pub fn shows(&self, path: &Path) -> Option<Mode> {
        match self.cover(path)? {
            (Entry::Tree { host, mode }, rest)
                if beneath(host, rest).as_os_str() == path.as_os_str() =>
            {
                Some(*mode)
            }
            _ => None,
        }
    }

    /// Whether the hands can make a new mount point at `guest`.
    pub fn is_vacant(&self, guest: &Path) -> bool {
        match self.cover(guest) {
            None => true,
            Some((Entry::Lasting(_), rest)) => !rest.as_os_str().is_empty(),
            Some(_) => false,
        }
    }

    /// Where `guest` leads in the cell. Only symlinks that no cell can have made are followed.
    pub fn follow(&self, guest: &Path, is_cells: impl Fn(&Path) -> bool) -> Result<PathBuf> {
        let mut path = guest.to_owned();
        'again: for _ in 0..hotcell_fs::MOST_LINKS {
            let mut real = PathBuf::new();
            let mut components = path.components();
            while let Some(component) = components.next() {
                if component == Component::ParentDir {
                    real.pop();
                    continue;
                }
                real.push(component);
                let to = match self.cover(&real) {
                    Some((Entry::Link(to), _)) => to.clone(),
                    Some((Entry::Tree { host, .. }, rest)) => {
                        let host = beneath(host, rest);
                        let Node::Link(to) = Node::at(&host) else { continue };
                        ensure!(
                            !is_cells(&host),
                            "cannot mount at {}: {} is a symlink that a cell can change\n\
                             Give the mount a `guest` path without a symlink.",
                            escaped_path(guest),
                            escaped_path(&real)
                        );
                        to
                    }
                    _ => continue,
                };
                real.pop();
                path = real.join(to).join(components.as_path());
                continue 'again;
            }
            return Ok(real);
        }
        bail!("cannot mount at {}: too many symlinks", escaped_path(guest))
    }

    /// Drops what a later, wider entry made needless, and checks that the rest can be attached.
    pub fn settle(self) -> Result<Self> {
        let mut settled = Self::default();
        for (guest, entry) in self.entries {
            let guest = PathBuf::from(guest);
            let shown = settled.shows(&guest);
            match &entry {
                Entry::Link(_) if !settled.is_vacant(&guest) => continue,
                Entry::Tree { host, mode } if *host == guest && shown.is_some() => {
                    // A writable tree stays a mount of its own, so that work cannot move it.
                    if *mode == Mode::Ro && shown == Some(Mode::Ro) {
                        continue;
                    }
                }
                _ => settled.check_mount_point(&guest)?,
            }
            settled.entries.insert(guest.into(), entry);
        }
        Ok(settled)
    }

    fn check_mount_point(&self, guest: &Path) -> Result<()> {
        let Some((Entry::Tree { host, .. }, rest)) = self.cover(guest) else { return Ok(()) };
        ensure!(
            beneath(host, rest).symlink_metadata().is_ok(),
            "cannot mount at {}: it lies in the host's {}, which has no {}\n\
             Create that on the host, or give the mount another `guest` path.",
            escaped_path(guest),
            escaped_path(host),
            escaped_path(rest)
        );
        Ok(())
    }
}

/// As `join`, without the final slash that an empty `rest` would leave.
fn beneath(top: &Path, rest: &Path) -> PathBuf {
    if rest.as_os_str().is_empty() { top.to_owned() } else { top.join(rest) }
}
