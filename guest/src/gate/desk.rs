//! PID 1's end of every gate: it passes their questions to the brain, and keeps what they must know.
//!
//! A gate is a fork of PID 1, so it is born with the latest view. It sees on a board in shared
//! memory when that is outdated. For its first errand it sends one end of a socket through the door.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Release;

use bincode::{Decode, Encode};
use hotcell_protocol::message::{Question, Ruling, Shields};
use hotcell_protocol::{Frame, Sender, WirePath, descriptors};
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::net::RecvFlags;
use rustix::process::Pid;
use tokio::io::Interest;
use tokio::sync::oneshot;
use tokio::task::spawn_local;

use super::interests::{Briefing, View};
use super::substitutes::Substitutes;
use crate::lease::LeaseTable;
use crate::notices::Notices;
use crate::{ipc, sys};

/// What a gate wants of PID 1.
#[derive(Encode, Decode)]
pub enum Errand {
    Ask(Question),
    /// The answer is a [`Briefing`].
    Brief,
    /// The gate is about to open the cover at this path, which has this inode, for reading.
    Opening(WirePath, u64),
}

/// Two numbers that PID 1 writes, and that each gate reads without a system call.
#[derive(Clone, Copy)]
pub struct Board(&'static [AtomicU64; 2]);

impl Board {
    /// It grows with each change to the briefing.
    pub fn edition(&self) -> &AtomicU64 {
        &self.0[0]
    }

    /// As in the brain's latest ruling.
    pub fn judged_until(&self) -> &AtomicU64 {
        &self.0[1]
    }
}

pub struct Desk {
    door: OwnedFd,
    drafts: OwnedFd,
    pub(super) board: Board,
    briefing: RefCell<Briefing>,
    view: RefCell<(u64, Arc<View>)>,
    /// A cell whose hands can mount has none.
    substitutes: Option<RefCell<Substitutes>>,
    notices: Rc<Notices>,
    sender: Sender,
    asked: Cell<u64>,
    waiting: RefCell<HashMap<u64, oneshot::Sender<Ruling>>>,
}

impl Desk {
    pub fn open(
        drafts: OwnedFd,
        can_mount: bool,
        sender: Sender,
        leases: Rc<LeaseTable>,
        notices: Rc<Notices>,
    ) -> anyhow::Result<Rc<Self>> {
        let (door, inside) = UnixDatagram::pair()?;
        let inside = sys::watch(inside.into(), Interest::READABLE)?;
        let (briefing, view, asked, waiting) = Default::default();
        let (board, substitutes) =
            (Board(sys::shared_numbers()?), (!can_mount).then(RefCell::default));
        let door = door.into();
        let desk = Rc::new(Self {
            door,
            drafts,
            board,
            briefing,
            view,
            substitutes,
            notices,
            sender,
            asked,
            waiting,
        });
        let serving = desk.clone();
        spawn_local(async move {
            while let Ok(mut ready) = inside.readable().await {
                match descriptors::receive(inside.get_ref(), RecvFlags::DONTWAIT) {
                    Ok([gate]) => drop(spawn_local(serving.clone().serve(gate, leases.clone()))),
                    Err(Errno::AGAIN) => ready.clear_ready(),
                    Err(_) => tokio::task::yield_now().await,
                }
            }
        });
        Ok(desk)
    }

    /// What a fork must keep open to have a gate: the door, and the folder of drafts.
    pub fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.door.as_fd(), self.drafts.as_fd()]
    }

    pub(super) fn view(&self) -> (u64, Arc<View>) {
        self.view.borrow().clone()
    }

    /// Takes what the gates must know of `shields`.
    pub fn learn(&self, shields: &Shields) -> io::Result<()> {
        let mut briefing = self.briefing.borrow_mut();
        let covers =
            self.substitutes.as_ref().filter(|_| shields.lift.len() + shields.raise.len() > 0);
        if let Some(substitutes) = covers {
            substitutes.borrow_mut().apply(shields, &self.drafts)?;
            briefing.substitutes = substitutes.borrow().all();
        }
        if let Some(interests) = &shields.interests {
            briefing.interests = interests.clone();
        }
        if covers.is_some() || shields.interests.is_some() {
            let mut view = self.view.borrow_mut();
            *view = (view.0 + 1, Arc::new(View::new(&briefing)));
            self.board.edition().store(view.0, Release);
        }
        Ok(())
    }

    /// A handle on the file that gates give work in the place of `path`, in a container.
    pub fn substitute_at(&self, path: &Path) -> Option<OwnedFd> {
        let substitutes = self.substitutes.as_ref()?.borrow();
        hotcell_fs::open_name(&self.drafts, substitutes.file_for(path)?.as_ref(), OFlags::PATH).ok()
    }

    /// Takes the brain's answer to the question `id`.
    pub fn rule(&self, id: u64, ruling: Ruling, judged_until: u64) {
        self.board.judged_until().store(judged_until, Release);
        if let Some(gate) = self.waiting.borrow_mut().remove(&id) {
            let _ = gate.send(ruling);
        }
    }

    async fn serve(self: Rc<Self>, gate: OwnedFd, leases: Rc<LeaseTable>) -> io::Result<()> {
        let gate = UnixStream::from(gate);
        gate.set_nonblocking(true)?;
        let mut gate = tokio::net::UnixStream::from_std(gate)?;
        let reaper = gate.peer_cred()?.pid().and_then(Pid::from_raw);
        let mut call = None;
        loop {
            match ipc::receive(&mut gate).await? {
                Errand::Brief => {
                    let briefing = ipc::wrap(&*self.briefing.borrow());
                    tokio::io::AsyncWriteExt::write_all(&mut gate, &briefing).await?;
                }
                Errand::Opening(path, inode) => {
                    call = call.or_else(|| leases.call_of(reaper?));
                    self.notices.announce(
                        &path,
                        inode,
                        call.and_then(|it| leases.get(it)).as_deref(),
                    );
                    ipc::send(&mut gate, &()).await?;
                }
                Errand::Ask(question) => {
                    call = call.or_else(|| leases.call_of(reaper?));
                    let id = self.asked.replace(self.asked.get() + 1);
                    let (answer, ruling) = oneshot::channel();
                    self.waiting.borrow_mut().insert(id, answer);
                    self.sender.send(&Frame::Question { id, call, question });
                    ipc::send(&mut gate, &ruling.await.map_err(io::Error::other)?).await?;
                }
            }
        }
    }
}
