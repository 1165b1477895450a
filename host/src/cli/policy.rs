//! `hotcell policy`: check, show and explain what a cell would be allowed.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hotcell_policy::{Destination, Policy, Request, Review};
use hotcell_text::escaped_path;
use serde_json::json;

use super::options::{CellOptions, hint_at_network};
use super::output;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Check the policy files, and say what still needs trust
    Check {
        /// A policy file to check, laid over the others
        file: Option<PathBuf>,
        #[command(flatten)]
        options: Options,
    },
    /// Print the policy in force, with the origin of each value
    Show(Options),
    /// Say what a cell may do with a path of the host or a destination, and why
    Explain {
        #[arg(required_unless_present = "network")]
        path: Option<PathBuf>,
        /// A host, or HOST:PORT, in place of a path
        #[arg(long, value_name = "HOST", conflicts_with = "path")]
        network: Option<String>,
        #[command(flatten)]
        options: Options,
    },
    /// Print the JSON Schema of a policy file
    Schema,
}

#[derive(clap::Args)]
struct Options {
    #[command(flatten)]
    cell: CellOptions,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    match args.action {
        Action::Check { file, options } => check(file.as_deref(), &options),
        Action::Show(options) => show(&options),
        Action::Explain { path: Some(path), options, .. } => explain(&path, &options),
        Action::Explain { network, options, .. } => {
            explain_destination(&network.unwrap_or_default().parse()?, &options)
        }
        Action::Schema => output::json(&hotcell_policy::schema()),
    }?;
    Ok(0)
}

fn check(file: Option<&Path>, options: &Options) -> Result<()> {
    let request = options.cell.request();
    ensure!(file.is_none() || request.file.is_none(), "give either FILE or --policy, not both");
    let request = Request { file: file.or(request.file), ..request };
    let places = options.cell.places()?;
    let Review { policy, untrusted, .. } = hotcell_policy::review(&places, &request)?;
    if options.json {
        let (digest, files) = (policy.digest(), files(&policy));
        return output::json(&json!({ "digest": digest, "files": files, "untrusted": untrusted }));
    }
    output::line(&format!("The policy is valid. Its digest is {}.", policy.digest()))?;
    for file in &policy.files {
        output::line(&format!("  read {}", escaped_path(file)))?;
    }
    let own = escaped_path(&hotcell_policy::grants_file(&places));
    output::line(&format!("Your own settings for this workspace and its repository go in {own}"))?;
    if !untrusted.is_empty() {
        output::line("No cell starts until `hotcell trust` has accepted:")?;
    }
    untrusted.iter().try_for_each(|widening| output::line(&format!("  {widening}")))
}

fn show(options: &Options) -> Result<()> {
    let (_, policy) = options.cell.load()?;
    let digest = policy.digest();
    if options.json {
        let files = files(&policy);
        return output::json(
            &json!({ "digest": digest, "files": files, "policy": policy.to_json() }),
        );
    }
    output::line(&format!("# digest {digest}\n{}", policy.to_toml()))
}

fn explain(path: &Path, options: &Options) -> Result<()> {
    hint_at_network(path);
    let (places, policy) = options.cell.load()?;
    let path = match path.strip_prefix("~") {
        Ok(beneath) => places.home.join(beneath),
        Err(_) => std::path::absolute(path).context("cannot find that path")?,
    };
    // Where no guard can start, no cell can, and the policy's own judgement has to do.
    let as_a_cell = |file: &Path| hotcell_guard::preview_file(&places, &policy, file).ok();
    let found = policy.explain_with(&path, &places, as_a_cell)?;
    if options.json {
        return output::json(&json!({
            "path": found.path.to_string_lossy(),
            "access": found.access,
            "guest": found.guest.as_deref().map(Path::to_string_lossy),
            "rule": found.rule.map(|rule| json!({ "pattern": rule.pattern, "origin": rule.origin })),
            "reasons": found.reasons,
        }));
    }
    output::line(&format!("{}: {}", escaped_path(&found.path), found.access))?;
    found.reasons.iter().try_for_each(|reason| output::line(&format!("  {reason}")))
}

fn explain_destination(asked: &Destination, options: &Options) -> Result<()> {
    let found = options.cell.load()?.1.explain_destination(asked)?;
    if options.json {
        return output::json(&json!({
            "destination": asked.to_string(),
            "access": found.access,
            "rule": found.rule.map(|rule| json!({ "pattern": rule.pattern, "origin": rule.origin })),
            "reasons": found.reasons,
        }));
    }
    output::line(&format!("{asked}: {}", found.access))?;
    found.reasons.iter().try_for_each(|reason| output::line(&format!("  {reason}")))
}

fn files(policy: &Policy) -> Vec<String> {
    policy.files.iter().map(|file| file.to_string_lossy().into_owned()).collect()
}
