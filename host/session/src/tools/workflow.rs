use anyhow::{Context, Result, ensure};
use hotcell_protocol::message::{StateOp, Stored};
use hotcell_text::escaped;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::call::Call;
use super::definition::{Tool, conformed};
use super::{Effect, Outcome, state_call};
use crate::locks;

/// Well short of what JSON parsers refuse, so that a result can always carry the value.
const DEEPEST: usize = 64;

#[derive(Deserialize, JsonSchema)]
pub struct Workflow {
    action: Action,
    name: Option<String>,
    // Any JSON is taken, but some clients need a type.
    #[schemars(with = "Option<Map<String, Value>>")]
    value: Option<Value>,
    /// write only if still at this revision; 0 if new
    if_revision: Option<u64>,
    /// false reads a corrupt one as empty
    strict: Option<bool>,
    /// From lock, for unlock
    token: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Action {
    Read,
    Write,
    Clear,
    List,
    Lock,
    Unlock,
}

impl Tool for Workflow {
    const NAME: &str = "workflow";
    const DESCRIPTION: &str = "Named JSON documents and locks, shared by this project's agents \
        and kept between sessions. lock fails if it is held, and lasts until unlock or you \
        disconnect.";
    const EFFECT: Effect = Effect::Edits;

    /// The value is kept as it came, with its nulls.
    fn parse(mut given: Map<String, Value>) -> Result<Self> {
        let value = given.remove("value").filter(|value| !value.is_null()).map(|value| {
            let inner = value.as_str().and_then(|text| serde_json::from_str(text).ok());
            inner.map_or(value, Value::Object)
        });
        Ok(Self { value, ..conformed(given)? })
    }

    async fn run(self, call: &Call) -> Result<Outcome> {
        let Self { action, name, value, if_revision, strict, token } = self;
        if !matches!(action, Action::Read | Action::List) {
            call.rights.check_may_write("shared documents and locks")?;
        }
        let name = name.context("`name` is missing");
        match action {
            Action::List => state_call::perform(call, StateOp::ListDocuments, listing).await,
            Action::Read => {
                let op = StateOp::ReadDocument { name: name?, strict: strict.unwrap_or(true) };
                state_call::perform(call, op, document).await
            }
            Action::Write => {
                let value = value.context("`value` is missing\n`clear` removes a document.")?;
                ensure!(depth(&value) <= DEEPEST, "`value` is nested over {DEEPEST} deep");
                write(call, name?, Some(value.to_string()), if_revision).await
            }
            Action::Clear => write(call, name?, None, if_revision).await,
            Action::Lock => lock(call, name?).await,
            Action::Unlock => {
                let (name, token) = (name?, token.context("`token` is missing")?);
                call.cell
                    .state(StateOp::Unlock { name: name.clone(), token: token.clone() })
                    .await?;
                call.locks.forget(&name, &token);
                let mut outcome = Outcome::new(format!("unlocked {}", escaped(&name)));
                outcome.set("name", name);
                Ok(outcome)
            }
        }
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

async fn write(
    call: &Call,
    name: String,
    json: Option<String>,
    if_revision: Option<u64>,
) -> Result<Outcome> {
    let done = format!("{} {}", if json.is_some() { "wrote" } else { "cleared" }, escaped(&name));
    let op = StateOp::WriteDocument { name, json, if_revision };
    state_call::perform(call, op, |found| {
        let Stored::Revision(revision) = found else { return None };
        let mut outcome = Outcome::new(format!("{done}; revision {revision}"));
        outcome.set("revision", revision);
        Some(outcome)
    })
    .await
}

async fn lock(call: &Call, name: String) -> Result<Outcome> {
    let token = locks::token()?;
    let held = call.cell.lock(name.clone(), token.clone()).await?;
    let mut outcome = Outcome::new(format!("locked {}; token {token}", escaped(&name)));
    outcome.set("token", token);
    call.locks.keep(name, held);
    Ok(outcome)
}

fn document(found: Stored) -> Option<Outcome> {
    let Stored::Document { json, revision } = found else { return None };
    let value: Value = json.map_or(Ok(Value::Null), |json| serde_json::from_str(&json)).ok()?;
    let mut outcome = Outcome::new(format!("revision {revision}"));
    outcome.say(&if value.is_null() { "[no such document]".to_owned() } else { value.to_string() });
    outcome.set("value", value);
    outcome.set("revision", revision);
    Some(outcome)
}

fn listing(found: Stored) -> Option<Outcome> {
    let Stored::Documents(documents) = found else { return None };
    let mut outcome = Outcome::new(if documents.is_empty() { "no documents" } else { "" });
    let mut entries = Vec::new();
    for (name, revision) in documents {
        outcome.say(&format!("{}; revision {revision}", escaped(&name)));
        entries.push(json!({ "name": name, "revision": revision }));
    }
    outcome.set("documents", entries);
    Some(outcome)
}
