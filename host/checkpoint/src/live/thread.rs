//! The one thread that a brain's checkpoints are taken on, in turn.
//!
//! With a thread for each call that waits, glibc would give each an arena, and each arena would
//! keep the most memory that any checkpoint had needed.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;

use tokio::sync::oneshot;

pub struct SerialThread(mpsc::Sender<Box<dyn FnOnce() + Send>>);

/// The result of queued work, or an error if the work panicked. The work goes on if this is dropped.
pub type Pending<T> = oneshot::Receiver<T>;

impl SerialThread {
    /// The thread can use the runtime. It ends when this is dropped.
    pub fn start() -> Self {
        let (sender, queue) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        tokio::task::spawn_blocking(move || {
            queue.into_iter().for_each(|work| _ = catch_unwind(AssertUnwindSafe(work)));
        });
        Self(sender)
    }

    pub fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Pending<T> {
        let (answer, pending) = oneshot::channel();
        let _ = self.0.send(Box::new(move || _ = answer.send(work())));
        pending
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[tokio::test]
    async fn all_work_is_done_on_one_thread_which_outlives_a_panic() {
        let (serial, (release, released)) = (SerialThread::start(), mpsc::channel());
        let first = serial.run(move || released.recv().map(|()| thread::current().id()));
        let failed = serial.run(|| panic!("on purpose"));
        let last = serial.run(|| thread::current().id());
        release.send(()).unwrap();
        assert_eq!(first.await.unwrap().unwrap(), last.await.unwrap());
        assert!(failed.await.is_err());
    }
}
