//! Forks holders in PID 1's stead, once a cell runs many jobs.
//!
//! A fork costs as much as its parent has memory and descriptors, and PID 1 gains some of both
//! with each job. The nursery is a copy of it from when it was small. What it forks becomes
//! PID 1's child, like any other holder.

use std::cell::OnceCell;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{RecvFlags, Shutdown, shutdown};
use rustix::process::Pid;

use super::hold::Birth;
use crate::children::Child;
use crate::hands::Hands;
use crate::{parcel, rights, sys};

/// With fewer jobs, PID 1 forks as fast by itself.
const CROWD: usize = 32;
/// While PID 1 waits for the nursery, it looks this often whether work has got in the way.
const GLANCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 5_000_000 };

/// A cell has only one, and does without after its first failure.
#[derive(Default)]
pub struct Nursery(OnceCell<Option<Line>>);

/// PID 1's handle on the process.
pub struct Line {
    process: Child,
    socket: UnixStream,
}

impl Nursery {
    /// None while PID 1 should fork by itself.
    pub fn line(&self, hands: &Hands, jobs: usize) -> Option<&Line> {
        // In a container it would have no capability that work lacks. So work could renice it,
        // and with it every later job.
        let line = match jobs < CROWD || hands.is_contained() {
            true => self.0.get()?,
            false => self.0.get_or_init(|| Line::open(hands).ok()),
        };
        line.as_ref().filter(|line| line.process.status().is_none())
    }
}

impl Line {
    fn open(hands: &Hands) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let process = hands.children.spawn(|| {
            // Were it to keep a job's pipe, the other end would never see that closed.
            if sys::keep_only(&hands.kit_and(&[theirs.as_fd()])).is_ok() {
                while serve_one(hands, &theirs).is_ok() {}
            }
            0
        })?;
        Ok(Self { process, socket })
    }

    /// It blocks. Were PID 1 to reap meanwhile, the number in the answer could be a stranger's.
    /// After an error a holder may still be born, which leaves when it finds its sockets closed.
    pub fn fork(&self, hands: &Hands, birth: &Birth) -> io::Result<Child> {
        let ask = || {
            let order = parcel::wrap(&(birth.slot, birth.read_only));
            let sockets = [birth.reports.as_fd(), birth.orders.as_fd()];
            // The socket is empty, so it takes the whole order.
            rights::send(&self.socket, sockets, &order)?;
            while poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], Some(&GLANCE))? == 0 {
                if self.process.was_disturbed() {
                    return Err(io::ErrorKind::Interrupted.into());
                }
            }
            let number = parcel::receive_blocking(&self.socket)?;
            Pid::from_raw(number).ok_or(io::Error::from(io::ErrorKind::InvalidData))
        };
        ask().map(|pid| hands.children.adopt(pid)).inspect_err(|_| {
            // A late answer must never be taken for that to the next order.
            let _ = shutdown(&self.socket, Shutdown::Both);
            self.process.kill();
        })
    }
}

fn serve_one(hands: &Hands, socket: &UnixStream) -> io::Result<()> {
    let [reports, orders] = rights::receive(socket, RecvFlags::empty())?.map(UnixStream::from);
    let (slot, read_only) = parcel::receive_blocking(socket)?;
    let birth = Birth { slot, read_only, reports, orders };
    let holder = sys::spawn_sibling(|| birth.live(hands))?;
    // Or PID 1 might not see them close when the holder or its child does.
    drop(birth);
    parcel::send_blocking(socket, &holder.as_raw_pid())
}
