use anyhow::{Context, Result};
use hotcell_protocol::message::{Memory, StateOp, Stored};
use hotcell_text::escaped;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::call::Call;
use super::definition::Tool;
use super::{Effect, Outcome, state_call};

#[derive(Deserialize, JsonSchema)]
pub struct MemoryTool {
    action: Action,
    title: Option<String>,
    body: Option<String>,
    tags: Option<Vec<String>>,
    /// Keywords; without it, the newest
    query: Option<String>,
    id: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Action {
    Record,
    Recall,
    Forget,
}

impl Tool for MemoryTool {
    const NAME: &str = "memory";
    const DESCRIPTION: &str = "Short notes on this project that outlast the session. Recall \
        before a task; record what took effort to learn; forget what proved wrong.";
    const EFFECT: Effect = Effect::Edits;

    async fn run(self, call: &Call) -> Result<Outcome> {
        if self.action != Action::Recall {
            call.rights.check_may_write("memories")?;
        }
        let op = match self.action {
            Action::Record => StateOp::Record {
                title: self.title.context("`title` is missing")?,
                body: self.body.unwrap_or_default(),
                tags: self.tags.unwrap_or_default(),
            },
            Action::Recall => {
                let words = self.query.into_iter().chain(self.tags.into_iter().flatten());
                let query = words.collect::<Vec<_>>().join(" ");
                StateOp::Recall { query, max_bytes: call.room(None) as u64 }
            }
            Action::Forget => StateOp::Forget { id: self.id.context("`id` is missing")? },
        };
        state_call::perform(call, op, |found| report(self.action, found)).await
    }
}

fn report(action: Action, found: Stored) -> Option<Outcome> {
    let Stored::Memories { memories, omitted } = found else { return None };
    let mut outcome = Outcome::new(match (action, memories.len()) {
        (Action::Record, _) => "recorded",
        (Action::Forget, _) => "forgot",
        (Action::Recall, 0) if omitted == 0 => "no memory matches",
        (Action::Recall, _) => "",
    });
    let mut entries = Vec::new();
    for Memory { id, title, body, tags, cut } in memories {
        let labels: String = tags.iter().map(|tag| format!(" #{tag}")).collect();
        outcome.say(&escaped(&format!("[{id}] {title}{labels}")));
        match action {
            Action::Recall => outcome.say(&body),
            Action::Record | Action::Forget => outcome.set("id", id.as_str()),
        }
        let mut entry = json!({ "id": id, "title": title, "body": body, "tags": tags });
        if cut {
            entry["truncated"] = true.into();
            outcome.say("[cut to fit]");
        }
        entries.push(entry);
    }
    outcome.set("memories", entries);
    if omitted > 0 {
        outcome.set("omitted", omitted);
        outcome.say(&format!("[{omitted} more did not fit; narrow the query]"));
    }
    Some(outcome)
}
