//! `hotcell shell`: the person's shell in the workspace's cell.

use std::ffi::OsString;

use anyhow::Result;
use hotcell_cell::CheckpointMode;
use hotcell_places::Places;
use hotcell_session::control::{Client, Entry, Kind, Name, Registry};
use hotcell_session::{OwnCell, Principal, Settings};
use hotcell_text::escaped_path;

use super::options::CellOptions;
use super::signals::Signals;
use super::{block_on, exec, output, run, suspend};

/// Runs in the cell, with the person's shell as `$1`.
const LAUNCHER: &str = include_str!("shell.sh");

#[derive(clap::Args)]
pub struct Args {
    /// Join the running cell of this name [default: the workspace's one editor's or lasting cell, else a new one]
    #[arg(long, value_name = "NAME", conflicts_with_all = ["policy", "backend", "image"])]
    cell: Option<Name>,

    #[command(flatten)]
    options: CellOptions,

    /// Work under this role of the policy, such as reviewer
    #[arg(long, value_name = "NAME")]
    role: Option<String>,
}

pub fn run(args: Args) -> Result<u8> {
    suspend::hold_back()?;
    let shell = std::env::var_os("SHELL").unwrap_or_default();
    let argv = ["sh", "-c", "eval \"$HOTCELL_SHELL\"", "shell"].map(OsString::from);
    let mut command = run::on_our_streams(argv.into_iter().chain([shell]).collect());
    // So that lists of jobs and changes show a short line.
    command.env.push(("HOTCELL_SHELL".into(), LAUNCHER.into()));
    // The person goes on saving files while it lasts.
    command.foreground = false;
    let settings = Settings::from_here(Principal::Person { role: args.role.clone() }, None);
    block_on(async {
        if let Some(entry) = args.cell_to_join(&args.options.places()?).await? {
            output::note(&format!(
                "this shell is in the running cell {}; `exit` leaves it.",
                entry.name
            ));
            return exec::in_running_cell(Client::new(entry), settings, command).await;
        }
        let (config, signals) = (args.options.config(), Signals::catch()?);
        let (places, policy) = config.load()?;
        output::note(&format!(
            "this shell is in a new cell on {}. `exit` ends the cell, and `hotcell undo` then takes \
             its changes back.",
            escaped_path(&places.workspace)
        ));
        let cell = OwnCell::new(places.clone(), config.loader((places, policy)))
            .with_checkpoints(CheckpointMode::ChangesOnly);
        run::in_own_cell(cell, settings, command, Some(signals), None).await
    })
}

impl Args {
    /// The cell of one command is not joined unasked, since it would end under the person's hands.
    async fn cell_to_join(&self, places: &Places) -> Result<Option<Entry>> {
        let (registry, CellOptions { workspace, policy, backend, image }) =
            (Registry::of(places), &self.options);
        if self.cell.is_some() {
            let entry = registry.find(self.cell.as_ref(), &places.workspace).await?;
            workspace.iter().try_for_each(|_| entry.demand_workspace(&places.workspace))?;
            return Ok(Some(entry));
        }
        if policy.is_some() || backend.is_some() || image.is_some() {
            return Ok(None);
        }
        let mut cells = registry.live().await?;
        cells.retain(|it| {
            it.workspace() == places.workspace
                && matches!(it.kind, Kind::Lasting | Kind::Mcp | Kind::Executor)
        });
        if cells.len() > 1 {
            let names: Vec<_> = cells.iter().map(|it| it.name.to_string()).collect();
            output::note(&format!("--cell joins one of the running cells: {}.", names.join(", ")));
        }
        Ok(cells.pop().filter(|_| cells.is_empty()))
    }
}
