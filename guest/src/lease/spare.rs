//! A holder that is forked and confined ahead of time, so that a call pays only for `execve`.
//!
//! Making one takes a core for about a millisecond. Beside a short command that would delay the
//! command or the news of its end, so it waits for that end unless calls are coming fast.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use rustix::time::{timerfd_create, timerfd_settime};
use tokio::io::Interest;
use tokio::task::{spawn_local, yield_now};
use tokio::time::sleep;

use super::holder::Holder;
use crate::hands::Hands;
use crate::sys;

/// A command that lasts this long does not mind the company.
const HEAD_START: Duration = Duration::from_millis(10);
/// For the brain to pass an answer on, and its client to read it. Each is often woken on our
/// core, and a fork would hold that.
const RIGHT_OF_WAY: Duration = Duration::from_micros(750);
/// A call that follows the last answer sooner would have to wait for a spare that began then.
const HASTE: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Spare {
    holder: RefCell<Option<Holder>>,
    commands: Cell<u64>,
    /// When a command last started or ended.
    answered: Cell<Option<Instant>>,
}

impl Spare {
    pub fn take(&self) -> Option<Holder> {
        self.holder.take()
    }

    /// Whether a call that comes now is one of a quick succession.
    pub fn is_hurried(&self) -> bool {
        self.answered.get().is_some_and(|answered| answered.elapsed() < HASTE)
    }
}

/// The cell is built, and its first command is about to come.
pub fn after_boot(hands: &Rc<Hands>) {
    prepare(hands, async {});
}

/// A command counts as started, or failed to start.
pub fn after_start(hands: &Rc<Hands>, was_hurried: bool) {
    let spare = &hands.leases.spare;
    spare.commands.set(spare.commands.get() + 1);
    spare.answered.set(Some(Instant::now()));
    // An engine may serve the image's files from a process, which needs the other core meanwhile.
    match was_hurried && !hands.is_contained() {
        // The answer leaves first.
        true => prepare(hands, yield_now()),
        false => prepare(hands, sleep(HEAD_START)),
    }
}

pub fn after_end(hands: &Rc<Hands>) {
    let spare = &hands.leases.spare;
    spare.answered.set(Some(Instant::now()));
    // Many cells end with their first command, and a spare would only slow that end.
    if spare.commands.get() > 1 {
        prepare(hands, sleep_exactly(RIGHT_OF_WAY));
    }
}

fn prepare(hands: &Rc<Hands>, delay: impl Future + 'static) {
    let (hands, commands) = (hands.clone(), hands.leases.spare.commands.get());
    spawn_local(async move {
        delay.await;
        let spare = &hands.leases.spare;
        let mut holder = spare.holder.borrow_mut();
        // A later command has asked for its own.
        if holder.is_none() && spare.commands.get() == commands {
            // If this fails, the next call tries again and reports why.
            *holder = Holder::fork(&hands, false).ok();
        }
    });
}

/// The event loop's own timers count whole milliseconds.
async fn sleep_exactly(time: Duration) -> anyhow::Result<()> {
    let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
    let once = Itimerspec { it_interval: Timespec::default(), it_value: time.try_into()? };
    timerfd_settime(&timer, TimerfdTimerFlags::empty(), &once)?;
    Ok(sys::watch(timer, Interest::READABLE)?.readable().await.map(drop)?)
}
