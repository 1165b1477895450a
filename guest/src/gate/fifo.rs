//! Opens a FIFO, which waits for its other end.
//!
//! The caller hears no signal while the gate has its call. So one thread opens, and another looks
//! whether the caller is still there and has no signal waiting.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::thread::JoinHandleExt;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use nix::sys::pthread::pthread_kill;
use rustix::fs::{self, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::find::Handle;
use super::{Call, STACK, errno};
use crate::processes::number_in;
use crate::sys;

/// The pause between two looks grows from the first to the second, since many opens may wait.
const PAUSES: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(400)];
/// The kernel's own `ERESTARTSYS`. It runs the signal's handler, and then repeats the call or fails
/// it with `EINTR`, as that handler asked.
const INTERRUPTED: i32 = 512;

impl Call<'_> {
    pub(super) fn open_fifo(&self, fifo: &Handle, flags: OFlags) -> Result<OwnedFd> {
        let (gate, number) = (self.gate.clone(), fifo.number());
        let open = move || fs::openat(&gate.own_files, &number, flags, Mode::empty());
        if flags.intersects(OFlags::NONBLOCK | OFlags::RDWR) {
            return open();
        }
        self.gate.waiting(|is_relieved| {
            // The other end's call would never be served.
            if !is_relieved {
                return Err(Errno::NFILE);
            }
            loop {
                match self.open_until_signal(open.clone()) {
                    // Work sent us that signal.
                    Err(Errno::INTR) => {}
                    outcome => return outcome,
                }
            }
        })
    }

    fn open_until_signal(
        &self,
        open: impl Fn() -> Result<OwnedFd> + Send + 'static,
    ) -> Result<OwnedFd> {
        let (sender, opened) = mpsc::channel();
        let opener = thread::Builder::new().stack_size(STACK).spawn(move || {
            let _ = sender.send(sys::admit_interruption().map_err(errno).and_then(|()| open()));
        });
        let opener = opener.map_err(errno)?;
        let (mut was_pending, mut is_given_up, mut pause) = (false, false, PAUSES[0]);
        loop {
            match opened.recv_timeout(pause) {
                Ok(Err(Errno::INTR)) if is_given_up => {
                    return Err(Errno::from_raw_os_error(INTERRUPTED));
                }
                Ok(outcome) => return outcome,
                Err(RecvTimeoutError::Disconnected) => return Err(Errno::IO),
                Err(RecvTimeoutError::Timeout) => {}
            }
            // A signal for the whole process that another thread takes is gone by the next look.
            let is_pending = self.has_signal();
            is_given_up |= (is_pending && was_pending)
                || !sys::call_is_waiting(self.gate.listener.as_fd(), self.id);
            was_pending = is_pending;
            pause = if is_pending || is_given_up { PAUSES[0] } else { PAUSES[1].min(2 * pause) };
            if is_given_up {
                let _ = pthread_kill(opener.as_pthread_t(), sys::INTERRUPTION);
            }
        }
    }

    fn has_signal(&self) -> bool {
        let status = self.caller.file("status").unwrap_or_default();
        let set = |name| number_in(&status, name, 16).unwrap_or(0);
        (set("SigPnd") | set("ShdPnd")) & !set("SigBlk") != 0
    }
}
