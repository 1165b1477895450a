//! The tool through which Claude Code writes its plan.
//!
//! No rule of Claude Code's lets its own `Write` reach the plan file alone, and in plan mode it asks
//! about each tool that is not marked as read-only. This tool takes no path: it has the one file
//! that Claude Code itself has named for the session.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hotcell_editors::claude::{Origin, plan_file};
use hotcell_places::{Places, resolved, write_private_file};
use hotcell_session::Session;
use hotcell_session::tools::Outcome;
use hotcell_text::escaped_path;
use rmcp::model::{JsonObject, MetaObject, Tool, ToolAnnotations};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

pub const PLAN: &str = "plan";
const LARGEST: u64 = 1 << 20;
/// Claude Code writes its transcript a little after the fact.
const TRIES: usize = 20;
const PAUSE: Duration = Duration::from_millis(100);
const IN_THE_REPLY: &str = "Give the plan in your reply instead.";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    content: Option<String>,
    /// Every tool takes it.
    #[serde(rename = "scope")]
    _scope: Option<Value>,
}

pub fn describe() -> Tool {
    let object = |value: Value| serde_json::from_value::<JsonObject>(value).unwrap_or_default();
    let content =
        json!({ "type": "string", "description": "The whole plan. Leave out to read it" });
    let schema = object(json!({ "type": "object", "properties": { "content": content } }));
    let description = "Write or read the plan file of plan mode. Use it wherever you are told to \
        use Write, Edit or Read on that file.";
    Tool::new(PLAN, description, schema)
        .with_annotations(ToolAnnotations::new().read_only(true).open_world(false))
        .with_meta(MetaObject(object(json!({ "anthropic/alwaysLoad": true }))))
}

pub async fn call(
    places: &Places,
    session: &Session,
    origin: Option<Origin>,
    arguments: Value,
) -> Result<Outcome> {
    let Arguments { content, .. } =
        serde_json::from_value(arguments).context("bad arguments for plan")?;
    let mut file = find(origin).await?;
    // The user's folder of settings is often a link into a repository of dotfiles.
    if !file.starts_with(&places.workspace) {
        file = resolved(&file.with_file_name("")).join(file.file_name().unwrap_or_default());
    }
    let shown = escaped_path(&file);
    // With `plansDirectory`, a cell can change the way to the file, so the host must not follow it.
    if file.starts_with(&places.workspace) {
        let (tool, arguments) = match content {
            Some(content) => ("write_file", json!({ "path": file, "content": content })),
            None => ("read_file", json!({ "path": file })),
        };
        return Ok(session.call(tool, arguments, &CancellationToken::new(), None).await);
    }
    let mut outcome = match content {
        Some(content) => {
            ensure!(content.len() as u64 <= LARGEST, "a plan holds at most 1 MiB\nShorten it.");
            write_private_file(&file, content.as_bytes())?;
            Outcome::new(format!("wrote {} bytes to {shown}", content.len()))
        }
        None => {
            let bytes = hotcell_fs::read(&file, LARGEST);
            let bytes = bytes.with_context(|| format!("cannot read {shown}"))?;
            let mut outcome = Outcome::new(String::from_utf8_lossy(&bytes));
            outcome.set("content", outcome.text.clone());
            outcome
        }
    };
    outcome.set("path", file.to_string_lossy());
    Ok(outcome)
}

async fn find(origin: Option<Origin>) -> Result<PathBuf> {
    let Some(Origin { transcript_path: Some(transcript), agent_id, .. }) = origin else {
        bail!(
            "Claude Code did not say which session this is\n{IN_THE_REPLY} A person can mend this \
             with `hotcell init --editor claude`, whose hook did not run."
        );
    };
    ensure!(agent_id.is_none(), "the plan file is the main agent's\n{IN_THE_REPLY}");
    for _ in 0..TRIES {
        let transcript = transcript.clone();
        if let Some(file) = tokio::task::spawn_blocking(move || plan_file(&transcript)).await? {
            return Ok(file);
        }
        tokio::time::sleep(PAUSE).await;
    }
    bail!("this session has no plan file: it is not in plan mode, or is not saved\n{IN_THE_REPLY}")
}

/// The cell has a home folder of its own, where Claude Code would never find the plan.
pub fn check_path_is_another(
    places: &Places,
    origin: Option<&Origin>,
    arguments: &Value,
) -> Result<()> {
    let Some(path) = arguments["path"].as_str().map(Path::new) else { return Ok(()) };
    let may_be_it = path.parent().is_some_and(|folder| folder.ends_with("plans"));
    let transcript = origin.and_then(|it| it.transcript_path.as_deref()).filter(|_| may_be_it);
    let path = path.strip_prefix("~").map_or(path.to_owned(), |it| places.home_as_named.join(it));
    ensure!(
        path.starts_with(&places.workspace) || transcript.and_then(plan_file) != Some(path),
        "the plan file is outside the sandbox\nWrite and read it with the tool `{PLAN}`."
    );
    Ok(())
}
