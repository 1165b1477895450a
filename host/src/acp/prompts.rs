//! Puts the cell's requests and proposals to the person, as permission prompts of the editor.
//!
//! Editors can be set to answer an agent's prompts by themselves. They then take the first option
//! that allows, or one that allows always, and they take it at once. So the first option leaves
//! the question open, none allows always, and an answer that comes too soon is none.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use agent_client_protocol_schema::v1::PermissionOptionKind::{AllowOnce, RejectOnce};
use agent_client_protocol_schema::v1::{
    CLIENT_METHOD_NAMES, PROTOCOL_LEVEL_METHOD_NAMES, PermissionOption, RequestPermissionOutcome,
    RequestPermissionRequest, RequestPermissionResponse, SessionUpdate, ToolCall, ToolCallContent,
    ToolCallStatus, ToolCallUpdate, ToolCallUpdateFields,
};
use hotcell_cell::grants::{RequestStatus, State};
use hotcell_session::proposals::{Command, Review, Verdict};
use hotcell_session::{AccessCommand, AnswerSource, Session, token};
use serde_json::json;
use tokio::task::JoinSet;

use super::Editor;
use super::relay::update;
use crate::rpc::Message;

/// How often the cell is asked for news.
const GLANCE: Duration = Duration::from_millis(500);
/// No person has read a prompt by then.
const TOO_SOON: Duration = Duration::from_millis(300);
/// Further questions wait until one of these is answered.
const MOST_OPEN: usize = 8;
/// So many characters fit in an editor's side panel.
const WIDTH: usize = 72;

const UNANSWERED: &str = "This has no answer yet. `hotcell requests` shows it.";

enum Question {
    Request(Box<RequestStatus>),
    Proposals(Review),
}

/// Asks each question once, in the conversation that last got a prompt. `tell` gets the notes.
pub async fn put_all(session: &Session, editor: &Editor, tell: fn(&[String])) -> Infallible {
    let (mut shown, mut open) = (HashSet::new(), JoinSet::new());
    loop {
        tokio::time::sleep(GLANCE).await;
        tell(&session.take_notes().await);
        while open.try_join_next().is_some() {}
        let Some(conversation) = editor.relay().conversation() else { continue };
        let Ok(access) = session.access(AccessCommand::List).await else { continue };
        if !access.elicit || open.len() >= MOST_OPEN {
            continue;
        }
        let pending = access.requests.into_iter().filter(|it| it.state == State::Pending);
        shown.retain(|id| pending.clone().any(|it| it.id == *id));
        let new = pending.filter(|it| shown.insert(it.id.clone())).take(MOST_OPEN - open.len());
        let mut questions: Vec<_> = new.map(|it| Question::Request(Box::new(it))).collect();
        questions.extend(review(session, Command::Offer).await.map(Question::Proposals));
        for question in questions {
            open.spawn(question.put(session.clone(), editor.clone(), conversation.clone()));
        }
    }
}

async fn review(session: &Session, command: Command) -> Option<Review> {
    session.access(AccessCommand::Proposals(command)).await.ok()?.review
}

