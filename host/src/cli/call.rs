//! `hotcell call`

use anyhow::{Result, anyhow, bail};
use hotcell_cell::CheckpointMode;
use hotcell_session::control::Kind;
use tokio_util::sync::CancellationToken;

use super::session::{SessionOptions, close};
use super::signals::interruption;
use super::{block_on, output};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    session: SessionOptions,

    /// The tool's name, such as exec or read_file
    tool: String,

    /// Its arguments, as a JSON object
    #[arg(default_value = "{}")]
    json: String,
}

pub fn run(args: Args) -> Result<u8> {
    let arguments = serde_json::from_str(&args.json).map_err(|error| {
        anyhow!(
            "the arguments are not JSON: {error}\n\
             Give an object in quotes, as in: hotcell call exec '{{\"command\": \"ls\"}}'"
        )
    })?;
    block_on(async {
        let interrupted = interruption()?;
        let (session, cell) =
            args.session.open(None, CheckpointMode::OnDemand, |_, policy| Ok(policy));
        cell.iter().for_each(|cell| cell.register_later(Kind::Call));
        let never = CancellationToken::new();
        let ended = tokio::select! {
            outcome = session.call(&args.tool, arguments, &never, None) => Ok(outcome),
            status = interrupted => Err(status),
        };
        let had_live_jobs = cell.as_ref().is_some_and(|cell| cell.has_live_jobs());
        let mut notes = close(cell.as_ref()).await;
        let mut outcome = match ended {
            Ok(outcome) => outcome,
            Err(status) => {
                output::notes(&notes);
                return Ok(status);
            }
        };
        if had_live_jobs {
            notes.push("The cell ended with this call, and so did what still ran in it.".into());
        }
        if cell.is_some() && outcome.fields.get("state").is_some_and(|it| it == "pending") {
            notes.push("The cell ended with this call, and so did the request. Use --cell.".into());
        }
        outcome.add_notes(notes);
        output::json(&outcome.fields)?;
        if let Some(cell) = &cell {
            super::record::summarize(cell.recorder());
        }
        match outcome.error() {
            Some(cause) => bail!("{cause}"),
            None => Ok(0),
        }
    })
}
