//! Removes what a workspace that is gone has left on other machines and engines.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use hotcell_places::Places;
use hotcell_policy::{Backend, Policy};

use crate::copies::{Route, copy_in, kind_name, slots_in};
use crate::{container, remote};

/// Removes copies, and tries no machine again that has failed it once.
pub struct CopyRemover<'a> {
    places: &'a Places,
    /// The user's own policy, for the slots that do not say where their copies are.
    policy: Option<Policy>,
    failed: Vec<(Route, String)>,
}

impl<'a> CopyRemover<'a> {
    /// `policy` must owe nothing to a workspace.
    pub fn new(places: &'a Places, policy: Option<Policy>) -> Self {
        Self { places, policy, failed: Vec::new() }
    }

    /// Lists the folders in a workspace's `state` that each describe a copy, with its name.
    pub fn slots(state: &Path) -> Vec<(PathBuf, String)> {
        slots_in(state).into_iter().filter_map(|slot| copy_in(&slot).map(|it| (slot, it))).collect()
    }

    /// Removes the copy of one of the [`Self::slots`]. It asks for no password and gives up on a
    /// machine that is silent. The error may quote that machine, unescaped.
    pub async fn remove(&mut self, (slot, copy): &(PathBuf, String)) -> Result<()> {
        let route = Route::load(slot).or_else(|| self.guess_route(slot));
        let route = route.context("your policy does not name the machine that has it")?;
        if let Some((_, why)) = self.failed.iter().find(|(failed, _)| *failed == route) {
            return Err(anyhow!("another copy there was not removed: {why}"));
        }
        let removed = match route.engine() {
            Some(engine) => container::remove_volume(engine, &route, copy, self.places).await,
            None => remote::remove_copy(&route, copy, self.places).await,
        };
        removed.inspect_err(|error| self.failed.push((route, format!("{error:#}"))))
    }

    /// The folder above a slot is named by a hash of the way to its copy, which confirms a guess.
    fn guess_route(&self, slot: &Path) -> Option<Route> {
        let (policy, kind) = (self.policy.as_ref()?, slot.parent()?.file_name()?);
        let users =
            [Some(rustix::process::geteuid().as_raw()), policy.container.user.map(|it| it.0)];
        let mut ways = vec![(Backend::Remote, policy.remote_command.clone())];
        for engine in [Backend::Docker, Backend::Podman] {
            let way = |user: &u32| (engine, vec![engine.name().into(), user.to_string()]);
            ways.extend(users.iter().flatten().map(way));
        }
        let fits = |way: &[String]| [true, false].iter().any(|&it| *kind == *kind_name(way, it));
        ways.iter().find(|(_, way)| fits(way)).map(|(backend, _)| Route::of(*backend, policy))
    }
}
