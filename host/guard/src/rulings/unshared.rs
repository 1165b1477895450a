//! Rules on changes in a tree whose writes never reach the host: a copy-on-write or a read-only one.
//!
//! The host obeys nothing that work puts there, and its own files do not tell what the cell sees. So
//! the gate makes each such call itself, unless it touches what is private.

use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Question, Ruling};
use rustix::io::Errno;

use super::{Judge, Ruled};

impl Judge<'_, '_> {
    /// `None` for any other question.
    pub(super) fn rule_if_unshared(&mut self, question: &Question) -> Option<Ruled<Ruling>> {
        let paths = match question {
            Question::Write { path, .. }
            | Question::Remove { path, .. }
            | Question::Symlink { path, .. }
            | Question::Share(path)
            | Question::Folder(path) => [path, path],
            Question::Rename { from, to, .. } => [from, to],
            _ => return None,
        };
        let mounts = &self.pass.state.search.mounts;
        let is_unshared = |path: &&WirePath| {
            let tree = mounts.tree_at(path.as_path());
            // A read-only workspace is searched and has drafts, as a writable one does.
            tree.is_some_and(|tree| !tree.writable && tree.host != mounts.workspace)
        };
        paths.iter().all(is_unshared).then(|| {
            for path in paths {
                let path = self.host(path)?;
                self.judge_masks(&path);
                self.refuse_if_hidden(Errno::ACCESS, &path)?;
            }
            Ok(Ruling::Go)
        })
    }
}
