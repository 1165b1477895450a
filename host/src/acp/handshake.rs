//! Rewrites `initialize` in both directions. Each side hears only of the capabilities that this
//! version of the protocol's crate knows, less those that reach the host.

use agent_client_protocol_schema::ProtocolVersion;
use agent_client_protocol_schema::v1::{AuthMethod, InitializeRequest, InitializeResponse};
use serde_json::{Value, json};

use crate::rpc::{Failure, INTERNAL_ERROR, INVALID_PARAMS};

/// Says that the editor can show a command's output, which the agent sends itself.
const SHOWS_OUTPUT: &str = "terminal_output";

/// An editor of a newer version is answered with ours, and then decides whether it goes on.
pub fn for_agent(params: Value) -> Result<Value, Failure> {
    let mut request: InitializeRequest = serde_json::from_value(params)
        .map_err(|why| Failure::new(INVALID_PARAMS, format!("cannot read `initialize`: {why}")))?;
    (request.protocol_version, request.meta) = (ProtocolVersion::V1, None);
    let offered = &mut request.client_capabilities;
    (offered.fs, offered.terminal, offered.auth) = Default::default();
    offered.elicitation.iter_mut().for_each(|it| it.url = None);
    offered.meta.iter_mut().for_each(|it| it.retain(|name, _| name == SHOWS_OUTPUT));
    Ok(json!(request))
}

pub fn for_editor(result: Value) -> Result<Value, Failure> {
    let unfit = |why: String| Failure::new(INTERNAL_ERROR, format!("the agent {why}"));
    let mut response: InitializeResponse = serde_json::from_value(result)
        .map_err(|why| unfit(format!("has answered `initialize` wrongly: {why}")))?;
    if response.protocol_version != ProtocolVersion::V1 {
        let version = json!(response.protocol_version);
        return Err(unfit(format!("speaks version {version} of ACP, and hotcell speaks 1")));
    }
    // An editor logs in by running a command that the method or its `_meta` names.
    response.auth_methods.retain_mut(|method| match method {
        AuthMethod::Agent(method) => {
            method.meta.take().is_none_or(|it| !it.contains_key("terminal-auth"))
        }
        _ => false,
    });
    let offered = &mut response.agent_capabilities;
    (response.meta, offered.meta, offered.mcp_capabilities) = Default::default();
    Ok(json!(response))
}
