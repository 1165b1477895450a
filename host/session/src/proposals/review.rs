//! What an editor's dialog shows of new proposals.

use hotcell_cell::Cell;
use hotcell_guard::proposals::{Proposal, Proposals};
use serde::{Deserialize, Serialize};

use super::{Diff, Reference};

const MOST_SHOWN: usize = 5;
/// Of one dialog's diffs together. An editor may cut a longer message.
const MOST_BYTES: usize = 6000;
const MOST_LINES: usize = 100;
/// How many proposals are read in search of some that fit.
const MOST_TRIED: usize = 50;

/// The text of one dialog. An answer to it holds only for the proposals that it shows whole.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Review {
    /// The questions and their diffs, redacted and safe to show.
    pub text: String,
    pub(super) shown: Vec<Reference>,
}

impl Review {
    /// The ids of the proposals that it shows.
    pub fn ids(&self) -> impl Iterator<Item = &str> {
        self.shown.iter().map(|it| it.id.as_str())
    }

    /// There is none if no proposal fits.
    pub(super) fn of(cell: &Cell, new: &[Proposal]) -> Option<Self> {
        let mut review = Self { text: String::new(), shown: Vec::new() };
        for proposal in new.iter().take(MOST_TRIED) {
            let Some(longer) = section(cell, proposal).map(|it| review.text.clone() + &it) else {
                continue;
            };
            if longer.len() <= MOST_BYTES && longer.lines().count() <= MOST_LINES {
                review.text = longer;
                review.shown.push(Reference::to(proposal));
            }
            if review.shown.len() == MOST_SHOWN {
                break;
            }
        }
        if let others @ 1.. = new.len() - review.shown.len() {
            review.text += &format!(
                "Your answer does not hold for {others} more, which `hotcell requests` shows.\n"
            );
        }
        cell.secrets().redact_text(&mut review.text);
        (!review.shown.is_empty()).then_some(review)
    }
}

/// There is none for a proposal that cannot be approved, or whose change cannot be shown.
fn section(cell: &Cell, proposal: &Proposal) -> Option<String> {
    let (places, name) = (cell.places(), super::name(cell.places(), proposal));
    let mut versions = Proposals::of(places).versions(proposal).ok()?;
    let exact = Diff::between(name, &versions);
    // Before the comparison, whose signs and escapes would break up a secret.
    for version in [&mut versions.before, &mut versions.after].into_iter().flatten() {
        if let Ok(mut text) = String::from_utf8(version.bytes.clone()) {
            cell.secrets().redact_text(&mut text);
            version.bytes = text.into_bytes();
        }
    }
    let redacted = Diff::between(name, &versions);
    let kinds = |diff: &Diff| diff.lines.iter().map(|(kind, _)| *kind).collect::<Vec<_>>();
    if !exact.is_whole || kinds(&exact) != kinds(&redacted) || proposal.is_stale() {
        return None;
    }
    // Indented, so that an editor which reads Markdown shows every character.
    let lines: String = redacted.safe_lines().map(|(_, line)| format!("    {line}\n")).collect();
    let question = super::question(places, proposal);
    Some(format!("hotcell, proposal {}\n{question}\n\n{lines}\n", proposal.id()))
}
