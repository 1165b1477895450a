//! The contents of commits, tags and trees.

use gix_hash::{Kind, ObjectId};

use super::BlobKind;

/// What the search needs of a commit.
pub struct Commit {
    /// The tree at its top.
    pub tree: ObjectId,
    /// The parents that the commit itself names, whatever grafts say.
    pub parents: Vec<ObjectId>,
    /// The committer's date in seconds. It orders the search and decides nothing.
    pub time: i64,
}

/// One name in a tree.
pub struct TreeEntry<'a> {
    /// It has no slash.
    pub name: &'a [u8],
    /// None for a tree or a submodule.
    pub kind: Option<BlobKind>,
    /// The object that has the name.
    pub id: ObjectId,
}

/// Reads the headers of a commit.
pub fn commit(content: &[u8]) -> Option<Commit> {
    let mut lines = content.split(|&byte| byte == b'\n').take_while(|it| !it.is_empty()).peekable();
    let tree = id_after(b"tree ", lines.next()?)?;
    let mut parents = Vec::new();
    while let Some(line) = lines.next_if(|line| line.starts_with(b"parent ")) {
        parents.push(id_after(b"parent ", line)?);
    }
    let committer = lines.find(|line| line.starts_with(b"committer "));
    let time = committer.and_then(|line| {
        str::from_utf8(line.rsplit(|&byte| byte == b' ').nth(1)?).ok()?.parse().ok()
    });
    Some(Commit { tree, parents, time: time.unwrap_or_default() })
}

/// The object that an annotated tag points at.
pub fn tagged(content: &[u8]) -> Option<ObjectId> {
    id_after(b"object ", content.split(|&byte| byte == b'\n').next()?)
}

fn id_after(prefix: &[u8], line: &[u8]) -> Option<ObjectId> {
    ObjectId::from_hex(&line.strip_prefix(prefix)?.to_ascii_lowercase()).ok()
}

/// Reads a tree. None also if a name has a slash, which a checkout would take for a path.
pub fn tree(mut content: &[u8], hash: Kind) -> Option<Vec<TreeEntry<'_>>> {
    let mut entries = Vec::new();
    while !content.is_empty() {
        let (head, rest) = content.split_at(memchr::memchr(0, content)?);
        let (mode, name) = head.split_at(memchr::memchr(b' ', head)?);
        let mode = u32::from_str_radix(str::from_utf8(mode).ok()?, 8).ok()?;
        let kind = match mode & 0o170_000 {
            0o100_000 if mode & 0o100 == 0 => Some(BlobKind::File),
            0o100_000 => Some(BlobKind::Executable),
            0o120_000 => Some(BlobKind::Symlink),
            _ => None,
        };
        let name = Some(&name[1..]).filter(|name| !name.contains(&b'/'))?;
        let (id, rest) = rest[1..].split_at_checked(hash.len_in_bytes())?;
        entries.push(TreeEntry { name, kind, id: ObjectId::try_from(id).ok()? });
        content = rest;
    }
    Some(entries)
}
