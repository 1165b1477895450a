//! The state worker is the process that works in the state folder.
//!
//! PID 1 forks it at the first call, and again if work has killed it, and waits for it. The worker
//! closes every descriptor but its socket and the file of locks, and Landlock holds it to that one
//! folder.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use hotcell_protocol::message::{Fault, FaultKind, StateOp, StateReply, Stored};

use super::store::Store;
use super::{documents, locks, memories, todos};
use crate::children::{Child, Children};
use crate::confine::Confinement;
use crate::fault::OrFault;
use crate::{ipc, sys};

/// For a disk that hangs, or another cell that was frozen in the middle of a write.
const TIME_LIMIT: Duration = Duration::from_secs(50);

type Answer = Result<StateReply, Fault>;

pub struct StateWorker {
    process: Child,
    socket: tokio::net::UnixStream,
}

impl Drop for StateWorker {
    fn drop(&mut self) {
        self.process.kill();
    }
}

/// Has the state worker in `idle` do `op`, and leaves one there for the next call.
pub async fn ask(
    idle: &mut Option<StateWorker>,
    start: impl Fn() -> io::Result<StateWorker>,
    op: &StateOp,
) -> Answer {
    // Work may kill the state worker at any moment. Only a document would show a second write, and a
    // socket that is reset or broken was not read to its end.
    let may_repeat = |cause: &io::Error| {
        matches!(cause.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset)
            || !matches!(op, StateOp::WriteDocument { .. })
    };
    let mut tries = 2;
    loop {
        let kept = idle.take().filter(|worker| worker.process.status().is_none());
        let asking = async {
            let mut worker = kept.map_or_else(&start, Ok)?;
            ipc::send(&mut worker.socket, op).await?;
            io::Result::Ok((ipc::receive(&mut worker.socket).await?, worker))
        };
        tries -= 1;
        let why = match tokio::time::timeout(TIME_LIMIT, asking).await {
            Ok(Ok((answer, worker))) => {
                *idle = Some(worker);
                return answer;
            }
            Ok(Err(cause)) if tries > 0 && may_repeat(&cause) => continue,
            Ok(Err(cause)) => format!("failed ({cause})"),
            Err(_) => format!("did not answer for {} s", TIME_LIMIT.as_secs()),
        };
        let message = format!(
            "the process that keeps the state {why}\nA change was made whole or not at all; \
             read to see which."
        );
        return Err(Fault::new(FaultKind::Other, message));
    }
}

impl StateWorker {
    pub fn start(
        children: &Rc<Children>,
        confinement: &Confinement,
        folder: &OwnedFd,
        locks: BorrowedFd,
    ) -> io::Result<Self> {
        let (socket, theirs) = ipc::pair()?;
        let process = children.spawn(|| {
            let enter = || {
                rustix::process::fchdir(folder)?;
                sys::keep_only(&[theirs.as_fd(), locks])?;
                confinement.enter_current_folder()
            };
            let confined = enter().or_fault(FaultKind::Other);
            while serve_one(&theirs, locks, &confined).is_ok() {}
            0
        })?;
        Ok(Self { process, socket })
    }
}

fn serve_one(
    socket: &UnixStream,
    locks: BorrowedFd,
    confined: &Result<(), Fault>,
) -> io::Result<()> {
    let op = ipc::receive_blocking(socket)?;
    let answer: Answer = confined.clone().and_then(|()| serve(Path::new("."), locks, op));
    ipc::send_blocking(socket, &answer)
}

pub fn serve(folder: &Path, locks: BorrowedFd, op: StateOp) -> Answer {
    let store = Store::new(folder);
    let found = match op {
        StateOp::ReadTodos(owner) => todos::read(&store, &owner).map(Stored::Todos),
        StateOp::WriteTodos(list) => todos::write(&store, list).map(Stored::Todos),
        StateOp::ListTodos => todos::list(&store).map(Stored::TodoLists),
        StateOp::ReadDocument { name, strict } => documents::read(&store, &name, strict),
        StateOp::WriteDocument { name, json, if_revision } => {
            documents::write(&store, name, json, if_revision).map(Stored::Revision)
        }
        StateOp::ListDocuments => documents::list(&store).map(Stored::Documents),
        StateOp::Lock { name, .. } => locks::seize(locks, &name).map(|()| Stored::Done),
        StateOp::Unlock { name, .. } => locks::release(locks, &name).map(|()| Stored::Done),
        StateOp::Record { title, body, tags } => memories::record(&store, title, body, tags),
        StateOp::Recall { query, max_bytes } => memories::recall(&store, &query, max_bytes),
        StateOp::Forget { id } => memories::forget(&store, &id),
    };
    Ok(StateReply { found: found.or_fault(FaultKind::Other)?, notes: store.into_notes() })
}
