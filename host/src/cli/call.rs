//! `hotcell call`

use anyhow::{Result, anyhow, bail};
use hotcell_cell::jobs::State;
use hotcell_session::control::Kind;
use tokio_util::sync::CancellationToken;

use super::session::{Seat, SessionOptions, interruption};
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
        let (seat, caller) = args.session.open(None);
        if let Seat::Own(server, Some(places)) = &seat {
            server.open_later((**places).clone(), Kind::Call);
        }
        let never = CancellationToken::new();
        let ended = tokio::select! {
            outcome = caller.call(&args.tool, arguments, &never, None) => Ok(outcome),
            status = interrupted => Err(status),
        };
        let jobs = match &seat {
            Seat::Own(server, _) => server.workbench().jobs().list(),
            Seat::Joined(_) => Vec::new(),
        };
        let mut notes = seat.leave().await;
        let mut outcome = match ended {
            Ok(outcome) => outcome,
            Err(status) => {
                output::notes(&notes);
                return Ok(status);
            }
        };
        if jobs.iter().any(|job| job.state == State::Running || job.left_running) {
            notes.push("The cell ended with this call, and so did what still ran in it.".into());
        }
        if matches!(seat, Seat::Own(..))
            && outcome.fields.get("state").is_some_and(|it| it == "pending")
        {
            notes.push("The cell ended with this call, and so did the request. Use --cell.".into());
        }
        outcome.add_notes(notes);
        output::json(&outcome.fields)?;
        if let Seat::Own(server, _) = &seat {
            super::record::summarize(server.workbench().recorder());
        }
        match outcome.error() {
            Some(cause) => bail!("{cause}"),
            None => Ok(0),
        }
    })
}
