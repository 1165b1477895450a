//! Options that several commands share.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_places::Places;
use hotcell_policy::{Destination, Policy, Request};
use hotcell_session::CellConfig;
use hotcell_session::control::{Client, Entry, Kind, Name, Registry};

use super::output;

// Which running cell a command means.
#[derive(clap::Args)]
pub struct Target {
    /// The cell's name [default: the workspace's only cell]
    #[arg(long, value_name = "NAME")]
    cell: Option<Name>,

    /// The folder that the cell works on [default: the enclosing git work tree, else the current folder]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
}

impl Target {
    pub fn is_given(&self) -> bool {
        self.cell.is_some() || self.workspace.is_some()
    }

    pub fn places(&self) -> Result<Places> {
        Places::find(self.workspace.as_deref())
    }

    /// The workspace's places, if no cell is named and it has none.
    pub async fn places_without_cell(&self) -> Result<Option<Places>> {
        let places = self.places()?;
        let live = Registry::of(&places).live().await?;
        let mut own = live.iter().filter(|entry| entry.kind != Kind::Wrapped);
        let has_none = own.all(|entry| entry.workspace() != places.workspace);
        Ok((self.cell.is_none() && has_none).then_some(places))
    }

    /// The workspace that is meant, and then, if none was named, those of all running cells.
    pub async fn workspaces(&self) -> Result<Vec<Places>> {
        let places = self.places()?;
        if self.cell.is_some() {
            return Ok(vec![places.at(self.client().await?.entry().workspace())]);
        }
        let live = if self.is_given() { Vec::new() } else { Registry::of(&places).live().await? };
        Ok(with_those_of(&places, &live))
    }

    pub async fn client(&self) -> Result<Client> {
        let places = self.places()?;
        let entry = Registry::of(&places).find(self.cell.as_ref(), &places.workspace).await?;
        if self.workspace.is_some() {
            entry.demand_workspace(&places.workspace)?;
        }
        Ok(Client::new(entry))
    }
}

/// `places`, and then those of each other workspace that one of `cells` works on.
pub fn with_those_of(places: &Places, cells: &[Entry]) -> Vec<Places> {
    let others: BTreeSet<_> = cells.iter().map(Entry::workspace).collect();
    let others = others.into_iter().filter(|workspace| *workspace != places.workspace);
    [places.clone()].into_iter().chain(others.map(|workspace| places.at(workspace))).collect()
}

// What a new cell is made of.
#[derive(Debug, Clone, clap::Args)]
pub struct CellOptions {
    /// The folder that the cell works on [default: the enclosing git work tree, else the current folder]
    #[arg(long, value_name = "DIR")]
    pub workspace: Option<PathBuf>,

    /// A policy file, or the name of a shipped policy, to lay over the others
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,

    /// What builds the cell [default: native]
    #[arg(long, value_name = "NAME")]
    pub backend: Option<String>,

    /// The image of a container backend
    #[arg(long, value_name = "IMAGE")]
    pub image: Option<String>,
}

impl CellOptions {
    pub fn config(&self) -> CellConfig {
        let Self { workspace, policy, backend, image } = self.clone();
        CellConfig { workspace, policy, backend, image }
    }

    pub fn places(&self) -> Result<Places> {
        self.config().places()
    }

    pub fn request(&self) -> Request<'_> {
        Request {
            file: self.policy.as_deref(),
            backend: self.backend.as_deref(),
            image: self.image.as_deref(),
        }
    }

    /// The places and the policy of the cell that these options describe.
    pub fn load(&self) -> Result<(Places, Policy)> {
        self.config().load()
    }
}

/// For a command that takes a path, or a destination behind `--network`.
pub fn hint_at_network(path: &Path) {
    let word = path.to_string_lossy();
    let is_name = word.contains(['.', ':']) && word.parse::<Destination>().is_ok();
    if (is_name || word.contains("://")) && path.symlink_metadata().is_err() {
        output::note("no file has that name. If it is a host, put --network before it.");
    }
}
