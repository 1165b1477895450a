//! The commands that read and keep the record.

mod artifacts;
mod export;
mod gc;
mod gone;
mod logs;
mod runs;
mod verify;

use std::path::PathBuf;

use anyhow::Result;
use hotcell_places::Places;
use hotcell_record::{Archive, Run};
use jiff::Timestamp;
use jiff::tz::TimeZone;

pub use self::artifacts::summarize;
use super::output;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// List the runs on the record, or export one
    Runs(runs::Args),
    /// Show what happened in a run
    Logs(logs::Args),
    /// List the files that a run made, changed or removed
    Artifacts(artifacts::Args),
    /// Check the record and the checkpoints, or a bundle
    Verify(verify::Args),
    /// Remove old runs and checkpoints, and what is kept for workspaces that are gone
    Gc(gc::Args),
}

impl Command {
    pub fn run(self) -> Result<u8> {
        match self {
            Self::Runs(args) => runs::run(args),
            Self::Logs(args) => logs::run(args),
            Self::Artifacts(args) => artifacts::run(args),
            Self::Verify(args) => verify::run(args),
            Self::Gc(args) => gc::run(args),
        }
    }
}

// Which run a command means.
#[derive(clap::Args)]
struct Which {
    /// The run's id, or the start of it [default: the workspace's latest]
    run: Option<String>,

    /// The folder whose latest run is meant [default: the enclosing git work tree, else the current folder]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
}

impl Which {
    /// The places are those of the run's own workspace.
    fn find(&self) -> Result<(Places, Archive, Run)> {
        let places = Places::find(self.workspace.as_deref())?;
        let mut archive = Archive::open(&places)?;
        let run = archive.find(self.run.as_deref(), &places.workspace);
        output::notes(&std::mem::take(&mut archive.notes));
        let run = run?;
        Ok((places.at(&run.workspace()), archive, run))
    }
}

fn local_time(millis: u64) -> String {
    let instant = Timestamp::from_millisecond(millis as i64).unwrap_or_default();
    TimeZone::system().to_datetime(instant).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

fn counted(count: impl TryInto<usize>, noun: &str) -> String {
    hotcell_checkpoint::wording::count(count.try_into().unwrap_or(usize::MAX), noun)
}

fn size(bytes: u64) -> String {
    if bytes < 1024 { format!("{bytes}B") } else { super::figures::size(bytes) }
}
