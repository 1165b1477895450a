//! The brain of a lasting cell, which outlives the client that starts it.
//!
//! The client starts an intermediate process and reaps it. That process closes
//! every descriptor that leaked to it, starts the brain and exits, so that no
//! editor finds the brain among its descendants. The brain writes one [`Report`]
//! to its standard output, which is the client's pipe, and closes that.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::fd::RawFd;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::{env, io};

use anyhow::{Context, Result};
use hotcell_cell::CheckpointMode;
use serde::{Deserialize, Serialize};

use super::{Kind, Name, Server};
use crate::CellConfig;
use crate::supervisor::Supervisor;

/// The hidden command that is a lasting cell's brain.
pub const BRAIN_COMMAND: &str = "brain";
const DETACH: &str = "--detach";

#[derive(Serialize, Deserialize)]
pub enum Report {
    Up(Name),
    /// Another brain was first.
    Taken,
    Failed(String),
}

/// `options` hold no relative path. Returns once the cell works or has failed.
pub(super) async fn launch(options: Vec<OsString>) -> Result<Report> {
    let mut intermediate = tokio::process::Command::new(program());
    intermediate.args([BRAIN_COMMAND, DETACH]).args(options).current_dir("/");
    let said = intermediate.stdin(Stdio::null()).output().await.context("cannot start a brain")?;
    serde_json::from_slice(&said.stdout).ok().with_context(|| {
        let words = String::from_utf8_lossy(&said.stderr);
        format!("the brain died before its cell was up\n{words}").trim_end().to_owned()
    })
}

/// Does all the work of the intermediate process. This process must not have opened anything yet.
pub fn detach() -> Result<()> {
    let open = fs::read_dir("/dev/fd")?.flatten();
    let open: Vec<RawFd> = open.filter_map(|fd| fd.file_name().to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|&fd| fd > 2) {
        // One of them was the listing's own, and is closed already.
        let _ = nix::unistd::close(fd);
    }
    let arguments = env::args_os().skip(1).filter(|argument| argument != DETACH);
    std::process::Command::new(program()).args(arguments).spawn()?;
    Ok(())
}

/// Does all the work of a lasting cell's brain. It returns when the cell has ended: because it was
/// idle, was stopped or could not start, or because `interrupted` came. `log` gets its last notes.
pub async fn keep_lasting_cell(
    config: CellConfig,
    name: Option<Name>,
    interrupted: impl Future,
    log: impl FnOnce(&[String]),
) -> Result<()> {
    let files = config.clone();
    let server = Server::new(Supervisor::new(move || files.load()));
    server.supervisor().set_checkpoint_mode(CheckpointMode::Ready);
    let failure = tokio::select! {
        served = serve(&server, &config, name.as_ref()) => served.err(),
        _ = interrupted => None,
    };
    let notes = server.close().await.notes;
    log(&notes);
    // Nobody hears this if a report was sent before. It comes last, so that the name is free.
    let why = failure.map_or("the cell was stopped as it started".into(), |e| format!("{e:#}"));
    Ok(Report::Failed([vec![why], notes].concat().join("\n")).send()?)
}

/// Returns when the cell is to end.
async fn serve(server: &Arc<Server>, config: &CellConfig, name: Option<&Name>) -> Result<()> {
    let Some(name) = server.open(&config.places()?, Kind::Lasting, name).await? else {
        return Ok(Report::Taken.send()?);
    };
    server.supervisor().cell().await?;
    Report::Up(name).send()?;
    tokio::select! {
        () = server.idle() => {}
        () = server.asked_to_stop() => {}
    }
    Ok(())
}

/// By its name if an upgrade has not removed that, so that `ps` shows it.
fn program() -> PathBuf {
    env::current_exe().ok().filter(|path| path.exists()).unwrap_or_else(|| "/proc/self/exe".into())
}

impl Report {
    /// Whoever started us may be gone, which changes nothing.
    fn send(&self) -> io::Result<()> {
        let _ = serde_json::to_writer(io::stdout(), self);
        let _ = io::Write::flush(&mut io::stdout());
        Ok(rustix::stdio::dup2_stdout(File::options().write(true).open("/dev/null")?)?)
    }
}
