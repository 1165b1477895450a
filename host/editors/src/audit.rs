//! What an editor's settings leave outside the cell.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use hotcell_places::Places;
use serde_json::Value;

use super::catalogue::{Client, Editor, clients};
use super::edit::Goal;
use super::executor::Environments;
use super::file::SettingsFile;
use super::server::Server;
use super::wrap::OtherServer;
use super::{NAME, launch, opencode, syntax, variables};

/// What one editor's settings leave outside the cell, or lack.
pub struct Audit {
    /// Why the editor may not start hotcell, or not obey these settings.
    pub obstacles: Vec<String>,
    /// The variables that a server which it starts would lack, as sentences.
    pub lacks: Vec<String>,
    /// The editor's shell and file tools that are not turned off.
    pub tools: BTreeSet<String>,
    /// The editor's web tools that are not turned off.
    pub web: Vec<String>,
    /// The other MCP servers that the editor uses outside a cell, each with whether it is a command.
    pub servers: BTreeMap<String, bool>,
    /// Whether the editor's own shell and file tools work in a cell.
    pub is_native: bool,
    /// The places other than a cell where those tools can work too.
    pub environments: BTreeSet<String>,
    /// What the settings files cannot tell about this editor.
    pub unchecked: Option<String>,
}

/// Audits each editor that the workspace's settings give hotcell to.
pub fn audit(places: &Places) -> Vec<(Editor, Result<Audit>)> {
    let mut audits = Vec::new();
    for (&editor, client) in clients() {
        if editor == Editor::Codex
            && let Some(audit) = examine_native(client, places).transpose()
        {
            audits.push((editor, audit));
            continue;
        }
        let text = || SettingsFile::named(&client.server.file, places).read().ok().flatten();
        match Server::read(client, places) {
            Ok(server) if server.exists() => {
                audits.push((editor, examine(client, &server, places)))
            }
            Err(error) if text().is_some_and(|text| text.contains(NAME)) => {
                audits.push((editor, Err(error)));
            }
            _ => {}
        }
    }
    audits
}

/// Whether the workspace's settings give hotcell to the client of this name.
pub fn is_set_up(name: &str, places: &Places) -> bool {
    clients().iter().any(|(editor, client)| {
        editor.name() == name && Server::read(client, places).is_ok_and(|server| server.exists())
    })
}

/// None if Codex has no environment of hotcell's.
fn examine_native(client: &Client, places: &Places) -> Result<Option<Audit>> {
    let text = Environments::file(places).read().ok().flatten();
    if !text.is_some_and(|text| text.contains(NAME)) {
        return Ok(None);
    }
    let environments = Environments::read(places)?;
    if !environments.has_hotcell() {
        return Ok(None);
    }
    let mut obstacles = environments.obstacles(client, places)?;
    if Server::read(client, places)?.exists() && !environments.starts_servers() {
        obstacles = vec![format!(
            "it has no tools here: this project works through `hotcell mcp`, which it does not \
             start under {}; run `hotcell init --editor codex --native`",
            environments.file.shown()
        )];
    }
    let has_own_settings = SettingsFile::named(&client.server.file, places).read()?.is_some();
    obstacles.extend(distrust(client, places)?.filter(|_| has_own_settings));
    Ok(Some(Audit {
        obstacles,
        lacks: Vec::new(),
        tools: BTreeSet::new(),
        web: web_left_on(client, places),
        servers: other_servers(client, places, environments.starts_servers())?,
        is_native: true,
        environments: environments.others(),
        unchecked: None,
    }))
}

fn web_left_on(client: &Client, places: &Places) -> Vec<String> {
    let mut web = Vec::new();
    for (tool, switches) in &client.web {
        if !switches.iter().any(|switch| switch.holds(places).unwrap_or(false)) {
            web.push(tool.clone());
        }
    }
    web
}

fn examine(client: &Client, server: &Server, places: &Places) -> Result<Audit> {
    Ok(Audit {
        obstacles: obstacles(client, server, places)?,
        lacks: variables::lacking(client, server, places)?,
        tools: tools_left_on(client, places)?,
        web: web_left_on(client, places),
        servers: other_servers(client, places, true)?,
        is_native: false,
        environments: BTreeSet::new(),
        unchecked: client.unchecked.clone(),
    })
}

fn obstacles(client: &Client, server: &Server, places: &Places) -> Result<Vec<String>> {
    let mut found = Vec::new();
    if server.is_disabled() {
        found.push(format!("hotcell is disabled in {}", client.server.file));
    }
    if server.was_written_by_init() && !launch::is_ready(places) {
        found.push(
            "started from the desktop, it may not find hotcell or the toolchains, because \
             `hotcell init` has not run here since this folder or hotcell was put in place"
                .into(),
        );
    }
    found.extend(distrust(client, places)?);
    if let Some(setting) = &client.no_dotenv
        && !setting.holds(places)?
    {
        found.push(
            "it loads the workspace's .env, which a cell can make; run `hotcell init` for it again"
                .into(),
        );
    }
    for name in &client.strict {
        let text = SettingsFile::named(name, places).read()?.map(|it| syntax::as_edited(&it));
        if text.is_some_and(|text| serde_json::from_str::<Value>(&text).is_err()) {
            found.push(format!("it ignores {name}, which has comments or trailing commas"));
        }
    }
    Ok(found)
}

fn distrust(client: &Client, places: &Places) -> Result<Option<String>> {
    let Some(trusted) = &client.trusted else { return Ok(None) };
    let obstacle = "it ignores this folder's settings until you trust the folder in it";
    Ok((!trusted.holds(places)?).then(|| obstacle.into()))
}

fn tools_left_on(client: &Client, places: &Places) -> Result<BTreeSet<String>> {
    if client.ordered_rules {
        return Ok(opencode::Rules::read(places)?.tools_left_on());
    }
    let mut tools = BTreeSet::new();
    for setting in &client.settings {
        let Some(label) = &setting.turns_off else { continue };
        let value = SettingsFile::named(&setting.file, places).value()?;
        for edit in setting.edits(places) {
            let holds = match (edit.key.last(), &edit.goal) {
                (None, Goal::Default(text)) => tools_line(&value) == tools_line(text),
                _ => edit.holds(&value),
            };
            if !holds {
                tools.insert(match &edit.goal {
                    Goal::Add(Value::String(item)) => label.replace("{item}", item),
                    _ => label.clone(),
                });
            }
        }
    }
    Ok(tools)
}

/// The allow-list of an agent's definition.
fn tools_line(text: &Value) -> Option<&str> {
    text.as_str()?.lines().find(|line| line.starts_with("tools:"))
}

/// The servers that bypass the cell, each with whether `init --wrap` applies to it.
fn other_servers(
    client: &Client,
    places: &Places,
    starts_commands: bool,
) -> Result<BTreeMap<String, bool>> {
    let mut servers = BTreeMap::new();
    for server in OtherServer::all(client, places, SettingsFile::value)? {
        let is_command = server.command().is_some();
        if !server.is_disabled() && !server.is_wrapped(places) && (starts_commands || !is_command) {
            servers.insert(server.name, is_command);
        }
    }
    Ok(servers)
}
