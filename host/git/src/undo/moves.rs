//! Says which refs move when some files of a git folder change.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::packed::PackedRefs;
use super::refs::loose_value;
use crate::reader::{LARGEST_PACKED_REFS, LARGEST_REF};

/// One ref that an undo moves. `from` and `to` are commit ids in hex, or `ref: refs/heads/x` for a
/// symbolic one; None where it does not exist. A cell may have chosen any of these texts, so they
/// must be escaped for a terminal.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RefMove {
    /// `HEAD`, or a whole name such as `refs/heads/main`.
    pub name: String,
    /// Its present value.
    pub from: Option<String>,
    /// Its coming value.
    pub to: Option<String>,
}

/// A file's path from its git folder, its present bytes and its coming ones.
type Written<'a> = (&'a Path, Option<&'a [u8]>, Option<&'a [u8]>);

/// `written` has the files of the git `folder` (absolute) that are about to change, by their paths
/// from that folder, with their present and coming bytes (None: absent). The other files are read
/// from the disk as needed. Lists HEAD and the refs whose value really changes, sorted by name:
/// packing or unpacking refs moves none.
///
/// A ref that git could not read counts as absent. The refs of a reftable are not listed.
pub fn ref_moves(folder: &Path, written: &[Written<'_>]) -> Vec<RefMove> {
    let written: HashMap<_, _> =
        written.iter().map(|&(path, from, to)| (path.as_os_str().as_bytes(), [from, to])).collect();
    let mut names: BTreeSet<_> = written.keys().copied().filter(|name| is_ref(name)).collect();
    let read = |name, limit| hotcell_fs::read(&folder.join(OsStr::from_bytes(name)), limit).ok();

    let on_disk;
    let lists = match written.get(&b"packed-refs"[..]) {
        Some(lists) => *lists,
        None if names.is_empty() => return Vec::new(),
        None => {
            on_disk = read(b"packed-refs", LARGEST_PACKED_REFS);
            [on_disk.as_deref(); 2]
        }
    };
    let lists = lists.map(|text| text.and_then(PackedRefs::read).unwrap_or_default());
    let listed = lists.iter().flat_map(PackedRefs::names);
    names.extend(listed.filter(|name| lists[0].id(name) != lists[1].id(name) && is_ref(name)));

    let moves = names.into_iter().filter_map(|name| {
        let on_disk = (!written.contains_key(name)).then(|| read(name, LARGEST_REF)).flatten();
        let loose = written.get(name).copied().unwrap_or([on_disk.as_deref(); 2]);
        let [from, to] = [0, 1].map(|side| match loose[side] {
            Some(content) => loose_value(content),
            None => lists[side].id(name).map(|id| id.to_string()),
        });
        (from != to).then(|| RefMove { name: String::from_utf8_lossy(name).into_owned(), from, to })
    });
    moves.collect()
}

/// Returns what the ref `name` holds in the git `folder`, loose or packed, as a [`RefMove`] has it.
pub fn present_value(folder: &Path, name: &str) -> Option<String> {
    let name = Some(name).filter(|name| is_ref(name.as_bytes()))?;
    if let Ok(loose) = hotcell_fs::read(&folder.join(name), LARGEST_REF) {
        return loose_value(&loose);
    }
    let list = hotcell_fs::read(&folder.join("packed-refs"), LARGEST_PACKED_REFS).ok()?;
    Some(PackedRefs::read(&list)?.id(name.as_bytes())?.to_string())
}

/// No such name leads out of the git folder.
fn is_ref(name: &[u8]) -> bool {
    let is_plain = |it: &[u8]| !it.is_empty() && !it.starts_with(b".") && !it.ends_with(b".lock");
    name == b"HEAD" || (name.starts_with(b"refs/") && name.split(|&it| it == b'/').all(is_plain))
}
