//! `hotcell trust`: a person accepts what the workspace's `hotcell.toml` widens.

use std::path::PathBuf;

use anyhow::Result;
use hotcell_places::Places;
use hotcell_policy::{Request, Review};
use hotcell_text::escaped_path;

use super::confirm::confirmed;
use super::output;

#[derive(clap::Args)]
pub struct Args {
    /// The folder whose hotcell.toml to trust [default: the enclosing git work tree, else the current folder]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,

    /// Accept without being asked
    #[arg(long, short)]
    yes: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let places = Places::find(args.workspace.as_deref())?;
    let Review { widenings, untrusted, .. } = hotcell_policy::review(&places, &Request::default())?;
    let workspace = escaped_path(&places.workspace);
    if widenings.is_empty() {
        output::line(&format!("Nothing in {workspace} widens access, so it needs no trust."))?;
        return Ok(0);
    }
    output::line(&format!("The hotcell.toml of {workspace} widens access:"))?;
    for widening in &widenings {
        let state = if untrusted.contains(widening) { "new" } else { "trusted" };
        output::line(&format!("  {state:<7}  {widening}"))?;
    }
    let question = "Let cells of this repository's work trees have all of that?";
    if !untrusted.is_empty() && !confirmed(args.yes, question)? {
        output::line("Nothing was changed.")?;
        return Ok(1);
    }
    // The set that was shown, whatever the file says by now.
    hotcell_policy::trust_widenings(&places, &widenings)?;
    output::line("These are trusted.")?;
    Ok(0)
}
