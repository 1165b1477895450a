//! hotcell's entry in a client's table of MCP servers.

use anyhow::Result;
use hotcell_places::Places;
use serde_json::{Value, json};

use super::NAME;
use super::catalogue::{Client, Forward, reference};
use super::edit::{Edit, Goal, Key, at};
use super::file::SettingsFile;
use super::launch::SCRIPT;

const PROJECT: &str = "--project";

pub struct Server {
    key: Key,
    /// The command and its arguments. Empty if the client has no entry for hotcell.
    words: Vec<String>,
    /// The whole file.
    pub settings: Value,
}

impl Server {
    pub fn read(client: &Client, places: &Places) -> Result<Self> {
        let settings = SettingsFile::named(&client.server.file, places).value()?;
        let key = [client.server.key(places), vec![NAME.into()]].concat();
        let entry = at(&settings, &key).unwrap_or(&Value::Null);
        let parts = [&entry["command"], &entry["args"]].into_iter();
        let words =
            parts.flat_map(|part| part.as_array().map_or(std::slice::from_ref(part), |all| all));
        let words = words.filter_map(Value::as_str).map(str::to_owned).collect();
        Ok(Self { key, words, settings })
    }

    pub fn exists(&self) -> bool {
        !self.words.is_empty()
    }

    /// Whether these `settings` of the same file have an entry for hotcell.
    pub fn is_in(&self, settings: &Value) -> bool {
        at(settings, &self.key).is_some()
    }

    pub fn was_written_by_init(&self) -> bool {
        self.words.iter().any(|word| word == SCRIPT)
    }

    pub fn is_disabled(&self) -> bool {
        at(&self.settings, &self.key).is_some_and(is_disabled)
    }

    /// Whether the entry tells the client to load a file of variables.
    pub fn has_env_file(&self) -> bool {
        at(&self.settings, &self.key).is_some_and(|entry| !entry["envFile"].is_null())
    }

    /// What follows `mcp`.
    fn options(&self) -> &[String] {
        self.words.iter().position(|word| word == "mcp").map_or(&[], |at| &self.words[at + 1..])
    }

    fn option(&self, flag: &str) -> Option<&str> {
        let mut words = self.options().iter();
        while let Some(word) = words.next() {
            match word.strip_prefix(flag) {
                Some("") => return words.next().map(String::as_str),
                Some(rest) if rest.starts_with('=') => return Some(&rest[1..]),
                _ => {}
            }
        }
        None
    }

    /// A clone keeps the name that its settings came with, whatever its folder is called.
    pub fn project(&self, places: &Places) -> String {
        let key = places.workspace_key();
        let folder = key.rsplit_once('-').map_or(key.as_str(), |(name, _)| name);
        self.option(PROJECT).unwrap_or(folder).to_owned()
    }

    pub fn names(&self, project: &str) -> bool {
        self.option(PROJECT) == Some(project)
    }

    /// The options and the environment that were there, and that `init` did not choose.
    pub fn extras(&self, client: &Client) -> Vec<String> {
        let mut extras = Vec::new();
        let mut words = self.options().iter();
        while let Some(word) = words.next() {
            let usual =
                client.options.get(word).is_some_and(|ours| Some(&**ours) == self.option(word));
            if usual || word == PROJECT {
                words.next();
            } else {
                extras.push(word.clone());
            }
        }
        let entry = at(&self.settings, &self.key).unwrap_or(&Value::Null);
        let variables = ["env", "environment"].iter().filter_map(|key| entry[key].as_object());
        // To pass on the client's own value is what most clients do unasked.
        let forwards = matches!(client.forward, Some(Forward::Table(_)));
        let chosen =
            variables.flatten().filter(|(name, value)| !forwards || **value != reference(name));
        extras.extend(chosen.map(|(name, _)| format!("{name}=…")));
        let steering = ["cwd", "envFile", "url", "httpUrl"];
        let steering = steering.into_iter().filter(|key| !entry[key].is_null());
        extras.extend(steering.map(|key| format!("{key}: …")));
        extras
    }

    /// Options that are there stay: dropping a `--policy` or a `--role` would widen access.
    pub fn edits(&self, client: &Client, places: &Places) -> Vec<Edit> {
        let mut words = ["/bin/sh", "-c", SCRIPT, NAME, "mcp"].map(String::from).to_vec();
        words.extend_from_slice(self.options());
        let project = self.project(places);
        let usual = client.options.iter().map(|(flag, value)| (flag.as_str(), value));
        for (flag, value) in [(PROJECT, &project)].into_iter().chain(usual) {
            if self.option(flag).is_none() {
                words.extend([flag.to_owned(), value.clone()]);
            }
        }
        let set = |name: &str, value| Edit {
            key: [self.key.clone(), vec![name.into()]].concat(),
            goal: Goal::Set(value),
        };
        if client.one_list {
            vec![set("command", json!(words))]
        } else {
            vec![set("command", json!(words[0])), set("args", json!(words[1..]))]
        }
    }
}

pub fn is_disabled(entry: &Value) -> bool {
    entry["enabled"] == false || entry["disabled"] == true
}

/// Whether these [`Server::extras`] can only narrow what a cell may do.
pub fn only_narrow(extras: &[String]) -> bool {
    extras.chunks(2).all(|option| match option {
        [flag, value] => {
            ["--role", "--max-output"].contains(&flag.as_str())
                || flag == "--policy" && value == "readonly"
        }
        _ => false,
    })
}
