use anyhow::Result;
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Change, ChangeKind, FileOp, FileReply};
use hotcell_text::escaped_path;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::call::Call;
use super::definition::Tool;
use super::file_call::{self, Access};
use super::{Effect, Outcome};

#[derive(Deserialize, JsonSchema)]
pub struct ApplyPatch {
    patch: String,
}

impl Tool for ApplyPatch {
    const NAME: &str = "apply_patch";
    const DESCRIPTION: &str = "Change several files at once, all or none. Takes a unified diff, or:\n\
        *** Begin Patch\n\
        *** Update File: a.py\n\
        *** Move to: optional.py\n\
        @@ optional line above, such as def f():\n \
        context (enough to be unique)\n\
        -old\n\
        +new\n\
        *** Add File: b.py\n\
        +line\n\
        *** Delete File: c.py\n\
        *** End Patch";
    const EFFECT: Effect = Effect::Edits;

    async fn run(self, call: &Call) -> Result<Outcome> {
        let op =
            FileOp::Patch { patch: self.patch.into_bytes(), home: WirePath::new(call.path("~")?) };
        match file_call::perform(call, op).await? {
            FileReply::Patched { changes, drifted } => {
                let mut outcome = report(&changes);
                outcome.add_notes(drifted.then(|| file_call::DRIFTED.to_owned()));
                Ok(outcome)
            }
            other => Ok(file_call::refusal(call, Access::Patch, other)),
        }
    }
}

fn report(changes: &[Change]) -> Outcome {
    let mut outcome =
        Outcome::new(if changes.is_empty() { "the patch changes nothing" } else { "" });
    let mut changed = Vec::new();
    for Change { path, kind, .. } in changes {
        let (change, from) = match kind {
            ChangeKind::Added => ("added", None),
            ChangeKind::Updated => ("updated", None),
            ChangeKind::Deleted => ("deleted", None),
            ChangeKind::Moved { from } => ("moved", Some(from)),
        };
        let mut fields = json!({"path": path.to_string(), "change": change});
        let mut line = escaped_path(path.as_path());
        if let Some(from) = from {
            fields["from"] = from.to_string().into();
            line = format!("{} to {line}", escaped_path(from.as_path()));
        }
        outcome.say(&format!("{change} {line}"));
        changed.push(fields);
    }
    outcome.set("changed", changed);
    outcome
}
