//! Hands a running cell a mount of a host tree, which its PID 1 has no way to get by itself.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hotcell_places::Places;
use tokio::process::Command;

use super::hands_file;

/// For a file system that does not answer.
const PATIENCE: Duration = Duration::from_secs(30);

/// Our end of the hands' output. Nothing else is ever written to it.
#[derive(Clone)]
pub struct Lender(pub(super) Arc<UnixStream>);

impl Lender {
    /// The mount then waits in the socket for an `AddMount`.
    pub async fn lend(&self, places: &Places, path: &Path, writable: bool) -> Result<()> {
        let spawn = |program: &Path| {
            Command::new(program)
                .arg0("hotcell-hands")
                .args(["lend", if writable { "rw" } else { "ro" }])
                .arg(path)
                .env_clear()
                .stdin(Stdio::null())
                .stdout(OwnedFd::from(self.0.try_clone()?))
                .stderr(Stdio::piped())
                .kill_on_drop(true)
                .spawn()
        };
        let lender = hands_file::start(places, spawn)?;
        let ended = tokio::time::timeout(PATIENCE, lender.wait_with_output()).await;
        let output = ended.context("its file system does not answer")??;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(())
    }
}
