//! Another server's entry in a client's settings.

use std::path::PathBuf;

use anyhow::Result;
use hotcell_places::Places;
use serde_json::{Value, json};

use crate::NAME;
use crate::catalogue::{Client, Forward};
use crate::edit::{Edit, Goal, Key, at};
use crate::file::SettingsFile;
use crate::launch::{SCRIPT, STRICT_SCRIPT};
use crate::server::is_disabled;
use crate::variables;

const COMMAND: &str = "wrapped";
/// Each of these keys makes an entry a server.
const WAYS: [&str; 5] = ["command", "url", "httpUrl", "settings", "source"];
/// These lead to the user's policy and systemd.
const OWN_VARIABLES: [&str; 4] =
    ["XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"];
/// Where Codex has the names of the variables that it passes on.
const PASSED: &str = "env_vars";

#[derive(Clone)]
pub struct OtherServer {
    pub name: String,
    pub file: SettingsFile,
    pub key: Key,
    pub entry: Value,
    /// Whether the entry holds in every project.
    pub is_users: bool,
    /// What the client replaces by the workspace's path.
    workspace: Option<String>,
    /// Whether the client passes on only the variables that the entry lists.
    withholds_variables: bool,
}

impl OtherServer {
    /// The servers of `client`, other than hotcell. `read` gives a file's settings.
    pub fn all(
        client: &Client,
        places: &Places,
        read: impl Fn(&SettingsFile) -> Result<Value>,
    ) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for table in [&client.server].into_iter().chain(&client.servers) {
            let (file, key) = (SettingsFile::named(&table.file, places), table.key(places));
            let settings = read(&file)?;
            let entries = at(&settings, &key).and_then(Value::as_object).into_iter().flatten();
            let is_server = |entry: &Value| WAYS.iter().any(|way| entry.get(way).is_some());
            for (name, entry) in entries.filter(|(name, it)| *name != NAME && is_server(it)) {
                let workspace = client.options.get("--workspace");
                all.push(Self {
                    name: name.clone(),
                    is_users: !file.in_workspace && !table.is_for_the_workspace(),
                    file: file.clone(),
                    key: [key.clone(), vec![name.clone()]].concat(),
                    entry: entry.clone(),
                    workspace: workspace.filter(|_| table.file == client.server.file).cloned(),
                    withholds_variables: matches!(client.forward, Some(Forward::List(_))),
                });
            }
        }
        Ok(all)
    }

    /// The same entry in other `settings` of its file.
    pub fn as_in(&self, settings: &Value) -> Self {
        Self { entry: at(settings, &self.key).cloned().unwrap_or_default(), ..self.clone() }
    }

    pub fn is_disabled(&self) -> bool {
        is_disabled(&self.entry)
    }

    /// The command and its arguments. None if the server is no command, or they are no strings.
    pub fn words(&self) -> Option<Vec<String>> {
        let list = |value: &Value| serde_json::from_value::<Vec<String>>(value.clone()).ok();
        let mut words = match &self.entry["command"] {
            Value::String(program) => vec![program.clone()],
            other => list(other)?,
        };
        if !self.entry["args"].is_null() {
            words.extend(list(&self.entry["args"])?);
        }
        let is_remote = ["url", "httpUrl"].iter().any(|way| !self.entry[way].is_null());
        (!is_remote && words.first().is_some_and(|it| !it.is_empty())).then_some(words)
    }

    /// The server's own command, with or without the wrapping around it.
    pub fn command(&self) -> Option<Vec<String>> {
        self.wrapped_command().or_else(|| self.words())
    }

    /// The server's own command, if the entry starts `hotcell wrapped`.
    pub fn wrapped_command(&self) -> Option<Vec<String>> {
        let words = self.words()?;
        let [_, _, script, _, command, _, rest @ ..] = &words[..] else { return None };
        let is_ours = [SCRIPT, STRICT_SCRIPT].contains(&script.as_str()) && command == COMMAND;
        let own = rest[rest.iter().position(|word| word == "--")? + 1..].to_vec();
        (is_ours && !own.is_empty()).then_some(own)
    }

    /// Whether the entry is as `init` writes it, and the person has said what its cell may do.
    pub fn is_wrapped(&self, places: &Places) -> bool {
        self.wrapped_command().is_some_and(|own| self.words() == Some(self.around(&own)))
            && self.policy_file(places).exists()
    }

    pub fn policy_file(&self, places: &Places) -> PathBuf {
        super::policy_file(places, &self.name, self.is_users)
    }

    /// The server's variables, each with its value if the entry has one.
    pub fn variables(&self) -> Vec<(&str, Option<String>)> {
        let tables = ["env", "environment"].iter().filter_map(|key| self.entry[key].as_object());
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let stated = tables.flatten().map(|(name, value)| (name.as_str(), Some(text(value))));
        let passed = self.entry[PASSED].as_array().into_iter().flatten();
        let passed = passed.filter_map(|it| it.as_str().or(it["name"].as_str()));
        let passed = passed.filter(|name| hotcells_variables().all(|ours| ours != *name));
        stated.chain(passed.map(|name| (name, None))).collect()
    }

    fn around(&self, own: &[String]) -> Vec<String> {
        let script = if self.file.in_workspace { SCRIPT } else { STRICT_SCRIPT };
        let mut words = vec!["/bin/sh", "-c", script, NAME, COMMAND, &self.name];
        words.extend(self.is_users.then_some("--user"));
        words.extend(self.workspace.iter().flat_map(|folder| ["--workspace", folder]));
        words.into_iter().chain(["--"]).map(str::to_owned).chain(own.iter().cloned()).collect()
    }

    /// What makes the entry start the server's `own` command in a cell.
    pub fn wrapping(&self, own: &[String]) -> Vec<Edit> {
        let mut edits = self.starting(&self.around(own));
        let pass = |name: &str| self.edit(PASSED, Goal::Add(name.into()));
        edits.extend(hotcells_variables().filter(|_| self.withholds_variables).map(pass));
        edits
    }

    /// What makes the entry start these `words`.
    pub fn starting(&self, words: &[String]) -> Vec<Edit> {
        let set = |name, value| self.edit(name, Goal::Set(value));
        match self.entry["command"].is_array() {
            true => vec![set("command", json!(words))],
            false => vec![set("command", json!(words[0])), set("args", json!(words[1..]))],
        }
    }

    fn edit(&self, name: &str, goal: Goal) -> Edit {
        Edit { key: [self.key.clone(), vec![name.into()]].concat(), goal }
    }
}

/// What hotcell itself needs from the person's shell.
fn hotcells_variables<'a>() -> impl Iterator<Item = &'a str> {
    OWN_VARIABLES.into_iter().chain(variables::PROXY).chain(variables::CA)
}
