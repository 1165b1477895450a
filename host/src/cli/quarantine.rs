//! `hotcell quarantine`: what a cell made and the guard could not stop in time, and what earlier
//! releases set aside. Any other change to a protected file is a proposal.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hotcell_guard::quarantine::{Entry, Quarantine};
use hotcell_places::Places;
use hotcell_text::{escaped, escaped_path};
use jiff::Timestamp;
use serde_json::json;

use super::confirm::confirmed;
use super::output;

const MOST_SHOWN: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,

    /// The folder whose quarantine is meant [default: the enclosing git work tree, else the current folder]
    #[arg(long, value_name = "DIR", global = true)]
    workspace: Option<PathBuf>,

    /// List as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print an entry's content
    Show { id: String },
    /// Put entries back where they were
    Restore {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
    /// Delete entries for good
    Drop {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
}

pub fn run(args: Args) -> Result<u8> {
    let places = Places::find(args.workspace.as_deref())?;
    let quarantine = Quarantine::of(&places);
    let name = |path: &Path| escaped_path(path.strip_prefix(&places.workspace).unwrap_or(path));
    let entries =
        |ids: &[String]| ids.iter().map(|id| quarantine.entry(id)).collect::<Result<Vec<_>>>();
    let mut status = 0;
    match args.action {
        None => list(&quarantine, &places, args.json)?,
        Some(Action::Show { id }) => {
            let entry = quarantine.entry(&id)?;
            output::line(&format!("Quarantined because {}.", escaped(&entry.reason)))?;
            show(&entry.item, entry.path.strip_prefix(&places.workspace).unwrap_or(&entry.path))?;
        }
        Some(Action::Restore { ids, yes }) => {
            for entry in entries(&ids)? {
                let name = name(&entry.path);
                if !confirmed(
                    yes,
                    &format!("Restore {name}, which the host may then run or obey?"),
                )? {
                    output::line(&format!("{name} stays in the quarantine."))?;
                    status = 1;
                    continue;
                }
                let displaced = quarantine.restore(&entry)?;
                output::line(&format!("Restored {name}."))?;
                if let Some(id) = displaced {
                    output::note(&format!(
                        "The version that was there is in the quarantine as {id}."
                    ));
                }
            }
        }
        Some(Action::Drop { ids, yes }) => {
            for entry in entries(&ids)? {
                let name = name(&entry.path);
                if !confirmed(yes, &format!("Delete the quarantined {name} for good?"))? {
                    output::line(&format!("{name} stays in the quarantine."))?;
                    status = 1;
                    continue;
                }
                quarantine.discard(&entry)?;
                output::line(&format!("Dropped {name}."))?;
            }
        }
    }
    Ok(status)
}

fn list(quarantine: &Quarantine, places: &Places, as_json: bool) -> Result<()> {
    let (entries, errors) = quarantine.entries()?;
    errors.iter().for_each(|error| output::note(&format!("{error:#}")));
    let path = |entry: &Entry| {
        entry.path.strip_prefix(&places.workspace).unwrap_or(&entry.path).to_owned()
    };
    if as_json {
        let describe = |entry| to_json(places, entry);
        return output::json(&json!({"entries": entries.iter().map(describe).collect::<Vec<_>>()}));
    }
    if entries.is_empty() {
        return output::line("The quarantine is empty.");
    }
    entries.iter().try_for_each(|entry| {
        let (name, reason) = (escaped_path(&path(entry)), escaped(&entry.reason));
        output::line(&format!("{}  {:>7}  {name}: {reason}", entry.id, age(entry.time)))
    })
}

pub fn to_json(places: &Places, entry: &Entry) -> serde_json::Value {
    let path = entry.path.strip_prefix(&places.workspace).unwrap_or(&entry.path).to_string_lossy();
    json!({"id": entry.id, "path": path, "reason": entry.reason, "time": entry.time})
}

fn age(time: u64) -> String {
    let then = i64::try_from(time).unwrap_or(i64::MAX);
    match Timestamp::now().as_second().saturating_sub(then).max(0) {
        seconds @ ..60 => format!("{seconds}s ago"),
        seconds @ ..3600 => format!("{}m ago", seconds / 60),
        seconds @ ..86_400 => format!("{}h ago", seconds / 3600),
        seconds => format!("{}d ago", seconds / 86_400),
    }
}

/// Prints `item` under `name`. Content is indented, so that it cannot pass for a heading.
fn show(item: &Path, name: &Path) -> Result<()> {
    let heading = escaped_path(name);
    let unreadable = || format!("cannot read {}", escaped_path(item));
    let metadata = item.symlink_metadata().with_context(unreadable)?;
    if metadata.is_symlink() {
        let target = fs::read_link(item).with_context(unreadable)?;
        output::line(&format!("{heading} is a symlink to {}", escaped_path(&target)))
    } else if metadata.is_dir() {
        let listing = fs::read_dir(item).with_context(unreadable)?;
        let mut names = listing.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
        names.sort();
        names.iter().try_for_each(|inner| show(&item.join(inner), &name.join(inner)))
    } else if metadata.is_file() {
        let mut content = Vec::new();
        let read =
            File::open(item).and_then(|file| file.take(MOST_SHOWN).read_to_end(&mut content));
        read.with_context(unreadable)?;
        output::line(&format!("{heading}:"))?;
        for row in String::from_utf8_lossy(&content).split_terminator('\n') {
            output::line(&format!("    {}", escaped(&row.replace('\t', "    "))))?;
        }
        match metadata.len().saturating_sub(MOST_SHOWN) {
            0 => Ok(()),
            more => output::line(&format!("{more} more bytes are in {}", escaped_path(item))),
        }
    } else {
        output::line(&format!("{heading} is a FIFO or a socket"))
    }
}
