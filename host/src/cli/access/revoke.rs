//! `hotcell revoke`

use anyhow::{Result, bail};
use hotcell_cell::grants::{Grant, GrantStatus};
use hotcell_places::{Places, resolved};
use hotcell_session::control::{Client, Order, Registry};
use hotcell_session::tools::Change;
use hotcell_text::escaped;
use serde_json::json;

use super::report::{self, Verb};
use super::requests::ledgers;
use crate::cli::options::Target;
use crate::cli::output;

#[derive(clap::Args)]
pub struct Args {
    /// The grant's id, or its path, destination or port
    #[arg(required_unless_present = "all", conflicts_with = "all")]
    grant: Option<String>,

    /// Take back every grant of the cell, saved ones too
    #[arg(long)]
    all: bool,

    #[command(flatten)]
    target: Target,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<u8> {
    let word = args.grant.as_deref();
    let (mut cells, _) = match word {
        Some(_) if !args.target.is_given() => ledgers(&args.target).await?,
        _ => Default::default(),
    };
    // An id is enough to find its cell.
    cells.retain(|(_, ledger)| {
        ledger.grants.iter().any(|it| Some(&*it.id) == word || it.request.as_deref() == word)
    });
    let client = match cells.into_iter().next() {
        Some((client, _)) => client,
        None => match args.target.places_without_cell().await? {
            Some(places) => return forget(&places, word, args.json),
            None => args.target.client().await?,
        },
    };
    let grant = match word {
        Some(word) => Some(as_listed(word, &client.order(Order::List).await?.grants)),
        None => None,
    };
    let mut change = client.order(Order::Revoke { grant }).await?.change;
    revoke_elsewhere(&client, &mut change).await?;
    report::change(&client, &change, Verb::Revoked, args.json.then(|| json!({})))
}

/// `word`, or the canonical path if that is how a grant is listed.
fn as_listed(word: &str, grants: &[GrantStatus]) -> String {
    let path = std::path::absolute(word).map(|path| resolved(&path).to_string_lossy().into_owned());
    let is_listed = |word: &str| grants.iter().any(|grant| grant.answers_to(word));
    path.ok().filter(|path| !is_listed(word) && is_listed(path)).unwrap_or_else(|| word.to_owned())
}

/// The workspace's other cells may have read a saved grant too.
async fn revoke_elsewhere(first: &Client, change: &mut Change) -> Result<()> {
    let saved: Vec<_> = change.grants.iter().filter(|it| it.saved).cloned().collect();
    // A cell may have read a path when it was saved in another mode, which has another id.
    let is_meant = |theirs: &GrantStatus| {
        let path = theirs.subject.path.as_ref().filter(|_| theirs.saved);
        saved
            .iter()
            .any(|it| it.id == theirs.id || path.is_some() && it.subject.path.as_ref() == path)
    };
    if saved.is_empty() {
        return Ok(());
    }
    let mut others = Registry::of(&Places::find(None)?).live().await?;
    others
        .retain(|it| it.workspace() == first.entry().workspace() && it.name != first.entry().name);
    for other in others.into_iter().map(Client::new) {
        let name = &other.entry().name;
        let revoking = async {
            let mut gone = true;
            for _ in &saved {
                let grants = other.order(Order::List).await?.grants;
                if let Some(GrantStatus { id, .. }) = grants.iter().find(|it| is_meant(it)) {
                    let theirs =
                        other.order(Order::Revoke { grant: Some(id.clone()) }).await?.change;
                    let ended = theirs.ended_jobs.len();
                    change
                        .notes
                        .push(format!("The cell {name} lost {id} too, and {ended} of its jobs."));
                    gone &= theirs.gone;
                }
            }
            anyhow::Ok(gone)
        };
        match revoking.await {
            Ok(gone) => change.gone &= gone,
            Err(error) if Client::was_absent(&error) => {}
            Err(error) => {
                change.gone = false;
                change.notes.push(format!("The cell {name} may still have it: {error:#}"));
            }
        }
    }
    Ok(())
}

/// With no cell running, only saved grants exist.
fn forget(places: &Places, word: Option<&str>, as_json: bool) -> Result<u8> {
    let saved =
        hotcell_policy::saved_grants(places)?.into_iter().map(|it| Grant::saved(places, it));
    let mut saved: Vec<_> = saved.collect();
    if let Some(word) = word {
        let listed = as_listed(word, &saved.iter().map(Grant::status).collect::<Vec<_>>());
        saved.retain(|grant| grant.status().answers_to(&listed));
        if saved.is_empty() {
            bail!("this workspace has no running cell, and no saved grant {}", escaped(word));
        }
    }
    for grant in &saved {
        hotcell_policy::forget_grant(places, &grant.claim.access)?;
    }
    let change = Change {
        grants: saved.iter().map(Grant::status).collect(),
        gone: true,
        ..Change::default()
    };
    match as_json {
        true => output::json(&change)?,
        false => report::grants(&change, Verb::Revoked)?,
    }
    Ok(0)
}
