//! One side of a folder that is kept alike on two machines, as a remote cell's workspace is.
//!
//! The brain has one [`Tree`] and the hands have the other, each over the paths of a [`Scope`].
//! [`Tree::changes`] reports what was [`Found`] to differ since it was last asked, and the brain
//! decides what goes where. One side then gives out pieces of a file through [`Tree::read`]. The
//! other takes them in through [`Tree::stage`] until the change is [`Ready`], and [`Tree::land`]
//! makes it. This library sends nothing itself.
//!
//! Others change the folder meanwhile, and may be hostile. So every path is opened beneath the
//! root's descriptor with no symlink followed, only regular files are read, and a file is never
//! written in place: it is staged, and arrives whole by a rename.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod database;
mod node;
mod scan;
mod scope;
mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use hotcell_fs::Feed;
use hotcell_protocol::message::{Miss, Node, Piece};

use self::database::Snapshots;
pub use self::database::{database_files, database_of};
pub use self::node::{alike, bare, is_file, is_folder};
pub use self::scope::Scope;
pub use self::write::Ready;

/// The most bytes that one [`Piece`] may ask for.
pub const LARGEST_PIECE: u32 = 1 << 20;

/// Paths that changed, each with what is there now, or with `None` if it is gone.
pub type Found = BTreeMap<PathBuf, Option<Node>>;

type Staged = hotcell_fs::Staged<Arc<OwnedFd>>;

/// A folder on this machine, with what the other side has been told of it.
pub struct Tree {
    root: Arc<OwnedFd>,
    scope: Scope,
    /// Each path as it was last reported or written.
    known: BTreeMap<PathBuf, Node>,
    /// Without a feed, every search for changes is a scan.
    watch: Option<Feed>,
    /// Paths to look at, each with whether that includes all beneath it.
    unchecked: BTreeMap<PathBuf, bool>,
    snapshots: Snapshots,
    /// Databases of which no snapshot could be taken yet.
    busy_databases: BTreeSet<PathBuf>,
    /// The file whose steps are arriving.
    partial: Option<(PathBuf, Staged)>,
}

impl Tree {
    /// Opens the folder at `root`. Nothing in it is known until [`Self::changes`] is called.
    pub fn open(root: &Path, scope: Scope) -> io::Result<Self> {
        Ok(Self {
            root: Arc::new(fs::File::open(root)?.into()),
            // State is small, seldom asked about, and often written through a mapping, which raises no event.
            watch: if scope.is_state() { None } else { Feed::new() },
            scope,
            known: BTreeMap::new(),
            unchecked: BTreeMap::from([(PathBuf::new(), true)]),
            snapshots: Snapshots::new(),
            busy_databases: BTreeSet::new(),
            partial: None,
        })
    }

    /// What was at `path` when it was last reported or written.
    pub fn get(&self, path: &Path) -> Option<&Node> {
        self.known.get(path)
    }

    /// The known paths that are `top` or lie beneath it.
    pub fn beneath<'a>(&'a self, top: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        hotcell_fs::beneath(&self.known, top)
    }

    /// How many more bytes the folder's file system takes, if it says.
    pub fn room(&self) -> Option<u64> {
        let about = rustix::fs::fstatvfs(&self.root).ok().filter(|about| about.f_blocks > 0)?;
        Some(about.f_bavail.saturating_mul(about.f_frsize))
    }

    /// Reads a piece of a file, provided that the file is still the version that `piece` names.
    pub fn read(&mut self, piece: &Piece) -> Result<Vec<u8>, Miss> {
        let path = piece.path.as_path();
        if !self.scope.holds(path) || piece.length > LARGEST_PIECE {
            return Err(Miss::Failed("it is not part of the copy".into()));
        }
        let mut bytes = vec![0; piece.length as usize];
        let wanted = Some(&piece.node);
        let is_right = match self.snapshots.get(path) {
            _ if self.busy_databases.contains(&database_of(path)) => Ok(false),
            Some((node, _)) if !alike(Some(node), wanted) => Ok(false),
            Some((_, copy)) => copy.file().read_exact_at(&mut bytes, piece.offset).map(|()| true),
            None => node::open_file(&self.root, path).and_then(|file| {
                node::wait_out_tick(&piece.node);
                let read = file.read_exact_at(&mut bytes, piece.offset);
                // Asked afterwards, so that pieces of two versions never make one file.
                let is_right = alike(node::node_of(&file)?.as_ref(), wanted);
                if is_right { read.map(|()| true) } else { Ok(false) }
            }),
        };
        match is_right {
            Ok(true) => Ok(bytes),
            Err(cause) if !hotcell_fs::is_absence(&cause) => Err(failed(cause)),
            _ => Err(self.changed(path)),
        }
    }

    /// Not every change raises an event, so `path` gets another look.
    fn changed(&mut self, path: &Path) -> Miss {
        self.unchecked.entry(path.to_owned()).or_insert(false);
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
