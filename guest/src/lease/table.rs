//! Lists the live leases, so that the frame stream and the watchdog can reach each one. They act on
//! a lease by sending an [`Order`] to the task that supervises it.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Instant;

use hotcell_protocol::message::{Control, Event, Limit, Remark, RemarkKind};
use hotcell_protocol::{CallId, Channel, Credit, Error, Frame, Sender};
use rustix::process::Pid;
use tokio::sync::{Notify, mpsc};

use super::input::Input;
use crate::limits::Slot;

/// Of all the remarks on one lease, and of those on the notices that it read.
const MOST_REMARKS: usize = 8;
const MOST_READS: usize = 3;

/// Every lease from its request to its reply, by its call.
#[derive(Default)]
pub struct LeaseTable {
    live: RefCell<HashMap<CallId, Rc<Lease>>>,
    started: Notify,
}

/// A lease, as the frame stream and the limits reach it.
pub struct Lease {
    pub call: CallId,
    pub input: Input,
    /// This is set once the command counts as started.
    running: OnceCell<Running>,
    credits: [(Channel, Credit); 3],
    orders: mpsc::UnboundedSender<Order>,
    read_only: bool,
    /// Whether its gate sees all that it opens.
    sees_reads: bool,
    remarks: RefCell<Vec<Remark>>,
    hits: Cell<u8>,
    doomed: Cell<bool>,
    /// The brain has heard of a stop, and has sent no signal since.
    stopped: Cell<bool>,
    pub(super) sender: Sender,
}

/// Where the processes of a started command are to be found.
#[derive(Clone, Copy)]
pub struct Running {
    pub reaper: Pid,
    pub slot: Slot,
    pub since: Instant,
}

/// How a process tree is to be ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Force {
    TermFirst,
    Kill,
}

/// A message to the task that supervises a lease.
pub enum Order {
    Control(Control),
    End(Force),
    CommandEnded { left_running: bool },
}

impl LeaseTable {
    pub fn len(&self) -> usize {
        self.live.borrow().len()
    }

    pub(super) fn insert(&self, lease: Rc<Lease>) {
        self.live.borrow_mut().insert(lease.call, lease);
    }

    pub(super) fn remove(&self, call: CallId) {
        self.live.borrow_mut().remove(&call);
    }

    pub(super) fn mark_running(&self, lease: &Lease, running: Running) {
        lease.running.get_or_init(|| running);
        lease.remarks.borrow().iter().for_each(|it| lease.announce(Event::Remark(it.clone())));
        self.started.notify_waiters();
    }

    /// Waits until the command of some lease has started.
    pub async fn until_running(&self) {
        if self.running().is_empty() {
            self.started.notified().await;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.live.borrow().is_empty()
    }

    pub fn get(&self, call: CallId) -> Option<Rc<Lease>> {
        self.live.borrow().get(&call).cloned()
    }

    /// The call of the lease that has this reaper.
    pub fn call_of(&self, reaper: Pid) -> Option<CallId> {
        let has_it = |lease: &&Rc<Lease>| lease.running.get().is_some_and(|it| it.reaper == reaper);
        self.live.borrow().values().find(has_it).map(|lease| lease.call)
    }

    /// The leases that can read a file without their gates seeing it.
    pub fn with_unseen_reads(&self) -> Vec<Rc<Lease>> {
        self.live.borrow().values().filter(|lease| !lease.sees_reads).cloned().collect()
    }

    pub fn any_read_only(&self) -> bool {
        self.live.borrow().values().any(|lease| lease.read_only)
    }

    pub fn running(&self) -> Vec<(Rc<Lease>, Running)> {
        let live = self.live.borrow();
        live.values().filter_map(|lease| Some((lease.clone(), *lease.running.get()?))).collect()
    }
}

impl Lease {
    /// Also returns the orders that the lease's supervisor is to read.
    pub(super) fn new(
        call: CallId,
        read_only: bool,
        sees_reads: bool,
        sender: Sender,
    ) -> (Rc<Self>, mpsc::UnboundedReceiver<Order>) {
        let (orders, received) = mpsc::unbounded_channel();
        let lease = Self {
            call,
            input: Input::default(),
            running: OnceCell::new(),
            credits: [Channel::Stdout, Channel::Stderr, Channel::Terminal]
                .map(|name| (name, Credit::default())),
            orders,
            read_only,
            sees_reads,
            remarks: RefCell::default(),
            hits: Cell::new(0),
            doomed: Cell::new(false),
            stopped: Cell::new(false),
            sender,
        };
        (Rc::new(lease), received)
    }

    pub fn refill(&self, channel: Channel, bytes: u32) -> Result<(), Error> {
        self.credit(channel)
            .ok_or(Error::Violation("credit for the brain's own stream"))?
            .refill(bytes)
    }

    pub fn control(&self, control: Control) {
        if let Control::Signal { .. } = control {
            self.stopped.set(false);
        }
        match control {
            // Not through the orders, which rest while the lease is being ended.
            Control::Close(channel) => self.credit(channel).into_iter().for_each(Credit::close),
            _ => self.order(Order::Control(control)),
        }
    }

    pub fn cancel(&self) {
        self.order(Order::End(Force::TermFirst));
    }

    /// Tells the brain, once, that this limit stopped something here.
    pub fn report(&self, limit: Limit) {
        if !self.has_met(limit) {
            self.hits.set(self.hits.get() | 1 << limit as u8);
            self.announce(Event::Hit(limit));
        }
    }

    pub(super) fn report_stop(&self) {
        if !self.stopped.replace(true) {
            self.announce(Event::Stopped);
        }
    }

    /// Tells the brain of `remark`, once, and not before the command counts as started.
    pub fn remark(&self, remark: Remark) {
        let is_read =
            |it: &Remark| matches!(it.kind, RemarkKind::ReadNotice | RemarkKind::MayHaveReadNotice);
        let mut told = self.remarks.borrow_mut();
        let reads = || told.iter().filter(|it| is_read(it));
        let is_enough = reads().count() >= MOST_READS || reads().any(|it| it.path == remark.path);
        if told.len() >= MOST_REMARKS || (is_read(&remark) && is_enough) {
            return;
        }
        if self.running.get().is_some() {
            self.announce(Event::Remark(remark.clone()));
        }
        told.push(remark);
    }

    pub fn has_met(&self, limit: Limit) -> bool {
        self.hits.get() & 1 << limit as u8 != 0
    }

    /// Ends the lease at once, in the name of a limit.
    pub fn kill_for(&self, limit: Limit) {
        self.report(limit);
        self.doom();
        self.order(Order::End(Force::Kill));
    }

    /// Whether all its processes are being killed, so that what they use is about to be free.
    pub fn is_doomed(&self) -> bool {
        self.doomed.get()
    }

    pub(super) fn doom(&self) {
        self.doomed.set(true);
    }

    pub(super) fn announce(&self, event: Event) {
        self.sender.send(&Frame::Event { call: self.call, event });
    }

    pub(super) fn credit(&self, channel: Channel) -> Option<&Credit> {
        self.credits.iter().find(|(name, _)| *name == channel).map(|(_, credit)| credit)
    }

    pub(super) fn order(&self, order: Order) {
        let _ = self.orders.send(order);
    }
}
