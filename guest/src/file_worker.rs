//! File workers carry out the file operations. PID 1 forks a keeper for each, kills that when the
//! worker is not wanted, and waits for it. The keeper forks the worker and keeps its gate. A worker
//! confines itself like a command, and closes every descriptor but its socket to PID 1. A thread of
//! PID 1 would not do, since it could reach the frame stream through `/proc/self/fd`.
//!
//! A worker serves one call at a time and is kept for the next. Cancelling a call that only reads
//! kills the worker. A worker that writes is told instead, and either does not begin or finishes.
//! No answer leaves before the worker is done or dead, because the checkpoint that follows
//! must have all that it changed.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::pin::pin;

use std::time::Duration;

use hotcell_protocol::message::{Fault, FaultKind, FileCall, FileReply};
use rustix::io::retry_on_intr;
use rustix::net::{RecvFlags, Shutdown, recv, shutdown};
use rustix::process::{DumpableBehavior, Pid, Resource, Rlimit, Signal, WaitOptions};
use rustix::process::{
    getppid, getrlimit, set_dumpable_behavior, set_parent_process_death_signal, setrlimit, wait,
};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::children::Child;
use crate::confine::{Referral, change_folder};
use crate::fault::OrFault;
use crate::gate::{Entry, Walls};
use crate::sandbox::Sandbox;
use crate::{files, ipc, sys};

/// Further calls wait their turn.
const MOST_BUSY: usize = 16;
const MOST_IDLE: usize = 2;
/// Each operation bounds its own work. This is for a file system that does not answer.
const LONGEST_CALL: Duration = Duration::from_secs(60);

pub struct FileWorkers {
    idle: RefCell<Vec<FileWorker>>,
    turns: Semaphore,
    /// [`Self::retire`] counts this up. A worker that took its call before then is not kept.
    generation: Cell<u64>,
}

impl Default for FileWorkers {
    fn default() -> Self {
        Self {
            idle: RefCell::default(),
            turns: Semaphore::new(MOST_BUSY),
            generation: Cell::new(0),
        }
    }
}

struct FileWorker {
    process: Child,
    socket: tokio::net::UnixStream,
    read_only: bool,
}

impl Drop for FileWorker {
    fn drop(&mut self) {
        self.process.kill();
    }
}

fn cancellation() -> Fault {
    Fault::new(FaultKind::Cancelled, "the call was cancelled")
}

impl FileWorker {
    /// None if the call was cancelled, and the worker may be killed.
    async fn ask(
        &mut self,
        call: &FileCall,
        cancelled: impl Future,
    ) -> io::Result<Option<Result<FileReply, Fault>>> {
        let exchange = async {
            ipc::send(&mut self.socket, call).await?;
            ipc::receive(&mut self.socket).await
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

impl FileWorkers {
    /// Has a worker carry out `call`, and forks one if none is idle.
    pub async fn perform(
        &self,
        sandbox: &Sandbox,
        call: &FileCall,
        cancelled: impl Future,
    ) -> Result<FileReply, Fault> {
        let failed = |cause: io::Error| {
            Fault::new(
                FaultKind::Other,
                format!("the process that serves file tools failed: {cause}"),
            )
        };
        let mut cancelled = pin!(cancelled);
        let _turn = tokio::select! {
            biased;
            _ = &mut cancelled => return Err(cancellation()),
            turn = self.turns.acquire() => turn,
        };
        // A fence is resolved when its worker starts, so such a worker serves one call.
        let is_reusable = call.fence.is_none();
        let idle = is_reusable.then(|| self.take(call.read_only)).flatten();
        let mut worker = idle.map_or_else(|| start(sandbox, call), Ok).map_err(failed)?;
        let generation = self.generation.get();
        let asked = timeout(LONGEST_CALL, worker.ask(call, cancelled)).await;
        match asked.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())) {
            Ok(Some(answer)) => {
                let mut idle = self.idle.borrow_mut();
                idle.extend((is_reusable && generation == self.generation.get()).then_some(worker));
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

    /// Later calls get new workers, which are confined by the rules as they are then.
    pub fn retire(&self) {
        self.generation.set(self.generation.get() + 1);
        self.idle.borrow_mut().clear();
    }

    fn take(&self, read_only: bool) -> Option<FileWorker> {
        let mut idle = self.idle.borrow_mut();
        idle.retain(|worker| worker.process.status().is_none());
        let at = idle.iter().rposition(|worker| worker.read_only == read_only)?;
        Some(idle.remove(at))
    }
}

fn start(sandbox: &Sandbox, call: &FileCall) -> io::Result<FileWorker> {
    let (socket, theirs) = ipc::pair()?;
    let (read_only, fence) = (call.read_only, call.fence.clone());
    let referral = match sandbox.referral(false, fence.as_ref()) {
        Referral::Writes if fence.is_none() => Referral::NoneOfTheHands,
        Referral::Looks => Referral::LooksAtHandles,
        referral => referral,
    };
    let process = sandbox.children.spawn(|| {
        files::refuse(sandbox.notices.identities());
        let keep = || {
            let forked = Walls { read_only, referral, fence }
                .fork(sandbox, |entry| sys::spawn(|| work(entry, &theirs)))?;
            let _gate = forked.open_gate(sandbox, &[])?;
            io::Result::Ok(retry_on_intr(|| wait(WaitOptions::empty()))?)
        };
        keep().is_err().into()
    })?;
    Ok(FileWorker { process, socket, read_only })
}

/// The worker's life.
fn work(entry: &Entry, socket: &UnixStream) -> u8 {
    let keeper = getppid();
    // A patch holds each of its files open.
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    let confine = || -> anyhow::Result<()> {
        entry.confine(socket.as_fd())?;
        // Its gate must read its memory. Landlock keeps work out.
        set_dumpable_behavior(DumpableBehavior::Dumpable)?;
        set_parent_process_death_signal(Some(Signal::KILL))?;
        anyhow::ensure!(getppid() == keeper && keeper != Some(Pid::INIT), "its keeper has died");
        Ok(())
    };
    let confined = confine().or_fault(FaultKind::Other);
    while serve_one(entry, socket, &confined).is_ok() {}
    0
}

fn serve_one(entry: &Entry, socket: &UnixStream, confined: &Result<(), Fault>) -> io::Result<()> {
    let call: FileCall = ipc::receive_blocking(socket)?;
    let cancelled = || recv(socket, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT).is_ok();
    entry.work_as(call.author);
    let answer = confined
        .clone()
        .and_then(|()| change_folder(&call.cwd))
        .and_then(|()| files::perform(&call, &cancelled));
    entry.work_as(None);
    ipc::send_blocking(socket, &answer)
}
