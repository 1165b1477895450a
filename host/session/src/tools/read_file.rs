use anyhow::{Result, ensure};
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{FileOp, FileReply, Page};
use schemars::JsonSchema;
use serde::Deserialize;

use super::call::Call;
use super::definition::Tool;
use super::file_call::{self, Access};
use super::{Effect, Outcome};

#[derive(Deserialize, JsonSchema)]
pub struct ReadFile {
    path: String,
    /// First line, from 1
    offset: Option<u64>,
    /// Most lines
    limit: Option<u64>,
    /// First byte of the first line, from 1, to read on in a line that was cut
    column: Option<u64>,
}

impl Tool for ReadFile {
    const NAME: &str = "read_file";
    const DESCRIPTION: &str = "Read a text file. A long one comes in pages: go on at next_offset.";
    const EFFECT: Effect = Effect::Reads;

    async fn run(self, call: &Call) -> Result<Outcome> {
        let first_line = self.offset.unwrap_or(1).max(1);
        let room = call.room(None);
        let op = FileOp::Read {
            path: WirePath::new(call.path(&self.path)?),
            first_line,
            skip: self.column.unwrap_or(1).saturating_sub(1),
            lines: self.limit.filter(|&limit| limit > 0),
            max_bytes: room as u64,
        };
        match file_call::perform(call, op).await? {
            FileReply::Read(page) => {
                ensure!(page.content.len() <= room, "the cell sent more than it was asked for");
                Ok(report(page, first_line))
            }
            other => Ok(file_call::refusal(call, Access::Read, other)),
        }
    }
}

fn report(page: Page, first_line: u64) -> Outcome {
    let exact = str::from_utf8(&page.content).is_ok();
    let content = String::from_utf8_lossy(&page.content);
    let mut outcome = Outcome::new(&*content);
    outcome.set("total_lines", page.total_lines);
    outcome.set("next_offset", page.next_line);
    if let Some(skip) = page.next_skip {
        let column = skip.saturating_add(1);
        outcome.set("next_column", column);
        outcome.say(&format!("[line cut; its rest is at offset={first_line} column={column}]"));
    }
    let total = page.total_lines.map_or("too many to count".to_owned(), |total| total.to_string());
    match page.next_line {
        Some(next) => outcome.say(&format!("[more at offset={next}; total lines: {total}]")),
        None if first_line > 1 || content.is_empty() => {
            outcome.say(&format!("[end of file; total lines: {total}]"));
        }
        None => {}
    }
    outcome.set("content", content);
    outcome.add_notes((!exact).then(|| {
        "Bytes that are not UTF-8 are shown as U+FFFD, so writing this text back would change them."
            .to_owned()
    }));
    outcome
}
