//! Reads the frame stream and hands each call to what serves it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{stdin, stdout};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use hotcell_protocol::decode;
use hotcell_protocol::message::{Answer, Fault, FaultKind, Reply, Request};
use hotcell_protocol::{Assembler, CallId, Channel, Error, Frame, Receiver, Sender};
use nix::sys::signal::{SigSet, Signal};
use tokio::net::unix::pipe;
use tokio::sync::oneshot;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::timeout;

use crate::hands::Hands;
use crate::limits::CellCgroups;
use crate::relay::Relay;
use crate::sandbox::Sandbox;
use crate::sync::SyncClient;
use crate::{ports, watchdog};

/// How long to wait for a frame while the brain plans, and then searches the workspace.
const FIRST_SILENCE: Duration = Duration::from_secs(600);

/// Silence is counted in this many steps. A time in which we were suspended ourselves is then only
/// one of them, however long it was.
const STEPS_OF_SILENCE: u32 = 6;

/// Where PID 1 finds itself.
pub enum StartedIn<'a> {
    /// In empty namespaces, which the monitor made.
    Namespaces(&'a CellCgroups),
    Container,
}

/// Serves until the stream ends. If the namespaces could not be made, that is the answer to `Boot`.
///
/// The caller then exits, with no grace for the work: the kernel kills all
/// that PID 1 leaves, and nobody watches the workspace any more.
pub fn run(started_in: Result<StartedIn, Fault>, sync_socket: Option<UnixStream>) -> Result<()> {
    SigSet::from(Signal::SIGPIPE).thread_block()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    LocalSet::new().block_on(&runtime, serve(started_in, sync_socket))
}

async fn serve(
    started_in: Result<StartedIn<'_>, Fault>,
    sync_socket: Option<UnixStream>,
) -> Result<()> {
    let mut frames =
        Receiver::new(pipe::Receiver::from_owned_fd_unchecked(non_blocking(stdin())?)?);
    let outgoing = pipe::Sender::from_owned_fd_unchecked(non_blocking(stdout())?)?;
    let (sender, writing) = Sender::new(outgoing);
    let mut server = Server {
        sender,
        started_in,
        hands: None,
        sync_client: sync_socket.map(SyncClient::new).transpose()?.map(Rc::new),
        relay: None,
        breach: None,
        requests: Assembler::default(),
        newest_call: None,
        cancels: Rc::default(),
        silence: FIRST_SILENCE,
        planned_silence: None,
    };
    let reading = async {
        match server.hear(frames.hello()).await.context("the brain sent no handshake")? {
            // The brain gave up before it had a plan.
            Err(Error::Truncated) => return Ok(()),
            hello => hello?,
        };
        loop {
            let frame = server.hear(frames.frame()).await;
            match frame.context("the brain's heartbeat stopped")?? {
                Some(frame) => server.take(frame)?,
                None => return Ok(()),
            }
        }
    };
    tokio::select! {
        biased;
        _ = spawn_local(writing) => Ok(()),
        outcome = reading => outcome,
    }
}

fn non_blocking(stream: impl AsFd) -> Result<OwnedFd> {
    rustix::io::ioctl_fionbio(&stream, true)?;
    Ok(stream.as_fd().try_clone_to_owned()?)
}

struct Server<'a> {
    sender: Sender,
    started_in: Result<StartedIn<'a>, Fault>,
    hands: Option<Rc<Hands>>,
    sync_client: Option<Rc<SyncClient>>,
    relay: Option<Rc<Relay>>,
    /// A shield that could not be raised. Nothing more is served.
    breach: Option<Fault>,
    requests: Assembler,
    newest_call: Option<CallId>,
    /// Of the open calls that are not leases. Dropping one cancels its call.
    cancels: Rc<RefCell<HashMap<CallId, oneshot::Sender<()>>>>,
    silence: Duration,
    /// It holds from the first frame after `Boot`.
    planned_silence: Option<Duration>,
}

