//! Puts new proposals to the person in a dialog of the editor, under the rules of [`elicit`].
//!
//! No call waits for that. After a handshake, one task opens the dialogs, one at a time. From the
//! 2026-07-28 revision on a question can only take the place of a result, and a command's result
//! must not be held back. So there the dialog opens when the agent waits for the proposal.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::Result;
use hotcell_session::proposals::{Command, Review, Verdict};
use hotcell_session::{AccessCommand, Session, token};
use rmcp::model::{ElicitRequest, ElicitResult, InputRequest, InputRequiredResult, InputResponses};
use rmcp::{Peer, RoleServer};
use tokio::sync::Notify;

use super::elicit;

/// Reviews that the agent has not waited for, or the client has not come back with.
const MOST_KEPT: usize = 64;
const KEY: &str = "proposals";
const UNANSWERED: &str = "The editor's dialog about the proposed change brought no answer, which \
    is neither a yes nor a no. It is not shown again, so ask the person to run `hotcell requests`.";

pub struct Reviews {
    session: Session,
    /// Wakes the task that opens dialogs.
    call_ended: OnceLock<Arc<Notify>>,
    /// The latest remark for the agent that no result has told.
    remark: Arc<Mutex<Option<String>>>,
    /// Each with the state that went out with its question, once that was put.
    kept: Mutex<VecDeque<(Review, Option<String>)>>,
}

impl Reviews {
    pub fn new(session: Session) -> Self {
        Self {
            session,
            call_ended: OnceLock::new(),
            remark: Arc::default(),
            kept: Mutex::default(),
        }
    }

    pub fn take_remark(&self) -> Option<String> {
        locked(&self.remark).take()
    }

    /// Asks about any new proposals, as soon as no dialog of ours is open.
    pub fn put_as_request(&self, peer: &Peer<RoleServer>) {
        let start = || {
            let (session, peer) = (self.session.clone(), peer.clone());
            let (call_ended, remark) = (Arc::new(Notify::new()), Arc::clone(&self.remark));
            let woken = Arc::clone(&call_ended);
            tokio::spawn(async move {
                loop {
                    woken.notified().await;
                    if let Some(review) = ask_cell(&session, Command::Offer).await
                        && let Some(words) = ask_person(&session, &peer, review).await
                    {
                        *locked(&remark) = Some(words);
                    }
                }
            });
            call_ended
        };
        self.call_ended.get_or_init(start).notify_one();
    }

    /// Keeps any new proposals for [`Self::put_as_result`], and gives a note that tells the agent.
    pub async fn keep_new(&self) -> Option<String> {
        let review = ask_cell(&self.session, Command::Offer).await?;
        let id = review.ids().next()?.to_owned();
        self.keep(review, None);
        Some(format!(
            "To ask the person about the proposed change in a dialog of their editor, call \
             sandbox_request with the action `wait` and the id {id}."
        ))
    }

    /// The question that shows the proposal `id`, if the person has not been asked it yet.
    pub async fn put_as_result(&self, id: &str) -> Option<InputRequiredResult> {
        let review =
            self.take(|review, state| state.is_none() && review.ids().any(|it| it == id))?;
        let review = ask_cell(&self.session, Command::Check(review)).await?;
        let questions = [(KEY.to_owned(), InputRequest::Elicitation(form(&review).ok()?))];
        let state = token().ok()?;
        self.keep(review, Some(state.clone()));
        Some(InputRequiredResult::new(Some(questions.into()), Some(state)))
    }

    /// Each question is taken back once, and only with the state that went out with it.
    pub async fn obey_responses(&self, state: &str, given: Option<InputResponses>) {
        let Some(review) = self.take(|_, sent| sent == Some(state)) else { return };
        let answer = given.and_then(|mut given| serde_json::from_value(given.remove(KEY)?).ok());
        let remark = obey(&self.session, review, answer).await;
        *locked(&self.remark) = remark;
    }

    fn keep(&self, review: Review, state: Option<String>) {
        let mut kept = locked(&self.kept);
        if kept.len() == MOST_KEPT {
            kept.pop_front();
        }
        kept.push_back((review, state));
    }

    fn take(&self, wanted: impl Fn(&Review, Option<&str>) -> bool) -> Option<Review> {
        let mut kept = locked(&self.kept);
        let at = kept.iter().position(|(review, state)| wanted(review, state.as_deref()))?;
        kept.remove(at).map(|(review, _)| review)
    }
}

async fn ask_cell(session: &Session, command: Command) -> Option<Review> {
    session.access(AccessCommand::Proposals(command)).await.ok()?.review
}

/// Returns a note for the agent, if there is one.
async fn ask_person(session: &Session, peer: &Peer<RoleServer>, review: Review) -> Option<String> {
    let answered_elsewhere = async {
        while ask_cell(session, Command::Check(review.clone())).await.is_some() {
            tokio::time::sleep(elicit::GLANCE).await;
        }
    };
    let answer = elicit::ask(peer, form(&review).ok()?, answered_elsewhere).await?;
    obey(session, review, answer).await
}

async fn obey(session: &Session, review: Review, answer: Option<ElicitResult>) -> Option<String> {
    let verdict = match answer.as_ref().and_then(elicit::ticked) {
        Some(true) => Verdict::Approve,
        Some(false) => Verdict::Deny,
        None => return Some(UNANSWERED.into()),
    };
    let answered = session.access(AccessCommand::Proposals(Command::Answer(review, verdict))).await;
    answered.err().map(|error| format!("{error:#}"))
}

fn form(review: &Review) -> Result<ElicitRequest> {
    elicit::yes_or_no(
        review.text.trim_end().to_owned(),
        "Write what is shown to your files",
        "Yes changes your files, and no discards the change. If you close this, it goes on waiting.",
    )
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
