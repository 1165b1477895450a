//! PID 1 forks its children through this module, and waits for them and for orphans nowhere else.
//! So a child that is listed here still owns its number, and is safe to signal by it.
//!
//! A child starts with every signal blocked and with all of PID 1's descriptors. It must close
//! those that it does not need.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::rc::Rc;

use nix::sys::signal::{self, SigSet};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions, WaitStatus};
use rustix::process::{kill_process, wait, waitid};
use tokio::io::Interest;
use tokio::sync::watch;

use crate::sys;

#[derive(Default)]
pub struct Children(RefCell<HashMap<Pid, Entry>>);

struct Entry {
    exit: watch::Sender<Option<WaitStatus>>,
    /// We stopped it ourselves.
    paused: bool,
}

/// A reaper, or a process that serves PID 1. Dropping it does not end it.
#[derive(Clone)]
pub struct Child {
    pub pid: Pid,
    exit: watch::Receiver<Option<WaitStatus>>,
    children: Rc<Children>,
}

impl Children {
    pub fn start() -> anyhow::Result<Rc<Self>> {
        let deaths = SigSet::from(signal::SIGCHLD);
        deaths.thread_block()?;
        let signals =
            SignalFd::with_flags(&deaths, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        let signals = sys::watch(signals.into(), Interest::READABLE)?;
        let children = Rc::new(Self::default());
        let listed = children.clone();
        tokio::task::spawn_local(async move {
            while let Ok(mut ready) = signals.readable().await {
                ready.clear_ready();
                let _ = rustix::io::read(signals.get_ref(), &mut [0; 128]);
                listed.reap();
                // Work that keeps stopping its reaper must not keep us from all else.
                tokio::task::yield_now().await;
            }
        });
        Ok(children)
    }

    pub fn spawn(self: &Rc<Self>, child: impl FnOnce() -> u8) -> io::Result<Child> {
        let pid = sys::spawn(|| match SigSet::all().thread_block() {
            Ok(()) => child(),
            Err(_) => 1,
        })?;
        Ok(self.adopt(pid))
    }

    /// Lists a new child. The event loop must not have run since its birth.
    pub fn adopt(self: &Rc<Self>, pid: Pid) -> Child {
        let (sender, exit) = watch::channel(None);
        self.0.borrow_mut().insert(pid, Entry { exit: sender, paused: false });
        Child { pid, exit, children: self.clone() }
    }

    /// Whether we started this process. Any other child of PID 1 is the orphan of a killed reaper.
    pub fn started(&self, pid: Pid) -> bool {
        self.0.borrow().contains_key(&pid)
    }

    fn reap(&self) {
        let mut entries = self.0.borrow_mut();
        let mut stopped = Vec::new();
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            if status.stopped() {
                stopped.push(pid);
            } else if let Some(entry) = entries.remove(&pid) {
                entry.exit.send_replace(Some(status));
            }
        }
        // Commands can signal anything in the cell but PID 1, and STOP cannot be blocked.
        for pid in stopped {
            if entries.get(&pid).is_some_and(|entry| !entry.paused) {
                let _ = kill_process(pid, Signal::CONT);
            }
        }
    }
}

impl Child {
    /// How it ended, if it has.
    pub fn status(&self) -> Option<WaitStatus> {
        *self.exit.borrow()
    }

    /// Whether it has ever been stopped, or has died unreaped. It needs no event loop.
    pub fn was_disturbed(&self) -> bool {
        use WaitIdOptions as Options;
        let changes = Options::STOPPED | Options::CONTINUED | Options::EXITED;
        let change = waitid(WaitId::Pid(self.pid), changes | Options::NOHANG | Options::NOWAIT);
        !matches!(change, Ok(None))
    }

    pub async fn ended(&self) {
        let _ = self.exit.clone().wait_for(Option::is_some).await;
    }

    pub fn kill(&self) {
        if self.status().is_none() {
            let _ = kill_process(self.pid, Signal::KILL);
        }
    }

    pub fn pause(&self, paused: bool) {
        if self.status().is_none()
            && let Some(entry) = self.children.0.borrow_mut().get_mut(&self.pid)
        {
            entry.paused = paused;
            let _ = kill_process(self.pid, if paused { Signal::STOP } else { Signal::CONT });
        }
    }
}
