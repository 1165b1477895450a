//! Lets the checkpoints see a cell: its policy, its guard, its notes and its harvest.

use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;

use anyhow::Result;
use hotcell_checkpoint::{
    History, LiveCheckpoints, OpenChange, Owner, RevertReport, RevertRequest, SharedGuard,
    VisibleHistory,
};
use hotcell_guard::{Changes, Guard};
use hotcell_places::Places;
use hotcell_policy::Policy;
use hotcell_protocol::message::journal::Author;
use hotcell_protocol::message::{FileCall, FileOp};
use hotcell_record::Recorder;
use hotcell_store::{Checkpoint, Difference};
use serde::{Deserialize, Serialize};

use super::Cell;
use super::sync::SyncExtent;
use super::walls::Walls;

/// A patch that a client applies by itself, one file operation after another. One undo takes all
/// its steps back. It holds the name of its first change, once there is one.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Patch(pub(crate) Option<Author>);

impl SharedGuard for Walls {
    fn lend(&self, ask: &mut dyn FnMut(&mut Guard)) {
        self.consult(ask);
    }

    fn act(&self, act: &mut dyn FnMut(&mut Guard) -> Result<Changes>) -> Result<()> {
        Walls::act(self, |guard| Ok(((), act(guard)?)))
    }
}

impl Owner for Cell {
    fn history(&self) -> &History {
        &self.continuity.history
    }

    fn places(&self) -> &Places {
        Cell::places(self)
    }

    fn policy(&self) -> Arc<Policy> {
        Cell::policy(self)
    }

    fn recorder(&self) -> &Recorder {
        Cell::recorder(self)
    }

    fn guard(&self) -> Arc<dyn SharedGuard> {
        self.walls.clone()
    }

    fn refresh_guard(&self) {
        self.walls.before_call();
    }

    fn begin_work(&self) -> Box<dyn Send> {
        Box::new(self.walls.begin_work())
    }

    fn drafts(&self) -> Option<PathBuf> {
        self.walls.consult(|guard| guard.draft_folder())
    }

    fn before_work(&self, is_busy: bool) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        self.walls.serve_errands(self.checkpoints().errands());
        Box::pin(async move {
            if is_busy {
                // If the cell is lost, the call itself says so.
                let _ = self.sync(SyncExtent::Harvest).await;
            }
        })
    }

    fn harvest(&self) -> Pin<Box<dyn Future<Output = Result<()>> + Send + '_>> {
        Box::pin(async { Ok(self.sync(SyncExtent::Harvest).await?) })
    }

    fn is_displaced(&self) -> bool {
        self.displaced().is_some()
    }

    fn note(&self, sentence: String) {
        self.notes.add([sentence]);
    }
}

impl Cell {
    /// Takes a checkpoint now, whatever the cell's checkpoint mode.
    pub async fn checkpoint(&self, label: Option<String>) -> Result<Checkpoint> {
        self.checkpoints().take(label).await
    }

    /// Returns the checkpoint that has the workspace as it is, and takes one if need be.
    pub async fn present_checkpoint(&self) -> Result<Checkpoint> {
        self.checkpoints().present().await
    }

    /// Returns the checkpoints that this cell's agents may use.
    pub async fn own_history(&self) -> Result<VisibleHistory> {
        self.checkpoints().own_history().await
    }

    /// Returns once the checkpoints that were taken would outlast a power cut.
    pub async fn sync_checkpoints(&self) -> Result<()> {
        self.checkpoints().sync().await
    }

    /// Undoes a change or restores a checkpoint, as far as work in this cell could.
    pub async fn revert(&self, request: RevertRequest) -> Result<RevertReport> {
        self.checkpoints().revert(request).await
    }

    /// Says whether an agent must not see what is stored of this path.
    pub fn withholds(&self, difference: &Difference) -> bool {
        self.checkpoints().withholds(difference)
    }

    /// Tells the checkpoints that the call which started `job` is about to return.
    pub fn detach(&self, job: u64, is_background: bool) {
        self.checkpoints().detach(job, is_background);
    }

    /// As [`Self::detach`], if `job` still runs when another call begins.
    pub fn detach_at_next_call(&self, job: u64) {
        self.checkpoints().detach_at_next_call(job);
    }

    pub(super) fn checkpoints(&self) -> LiveCheckpoints<'_> {
        LiveCheckpoints::of(self)
    }

    pub(super) async fn begin_file_change(
        &self,
        call: &FileCall,
        is_step: bool,
    ) -> Option<OpenChange> {
        let (tool, path) = match &call.op {
            FileOp::Write { path, .. } => ("write_file", path.as_path()),
            FileOp::Edit { path, .. } => ("edit_file", path.as_path()),
            _ => ("apply_patch", "".as_ref()),
        };
        let (tool, path) = if is_step { ("apply_patch", "".as_ref()) } else { (tool, path) };
        let path = path.strip_prefix(&self.places.workspace).unwrap_or(path);
        self.checkpoints()
            .begin_change(tool, &path.to_string_lossy(), Some(call.cwd.as_path()))
            .await
    }

    /// The caller has let the guard settle, and has the harvest in.
    pub(super) async fn end_file_change(&self, change: Option<OpenChange>) {
        if let Some(saving) = change.and_then(|change| change.save(self, true)) {
            self.notes.add(saving.await.unwrap_or_default());
        }
    }
}
