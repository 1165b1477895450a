//! Reads the values of refs, and says whether a repository has what they name.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix_hash::ObjectId;

use super::packed::PackedRefs;
use crate::layout::{common_folder, linked_from};
use crate::objects::Store;
use crate::reader::LARGEST_REF;

/// Returns the ids in a `packed-refs`, in hex, by the names of their refs.
pub fn packed_values(text: &[u8]) -> HashMap<PathBuf, String> {
    let packed = PackedRefs::read(text).unwrap_or_default();
    let value = |name| Some((OsStr::from_bytes(name).into(), packed.id(name)?.to_string()));
    packed.names().filter_map(value).collect()
}

/// Returns the id in a loose ref, in hex, or `ref: NAME`. Git takes the first word for the id,
/// whatever follows.
pub fn loose_value(content: &[u8]) -> Option<String> {
    let content = &content[..content.len().min(LARGEST_REF as usize)];
    if let Some(target) = content.strip_prefix(b"ref:") {
        return Some(format!("ref: {}", String::from_utf8_lossy(target.trim_ascii())));
    }
    let word = content.split(|byte| byte.is_ascii_whitespace() || *byte == 0).next()?;
    Some(ObjectId::from_hex(&word.to_ascii_lowercase()).ok()?.to_string())
}

/// Returns a test of whether the repository of the git `folder` is known to lack the object that a
/// ref's value names. One that borrows objects may have it elsewhere.
pub fn lacks_object(folder: &Path) -> impl FnMut(&str) -> bool + use<> {
    // The folder of a linked work tree may be about to come back.
    let objects = common_folder(linked_from(folder).unwrap_or(folder)).join("objects");
    let borrows = hotcell_fs::exists(&objects.join("info/alternates"));
    let mut store = Store::new(objects);
    move |value| !borrows && ObjectId::from_hex(value.as_bytes()).is_ok_and(|id| !store.has(&id))
}
