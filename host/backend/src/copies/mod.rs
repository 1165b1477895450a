//! What the backends share whose cells work on copies of the host's folders.

mod folder;
mod route;
mod slot;

use std::sync::Arc;

use hotcell_link::{CallError, Link};
use hotcell_protocol::message::{Machine, Reply, Request, Survey, SyncOp, SyncReply};

pub use self::folder::CopiedFolder;
pub(crate) use self::folder::{HOME, WORKFLOW, area_of};
pub(crate) use self::route::Route;
pub use self::slot::CopySlot;
pub(crate) use self::slot::{copy_in, kind_name, slots_in};

/// The host folders that a cell has copies of, and the way to those copies.
#[derive(Clone)]
pub struct Copies {
    /// Where this machine keeps its record of the copies.
    pub slot: Arc<CopySlot>,
    /// The folders to keep in step.
    pub folders: Vec<CopiedFolder>,
    /// The link to the hands that hold the copies, which need not be the cell's own.
    pub link: Arc<Link>,
}

/// Has the hands make the folders of the copies and describe their machine. Someone must
/// listen to the link for the answer.
pub(crate) async fn survey(link: &Arc<Link>, survey: Survey) -> Result<Machine, CallError> {
    match link.open(&Request::Sync(SyncOp::Survey(survey)), None)?.answer().await? {
        Reply::Sync(SyncReply::Machine(machine)) => Ok(machine),
        _ => Err(link.lied()),
    }
}
