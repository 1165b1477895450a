//! What an unfinished rebase, cherry-pick, revert or `git am` leaves in a git folder. The host's git
//! obeys it when the person continues.
//!
//! It stays writable, as git in the cell needs it. What the person's own git put there is left
//! alone, and what work adds is made harmless.

mod options;
mod todo;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use hotcell_fs::{Identity, Stat};
use hotcell_text::escaped;

use crate::Activity;
use crate::pass::Pass;
use crate::quarantine::tree;
use crate::watch::Trigger;

/// The names of the state's folders in a git folder.
pub const FOLDERS: [&str; 3] = ["rebase-merge", "rebase-apply", "sequencer"];
const TODO: &str = "git-rebase-todo";
const LARGEST: u64 = 64 << 20;
const LONGEST_SHOWN: usize = 80;

/// By the identity of the state's folder, which git makes anew for each operation.
#[derive(Default)]
pub struct Sequencers(HashMap<Identity, Operation>);

#[derive(Default)]
struct Operation {
    /// The content of the person's files of options, by their names.
    options: HashMap<String, Vec<u8>>,
    /// The commands of the person's `exec` lines.
    commands: HashSet<Vec<u8>>,
    /// Whether the host's processes were searched for a git that was given more of them.
    searched: bool,
    /// Whether `exec` lines were confined, and no note has said so yet.
    untold: bool,
}

impl Sequencers {
    /// `path` has one of the names in [`FOLDERS`].
    pub fn visit_folder(path: &Path, stat: &Stat, pass: &mut Pass) {
        if stat.kind.is_dir() {
            pass.list(path).into_iter().for_each(|file| pass.visit(file, Trigger::Seen));
        }
    }

    /// `file` lies in one of those folders.
    pub fn visit_file(&mut self, file: &Path, stat: &Stat, hidden: bool, pass: &mut Pass) {
        let name = file.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        if name != TODO && !options::FILES.contains(&name) {
            return;
        }
        let Some(folder) = file.parent().and_then(hotcell_fs::stat) else { return };
        let operation = self.0.entry(folder.identity).or_default();
        // A copy of a hidden file would not be hidden.
        let content = hotcell_fs::read(file, LARGEST).ok().filter(|_| !hidden);
        // A write through a hard link raises no event.
        pass.revisit_at_settling(file);
        match content {
            Some(content) if pass.by_person(file) => operation.learn(name, content),
            Some(content) if name == TODO => operation.confine(file, stat, &content, pass),
            Some(content) if operation.options.get(name) == Some(&content) => {}
            Some(content) => options::check(file, stat, &content, pass),
            None if pass.by_person(file) || pass.defer(file) => {}
            None => pass.quarantine(file, "the host's git would obey it, and it cannot be checked"),
        }
    }
}

impl Operation {
    fn learn(&mut self, name: &str, content: Vec<u8>) {
        if name == TODO {
            self.commands = todo::commands(&content).map(<[u8]>::to_vec).collect();
        } else {
            self.options.insert(name.to_owned(), content);
        }
    }

    /// Makes work's `exec` lines run in cells alone.
    fn confine(&mut self, file: &Path, stat: &Stat, content: &[u8], pass: &mut Pass) {
        let mut confined = todo::confined(content, &self.commands);
        if confined != content && !std::mem::replace(&mut self.searched, true) {
            self.commands.extend(file.ancestors().nth(2).into_iter().flat_map(todo::given_on_host));
            confined = todo::confined(content, &self.commands);
        }
        // Most rebases are over within the wait, and are never touched.
        if confined != content && !pass.defer(file) {
            match tree::swap(file, stat, &confined) {
                Ok(swapped) => self.untold |= swapped,
                Err(_) => {
                    return pass.quarantine(file, "the host's git would run its `exec` lines");
                }
            }
        }
        if pass.activity == Activity::Settling
            && std::mem::take(&mut self.untold)
            && let Some(command) = todo::first_confined(&confined)
        {
            let command = &command[..command.len().min(LONGEST_SHOWN)];
            pass.note(format!(
                "The `exec` lines that work left in {}, such as `{}`, now run only in a cell. \
                 Continuing the rebase here runs them, and the host's git skips them.",
                pass.state.search.mounts.shown(file),
                escaped(&String::from_utf8_lossy(command))
            ));
        }
    }
}
