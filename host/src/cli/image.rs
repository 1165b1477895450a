//! `hotcell image build`

use anyhow::Result;
use hotcell_backend::{Freshness, Recipe};
use serde_json::json;

use super::options::CellOptions;
use super::{block_on, output};

#[derive(clap::Subcommand)]
pub enum Args {
    /// Bake the hands into an image, from container.base and container.setup
    Build {
        #[command(flatten)]
        cell: CellOptions,

        /// Print the result as JSON
        #[arg(long)]
        json: bool,
    },
}

pub fn run(Args::Build { cell, json }: Args) -> Result<u8> {
    let (places, policy) = cell.load()?;
    block_on(async {
        let recipe = Recipe::of(&places, &policy).await?;
        let built = recipe.freshness().await? != Freshness::Current;
        if built {
            recipe.build().await?;
        }
        match (json, built) {
            (true, _) => output::json(
                &json!({"image": recipe.tag, "signature": recipe.signature, "built": built}),
            ),
            (false, true) => output::line(&format!("built {}", recipe.tag)),
            (false, false) => output::line(&format!("{} is up to date", recipe.tag)),
        }
        .map(|()| 0)
    })
}
