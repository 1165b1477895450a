use anyhow::Result;
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{FileOp, FileReply};
use hotcell_text::escaped_path;
use schemars::JsonSchema;
use serde::Deserialize;

use super::call::Call;
use super::definition::Tool;
use super::file_call::{self, Access};
use super::{Effect, Outcome};

#[derive(Deserialize, JsonSchema)]
pub struct EditFile {
    path: String,
    /// The exact text, with enough around it to be unique
    old: String,
    new: String,
    /// Replace every occurrence
    all: Option<bool>,
}

impl Tool for EditFile {
    const NAME: &str = "edit_file";
    const DESCRIPTION: &str = "Replace text in a file. All else stays, line endings too. \
        If `old` is missing or ambiguous, the error shows the nearest lines.";
    const EFFECT: Effect = Effect::Edits;

    async fn run(self, call: &Call) -> Result<Outcome> {
        let op = FileOp::Edit {
            path: WirePath::new(call.path(&self.path)?),
            old: self.old.into_bytes(),
            new: self.new.into_bytes(),
            all: self.all.unwrap_or(false),
        };
        match file_call::perform(call, op).await? {
            FileReply::Edited { path, replacements, line, drifted } => {
                let path = path.as_path();
                let what = match replacements {
                    1 => "1 replacement".to_owned(),
                    many => format!("{many} replacements, the first"),
                };
                let mut outcome =
                    Outcome::new(format!("edited {}: {what} at line {line}", escaped_path(path)));
                outcome.set("path", path.to_string_lossy());
                outcome.set("replacements", replacements);
                outcome.add_notes(drifted.then(|| file_call::DRIFTED.to_owned()));
                Ok(outcome)
            }
            other => Ok(file_call::refusal(call, Access::Edit, other)),
        }
    }
}
