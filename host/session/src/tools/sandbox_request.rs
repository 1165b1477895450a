use std::time::Duration;

use anyhow::{Context, Result, bail};
use hotcell_cell::enforcement_json;
use hotcell_cell::grants::{RequestStatus, State, Want};
use hotcell_text::{escaped, escaped_path};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::call::Call;
use super::definition::Tool;
use super::{Effect, Outcome, proposal_wait};
use crate::proposals;

/// The name of the tool that asks a person for access. A front end may put its requests in a dialog.
pub const SANDBOX_REQUEST: &str = "sandbox_request";
const DEFAULT_WAIT_MS: u64 = 30_000;
/// A day.
const LONGEST_WAIT_MS: u64 = 86_400_000;
const PROGRESS_EVERY: Duration = Duration::from_secs(5);

#[derive(Deserialize, JsonSchema)]
pub struct SandboxRequest {
    action: Action,
    /// Host file or folder, or a private file
    path: Option<String>,
    mode: Option<Mode>,
    /// host[:port]
    network: Option<String>,
    /// Port to show the host
    publish: Option<u64>,
    /// sign, fetch, push:BRANCH, force:BRANCH
    git: Option<String>,
    /// METHOD PATH at HOST, or with SECRET
    http: Option<String>,
    /// gpu, or /dev/NAME
    device: Option<String>,
    reason: Option<String>,
    id: Option<String>,
    wait_ms: Option<u64>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Action {
    Status,
    Request,
    Wait,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Ro,
    Rw,
}

impl Tool for SandboxRequest {
    const NAME: &str = SANDBOX_REQUEST;
    const DESCRIPTION: &str = "Ask a person for one path, network destination, published port, \
        device or use of their git credentials. Show them the command in the result, then wait for its id. status: what is allowed.";
    const EFFECT: Effect = Effect::Replaces;

    async fn run(self, call: &Call) -> Result<Outcome> {
        let grants = call.cell.grants();
        let (id, wait_ms) = match self.action {
            Action::Status => return Ok(status(call)),
            Action::Wait => {
                (self.id.context("`id` is missing")?, self.wait_ms.unwrap_or(DEFAULT_WAIT_MS))
            }
            Action::Request => {
                let asked =
                    grants.ask(&call.cell, self.want(call)?, self.reason.unwrap_or_default());
                (asked?.id, self.wait_ms.unwrap_or(0))
            }
        };
        let patience = Duration::from_millis(wait_ms.min(LONGEST_WAIT_MS));
        let reminding = async {
            while let Some(progress) = &call.progress {
                let _ = progress.try_send(format!("waiting for a person: hotcell approve {id}"));
                sleep(PROGRESS_EVERY).await;
            }
            std::future::pending().await
        };
        if proposals::is_id(&id) {
            tokio::select! {
                biased;
                () = proposal_wait::wait(call, &id, patience) => {}
                () = reminding => {}
            }
            return Ok(proposal_wait::report(&id, proposal_wait::state(call, &id)?));
        }
        tokio::select! {
            biased;
            _ = timeout(patience, grants.answer(&id)) => {}
            () = reminding => {}
        }
        let request = grants.request(&id)?;
        Ok(report(&request, grants.url(&request.subject)))
    }
}

impl SandboxRequest {
    fn want(&self, call: &Call) -> Result<Want> {
        let port = |port: u64| port.try_into().ok().context("`publish` is a port from 1 to 65535");
        let path = self.path.as_deref().filter(|path| !path.is_empty());
        let named = [
            path.map(|path| self.want_path(call, path)),
            self.network.clone().map(Want::Network).map(Ok),
            self.publish.map(|number| port(number).map(Want::Publish)),
            self.git.clone().map(Want::Git).map(Ok),
            self.http.clone().map(Want::Http).map(Ok),
            self.device.clone().map(Want::Device).map(Ok),
        ];
        let mut named = named.into_iter().flatten();
        match (named.next(), named.next()) {
            (Some(want), None) => want,
            _ => bail!(
                "a request has exactly one of `path`, `network`, `publish`, `git`, `http` and \
                 `device`"
            ),
        }
    }

