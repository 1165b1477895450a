//! `hotcell reload`

use anyhow::Result;
use hotcell_session::AccessCommand;
use serde_json::json;

use super::report;
use crate::cli::options::Target;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<u8> {
    let client = args.target.client().await?;
    let change = client.access(AccessCommand::Reload).await?.change;
    report::change(&client, &change, report::Verb::Reloaded, args.json.then(|| json!({})))
}
