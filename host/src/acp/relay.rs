//! Decides what each side gets of the other's messages. Only the methods that are named here pass.
//!
//! The agent's requests reach the editor under numbers of ours. So the agent can neither answer
//! nor withdraw one of hotcell's own questions, and gets no answer that is not its own.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use agent_client_protocol_schema::v1::{
    AGENT_METHOD_NAMES as AGENT, CLIENT_METHOD_NAMES as CLIENT, ContentChunk,
    PROTOCOL_LEVEL_METHOD_NAMES as EITHER, SessionNotification, SessionUpdate,
};
use hotcell_places::resolved;
use hotcell_text::escaped_path;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::handshake;
use crate::rpc::{
    Failure, INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST, Message, UNKNOWN_METHOD,
};

/// How many requests of the agent may wait for the editor.
const MOST_OPEN: usize = 256;

const NO_SERVERS: &str = "The agent has none of the editor's MCP servers, since their settings may \
    hold your keys. Add those that it needs to its own settings in the cell.";

/// A message, with the side that is to get it.
pub enum Route {
    Editor(Message),
    Agent(Message),
}

/// Who waits for the editor's response.
enum Asker {
    /// With the id that it chose.
    Agent(Value),
    Hotcell(oneshot::Sender<Value>),
}

pub struct Relay {
    /// The host's folders that the cell has, the workspace first.
    folders: Vec<PathBuf>,
    /// The ids and methods of the editor's requests that the agent has yet to answer.
    asked_of_agent: Vec<(Value, String)>,
    asked_of_editor: HashMap<u64, Asker>,
    last_number: u64,
    /// The conversation that last got a prompt.
    conversation: Option<String>,
    /// What the person is to read with the next prompt's answer.
    remarks: Vec<String>,
}

impl Relay {
    pub fn new(folders: Vec<PathBuf>) -> Self {
        let (asked_of_agent, asked_of_editor, last_number, conversation, remarks) =
            Default::default();
        Self { folders, asked_of_agent, asked_of_editor, last_number, conversation, remarks }
    }

    pub fn conversation(&self) -> Option<String> {
        self.conversation.clone()
    }

    /// Numbers a request of hotcell's own. The receiver gets its result, unless it fails.
    pub fn expect_answer(&mut self) -> (u64, oneshot::Receiver<Value>) {
        let (sender, answer) = oneshot::channel();
        (self.number(Asker::Hotcell(sender)), answer)
    }

    fn number(&mut self, asker: Asker) -> u64 {
        self.last_number += 1;
        self.asked_of_editor.insert(self.last_number, asker);
        self.last_number
    }

    pub fn take_from_editor(&mut self, message: Message) -> Vec<Route> {
        match message {
            Message::Request { id, method, params } => {
                match self.request_for_agent(&method, params) {
                    Ok(params) => {
                        let mut routes = self.remarks_for(&method, &params);
                        self.asked_of_agent.push((id.clone(), method.clone()));
                        routes.push(Route::Agent(Message::Request { id, method, params }));
                        routes
                    }
                    Err(failure) => vec![Route::Editor(Message::response(id, Err(failure)))],
                }
            }
            // Others tell the agent of the files that the person opens.
            Message::Notification { ref method, .. } => {
                let passes = method == AGENT.session_cancel || method == EITHER.cancel_request;
                Vec::from_iter(passes.then_some(Route::Agent(message)))
            }
            Message::Response { id, outcome } => {
                match (id.as_u64().and_then(|it| self.asked_of_editor.remove(&it)), outcome) {
                    (Some(Asker::Agent(id)), outcome) => {
                        return vec![Route::Agent(Message::Response { id, outcome })];
                    }
                    (Some(Asker::Hotcell(asker)), Ok(result)) => drop(asker.send(result)),
                    _ => {}
                }
                Vec::new()
            }
        }
    }

    fn request_for_agent(&mut self, method: &str, mut params: Value) -> Result<Value, Failure> {
        if method == AGENT.initialize {
            return handshake::for_agent(params);
        }
        if method == AGENT.authenticate {
            // Its `_meta` may have a key.
            return Ok(json!({"methodId": params.get("methodId")}));
        }
        if !method.starts_with("session/") && method != AGENT.logout {
            return Err(unknown(method));
        }
        if let Some(servers) = params.get_mut("mcpServers")
            && std::mem::replace(servers, json!([])).as_array().is_some_and(|it| !it.is_empty())
        {
            self.remark(NO_SERVERS.into());
        }
        // The agent would work in a folder of that name that only the cell has.
        if let Some(Value::String(cwd)) =
            params.get_mut("cwd").filter(|_| method != AGENT.session_list)
        {
            *cwd = self.in_cell(cwd).map_err(|why| Failure::new(INVALID_PARAMS, why))?;
        }
        if let Some(Value::Array(folders)) = params.get_mut("additionalDirectories") {
            for folder in std::mem::take(folders) {
                match self.in_cell(folder.as_str().unwrap_or_default()) {
                    Ok(folder) => folders.push(folder.into()),
                    Err(why) => self.remark(why),
                }
            }
        }
        Ok(params)
    }

