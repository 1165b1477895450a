//! Supervises a started lease: obeys the brain's controls, keeps the deadline, and decides when the
//! process tree must be ended.

use std::time::Duration;

use hotcell_protocol::message::{Control, Ending, Event};
use rustix::process::{Pid, Signal};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::ending::{self, GONE};
use super::streams::Pty;
use super::table::{Force, Lease, Order};
use crate::children::Child;
use crate::limits::Slot;
use crate::sandbox::Sandbox;

/// A time too far off for the clock is no deadline.
pub fn deadline_in(milliseconds: Option<u64>) -> Option<Instant> {
    Instant::now().checked_add(Duration::from_millis(milliseconds?))
}

pub struct Supervisor<'a> {
    pub sandbox: &'a Sandbox,
    pub lease: &'a Lease,
    pub slot: Slot,
    pub reaper: &'a Child,
    /// Under job control this is the leader, whose only child is the command.
    pub command: Option<Pid>,
    pub job_control: bool,
    pub terminal: Option<&'a Pty>,
    pub deadline: Option<Instant>,
    pub deadline_outlives_command: bool,
}

impl Supervisor<'_> {
    pub async fn run(mut self, mut orders: mpsc::UnboundedReceiver<Order>) -> Ending {
        let force = loop {
            tokio::select! {
                biased;
                Some(order) = orders.recv() => match order {
                    Order::End(force) => break force,
                    Order::Control(control) => self.obey(control),
                    Order::CommandEnded { left_running: false } => return GONE,
                    Order::CommandEnded { left_running: true } => {
                        self.deadline = self.deadline.filter(|_| self.deadline_outlives_command);
                    }
                },
                () = self.reaper.ended() => break Force::Kill,
                () = sleep_until(self.deadline.unwrap_or_else(Instant::now)), if self.deadline.is_some() => {
                    self.lease.announce(Event::Expired);
                    break Force::TermFirst;
                }
            }
        };
        // A limit does not wait out the grace that a cancellation gave.
        let hurry =
            async { while !matches!(orders.recv().await, Some(Order::End(Force::Kill)) | None) {} };
        ending::end(self.sandbox, self.lease, self.reaper, self.slot, force, hurry).await
    }

    fn obey(&mut self, control: Control) {
        match control {
            Control::Signal { number, group } => {
                let Some(signal) = Signal::from_named_raw(number) else { return };
                let census = self.sandbox.processes.census();
                // A reaper that was stuck has named no command, and its first child is that.
                let first_child = || Some(census.descendants(self.reaper.pid).next()?.pid);
                self.command = self.command.or_else(first_child);
                let job = census.descendants(self.reaper.pid).find(|it| it.parent == self.command);
                let command = job.filter(|_| self.job_control).map(|it| it.pid).or(self.command);
                for process in census.descendants(self.reaper.pid) {
                    if command.is_some()
                        && command == if group { process.group } else { Some(process.pid) }
                    {
                        self.sandbox.processes.signal(process, &[signal]);
                    }
                }
            }
            Control::Resize(size) => {
                self.terminal.into_iter().for_each(|terminal| terminal.resize(size))
            }
            Control::Renew { deadline_ms } => {
                self.deadline = deadline_in(deadline_ms);
                self.deadline_outlives_command = true;
            }
            Control::Close(_) => {}
        }
    }
}
