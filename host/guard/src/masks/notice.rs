//! Chooses what a cell finds in the place of a private file, and words the notice that it reads there.

use std::path::Path;

use gix_attributes::search::{MetadataCollection, Outcome};
use gix_glob::pattern::Case;
use hotcell_credentials::Kind;
use hotcell_fs::Stat;
use hotcell_git::layout;
use hotcell_protocol::message::{Cover, Notice};

use super::{Masks, Secret, key_names};
use crate::git::Repositories;

/// What marks a checkout whose version control would take a notice for the person's file.
const OTHER_CHECKOUTS: [&str; 7] = [".hg", ".sl", ".bzr", "_darcs", ".pijul", ".fslckout", ".svn"];
/// Where git reads attributes.
const IN_WORK_TREE: &str = ".gitattributes";
const IN_GIT_FOLDER: &str = "info/attributes";
/// Of a `.env`, and of a file of git's attributes.
const LARGEST_READ: u64 = 1 << 20;

/// It has no quote and no character that a shell would expand, for loaders that ignore comments.
const HOW_TO_ASK: &str = "this private file, and shows these comments in its place.\n\
    # To ask for it, call sandbox_request with its path, or have a person run hotcell grant on it.\n";

impl Masks {
    /// The cover for the private file at `path`: a notice, unless that could pass for the file.
    pub fn withheld(
        &self,
        path: &Path,
        stat: &Stat,
        secret: &Secret,
        repositories: &mut Repositories,
        workspace: &Path,
    ) -> Cover {
        if !stat.kind.is_file() {
            return Cover::Hide;
        }
        let decoy = repositories.decoy_for(path);
        let is_inside = path.starts_with(workspace);
        let has = |name| hotcell_fs::exists(&workspace.join(name));
        let is_of_other_checkout =
            || OTHER_CHECKOUTS.into_iter().any(has) || (has(".jj") && !has(".git"));
        let stays_closed = match secret {
            // Git would go on without the repository's settings.
            Secret::Content(suspicion, _) if suspicion.kind == Kind::GitConfig => true,
            // Programs expect to be refused the system's secrets.
            _ if !is_inside => matches!(secret, Secret::Roots) || path.starts_with("/etc"),
            _ => *self.has_other_checkout.get_or_init(is_of_other_checkout),
        };
        // Jujutsu obeys git's excludes, but runs no filter.
        if stays_closed || (decoy.is_some() && has(".jj")) || has_own_filter(path, repositories) {
            return decoy.unwrap_or(Cover::Hide);
        }
        let text = text_for(path).into_bytes();
        Cover::Notice(match decoy {
            Some(Cover::Decoy { size, mtime, executable }) => {
                // A size of 0 has git compare the bytes, and the filter must then know the notice.
                let size = if size == 0 { text.len() as u64 } else { size };
                Notice { text, tracked_size: Some(size), mtime, executable }
            }
            // With another time, `make` would think the file outdated.
            _ => Notice { text, tracked_size: None, mtime: stat.modified.0, executable: false },
        })
    }
}

fn text_for(path: &Path) -> String {
    let mut text = format!("{} {HOW_TO_ASK}", Notice::MARK);
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_dotenv = name.starts_with(".env.") || name.ends_with(".env");
    let content = is_dotenv.then(|| hotcell_fs::read(path, LARGEST_READ).ok()).flatten();
    let keys = content.map(|it| key_names::of(&it)).unwrap_or_default();
    if !keys.is_empty() {
        text.push_str("# Among the withheld keys are:\n");
    }
    text.extend(keys.iter().map(|key| format!("#   {key}\n")));
    text
}

/// Whether a change to the file at `path` can give a private file a filter of its own.
pub fn holds_attributes(path: &Path) -> bool {
    path.ends_with(IN_WORK_TREE) || path.ends_with(IN_GIT_FOLDER)
}

/// Whether a repository's attributes say which filter `path` has. That would take the place of the
/// one which keeps git from storing a notice.
fn has_own_filter(path: &Path, repositories: &Repositories) -> bool {
    repositories.tops_around(path).any(|top| {
        let read = |file: &Path| hotcell_fs::read(file, LARGEST_READ).unwrap_or_default();
        let folders = path.ancestors().skip(1).take_while(|it| it.starts_with(top));
        let mut files: Vec<_> = folders.map(|it| (read(&it.join(IN_WORK_TREE)), it)).collect();
        files.reverse();
        let common = layout::folder_of(top).map(|it| layout::common_folder(&it));
        files.extend(common.map(|it| (read(&it.join(IN_GIT_FOLDER)), top)));
        if files.iter().all(|(text, _)| memchr::memmem::find(text, b"filter").is_none()) {
            return false;
        }
        let (mut search, mut names) =
            (gix_attributes::Search::default(), MetadataCollection::default());
        let is_unread = files.iter().any(|(text, folder)| {
            let (source, has_macros) = (folder.join(IN_WORK_TREE), *folder == top);
            search.add_patterns_buffer(text, source, Some(top), &mut names, has_macros).is_err()
        });
        let relative = path.strip_prefix(top).unwrap_or(path).as_os_str().as_encoded_bytes();
        let mut found = Outcome::default();
        found.initialize(&names);
        search.pattern_matching_relative_path(
            relative.into(),
            Case::Sensitive,
            Some(false),
            &mut found,
        );
        is_unread || found.iter().any(|it| it.assignment.name.as_str() == "filter")
    })
}
