//! Git's index, which work can write and which is therefore hostile.
//!
//! Decoding a large one takes milliseconds, so a question first looks for the bytes that a
//! positive answer would need, where it can.

use std::cell::{Cell, OnceCell};
use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix_hash::Kind;
use hotcell_protocol::message::Cover;
use hotcell_text::hex;
use memchr::memmem;

use super::entries::{self, Entry, Extensions};
use super::{config, layout};

const LARGEST: u64 = 512 << 20;
/// A few bytes of a compressed index can stand for a long path.
const MOST_PATH_BYTES: usize = 32 << 20;

/// After so many searches, decoding it once is cheaper. A project can track hundreds of test keys.
const MOST_SEARCHES: usize = 16;

/// The bytes of one repository's index, which are decoded only as far as a question needs.
pub struct Index {
    folder: PathBuf,
    /// None if there is a file that cannot be read.
    data: Option<Vec<u8>>,
    hash: OnceCell<Kind>,
    /// How often it was searched for a blob.
    searches: Cell<usize>,
    /// The starts of its blobs' hashes, in order, once it was searched often.
    blobs: OnceCell<Vec<[u8; 20]>>,
}

impl Index {
    /// Reads the index of the git folder `folder`. A missing index is an empty one.
    pub fn read(folder: &Path) -> Self {
        Self::read_file(folder, &folder.join("index"))
    }

