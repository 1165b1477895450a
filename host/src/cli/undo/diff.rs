//! `hotcell diff`

use std::io;
use std::path::PathBuf;

use anyhow::Result;
use clap::ColorChoice;
use hotcell_checkpoint::wording::count;
use hotcell_checkpoint::{RevertRequest, VisibleHistory, choice, wording};
use hotcell_store::{Difference, LineCounts, LineKind, Objects, Patch};
use serde_json::json;

use super::{Options, from_workspace};
use crate::cli::output;
use crate::cli::paint::Screen;

/// The most signs in a row of `--stat`, and the most columns that its names are padded to.
const WIDEST: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    /// The change's number or label [default: the one that `undo` would take back]
    id: Option<String>,

    /// Show all that has changed from that checkpoint until now
    #[arg(long, requires = "id")]
    since: bool,

    /// Show all that changed from this earlier checkpoint to that one
    #[arg(long, value_name = "ID", requires = "id", conflicts_with = "since")]
    from: Option<String>,

    /// List the paths, with how many lines changed in each
    #[arg(long)]
    stat: bool,

    /// Only this file or folder
    #[arg(long, value_name = "PATH")]
    path: Vec<PathBuf>,

    /// When to use colour. On a terminal, control characters are always spelled out
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    color: ColorChoice,

    #[command(flatten)]
    options: Options,
}

pub fn run(args: Args) -> Result<u8> {
    let places = args.options.places()?;
    let order =
        RevertRequest { paths: from_workspace(&places, &args.path)?, ..RevertRequest::default() };
    let (store, now) = {
        let mut offline = args.options.open_existing(&places)?;
        (offline.store().clone(), offline.present()?)
    };
    let (from, to) = match args.from.as_ref().zip(args.id.as_ref()) {
        Some((from, to)) => (store.find(from)?, store.find(to)?),
        None => {
            choice::to_show(&VisibleHistory::whole(&store), args.id.as_deref(), args.since, &now)?
        }
    };
    anyhow::ensure!(from.id <= to.id, "checkpoint {} is later than {}", from.id, to.id);
    let reader = store.read()?;
    let mut changed = reader.changed(&from, &to)?;
    changed.retain(|difference| order.selects(&difference.path));
    let objects = &reader.objects;
    if args.options.json {
        let describe = |difference| {
            let (mut fields, patch) =
                (wording::difference_json(difference), Patch::of(difference, objects)?);
            fields["added"] = patch.counts.map(|lines| lines.added).into();
            fields["removed"] = patch.counts.map(|lines| lines.removed).into();
            if !args.stat {
                fields["patch"] =
                    patch.lines.into_iter().map(|(_, line)| line + "\n").collect::<String>().into();
            }
            Ok(fields)
        };
        let changed = changed.iter().map(describe).collect::<Result<Vec<_>>>()?;
        let (id, from) = (to.id.to_string(), from.id.to_string());
        output::json(&json!({"id": id, "from": from, "work": to.work, "changed": changed}))?;
        return Ok(0);
    }
    output::note(&match to.id.saturating_sub(from.id) {
        0 => format!("Nothing has changed since checkpoint {}.", from.id),
        1 => format!("This is change {}: {}", to.id, wording::origin(&to)),
        _ => format!("This is all from checkpoint {} to {}.", from.id, to.id),
    });
    let screen = Screen::of(&io::stdout(), args.color);
    if args.stat {
        return stat(&screen, &changed, objects).map(|()| 0);
    }
    for difference in &changed {
        let lines = Patch::of(difference, objects)?.lines;
        let lines: Vec<_> = lines.iter().map(|(line, text)| screen.paint(*line, text)).collect();
        output::line(&lines.join("\n"))?;
    }
    Ok(0)
}

fn stat(screen: &Screen, changed: &[Difference], objects: &Objects) -> Result<()> {
    let counts = changed.iter().map(|difference| Ok(Patch::of(difference, objects)?.counts));
    let counts = counts.collect::<Result<Vec<_>>>()?;
    let sum = |part: fn(&LineCounts) -> usize| counts.iter().flatten().map(part).sum();
    let most = counts.iter().flatten().map(|it| it.added + it.removed).fold(WIDEST, usize::max);
    let widths = changed.iter().map(|difference| wording::name(difference).chars().count());
    let width = widths.max().unwrap_or(0).min(WIDEST);
    for (difference, lines) in changed.iter().zip(&counts) {
        let signs = |line, sign: &str, number: usize| {
            screen.paint(line, &sign.repeat((number * WIDEST).div_ceil(most)))
        };
        let what = match (*lines, difference.left_out()) {
            (Some(LineCounts { added, removed }), _) if added + removed > 0 => {
                let bar =
                    signs(LineKind::Added, "+", added) + &signs(LineKind::Removed, "-", removed);
                format!("{} {bar}", added + removed)
            }
            (_, Some(why)) => format!("left out ({})", why.name()),
            (None, _) if !difference.is_of_folders() => {
                format!("{}, binary", difference.name())
            }
            _ => difference.name().to_owned(),
        };
        output::line(&format!(" {:width$} | {what}", wording::name(difference)))?;
    }
    output::line(&format!(
        " {} changed, {} added, {} removed",
        count(changed.len(), "path"),
        count(sum(|lines| lines.added), "line"),
        sum(|lines| lines.removed)
    ))
}
