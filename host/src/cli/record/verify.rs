//! `hotcell verify`

use anyhow::Result;
use serde_json::json;

use super::{counted, output};
use crate::places::Places;
use crate::record::runs::check::{self, Checked};
use crate::record::{Finding, Severity};
use crate::text::escaped;

#[derive(clap::Args)]
pub struct Args {
    /// Mend what the workspace or another copy still holds
    #[arg(long)]
    repair: bool,

    /// Report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let Checked { findings, runs, events } = check::verify(&Places::find(None)?, args.repair)?;
    let open =
        |severity| findings.iter().filter(|it| it.severity == severity && !it.repaired).count();
    let (errors, warnings) = (open(Severity::Error), open(Severity::Warning));
    if args.json {
        output::json(
            &json!({"ok": errors == 0, "runs": runs, "events": events, "findings": findings}),
        )?;
    } else {
        findings.iter().try_for_each(|finding| output::line(&line(finding)))?;
        let repaired = findings.iter().filter(|it| it.repaired).count();
        output::line(&format!(
            "Checked {} and {}: {}, {}{}.",
            counted(runs, "run"),
            counted(events, "event"),
            counted(errors, "error"),
            counted(warnings, "warning"),
            if args.repair { format!(", {repaired} repaired") } else { String::new() }
        ))?;
    }
    Ok((errors > 0).into())
}

fn line(Finding { severity, subject, problem, repaired }: &Finding) -> String {
    let severity = if *severity == Severity::Error { "error" } else { "warning" };
    let repaired = if *repaired { " (repaired)" } else { "" };
    escaped(&format!("{severity}: {subject}: {}{repaired}", problem.replace('\n', ". ")))
}
