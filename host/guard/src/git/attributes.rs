//! Says which files have a filter of their own among git's attributes. That would take the place of
//! the one which keeps git from storing a notice.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use gix_attributes::search::{MetadataCollection, Outcome};
use gix_glob::pattern::Case;
use hotcell_git::layout;

use super::Repositories;

const IN_WORK_TREE: &str = ".gitattributes";
const IN_GIT_FOLDER: &str = "info/attributes";
const LARGEST: u64 = 1 << 20;

/// Whether a change to the file at `path` can give another a filter.
pub fn holds_attributes(path: &Path) -> bool {
    path.ends_with(IN_WORK_TREE) || path.ends_with(IN_GIT_FOLDER)
}

/// The attributes that were read so far, by the top of their work tree. Git LFS can list thousands of files there.
#[derive(Default)]
pub struct Attributes(HashMap<PathBuf, WorkTree>);

#[derive(Default)]
struct WorkTree {
    search: gix_attributes::Search,
    names: MetadataCollection,
    folders_read: HashSet<PathBuf>,
}

impl Attributes {
    pub fn give_a_filter(&mut self, path: &Path, repositories: &Repositories) -> bool {
        let mut tops = repositories.tops_around(path);
        tops.any(|top| self.0.entry(top.to_owned()).or_default().gives_a_filter(path, top))
    }
}

impl WorkTree {
    fn gives_a_filter(&mut self, path: &Path, top: &Path) -> bool {
        let folders = Vec::from_iter(path.ancestors().skip(1).take_while(|it| it.starts_with(top)));
        // A deeper file outranks those above it, as it is read later.
        for folder in folders.into_iter().rev() {
            if self.folders_read.insert(folder.to_owned()) {
                self.read(&folder.join(IN_WORK_TREE), folder, top);
                if let Some(git) = (folder == top).then(|| layout::folder_of(top)).flatten() {
                    self.read(&layout::common_folder(&git).join(IN_GIT_FOLDER), top, top);
                }
            }
        }
        let relative = path.strip_prefix(top).unwrap_or(path).as_os_str().as_encoded_bytes();
        let mut found = Outcome::default();
        found.initialize(&self.names);
        self.search.pattern_matching_relative_path(
            relative.into(),
            Case::Sensitive,
            Some(false),
            &mut found,
        );
        found.iter().any(|it| it.assignment.name.as_str() == "filter")
    }

    /// Takes in `file`, whose patterns start at `folder`.
    fn read(&mut self, file: &Path, folder: &Path, top: &Path) {
        let Ok(text) = hotcell_fs::read(file, LARGEST) else { return };
        let (source, has_macros) = (folder.join(IN_WORK_TREE), folder == top);
        let added =
            self.search.add_patterns_buffer(&text, source, Some(top), &mut self.names, has_macros);
        if let Err(error) = added {
            tracing::debug!(?file, %error, "cannot read attributes");
        }
    }
}
