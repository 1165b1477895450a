//! A lease owns one command's whole process tree.
//!
//! PID 1 forks a *holder*, which forks the command. The holder is a
//! subreaper, so whatever the command starts stays beneath it, through
//! `setsid` and double forks. It reports the command's exit, and leaves when
//! the kernel tells it that it has no child left. That is what `gone` means.

mod bypass;
mod command;
mod ending;
mod hold;
mod holder;
mod input;
mod nursery;
mod output;
mod referee;
pub mod spare;
mod streams;
mod supervise;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Instant;

use hotcell_protocol::message::{
    Control, Ending, Event, Exec, Fault, FaultKind, Limit, MAX_LEASES,
};
use hotcell_protocol::{CallId, Channel, Credit, Error, Frame, Sender};
use rustix::process::Pid;
use tokio::sync::mpsc;

use self::bypass::Bypass;
use self::ending::Force;
use self::input::Input;
use self::nursery::{Line, Nursery};
use self::spare::Spare;
use crate::hands::Hands;
use crate::limits::Slot;

/// The most that a lease holds of PID 1's descriptors, which is while it starts.
const DESCRIPTORS_EACH: u64 = 8;
/// Kept for all else. Without descriptors PID 1 could neither find nor signal a process.
const DESCRIPTORS_KEPT: u64 = 128;

#[derive(Default)]
pub struct Leases {
    live: RefCell<HashMap<CallId, Rc<Lease>>>,
    spare: Spare,
    nursery: Nursery,
    bypass: OnceCell<Option<Bypass>>,
}

/// A lease, as the frame stream and the limits reach it.
pub struct Lease {
    pub call: CallId,
    pub input: Input,
    /// Set once the command counts as started.
    pub running: OnceCell<Running>,
    credits: [(Channel, Credit); 3],
    orders: mpsc::UnboundedSender<Order>,
    read_only: bool,
    hits: Cell<u8>,
    doomed: Cell<bool>,
    sender: Sender,
}

#[derive(Clone, Copy)]
pub struct Running {
    pub holder: Pid,
    pub slot: Slot,
    pub since: Instant,
}

enum Order {
    Control(Control),
    End(Force),
    CommandEnded { left_running: bool },
}

impl Leases {
    pub fn is_empty(&self) -> bool {
        self.live.borrow().is_empty()
    }

    pub fn get(&self, call: CallId) -> Option<Rc<Lease>> {
        self.live.borrow().get(&call).cloned()
    }

    pub fn any_read_only(&self) -> bool {
        self.live.borrow().values().any(|lease| lease.read_only)
    }

    pub fn drop_spare(&self, hands: &Hands) {
        self.spare.take().into_iter().for_each(|spare| spare.discard(hands));
    }

    fn nursery(&self, hands: &Hands) -> Option<&Line> {
        let jobs = self.live.borrow().len();
        self.nursery.line(hands, jobs)
    }

    pub fn running(&self) -> Vec<(Rc<Lease>, Running)> {
        let live = self.live.borrow();
        live.values().filter_map(|lease| Some((lease.clone(), *lease.running.get()?))).collect()
    }
}

impl Lease {
    pub fn refill(&self, channel: Channel, bytes: u32) -> Result<(), Error> {
        self.credit(channel)
            .ok_or(Error::Violation("credit for the brain's own stream"))?
            .refill(bytes)
    }

    pub fn control(&self, control: Control) {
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

    pub fn has_met(&self, limit: Limit) -> bool {
        self.hits.get() & 1 << limit as u8 != 0
    }

    /// Ends the lease at once, in the name of a limit.
    pub fn kill_for(&self, limit: Limit) {
        self.report(limit);
        self.doomed.set(true);
        self.order(Order::End(Force::Kill));
    }

    /// Whether all its processes are being killed, so that what they use is about to be free.
    pub fn is_doomed(&self) -> bool {
        self.doomed.get()
    }

    fn announce(&self, event: Event) {
        self.sender.send(&Frame::Event { call: self.call, event });
    }

    fn credit(&self, channel: Channel) -> Option<&Credit> {
        self.credits.iter().find(|(name, _)| *name == channel).map(|(_, credit)| credit)
    }

    fn order(&self, order: Order) {
        let _ = self.orders.send(order);
    }
}

/// Lists the lease at once, so that the very next frame finds it. The future runs it to its end.
pub fn run(
    hands: Rc<Hands>,
    call: CallId,
    exec: Exec,
) -> impl Future<Output = Result<Ending, Fault>> {
    let (orders, received) = mpsc::unbounded_channel();
    let lease = Rc::new(Lease {
        call,
        input: Input::default(),
        running: OnceCell::new(),
        credits: [Channel::Stdout, Channel::Stderr, Channel::Terminal]
            .map(|name| (name, Credit::default())),
        orders,
        read_only: exec.read_only,
        hits: Cell::new(0),
        doomed: Cell::new(false),
        sender: hands.sender.clone(),
    });
    let room = room_for_another(&hands);
    if room.is_ok() {
        hands.leases.live.borrow_mut().insert(call, lease.clone());
    }
    async move {
        room.map_err(|why| Fault::new(FaultKind::TooLarge, why))?;
        let ending = supervise::run(&hands, &lease, received, exec).await;
        hands.leases.live.borrow_mut().remove(&call);
        ending
    }
}

fn room_for_another(hands: &Hands) -> Result<(), String> {
    let live = hands.leases.live.borrow().len();
    let descriptors = hands.limiter.most_open_files();
    if live >= MAX_LEASES {
        Err(format!("the cell already runs {MAX_LEASES} jobs, which is its limit"))
    } else if live > 0 && live as u64 * DESCRIPTORS_EACH + DESCRIPTORS_KEPT > descriptors {
        Err(format!(
            "the cell already runs {live} jobs, which is all that the limit of {descriptors} \
             open files allows (`ulimit -Hn`)"
        ))
    } else {
        Ok(())
    }
}
