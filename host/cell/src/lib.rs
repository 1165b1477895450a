//! One running cell, from its launch to its confirmed end.
//!
//! [`Cell::start`] launches a cell on the policy's backend, in one sequence that is the same for
//! all of them. The [`Cell`] then runs commands under a [`Lease`] each, which [`jobs`] keep for
//! later reading, and serves file operations and the workflow state.
//!
//! Around every call the cell lets its guard look at the workspace, renews the masks, takes
//! checkpoints and, where it works on copies, brings those up to date. Its [`relay`] decides each
//! lookup and connection, and [`grants`] widen its access on a person's word.
//!
//! A cell that has ended stays ended. Whoever launches the next one hands it the same
//! [`Continuity`].
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod continuity;
mod devices;
mod enforcement;
pub mod grants;
mod history;
pub mod hooks;
pub mod jobs;
mod launch;
mod lease;
mod lending;
mod life;
mod notes;
pub mod parsers;
mod pause;
pub mod relay;
mod remarks;
mod sample;
mod secrets;
mod state;
mod sync;
mod tuning;
mod walls;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use hotcell_backend::{Features, MountHelper};
pub use hotcell_checkpoint::CheckpointMode;
pub use hotcell_link::CallError;
use hotcell_places::Places;
use hotcell_policy::Policy;
use hotcell_protocol::message::{
    Enforcement, Fault, FaultKind, FileCall, FileOp, FileReply, Reply, Request, Usage,
};
use hotcell_record::Recorder;

pub use self::continuity::Continuity;
pub use self::enforcement::{enforcement_json, mechanism_name};
pub use self::history::Patch;
pub use self::lease::{Command, Exit, Progress, Status};
use self::life::Hold;
use self::notes::Notes;
use self::relay::Relay;
pub use self::secrets::Secrets;
pub use self::state::HeldLock;
use self::sync::{SyncExtent, Syncer};
use self::walls::Walls;

/// How long `stop` lets leases end in their own way. The hands send KILL well before it.
const ORDERLY_STOP: Duration = Duration::from_secs(5);

const UNHARVESTED: &str = "The cell's last changes may still be on the other machine. The next cell of this \
    workspace brings them back.";

/// A running cell, which its callers share. Dropping it ends the cell, with no grace for its work.
pub struct Cell {
    places: Places,
    policy: RwLock<Arc<Policy>>,
    /// The digest of the policy that the cell started under.
    first_digest: String,
    /// A fingerprint of the variables that the policy gave.
    given_env: u64,
    /// Only a cell with live mounts has one.
    mount_helper: Option<Arc<dyn MountHelper>>,
    continuity: Arc<Continuity>,
    enforcement: Enforcement,
    env: BTreeMap<OsString, OsString>,
    secrets: Secrets,
    walls: Arc<Walls>,
    notes: Arc<Notes>,
    relay: Arc<Relay>,
    lending: lending::Lending,
    /// Only a cell that works on copies has one.
    syncer: Option<Syncer>,
    hold: Hold,
}

impl Cell {
    /// Launches a cell, and returns once all its walls stand. An error names the cause and the
    /// remedy.
    pub async fn start(
        places: Places,
        policy: impl Into<Arc<Policy>>,
        continuity: Arc<Continuity>,
    ) -> anyhow::Result<Arc<Self>> {
        life::start(places, policy.into(), continuity)
            .await
            .inspect(|cell| cell.checkpoints().start())
            .map(Arc::new)
            .inspect(|cell| cell.relay.lend_for(Arc::downgrade(cell)))
    }

    /// Puts the launch on the record, with the backend and the digest of the first policy.
    pub fn record_launch(&self) {
        let (backend, is_copy) = (self.policy().backend, self.works_on_a_copy());
        self.recorder().launched(&self.places, backend.name(), &self.first_digest, is_copy);
    }

    /// The workspace and the other host folders that the cell was started for.
    pub fn places(&self) -> &Places {
        &self.places
    }

    /// What the cell's backend can do.
    pub fn features(&self) -> Features {
        Features::of(&self.policy())
    }

