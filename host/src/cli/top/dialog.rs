//! Answering requests in `top`.
//!
//! The list changes under a person's hands, so a key never answers "the first". One key opens a
//! request, which then stays on the screen by its id, and a second key answers it.

use hotcell_cell::grants::RequestStatus;
use hotcell_session::control::{Client, Entry};
use hotcell_session::{AccessCommand, AnswerSource};
use hotcell_text::escaped;
use tokio::task::JoinSet;

#[derive(Default)]
pub struct Dialog {
    pub open: Option<Open>,
    /// What came of the last answer, safe to show.
    pub outcome: Option<String>,
    answers: JoinSet<String>,
}

pub struct Open {
    pub cell: Entry,
    pub request: RequestStatus,
    /// All of it was on the screen when that was last drawn.
    pub is_seen: std::cell::Cell<bool>,
}

impl Dialog {
    /// Opens the request that follows the open one in `pending`, or else the first.
    pub fn open_next(&mut self, pending: Vec<(Entry, RequestStatus)>) {
        let open = self.open.take().map(|open| open.request.id);
        let next = pending.iter().position(|(_, it)| Some(&it.id) == open.as_ref());
        let next = next.map_or(0, |at| (at + 1) % pending.len());
        let next = pending.into_iter().nth(next);
        self.open = next.map(|(cell, request)| Open { cell, request, is_seen: false.into() });
        self.outcome = None;
    }

    /// `y` approves, `s` saves as well, and `n` denies.
    pub fn answer(&mut self, key: u8) {
        let Some(Open { cell, request, .. }) = self.open.take_if(|open| open.is_seen.get()) else {
            return;
        };
        let (id, by) = (request.id.clone(), AnswerSource::Top);
        let (command, done) = match key {
            b'n' => (AccessCommand::Deny { id, by }, "Denied"),
            _ => (AccessCommand::Approve { id, save: key == b's', by }, "Approved"),
        };
        self.answers.spawn(async move {
            match Client::new(cell).access(command).await.map(|it| it.change.ended_jobs.len()) {
                Ok(0) => format!("{done} {}", request.id),
                Ok(jobs) => format!("{done} {}. Jobs that the relaunch ended: {jobs}", request.id),
                Err(error) => escaped(&format!("{error:#}").replace('\n', ". ")),
            }
        });
    }

    /// Waits until a cell has acted on an answer.
    pub async fn hear(&mut self) {
        match self.answers.join_next().await {
            Some(outcome) => self.outcome = outcome.ok(),
            None => std::future::pending().await,
        }
    }
}
