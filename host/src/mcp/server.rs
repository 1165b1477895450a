//! Translates between MCP's messages and a session.

use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};

use hotcell_places::Places;
use hotcell_session::Session;
use hotcell_session::tools;
use hotcell_session::tools::{Definition, Effect, Outcome, SANDBOX_REQUEST, TOOLS};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities,
    ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::claude::{self, Claude, PLAN};
use super::elicit::{self, Dialogs};
use super::pace::{self, Pace};
use super::review::Reviews;

const INSTRUCTIONS: &str = "These tools work in a sandbox that holds the project at its usual \
    path, with the user's toolchains. Use them for all commands and files, and prefer the file \
    tools to cat, grep and sed. Relative paths start at the working folder. If you were given a \
    subfolder to work in, pass it as `scope` in every call: it becomes your working folder, with \
    its own jobs and todo list. /tmp and the home folder are the sandbox's own, and secrets such \
    as .env are closed. When something is refused, its notes name the rule and how a person can \
    lift it: pass that on or ask with sandbox_request, and do not look for a way round.";

pub struct Server {
    session: Session,
    claude: Option<Claude>,
    dialogs: Dialogs,
    reviews: Reviews,
    pace: Arc<Pace>,
    max_output: u64,
    /// What the agent has yet to be told about the server's start.
    notes: Mutex<Vec<String>>,
}

impl Server {
    pub fn new(
        session: Session,
        places: Option<Places>,
        pace: Arc<Pace>,
        max_output: u64,
        notes: Vec<String>,
    ) -> Self {
        let (dialogs, notes) = (Dialogs::default(), Mutex::new(notes));
        let (reviews, claude) = (Reviews::new(session.clone()), places.map(Claude::new));
        Self { session, claude, dialogs, reviews, pace, max_output, notes }
    }

    fn claude(&self, context: &RequestContext<RoleServer>) -> Option<&Claude> {
        self.claude.as_ref().filter(|_| claude::is_the_client(context))
    }

    /// How many bytes the result of this call may hold.
    fn largest_result(&self, call: &CallToolRequestParams) -> usize {
        let asked = call.arguments.as_ref().and_then(|arguments| arguments.get("max_output"));
        let bytes = match asked {
            _ if call.name == "view_image" => None,
            None | Some(Value::Null) => Some(self.max_output),
            Some(Value::String(digits)) => digits.parse().ok(),
            Some(number) => number.as_u64(),
        };
        bytes.and_then(|bytes| bytes.try_into().ok()).unwrap_or(usize::MAX)
    }

    /// A request for access, from a client that can put it to the person.
    async fn call_asking(
        &self,
        call: CallToolRequestParams,
        context: &RequestContext<RoleServer>,
    ) -> CallToolResponse {
        let mut arguments = call.arguments.unwrap_or_default();
        let wait_ms = arguments.remove("wait_ms").filter(|it| !it.is_null());
        let wait = |id: &str, wait_ms: Option<Value>| {
            let arguments = json!({ "action": "wait", "id": id, "wait_ms": wait_ms });
            self.call(SANDBOX_REQUEST, arguments, context)
        };
        let finish = |mut outcome: Outcome, notes: Vec<String>, remark: Option<String>| {
            outcome.add_notes(notes.into_iter().chain(remark));
            respond(outcome)
        };
        let none = || Some(json!(0));
        if let Some(open) = call.request_state.and_then(|state| self.dialogs.take_back(&state)) {
            let remark =
                elicit::obey_responses(&self.session, open.id.clone(), call.input_responses).await;
            return finish(wait(&open.id, wait_ms.or_else(none)).await, open.notes, remark);
        }
        let asked = self.call(SANDBOX_REQUEST, arguments.into(), context).await;
        let field = |name| asked.fields.get(name).cloned().unwrap_or_default();
        let Some(id) =
            field("id").as_str().map(str::to_owned).filter(|_| field("state") == "pending")
        else {
            return respond(asked);
        };
        let notes = serde_json::from_value(field("notes")).unwrap_or_default();
        let Some(request) = self.dialogs.due(&self.session, &id).await else {
            return finish(wait(&id, wait_ms.or_else(none)).await, notes, None);
        };
        if asks_in_results(context) {
            return self
                .dialogs
                .put_as_result(&request, notes)
                .map_or_else(|_| respond(asked), Into::into);
        }
        let dialog = elicit::put_as_request(self.session.clone(), context.peer.clone(), request);
        tokio::select! {
            biased;
            outcome = wait(&id, wait_ms.clone()) => finish(outcome, notes, None),
            // A dialog that was closed leaves nothing to wait for, unless the agent said so.
            remark = dialog => {
                finish(wait(&id, wait_ms.or_else(none)).await, notes, remark.ok().flatten())
            }
        }
    }