    /// The path at which the cell has the host's `folder`, or a sentence on why it has none.
    fn in_cell(&self, folder: &str) -> Result<String, String> {
        let real = resolved(Path::new(folder));
        let is_there = self.folders.iter().any(|it| real.starts_with(it));
        real.to_str().filter(|_| is_there).map(str::to_owned).ok_or_else(|| {
            format!(
                "The agent's cell works on {}, and does not have {}. Start `hotcell agent` with \
                 --workspace, or add a [[mount]] to the policy.",
                escaped_path(&self.folders[0]),
                escaped_path(&real)
            )
        })
    }

    fn remark(&mut self, sentence: String) {
        if !self.remarks.contains(&sentence) {
            self.remarks.push(sentence);
        }
    }

    fn remarks_for(&mut self, method: &str, params: &Value) -> Vec<Route> {
        let id = params.get("sessionId").and_then(Value::as_str);
        let Some(id) = id.filter(|_| method == AGENT.session_prompt) else { return Vec::new() };
        self.conversation = Some(id.to_owned());
        let chunk = |sentence| ContentChunk::new(format!("hotcell: {sentence}\n\n").into());
        let chunks = self.remarks.drain(..).map(chunk).map(SessionUpdate::AgentMessageChunk);
        chunks.map(|it| Route::Editor(update(id, it))).collect()
    }

    pub fn take_from_agent(&mut self, message: Message) -> Option<Route> {
        Some(match message {
            Message::Request { id, method, mut params } => {
                let is_form = method == CLIENT.elicitation_create && params["mode"] == "form";
                if method != CLIENT.session_request_permission && !is_form {
                    return Some(Route::Agent(Message::response(id, Err(unknown(&method)))));
                }
                if self.asked_of_editor.len() >= MOST_OPEN {
                    let full = Failure::new(INVALID_REQUEST, format!("{MOST_OPEN} requests wait"));
                    return Some(Route::Agent(Message::response(id, Err(full))));
                }
                if !is_form && drop_locations(&mut params, "toolCall").is_none() {
                    let unfit = Failure::new(INVALID_PARAMS, "`toolCall` is no object");
                    return Some(Route::Agent(Message::response(id, Err(unfit))));
                }
                let id = self.number(Asker::Agent(id)).into();
                Route::Editor(Message::Request { id, method, params })
            }
            Message::Notification { method, mut params } if method == CLIENT.session_update => {
                drop_locations(&mut params, "update")?;
                Route::Editor(Message::Notification { method, params })
            }
            Message::Notification { method, params } if method == EITHER.cancel_request => {
                let is_it =
                    |asker: &Asker| matches!(asker, Asker::Agent(id) if *id == params["requestId"]);
                let (number, _) = self.asked_of_editor.iter().find(|(_, asker)| is_it(asker))?;
                Route::Editor(Message::Notification {
                    method,
                    params: json!({"requestId": number}),
                })
            }
            Message::Notification { .. } => return None,
            Message::Response { id, outcome } => {
                let method = self.answered(&id)?;
                Route::Editor(match outcome {
                    Ok(result) if method == AGENT.initialize => {
                        Message::response(id, handshake::for_editor(result))
                    }
                    Err(mut error) => {
                        // They are commands for the editor to run.
                        let data = error.get_mut("data").and_then(Value::as_object_mut);
                        data.and_then(|data| data.remove("authMethods"));
                        Message::Response { id, outcome: Err(error) }
                    }
                    outcome => Message::Response { id, outcome },
                })
            }
        })
    }

    /// Takes the editor's request `id` off the list, and gives its method.
    fn answered(&mut self, id: &Value) -> Option<String> {
        let at = self.asked_of_agent.iter().position(|(open, _)| open == id)?;
        Some(self.asked_of_agent.remove(at).1)
    }

    /// The error for a message that the agent will not get, if that is a request.
    pub fn give_up(&mut self, unsent: Message, why: &str) -> Option<Message> {
        let Message::Request { id, .. } = unsent else { return None };
        self.answered(&id);
        Some(Message::response(id, Err(Failure::new(INTERNAL_ERROR, why))))
    }

    /// The errors for the requests that an agent has left open at its end.
    pub fn end(&mut self, why: &str) -> Vec<Message> {
        let error = |(id, _)| Message::response(id, Err(Failure::new(INTERNAL_ERROR, why)));
        self.asked_of_agent.drain(..).map(error).collect()
    }
}

/// A notification for the conversation `id`.
pub fn update(id: &str, update: SessionUpdate) -> Message {
    let params = json!(SessionNotification::new(id.to_owned(), update));
    Message::Notification { method: CLIENT.session_update.into(), params }
}

/// An editor that follows the agent opens the host's files at a tool call's locations, and some
/// attach the open file to the next prompt.
/// It gives nothing if the call, at `name`, is no object: an editor may read a list as one.
fn drop_locations(params: &mut Value, name: &str) -> Option<()> {
    params.get_mut(name)?.as_object_mut()?.remove("locations");
    Some(())
}

fn unknown(method: &str) -> Failure {
    let method: String = method.chars().take(100).collect();
    Failure::new(UNKNOWN_METHOD, format!("{method:?} does not pass between an editor and a cell"))
}
