//! The calls that are open, and the delivery of the hands' frames to them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::Duration;

use hotcell_protocol::message::{Answer, Control, Event, Question, Reply, Request, Ruling};
use hotcell_protocol::{
    Allowance, Assembler, Bulk, CallId, Channel, Credit, Error, Frame, Receiver, Sender, WINDOW,
    decode,
};
use tokio::sync::watch;

use crate::inbox::Inbox;
use crate::vetting::vet;
use crate::{CallError, FromHands, Lane};

const HEARTBEAT: Duration = Duration::from_secs(5);
/// After this long without a frame, either side takes the other for dead.
pub const SILENCE: Duration = Duration::from_secs(30);
/// More than a lease has to tell.
const MOST_EVENTS: u8 = 16;
const NO_LEASE: Error = Error::Violation("a stream or event of a call that is no open lease");

/// This many bytes at the end of a payload always come as [`Incoming::Data`], even where the rest is
/// diverted. Any payload may be a command's last, and the end of its output explains a failure.
pub const UNDIVERTED_TAIL: usize = 4 << 10;

/// Serves frames that belong to no call, as those of the cell's network do.
pub trait Interceptor: Send + Sync {
    /// Takes `frame` if it is the interceptor's, and else gives it back. An error ends the link.
    fn take(self: Arc<Self>, frame: Frame) -> Result<Option<Frame>, Error>;
}

/// Rules on the calls that work's gates hold.
pub trait Arbiter: Send + Sync {
    /// Must send a `Frame::Ruling` for `id`, or lose the link.
    fn ask(&self, id: u64, call: Option<CallId>, question: &Question);
}

/// The calls to one pair of hands. Everyone who talks to a cell shares its link. Once the link is
/// lost it stays so, and every call on it fails.
pub struct Link {
    sender: Sender,
    calls: Mutex<Calls>,
    lost: watch::Sender<Option<String>>,
    /// Heartbeats since the last frame. A count, so that our own suspension does not count against the hands.
    unanswered: AtomicU32,
    interceptor: OnceLock<Weak<dyn Interceptor>>,
    arbiter: OnceLock<Weak<dyn Arbiter>>,
}

#[derive(Default)]
struct Calls {
    newest: CallId,
    open: HashMap<CallId, Open>,
}

struct Open {
    inbox: Inbox,
    /// Only a lease has streams and events.
    lease: Option<Streams>,
    /// Dropped when the hands answer, even if the caller has stopped listening.
    _while_open: Option<Box<dyn Send>>,
}

#[derive(Default)]
struct Streams {
    input: Arc<Credit>,
    outputs: HashMap<Channel, Allowance>,
    events: u8,
    /// The command has stopped, and we have sent no signal since.
    is_stopped: bool,
    /// Where the bulk of stdout goes, if not to memory.
    lane: Option<Arc<Lane>>,
}

impl Drop for Streams {
    fn drop(&mut self) {
        self.input.close();
    }
}

/// What the hands sent for one call.
pub enum Incoming {
    /// A piece of a lease's output.
    Data(Channel, Vec<u8>),
    /// This much more of stdout is in the lane.
    Diverted(usize),
    /// Something happened to a lease.
    Event(Event),
    /// The call's answer, after which nothing follows.
    Answer(Answer),
}

impl Incoming {
    /// The credit that it holds.
    fn weight(&self) -> Option<(Channel, usize)> {
        match self {
            Self::Data(channel, bytes) => Some((*channel, bytes.len())),
            Self::Diverted(length) => Some((Channel::Stdout, *length)),
            Self::Event(_) | Self::Answer(_) => None,
        }
    }
}

/// One open call to the hands. Dropping it before its answer cancels it.
pub struct Call {
    /// The call's number, which its frames carry.
    pub id: CallId,
    /// How much the brain may still send to the standard input of a lease.
    pub input: Arc<Credit>,
    link: Arc<Link>,
    inbox: Inbox,
}

impl Link {
    pub(crate) fn new(sender: Sender) -> Arc<Self> {
        Arc::new(Self {
            sender,
            calls: Mutex::default(),
            lost: watch::Sender::new(None),
            unanswered: AtomicU32::new(0),
            interceptor: OnceLock::new(),
            arbiter: OnceLock::new(),
        })
    }

    /// Sends frames that open no call, such as input and credit.
    pub fn sender(&self) -> &Sender {
        &self.sender
    }

    /// Shows each frame to `interceptor` first, for as long as that lives. A link has only one.
    pub fn intercept(&self, interceptor: Weak<dyn Interceptor>) {
        self.interceptor.get_or_init(|| interceptor);
    }

    /// Passes the gates' questions to `arbiter`, for as long as that lives.
    pub fn refer_to(&self, arbiter: Weak<dyn Arbiter>) {
        self.arbiter.get_or_init(|| arbiter);
    }

