//! `hotcell diff`

use std::io;
use std::path::PathBuf;

use anyhow::Result;
use clap::ColorChoice;
use hotcell_checkpoint::changes::Shown;
use hotcell_checkpoint::wording::count;
use hotcell_checkpoint::{VisibleHistory, wording};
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
    let paths = from_workspace(&places, &args.path)?;
    let mut offline = args.options.open_existing(&places)?;
    let (store, named) = (offline.store().clone(), offline.to_show(args.id.as_deref())?);
    let is_change =
        named.as_ref().is_some_and(|it| it.changed > 0) && !args.since && args.from.is_none();
    let (from, to) = match (named, &args.from) {
        (Some(change), _) if is_change => (change.clone(), change),
        (Some(to), Some(from)) => (store.find(from)?, to),
        (from, _) => offline.present().map(|now| (from.unwrap_or_else(|| now.clone()), now))?,
    };
    drop(offline);
    anyhow::ensure!(from.id <= to.id, "checkpoint {} is later than {}", from.id, to.id);
    let reader = store.read()?;
    let objects = &reader.objects;
    let shown = match is_change {
        true => Shown::of_change(&VisibleHistory::whole(&store), objects, &to, &paths)?,
        false => Shown::between(&store, objects, [&from, &to], &paths)?,
    };
    let changed = &shown.differences;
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
        let renames = shown.moves.iter().map(|step| Ok(wording::move_json(step)));
        let changed = renames.chain(changed.iter().map(describe)).collect::<Result<Vec<_>>>()?;
        output::json(&json!({
            "id": to.id.to_string(), "from": shown.from.to_string(), "work": to.work,
            "changed": changed, "git_paths": shown.git_paths,
        }))?;
        return Ok(0);
    }
    output::note(&match to.id.saturating_sub(from.id) {
        _ if is_change => format!("This is change {}: {}", to.id, wording::origin(&to)),
        0 => format!("Nothing has changed since checkpoint {}.", from.id),
        _ => format!("This is all from checkpoint {} to {}.", from.id, to.id),
    });
    let screen = Screen::of(&io::stdout(), args.color);
    for remark in shown.remarks() {
        output::line(&screen.paint(LineKind::Heading, &remark))?;
    }
    if args.stat {
        return stat(&screen, changed, objects).map(|()| 0);
    }
    for difference in changed {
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
