//! An agent's answer: found leniently, among prose and code fences, and checked strictly.

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::graph::{self, Task};

/// Reads at most `most` tasks from an agent's reply to a request for a split.
pub fn tasks(reply: &str, most: u32) -> Result<Vec<Task>> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Split {
        tasks: Vec<Task>,
    }
    let Split { tasks } = answer(reply, "tasks")?;
    graph::check(&tasks, most).map(|()| tasks)
}

/// Reads the plan from an agent's reply.
pub fn plan(reply: &str) -> Result<String> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Plan {
        plan: String,
    }
    let Plan { plan } = answer(reply, "plan")?;
    graph::check_text(&plan).context("the plan").map(|()| plan)
}

/// Whether the work passes, and why.
pub fn judgement(reply: &str) -> Result<(bool, String)> {
    #[derive(Deserialize, PartialEq)]
    #[serde(rename_all = "lowercase")]
    enum Word {
        Pass,
        Fail,
    }
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Judgement {
        verdict: Word,
        #[serde(default)]
        reason: String,
    }
    let Judgement { verdict, reason } = answer(reply, "verdict")?;
    ensure!(verdict == Word::Pass || !reason.trim().is_empty(), "\"fail\" needs a reason");
    Ok((verdict == Word::Pass, reason))
}

/// The last object that has `key`. An earlier one never stands in for it: that may be a draft, or
/// be quoted from the work that is being judged.
fn answer<T: DeserializeOwned>(reply: &str, key: &str) -> Result<T> {
    let (mut found, mut at) = (None, 0);
    while let Some(start) = reply[at..].find('{').map(|offset| at + offset) {
        let mut values = serde_json::Deserializer::from_str(&reply[start..]).into_iter::<Value>();
        at = start + 1;
        if let Some(Ok(object)) = values.next() {
            at = start + values.byte_offset();
            found = object.get(key).map(|_| start..at).or(found);
        }
    }
    let rest = &reply[found.as_ref().map_or(0, |found| found.end)..];
    if rest.split(&format!("\"{key}\"")).skip(1).any(|after| after.trim_start().starts_with(':')) {
        bail!("the last \"{key}\" is not at the top of a valid JSON object");
    }
    let found = found.with_context(|| format!("the reply has no JSON object with \"{key}\""))?;
    serde_json::from_str(&reply[found]).context("the reply does not fit the schema")
}