    /// The policy in force.
    pub fn policy(&self) -> Arc<Policy> {
        Arc::clone(&self.policy.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// What the cell hands on to the one that is launched in its place.
    pub fn continuity(&self) -> &Continuity {
        &self.continuity
    }

    /// The recorder of the run that the cell belongs to.
    pub fn recorder(&self) -> &Recorder {
        &self.continuity().recorder
    }

    /// The brain's end of the cell's network.
    pub fn relay(&self) -> &Arc<Relay> {
        &self.relay
    }

    /// The secrets that the cell was given, which its results must not show.
    pub fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    /// The walls and limits that the hands really built.
    pub fn enforcement(&self) -> &Enforcement {
        &self.enforcement
    }

    /// Whether commands get this variable.
    pub fn sets(&self, variable: &std::ffi::OsStr) -> bool {
        self.env.contains_key(variable)
    }

    /// Whether its changes reach the workspace by a harvest.
    pub fn works_on_a_copy(&self) -> bool {
        self.syncer.is_some()
    }

    /// Why the cell is over, if it is.
    pub fn lost(&self) -> Option<String> {
        self.hold.link.why_lost()
    }

    /// Why its guard ended the cell, if it did. The caller is to tell it, so later notes
    /// leave it out.
    pub fn guard_failure(&self) -> Option<String> {
        self.walls.failure()
    }

    /// What became of its workspace or its state, if that is no longer where the cell had it.
    pub fn displaced(&self) -> Option<String> {
        self.walls.displaced()
    }

    /// Ends a cell that has lost a folder, or cannot have the shields that the next call needs, so
    /// that a new one can take its place.
    pub fn before_call(&self) {
        self.walls.end_if_unfit(self.features().live_masks);
    }

    /// Performs one file operation in the cell, behind the same walls as a command. Dropping the
    /// future cancels the call.
    pub async fn file(&self, call: FileCall) -> Result<FileReply, CallError> {
        self.file_in(call, None).await
    }

    /// As [`Self::file`]. With a `patch`, the operation is one step of that.
    pub async fn file_in(
        &self,
        mut call: FileCall,
        patch: Option<&mut Patch>,
    ) -> Result<FileReply, CallError> {
        self.sync(SyncExtent::Deliver).await?;
        let (mut change, is_step) = (None, patch.is_some());
        let work = if call.read_only || call.op.only_reads() {
            self.walls.before_call();
            None
        } else {
            change = self.begin_file_change(&call, is_step).await;
            call.author = change.as_ref().map(|it| it.author());
            if let Some((change, Patch(first))) = change.as_ref().zip(patch) {
                change.join(*first.get_or_insert(change.author()));
            }
            Some(Box::new(self.walls.begin_work()) as Box<dyn Send>)
        };
        let could_write = work.is_some();
        let climbed = remarks::climbs(&call.op);
        let starts_within = matches!(call.op, FileOp::Read { skip: 1.., .. });
        let Reply::File(mut reply) =
            self.hold.link.open(&Request::File(call), work)?.answer().await?
        else {
            return Err(self.hold.link.lied());
        };
        if let FileReply::Read(page) = &mut reply {
            self.secrets.redact_page(page, starts_within);
        }
        if could_write {
            let strays = self.explain_written(&reply, climbed);
            match (&reply, strays.first()) {
                // Such a client takes no note with a success.
                (FileReply::Written(path), Some(why)) if is_step => {
                    let fault = Fault::new(FaultKind::Other, why);
                    reply = FileReply::Failed { path: path.clone(), fault };
                }
                _ => self.notes.add(strays),
            }
            self.walls.settle();
            self.sync(SyncExtent::Harvest).await?;
            self.end_file_change(change).await;
        }
        Ok(reply)
    }

    /// Waits until a program in the cell listens on `port`.
    pub async fn await_port(&self, port: u16) -> Result<(), CallError> {
        self.hold.link.open(&Request::AwaitPort(port), None)?.answer().await.map(drop)
    }

    /// Asks the hands how much memory and how many processes the cell and each lease use.
    pub async fn usage(&self) -> Result<Usage, CallError> {
        match self.hold.link.open(&Request::Usage, None)?.answer().await? {
            Reply::Usage(usage) => Ok(usage),
            _ => Err(self.hold.link.lied()),
        }
    }

    /// What happened that no result has told yet.
    pub fn take_notes(&self) -> Vec<String> {
        let mut notes = [
            self.notes.take(),
            Vec::from_iter(self.walls.untold_failure()),
            self.relay.take_notes(),
        ]
        .concat();
        notes.iter_mut().for_each(|note| self.secrets.redact_text(note));
        notes
    }

    /// The rule that keeps a file tool from this path, and the way to ask.
    pub fn explain_path(&self, path: &Path, writing: bool) -> Option<String> {
        self.walls.explain_path(path, writing)
    }

    /// Ends every lease and then the cell. There may be notes afterwards.
    /// True if the kernel confirmed that no process is left.
    pub async fn stop(&self) -> bool {
        let _ = tokio::time::timeout(ORDERLY_STOP, self.hold.link.cancel_all()).await;
        self.relay.drain().await;
        if self.sync(SyncExtent::Everything).await.is_err() {
            self.notes.add([UNHARVESTED.to_owned()]);
        }
        let confirmed = self.hold.end("the cell was stopped").await;
        self.checkpoints().finish().await;
        confirmed
    }

    async fn sync(&self, extent: SyncExtent) -> Result<(), CallError> {
        match &self.syncer {
            Some(syncer) => syncer.order(extent).done().await,
            None => Ok(()),
        }
    }
}
