//! The policy of the cell that another MCP server runs in.

use std::path::PathBuf;

use anyhow::Result;
use hotcell_places::Places;

use super::Policy;
use super::layer::{Listing, entries};

impl Policy {
    /// This policy has the server's file laid over `base`. Gives it without what `base` hands to the
    /// agent's cell alone, and with its home and caches in `state`. The rules, the limits and the
    /// network of `base` hold.
    pub fn for_server(&self, places: &Places, base: &Self, state: PathBuf) -> Result<Self> {
        let (mut own, base) = (self.settings.clone(), &base.settings);
        for (name, terms) in own.secrets.0.iter_mut().flatten() {
            let Some(agents) = base.secrets.get(name) else { continue };
            terms.is_withheld = agents.origin == terms.origin;
            drop_those_of(&mut terms.hosts, &agents.hosts);
        }
        // A project needs no trust to set a variable, and one such as NODE_OPTIONS runs its code.
        own.env_set
            .retain(|name, it| base.env_set.get(name).is_none_or(|of| of.origin != it.origin));
        drop_those_of(&mut own.env_files, &base.env_files);
        drop_those_of(&mut own.mounts, &base.mounts);
        drop_those_of(&mut own.devices, &base.devices);
        drop_those_of(&mut own.start_hooks, &base.start_hooks);
        drop_those_of(&mut own.stop_hooks, &base.stop_hooks);
        drop_those_of(&mut own.network.publish, &base.network.publish);
        own.git = Default::default();
        Ok(Self { own_state: Some(state), ..self.with_settings(own, places)? })
    }
}

fn drop_those_of<T>(own: &mut Listing<T>, base: &Listing<T>) {
    if let Some(own) = own {
        own.retain(|it| entries(base).iter().all(|of| of.origin != it.origin));
    }
}
