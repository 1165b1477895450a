//! How `requests`, `approve` and `deny` find and show proposals.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use hotcell_guard::proposals::{Proposal, Proposals};
use hotcell_places::Places;
use hotcell_session::proposals::{self, Diff};
use hotcell_text::{escaped, escaped_path};
use jiff::Timestamp;
use serde_json::Value;

use crate::cli::figures::span;
use crate::cli::output;
use crate::cli::paint::Screen;

/// Of a diff that is cut short.
const MOST_LINES: usize = 40;
const WIDEST_LINE: usize = 200;

/// A proposal, with the places of its workspace.
#[derive(Clone)]
pub struct Found<'a> {
    pub places: &'a Places,
    pub proposal: Proposal,
}

/// Every proposal of these workspaces. What cannot be read gets a note.
pub fn all(workspaces: &[Places]) -> Result<Vec<Found<'_>>> {
    let mut found = Vec::new();
    for places in workspaces {
        let (proposals, errors) = Proposals::of(places).all()?;
        errors.iter().for_each(|error| output::note(&format!("{error:#}")));
        found.extend(proposals.into_iter().map(|proposal| Found { places, proposal }));
    }
    Ok(found)
}

/// The proposals with these ids, each once. An id that none has is an error.
pub fn named<'a>(workspaces: &'a [Places], ids: &[&String]) -> Result<Vec<Found<'a>>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let all = all(workspaces)?;
    let by_id: HashMap<_, _> = all.iter().map(|it| (it.proposal.id(), it)).collect();
    let mut seen = HashSet::new();
    let find = |id: &&String| {
        by_id.get(id.as_str()).map(|&found| found.clone()).with_context(|| {
            format!(
                "there is no proposal {}\n\
                 It was answered, or a newer version took its place, or it needs --workspace. \
                 `hotcell requests` lists those that wait.",
                escaped(id)
            )
        })
    };
    ids.iter().filter(|id| seen.insert(**id)).map(find).collect()
}

impl Found<'_> {
    pub fn subject(&self) -> String {
        proposals::subject(self.places, &self.proposal)
    }

    /// Its id, state, age and workspace.
    pub fn heading(&self) -> String {
        let now = u64::try_from(Timestamp::now().as_second()).unwrap_or_default();
        let age = span(now.saturating_sub(self.proposal.time()) * 1000);
        let state = if self.proposal.is_stale() { "stale" } else { "proposed" };
        let (id, workspace) = (self.proposal.id(), escaped_path(&self.places.workspace));
        format!("{id}  {state}, {age} old, in {workspace}")
    }

    /// The heading, the question and the diff, which is indented so that it cannot pass for them.
    pub fn text(&self, screen: &Screen, is_whole: bool) -> Result<String> {
        let question = proposals::question(self.places, &self.proposal).replace('\n', "\n  ");
        let mut text = format!("{}\n  {question}\n", self.heading());
        let diff = Diff::of(self.places, &self.proposal)?;
        let (lines, width) =
            if is_whole { (usize::MAX, usize::MAX) } else { (MOST_LINES, WIDEST_LINE) };
        let mut is_cut = diff.lines.len() > lines;
        for (kind, mut line) in diff.safe_lines().take(lines) {
            if let Some((end, _)) = line.char_indices().nth(width) {
                line.replace_range(end.., "…");
                is_cut = true;
            }
            text += &format!("    {}\n", screen.paint(kind, &line));
        }
        if is_cut {
            let (id, all) = (self.proposal.id(), diff.lines.len());
            text += &format!("  This is cut. `hotcell requests {id}` shows all {all} lines.\n");
        }
        Ok(text)
    }

    /// `diff` is null if the proposal's content cannot be read.
    pub fn to_json(&self) -> Value {
        let mut fields = proposals::to_json(self.places, &self.proposal);
        let diff = Diff::of(self.places, &self.proposal).inspect_err(output::error).ok();
        let lines = diff.map(|diff| diff.lines.into_iter().map(|(_, line)| line + "\n"));
        fields["diff"] = lines.map(String::from_iter).into();
        fields["workspace"] = self.places.workspace.to_string_lossy().into();
        fields
    }
}
