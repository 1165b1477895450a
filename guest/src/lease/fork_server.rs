//! The fork server forks reapers in PID 1's stead, once a cell runs many jobs.
//!
//! A fork costs as much as its parent has memory and descriptors, and PID 1 gains some of both with
//! each job. The server is a copy of PID 1 from when that was small, and keeps only its socket and
//! the sandbox's descriptors. What it forks becomes PID 1's child, so PID 1 waits for that reaper
//! as for any other. The server closes its copies of a reaper's sockets before it answers.

use std::cell::OnceCell;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use hotcell_protocol::descriptors;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{RecvFlags, SendFlags, Shutdown, shutdown};
use rustix::process::Pid;

use super::reaper::ReaperSpec;
use crate::children::Child;
use crate::sandbox::Sandbox;
use crate::{ipc, sys};

/// With fewer jobs, PID 1 forks as fast by itself.
const MANY_JOBS: usize = 32;
/// While PID 1 waits for the fork server, it looks this often whether work has got in the way.
const POLL_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 5_000_000 };

/// A cell starts at most one fork server, and does without it after its first failure.
#[derive(Default)]
pub struct LazyForkServer(OnceCell<Option<ForkServer>>);

/// PID 1's handle on the process.
pub struct ForkServer {
    process: Child,
    socket: UnixStream,
}

impl LazyForkServer {
    /// Returns `None` while PID 1 should fork by itself.
    pub fn get(&self, sandbox: &Sandbox, jobs: usize) -> Option<&ForkServer> {
        // In a container it would have no capability that work lacks. So work could renice it,
        // and with it every later job.
        let server = match jobs < MANY_JOBS || sandbox.confinement.is_contained() {
            true => self.0.get()?,
            false => self.0.get_or_init(|| ForkServer::open(sandbox).ok()),
        };
        server.as_ref().filter(|server| server.process.status().is_none())
    }
}

impl ForkServer {
    fn open(sandbox: &Sandbox) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let process = sandbox.children.spawn(|| {
            // Were it to keep a job's pipe, the other end would never see that closed.
            if sys::keep_only(&sandbox.descriptors_and(&[theirs.as_fd()])).is_ok() {
                while serve_one(sandbox, &theirs).is_ok() {}
            }
            0
        })?;
        Ok(Self { process, socket })
    }

    /// It blocks. Were PID 1 to reap meanwhile, the number in the answer could be a stranger's.
    /// After an error a reaper may still be born, which leaves when it finds its sockets closed.
    pub fn fork(&self, sandbox: &Sandbox, spec: &ReaperSpec) -> io::Result<Child> {
        let ask = || {
            let order = ipc::wrap(&(spec.slot, &spec.walls));
            let sockets = [spec.reports.as_fd(), spec.orders.as_fd()];
            // The socket is empty, so it takes the whole order.
            descriptors::send(&self.socket, sockets, &order, SendFlags::empty())?;
            while poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], Some(&POLL_INTERVAL))? == 0
            {
                if self.process.was_disturbed() {
                    return Err(io::ErrorKind::Interrupted.into());
                }
            }
            let number = ipc::receive_blocking(&self.socket)?;
            Pid::from_raw(number).ok_or(io::Error::from(io::ErrorKind::InvalidData))
        };
        ask().map(|pid| sandbox.children.adopt(pid)).inspect_err(|_| {
            // A late answer must never be taken for that to the next order.
            let _ = shutdown(&self.socket, Shutdown::Both);
            self.process.kill();
        })
    }
}

fn serve_one(sandbox: &Sandbox, socket: &UnixStream) -> io::Result<()> {
    let [reports, orders] = descriptors::receive(socket, RecvFlags::empty())?.map(UnixStream::from);
    let (slot, walls) = ipc::receive_blocking(socket)?;
    let spec = ReaperSpec { slot, walls, reports, orders };
    let reaper = sys::spawn_sibling(|| spec.run(sandbox))?;
    // Or PID 1 might not see them close when the reaper or its child does.
    drop(spec);
    ipc::send_blocking(socket, &reaper.as_raw_pid())
}
