//! `hotcell verify`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hotcell_checkpoint::OfflineCheckpoints;
use hotcell_places::Places;
use hotcell_record::check::Checked;
use hotcell_record::{Archive, bundle, check};
use hotcell_store::{Finding, Severity, Store};
use hotcell_text::escaped;
use serde_json::json;

use super::{counted, output};

#[derive(clap::Args)]
pub struct Args {
    /// A file that `runs export` wrote [default: this user's record, and every workspace's checkpoints]
    #[arg(conflicts_with = "repair")]
    bundle: Option<PathBuf>,

    /// A folder to repair from, if it has had no run [default: the enclosing git work tree, else the current folder]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,

    /// Mend what the workspace or another copy still holds
    #[arg(long)]
    repair: bool,

    /// Report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let Checked { findings, runs, events, checkpoints } = match &args.bundle {
        Some(bundle) => bundle::verify(bundle)?,
        None => check_all(&Places::find(args.workspace.as_deref())?, args.repair)?,
    };
    let open =
        |severity| findings.iter().filter(|it| it.severity == severity && !it.repaired).count();
    let (errors, warnings) = (open(Severity::Error), open(Severity::Warning));
    if args.json {
        output::json(
            &json!({"ok": errors == 0, "runs": runs, "events": events, "checkpoints": checkpoints, "findings": findings}),
        )?;
    } else {
        findings.iter().try_for_each(|finding| output::line(&line(finding)))?;
        let repaired = findings.iter().filter(|it| it.repaired).count();
        output::line(&format!(
            "Checked {}, {} and {}: {}, {}{}.",
            counted(runs, "run"),
            counted(events, "event"),
            counted(checkpoints, "checkpoint"),
            counted(errors, "error"),
            counted(warnings, "warning"),
            if args.repair { format!(", {repaired} repaired") } else { String::new() }
        ))?;
    }
    Ok((errors > 0).into())
}

fn check_all(places: &Places, repair: bool) -> Result<Checked> {
    let mut checked = check::verify(places, repair)?;
    for folder in Store::folders(places) {
        let refill = || refill(places, &folder);
        let refill = repair.then_some(&refill as &dyn Fn() -> Result<()>);
        let known = checked.findings.len();
        checked.add_store(&folder, Store::at(folder.clone()), |store| store.verify(refill));
        // Each workspace numbers its own checkpoints.
        let owner = folder.parent().and_then(Path::file_name).unwrap_or_default().display();
        for finding in
            checked.findings[known..].iter_mut().filter(|it| !it.subject.starts_with('/'))
        {
            finding.subject = format!("{} of {owner}", finding.subject);
        }
    }
    Ok(checked)
}

/// Reads the workspace of the store in `folder`, which stores whatever that lacks.
fn refill(places: &Places, folder: &Path) -> Result<()> {
    let runs = Archive::open(places)?.runs()?;
    let mut known = runs.iter().map(|run| places.at(&run.workspace())).chain([places.clone()]);
    let places = known.find(|places| folder.starts_with(places.workspace_state()));
    let places = places.context("it is not known; name it with --workspace")?;
    let policy = hotcell_policy::load(&places, &Default::default())?;
    OfflineCheckpoints::open(places, policy)?.present().map(drop)
}

fn line(Finding { severity, subject, problem, repaired }: &Finding) -> String {
    let severity = if *severity == Severity::Error { "error" } else { "warning" };
    let repaired = if *repaired { " (repaired)" } else { "" };
    escaped(&format!("{severity}: {subject}: {}{repaired}", problem.replace('\n', ". ")))
}
