//! What an unfinished rebase, cherry-pick, revert or `git am` leaves in a git folder. The host's git
//! obeys it when the person continues.
//!
//! The cell has it as its git wrote it. The host gets a harmless version, in which what the person's
//! own git put there stays.

mod options;
mod todo;

use std::path::Path;

/// The names of the state's folders in a git folder.
pub const FOLDERS: [&str; 3] = ["rebase-merge", "rebase-apply", "sequencer"];
/// The files in those that can name a program, or a file to write.
pub const FILES: [&str; 5] = [TODO, "strategy", "strategy_opts", "apply-opt", "opts"];

const TODO: &str = "git-rebase-todo";
const LONGEST_SHOWN: usize = 80;

/// What the host may have of the `content` that work wants in `file`, where it has `old` now.
pub fn harmless(file: &Path, content: &[u8], old: Option<&[u8]>) -> Vec<u8> {
    match file.ends_with(TODO) {
        true => todo::confined(
            content,
            &todo::commands(old.unwrap_or_default()).map(<[u8]>::to_vec).collect(),
        ),
        false => options::harmless(file, content),
    }
}

/// The start of the first command in `todo` that runs only in a cell.
pub fn first_confined(todo: &[u8]) -> Option<String> {
    let command = todo::first_confined(todo)?;
    Some(String::from_utf8_lossy(&command[..command.len().min(LONGEST_SHOWN)]).into_owned())
}