    fn want_path(&self, call: &Call, path: &str) -> Result<Want> {
        let writable = self.mode == Some(Mode::Rw);
        if writable {
            call.rights.check_may_write("files, and cannot ask to")?;
        }
        let path = call.path(path)?;
        let places = call.cell.places();
        let path = match path.strip_prefix(&places.home_as_named) {
            Ok(rest) => places.home.join(rest),
            Err(_) => path,
        };
        Ok(Want::Path { path: path.into(), writable })
    }
}

/// Where a path really leads is told only once it is granted.
fn report(request: &RequestStatus, url: Option<String>) -> Outcome {
    let RequestStatus { id, state, subject, ended_jobs, .. } = request;
    let command = format!("hotcell approve {id}");
    let message = match state {
        State::Pending => format!(
            "A person can allow it by running `{command}` on the host. Show them that command, \
             then use the action `wait`."
        ),
        State::Approved => format!("The cell has {subject}."),
        State::Denied => {
            "A person said no. Do not ask again, and do not look for a way round.".into()
        }
        State::Stale => {
            "What it asked for has changed, or was revoked. Ask again if it is still needed.".into()
        }
    };
    let mut outcome = Outcome::new(format!("request {id}: {}\n{message}", state.name()));
    outcome.set("id", id.as_str());
    outcome.set("state", state.name());
    outcome.set("message", message);
    match state {
        State::Pending => outcome.set("command", command),
        State::Approved => {
            subject.path.iter().for_each(|path| outcome.set("path", path.as_str()));
            if let Some(url) = url {
                outcome.say(&format!("url: {url}"));
                outcome.set("url", url);
            }
            if !ended_jobs.is_empty() {
                ended_jobs.iter().for_each(|job| outcome.say(&format!("the relaunch ended {job}")));
                outcome.set("ended_jobs", json!(ended_jobs));
            }
        }
        State::Denied | State::Stale => {}
    }
    outcome
}

fn status(call: &Call) -> Outcome {
    let (cell, policy) = (&call.cell, call.cell.policy());
    let all = policy.to_json();
    let own_rules = |kind: &str| -> Vec<Value> {
        let rules = ["layers", "ceiling"].map(|list| all["paths"][kind][list].as_array());
        let rules = rules.into_iter().flatten().flatten();
        rules.filter(|rule| rule["shipped"] == false).map(|rule| rule["pattern"].clone()).collect()
    };
    let texts = |places: &[hotcell_policy::Destination]| -> Vec<String> {
        places.iter().map(ToString::to_string).collect()
    };
    // Without the variables' values and the secrets' sources, which are the host's business.
    let in_force = json!({
        "digest": policy.digest(),
        "revision": cell.grants().revision(),
        "backend": all["backend"],
        "workspace": { "path": cell.places().workspace.to_string_lossy(), "mode": all["workspace"]["mode"] },
        "mount": all["mount"],
        "paths": { "private": own_rules("private"), "protected": own_rules("protected") },
        "network": {
            "allow": texts(&policy.network.allow),
            "deny": texts(&policy.network.deny),
            "publish": policy.network.publish,
            "rules": policy.rule_lists().map(|list| list.to_string()).collect::<Vec<_>>(),
        },
        "secrets": policy.secrets.iter().map(|secret| &secret.name).collect::<Vec<_>>(),
        "git": policy.git.rights.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "devices": policy.devices.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "limits": all["limits"],
    });
    let published = cell.relay().published().into_iter();
    let pending = cell.grants().requests().into_iter().filter(|it| it.state == State::Pending);
    let pending = pending
        .map(|it| json!({ "id": it.id, "reason": it.reason, "network": it.subject.network }));
    let mut outcome =
        Outcome::new(format!("the cell of {}", escaped_path(&cell.places().workspace)));
    for (name, value) in [
        ("policy", in_force),
        ("grants", json!(cell.grants().list())),
        ("published", published.map(|it| json!({ "port": it.port, "url": it.url })).collect()),
        ("pending", pending.collect()),
        ("proposals", proposal_wait::listed(call)),
        ("enforcement", enforcement_json(cell.enforcement())),
    ] {
        outcome.say(&escaped(&format!("{name}: {value}")));
        outcome.set(name, value);
    }
    outcome
}
