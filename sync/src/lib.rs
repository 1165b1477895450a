//! One side of a folder that is kept alike on two machines. The brain has one [`Tree`] and the
//! hands the other, and the brain decides what goes where.
//!
//! Others change the folder meanwhile, and may be hostile. So every path is opened beneath the
//! root's descriptor with no symlink followed, only regular files are read, and a file is never
//! written in place: it is staged, and arrives whole by a rename.
#![forbid(unsafe_code)]

mod database;
mod disk;
mod scan;
mod scope;
mod staged;
mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Included, Unbounded};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use hotcell_fs::Feed;
use hotcell_protocol::message::{Miss, Node, Piece};

use self::database::Snapshots;
pub use self::database::{database_files, database_of};
pub use self::disk::{alike, bare, is_file, is_folder};
pub use self::scope::Scope;
use self::staged::Staged;
pub use self::write::Ready;

/// The most that one [`Piece`] may ask for.
pub const LARGEST_PIECE: u32 = 1 << 20;

/// Paths, each with what is there now.
pub type Found = BTreeMap<PathBuf, Option<Node>>;

pub struct Tree {
    root: Arc<OwnedFd>,
    scope: Scope,
    /// As it was last reported or written.
    known: BTreeMap<PathBuf, Node>,
    /// Without it, every look for changes is a scan.
    watch: Option<Feed>,
    /// Paths to look at, each with whether that includes all beneath it.
    suspects: BTreeMap<PathBuf, bool>,
    /// Old and new names, as the last look heard of them.
    renames: Vec<(PathBuf, PathBuf)>,
    snapshots: Snapshots,
    /// Databases of which no snapshot could be taken yet.
    restless: BTreeSet<PathBuf>,
    /// The file whose steps are arriving.
    partial: Option<(PathBuf, Staged)>,
}

impl Tree {
    pub fn open(root: &Path, scope: Scope) -> io::Result<Self> {
        Ok(Self {
            root: Arc::new(fs::File::open(root)?.into()),
            // State is small, seldom asked about, and often written through a mapping, which raises no event.
            watch: if scope.is_state() { None } else { Feed::new() },
            scope,
            known: BTreeMap::new(),
            suspects: BTreeMap::from([(PathBuf::new(), true)]),
            renames: Vec::new(),
            snapshots: Snapshots::new(),
            restless: BTreeSet::new(),
            partial: None,
        })
    }

    pub fn get(&self, path: &Path) -> Option<&Node> {
        self.known.get(path)
    }

    /// The known paths that are `top` or lie beneath it.
    pub fn beneath<'a>(&'a self, top: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        let from_there = self.known.range::<Path, _>((Included(top), Unbounded));
        from_there.map(|(path, _)| path).take_while(move |path| path.starts_with(top))
    }

    /// How many more bytes its file system takes, if it says.
    pub fn room(&self) -> Option<u64> {
        let about = rustix::fs::fstatvfs(&self.root).ok().filter(|about| about.f_blocks > 0)?;
        Some(about.f_bavail.saturating_mul(about.f_frsize))
    }

    pub fn read(&mut self, piece: &Piece) -> Result<Vec<u8>, Miss> {
        let path = piece.path.as_path();
        if !self.scope.holds(path) || piece.length > LARGEST_PIECE {
            return Err(Miss::Failed("it is not part of the copy".into()));
        }
        let mut bytes = vec![0; piece.length as usize];
        let wanted = Some(&piece.node);
        let is_right = match self.snapshots.get(path) {
            _ if self.restless.contains(&database_of(path)) => Ok(false),
            Some((node, _)) if !alike(Some(node), wanted) => Ok(false),
            Some((_, copy)) => copy.file().read_exact_at(&mut bytes, piece.offset).map(|()| true),
            None => disk::open_file(&self.root, path).and_then(|file| {
                disk::outwait(&piece.node);
                let read = file.read_exact_at(&mut bytes, piece.offset);
                // Asked afterwards, so that pieces of two versions never make one file.
                let is_right = alike(disk::node_of(&file)?.as_ref(), wanted);
                if is_right { read.map(|()| true) } else { Ok(false) }
            }),
        };
        match is_right {
            Ok(true) => Ok(bytes),
            Err(cause) if !disk::is_absence(&cause) => Err(failed(cause)),
            _ => Err(self.changed(path)),
        }
    }

    /// Not every change raises an event, so `path` gets another look.
    fn changed(&mut self, path: &Path) -> Miss {
        self.suspects.entry(path.to_owned()).or_insert(false);
        Miss::Changed
    }

    fn remember(&mut self, path: &Path, node: Option<Node>) {
        match node {
            Some(node) => self.known.insert(path.to_owned(), node),
            None => self.known.remove(path),
        };
    }
}

fn failed(cause: io::Error) -> Miss {
    Miss::Failed(cause.to_string())
}
