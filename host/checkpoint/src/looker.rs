//! Looks at single paths for the journal and for an undo, and keeps their bytes in a pack.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result};
use hotcell_fs::{Stat, Unlocked};
use hotcell_git::layout::Tops;
use hotcell_guard::is_stand_in;
use hotcell_store::{Digest, Entry, Objects, PackWriter, Why, Writer, is_top};
use hotcell_text::escaped_path;
use rustix::fs::{FileType, OFlags};

use super::journal::{Look, Seen};
use super::nodes::{Content, Folder, Node};
use super::privacy::Verdict;
use super::reading::{MOST_READ, Reading, Unread};
use super::settings::Settings;
use super::stamp::Stamp;
use super::survey::Scope;
use super::watch::DirtyPaths;

/// A smaller file is read again sooner than it is remembered.
const WORTH_REMEMBERING: u64 = 1 << 20;
const MOST_REMEMBERED: usize = 256;
/// No larger file is merged, or read as git's index.
const LARGEST_IN_MEMORY: u64 = 256 << 20;

/// What becomes of a file's bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keeping {
    /// They are about to be destroyed, so it is an error if they cannot be stored.
    Always,
    /// Without room, only their hash is taken.
    IfThereIsRoom,
    /// The same, also if they are over `checkpoint.max_file`.
    UnlessLarge,
    /// They are not even read.
    Nothing,
}

pub struct Looker<'a> {
    pub tops: &'a Tops,
    pub settings: &'a Settings,
    pub writer: &'a Writer,
    pub scope: &'a mut Scope,
    pub dirty: &'a mut DirtyPaths,
    /// The workspace as of the last whole checkpoint, if this process took one.
    pub root: &'a Folder,
    /// The digests of large files that were read before.
    pub remembered: &'a mut HashMap<Stamp, Digest>,
    pub pack: PackWriter,
    /// Whether the pack has failed, so that nothing more is put there.
    pub has_no_room: bool,
    /// Where the contents came from that are only in the pack so far.
    pub sources: HashMap<Digest, PathBuf>,
}

