//! Runs each lease from its request to its reply: starts the command, carries its streams, and
//! announces its exit once all its output is sent.

use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Instant;

use hotcell_protocol::message::{Ending, Event, Exec, Fault, FaultKind, Limit, MAX_LEASES, Remark};
use hotcell_protocol::{CallId, Channel, Frame, Sender};
use tokio::io::Interest;
use tokio::sync::mpsc;
use tokio::task::spawn_local;

use super::output::Output;
use super::reaper::Report;
use super::reapers::{Launched, Reapers};
use super::splice::LazySplicePipe;
use super::streams::{End, Streams};
use super::supervise::{Supervisor, deadline_in};
use super::table::{Lease, LeaseTable, Order, Running};
use super::{input, limit_hits};
use crate::confine::Referral;
use crate::ipc;
use crate::limits::shared_memory::remove_abandoned_segments;
use crate::sandbox::Sandbox;

/// The most that a lease holds of PID 1's descriptors, which is while it starts.
const DESCRIPTORS_EACH: u64 = 8;
/// These are kept for all else. Without descriptors PID 1 could neither find nor signal a process.
const DESCRIPTORS_KEPT: u64 = 128;

/// Serves the `Exec` calls of a cell.
pub struct LeaseRunner {
    sandbox: Rc<Sandbox>,
    leases: Rc<LeaseTable>,
    reapers: Rc<Reapers>,
    splice_pipe: Rc<LazySplicePipe>,
    sender: Sender,
}

impl LeaseRunner {
    pub fn new(sandbox: Rc<Sandbox>, leases: Rc<LeaseTable>, sender: Sender) -> Rc<Self> {
        let reapers = Reapers::new(sandbox.clone(), leases.clone());
        Rc::new(Self { sandbox, leases, reapers, splice_pipe: Rc::default(), sender })
    }

    /// Has the next command confined by the rules as they are then.
    pub fn discard_spare(&self) {
        self.reapers.discard_spare();
    }

    /// Lists the lease at once, so that the very next frame finds it. The future runs it to its end.
    pub fn run(
        self: Rc<Self>,
        call: CallId,
        exec: Exec,
    ) -> impl Future<Output = Result<Ending, Fault>> {
        let sees_reads =
            self.sandbox.referral(exec.is_lasting, exec.fence.as_ref()) >= Referral::Reads;
        let (lease, orders) = Lease::new(call, exec.read_only, sees_reads, self.sender.clone());
        let room = self.room_for_another();
        if room.is_ok() {
            self.sandbox.notices.attribute_reads();
            self.leases.insert(lease.clone());
        }
        async move {
            room.map_err(|why| Fault::new(FaultKind::TooLarge, why))?;
            let ending = self.run_listed(&lease, orders, exec).await;
            self.leases.remove(call);
            ending
        }
    }

    fn room_for_another(&self) -> Result<(), String> {
        let live = self.leases.len();
        let descriptors = self.sandbox.limiter.most_open_files();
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

    async fn run_listed(
        &self,
        lease: &Rc<Lease>,
        orders: mpsc::UnboundedReceiver<Order>,
        exec: Exec,
    ) -> Result<Ending, Fault> {
        let (streams, theirs) = Streams::open(&exec).map_err(|cause| {
            Fault::new(FaultKind::Other, format!("cannot make the command's streams: {cause}"))
        })?;
        let since = Instant::now();
        let Launched { process, slot, mut reports, command } =
            self.reapers.launch(&exec, theirs).await?;
        lease.announce(Event::Started);
        let running = Running { reaper: process.pid, slot, since };
        self.leases.mark_running(lease, running);

        let input = spawn_local(carry_input(lease.clone(), streams.input));
        let outputs = streams.outputs.into_iter().map(|(channel, end)| {
            Output::start(self.splice_pipe.clone(), lease.clone(), channel, end)
        });
        let outputs: Vec<Output> = outputs.collect();
        let supervisor = Supervisor {
            sandbox: &self.sandbox,
            lease,
            slot,
            reaper: &process,
            command,
            job_control: exec.job_control,
            terminal: streams.terminal.as_ref(),
            deadline: deadline_in(exec.deadline_ms),
            deadline_outlives_command: exec.deadline_outlives_command,
        };
        drop(exec);
        // Sending output waits for the brain's credit, and ending the lease must not. So they run side by side.
        let mut supervising = Box::pin(supervisor.run(orders));
        let mut announcing = Box::pin(async {
            let told: Option<(Report, Vec<Remark>)> = tokio::select! {
                biased;
                told = ipc::receive(&mut reports) => told.ok(),
                never = announce_stops(lease, streams.stops.as_ref(), &outputs) => never,
            };
            let (report, remarks) = told.unzip();
            remarks.into_iter().flatten().for_each(|remark| lease.remark(remark));
            self.sandbox.notices.attribute_reads();
            let failed = report.is_none_or(|report| report.code != Some(0));
            limit_hits::report_at_exit(&self.sandbox, &self.leases, lease, running, failed);
            if report.is_some_and(|report| report.met_reserve) {
                lease.report(Limit::Disk);
            }
            if report.is_some_and(|report| report.met_foreign_call) {
                lease.announce(Event::ForeignCall);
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
            remove_abandoned_segments(&self.sandbox.processes);
        }
        match withheld {
            Some(report) => {
                announce_exit(lease, Report { left_running: !ending.gone, ..report }, &outputs)
                    .await
            }
            None => flush(&outputs).await,
        }
        if ending.gone {
            self.sandbox.limiter.give_back(slot);
        }
        self.reapers.lease_ended();
        Ok(ending)
    }
}

async fn carry_input(lease: Rc<Lease>, end: Option<End>) {
    let (call, channel) = (lease.call, Channel::Stdin);
    let give_credit = |bytes| lease.sender.send(&Frame::Credit { call, channel, bytes });
    input::carry(&lease.input, end, give_credit).await
}

async fn announce_stops(lease: &Lease, stops: Option<&End>, outputs: &[Output]) -> ! {
    let read = |end: &OwnedFd| Ok(rustix::io::read(end, &mut [0; 64])?);
    while let Some(stops) = stops
        && let Ok(1..) = stops.async_io(Interest::READABLE, read).await
    {
        // A full-screen program restores the screen just before it stops.
        flush(outputs).await;
        lease.report_stop();
    }
    std::future::pending().await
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
