//! Docker's or Podman's command line, which knows the user's contexts and settings.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::{Output, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use hotcell_places::Places;
use hotcell_policy::{Backend, Policy};
use tokio::process::Command;

use crate::copies::Route;

/// How long an engine may take over anything but a build.
pub const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Engine {
    pub backend: Backend,
    program: PathBuf,
    /// For its credential helpers and plugins.
    path: OsString,
    route: Route,
}

impl Engine {
    pub fn find(backend: Backend, places: &Places, policy: &Policy) -> Result<Self> {
        Self::by(backend, Route::of(backend, policy), places)
    }

    /// The engine that `route` leads to.
    pub fn by(backend: Backend, route: Route, places: &Places) -> Result<Self> {
        let name = backend.name();
        let program = places.host_program(name).with_context(|| {
            format!("there is no `{name}` on PATH\nInstall it, or choose another backend.")
        })?;
        Ok(Self { backend, program, path: places.host_path(), route })
    }

    pub fn name(&self) -> &'static str {
        self.backend.name()
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        self.route.set_env(&mut command);
        // In a group of its own, so that Ctrl-C reaches the cell only through us.
        command.env("PATH", &self.path).current_dir("/").process_group(0).stdin(Stdio::null());
        command
    }

    /// The standard output of a command that must succeed.
    pub async fn ask(&self, arguments: &[impl AsRef<OsStr>]) -> Result<String> {
        self.try_ask(arguments)
            .await?
            .map_err(|refusal| anyhow!("{} failed: {refusal}", self.name()))
    }

    /// As [`Self::ask`], with the engine's own refusal kept apart from its silence.
    pub async fn try_ask(&self, arguments: &[impl AsRef<OsStr>]) -> Result<Result<String, String>> {
        self.finish(self.command().args(arguments), PATIENCE).await
    }

    /// Runs a command that reads `input`, perhaps over a slow link.
    pub async fn feed(&self, arguments: &[&str], input: std::fs::File) -> Result<()> {
        let fed = self.finish(self.command().args(arguments).stdin(input), PATIENCE * 10).await?;
        fed.map(drop).map_err(|refusal| anyhow!("{} failed: {refusal}", self.name()))
    }

    async fn finish(
        &self,
        command: &mut Command,
        patience: Duration,
    ) -> Result<Result<String, String>> {
        let name = self.name();
        let running = command.kill_on_drop(true).output();
        let Output { status, stdout, stderr } = match tokio::time::timeout(patience, running).await
        {
            Ok(Ok(output)) => output,
            Ok(Err(cause)) if cause.kind() == ErrorKind::PermissionDenied => {
                bail!("`{name}` is not executable")
            }
            Ok(Err(cause)) => bail!("cannot run `{name}`: {cause}"),
            Err(_) => bail!(self.silence(patience)),
        };
        let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
        Ok(if status.success() { Ok(text(&stdout)) } else { Err(text(&stderr).replace('\n', " ")) })
    }

    pub fn silence(&self, waited: Duration) -> String {
        let (name, seconds) = (self.name(), waited.as_secs());
        format!("{name} did not answer for {seconds} s\nCheck the engine with `{name} info`.")
    }

    /// Removes a container, running or not. True once the engine itself says that it is gone.
    pub async fn remove(&self, container: &str) -> bool {
        let filter = format!("name=^{container}$");
        let confirming = async {
            loop {
                if self.ask(&["ps", "--all", "--quiet", "--filter", &filter]).await?.is_empty() {
                    return anyhow::Ok(());
                }
                // This fails while the engine's own removal is under way.
                let forced: &[&str] = match self.backend {
                    Backend::Podman => &["rm", "--force", "--volumes", "--time=0", container],
                    _ => &["rm", "--force", "--volumes", container],
                };
                if self.try_ask(forced).await?.is_err() {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            }
        };
        matches!(tokio::time::timeout(PATIENCE, confirming).await, Ok(Ok(())))
    }
}