impl Looker<'_> {
    /// How the regular file at `path` looks, if one is there.
    pub fn look_of(&self, path: &Path) -> Option<Look> {
        let stat = hotcell_fs::stat(&self.tops.join(path));
        stat.filter(|it| it.kind.is_file()).as_ref().map(Look::of)
    }

    /// Says what is at `path`. It follows no symlink.
    pub fn look(&mut self, path: &Path, keeping: Keeping) -> Result<Seen> {
        if is_top(path) {
            let top = hotcell_fs::stat(&self.tops.workspace);
            return Ok(top.map_or(Seen::NOTHING, |it| Seen::of(Entry::folder(it.mode))));
        }
        let (mut unlocked, name) = (Unlocked::default(), path.file_name().unwrap_or_default());
        let found = self.folder_of(path, &mut unlocked);
        let found = found.and_then(|folder| Ok((Stat::at(&folder, name)?, folder)));
        let (stat, folder) = match found {
            Err(error) if hotcell_fs::is_absence(&error) => return Ok(Seen::NOTHING),
            Err(error) if hotcell_fs::is_refusal(&error) => {
                return Ok(Seen::of(Entry::LeftOut(Why::Unreadable)));
            }
            other => other.with_context(|| format!("cannot read {}", escaped_path(path)))?,
        };
        Ok(match stat.kind {
            _ if is_stand_in(&stat) => Seen::NOTHING,
            FileType::RegularFile => self.file(path, &folder, &stat, keeping)?,
            FileType::Directory => Seen::of(Entry::folder(stat.mode)),
            FileType::Symlink => match rustix::fs::readlinkat(&folder, name, Vec::new()) {
                Ok(text) => Seen::of(Entry::Symlink { target: OsString::from_vec(text.into()) }),
                Err(_) => Seen::LOST,
            },
            _ => Seen::of(Entry::LeftOut(Why::Special)),
        })
    }

    /// Keeps the `bytes` that a gate has copied from `path`, unless they are private.
    pub fn keep_noted(&mut self, path: &Path, mode: u32, look: Look, bytes: &[u8]) -> Result<Seen> {
        if self.scope.privacy.withholds(path, look.file) {
            return Ok(Seen::Known(Some(Entry::LeftOut(Why::Private)), Some(look)));
        }
        let content = self.keep(bytes)?;
        Ok(Seen::Known(Some(Entry::File { mode, size: bytes.len() as u64, content }), Some(look)))
    }

    pub fn keep(&mut self, bytes: &[u8]) -> Result<Digest> {
        let kept = self.pack.add_bytes(self.writer.objects(), bytes);
        kept.with_context(|| self.writer.unwritable())
    }

    /// Whether the store has `content`, or will once the pack is added.
    pub fn holds(&self, content: Digest) -> bool {
        self.sources.contains_key(&content) || self.writer.objects().has(&content)
    }

    /// The bytes of a file that the store holds, unless they are too many or damaged.
    pub fn bytes(&self, content: Digest) -> Option<Vec<u8>> {
        match self.sources.get(&content) {
            Some(path) => hotcell_fs::read(&self.tops.join(path), LARGEST_IN_MEMORY)
                .ok()
                .filter(|bytes| Digest::of(bytes) == content),
            None => {
                let mut room = Bounded(Vec::new());
                self.writer.objects().copy(content, &mut room).ok().map(|()| room.0)
            }
        }
    }

    fn folder_of(&self, path: &Path, unlocked: &mut Unlocked) -> io::Result<OwnedFd> {
        let (top, path) = self.tops.split(path);
        let parent = path.parent().unwrap_or(path);
        match hotcell_fs::open(&top.join(parent).join("."), OFlags::PATH) {
            Err(error) if !hotcell_fs::is_absence(&error) => {
                let top = unlocked.top(top, 0o100);
                parent.iter().fold(top, |above, name| unlocked.folder(above?, name.as_ref(), 0o100))
            }
            opened => opened,
        }
    }

    fn file(
        &mut self,
        path: &Path,
        folder: &OwnedFd,
        stat: &Stat,
        keeping: Keeping,
    ) -> Result<Seen> {
        let (name, look) = (Path::new(path.file_name().unwrap_or_default()), Look::of(stat));
        let left_out = |why| Ok(Seen::Known(Some(Entry::LeftOut(why)), Some(look)));
        let file = |content, look| {
            let entry = Entry::File { mode: stat.mode & 0o777, size: stat.size, content };
            Ok(Seen::Known(Some(entry), Some(look)))
        };
        let is_too_large = stat.size > MOST_READ || keeping == Keeping::Nothing;
        // What the store has anyway needs no verdict of the guard, which would search the workspace.
        if !self.settings.guard.is_started() {
            if !is_too_large
                && !self.scope.privacy.withholds(path, look.file)
                && let Some(content) = hash(folder, name, stat).filter(|it| self.holds(*it))
            {
                return file(content, look);
            }
            let judged = self.settings.guard.started()?.ask(|guard| guard.judged());
            self.scope.privacy.renew(Some(judged), self.writer.store().folder(), self.dirty)?;
        }
        let included = self.scope.includes(path);
        let known = match self.scope.privacy.judge(path, stat) {
            _ if self.scope.privacy.is_in_private_folder(path) => return left_out(Why::Private),
            Verdict::Private => return left_out(Why::Private),
            Verdict::Open if !included && self.scope.privacy.was_private(stat) => {
                return left_out(Why::Private);
            }
            Verdict::Open => None,
            Verdict::Known(known) => Some(known),
        };
        if let Some(content) = self.read_before(path, stat) {
            return file(content, look);
        } else if is_too_large {
            return left_out(Why::TooLarge);
        }
        let is_large = keeping == Keeping::UnlessLarge && stat.size > self.scope.max_file;
        if keeping == Keeping::Always || !(is_large || self.has_no_room) {
            let unread = Unread { path: name.to_owned(), size: stat.size, known, included };
            return self.store(path, folder, &unread, look);
        }
        hash(folder, name, stat).map_or_else(|| left_out(Why::Unstable), |it| file(it, look))
    }

    fn read_before(&self, path: &Path, stat: &Stat) -> Option<Digest> {
        let stamp = Stamp::of(stat);
        let content = match self.root.get(path) {
            Some(Node::File(it)) if it.stamp == stamp && !it.is_racy => it.digest,
            _ => *self.remembered.get(&stamp)?,
        };
        Some(content).filter(|it| self.holds(*it))
    }

    fn store(
        &mut self,
        path: &Path,
        folder: &OwnedFd,
        unread: &Unread,
        look: Look,
    ) -> Result<Seen> {
        let (scope, writer, pack) = (&*self.scope, self.writer, Mutex::new(&mut self.pack));
        let reading = Reading { root: folder, scope, writer, pack, largest: MOST_READ };
        let node = reading.file(unread, &mut Vec::new());
        Ok(match node.with_context(|| format!("cannot keep {}", escaped_path(path)))? {
            Some(Node::File(Content { mode, digest, stamp, is_racy })) => {
                if !is_racy && stamp.size >= WORTH_REMEMBERING {
                    if self.remembered.len() >= MOST_REMEMBERED {
                        self.remembered.clear();
                    }
                    self.remembered.insert(stamp, digest);
                }
                if !writer.objects().has(&digest) {
                    self.sources.insert(digest, path.to_owned());
                }
                let (file, size) = ((stamp.inode, look.file.1), stamp.size);
                let look = Look { file, size, modified: stamp.mtime };
                Seen::Known(Some(Entry::File { mode, size, content: digest }), Some(look))
            }
            Some(Node::LeftOut(why)) => Seen::Known(Some(Entry::LeftOut(why)), Some(look)),
            _ => Seen::NOTHING,
        })
    }
}

/// The bytes of the file `entry`, unless they are too many or the store lacks them.
pub fn stored_bytes(objects: &Objects, entry: Option<&Entry>) -> Option<Vec<u8>> {
    objects.read(entry.filter(|it| it.size() <= Some(LARGEST_IN_MEMORY))?.content()?).ok()
}

/// The digest of the file `name`, if it is as `stat` says all the while.
fn hash(folder: &OwnedFd, name: &Path, stat: &Stat) -> Option<Digest> {
    let file = hotcell_fs::open_own_file(folder, name).ok()??;
    let (digest, size) = Digest::of_stream((&file).take(stat.size), stat.size, |_| Ok(())).ok()?;
    (size == stat.size && Look::of(&Stat::of(&file).ok()?) == Look::of(stat)).then_some(digest)
}

struct Bounded(Vec<u8>);

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match (self.0.len() + bytes.len()) as u64 <= LARGEST_IN_MEMORY {
            true => self.0.write(bytes),
            false => Err(io::ErrorKind::FileTooLarge.into()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
