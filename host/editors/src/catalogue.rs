//! The data in `policies/editors/clients.toml`, whose comments explain each field.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::Result;
use clap::ValueEnum;
use hotcell_places::Places;
use serde::Deserialize;
use serde_json::Value;

use super::edit::{Edit, Goal, Key};
use super::file::SettingsFile;
use super::opencode;

/// An editor or agent that `init` can set up.
#[expect(missing_docs, reason = "a comment on a variant would become part of `init --help`")]
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Editor {
    Claude,
    Codex,
    Cursor,
    Vscode,
    Gemini,
    Zed,
    Opencode,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Client {
    pub server: Setting,
    /// Whether `command` holds the arguments too.
    #[serde(default)]
    pub one_list: bool,
    pub options: BTreeMap<String, String>,
    /// Whether it has OpenCode's rules, which [`opencode`] writes and reads.
    #[serde(default)]
    pub ordered_rules: bool,
    pub forward: Option<Forward>,
    #[serde(default)]
    pub desktop: bool,
    #[serde(default)]
    pub ignores_dotenv: bool,
    /// Without this, the client gives the server the variables of a `.env` in the workspace.
    pub no_dotenv: Option<Setting>,
    pub settings: Vec<Setting>,
    pub servers: Vec<Setting>,
    #[serde(default)]
    pub web: BTreeMap<String, Vec<Setting>>,
    #[serde(default)]
    pub strict: Vec<String>,
    /// Without this, the client ignores the workspace's settings.
    pub trusted: Option<Setting>,
    pub next: String,
    pub unchecked: Option<String>,
}

/// The key in the server's file that makes a client pass on a variable that it would withhold.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Forward {
    /// It holds names.
    List(String),
    /// It maps each name to `${NAME}`, which the client expands.
    Table(String),
}

impl Forward {
    pub fn edit(&self, variable: &str) -> Edit {
        let (Self::List(key) | Self::Table(key)) = self;
        let key = key.split('.').map(str::to_owned);
        match self {
            Self::List(_) => Edit { key: key.collect(), goal: Goal::Add(variable.into()) },
            Self::Table(_) => Edit {
                key: key.chain([variable.to_owned()]).collect(),
                goal: Goal::Default(reference(variable).into()),
            },
        }
    }
}

/// What stands for the client's own value of a variable.
pub fn reference(variable: &str) -> String {
    format!("${{{variable}}}")
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Setting {
    pub file: String,
    #[serde(default)]
    key: String,
    set: Option<Value>,
    default: Option<Value>,
    #[serde(default)]
    add: Vec<Value>,
    text: Option<String>,
    pub turns_off: Option<String>,
}

impl Editor {
    /// Gives the name that `--editor` takes.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Cursor => "cursor",
            Self::Vscode => "vscode",
            Self::Gemini => "gemini",
            Self::Zed => "zed",
            Self::Opencode => "opencode",
        }
    }
}

pub fn clients() -> &'static BTreeMap<Editor, Client> {
    static CLIENTS: LazyLock<BTreeMap<Editor, Client>> = LazyLock::new(|| {
        toml::from_str(include_str!("../../../policies/editors/clients.toml"))
            .expect("the built-in list of editors is valid")
    });
    &CLIENTS
}

impl Client {
    /// The files that `init` may change, each once.
    pub fn files(&self) -> Vec<&str> {
        let mut files = vec![self.server.file.as_str()];
        for setting in self.wanted(false) {
            if !files.contains(&setting.file.as_str()) {
                files.push(&setting.file);
            }
        }
        files.extend(self.ordered_rules.then_some(opencode::INNER_FILE));
        files
    }

    /// What turns the web tools off, which `init` does for the workspace alone.
    pub fn web_switches(&self) -> impl Iterator<Item = &Setting> {
        self.web.values().flatten().filter(|it| !it.file.starts_with(['~', '$']))
    }

    /// The settings that `init` writes.
    pub fn wanted(&self, keep_builtins: bool) -> impl Iterator<Item = &Setting> {
        let web = self.web_switches().filter(move |_| !keep_builtins);
        let settings = self.settings.iter();
        let settings = settings.filter(move |it| !(keep_builtins && it.turns_off.is_some()));
        settings.chain(web).chain(&self.no_dotenv)
    }
}

impl Setting {
    pub fn holds(&self, places: &Places) -> Result<bool> {
        let value = SettingsFile::named(&self.file, places).value()?;
        Ok(self.edits(places).iter().all(|edit| edit.holds(&value)))
    }

    /// Whether it is about one workspace, even if its file is the user's.
    pub fn is_for_the_workspace(&self) -> bool {
        self.key.contains("{workspace}")
    }

    pub fn key(&self, places: &Places) -> Key {
        let workspace = places.workspace.to_string_lossy();
        let parts = self.key.split('.').filter(|part| !part.is_empty());
        parts.map(|part| if part == "{workspace}" { &workspace } else { part }.to_owned()).collect()
    }

    pub fn edits(&self, places: &Places) -> Vec<Edit> {
        let key = self.key(places);
        let mut keys = vec![key.clone()];
        if self.key.contains("{tool}") {
            let with = |tool| key.iter().map(|part| part.replace("{tool}", tool)).collect();
            keys = hotcell_session::tools::TOOLS.iter().map(|tool| with(tool.name)).collect();
        }
        let text = self.text.clone().map(|text| Goal::Default(text.into()));
        let wishes = (self.set.clone().map(Goal::Set).into_iter())
            .chain(self.default.clone().map(Goal::Default))
            .chain(text)
            .chain(self.add.iter().cloned().map(Goal::Add));
        let at_each =
            |goal: Goal| keys.iter().map(move |key| Edit { key: key.clone(), goal: goal.clone() });
        wishes.flat_map(at_each).collect()
    }
}
