//! Codex's list of environments, through which its own tools work in a cell.
//!
//! The list is the user's and holds in every project. Without the local environment, Codex also
//! starts no MCP server from a command, so this set-up and the one through `hotcell mcp` exclude
//! each other on one account.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use hotcell_places::Places;
use serde_json::{Value, json};

use super::NAME;
use super::catalogue::Client;
use super::edit::{Edit, Goal};
use super::file::SettingsFile;
use super::launch::{self, STRICT_SCRIPT};

const FILE: &str = "$CODEX_HOME/environments.toml";
const LIST: &str = "environments";
/// The switches that leave Codex without one of its own tools.
const FEATURES: [&str; 2] = ["shell_tool", "view_image"];

/// Codex's `environments.toml` as it is now.
pub struct Environments {
    pub file: SettingsFile,
    settings: Value,
}

impl Environments {
    pub fn file(places: &Places) -> SettingsFile {
        SettingsFile::named(FILE, places)
    }

    pub fn read(places: &Places) -> Result<Self> {
        let file = Self::file(places);
        Ok(Self { settings: file.value()?, file })
    }

    /// What makes a cell the only place where Codex works.
    pub fn edits() -> Vec<Edit> {
        let edit = |key: &str, goal| Edit { key: vec![key.to_owned()], goal };
        vec![
            edit("default", Goal::Set(NAME.into())),
            edit("include_local", Goal::Set(false.into())),
            edit(LIST, Goal::Add(entry())),
        ]
    }

    fn entries(&self) -> impl Iterator<Item = &Value> {
        self.settings[LIST].as_array().into_iter().flatten()
    }

    pub fn has_hotcell(&self) -> bool {
        self.entries().any(|it| it["id"] == NAME)
    }

    /// Whether Codex starts the MCP servers that are commands.
    pub fn starts_servers(&self) -> bool {
        self.settings["include_local"] != false
    }

    /// Codex refuses a list with two environments of one name.
    pub fn check_name_is_free(&self) -> Result<()> {
        ensure!(
            self.entries().all(|it| it["id"] != NAME || *it == entry()),
            "{} already has an environment called {NAME}, which is not the one that init writes\n\
             Remove it or give it another id, and run this again.",
            self.file.shown()
        );
        Ok(())
    }

    /// The places beside a cell where the agent may choose to work.
    pub fn others(&self) -> BTreeSet<String> {
        let listed = self.entries().filter_map(|it| it["id"].as_str()).filter(|id| *id != NAME);
        listed.chain(self.starts_servers().then_some("local")).map(str::to_owned).collect()
    }

    /// Why Codex may not work through a cell with its own tools, although it has the environment.
    pub fn obstacles(&self, client: &Client, places: &Places) -> Result<Vec<String>> {
        let mut found = Vec::new();
        if self.settings["default"] != NAME {
            found.push(format!("{NAME} is not the default in {}", self.file.shown()));
        }
        if self.entries().any(|it| *it == entry()) && !launch::has_link(places) {
            found.push(
                "its tools fail, because the link to hotcell leads nowhere; run `hotcell init \
                 --editor codex --native` again"
                    .into(),
            );
        }
        for table in [&client.server].into_iter().chain(&client.servers) {
            let file = SettingsFile::named(&table.file, places);
            let settings = file.value()?;
            let off = FEATURES.into_iter().filter(|name| settings["features"][name] == false);
            found.extend(off.map(|name| format!("{} turns features.{name} off", file.shown())));
        }
        Ok(found)
    }
}

fn entry() -> Value {
    json!({ "id": NAME, "program": "/bin/sh", "args": ["-c", STRICT_SCRIPT, NAME, "exec-server"] })
}
