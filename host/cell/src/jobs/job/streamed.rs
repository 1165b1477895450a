//! A job whose output goes to one reader, which sets its pace.

use std::sync::{Arc, Once};

use hotcell_link::Lane;
use hotcell_protocol::message::Control;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::Job;
use crate::jobs::locked;
use crate::lease::LeaseControl;
use crate::{CallError, Progress};

/// How many bytes may wait for the reader.
const ROOM: usize = 512 << 10;
/// What a piece counts for at least, so that many small ones are bounded too.
const LEAST: usize = 256;
/// More than the hands and the kernel can hold of a lease's output.
const ROOM_FOR_THE_END: usize = 16 << 20;

type Waiting = (Progress, Option<OwnedSemaphorePermit>);

/// The job's end of a stream.
pub struct StreamSender {
    reader: mpsc::UnboundedSender<Waiting>,
    room: Arc<Semaphore>,
    made_room: Once,
}

impl StreamSender {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Waiting>) {
        let (reader, progress) = mpsc::unbounded_channel();
        (Self { reader, room: Arc::new(Semaphore::new(ROOM)), made_room: Once::new() }, progress)
    }

    /// Hands `progress` to the reader. What is not output is also returned, for the job to note.
    pub(super) async fn pass(&self, progress: Progress) -> Option<Progress> {
        let copy = match &progress {
            Progress::Output(_, bytes) => return self.pass_output(bytes.len(), progress).await,
            &Progress::Diverted(length) => return self.pass_output(length, progress).await,
            Progress::Expired => Progress::Expired,
            Progress::Stopped => Progress::Stopped,
            Progress::Hit(limit) => Progress::Hit(*limit),
            Progress::Exited(exit) => Progress::Exited(exit.clone()),
            Progress::Ended(ending) => Progress::Ended(ending.clone()),
        };
        let _ = self.reader.send((copy, None));
        Some(progress)
    }

    async fn pass_output(&self, length: usize, output: Progress) -> Option<Progress> {
        let share = length.clamp(LEAST, ROOM) as u32;
        let permit = Arc::clone(&self.room).acquire_many_owned(share).await.ok();
        let _ = self.reader.send((output, permit));
        None
    }

    /// A lease's end comes behind its output, and a stalled reader must not keep a kill unconfirmed.
    pub(super) fn make_room_for_the_end(&self) {
        self.made_room.call_once(|| self.room.add_permits(ROOM_FOR_THE_END));
    }
}

/// The reader's end of a stream. Dropping it ends the job.
pub struct Streamed {
    control: StreamControl,
    progress: mpsc::UnboundedReceiver<Waiting>,
}

/// Acts on a streamed job from wherever its output is not being read.
#[derive(Clone)]
pub struct StreamControl {
    job: Arc<Job>,
    lease: LeaseControl,
}

impl Streamed {
    pub(in crate::jobs) fn new(
        job: Arc<Job>,
        lease: LeaseControl,
        progress: mpsc::UnboundedReceiver<Waiting>,
    ) -> Self {
        Self { control: StreamControl { job, lease }, progress }
    }

    /// The job whose output this is.
    pub fn job(&self) -> &Job {
        &self.control.job
    }

    /// The way to the job's input and signals.
    pub fn control(&self) -> StreamControl {
        self.control.clone()
    }

    /// Waits for what the command does next. Nothing is lost if the future is dropped.
    pub async fn next(&mut self) -> Progress {
        let gone = || Progress::Ended(Err(CallError::Lost("the job is gone".into())));
        self.progress.recv().await.map_or_else(gone, |(progress, _)| progress)
    }
}

impl Drop for Streamed {
    fn drop(&mut self) {
        self.control.end();
    }
}

impl StreamControl {
    /// The control of `job`, if that is streamed and has not ended.
    pub fn of(job: Arc<Job>) -> Option<Self> {
        let lease = locked(&job.facts).lease.clone().filter(|_| job.is_streamed())?;
        Some(Self { job, lease })
    }

    /// Writes input, and waits while the command is not reading. False once the job has ended.
    pub async fn write(&self, bytes: &[u8]) -> bool {
        self.lease.write(bytes).await
    }

    /// Ends the command's input.
    pub fn close_input(&self) {
        self.lease.close_input();
    }

    /// Passes a signal, a window's size or another control on to the lease.
    pub fn control(&self, control: Control) {
        self.lease.control(control);
    }

    /// Starts to end the command and all that it started.
    pub fn end(&self) {
        self.job.kill();
    }

    /// Lets large pieces of stdout go to `lane` without passing through the brain's memory.
    /// Output that is redacted has to pass through it, and stays on the stream.
    pub fn divert_stdout(&self, lane: Arc<Lane>) {
        if self.job.is_verbatim() {
            self.lease.divert_stdout(lane);
        }
    }
}
