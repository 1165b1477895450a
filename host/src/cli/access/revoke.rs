//! `hotcell revoke`

use anyhow::Result;
use hotcell_places::Places;
use hotcell_session::forget_saved_grants;
use serde_json::json;

use super::report::{self, Verb};
use super::requests::access_states;
use crate::cli::options::Target;
use crate::cli::output;

#[derive(clap::Args)]
pub struct Args {
    /// The grant's id, or its path, destination or port
    #[arg(required_unless_present = "all", conflicts_with = "all")]
    grant: Option<String>,

    /// Take back every grant of the cell, saved ones too
    #[arg(long)]
    all: bool,

    #[command(flatten)]
    target: Target,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<u8> {
    let word = args.grant.as_deref();
    let (mut cells, _) = match word {
        Some(_) if !args.target.is_given() => access_states(&args.target).await?,
        _ => Default::default(),
    };
    // An id is enough to find its cell.
    cells.retain(|(_, access)| {
        access.grants.iter().any(|it| Some(&*it.id) == word || it.request.as_deref() == word)
    });
    let client = match cells.into_iter().next() {
        Some((client, _)) => client,
        None => match args.target.places_without_cell().await? {
            Some(places) => return forget(&places, word, args.json).await,
            None => args.target.client().await?,
        },
    };
    let change = client.revoke(word).await?;
    report::change(&client, &change, Verb::Revoked, args.json.then(|| json!({})))
}

/// With no cell running in the workspace, only saved grants exist.
async fn forget(places: &Places, word: Option<&str>, as_json: bool) -> Result<u8> {
    let change = forget_saved_grants(places, word).await?;
    match as_json {
        true => output::json(&change)?,
        false => {
            report::grants(&change, Verb::Revoked)?;
            output::notes(&change.notes);
        }
    }
    Ok(u8::from(!change.gone))
}
