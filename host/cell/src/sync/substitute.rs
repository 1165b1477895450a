//! What a copy holds in the place of the host's file: a proposed version, one without credentials,
//! or a blank.
//!
//! The ledger knows a version by a *mark*: a node that has its digest, and a stamp of the host's
//! file beside it. So a proposal that is answered looks like any other change on the host's side,
//! even to a later cell.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use hotcell_guard::proposals::{Form, Version};
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Cover, Node, NodeKind, Piece};
use hotcell_sync::{LARGEST_PIECE, Tree, bare};
use sha2::{Digest, Sha256};

/// The mode of a mark, which no node of a real file has.
const MARK: u32 = 0o1000;

/// A file or a symlink that is sent from memory.
#[derive(Clone)]
pub struct Substitute {
    pub node: Node,
    pub bytes: Vec<u8>,
}

impl Substitute {
    pub fn of(Version { form, bytes }: Version) -> Self {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        let node = match form {
            Form::Symlink => bare(NodeKind::Symlink(WirePath::new(OsStr::from_bytes(&bytes))), 0),
            Form::File(mode) => Node {
                size: bytes.len() as u64,
                mtime: (now.as_secs() as i64, now.subsec_nanos()),
                ..bare(NodeKind::File, mode)
            },
        };
        Self { node, bytes }
    }

    /// A file that holds nothing of the host's. It is like its mask, for where none can be mounted.
    pub fn blank(mask: Option<&Cover>) -> Self {
        let node = match mask {
            Some(Cover::Notice(notice)) if notice.size() <= LARGEST_PIECE.into() => {
                let file = bare(NodeKind::File, if notice.executable { 0o555 } else { 0o444 });
                let node = Node { size: notice.size(), mtime: (notice.mtime, 0), ..file };
                return Self { node, bytes: notice.bytes() };
            }
            Some(&Cover::Decoy { size, mtime, executable }) if size <= LARGEST_PIECE.into() => {
                let mode = if executable { 0o100 } else { 0 };
                Node { size, mtime: (mtime, 0), ..bare(NodeKind::File, mode) }
            }
            _ => bare(NodeKind::File, 0),
        };
        Self { bytes: vec![0; node.size as usize], node }
    }
}

/// The version that is described by `node`, and has these `bytes` if it is a file.
pub fn version_of(node: &Node, bytes: Vec<u8>) -> Version {
    match &node.kind {
        NodeKind::Symlink(to) => {
            Version { form: Form::Symlink, bytes: to.as_path().as_os_str().as_bytes().to_vec() }
        }
        _ => Version { form: Form::File(node.mode & 0o777), bytes },
    }
}

/// Says that the copy has `version`, or nothing, while the host has `host`.
pub fn mark(version: Option<&Version>, host: Option<&Node>) -> Node {
    let size = version.filter(|it| !it.is_symlink()).map_or(0, |it| it.bytes.len() as u64);
    let digest = version.map_or(0, |it| {
        digest(u8::from(it.is_executable()) + 2 * u8::from(it.is_symlink()), &it.bytes)
    });
    Node { size, inode: digest, mtime: stamp(host), ..bare(NodeKind::File, MARK) }
}

pub fn is_mark(node: Option<&Node>) -> bool {
    node.is_some_and(|node| node.mode == MARK)
}

/// It changes with the host's own file, and not with the proposals for it.
pub fn stamp(here: Option<&Node>) -> (i64, u32) {
    let Some(node) = here else { return (0, 0) };
    match &node.kind {
        NodeKind::File => node.ctime.unwrap_or(node.mtime),
        NodeKind::Folder => (0, 1),
        NodeKind::Symlink(to) => (digest(0, to.as_path().as_os_str().as_bytes()) as i64, 2),
    }
}

/// Whether `marked` stands for the content of `here`, which is a mark too or what `tree` has at `path`.
pub fn has_content_of(marked: &Node, here: Option<&Node>, path: &Path, tree: &mut Tree) -> bool {
    let Some(node) = here else { return marked.inode == 0 };
    if is_mark(here) {
        return marked.inode == node.inode;
    }
    if node.kind == NodeKind::Folder || node.size != marked.size {
        return false;
    }
    let bytes = read_whole(node, path, tree);
    bytes.is_some_and(|it| mark(Some(&version_of(node, it)), None).inode == marked.inode)
}

/// The bytes at `path`, while the file there is `node`.
pub fn read_whole(node: &Node, path: &Path, tree: &mut Tree) -> Option<Vec<u8>> {
    let read = |offset: u64| {
        let length = (node.size - offset).min(LARGEST_PIECE.into()) as u32;
        tree.read(&Piece { path: WirePath::new(path), node: node.clone(), offset, length }).ok()
    };
    let pieces: Option<Vec<_>> = (0..node.size).step_by(LARGEST_PIECE as usize).map(read).collect();
    pieces.map(|all| all.concat())
}

fn digest(kind: u8, bytes: &[u8]) -> u64 {
    let whole = Sha256::new_with_prefix([kind]).chain_update(bytes).finalize();
    whole.iter().take(8).fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}
