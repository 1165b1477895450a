use anyhow::{Result, ensure};
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Entry, EntryKind, FileOp, FileReply};
use hotcell_text::escaped_path;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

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
            FileReply::Listed { entries, cut } => {
                ensure!(
                    entries.iter().map(size).sum::<usize>() <= room,
                    "the cell sent more than it was asked for"
                );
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

fn report(given: &str, entries: &[Entry]) -> Outcome {
    let mut outcome = Outcome::new(if entries.is_empty() { "no entries" } else { "" });
    let mut listed = Vec::new();
    for entry in entries {
        let path = file_call::onward(given, &entry.path);
        let (mut fields, suffix) = match &entry.kind {
            EntryKind::File { size } => {
                (json!({"type": "file", "size": size}), format!(" ({size} B)"))
            }
            EntryKind::Folder => (json!({"type": "dir"}), "/".to_owned()),
            EntryKind::Symlink { to } => (
                json!({"type": "symlink", "target": to.to_string()}),
                format!(" -> {}", escaped_path(to.as_path())),
            ),
            EntryKind::Other => (json!({"type": "other"}), " (special or private)".to_owned()),
        };
        outcome.say(&(escaped_path(&path) + &suffix));
        fields["path"] = path.to_string_lossy().into();
        listed.push(fields);
    }
    outcome.set("entries", listed);
    outcome
}
