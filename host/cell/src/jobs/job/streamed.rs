//! A job whose output goes to one reader, which sets its pace.

use std::sync::{Arc, Once};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::Job;
use crate::{CallError, Progress};

/// How many bytes may wait for the reader.
const ROOM: usize = 512 << 10;
/// What a piece counts for at least, so that many small ones are bounded too.
const LEAST: usize = 256;
/// More than the hands and the kernel can hold of a lease's output.
const LAST_WORDS: usize = 16 << 20;

type Waiting = (Progress, Option<OwnedSemaphorePermit>);

pub struct Tap {
    reader: mpsc::UnboundedSender<Waiting>,
    room: Arc<Semaphore>,
    loosened: Once,
}

impl Tap {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Waiting>) {
        let (reader, progress) = mpsc::unbounded_channel();
        (Self { reader, room: Arc::new(Semaphore::new(ROOM)), loosened: Once::new() }, progress)
    }

    /// Hands `progress` to the reader. What is not output is also returned, for the job to note.
    pub(super) async fn pass(&self, progress: Progress) -> Option<Progress> {
        let copy = match &progress {
            Progress::Output(_, bytes) => return self.pass_output(bytes.len(), progress).await,
            &Progress::Diverted(length) => return self.pass_output(length, progress).await,
            Progress::Expired => Progress::Expired,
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
    pub(super) fn loosen(&self) {
        self.loosened.call_once(|| self.room.add_permits(LAST_WORDS));
    }
}

/// The reader's end. Dropping it ends the job.
pub struct Streamed {
    job: Arc<Job>,
    progress: mpsc::UnboundedReceiver<Waiting>,
}

impl Streamed {
    pub fn new(job: Arc<Job>, progress: mpsc::UnboundedReceiver<Waiting>) -> Self {
        Self { job, progress }
    }

    pub fn job(&self) -> &Arc<Job> {
        &self.job
    }

    /// Not to be called after `Ended`.
    pub async fn next(&mut self) -> Progress {
        let gone = || Progress::Ended(Err(CallError::Lost("the job is gone".into())));
        self.progress.recv().await.map_or_else(gone, |(progress, _)| progress)
    }
}

impl Drop for Streamed {
    fn drop(&mut self) {
        self.job.kill();
    }
}