    async fn call(
        &self,
        tool: &str,
        arguments: Value,
        context: &RequestContext<RoleServer>,
    ) -> Outcome {
        let moved = self.claude(context).map(|claude| {
            claude.session_for(&self.session, claude.origin(context).as_ref(), tool, &arguments)
        });
        let session = match &moved {
            Some(Ok(session)) => session,
            Some(Err(refusal)) => return Outcome::failure(refusal),
            None => &self.session,
        };
        let Some(token) = context.meta.get_progress_token() else {
            return session.call(tool, arguments, &context.ct, None).await;
        };
        let (progress, mut lines) = mpsc::channel(1);
        let mut call = pin!(session.call(tool, arguments, &context.ct, Some(progress)));
        let forward = async {
            let mut count = 0.0;
            while let Some(line) = lines.recv().await {
                count += 1.0;
                let step = ProgressNotificationParam::new(token.clone(), count).with_message(line);
                let _ = context.peer.notify_progress(step).await;
            }
        };
        // The sender goes when the call ends, so no progress follows the result.
        tokio::join!(&mut call, forward).0
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("hotcell", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let hidden = self.session.hidden_tools().await;
        let shown = TOOLS.iter().filter(|tool| !hidden.iter().any(|name| name == tool.name));
        let plan = self.claude(&context).map(|_| claude::describe_plan());
        Ok(ListToolsResult::with_all_items(shown.map(describe).chain(plan).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if let Some(claude) = self.claude(&context).filter(|_| request.name == PLAN) {
            let arguments = request.arguments.unwrap_or_default().into();
            return Ok(respond(
                claude.plan(&self.session, claude.origin(&context), arguments).await,
            ));
        }
        // MCP counts an unknown tool among the errors of the protocol.
        let tool = tools::find(&request.name)
            .map_err(|error| ErrorData::invalid_params(error.to_string(), None))?;
        let argument_bytes = request.arguments.iter().flatten().map(|(_, it)| pace::size(it)).sum();
        let action = request.arguments.as_ref().and_then(|arguments| arguments.get("action"));
        let is_kill = tool.name == "job" && action.is_some_and(|it| it == "kill");
        let admission = self.pace.admit(argument_bytes, self.largest_result(&request), is_kill);
        let Some(_permit) = context.ct.run_until_cancelled(admission).await else {
            return Err(ErrorData::internal_error("the call was cancelled", None));
        };
        let asks = tool.name == SANDBOX_REQUEST && action.is_some_and(|it| it == "request");
        if asks && elicit::is_offered(&context) {
            return Ok(self.call_asking(request, &context).await);
        }
        let waits = tool.name == SANDBOX_REQUEST && action.is_some_and(|it| it == "wait");
        let has_dialogs = elicit::is_offered(&context);
        let mut arguments = Value::from(request.arguments.unwrap_or_default());
        if waits && has_dialogs && asks_in_results(&context) {
            if let Some(state) = &request.request_state {
                self.reviews.obey_responses(state, request.input_responses).await;
                // A dialog that was closed leaves nothing to wait for, unless the agent said so.
                if arguments["wait_ms"].is_null() {
                    arguments["wait_ms"] = 0.into();
                }
            } else if let Some(id) = arguments["id"].as_str()
                && let Some(question) = self.reviews.put_as_result(id).await
            {
                return Ok(question.into());
            }
        }
        let mut outcome = self.call(tool.name, arguments, &context).await;
        if !context.ct.is_cancelled() {
            outcome.add_notes(self.notes.lock().unwrap_or_else(PoisonError::into_inner).drain(..));
            outcome.add_notes(self.reviews.take_remark());
            match has_dialogs && tool.effect != Effect::Reads {
                true if asks_in_results(&context) => {
                    outcome.add_notes(self.reviews.keep_new().await)
                }
                true => self.reviews.put_as_request(&context.peer),
                false => {}
            }
        }
        Ok(respond(outcome))
    }
}

/// Whether the client's revision of MCP has a question take the place of a call's result.
fn asks_in_results(context: &RequestContext<RoleServer>) -> bool {
    context.protocol_version().is_some_and(|version| !version.has_initialize())
}

fn respond(outcome: Outcome) -> CallToolResponse {
    let failed = outcome.error().is_some();
    let mut result = CallToolResult::success(vec![ContentBlock::text(outcome.text)]);
    result
        .content
        .extend(outcome.image.map(|image| ContentBlock::image(image.base64, image.mime_type)));
    result.structured_content = Some(outcome.fields.into());
    result.is_error = Some(failed);
    result.into()
}

fn describe(tool: &Definition) -> Tool {
    let hints = ToolAnnotations::new().read_only(tool.effect == Effect::Reads);
    let hints = match tool.effect {
        Effect::Reads | Effect::Edits => hints.open_world(false),
        Effect::Replaces => hints.open_world(false).idempotent(true),
        Effect::Runs => hints,
    };
    Tool::new(tool.name, tool.description, (tool.schema)()).with_annotations(hints)
}
