//! Hands a running cell a mount of a host tree, which its PID 1 has no way to get by itself.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hotcell_places::Places;
use tokio::process::Command;

use super::hands_file;
use crate::{BoxFuture, MountHelper};

/// For a file system that does not answer.
const PATIENCE: Duration = Duration::from_secs(30);

/// Holds the brain's end of the hands' output socket. A short-lived copy of the hands writes each
/// mount to it, and nothing else is ever written there.
pub struct Helper(pub(super) UnixStream);

impl MountHelper for Helper {
    fn pass<'a>(
        &'a self,
        places: &'a Places,
        path: &'a Path,
        writable: bool,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.run(places, path, writable))
    }
}

impl Helper {
    async fn run(&self, places: &Places, path: &Path, writable: bool) -> Result<()> {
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
        let helper = hands_file::start(places, spawn)?;
        let ended = tokio::time::timeout(PATIENCE, helper.wait_with_output()).await;
        let output = ended.context("its file system does not answer")??;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(())
    }
}
