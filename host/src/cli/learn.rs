//! The end of `hotcell run --learn`: offers the destinations that the command used.

use std::io::{self, IsTerminal};

use anyhow::Result;
use hotcell_places::Places;
use hotcell_policy::{Access, Destination};

use super::confirm::confirmed;
use super::output;

/// It all goes to stderr, since stdout is the command's.
pub fn offer(places: &Places, used: Vec<Destination>, yes: bool) -> Result<()> {
    if used.is_empty() {
        output::note("the command used no destination beyond those of the policy.");
        return Ok(());
    }
    output::note(&format!("the command used these destinations: {}", allow_line(&used)));
    if !yes && !io::stdin().is_terminal() {
        output::note("nothing was saved. Add that line to a policy, or run this again with --yes.");
    } else if confirmed(yes, "Allow them in this repository from now on?")? {
        let save = |destination| {
            hotcell_policy::save_grant(places, &Access::Network(destination)).map(drop)
        };
        used.into_iter().try_for_each(save)?;
        output::note("they are saved in your own grants for this repository.");
    }
    Ok(())
}

/// A line of TOML. No destination has a character that would need an escape.
pub fn allow_line(destinations: &[Destination]) -> String {
    let quoted: Vec<_> = destinations.iter().map(|it| format!("\"{it}\"")).collect();
    format!("network.allow = [{}]", quoted.join(", "))
}
