//! One lease, from the command's start to the end of its last process.

use std::rc::Rc;
use std::time::Duration;

use hotcell_protocol::message::{Control, Ending, Event, Exec, Fault, FaultKind, Limit};
use rustix::process::{Pid, Signal};
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep_until};

use super::ending::{self, Force, GONE};
use super::hold::Report;
use super::holder::{Holder, Launched};
use super::output::Output;
use super::streams::{Pty, Streams};
use super::{Lease, Order, Running, input, spare};
use crate::children::Child;
use crate::hands::Hands;
use crate::{limits, parcel};

pub async fn run(
    hands: &Rc<Hands>,
    lease: &Rc<Lease>,
    orders: mpsc::UnboundedReceiver<Order>,
    exec: Exec,
) -> Result<Ending, Fault> {
    let (streams, theirs) = Streams::open(&exec).map_err(|cause| {
        Fault::new(FaultKind::Other, format!("cannot make the command's streams: {cause}"))
    })?;
    let since = Instant::now().into_std();
    let was_hurried = hands.leases.spare.is_hurried();
    let launched = Holder::launch(hands, &exec, theirs).await;
    spare::after_start(hands, was_hurried);
    let Launched { process, slot, mut reports, command } = launched?;
    lease.announce(Event::Started);
    let running = *lease.running.get_or_init(|| Running { holder: process.pid, slot, since });
    hands.limiter.work_started();

    let input = spawn_local(input::carry(lease.clone(), streams.input));
    let outputs = streams
        .outputs
        .into_iter()
        .map(|(channel, end)| Output::start(hands.clone(), lease.clone(), channel, end));
    let outputs: Vec<Output> = outputs.collect();
    let supervisor = Supervisor {
        hands,
        lease,
        running,
        holder: &process,
        command,
        terminal: streams.terminal.as_ref(),
        deadline: after(exec.deadline_ms),
        deadline_outlives_command: exec.deadline_outlives_command,
    };
    drop(exec);
    // Sending output waits for the brain's credit, and ending the lease must not. So they run side by side.
    let mut supervising = Box::pin(supervisor.run(orders));
    let mut announcing = Box::pin(async {
        let report: Option<Report> = parcel::receive(&mut reports).await.ok();
        let failed = report.is_none_or(|report| report.code != Some(0));
        limits::account_for_exit(hands, lease, running, failed);
        if report.is_some_and(|report| report.met_reserve) {
            lease.report(Limit::Disk);
        }
        match report {
            Some(report) if !lease.is_doomed() => {
                lease.order(Order::CommandEnded { left_running: report.left_running });
                announce_exit(lease, report, &outputs).await;
                None
            }
            // The rest of the tree is being killed. The exit waits, to say what came of that.
            _ => Some(report.unwrap_or(Report::KILLED)),
        }
    });
    let (ending, withheld) = tokio::select! {
        withheld = &mut announcing => (supervising.await, withheld),
        ending = &mut supervising => {
            let withheld = if ending.gone { announcing.await } else { None };
            (ending, withheld)
        }
    };
    input.abort();
    if lease.has_met(Limit::Memory) {
        limits::remove_abandoned_segments(&hands.processes);
    }
    match withheld {
        Some(report) => {
            announce_exit(lease, Report { left_running: !ending.gone, ..report }, &outputs).await
        }
        None => flush(&outputs).await,
    }
    if ending.gone {
        hands.limiter.give_back(slot);
    }
    spare::after_end(hands);
    Ok(ending)
}

async fn announce_exit(lease: &Lease, report: Report, outputs: &[Output]) {
    let Report { code, signal, left_running, .. } = report;
    flush(outputs).await;
    lease.announce(match code {
        Some(code) => Event::Exited { code, left_running },
        None => Event::Signalled { signal, left_running },
    });
}

async fn flush(outputs: &[Output]) {
    for output in outputs {
        output.flush().await;
    }
}

/// A time too far off for the clock is no deadline.
fn after(milliseconds: Option<u64>) -> Option<Instant> {
    Instant::now().checked_add(Duration::from_millis(milliseconds?))
}

struct Supervisor<'a> {
    hands: &'a Hands,
    lease: &'a Lease,
    running: Running,
    holder: &'a Child,
    command: Option<Pid>,
    terminal: Option<&'a Pty>,
    deadline: Option<Instant>,
    deadline_outlives_command: bool,
}

impl Supervisor<'_> {
    async fn run(mut self, mut orders: mpsc::UnboundedReceiver<Order>) -> Ending {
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
                () = self.holder.ended() => break Force::Kill,
                () = sleep_until(self.deadline.unwrap_or_else(Instant::now)), if self.deadline.is_some() => {
                    self.lease.announce(Event::Expired);
                    break Force::TermFirst;
                }
            }
        };
        // A limit does not wait out the grace that a cancellation gave.
        let hurry =
            async { while !matches!(orders.recv().await, Some(Order::End(Force::Kill)) | None) {} };
        ending::end(self.hands, self.lease, self.holder, self.running.slot, force, hurry).await
    }

    fn obey(&mut self, control: Control) {
        match control {
            Control::Signal { number, group } => {
                let Some(signal) = Signal::from_named_raw(number) else { return };
                let census = self.hands.processes.census();
                for process in census.descendants(self.holder.pid) {
                    if self.command.is_some()
                        && self.command == if group { process.group } else { Some(process.pid) }
                    {
                        self.hands.processes.signal(process, &[signal]);
                    }
                }
            }
            Control::Resize(size) => {
                self.terminal.into_iter().for_each(|terminal| terminal.resize(size))
            }
            Control::Renew { deadline_ms } => {
                self.deadline = after(deadline_ms);
                self.deadline_outlives_command = true;
            }
            Control::Close(_) => {}
        }
    }
}
