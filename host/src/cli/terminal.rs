//! The person's terminal. A cell never gets it, only a terminal of its own that we copy to and from.

use std::io::{self, IsTerminal, stderr, stdin, stdout};

use hotcell_protocol::message::{Terminal, WindowSize};
use rustix::process::getpgrp;
use rustix::termios::{
    self, LocalModes, OptionalActions, QueueSelector, SpecialCodeIndex, Termios,
};

/// The terminal that a command should get, to match our own streams.
///
/// It takes keys only if our output is a terminal too. In `hotcell run … | less` they are the pager's.
pub fn wanted() -> Option<Terminal> {
    let (stdout, stderr) = (stdout().is_terminal(), stderr().is_terminal());
    let stdin = stdout && stdin().is_terminal() && in_foreground();
    (stdout || stderr).then(|| Terminal { size: size(), stdin, stdout, stderr })
}

pub fn size() -> WindowSize {
    let known = termios::tcgetwinsize(stdout()).or_else(|_| termios::tcgetwinsize(stderr()));
    let known = known.ok().filter(|size| size.ws_row > 0 && size.ws_col > 0);
    known.map_or(WindowSize { rows: 24, cols: 80 }, |size| WindowSize {
        rows: size.ws_row,
        cols: size.ws_col,
    })
}

/// Whether lines typed now are meant for us, and not for the shell or a pager.
pub fn has_lines_for_us() -> bool {
    in_foreground()
        && termios::tcgetattr(stdin())
            .is_ok_and(|modes| modes.local_modes.contains(LocalModes::ICANON))
}

/// A terminal that is not our controlling one has no foreground to ask about.
pub fn in_foreground() -> bool {
    termios::tcgetpgrp(stdin()).map_or(true, |group| group == getpgrp())
}

/// Every key goes to the cell as it is typed, until this is dropped.
pub struct Raw(Termios);

impl Raw {
    pub fn enter() -> io::Result<Self> {
        let before = termios::tcgetattr(stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(stdin(), OptionalActions::Drain, &raw)?;
        Ok(Self(before))
    }

    /// The key that stops a job, which is Ctrl-Z as a rule.
    pub fn suspend_key(&self) -> u8 {
        self.0.special_codes[SpecialCodeIndex::VSUSP]
    }

    /// Lines are still edited and echoed here, and `key` ends one as Enter does.
    pub fn for_one_key(key: u8) -> io::Result<Self> {
        let before = termios::tcgetattr(stdin())?;
        let mut modes = before.clone();
        modes.special_codes[SpecialCodeIndex::VEOL] = key;
        termios::tcsetattr(stdin(), OptionalActions::Drain, &modes)?;
        Ok(Self(before))
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(stdin(), OptionalActions::Drain, &self.0);
        // A terminal answers some escape codes by typing. The shell must not get what the cell asked for.
        let _ = termios::tcflush(stdin(), QueueSelector::IFlush);
    }
}