impl Server<'_> {
    /// `None` if the brain is silent for too long.
    async fn hear<T>(&self, message: impl Future<Output = T>) -> Option<T> {
        let (mut message, mut steps) = (pin!(message), 0);
        while steps < STEPS_OF_SILENCE {
            if let Ok(heard) = timeout(self.silence / STEPS_OF_SILENCE, &mut message).await {
                return Some(heard);
            }
            let is_excused = self.hands.as_ref().is_some_and(|hands| {
                hands.sandbox.pause.excuses_silence(&hands.sandbox.processes, &hands.leases)
            });
            steps += u32::from(!is_excused);
        }
        None
    }

    /// A frame for a call that has ended is no fault: it may have crossed the reply.
    fn take(&mut self, frame: Frame) -> Result<(), Error> {
        self.silence = self.planned_silence.unwrap_or(self.silence);
        let frame = match &self.relay {
            Some(relay) => relay.take(frame)?,
            None => Some(frame),
        };
        let Some(frame) = frame else { return Ok(()) };
        let lease = |call| self.hands.as_ref().and_then(|hands| hands.leases.get(call));
        match frame {
            Frame::Ping => self.sender.send(&Frame::Pong),
            Frame::Request { call, last, part } => {
                if let Some(body) = self.requests.push(call, last, part)? {
                    if self.newest_call.replace(call) >= Some(call) {
                        return Err(Error::Violation("a call's number was used before"));
                    }
                    self.open(call, decode(&body)?);
                }
            }
            Frame::Data { call, channel: Channel::Stdin, bytes } => {
                return lease(call).map_or(Ok(()), |lease| lease.input.feed(bytes));
            }
            Frame::End { call, channel: Channel::Stdin } => {
                lease(call).inspect(|lease| lease.input.close());
            }
            Frame::Credit { call, channel, bytes } => {
                return lease(call).map_or(Ok(()), |lease| lease.refill(channel, bytes));
            }
            Frame::Control { call, control } => {
                lease(call).inspect(|lease| lease.control(control));
            }
            Frame::Ruling { id, ruling, judged_until } => {
                let desk = self.hands.as_ref().and_then(|hands| hands.sandbox.desk.as_ref());
                desk.ok_or(Error::Violation("a ruling without a gate"))?.rule(
                    id,
                    ruling,
                    judged_until,
                );
            }
            Frame::Cancel { call } => {
                lease(call).inspect(|lease| lease.cancel());
                self.cancels.borrow_mut().remove(&call);
            }
            _ => return Err(Error::Violation("a frame that only the hands may send")),
        }
        Ok(())
    }

    fn open(&mut self, call: CallId, request: Request) {
        let refused = |kind, why: String| Err(Fault::new(kind, why));
        let answer = match (request, self.hands.clone()) {
            _ if let Some(fault) = &self.breach => Err(fault.clone()),
            (opening @ (Request::Boot(_) | Request::Adopt(_)), None) => self.boot(&opening),
            (Request::Boot(_) | Request::Adopt(_), Some(_)) => {
                refused(FaultKind::Other, "the cell is built already".into())
            }
            (Request::Sync(op), hands) => match (self.sync_client.clone(), &self.started_in) {
                (_, Err(fault)) if hands.is_none() => Err(fault.clone()),
                (None, _) => refused(FaultKind::Unsupported, "this cell is not remote".into()),
                (Some(sync_client), _) => {
                    let sender = self.sender.clone();
                    spawn_local(async move {
                        reply(&sender, call, &sync_client.perform(&op).await.map(Reply::Sync))
                    });
                    return;
                }
            },
            (_, None) => refused(FaultKind::Other, "the cell is not built".into()),
            (Request::Shield(shields), Some(hands)) => {
                // The brain does not wait for this answer, so later requests may be here already.
                hands.shield(&shields).map(|()| Reply::Done).inspect_err(|fault| {
                    self.breach = Some(fault.clone());
                })
            }
            (Request::AddMount(mount), Some(hands)) => hands
                .add_mount(&mount)
                .inspect_err(|fault| self.breach = Some(fault.clone()))
                .and_then(|added| added.map(|()| Reply::Done)),
            (Request::Pause { patience_ms }, Some(hands)) => {
                hands.sandbox.pause.begin(Duration::from_millis(patience_ms));
                return self.spawn(call, async move {
                    hands.sandbox.pause.settle(&hands.sandbox.processes, &hands.leases).await;
                    Ok(Reply::Done)
                });
            }
            (Request::Resume, Some(hands)) => {
                hands.sandbox.pause.end(&hands.sandbox.processes);
                Ok(Reply::Done)
            }
            (Request::Usage, Some(hands)) => {
                Ok(Reply::Usage(watchdog::usage(&hands.sandbox, &hands.leases)))
            }
            (Request::Exec(exec), Some(hands)) => {
                if let Some(relay) = self.relay.as_ref().filter(|_| hands.leases.is_empty()) {
                    relay.free_ports();
                }
                let running = hands.runner.clone().run(call, exec);
                let sender = self.sender.clone();
                spawn_local(async move { reply(&sender, call, &running.await.map(Reply::Ended)) });
                return;
            }
            (Request::File(file), Some(hands)) => {
                return self.spawn_careful(call, async move |cancelled| {
                    hands
                        .file_workers
                        .perform(&hands.sandbox, &file, cancelled)
                        .await
                        .map(Reply::File)
                });
            }
            (Request::State(op), Some(hands)) => {
                let sender = self.sender.clone();
                spawn_local(async move {
                    let Sandbox { children, confinement, .. } = &*hands.sandbox;
                    let answer = match &hands.state {
                        Some(state) => state.perform(children, confinement, op).await,
                        None => {
                            Err(Fault::new(FaultKind::Unsupported, "this cell has no state folder"))
                        }
                    };
                    reply(&sender, call, &answer.map(Reply::State));
                });
                return;
            }
            (Request::AwaitPort(port), Some(hands)) => {
                let relay = self.relay.clone();
                return self.spawn(call, async move {
                    let is_ours = |at| relay.as_ref().is_some_and(|relay| relay.listens_at(at));
                    ports::await_listener(&hands.sandbox.processes, port, is_ours).await;
                    Ok(Reply::Done)
                });
            }
        };
        reply(&self.sender, call, &answer);
    }

    /// It is tried once: a failure leaves half a cell.
    fn boot(&mut self, opening: &Request) -> Answer {
        let spent = Err(Fault::new(FaultKind::Other, "the cell failed to start"));
        let sender = self.sender.clone();
        let ((hands, walls), silence_ms) =
            match (std::mem::replace(&mut self.started_in, spent)?, opening) {
                (StartedIn::Namespaces(cgroups), Request::Boot(plan)) => {
                    (Hands::boot(plan, cgroups, sender)?, plan.silence_ms)
                }
                (StartedIn::Container, Request::Adopt(adoption)) => {
                    (Hands::adopt(adoption, sender)?, adoption.silence_ms)
                }
                _ => {
                    return Err(Fault::new(
                        FaultKind::Other,
                        "the hands were started for another backend",
                    ));
                }
            };
        self.planned_silence = Some(Duration::from_millis(silence_ms));
        self.hands = Some(hands);
        self.relay = Some(Relay::start(self.sender.clone()));
        Ok(Reply::Booted(walls))
    }

    /// Serves a call that is cancelled by dropping it.
    fn spawn(&self, call: CallId, work: impl Future<Output = Answer> + 'static) {
        self.spawn_careful(call, async |cancelled| {
            tokio::select! {
                answer = work => answer,
                _ = cancelled => Err(Fault::new(FaultKind::Cancelled, "the call was cancelled")),
            }
        });
    }

    /// Serves a call that is told of its cancellation, and chooses where to stop.
    fn spawn_careful(
        &self,
        call: CallId,
        work: impl AsyncFnOnce(oneshot::Receiver<()>) -> Answer + 'static,
    ) {
        let (cancel, cancelled) = oneshot::channel();
        self.cancels.borrow_mut().insert(call, cancel);
        let (sender, cancels) = (self.sender.clone(), self.cancels.clone());
        spawn_local(async move {
            let answer = work(cancelled).await;
            cancels.borrow_mut().remove(&call);
            reply(&sender, call, &answer);
        });
    }
}

fn reply(sender: &Sender, call: CallId, answer: &Answer) {
    if let Err(cause) = sender.reply(call, answer) {
        let _ = sender.reply(call, &Err(Fault::new(FaultKind::TooLarge, cause.to_string())));
    }
}
