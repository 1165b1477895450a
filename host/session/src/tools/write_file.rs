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
pub struct WriteFile {
    path: String,
    content: String,
}

impl Tool for WriteFile {
    const NAME: &str = "write_file";
    const DESCRIPTION: &str = "Create a file or replace all its content. Makes missing folders.";
    const EFFECT: Effect = Effect::Replaces;

    async fn run(self, call: &Call) -> Result<Outcome> {
        let size = self.content.len();
        let path = WirePath::new(call.path(&self.path)?);
        let op = FileOp::Write { path, content: self.content.into_bytes() };
        match file_call::perform(call, op).await? {
            FileReply::Written(written) => {
                let path = written.as_path();
                let mut outcome =
                    Outcome::new(format!("wrote {size} bytes to {}", escaped_path(path)));
                outcome.set("path", path.to_string_lossy());
                Ok(outcome)
            }
            other => Ok(file_call::refusal(call, Access::Write, other)),
        }
    }
}
