//! `hotcell status`

use std::time::Duration;

use anyhow::{Context, Result};
use hotcell_policy::format_duration;
use hotcell_session::{JobStatus, Status, proposals};
use hotcell_text::{escaped, escaped_lines};
use serde_json::{Value, json};

use super::backlog::Backlog;
use super::figures::{job_state, maybe, size, span, table};
use super::options::Target;
use super::{block_on, output, quarantine};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,

    /// Print it as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let (status, places) = block_on(async {
        if let Some(backlog) = args.target.places_without_cell().await?.map(Backlog::of) {
            waiting(&backlog).for_each(|(label, text)| output::note(&format!("{label}: {text}")));
        }
        let client = args.target.client().await?;
        let status = client.status().await;
        let status =
            status.with_context(|| format!("the cell {} has ended", client.entry().name))?;
        Ok((status, args.target.places()?.at(client.entry().workspace())))
    })?;
    let backlog = Backlog::of(places);
    output::notes(&backlog.problems);
    if args.json {
        output::json(&to_json(&status, &backlog))?;
    } else {
        for (label, text) in facts(&status).into_iter().chain(waiting(&backlog)) {
            output::line(&format!("{label:11}{}", text.replace('\n', "\n           ")))?;
        }
        if !status.jobs.is_empty() {
            let heading = ["JOB", "STATE", "AGE", "MEMORY", "CPU TIME", "COMMAND"];
            output::line(&format!("\n{}", table(heading, status.jobs.iter().map(row))))?;
        }
        for list in &status.todos {
            output::line(&format!("\n{}", list.lines().join("\n")))?;
        }
    }
    Ok(u8::from(status.error.is_some()))
}

fn to_json(status: &Status, backlog: &Backlog) -> Value {
    let (mut fields, places) = (json!(status), &backlog.places);
    fields["proposals"] =
        backlog.proposals.iter().map(|it| proposals::to_json(places, it)).collect();
    fields["quarantine"] =
        backlog.quarantined.iter().map(|it| quarantine::to_json(places, it)).collect();
    fields
}

/// As [`facts`], for what waits in the workspace.
fn waiting(backlog: &Backlog) -> impl Iterator<Item = (&'static str, String)> {
    let proposals = backlog.proposals_in_short().map(|text| ("proposals", text));
    proposals.into_iter().chain(backlog.quarantine_in_short().map(|text| ("quarantine", text)))
}

/// Labels and texts, safe to show.
fn facts(cell: &Status) -> Vec<(&'static str, String)> {
    let Status { name, state, pid, .. } = cell;
    let (kind, age) = (cell.kind.name(), span(cell.age_ms));
    let mut facts = vec![
        ("cell", format!("{name}: {state} ({kind}, {age} old, process {pid})")),
        ("workspace", escaped(&cell.workspace)),
    ];
    facts.extend(cell.error.iter().map(|error| ("error", escaped_lines(error))));
    for grant in &cell.grants {
        let saved = if grant.saved { " (saved)" } else { "" };
        let url = grant.url.iter().map(|url| format!(", at {}", escaped(url))).collect::<String>();
        facts.push(("grant", format!("{}{saved}: {}{url}", grant.id, grant.subject)));
    }
    facts.extend(
        cell.requests.iter().map(|it| ("request", format!("{}: {}", it.id, it.question()))),
    );
    if cell.revocation_unconfirmed {
        facts.push(("revoked", "not confirmed gone, so this cell gets no new grant".into()));
    }
    let (Some(policy), Some(walls), Some(limits)) = (&cell.policy, &cell.enforcement, &cell.limits)
    else {
        return facts;
    };
    let by = |limit: &str| walls["limits"][limit].as_str().unwrap_or("unknown");
    let of = |used: Option<u64>, most| format!("{} of {}", maybe(used, size), maybe(most, size));
    let abi = walls["landlock_abi"].as_u64();
    let memory = of(cell.usage.map(|used| used.memory_bytes), limits.memory);
    let tasks = maybe(cell.usage, |used| used.tasks.to_string());
    facts.extend([
        ("policy", format!("{}, revision {}", policy.digest, policy.revision)),
        ("landlock", abi.map_or("not in use".into(), |abi| format!("ABI {abi}"))),
        ("memory", format!("{memory} ({})", by("memory"))),
        ("pids", format!("{tasks} of {} ({})", limits.pids, by("pids"))),
        ("cpus", limits.cpus.map_or("all".into(), |cpus| format!("{cpus} ({})", by("cpus")))),
        ("tmp", format!("{} (tmpfs)", of(cell.tmp_bytes, limits.tmp))),
    ]);
    let idle = limits.idle_ms.map(|idle| format_duration(Duration::from_millis(idle)));
    facts
        .extend(idle.map(|idle| ("idle", format!("stops after {idle} with no client and no job"))));
    facts
}

fn row(job: &JobStatus) -> [String; 6] {
    [
        job.job.to_string(),
        job_state(job),
        span(job.age_ms),
        maybe(job.usage, |used| size(used.memory_bytes)),
        maybe(job.usage, |used| span(used.cpu_ms)),
        escaped(&job.command),
    ]
}
