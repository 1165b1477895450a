//! Makes a command in a cell stop and go on with us, as one job of the person's shell.
//!
//! A command that has our keys gets Ctrl-Z on its own terminal and decides for itself, and we stop
//! once it has. For any other, the signal comes to us, and we stop the command.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use anyhow::{Context, Result};
use hotcell_protocol::message::Control;
use hotcell_session::{Controls, Session};
use rustix::process::Signal;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::suspend::{self, Requests, Whom};
use super::terminal::{self, Raw};

/// `fg` sends no signal to a job that is running.
const FOREGROUND_POLL: Duration = Duration::from_millis(50);

/// Dropping it gives the terminal back.
pub struct JobControl {
    has_keys: bool,
    /// Absent while we are in the background.
    raw: RefCell<Option<Raw>>,
    /// A command that stops unasked must not stop the person's other programs.
    whom: Cell<Whom>,
    stopped: Notify,
    requests: Requests,
}

impl JobControl {
    pub fn begin(has_keys: bool) -> Result<Self> {
        let raw = has_keys.then(Raw::enter).transpose().context("cannot set up the terminal")?;
        let (whom, requests) = (Cell::new(Whom::Us), Requests::listen()?);
        Ok(Self { has_keys, raw: raw.into(), whom, stopped: Notify::new(), requests })
    }

    /// Looks at input on its way to the command.
    pub fn see_keys<'a>(&self, keys: &'a [u8]) -> &'a [u8] {
        let asks = self.raw.borrow().as_ref().is_some_and(|raw| keys.contains(&raw.suspend_key()));
        self.whom.set(if asks { Whom::WholeJob } else { Whom::Us });
        keys
    }

    pub fn command_stopped(&self) {
        self.stopped.notify_one();
    }

    pub async fn serve(&self, session: &Session, controls: &Controls) -> ! {
        let send = |signal: Signal| {
            controls.control(Control::Signal { number: signal.as_raw(), group: true });
        };
        loop {
            let awaits_terminal = self.has_keys && self.raw.borrow().is_none();
            tokio::select! {
                () = self.stopped.notified() => {}
                () = self.requests.next() => {
                    send(if self.has_keys { Signal::TSTP } else { Signal::STOP });
                    if self.has_keys {
                        continue;
                    }
                }
                () = sleep(FOREGROUND_POLL), if awaits_terminal => {
                    self.take_terminal(controls);
                    continue;
                }
            }
            controls.flush().await;
            let suspend = || {
                drop(self.raw.take());
                suspend::stop(self.whom.replace(Whom::Us));
                self.take_terminal(controls);
            };
            session.while_paused(suspend).await;
            send(Signal::CONT);
        }
    }

    /// If it is ours to take. It may have another size by now.
    fn take_terminal(&self, controls: &Controls) {
        if terminal::in_foreground() {
            self.raw.replace(self.has_keys.then(Raw::enter).and_then(Result::ok));
            controls.control(Control::Resize(terminal::size()));
        }
    }
}
