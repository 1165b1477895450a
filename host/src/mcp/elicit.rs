//! Puts the agent's request to the person, in a dialog of the editor.
//!
//! After an `initialize` handshake we send the client a request of our own. From the 2026-07-28
//! revision on, the call ends with the question and the client repeats it with the answer. Either
//! way the answer is a part of the message that a model cannot write: it has only the arguments.
//!
//! Clients also answer with no person there: they accept with the form's defaults, or decline. So
//! the form has no default, and only a value in its field counts as an answer.

use std::collections::{HashSet, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use hotcell_cell::grants::{RequestStatus, State};
use hotcell_session::{AccessCommand, AnswerSource, Session, token};
use rmcp::model::{
    ClientResult, ElicitRequest, ElicitRequestParams, ElicitResult, ElicitationAction,
    InputRequest, InputRequiredResult, InputResponses, ServerRequest,
};
use rmcp::service::{PeerRequestOptions, RequestContext};
use rmcp::{Peer, RoleServer};
use serde_json::json;
use tokio::task::JoinHandle;

/// Questions that a client has not come back with. Their requests stay pending.
const MOST_OPEN: usize = 64;
const KEY: &str = "access";
/// How often an open dialog is checked for an answer that came another way.
pub const GLANCE: std::time::Duration = std::time::Duration::from_millis(500);
const UNANSWERED: &str = "The editor's dialog brought no answer, which is neither a yes nor a \
    no. It is not shown again for this request, so ask the person to run the command.";

#[derive(Default)]
pub struct Dialogs(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    /// A person who closed a dialog is not shown it again.
    shown: HashSet<String>,
    open: VecDeque<Open>,
}

/// A question that went out as a call's result.
pub struct Open {
    state: String,
    pub id: String,
    /// Of the call that made the request.
    pub notes: Vec<String>,
}

pub fn is_offered(context: &RequestContext<RoleServer>) -> bool {
    let offer = context.client_capabilities().and_then(|offers| offers.elicitation);
    offer.is_some_and(|offer| offer.supports_form())
}

impl Dialogs {
    /// The request `id`, if the person is to be asked about it now.
    pub async fn due(&self, session: &Session, id: &str) -> Option<RequestStatus> {
        let access =
            session.access(AccessCommand::List).await.ok().filter(|access| access.elicit)?;
        let mut pending = access.requests.into_iter().filter(|it| it.state == State::Pending);
        let mut kept = self.kept();
        let ids: HashSet<_> = pending.clone().map(|request| request.id).collect();
        kept.shown.retain(|shown| ids.contains(shown));
        pending.find(|request| request.id == id).filter(|_| kept.shown.insert(id.to_owned()))
    }

    pub fn put_as_result(
        &self,
        request: &RequestStatus,
        notes: Vec<String>,
    ) -> Result<InputRequiredResult> {
        let questions = [(KEY.to_owned(), InputRequest::Elicitation(form(request)?))];
        let (state, mut kept) = (token()?, self.kept());
        if kept.open.len() == MOST_OPEN {
            kept.open.pop_front();
        }
        kept.open.push_back(Open { state: state.clone(), id: request.id.clone(), notes });
        Ok(InputRequiredResult::new(Some(questions.into()), Some(state)))
    }

    /// Each question is taken back once, and only with the state that went out with it.
    pub fn take_back(&self, state: &str) -> Option<Open> {
        let open = &mut self.kept().open;
        open.remove(open.iter().position(|open| open.state == state)?)
    }

    fn kept(&self) -> MutexGuard<'_, Kept> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The dialog outlasts the call, since a person may take longer than a client waits for a tool.
/// The task ends with a note for the agent, if there is one.
pub fn put_as_request(
    session: Session,
    peer: Peer<RoleServer>,
    request: RequestStatus,
) -> JoinHandle<Option<String>> {
    tokio::spawn(async move {
        let answered_elsewhere = async {
            let is_pending = |it: &RequestStatus| it.id == request.id && it.state == State::Pending;
            while session
                .access(AccessCommand::List)
                .await
                .is_ok_and(|it| it.requests.iter().any(is_pending))
            {
                tokio::time::sleep(GLANCE).await;
            }
        };
        match ask(&peer, form(&request).ok()?, answered_elsewhere).await? {
            Some(answer) => obey(&session, request.id, answer).await,
            None => Some(UNANSWERED.into()),
        }
    })
}

/// Opens a dialog, and gives the client's reply if that is well formed. It gives nothing at all if
/// the dialog could not be sent, or was withdrawn because `answered_elsewhere` ended first.
pub async fn ask(
    peer: &Peer<RoleServer>,
    form: ElicitRequest,
    answered_elsewhere: impl Future<Output = ()>,
) -> Option<Option<ElicitResult>> {
    let question = ServerRequest::ElicitRequest(form);
    let mut asked =
        peer.send_cancellable_request(question, PeerRequestOptions::no_options()).await.ok()?;
    tokio::select! {
        answer = &mut asked.rx => Some(match answer {
            Ok(Ok(ClientResult::ElicitResult(answer))) => Some(answer),
            _ => None,
        }),
        () = answered_elsewhere => {
            let _ = asked.cancel(Some("it is no longer pending".into())).await;
            None
        }
    }
}

/// What the person said, if the reply holds an answer.
pub fn ticked(answer: &ElicitResult) -> Option<bool> {
    let value = answer.content.as_ref()?.get("approve")?.as_bool();
    value.filter(|_| matches!(answer.action, ElicitationAction::Accept))
}

/// Returns a note for the agent, if there is one.
pub async fn obey_responses(
    session: &Session,
    id: String,
    given: Option<InputResponses>,
) -> Option<String> {
    let answer = given.and_then(|mut given| serde_json::from_value(given.remove(KEY)?).ok());
    match answer {
        Some(answer) => obey(session, id, answer).await,
        None => Some(UNANSWERED.into()),
    }
}

async fn obey(session: &Session, id: String, answer: ElicitResult) -> Option<String> {
    let by = AnswerSource::Elicitation;
    let command = match ticked(&answer) {
        Some(true) => AccessCommand::Approve { id, save: false, by },
        Some(false) => AccessCommand::Deny { id, by },
        None => return Some(UNANSWERED.into()),
    };
    session.access(command).await.err().map(|error| format!("{error:#}"))
}

fn form(request: &RequestStatus) -> Result<ElicitRequest> {
    yes_or_no(
        format!("hotcell, request {}\n{}", request.id, request.question()),
        "Allow it while this cell runs",
        "Yes allows it, and no refuses it. If you close this, the request stays open.",
    )
}

/// The form has a field, because some clients accept a form without one unseen.
pub fn yes_or_no(message: String, title: &str, description: &str) -> Result<ElicitRequest> {
    let approve = json!({ "type": "boolean", "title": title, "description": description });
    let schema =
        json!({ "type": "object", "properties": { "approve": approve }, "required": ["approve"] });
    Ok(ElicitRequest::new(ElicitRequestParams::FormElicitationParams {
        meta: None,
        message,
        requested_schema: serde_json::from_value(schema)?,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_question_comes_back_once_and_the_oldest_gives_way() {
        let request = json!({
            "id": "r1", "state": "pending", "publish": 1, "reason": "", "explicit": true,
            "age_ms": 0, "ended_jobs": [],
        });
        let (request, dialogs) = (serde_json::from_value(request).unwrap(), Dialogs::default());
        let put = |_| dialogs.put_as_result(&request, Vec::new()).unwrap().request_state.unwrap();
        let states: Vec<_> = (0..=MOST_OPEN).map(put).collect();
        assert!(dialogs.take_back(&states[0]).is_none());
        assert!(dialogs.take_back(&states[1]).is_some());
        assert!(dialogs.take_back(&states[1]).is_none());
    }
}
