//! `hotcell doctor`: starts real cells, tries each wall, and says what to do about each failure.

mod apparmor;
mod editors;
mod finding;
mod trial;

use anyhow::Result;
use hotcell_backend::{Freshness, Recipe, host_remedy};
use hotcell_cell::{Cell, enforcement_json, mechanism_name};
use hotcell_places::Places;
use hotcell_policy::{Policy, format_reserve, format_size};
use hotcell_protocol::message::{Enforcement, FaultKind, Mechanism};
use hotcell_text::escaped_path;
use serde_json::json;

use self::finding::{Finding, Status};
use self::trial::Trial;
use super::options::CellOptions;
use super::{block_on, output};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    cell: CellOptions,

    /// Print the findings as JSON
    #[arg(long)]
    json: bool,

    /// Only print the AppArmor profile that Ubuntu 24.04 and later need
    #[arg(long, conflicts_with = "json")]
    apparmor_profile: bool,
}

pub fn run(args: Args) -> Result<u8> {
    if args.apparmor_profile {
        return output::line(&apparmor::profile()?).map(|()| 0);
    }
    let (mut findings, enforcement) = block_on(examine(&args.cell))?;
    findings.extend(editors::examine(&args.cell.places()?));
    let healthy = findings.iter().all(|finding| finding.status != Status::Failed);
    if args.json {
        let enforcement = enforcement.as_ref().map(enforcement_json);
        output::json(&json!({"ok": healthy, "checks": findings, "enforcement": enforcement}))?;
    } else {
        findings.iter().try_for_each(|finding| output::line(&finding.text()))?;
    }
    Ok(u8::from(!healthy))
}

async fn examine(options: &CellOptions) -> Result<(Vec<Finding>, Option<Enforcement>)> {
    let places = options.places()?;
    // If it does not load, the workspace's own check says why.
    let policy = options.load().ok().map(|(_, policy)| policy);
    let mut findings = Vec::new();
    if let Some(policy) = policy.as_ref().filter(|policy| policy.container.base.is_some()) {
        findings.push(
            image(&places, policy).await.unwrap_or_else(|error| Finding::failed("image", &error)),
        );
    }
    let trial = match Trial::start(&places, &options.request(), policy.as_ref()).await {
        Ok(trial) => trial,
        Err(error) => {
            findings.push(Finding::failed("cell", &error));
            return Ok((findings, None));
        }
    };
    findings.push(Finding::ok("cell", "starts on a scratch workspace"));
    findings.extend(trial.try_walls().await);
    let mut enforcement = trial.end().await;
    match own_cell(&places, options).await {
        Ok((found, own)) => {
            findings.extend(found);
            enforcement = own.unwrap_or(enforcement);
        }
        Err(error) => findings.push(Finding::failed("workspace", &error)),
    }
    findings.extend(judge(&enforcement));
    Ok((findings, Some(enforcement)))
}

async fn image(places: &Places, policy: &Policy) -> Result<Finding> {
    let recipe = Recipe::of(places, policy).await?;
    let problem = match recipe.freshness().await? {
        Freshness::Current => {
            return Ok(Finding::ok("image", format!("{} is up to date", recipe.tag)));
        }
        Freshness::Missing => "is not built",
        Freshness::Stale => "is stale: its base, its set-up or hotcell has changed",
    };
    let remedy = Some("Run `hotcell image build`.".to_owned());
    Ok(Finding::warning("image", format!("{} {problem}", recipe.tag), remedy))
}

/// Starts the cell that a command here would get.
async fn own_cell(
    places: &Places,
    options: &CellOptions,
) -> Result<(Vec<Finding>, Option<Enforcement>)> {
    // People try `doctor` first in their home folder, and nothing is wrong with that.
    if options.workspace.is_none() && places.check_workspace().is_err() {
        let remedy = "Run `hotcell doctor` in a project to check its policy too.".to_owned();
        return Ok((
            vec![Finding::warning("workspace", "this folder cannot be one", Some(remedy))],
            None,
        ));
    }
    let (places, policy) = options.load()?;
    let detail = format!("a cell starts on {}", escaped_path(&places.workspace));
    let cell = Cell::start(places, policy, Default::default()).await?;
    cell.stop().await;
    let notes = cell.take_notes().into_iter().map(|note| Finding::warning("workspace", note, None));
    Ok((
        [Finding::ok("workspace", detail)].into_iter().chain(notes).collect(),
        Some(cell.enforcement().clone()),
    ))
}

fn judge(enforcement: &Enforcement) -> [Finding; 2] {
    let landlock = match enforcement.landlock {
        Some(abi) => Finding::ok("landlock", format!("ABI {abi}")),
        None => {
            let remedy = "Use Linux 5.19 or later with `landlock` in its `lsm=` list.".to_owned();
            Finding::warning("landlock", "missing, which the policy allows", Some(remedy))
        }
    };
    let by = &enforcement.limits;
    let limits = &by.in_force;
    let mut parts = vec![
        format!(
            "{} of memory by {}",
            format_size(limits.memory.unwrap_or_default()),
            mechanism_name(by.memory)
        ),
        format!("{} processes by {}", limits.pids, mechanism_name(by.pids)),
    ];
    parts.extend(limits.millicpus.zip(by.cpus).map(|(millicpus, mechanism)| {
        format!("{} processors by {}", f64::from(millicpus) / 1000.0, mechanism_name(mechanism))
    }));
    parts.extend(
        (limits.disk.most > 0)
            .then(|| format!("{} of each disk kept free", format_reserve(limits.disk))),
    );
    let sampled = [Some(by.memory), Some(by.pids), by.cpus].contains(&Some(Mechanism::Watchdog));
    let limits = match sampled {
        true => Finding::warning("limits", parts.join(", "), host_remedy(FaultKind::Limits)),
        false => Finding::ok("limits", parts.join(", ")),
    };
    [landlock, limits]
}
