//! Our standard streams, which we share with other programs and so leave blocking.
//! Threads do the waiting, and the cell's heartbeat and guard carry on meanwhile.

use std::io::{self, IsTerminal, stdin};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use hotcell_link::{Spout, write_now};
use hotcell_session::Controls;
use nix::sys::signal::{SIGTTIN, SigSet};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{FileType, fstat, stat};
use rustix::io::{Errno, retry_on_intr};
use tokio::sync::mpsc;

use super::escapes::Filter;
use super::terminal;

/// After this much, stdout is worth a [`Spout`].
const FLOOD: u64 = 1 << 20;

/// False if standard input is closed or `/dev/null`.
pub fn has_input() -> bool {
    let is_null = |input: rustix::fs::Stat| {
        FileType::from_raw_mode(input.st_mode).is_char_device()
            && stat("/dev/null").is_ok_and(|null| null.st_rdev == input.st_rdev)
    };
    fstat(stdin()).is_ok_and(|input| !is_null(input))
}

/// Standard input, in pieces, to its end. `raw` says that we own the terminal's keys.
pub fn input(raw: bool) -> mpsc::Receiver<Vec<u8>> {
    let (pieces, received) = mpsc::channel(2);
    let shared_terminal = !raw && stdin().is_terminal();
    std::thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        // A read from the background then fails, and does not stop us with the cell running.
        let _ = SigSet::from(SIGTTIN).thread_block();
        while wait(stdin().as_fd(), PollFlags::IN).is_ok() && !pieces.is_closed() {
            if shared_terminal && !terminal::has_lines_for_us() || raw && !terminal::in_foreground()
            {
                std::thread::sleep(Duration::from_millis(100));
                continue;
            }
            match rustix::io::read(stdin(), &mut buffer) {
                Err(Errno::AGAIN | Errno::INTR) => {}
                Err(Errno::IO) if !terminal::in_foreground() => {}
                Ok(length @ 1..) if pieces.blocking_send(buffer[..length].to_vec()).is_ok() => {}
                _ => break,
            }
        }
    });
    received
}

#[derive(Clone, Copy)]
pub enum Outlet {
    Stdout,
    Stderr,
}

/// Keeps from a terminal the escape codes that a cell may not send it. Any other output stays as it is.
pub struct Screening {
    /// For each [`Outlet`].
    is_terminal: [bool; 2],
    filter: Filter,
}

impl Default for Screening {
    fn default() -> Self {
        let is_terminal = [Outlet::Stdout, Outlet::Stderr].map(|outlet| outlet.fd().is_terminal());
        Self { is_terminal, filter: Filter::default() }
    }
}

impl Screening {
    pub fn pass(&mut self, outlet: Outlet, bytes: Vec<u8>) -> Vec<u8> {
        if self.applies_to(outlet) { self.filter.pass(&bytes) } else { bytes }
    }

    fn applies_to(&self, outlet: Outlet) -> bool {
        self.is_terminal[outlet as usize]
    }
}

/// Writes a lease's output to our own.
#[derive(Default)]
pub struct Outlets {
    screening: Screening,
    to_stdout: u64,
    spout: Option<Spout>,
}

impl Outlets {
    /// What fits is written at once. Only the rest costs a trip to a thread.
    pub async fn write(
        &mut self,
        outlet: Outlet,
        bytes: Vec<u8>,
        controls: &Controls,
    ) -> io::Result<()> {
        if let (Outlet::Stdout, Some(spout)) = (outlet, &self.spout) {
            return spout.write(&bytes).await;
        }
        let bytes = self.screening.pass(outlet, bytes);
        let written = write_now(outlet.fd(), &bytes);
        // What goes through a spout passes us by.
        if matches!(outlet, Outlet::Stdout) && !self.screening.applies_to(outlet) {
            self.count(bytes.len(), controls);
        }
        // A failure that is more than a refusal to hurry comes again below.
        let written = written.unwrap_or(0);
        if written == bytes.len() {
            return Ok(());
        }
        outlet.write_from(bytes, written).await
    }

    /// Takes a `Progress::Diverted`.
    pub async fn pour(&self, length: usize) -> io::Result<()> {
        self.spout.as_ref().ok_or(io::ErrorKind::NotConnected)?.pour(length).await
    }

    fn count(&mut self, bytes: usize, controls: &Controls) {
        let before = self.to_stdout;
        self.to_stdout += bytes as u64;
        if before < FLOOD
            && self.to_stdout >= FLOOD
            && let Ok(spout) = Spout::open(Outlet::Stdout.fd())
        {
            controls.divert_stdout(spout.lane());
            self.spout = Some(spout);
        }
    }
}

impl Outlet {
    /// Writes `bytes[start..]` on a thread.
    pub async fn write_from(self, bytes: Vec<u8>, start: usize) -> io::Result<()> {
        tokio::task::spawn_blocking(move || write_all(self.fd(), &bytes[start..])).await?
    }

    fn fd(self) -> BorrowedFd<'static> {
        match self {
            Self::Stdout => rustix::stdio::stdout(),
            Self::Stderr => rustix::stdio::stderr(),
        }
    }
}

fn write_all(fd: BorrowedFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match retry_on_intr(|| rustix::io::write(fd, bytes)) {
            Ok(written) => bytes = &bytes[written..],
            // Whoever shares it made it non-blocking.
            Err(Errno::AGAIN) => wait(fd, PollFlags::OUT)?,
            Err(cause) => return Err(cause.into()),
        }
    }
    Ok(())
}

fn wait(fd: BorrowedFd, until: PollFlags) -> io::Result<()> {
    Ok(retry_on_intr(|| poll(&mut [PollFd::new(&fd, until)], None)).map(drop)?)
}
