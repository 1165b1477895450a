use anyhow::{Result, ensure};
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Cut, Entry, EntryKind, FileOp, FileReply};
use hotcell_text::escaped_path;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::call::Call;
use super::definition::Tool;
use super::file_call::{self, Access};
use super::{Effect, Outcome};

#[derive(Deserialize, JsonSchema)]
pub struct ListDir {
    path: Option<String>,
    /// Levels; default 1
    depth: Option<u64>,
}

impl Tool for ListDir {
    const NAME: &str = "list_dir";
    const DESCRIPTION: &str =
        "List a folder, with file sizes. Does not descend into .git or ignored folders.";
    const EFFECT: Effect = Effect::Reads;

    async fn run(self, call: &Call) -> Result<Outcome> {
        let (given, room) = (self.path.unwrap_or_default(), call.room(None));
        let path = WirePath::new(call.path(&given)?);
        let op = FileOp::List { path, depth: self.depth.unwrap_or(1), max_bytes: room as u64 };
        match file_call::perform(call, op).await? {
            FileReply::Listed { mut entries, cut } => {
                ensure!(
                    entries.iter().map(size).sum::<usize>() <= room,
                    "the cell sent more than it was asked for"
                );
                let cut = shorten(&given, &mut entries, room).then_some(Cut::Size).or(cut);
                let mut outcome = report(&given, &entries);
                file_call::report_cut(
                    &mut outcome,
                    cut,
                    "list a subfolder, or search with a `glob`",
                );
                Ok(outcome)
            }
            other => Ok(file_call::refusal(call, Access::List, other)),
        }
    }
}

fn size(entry: &Entry) -> usize {
    let length = |path: &WirePath| path.as_path().as_os_str().len();
    1 + length(&entry.path)
        + if let EntryKind::Symlink { to } = &entry.kind { length(to) } else { 0 }
}

/// Leaves out the deepest entries until the rest fit, and says whether it left any out.
fn shorten(given: &str, entries: &mut Vec<Entry>, room: usize) -> bool {
    let mut by_depth: Vec<_> = std::mem::take(entries).into_iter().enumerate().collect();
    by_depth.sort_by_key(|(_, entry)| entry.path.as_path().iter().count());
    let fitting = file_call::fitting(by_depth.iter().map(|(_, it)| shown(given, it).0), room);
    let is_cut = fitting < by_depth.len();
    by_depth.truncate(fitting);
    by_depth.sort_by_key(|(place, _)| *place);
    entries.extend(by_depth.into_iter().map(|(_, entry)| entry));
    is_cut
}

/// The entry's fields, and its line of text.
fn shown(given: &str, entry: &Entry) -> (Value, String) {
    let path = file_call::onward(given, &entry.path);
    let (mut fields, suffix) = match &entry.kind {
        EntryKind::File { size } => (json!({"type": "file", "size": size}), format!(" ({size} B)")),
        EntryKind::Folder => (json!({"type": "dir"}), "/".to_owned()),
        EntryKind::Symlink { to } => (
            json!({"type": "symlink", "target": to.to_string()}),
            format!(" -> {}", escaped_path(to.as_path())),
        ),
        EntryKind::Other => (json!({"type": "other"}), " (special or private)".to_owned()),
    };
    fields["path"] = path.to_string_lossy().into();
    (fields, escaped_path(&path) + &suffix)
}

fn report(given: &str, entries: &[Entry]) -> Outcome {
    let mut outcome = Outcome::new(if entries.is_empty() { "no entries" } else { "" });
    let (listed, lines): (Vec<_>, Vec<_>) = entries.iter().map(|it| shown(given, it)).unzip();
    lines.iter().for_each(|line| outcome.say(line));
    outcome.set("entries", listed);
    outcome
}
