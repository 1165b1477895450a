//! Operations on whole files and names, for a client that has file tools of its own.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use hotcell_cell::{Cell, Patch};
use hotcell_protocol::message::{Fault, FaultKind, Fence, FileOp, FileReply};
use hotcell_text::escaped_path;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::control::coded;
use crate::rights::Rights;
use crate::tools::{Logged, Outcome};

const OUTSIDE: &str = "This path is outside the workspace, where the cell has only the system's \
    folders and toolchains, read-only, and a /tmp and a home folder of its own. Ask for a host path \
    with `sandbox_request`, or a person can share it with `hotcell grant` or a [[mount]] in the \
    policy.";

/// One operation of [`Session::file`](crate::Session::file).
#[derive(Serialize, Deserialize)]
pub struct FileRequest {
    /// One of `Bytes`, `Examine`, `Names`, `Write`, `MakeFolder` and `Remove`.
    #[serde(with = "coded")]
    pub op: FileOp,
    /// Bounds that the client asks for, within the cell's.
    #[serde(with = "coded")]
    pub fence: Option<Fence>,
    /// The patch that a write is a step of, as the last step's answer had it.
    pub patch: Patch,
}

/// What a [`FileRequest`] came to.
#[derive(Serialize, Deserialize)]
pub struct FileAnswer {
    /// The cell's reply. The message of a failure names the path, and the rule if there is one.
    #[serde(with = "coded")]
    pub reply: FileReply,
    /// The patch, for its next step.
    pub patch: Patch,
}

impl FileRequest {
    pub(crate) async fn carry_out(
        self,
        cell: &Cell,
        rights: &Rights,
        folder: &Path,
        role: Option<&str>,
    ) -> Result<FileAnswer> {
        let Self { op, fence, mut patch } = self;
        // A client looks for dozens of files at each turn, so the record has only what it uses.
        let (verb, tool, path) = match &op {
            FileOp::Examine(path) => ("examine", None, path),
            FileOp::Names(path) => ("list", None, path),
            FileOp::Bytes(path) => ("read", Some("read_file"), path),
            FileOp::Write { path, .. } => ("write", Some("apply_patch"), path),
            FileOp::MakeFolder { path, .. } => ("make", Some("apply_patch"), path),
            FileOp::Remove { path, .. } => ("remove", Some("apply_patch"), path),
            _ => return Err(anyhow!("only a tool does this operation")),
        };
        let (name, writes) = (escaped_path(path.as_path()), !op.only_reads());
        let arguments = json!({"path": path.to_string()});
        let logged = tool.map(|tool| Logged::begin(cell.recorder(), tool, &arguments, role));
        let working = async {
            let call = rights.file_call(folder, op, fence);
            let mut reply = cell.file_in(call, Some(&mut patch)).await?;
            if let FileReply::Bytes(content) = &mut reply {
                // A patch would write the file back with the value overwritten.
                ensure!(
                    !cell.secrets().redact_bytes(content),
                    "cannot read {name}: it holds the value of a secret. Use a command for it."
                );
            }
            if let FileReply::Failed { path, fault } = &mut reply {
                let is_told = tool.is_some() && (writes || fault.kind != FaultKind::NotFound);
                let lesson =
                    is_told.then(|| explain_refusal(cell, rights, writes, path.as_path(), fault));
                fault.message = format!("cannot {verb} {name}: {fault}");
                fault.message.extend(lesson.flatten().map(|why| format!(". {why}")));
                cell.secrets().redact_text(&mut fault.message);
            }
            Ok(reply)
        };
        let reply = working.await;
        if let Some(logged) = logged {
            logged.end(&match &reply {
                Ok(FileReply::Failed { fault, .. }) => Outcome::failure(&anyhow!("{fault}")),
                Ok(_) => Outcome::new(""),
                Err(error) => Outcome::failure(error),
            });
        }
        reply.map(|reply| FileAnswer { reply, patch })
    }
}

/// Names the rule that kept an operation from `path`, and puts that on the record.
pub(crate) fn explain_refusal(
    cell: &Cell,
    rights: &Rights,
    writes: bool,
    path: &Path,
    fault: &Fault,
) -> Option<String> {
    let is_shared = || {
        path.starts_with(&cell.places().workspace)
            || cell.policy().mounts.iter().any(|mount| path.starts_with(&mount.guest))
    };
    let why = match fault.kind {
        FaultKind::Denied if writes && rights.read_only_role().is_some() => rights.read_only_note(),
        FaultKind::Denied | FaultKind::NotFound => {
            cell.explain_path(path, writes).or_else(|| (!is_shared()).then(|| OUTSIDE.to_owned()))
        }
        _ => None,
    }?;
    cell.recorder().event("refusal", json!({"path": path.to_string_lossy(), "why": why}));
    Some(why)
}
