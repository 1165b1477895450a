use anyhow::{Result, ensure};
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Cut, FileOp, FileReply, Hit, Query};
use hotcell_text::{escaped, escaped_path};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::call::Call;
use super::definition::Tool;
use super::file_call::{self, Access};
use super::{Effect, Outcome};

const DEFAULT_LIMIT: u64 = 200;

#[derive(Deserialize, JsonSchema)]
pub struct Search {
    /// Regex for one line, as in ripgrep. Without it, lists files
    pattern: Option<String>,
    /// Files to take, from `path`: *.{ts,tsx}, src/**/*.rs, !*.md
    glob: Option<String>,
    /// Folder or file
    path: Option<String>,
    /// Lines around each match
    context: Option<u64>,
    ignore_case: Option<bool>,
    include_ignored: Option<bool>,
    /// Most matches; default 200
    limit: Option<u64>,
}

impl Tool for Search {
    const NAME: &str = "search";
    const DESCRIPTION: &str =
        "Find text in files, or files by name. Skips .git, binaries and what .gitignore lists.";
    const EFFECT: Effect = Effect::Reads;

    async fn run(self, call: &Call) -> Result<Outcome> {
        let (given, room) = (self.path.unwrap_or_default(), call.room(None));
        let query = Query {
            path: WirePath::new(call.path(&given)?),
            pattern: self.pattern.filter(|pattern| !pattern.is_empty()),
            glob: self.glob.filter(|glob| !glob.is_empty()),
            ignore_case: self.ignore_case.unwrap_or(false),
            context: self.context.unwrap_or(0),
            include_ignored: self.include_ignored.unwrap_or(false),
            limit: self.limit.filter(|&limit| limit > 0).unwrap_or(DEFAULT_LIMIT),
            max_bytes: room as u64,
        };
        match file_call::perform(call, FileOp::Search(query)).await? {
            FileReply::Found { mut hits, cut } => {
                ensure!(
                    hits.iter().map(size).sum::<usize>() <= room,
                    "the cell sent more than it was asked for"
                );
                let fitting = file_call::fitting(hits.iter().map(|hit| fields(&given, hit)), room);
                let cut = (fitting < hits.len()).then_some(Cut::Size).or(cut);
                hits.truncate(fitting);
                let mut outcome = report(&given, hits);
                file_call::report_cut(&mut outcome, cut, "narrow `pattern`, `glob` or `path`");
                Ok(outcome)
            }
            other => Ok(file_call::refusal(call, Access::Search, other)),
        }
    }
}

fn size(hit: &Hit) -> usize {
    1 + hit.path.as_path().as_os_str().len() + hit.line.as_ref().map_or(0, |line| line.text.len())
}

fn fields(given: &str, hit: &Hit) -> Value {
    let mut fields = json!({"path": file_call::onward(given, &hit.path).to_string_lossy()});
    if let Some(line) = &hit.line {
        fields["line"] = line.number.into();
        fields["text"] = line.text.as_str().into();
        if !line.matched {
            fields["context"] = true.into();
        }
    }
    fields
}

fn report(given: &str, hits: Vec<Hit>) -> Outcome {
    let mut outcome = Outcome::new(if hits.is_empty() { "no matches" } else { "" });
    let mut matches = Vec::new();
    for hit in hits {
        matches.push(fields(given, &hit));
        let mut shown = escaped_path(&file_call::onward(given, &hit.path));
        if let Some(line) = hit.line {
            let mark = if line.matched { ':' } else { '-' };
            // Tabs stay, so that the line can be copied into an edit.
            let text: Vec<_> = line.text.split('\t').map(escaped).collect();
            shown = format!("{shown}{mark}{}{mark}{}", line.number, text.join("\t"));
        }
        outcome.say(&shown);
    }
    outcome.set("matches", matches);
    outcome
}
