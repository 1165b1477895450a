//! A running container, as we see it: the engine's client, which is our child.

use std::io::Read;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hotcell_protocol::message::{FaultKind, UNSHARED};
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::engine::{Engine, PATIENCE};
use super::scratch::Scratch;
use crate::pipes::Pipes;
use crate::{BoxFuture, Instance, Remedies, SuspensionProbe, suspension};

const LOG: &str = "client.log";

pub struct Container {
    engine: Engine,
    client: Child,
    scratch: Arc<Scratch>,
    /// Whether its hands are the image's own.
    baked: bool,
    /// The task that removes what killed brains left.
    pub(super) clearing: Option<JoinHandle<()>>,
    /// The container that holds the copies of this one, and ends with it.
    pub(super) sync_container: Option<Box<Container>>,
}

impl Container {
    /// `client` runs the container that has the name of `scratch`, attached.
    pub(super) fn spawn(
        engine: &Engine,
        client: &mut Command,
        scratch: Arc<Scratch>,
        baked: bool,
    ) -> Result<(Self, Pipes)> {
        let mut client = client
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(std::fs::File::create(scratch.path.join(LOG))?)
            .spawn()?;
        let streams = Pipes::of(&mut client)?;
        let engine = engine.clone();
        Ok((Self { engine, client, scratch, baked, clearing: None, sync_container: None }, streams))
    }

    /// For when its output ended before a word was said. Whether the hands ran, and found
    /// themselves under another kernel.
    pub(super) async fn was_elsewhere(&mut self) -> bool {
        let exit = timeout(PATIENCE, self.client.wait()).await;
        matches!(exit, Ok(Ok(status)) if status.code() == Some(UNSHARED.into()))
    }
}

impl Instance for Container {
    fn stderr_head(&self) -> Option<String> {
        let mut words = Vec::new();
        let log = std::fs::File::open(self.scratch.path.join(LOG)).ok()?;
        log.take(1024).read_to_end(&mut words).ok()?;
        Some(String::from_utf8_lossy(&words).trim().replace('\n', " "))
            .filter(|words| !words.is_empty())
    }

    fn remedies(&self) -> Remedies {
        let (engine, baked) = (self.engine.name(), self.baked);
        Box::new(move |kind| {
            Some(match kind {
                Some(FaultKind::Mount) => format!(
                    "The engine must mount what it is asked to, and nothing more. Check \
                     `{engine} context show` and its settings."
                ),
                Some(FaultKind::Landlock) => {
                    "The engine's kernel or seccomp profile lacks it. To do without this wall, \
                     put `landlock = \"optional\"` in your policy."
                        .into()
                }
                Some(FaultKind::Limits) => {
                    format!("`{engine} info` says which limits the engine can enforce.")
                }
                _ if baked => "If the image's own hands are the cause, renew them with `hotcell \
                               image build`, or set container.hands = \"host\"."
                    .into(),
                _ => return None,
            })
        })
    }

    fn suspension_probe(&self) -> SuspensionProbe {
        let (engine, name) = (self.engine.clone(), self.scratch.name.clone());
        let is_here = self.sync_container.is_none();
        Box::new(move || {
            let (engine, name) = (engine.clone(), name.clone());
            Box::pin(async move {
                let format = "--format={{.State.Paused}} {{.State.Pid}}";
                let state = engine.ask(&["container", "inspect", format, &name]).await;
                state.unwrap_or_default().split_once(' ').is_some_and(|(is_paused, pid)| {
                    is_paused == "true" || is_here && pid.parse().is_ok_and(suspension::holds_tree)
                })
            })
        })
    }

    /// The engine itself must say that the container is gone.
    fn stop(&mut self, stream_ended: bool) -> BoxFuture<'_, bool> {
        Box::pin(async move {
            // The client leaves once the engine has removed the container. Until then one may still be coming up.
            let patience = if stream_ended { PATIENCE } else { Duration::ZERO };
            if timeout(patience, self.client.wait()).await.is_err() {
                let _ = self.client.kill().await;
            }
            let mut gone = self.engine.remove(&self.scratch.name).await;
            if gone {
                self.scratch.remove();
                if let Some(clearing) = self.clearing.take() {
                    let _ = clearing.await;
                }
                if let Some(sync_container) = &mut self.sync_container {
                    gone = sync_container.stop(stream_ended).await;
                }
            }
            gone
        })
    }
}
