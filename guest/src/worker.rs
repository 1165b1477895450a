//! File operations run in workers: children of PID 1 that are confined like a
//! command and hold one socket and nothing else. A thread of PID 1 would not
//! do, since it could reach the frame stream through `/proc/self/fd`.
//!
//! A worker serves one call at a time and is kept for the next. Cancelling a call
//! that only reads kills it. One that writes is told, and either does not begin
//! or finishes. No answer leaves before the worker is done or dead, because the
//! brain takes what changes after the answer for a person's doing.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::pin::pin;
use std::time::Duration;

use hotcell_protocol::message::{Fault, FaultKind, FileCall, FileReply};
use rustix::net::{RecvFlags, Shutdown, recv, shutdown};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::children::Child;
use crate::fault::OrFault;
use crate::hands::Hands;
use crate::{files, parcel, sys};

/// Further calls wait their turn.
const MOST_BUSY: usize = 16;
const MOST_IDLE: usize = 2;
/// Each operation bounds its own work. This is for a file system that does not answer.
const LONGEST_CALL: Duration = Duration::from_secs(60);

pub struct Workers {
    idle: RefCell<Vec<Worker>>,
    turns: Semaphore,
    /// A worker that took its call in an earlier one is not kept.
    era: Cell<u64>,
}

impl Default for Workers {
    fn default() -> Self {
        Self { idle: RefCell::default(), turns: Semaphore::new(MOST_BUSY), era: Cell::new(0) }
    }
}

struct Worker {
    process: Child,
    socket: tokio::net::UnixStream,
    read_only: bool,
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.process.kill();
    }
}

pub async fn perform(
    hands: &Hands,
    call: &FileCall,
    cancelled: impl Future,
) -> Result<FileReply, Fault> {
    let failed = |cause: io::Error| {
        Fault::new(FaultKind::Other, format!("the process that serves file tools failed: {cause}"))
    };
    let mut cancelled = pin!(cancelled);
    let workers = &hands.workers;
    let _turn = tokio::select! {
        biased;
        _ = &mut cancelled => return Err(cancellation()),
        turn = workers.turns.acquire() => turn,
    };
    let mut worker = workers
        .take(call.read_only)
        .map_or_else(|| start(hands, call.read_only), Ok)
        .map_err(failed)?;
    let era = workers.era.get();
    let asked = timeout(LONGEST_CALL, worker.ask(call, cancelled)).await;
    match asked.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())) {
        Ok(Some(answer)) => {
            let mut idle = workers.idle.borrow_mut();
            idle.extend((era == workers.era.get()).then_some(worker));
            if idle.len() > MOST_IDLE {
                idle.remove(0);
            }
            answer
        }
        unanswered => {
            worker.process.kill();
            if !call.op.only_reads() {
                worker.process.ended().await;
            }
            Err(unanswered.map_or_else(failed, |_| cancellation()))
        }
    }
}

fn cancellation() -> Fault {
    Fault::new(FaultKind::Cancelled, "the call was cancelled")
}

impl Worker {
    /// None if the call was cancelled, and the worker may be killed.
    async fn ask(
        &mut self,
        call: &FileCall,
        cancelled: impl Future,
    ) -> io::Result<Option<Result<FileReply, Fault>>> {
        let exchange = async {
            parcel::send(&mut self.socket, call).await?;
            parcel::receive(&mut self.socket).await
        };
        tokio::select! {
            answer = exchange => return answer.map(Some),
            _ = cancelled => {}
        }
        if !call.op.only_reads() {
            // The worker sees its input end, and exits when it is between two changes.
            shutdown(&self.socket, Shutdown::Write)?;
            tokio::io::copy(&mut self.socket, &mut tokio::io::sink()).await?;
        }
        Ok(None)
    }
}

impl Workers {
    /// Later calls get new workers, which are confined by the rules as they are then.
    pub fn retire(&self) {
        self.era.set(self.era.get() + 1);
        self.idle.borrow_mut().clear();
    }

    fn take(&self, read_only: bool) -> Option<Worker> {
        let mut idle = self.idle.borrow_mut();
        idle.retain(|worker| worker.process.status().is_none());
        let at = idle.iter().rposition(|worker| worker.read_only == read_only)?;
        Some(idle.remove(at))
    }
}

fn start(hands: &Hands, read_only: bool) -> io::Result<Worker> {
    let (socket, theirs) = parcel::pair()?;
    let process = hands.children.spawn(|| {
        let confined = hands.confinement.enter(read_only).or_fault(FaultKind::Other);
        // A patch holds each of its files open.
        let most = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
        if sys::close_all_except(theirs.as_fd()).is_ok() {
            while serve_one(&theirs, &confined).is_ok() {}
        }
        0
    })?;
    Ok(Worker { process, socket, read_only })
}

fn serve_one(socket: &UnixStream, confined: &Result<(), Fault>) -> io::Result<()> {
    let call: FileCall = parcel::receive_blocking(socket)?;
    let cancelled = || recv(socket, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT).is_ok();
    let answer = confined
        .clone()
        .and_then(|()| crate::confine::change_folder(&call.cwd))
        .and_then(|()| files::perform(&call, &cancelled));
    parcel::send_blocking(socket, &answer)
}
