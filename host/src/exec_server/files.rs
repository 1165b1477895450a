//! The `fs/` methods.
//!
//! Codex applies a patch itself, with a request for each step, and nothing tells where one patch
//! ends. So writes count as one patch until a command starts, or Codex falls silent.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use hotcell_cell::Patch;
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{About, FaultKind, Fence, FileOp, FileReply, MAX_WHOLE_FILE, Name};
use hotcell_session::tools::misfit;
use hotcell_session::{FileRequest, Session};
use hotcell_text::escaped_path;
use serde::Deserialize;
use serde_json::json;

use super::notes::Notes;
use super::sandbox::{self, Sandbox};
use super::uri::FileUri;
use super::walk::{self, WalkOptions};
use super::{Answer, Bytes, encoded};
use crate::rpc::{Failure, INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST};

/// The code for a missing file.
const NOT_FOUND: i64 = -32004;
/// The steps of a patch follow each other sooner, and a model's next call comes later.
const SILENCE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq)]
pub enum Op {
    Read,
    Write,
    Metadata,
    Canonicalize,
    ReadFolder,
    Walk,
    MakeFolder,
    Remove,
}

impl Op {
    pub fn named(method: &str) -> Option<Self> {
        Some(match method {
            "fs/readFile" => Self::Read,
            "fs/writeFile" => Self::Write,
            "fs/getMetadata" => Self::Metadata,
            "fs/canonicalize" => Self::Canonicalize,
            "fs/readDirectory" => Self::ReadFolder,
            "fs/walk" => Self::Walk,
            "fs/createDirectory" => Self::MakeFolder,
            "fs/remove" => Self::Remove,
            _ => return None,
        })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Params {
    path: FileUri,
    sandbox: Option<Sandbox>,
    data_base64: Option<Bytes>,
    options: Option<WalkOptions>,
    recursive: Option<bool>,
    force: Option<bool>,
    follow_symlinks: Option<bool>,
}

pub struct Files {
    session: Session,
    notes: Arc<Notes>,
    /// With the end of the last request.
    patch: Mutex<Option<(Patch, Instant)>>,
}

/// The cell's files, within the sandbox of one request.
pub struct Fenced<'a> {
    files: &'a Files,
    fence: Option<Fence>,
}

impl Files {
    pub fn new(session: Session, notes: Arc<Notes>) -> Self {
        Self { session, notes, patch: Mutex::default() }
    }

    pub fn end_patch(&self) {
        self.patch.lock().unwrap_or_else(PoisonError::into_inner).take();
    }

    pub async fn perform(&self, op: Op, params: Params) -> Answer {
        let cell = Fenced { files: self, fence: sandbox::fence(params.sandbox, false)? };
        let missing = |name| Failure::new(INVALID_PARAMS, format!("`{name}` is missing"));
        let (FileUri(path), recursive) = (params.path, params.recursive.unwrap_or(false));
        if params.follow_symlinks == Some(false) {
            cell.refuse_symlinks(&path).await?;
        }
        let name = WirePath::new(&path);
        let change = match op {
            Op::Read => {
                let FileReply::Bytes(bytes) = cell.ask(FileOp::Bytes(name)).await? else {
                    return Err(misfit().into());
                };
                return Ok(json!({"dataBase64": encoded(&bytes)}));
            }
            Op::Metadata => return Ok(metadata(&cell.examine(&path).await?)),
            Op::Canonicalize => {
                let real = cell.examine(&path).await?.real.as_path().to_owned();
                return Ok(json!({"path": FileUri(real)}));
            }
            Op::ReadFolder => {
                return Ok(
                    json!({"entries": Vec::from_iter(cell.names(&path).await?.iter().map(entry))}),
                );
            }
            Op::Walk => {
                return walk::walk(&cell, path, params.options.ok_or_else(|| missing("options"))?)
                    .await;
            }
            Op::Write => {
                let Bytes(content) = params.data_base64.ok_or_else(|| missing("dataBase64"))?;
                if content.len() as u64 > MAX_WHOLE_FILE {
                    let why = format!("a file is at most {} MiB", MAX_WHOLE_FILE >> 20);
                    return Err(Failure::new(INVALID_PARAMS, why));
                }
                FileOp::Write { path: name, content }
            }
            Op::MakeFolder => FileOp::MakeFolder { path: name, with_parents: recursive },
            Op::Remove => FileOp::Remove { path: name, with_content: recursive },
        };
        match cell.ask(change).await {
            Err(Failure { code: NOT_FOUND, .. }) if params.force == Some(true) => Ok(json!({})),
            // Codex tells its model only that the patch has failed.
            Err(failure) => {
                self.notes.add(format!(
                    "A patch has failed ({}).",
                    failure.message.trim_end_matches('.')
                ));
                Err(failure)
            }
            Ok(_) => Ok(json!({})),
        }
    }
}

impl Fenced<'_> {
    async fn ask(&self, op: FileOp) -> Result<FileReply, Failure> {
        let kept = || self.files.patch.lock().unwrap_or_else(PoisonError::into_inner);
        let patch = kept().filter(|(_, at)| at.elapsed() < SILENCE).map(|(patch, _)| patch);
        let is_of_patch = patch.is_some() || !op.only_reads();
        let (fence, patch) = (self.fence.clone(), patch.unwrap_or_default());
        let answer = self.files.session.file(FileRequest { op, fence, patch }).await?;
        if is_of_patch {
            *kept() = Some((answer.patch, Instant::now()));
        }
        let FileReply::Failed { fault, .. } = answer.reply else { return Ok(answer.reply) };
        let code = match fault.kind {
            FaultKind::NotFound => NOT_FOUND,
            FaultKind::Denied => INVALID_REQUEST,
            _ => INTERNAL_ERROR,
        };
        Err(Failure::new(code, fault))
    }

    pub async fn examine(&self, path: &Path) -> Result<About, Failure> {
        match self.ask(FileOp::Examine(WirePath::new(path))).await? {
            FileReply::Examined(about) if about.real.as_path().is_absolute() => Ok(about),
            _ => Err(misfit().into()),
        }
    }

    pub async fn names(&self, folder: &Path) -> Result<Vec<Name>, Failure> {
        match self.ask(FileOp::Names(WirePath::new(folder))).await? {
            FileReply::Names(names) => Ok(names),
            _ => Err(misfit().into()),
        }
    }

    /// The cell's walls hold wherever a symlink leads, so a look ahead of the operation does.
    async fn refuse_symlinks(&self, path: &Path) -> Result<(), Failure> {
        for part in path.ancestors() {
            match self.examine(part).await {
                Err(Failure { code: NOT_FOUND, .. }) => {}
                Ok(about) if about.real.as_path() != part => {
                    let why = format!("{} leads through a symlink", escaped_path(path));
                    return Err(Failure::new(INVALID_REQUEST, why));
                }
                examined => return examined.map(drop),
            }
        }
        Ok(())
    }
}

fn metadata(about: &About) -> serde_json::Value {
    json!({
        "isDirectory": about.is_folder,
        "isFile": about.is_file,
        "isSymlink": about.is_symlink,
        "size": about.size,
        "createdAtMs": about.created_ms,
        "modifiedAtMs": about.modified_ms,
    })
}

fn entry(Name { name, is_folder, is_file, .. }: &Name) -> serde_json::Value {
    json!({"fileName": name.as_path().to_string_lossy(), "isDirectory": is_folder, "isFile": is_file})
}