impl Question {
    async fn put(self, session: Session, editor: Editor, conversation: String) -> Option<()> {
        // The agent cannot guess it, and so cannot change what the prompt shows.
        let call_id = format!("hotcell-{}", token().ok()?);
        let (title, text, yes) = self.words();
        let call = ToolCall::new(call_id.clone(), title.clone()).content(vec![verbatim(&text)]);
        editor.outbox.send(update(&conversation, SessionUpdate::ToolCall(call.clone()))).await;

        let options = vec![
            PermissionOption::new("later", "Go on without it", AllowOnce),
            PermissionOption::new("yes", yes, AllowOnce),
            PermissionOption::new("no", "Deny", RejectOnce),
        ];
        let params =
            json!(RequestPermissionRequest::new(conversation.clone(), call.into(), options));
        let (number, answer) = editor.relay().expect_answer();
        let method = CLIENT_METHOD_NAMES.session_request_permission.into();
        editor.outbox.send(Message::Request { id: number.into(), method, params }).await;
        let asked = Instant::now();
        let answered_elsewhere = async {
            while self.is_open(&session).await {
                tokio::time::sleep(GLANCE).await;
            }
        };
        let outcome = tokio::select! {
            answer = answer => {
                match answer.ok().and_then(|result| verdict(result, asked.elapsed())) {
                    Some(verdict) => self.obey(&session, verdict).await,
                    None => Err(UNANSWERED.to_owned()),
                }
            }
            () = answered_elsewhere => {
                let method = PROTOCOL_LEVEL_METHOD_NAMES.cancel_request;
                editor.outbox.notify(method, json!({"requestId": number})).await;
                Ok("This was answered elsewhere.".to_owned())
            }
        };

        let status =
            if outcome.is_ok() { ToolCallStatus::Completed } else { ToolCallStatus::Failed };
        // Editors fold a call that has ended, and show only its title.
        let words = outcome.unwrap_or_else(|why| why);
        let title = format!("{title}. {}", words.lines().next().unwrap_or_default());
        let content = vec![verbatim(&text), verbatim(&words)];
        let fields = ToolCallUpdateFields::new().status(status).title(title).content(content);
        let end = SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(call_id, fields));
        editor.outbox.send(update(&conversation, end)).await;
        Some(())
    }

    /// The title, the question, and what a yes does.
    fn words(&self) -> (String, String, &'static str) {
        match self {
            Self::Request(request) => {
                let title = format!("hotcell, request {}", request.id);
                (title, request.question(), "Allow it while this cell runs")
            }
            Self::Proposals(review) => {
                let title = "hotcell, a change to protected files".to_owned();
                (title, review.text.clone(), "Write what is shown to my files")
            }
        }
    }

    async fn is_open(&self, session: &Session) -> bool {
        match self {
            Self::Request(request) => {
                let is_it = |it: &RequestStatus| it.id == request.id && it.state == State::Pending;
                let access = session.access(AccessCommand::List).await;
                access.is_ok_and(|access| access.requests.iter().any(is_it))
            }
            Self::Proposals(shown) => {
                review(session, Command::Check(shown.clone())).await.is_some()
            }
        }
    }

    /// Gives a sentence on what came of it.
    async fn obey(&self, session: &Session, verdict: Verdict) -> Result<String, String> {
        let (by, is_yes) = (AnswerSource::Elicitation, matches!(verdict, Verdict::Approve));
        let (command, done) = match self {
            Self::Request(it) if is_yes => (
                AccessCommand::Approve { id: it.id.clone(), save: false, by },
                "It is allowed. The agent does not know that, so have it try again.",
            ),
            Self::Request(it) => (AccessCommand::Deny { id: it.id.clone(), by }, "It is denied."),
            Self::Proposals(review) => (
                AccessCommand::Proposals(Command::Answer(review.clone(), verdict)),
                if is_yes { "It is written." } else { "It is discarded." },
            ),
        };
        session.access(command).await.map(|_| done.to_owned()).map_err(|error| format!("{error:#}"))
    }
}

fn verdict(result: serde_json::Value, taken: Duration) -> Option<Verdict> {
    let response: RequestPermissionResponse = serde_json::from_value(result).ok()?;
    let RequestPermissionOutcome::Selected(chosen) = response.outcome else { return None };
    match &*chosen.option_id.0 {
        _ if taken < TOO_SOON => None,
        "yes" => Some(Verdict::Approve),
        "no" => Some(Verdict::Deny),
        _ => None,
    }
}

/// Editors show content as Markdown, in which a part of a name or a diff could hide. So could the
/// end of a long line, which they let the person scroll to.
fn verbatim(text: &str) -> ToolCallContent {
    let longest_run = text.split(|it| it != '`').map(str::len).max().unwrap_or_default();
    let fence = "`".repeat(3.max(longest_run + 1));
    let folded = |line: &str| {
        let characters: Vec<_> = line.chars().collect();
        Vec::from_iter(characters.chunks(WIDTH).map(String::from_iter)).join("\n↪")
    };
    format!("{fence}\n{}\n{fence}", Vec::from_iter(text.lines().map(folded)).join("\n")).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_that_comes_too_soon_is_none() {
        let yes = json!({"outcome": {"outcome": "selected", "optionId": "yes"}});
        assert!(verdict(yes.clone(), TOO_SOON / 2).is_none());
        assert!(matches!(verdict(yes, TOO_SOON), Some(Verdict::Approve)));
    }

    #[test]
    fn the_end_of_a_long_line_stays_in_sight() {
        let shown = json!(verbatim(&format!("a{}; b", " ".repeat(WIDTH - 1))));
        assert!(shown["content"]["text"].as_str().unwrap().ends_with(" \n↪; b\n```"), "{shown}");
    }
}
