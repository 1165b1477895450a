//! `hotcell agent NAME --install`: installs an agent in a cell, for cells.

use anyhow::{Result, anyhow};
use hotcell_agents::Install;
use hotcell_places::Places;
use hotcell_policy::Policy;
use hotcell_session::{Exec, OwnCell, Principal, Settings};

use super::options::CellOptions;
use super::signals::Signals;
use super::{block_on, output, run};

/// Returns the status of the table's `install` command.
pub fn run(options: &CellOptions, places: &Places, policy: &Policy, name: &str) -> Result<u8> {
    let install = Install::plan(places, policy, options.request(), name)?;
    output::note(&install.note);
    let loaded = (install.places.clone(), install.policy.clone());
    let exec = Exec { foreground: false, ..run::on_our_streams(install.argv.clone()) };
    super::suspend::hold_back()?;
    let status = block_on(async {
        let signals = Signals::catch()?;
        let cell = OwnCell::new(install.places.clone(), move || Ok(loaded.clone()));
        run::in_own_cell(cell, Settings::new(Principal::PERSON), exec, Some(signals), None).await
    })?;
    if status != 0 {
        output::error(&anyhow!(
            "the installation of {name} failed, and nothing has changed\n\
             If it was refused a host, add that to agents.{name}.install_hosts."
        ));
        return Ok(status);
    }
    install.keep()?;
    output::line(&format!("Installed {name} for cells. Start it with: hotcell agent {name}"))?;
    Ok(0)
}
