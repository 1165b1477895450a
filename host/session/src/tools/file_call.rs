//! What the file tools share: the call to the hands, and the wording of its outcome.

use std::path::{Component, Path, PathBuf};

use anyhow::{Result, anyhow};
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Cut, FileOp, FileReply};
use hotcell_text::escaped_path;

use super::Outcome;
use super::call::Call;
use crate::files::explain_refusal;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    Edit,
    Patch,
    Search,
    List,
}

impl Access {
    fn verb(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Edit => "edit",
            Self::Patch => "patch",
            Self::Search => "search",
            Self::List => "list",
        }
    }

    fn writes(self) -> bool {
        matches!(self, Self::Write | Self::Edit | Self::Patch)
    }
}

pub const DRIFTED: &str = "The text matched only with whitespace ignored, or the form of \
    dashes and quotes, so check those and the indentation.";

pub async fn perform(call: &Call, op: FileOp) -> Result<FileReply> {
    call.rights.file(&call.cell, &call.cwd, op).await
}

/// The outcome for a reply other than the one that the tool hoped for.
pub fn refusal(call: &Call, access: Access, reply: FileReply) -> Outcome {
    let FileReply::Failed { path, fault } = reply else {
        return Outcome::failure(&anyhow!("the cell answered another question than it was asked"));
    };
    let path = path.as_path();
    let cause = anyhow!("cannot {} {}: {fault}", access.verb(), escaped_path(path));
    let mut outcome = Outcome::failure(&cause);
    outcome.add_notes(explain_refusal(&call.cell, &call.rights, access.writes(), path, &fault));
    outcome
}

/// What was found `beneath` the path that was `given`, as a path to give to the next call.
pub fn onward(given: &str, beneath: &WirePath) -> PathBuf {
    let parts = Path::new(given).components().chain(beneath.as_path().components());
    parts.filter(|part| *part != Component::CurDir).collect()
}

/// How many of the first `items` fit in `room` as a list in JSON. The hands' own count is lower,
/// since they know neither the fields nor how the caller spelled the path.
pub fn fitting(items: impl Iterator<Item = serde_json::Value>, room: usize) -> usize {
    let sizes = items.scan(0, |used, item| {
        *used += item.to_string().len() + 1;
        Some(*used)
    });
    sizes.take_while(|&used| used <= room).count()
}

/// Sets `truncated`, and if so says why and what to do: `narrow`.
pub fn report_cut(outcome: &mut Outcome, cut: Option<Cut>, narrow: &str) {
    outcome.set("truncated", cut.is_some());
    outcome.add_notes(cut.map(|cut| match cut {
        Cut::Count => format!("There is more: raise `limit`, or {narrow}."),
        Cut::Size => format!("There is more than fits in a result: {narrow}."),
        Cut::Time => format!("The time ran out before the end: {narrow}."),
        Cut::Oversized => "A line or a folder was too large to be read whole: use exec.".to_owned(),
    }));
}
