//! How the machine or the engine that holds a copy is reached. A slot keeps this, because the copy
//! is removed after its workspace, and that workspace's policy, are gone.

use std::collections::BTreeMap;
use std::path::Path;
use std::{env, fs};

use anyhow::Result;
use hotcell_places::write_private_file;
use hotcell_policy::{Backend, Policy};
use serde::{Deserialize, Serialize};
use tokio::process::Command;

const FILE: &str = "route-v1.json";
/// The variables by which an engine's client chooses its engine.
const ENGINE_CHOICE: [&str; 4] =
    ["DOCKER_HOST", "DOCKER_CONTEXT", "CONTAINER_HOST", "CONTAINER_CONNECTION"];

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    backend: String,
    /// The policy's `remote.command`. An engine has none.
    pub command: Vec<String>,
    /// The variables that the client gets, or with `None` does not inherit.
    env: BTreeMap<String, Option<String>>,
}

impl Route {
    /// The route that a cell of `backend` takes now.
    pub fn of(backend: Backend, policy: &Policy) -> Self {
        let mut route =
            Self { backend: backend.name().into(), command: Vec::new(), env: BTreeMap::new() };
        match backend {
            Backend::Remote => route.command.clone_from(&policy.remote_command),
            _ => route.env.extend(ENGINE_CHOICE.map(|name| (name.into(), env::var(name).ok()))),
        }
        route.env.extend(policy.secret_sources().into_iter().map(|name| (name, None)));
        route
    }

    pub fn load(slot: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(slot.join(FILE)).ok()?).ok()
    }

    pub fn save(&self, slot: &Path) -> Result<()> {
        if Self::load(slot).as_ref() == Some(self) {
            return Ok(());
        }
        write_private_file(&slot.join(FILE), &serde_json::to_vec(self)?)
    }

    /// The engine that it leads to, unless it leads to a shell.
    pub fn engine(&self) -> Option<Backend> {
        [Backend::Docker, Backend::Podman].into_iter().find(|it| it.name() == self.backend)
    }

    pub fn set_env(&self, client: &mut Command) {
        for (name, value) in &self.env {
            match value {
                Some(value) => client.env(name, value),
                None => client.env_remove(name),
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_opens() {
        let slot = tempfile::tempdir().unwrap();
        let sample =
            r#"{"backend":"podman","command":[],"env":{"CONTAINER_HOST":"far","KEY":null}}"#;
        fs::write(slot.path().join(FILE), sample).unwrap();
        let route = Route::load(slot.path()).unwrap();
        assert_eq!(route.engine(), Some(Backend::Podman));
        assert_eq!(serde_json::to_string(&route).unwrap(), sample);
    }
}