    /// Sends `request`, behind all that were sent before. The link drops `while_open` when the
    /// hands answer or the link is lost, even if the caller has stopped listening.
    pub fn open(
        self: &Arc<Self>,
        request: &Request,
        while_open: Option<Box<dyn Send>>,
    ) -> Result<Call, CallError> {
        let mut calls = self.calls();
        if let Some(why) = self.why_lost() {
            return Err(CallError::Lost(why));
        }
        calls.newest += 1;
        let id = calls.newest;
        self.sender.request(id, request).map_err(CallError::too_large)?;
        let lease = matches!(request, Request::Exec(_)).then(Streams::default);
        let input = lease.as_ref().map(|streams| streams.input.clone()).unwrap_or_default();
        let (sender, inbox) = Inbox::pair();
        calls.open.insert(id, Open { inbox: sender, lease, _while_open: while_open });
        Ok(Call { id, input, link: self.clone(), inbox })
    }

    /// Cancels every open call, and waits until they are answered.
    pub async fn cancel_all(&self) {
        let open: Vec<CallId> = self.calls().open.keys().copied().collect();
        open.iter().for_each(|&call| self.sender.send(&Frame::Cancel { call }));
        while open.iter().any(|call| self.calls().open.contains_key(call)) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    /// Whether any call is still unanswered.
    pub fn is_busy(&self) -> bool {
        !self.calls().open.is_empty()
    }

    /// Why the link is lost, if it is.
    pub fn why_lost(&self) -> Option<String> {
        self.lost.borrow().clone()
    }

    /// Waits until the link is lost.
    pub async fn until_lost(&self) {
        let _ = self.lost.subscribe().wait_for(Option::is_some).await;
    }

    /// Fails every call, now and later. The first reason stands.
    pub fn lose(&self, why: String) {
        self.lost.send_if_modified(|lost| lost.is_none() && lost.replace(why).is_none());
        let open = std::mem::take(&mut self.calls().open);
        drop(open);
    }

    /// Ends the link over an answer that does not fit its call.
    pub fn lied(&self) -> CallError {
        let why = "the hands broke the protocol: an answer that does not fit its call";
        self.lose(why.into());
        CallError::Lost(why.into())
    }

    /// Delivers frames until the stream ends.
    pub(crate) async fn listen(&self, frames: &mut Receiver<FromHands>) -> Result<(), Error> {
        let mut replies = Assembler::default();
        // glibc keeps twice the largest block that was ever freed. With less than a
        // window, a flood would give its pages back and fault them in again and again.
        drop(std::hint::black_box(Vec::<u8>::with_capacity(WINDOW)));
        loop {
            if let Some(bulk) = frames.bulk().await? {
                self.divert(bulk, frames).await?;
            }
            let Some(frame) = frames.frame().await? else { return Ok(()) };
            self.unanswered.store(0, Ordering::Relaxed);
            self.deliver(frame, &mut replies)?;
            // Frames that are already buffered would otherwise keep this thread from every other task.
            tokio::task::consume_budget().await;
        }
    }

    /// Sends large pieces of the standard output of the lease `call` to `lane`, where the transport
    /// allows that.
    pub fn divert_stdout(&self, call: CallId, lane: Arc<Lane>) {
        if let Some(streams) = self.calls().streams(call) {
            streams.lane = Some(lane);
        }
    }

    /// Moves most of a payload to its lane, if it has one and the transport can be spliced.
    async fn divert(&self, bulk: Bulk, frames: &mut Receiver<FromHands>) -> Result<(), Error> {
        let lane = self.calls().streams(bulk.call).and_then(|streams| streams.lane.clone());
        let Some(lane) = lane.filter(|_| bulk.channel == Channel::Stdout) else { return Ok(()) };
        let FromHands::Descriptor(stream) = frames.stream() else { return Ok(()) };
        let length = lane.fill(stream, bulk.length.saturating_sub(UNDIVERTED_TAIL)).await?;
        frames.diverted(length);
        match length {
            0 => Ok(()),
            _ => self.post(&mut self.calls(), bulk.call, Incoming::Diverted(length)),
        }
    }

    /// Sends `control` to the lease of `call`.
    pub fn control(&self, call: CallId, control: Control) {
        if let (Control::Signal { .. }, Some(streams)) = (control, self.calls().streams(call)) {
            streams.is_stopped = false;
        }
        self.sender.send(&Frame::Control { call, control });
    }

    /// Pings the hands, and returns when they have been silent for [`SILENCE`]. That time starts
    /// anew whenever their whole cell `is_suspended`.
    pub async fn beat<F: Future<Output = bool>>(&self, is_suspended: impl Fn() -> F) {
        while HEARTBEAT * self.unanswered.fetch_add(1, Ordering::Relaxed) < SILENCE {
            let next = tokio::time::Instant::now() + HEARTBEAT;
            if self.unanswered.load(Ordering::Relaxed) > 2
                && tokio::time::timeout_at(next, is_suspended()).await == Ok(true)
            {
                self.unanswered.store(0, Ordering::Relaxed);
            }
            tokio::time::sleep_until(next).await;
            self.sender.send(&Frame::Ping);
        }
    }

    fn deliver(&self, frame: Frame, replies: &mut Assembler) -> Result<(), Error> {
        const NO_CALL: Error = Error::Violation("a reply to a call that is not open");
        let frame = match self.interceptor.get().and_then(Weak::upgrade) {
            Some(interceptor) => interceptor.take(frame)?,
            None => Some(frame),
        };
        let Some(frame) = frame else { return Ok(()) };
        if let Frame::Question { id, call, question } = &frame {
            let arbiter = self.arbiter.get().and_then(Weak::upgrade).filter(|_| self.is_busy());
            // Work may be dying, after its link was lost.
            match arbiter {
                Some(arbiter) => arbiter.ask(*id, *call, question),
                None if self.arbiter.get().is_some() => {
                    let ruling = Ruling::Refuse(0);
                    self.sender.send(&Frame::Ruling { id: *id, ruling, judged_until: 0 });
                }
                None => return Err(Error::Violation("a question from a cell that has no gate")),
            }
            return Ok(());
        }
        let mut calls = self.calls();
        let (call, incoming) = match frame {
            Frame::Pong => return Ok(()),
            Frame::Data { call, channel, bytes } if channel != Channel::Stdin => {
                (call, Incoming::Data(channel, bytes))
            }
            Frame::Credit { call, channel: Channel::Stdin, bytes } => {
                return calls.streams(call).ok_or(NO_LEASE)?.input.refill(bytes);
            }
            Frame::Event { call, event } => {
                let streams = calls.streams(call).ok_or(NO_LEASE)?;
                let is_repeated = match event {
                    Event::Stopped => std::mem::replace(&mut streams.is_stopped, true),
                    _ => {
                        streams.events += 1;
                        streams.events > MOST_EVENTS
                    }
                };
                if is_repeated {
                    return Err(Error::Violation("too many events for one lease"));
                }
                (call, Incoming::Event(event))
            }
            Frame::Reply { call, last, part } if calls.open.contains_key(&call) => {
                if let Some(body) = replies.push(call, last, part)? {
                    let answer = vet(decode(&body)?)?;
                    let open = calls.open.remove(&call).ok_or(NO_CALL)?;
                    // What `open` holds may make calls of its own when it is dropped.
                    drop(calls);
                    open.inbox.post(Incoming::Answer(answer));
                }
                return Ok(());
            }
            Frame::Reply { .. } => return Err(NO_CALL),
            _ => return Err(Error::Violation("a frame that only the brain may send")),
        };
        self.post(&mut calls, call, incoming)
    }

    fn post(&self, calls: &mut Calls, call: CallId, incoming: Incoming) -> Result<(), Error> {
        let weight = incoming.weight();
        if let Some((channel, bytes)) = weight {
            let streams = calls.streams(call).ok_or(NO_LEASE)?;
            streams.outputs.entry(channel).or_default().receive(bytes)?;
        }
        let unheard = calls.open.get(&call).is_some_and(|open| !open.inbox.post(incoming));
        // Output that nobody takes still needs its credit, or the lease could never finish.
        if let Some((channel, bytes)) = weight.filter(|_| unheard) {
            self.consume(calls, call, channel, bytes);
        }
        Ok(())
    }

    fn consume(&self, calls: &mut Calls, call: CallId, channel: Channel, bytes: usize) {
        let allowance = calls.streams(call).and_then(|streams| streams.outputs.get_mut(&channel));
        if let Some(bytes) = allowance.and_then(|allowance| allowance.consume(bytes)) {
            self.sender.send(&Frame::Credit { call, channel, bytes });
        }
    }

    fn calls(&self) -> MutexGuard<'_, Calls> {
        self.calls.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Calls {
    fn streams(&mut self, call: CallId) -> Option<&mut Streams> {
        self.open.get_mut(&call)?.lease.as_mut()
    }
}

impl Call {
    /// Waits for the next thing that the hands send for this call. Taking data returns its credit.
    pub async fn next(&mut self) -> Result<Incoming, CallError> {
        let lost =
            || CallError::Lost(self.link.why_lost().unwrap_or_else(|| "the call is over".into()));
        let incoming = self.inbox.take().await.ok_or_else(lost)?;
        if let Some((channel, bytes)) = incoming.weight() {
            self.link.consume(&mut self.link.calls(), self.id, channel, bytes);
        }
        Ok(incoming)
    }

    /// Whether the hands have answered, even if the caller has yet to take what came before that.
    pub fn is_answered(&self) -> bool {
        !self.link.calls().open.contains_key(&self.id) && self.link.why_lost().is_none()
    }

    /// Waits for the answer to a call that is no lease.
    pub async fn answer(mut self) -> Result<Reply, CallError> {
        match self.next().await? {
            Incoming::Answer(answer) => answer.map_err(CallError::Fault),
            _ => Err(self.link.lied()),
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let mut calls = self.link.calls();
        if calls.open.contains_key(&self.id) {
            self.link.sender.send(&Frame::Cancel { call: self.id });
            for incoming in self.inbox.close() {
                if let Some((channel, bytes)) = incoming.weight() {
                    self.link.consume(&mut calls, self.id, channel, bytes);
                }
            }
        }
    }
}
