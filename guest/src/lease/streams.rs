//! Makes a command's standard streams, which are pipes, a terminal of the cell's own, or both.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;

use hotcell_protocol::Channel;
use hotcell_protocol::message::{Exec, Terminal, WindowSize};
use rustix::fs::{Mode, OFlags, open};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, InputModes, OptionalActions, OutputModes, Winsize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub type End = Rc<AsyncFd<OwnedFd>>;

/// PID 1's ends.
#[derive(Default)]
pub struct Streams {
    pub input: Option<End>,
    pub outputs: Vec<(Channel, End)>,
    pub terminal: Option<Pty>,
    /// Under job control, a byte comes here each time that the command stops.
    pub stops: Option<End>,
}

/// The command's ends.
pub struct FarEnds {
    standard: [OwnedFd; 3],
    stops: Option<OwnedFd>,
}

impl FarEnds {
    /// A batch has a fixed size, so without job control its last is one that is not used.
    pub fn batch(&self) -> [BorrowedFd<'_>; 4] {
        let [input, output, errors] = self.standard.each_ref().map(AsFd::as_fd);
        [input, output, errors, self.stops.as_ref().map_or(errors, AsFd::as_fd)]
    }
}

pub struct Pty {
    master: End,
    /// SharedMemory so that the terminal stays up for a command that closes it and opens `/dev/tty` later.
    slave: OwnedFd,
}

impl Streams {
    pub fn open(exec: &Exec) -> io::Result<(Self, FarEnds)> {
        let mut ours = Self::default();
        let mut theirs = [None, None, None];
        if let Some(terminal) = exec.terminal {
            let pty = Pty::open(terminal)?;
            for (stream, connected) in
                theirs.iter_mut().zip([terminal.stdin, terminal.stdout, terminal.stderr])
            {
                *stream = connected.then(|| pty.slave.try_clone()).transpose()?;
            }
            ours.input = terminal.stdin.then(|| pty.master.clone());
            ours.outputs.push((Channel::Terminal, pty.master.clone()));
            ours.terminal = Some(pty);
        }
        let [input, output, errors] = theirs;
        let standard = [
            input.map_or_else(|| ours.input_pipe(exec.stdin), Ok)?,
            output.map_or_else(|| ours.output_pipe(Channel::Stdout), Ok)?,
            errors.map_or_else(|| ours.output_pipe(Channel::Stderr), Ok)?,
        ];
        let (read, stops) =
            exec.job_control.then(|| pipe_with(PipeFlags::CLOEXEC)).transpose()?.unzip();
        ours.stops = read.map(|read| watched(read, Interest::READABLE)).transpose()?;
        Ok((ours, FarEnds { standard, stops }))
    }

    fn input_pipe(&mut self, wanted: bool) -> io::Result<OwnedFd> {
        if !wanted {
            return Ok(open("/dev/null", OFlags::CLOEXEC, Mode::empty())?);
        }
        let (read, write) = pipe_with(PipeFlags::CLOEXEC)?;
        self.input = Some(watched(write, Interest::WRITABLE)?);
        Ok(read)
    }

    fn output_pipe(&mut self, channel: Channel) -> io::Result<OwnedFd> {
        let (read, write) = pipe_with(PipeFlags::CLOEXEC)?;
        self.outputs.push((channel, watched(read, Interest::READABLE)?));
        Ok(write)
    }
}

impl Pty {
    fn open(terminal: Terminal) -> io::Result<Self> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = pty::openpt(flags)?;
        pty::unlockpt(&master)?;
        let slave = pty::ioctl_tiocgptpeer(&master, flags)?;
        let mut modes = termios::tcgetattr(&slave)?;
        modes.input_modes |= InputModes::IUTF8;
        // The person's terminal is then not raw, and adds the carriage returns itself.
        modes.output_modes.set(OutputModes::OPOST, terminal.stdin);
        termios::tcsetattr(&slave, OptionalActions::Now, &modes)?;
        let pty = Self { master: watched(master, Interest::READABLE | Interest::WRITABLE)?, slave };
        pty.resize(terminal.size);
        Ok(pty)
    }

    pub fn resize(&self, size: WindowSize) {
        let size = Winsize { ws_row: size.rows, ws_col: size.cols, ws_xpixel: 0, ws_ypixel: 0 };
        let _ = termios::tcsetwinsize(&self.slave, size);
    }
}

fn watched(end: OwnedFd, interest: Interest) -> io::Result<End> {
    crate::sys::watch(end, interest).map(Rc::new)
}
