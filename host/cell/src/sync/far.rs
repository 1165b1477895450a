//! Calls on an area of the other machine. An answer that does not fit its question ends the cell.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use hotcell_link::Link;
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{
    Miss, Node, NodeKind, Piece, Reply, Request, Step, SyncOp, SyncReply,
};
use hotcell_sync::{Found, Scope};

/// Of a token, a symlink's target or the cause of a failure.
const LONGEST_TEXT: usize = 4096;
/// For a disk that hangs while the hands still answer the heartbeat. A first scan can take minutes.
const PATIENCE: Duration = Duration::from_secs(600);

pub struct Far {
    pub link: Arc<Link>,
    pub area: String,
    pub scope: Scope,
}

/// Part of a report.
pub struct Page {
    pub found: Found,
    /// Whether another follows.
    pub more: bool,
}

impl Far {
    /// Returns the token of what the area holds.
    pub async fn open(&self, resume: Option<String>) -> Result<String> {
        let only = match &self.scope {
            Scope::Whole => None,
            Scope::State(tops) => Some(tops.iter().map(WirePath::new).collect()),
        };
        match self.ask(SyncOp::Open { area: self.area.clone(), only, resume }).await? {
            SyncReply::Opened { token } if token.len() <= LONGEST_TEXT => Ok(token),
            _ => Err(self.lied()),
        }
    }

    pub async fn changes(&self) -> Result<Page> {
        let holds = |path: &WirePath| self.scope.holds(path.as_path());
        let is_sound = |(path, node): &(WirePath, _)| holds(path) && is_sound(node);
        let owned = |path: WirePath| path.as_path().to_owned();
        match self.ask(SyncOp::Changes { area: self.area.clone() }).await? {
            SyncReply::Changes { found, more } if found.iter().all(is_sound) => {
                let found = found.into_iter().map(|(path, node)| (owned(path), node)).collect();
                Ok(Page { found, more })
            }
            _ => Err(self.lied()),
        }
    }

    pub async fn read(&self, pieces: Vec<Piece>) -> Result<Vec<Result<Vec<u8>, Miss>>> {
        if pieces.is_empty() {
            return Ok(Vec::new());
        }
        let lengths: Vec<_> = pieces.iter().map(|piece| piece.length as usize).collect();
        let fits = |(read, length): (&Result<Vec<u8>, Miss>, &usize)| {
            read.as_ref().map_or_else(is_brief, |bytes| bytes.len() == *length)
        };
        match self.ask(SyncOp::Read { area: self.area.clone(), pieces }).await? {
            SyncReply::Read(all)
                if all.len() == lengths.len() && all.iter().zip(&lengths).all(fits) =>
            {
                Ok(all)
            }
            _ => Err(self.lied()),
        }
    }

    pub async fn apply(&self, steps: Vec<Step>) -> Result<Vec<Result<Option<Node>, Miss>>> {
        let count = steps.len();
        let fits = |applied: &Result<_, _>| applied.as_ref().map_or_else(is_brief, is_sound);
        match self.ask(SyncOp::Apply { area: self.area.clone(), steps }).await? {
            SyncReply::Applied(all) if all.len() == count && all.iter().all(fits) => Ok(all),
            _ => Err(self.lied()),
        }
    }

    async fn ask(&self, op: SyncOp) -> Result<SyncReply> {
        let answer = self.link.open(&Request::Sync(op), None)?.answer();
        let silent = || format!("the other machine did not answer for {} s", PATIENCE.as_secs());
        match tokio::time::timeout(PATIENCE, answer).await.ok().with_context(silent)?? {
            Reply::Sync(reply) => Ok(reply),
            _ => Err(self.lied()),
        }
    }

    fn lied(&self) -> anyhow::Error {
        anyhow!(self.link.lied())
    }
}

fn is_sound(node: &Option<Node>) -> bool {
    node.as_ref().is_none_or(|node| match &node.kind {
        NodeKind::Symlink(to) => to.as_path().as_os_str().len() <= LONGEST_TEXT,
        NodeKind::File | NodeKind::Folder => true,
    })
}

fn is_brief(miss: &Miss) -> bool {
    !matches!(miss, Miss::Failed(why) if why.len() > LONGEST_TEXT)
}
