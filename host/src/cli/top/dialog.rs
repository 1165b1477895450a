//! Answering requests and proposals in `top`.
//!
//! The list changes under a person's hands, so a key never answers "the first". One key opens an
//! item, which then stays on the screen by its id, and a second key answers it.

use hotcell_cell::grants::RequestStatus;
use hotcell_guard::proposals::Proposal;
use hotcell_places::Places;
use hotcell_session::control::{Client, Entry};
use hotcell_session::proposals::{self, Diff, Verdict};
use hotcell_session::{AccessCommand, AccessState, AnswerSource};
use hotcell_store::LineKind;
use hotcell_text::{escaped, escaped_path};
use tokio::task::JoinSet;

use crate::cli::pager::Pager;

#[derive(Default)]
pub struct Dialog {
    pub open: Option<Open>,
    /// What came of the last answer, safe to show.
    pub outcome: Option<String>,
    answers: JoinSet<String>,
}

/// Something that waits for an answer.
pub enum Item {
    Request(Entry, RequestStatus),
    Proposal(Places, Proposal),
}

pub struct Open {
    pub item: Item,
    pub pager: Pager,
}

impl Item {
    fn id(&self) -> &str {
        match self {
            Self::Request(_, request) => &request.id,
            Self::Proposal(_, proposal) => proposal.id(),
        }
    }

    /// What it is about, on one line that is safe to show.
    pub fn in_short(&self) -> String {
        match self {
            Self::Request(cell, request) => format!("{}: {}", cell.name, request.subject),
            Self::Proposal(places, it) => format!("Proposal: {}", proposals::subject(places, it)),
        }
    }

    fn lines(&self) -> Vec<(LineKind, String)> {
        let (place, question) = match self {
            Self::Request(cell, request) => {
                (format!("{} ({})", cell.name, escaped_path(cell.workspace())), request.question())
            }
            Self::Proposal(places, proposal) => {
                (escaped_path(&places.workspace), proposals::question(places, proposal) + "\n\n")
            }
        };
        let words = format!("{} in {place}\n\n{question}", self.id());
        let mut lines: Vec<_> = words.lines().map(|it| (LineKind::Kept, it.to_owned())).collect();
        if let Self::Proposal(places, proposal) = self {
            match Diff::of(places, proposal) {
                Ok(diff) => lines.extend(diff.safe_lines()),
                Err(error) => lines.push((LineKind::Heading, on_one_line(&error))),
            }
        }
        lines
    }
}

impl Dialog {
    /// Opens the item that follows the open one in `pending`, or else the first.
    pub fn open_next(&mut self, pending: impl Iterator<Item = Item>) {
        let (open, pending) = (self.open.take(), Vec::from_iter(pending));
        let next = open.and_then(|open| pending.iter().position(|it| it.id() == open.item.id()));
        let next = next.map_or(0, |at| (at + 1) % pending.len());
        let next = pending.into_iter().nth(next);
        self.open = next.map(|item| Open { pager: Pager::new(item.lines()), item });
        self.outcome = None;
    }

    /// `y` approves, `s` saves a request's grant as well, and `n` denies.
    pub fn answer(&mut self, key: u8) {
        let takes_key = |open: &mut Open| match (&open.item, key) {
            (Item::Request(..), _) => open.pager.fits(),
            (Item::Proposal(..), b'y') => open.pager.was_read(),
            (Item::Proposal(..), _) => key == b'n' && open.pager.was_drawn(),
        };
        let Some(Open { item, .. }) = self.open.take_if(takes_key) else { return };
        let (id, by) = (item.id().to_owned(), AnswerSource::Top);
        let mut done = format!("{} {id}", if key == b'n' { "Denied" } else { "Approved" });
        self.answers.spawn(async move {
            let ended_jobs = match item {
                Item::Request(cell, _) => {
                    let command = match key {
                        b'n' => AccessCommand::Deny { id, by },
                        _ => AccessCommand::Approve { id, save: key == b's', by },
                    };
                    Client::new(cell).give(command).await.map(|AccessState { change, .. }| {
                        // A download's approval has hosts that its question could not name.
                        let hosts =
                            change.grants.iter().filter_map(|it| it.subject.network.as_deref());
                        if change.grants.len() > 1 {
                            done += &format!(": {}", escaped(&Vec::from_iter(hosts).join(", ")));
                        }
                        change.ended_jobs.len()
                    })
                }
                Item::Proposal(places, proposal) => {
                    let verdict = if key == b'n' { Verdict::Deny } else { Verdict::Approve };
                    let outcomes = proposals::answer(&places, &[proposal], verdict, by).await;
                    outcomes.into_iter().collect::<anyhow::Result<()>>().map(|()| 0)
                }
            };
            match ended_jobs {
                Ok(0) => done,
                Ok(jobs) => format!("{done}. Jobs that the relaunch ended: {jobs}"),
                Err(error) => on_one_line(&error),
            }
        });
    }

    /// Waits until an answer has been acted on.
    pub async fn hear(&mut self) {
        match self.answers.join_next().await {
            Some(outcome) => self.outcome = outcome.ok(),
            None => std::future::pending().await,
        }
    }
}

fn on_one_line(error: &anyhow::Error) -> String {
    escaped(&format!("{error:#}").replace('\n', ". "))
}
