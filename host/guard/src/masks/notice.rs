//! Chooses what a cell finds in the place of a private file, and words the notice that it reads there.

use std::path::Path;

use hotcell_credentials::Kind;
use hotcell_fs::Stat;
use hotcell_protocol::message::{Cover, Notice};

use super::{Masks, Secret, key_names};
use crate::git::Repositories;
use crate::pass::Pass;

/// What marks a checkout whose version control would take a notice for the person's file.
const OTHER_CHECKOUTS: [&str; 7] = [".hg", ".sl", ".bzr", "_darcs", ".pijul", ".fslckout", ".svn"];
/// Of a `.env`.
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
        pass: &mut Pass,
    ) -> Cover {
        if !stat.kind.is_file() {
            return Cover::Hide;
        }
        let decoy = repositories.decoy_for(path);
        let workspace = &pass.state.search.mounts.workspace;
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
        if stays_closed
            || (decoy.is_some() && has(".jj"))
            || pass.attributes.give_a_filter(path, repositories)
        {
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
