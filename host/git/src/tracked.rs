//! What git has of a work tree's files. The cell can read all of that.

use std::path::Path;

use super::index::Index;
use super::layout;
use super::objects::Store;

/// The contents that the index of the work tree at `top` has for `file`: one, or up to three in a
/// conflict. None stands for one that cannot be read.
pub fn versions(top: &Path, file: &Path) -> Vec<Option<Vec<u8>>> {
    let (Some(folder), Ok(relative)) = (layout::folder_of(top), file.strip_prefix(top)) else {
        return Vec::new();
    };
    let mut ids = Vec::new();
    Index::read(&folder).each_entry(|entry| {
        if entry.path == relative.as_os_str().as_encoded_bytes() && ids.len() < 3 {
            ids.push(entry.id.to_vec());
        }
    });
    let mut store = Store::new(layout::common_folder(&folder).join("objects"));
    ids.iter().map(|id| store.unchecked_blob(id)).collect()
}

/// Shows `each` the path of every file that the work tree at `top` tracks, with the size that it
/// had when git last looked.
pub fn sizes(top: &Path, mut each: impl FnMut(&[u8], u32)) {
    if let Some(folder) = layout::folder_of(top) {
        Index::read(&folder).each_entry(|entry| each(entry.path, entry.size));
    }
}
