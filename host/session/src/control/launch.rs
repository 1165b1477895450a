//! Starts a brain that outlives us.
//!
//! We start a go-between and reap it. It closes every descriptor that we leaked
//! to it, starts the brain and exits, so that no editor finds the brain among
//! its descendants. The brain takes a session of its own, writes one [`Report`]
//! to its standard output, which is our pipe, and closes that.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::fd::RawFd;
use std::path::PathBuf;
use std::process::Stdio;
use std::{env, io};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Name;

/// The hidden command that is a lasting cell's brain.
pub const BRAIN_COMMAND: &str = "brain";
const GO_BETWEEN: &str = "--detach";

#[derive(Serialize, Deserialize)]
pub enum Report {
    Up(Name),
    /// Another brain was first.
    Taken,
    Failed(String),
}

/// `options` hold no relative path. Returns once the cell works or has failed.
pub(super) async fn launch(options: Vec<OsString>) -> Result<Report> {
    let mut go_between = tokio::process::Command::new(program());
    go_between.args([BRAIN_COMMAND, GO_BETWEEN]).args(options).current_dir("/");
    let said = go_between.stdin(Stdio::null()).output().await.context("cannot start a brain")?;
    serde_json::from_slice(&said.stdout).ok().with_context(|| {
        let words = String::from_utf8_lossy(&said.stderr);
        format!("the brain died before its cell was up\n{words}").trim_end().to_owned()
    })
}

/// All that the go-between does. This process must not have opened anything yet.
pub fn detach() -> Result<()> {
    let open = fs::read_dir("/dev/fd")?.flatten();
    let open: Vec<RawFd> = open.filter_map(|fd| fd.file_name().to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|&fd| fd > 2) {
        // One of them was the listing's own, and is closed already.
        let _ = nix::unistd::close(fd);
    }
    let arguments = env::args_os().skip(1).filter(|argument| argument != GO_BETWEEN);
    std::process::Command::new(program()).args(arguments).spawn()?;
    Ok(())
}

/// By its name if an upgrade has not removed that, so that `ps` shows it.
fn program() -> PathBuf {
    env::current_exe().ok().filter(|path| path.exists()).unwrap_or_else(|| "/proc/self/exe".into())
}

impl Report {
    /// Whoever started us may be gone, which changes nothing.
    pub fn send(&self) -> io::Result<()> {
        let _ = serde_json::to_writer(io::stdout(), self);
        let _ = io::Write::flush(&mut io::stdout());
        Ok(rustix::stdio::dup2_stdout(File::options().write(true).open("/dev/null")?)?)
    }
}
