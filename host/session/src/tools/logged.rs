//! Puts a tool's call on the record, without the content that it carries.

use std::time::Instant;

use hotcell_record::Recorder;
use serde_json::{Map, Value, json};

use super::Outcome;

/// The arguments whose text is kept. Any other could be a file's content, even under a wrong name.
#[rustfmt::skip]
const KEPT: [&str; 18] = [
    "action", "command", "cwd", "glob", "id", "job", "mode", "name", "network", "path", "pattern",
    "publish", "query", "reason", "scope", "skill", "stream", "title",
];
/// The fields of a result that are kept.
const RESULTS: [&str; 5] = ["changed", "id", "job", "path", "state"];

/// It records the call when it is dropped, so that one which is cut off is there too.
pub struct Logged<'a> {
    recorder: &'a Recorder,
    fields: Value,
    started: Instant,
}

impl<'a> Logged<'a> {
    pub fn begin(recorder: &'a Recorder, tool: &str, given: &Value, role: Option<&str>) -> Self {
        let mut fields = json!({"tool": tool, "error": "the call was cancelled"});
        fields["arguments"] = match given {
            Value::Object(given) => {
                given.iter().map(|(name, value)| (name.clone(), argument(name, value))).collect()
            }
            other => argument("", other),
        };
        if let Some(role) = role {
            fields["role"] = role.into();
        }
        Self { recorder, fields, started: Instant::now() }
    }

    pub fn end(mut self, outcome: &Outcome) {
        let Some(fields) = self.fields.as_object_mut() else { return };
        // Later lines may quote a file, as those of a failed edit do.
        match outcome.error().and_then(|error| error.lines().next()) {
            Some(error) => fields.insert("error".into(), error.into()),
            None => fields.remove("error"),
        };
        let kept = RESULTS
            .iter()
            .filter_map(|&name| Some((name.into(), outcome.fields.get(name)?.clone())));
        fields.insert("result".into(), kept.collect::<Map<_, _>>().into());
    }
}

impl Drop for Logged<'_> {
    fn drop(&mut self) {
        self.fields["ms"] = (self.started.elapsed().as_millis() as u64).into();
        self.recorder.event("call", self.fields.take());
    }
}

fn argument(name: &str, value: &Value) -> Value {
    match value {
        Value::String(_) if KEPT.contains(&name) => value.clone(),
        Value::String(text) => json!({"bytes": text.len()}),
        Value::Object(variables) if name == "env" => variables.keys().cloned().collect(),
        Value::Object(fields) => json!({"items": fields.len()}),
        Value::Array(items) => json!({"items": items.len()}),
        plain => plain.clone(),
    }
}
