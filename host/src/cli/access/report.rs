//! How a change of access is told.

use anyhow::Result;
use hotcell_session::Change;
use hotcell_session::control::Client;
use hotcell_text::escaped;
use serde_json::{Value, json};

use crate::cli::output;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Granted,
    Revoked,
    Reloaded,
}

/// As JSON if there is an object to add its fields to. The status is 1 if the cell did not start
/// again, or if what was taken back is not confirmed gone.
pub fn change(client: &Client, change: &Change, verb: Verb, as_json: Option<Value>) -> Result<u8> {
    let cell = &client.entry().name;
    if let Some(Value::Object(mut fields)) = as_json {
        fields.insert("cell".into(), json!(cell));
        fields.extend(json!(change).as_object().cloned().unwrap_or_default());
        output::json(&fields)?;
    } else {
        grants(change, verb)?;
        for line in lines(change, verb) {
            output::line(&line)?;
        }
        output::line(&format!("{cell} is at revision {}", change.revision))?;
        output::notes(&change.notes);
    }
    if let Some(error) = &change.error {
        output::error(&anyhow::anyhow!("the cell {cell} is not running now: {error}"));
    }
    Ok(u8::from(!change.gone || change.error.is_some()))
}

pub fn grants(change: &Change, verb: Verb) -> Result<()> {
    if verb == Verb::Revoked && change.grants.is_empty() {
        return output::line("there is no grant");
    }
    let verb = if verb == Verb::Revoked { "revoked" } else { "granted" };
    for grant in &change.grants {
        let saved = if grant.saved { " (saved)" } else { "" };
        output::line(&format!("{verb} {}{saved}: {}", grant.id, grant.subject))?;
        grant.url.iter().try_for_each(|url| output::line(&escaped(url)))?;
    }
    Ok(())
}

fn lines(change: &Change, verb: Verb) -> Vec<String> {
    let keys = |keys: &[String]| escaped(&keys.join(", "));
    let mut lines = Vec::new();
    if verb == Verb::Reloaded && !change.live.is_empty() {
        let how = if change.relaunched_for.is_empty() { "taken live" } else { "also changed" };
        lines.push(format!("{how}: {}", keys(&change.live)));
    }
    if !change.relaunched_for.is_empty() {
        lines.push(format!("relaunched for: {}", keys(&change.relaunched_for)));
    } else if verb == Verb::Reloaded && change.live.is_empty() {
        lines.push("the policy is unchanged".into());
    }
    lines.extend(change.ended_jobs.iter().map(|job| format!("ended {job}")));
    if change.connections_cut > 0 {
        lines.push(format!("connections cut: {}", change.connections_cut));
    }
    if !change.gone {
        lines.push("not confirmed gone, so this cell gets no new grant".into());
    } else if verb == Verb::Revoked && !change.grants.is_empty() {
        lines.push("all that could hold it is gone".into());
    }
    let residual = change.residual.iter();
    lines.extend(residual.map(|it| {
        format!("residual: process {} ({}) of job {}", it.pid, escaped(&it.name), it.job)
    }));
    lines
}