    fn read_file(folder: &Path, file: &Path) -> Self {
        let data = match hotcell_fs::read(file, LARGEST) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Some(Vec::new()),
            other => other.ok(),
        };
        Self::of(folder, data)
    }

    /// Takes `data` for the index of the git folder `folder`. Without any, it cannot be read.
    pub fn of(folder: &Path, data: Option<Vec<u8>>) -> Self {
        Self {
            folder: folder.to_owned(),
            data,
            hash: OnceCell::new(),
            searches: Cell::new(0),
            blobs: OnceCell::new(),
        }
    }

    /// Whether the index names a blob with exactly this `content`.
    pub fn has_blob(&self, content: &[u8]) -> bool {
        let mut hasher = gix_hash::hasher(self.hash());
        hasher.update(format!("blob {}\0", content.len()).as_bytes());
        hasher.update(content);
        let Ok(id) = hasher.try_finalize() else { return false };
        if self.searches.replace(self.searches.get() + 1) >= MOST_SEARCHES {
            let start = id.as_bytes().first_chunk();
            return start.is_some_and(|start| self.blobs().binary_search(start).is_ok());
        }
        let has = |index: &Self| index.holds(id.as_bytes());
        has(self) || self.shared().is_some_and(|shared| has(&shared))
    }

    fn blobs(&self) -> &[[u8; 20]] {
        self.blobs.get_or_init(|| {
            let mut blobs = Vec::new();
            self.each_entry(|entry| blobs.extend(entry.id.first_chunk::<20>()));
            blobs.sort_unstable();
            blobs
        })
    }

    /// Those of the relative `paths` that the index names. A path that a split index has dropped
    /// counts for as long as the shared half names it.
    pub fn tracked_among(&self, paths: &HashSet<Vec<u8>>) -> HashSet<Vec<u8>> {
        let mut tracked = HashSet::new();
        self.each_entry(|entry| tracked.extend(paths.get(entry.path).cloned()));
        tracked
    }

    /// Whether it names a path beneath the relative `folder`, or cannot be read.
    pub fn may_track_beneath(&self, folder: &Path) -> bool {
        let (start, mut tracks) = ([folder.as_os_str().as_bytes(), b"/"].concat(), false);
        self.each_entry(|entry| tracks |= entry.path.starts_with(&start));
        tracks || self.data.is_none()
    }

    /// A cover that git takes for the unchanged file, if it tracks `relative`.
    pub fn decoy(&self, relative: &Path) -> Option<Cover> {
        // Version 4 leaves out what a path shares with the one before it.
        let compressed = self.data.as_ref()?.get(7) == Some(&4);
        let path = relative.as_os_str().as_bytes();
        if !compressed && !self.holds(&[path, b"\0"].concat()) {
            return None;
        }
        let mut decoy = None;
        self.entries(|Entry { path: tracked, mode, size, mtime, .. }| {
            if tracked == path {
                let executable = mode == 0o100_755;
                decoy = Some(Cover::Decoy { size: size.into(), mtime: mtime.into(), executable });
            }
        })?;
        decoy
    }

    /// Whether the index may have a gitlink as git writes them. One that work forged can look
    /// otherwise.
    pub fn may_have_gitlinks(&self) -> bool {
        self.holds(&0o160_000_u32.to_be_bytes()) || self.holds(b"link\0")
    }

    /// The folders in which git would look for a submodule, or None if that cannot be told.
    pub fn gitlinks(&self) -> Option<Vec<PathBuf>> {
        if self.data.as_ref()?.is_empty() {
            return Some(Vec::new());
        }
        let mut links = self.paths(|entry| entry.is_gitlink())?;
        if let Some(shared) = self.shared() {
            // An entry without a name replaces one of the shared index.
            let replaces = links.iter().any(|path| path.as_os_str().is_empty());
            links.extend(shared.paths(|entry| replaces || entry.is_gitlink())?);
        }
        links.retain(|path| !path.as_os_str().is_empty());
        Some(links)
    }

    pub(crate) fn each_entry(&self, mut each: impl FnMut(Entry<'_>)) {
        for index in [Some(self), self.shared().as_ref()].into_iter().flatten() {
            index.entries(&mut each);
        }
    }

    fn paths(&self, wanted: impl Fn(&Entry<'_>) -> bool) -> Option<Vec<PathBuf>> {
        let (mut paths, mut bytes) = (Vec::new(), 0);
        self.entries(|entry| {
            if wanted(&entry) && bytes <= MOST_PATH_BYTES {
                bytes += size_of::<PathBuf>() + entry.path.len();
                paths.push(OsStr::from_bytes(entry.path).into());
            }
        })?;
        (bytes <= MOST_PATH_BYTES).then_some(paths)
    }

    /// The other half of a split index.
    fn shared(&self) -> Option<Self> {
        Some(Self::read_file(&self.folder, &self.shared_file()?))
    }

    /// The file that holds the other half of the index, if the index is split.
    pub fn shared_file(&self) -> Option<PathBuf> {
        // The extension's name, and the start of its length.
        let id = self.holds(b"link\0").then(|| self.entries(|_| {})?.shared)??;
        Some(self.folder.join(format!("sharedindex.{}", hex(id))))
    }

    fn holds(&self, bytes: &[u8]) -> bool {
        self.data.as_ref().is_some_and(|data| memmem::find(data, bytes).is_some())
    }

    fn hash(&self) -> Kind {
        *self.hash.get_or_init(|| {
            let settings = config::read(&layout::common_folder(&self.folder).join("config"));
            let format = settings.iter().rfind(|setting| setting.is("extensions", "objectformat"));
            match format.and_then(|setting| setting.value.as_deref()) {
                Some(b"sha256") => Kind::Sha256,
                _ => Kind::Sha1,
            }
        })
    }

    fn entries(&self, each: impl FnMut(Entry<'_>)) -> Option<Extensions<'_>> {
        entries::read(self.data.as_ref()?, self.hash().len_in_bytes(), each)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Repository;

    #[test]
    fn tracked_paths_are_found_in_each_form_of_index() {
        let set = |paths: &[&str]| paths.iter().map(|path| path.as_bytes().to_vec()).collect();
        for form in ["--index-version=2", "--index-version=4", "--split-index"] {
            let repository = Repository::new("sha1");
            repository.commit("a/old", "1");
            repository.commit("other", "1");
            repository.git(&format!("update-index {form}"));
            repository.write("a/new", "2");
            repository.git("-c splitIndex.maxPercentChange=100 add a/new");
            let index = Index::read(&repository.common());
            assert_eq!(index.shared_file().is_some(), form == "--split-index");
            let asked = set(&["a", "a/old", "a/new", "a/none"]);
            assert_eq!(index.tracked_among(&asked), set(&["a/old", "a/new"]), "{form}");
        }
    }
}
