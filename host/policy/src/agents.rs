//! `[agents.NAME]`: command-line agents as data. A table does nothing until its agent is started.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use hotcell_places::Places;
use serde_json::{Value, json};

use super::agent_setup::{self, SetupKeys};
use super::base_url::BaseUrl;
use super::destination::Destination;
use super::document::Item;
use super::layer::{Layer, Listing, Setting, Sourced, add, entries, replace, values};
use super::login::{self, LoginKeys};
use super::network::read_destination;
use super::secrets::{self, Secrets, read_program};
use super::widening::Widening;
use super::wording::{quoted, spelled};
use super::{env, keys, shipped};

/// What `headless` has in place of the prompt.
pub const PROMPT: &str = "{prompt}";

const MOST_AGENTS: usize = 100;
const KEYS: [&str; 20] = [
    "command",
    "headless",
    "after_init",
    "acp",
    "acp_program_env",
    "install",
    "install_hosts",
    "image",
    "hosts",
    "base_url",
    "base_url_env",
    "secrets",
    "keyless",
    "folder",
    "folder_env",
    "login",
    "setup",
    "persist",
    "env",
    "prepare",
];

/// What one layer or several say of each agent.
#[derive(Debug, Clone, Default)]
pub struct Agents(pub BTreeMap<String, AgentKeys>);

/// The keys of one `[agents.NAME]` table, in one layer or several.
#[derive(Debug, Clone, Default)]
pub struct AgentKeys {
    pub origin: String,
    pub command: Setting<Vec<String>>,
    pub headless: Setting<Vec<String>>,
    pub after_init: Setting<Vec<String>>,
    pub acp: Setting<Vec<String>>,
    pub acp_program_env: Setting<String>,
    pub install: Setting<String>,
    pub install_hosts: Listing<Destination>,
    pub image: Setting<String>,
    pub hosts: Listing<Destination>,
    pub base_url: Setting<BaseUrl>,
    pub base_url_env: Setting<String>,
    pub secrets: Secrets,
    pub keyless: Setting<bool>,
    pub folder: Setting<PathBuf>,
    pub folder_env: Setting<String>,
    pub login: LoginKeys,
    pub setup: SetupKeys,
    pub persist: Listing<PathBuf>,
    pub env: BTreeMap<String, Sourced<String>>,
    pub prepare: Setting<String>,
}

impl Agents {
    pub fn overlay(&mut self, over: Self) {
        for (name, table) in over.0 {
            self.0.entry(name).or_default().overlay(table);
        }
    }

    /// Lays these tables over the shipped ones, which are parsed only when an agent is wanted.
    pub fn with_shipped(&self, places: &Places) -> Result<Self> {
        let mut all = shipped::AGENTS.layer(places)?.agents;
        all.overlay(self.clone());
        Ok(all)
    }

    pub fn find(&self, name: &str) -> Result<&AgentKeys> {
        self.0.get(name).with_context(|| {
            let names: Vec<_> = self.0.keys().map(String::as_str).collect();
            format!(
                "there is no agent {}\nThe agents are {}. An [agents.NAME] table in a policy adds one.",
                quoted(name),
                names.join(", ")
            )
        })
    }

    /// A table counts whole, because its keys decide together where a secret goes.
    pub fn widenings(&self) -> impl Iterator<Item = Widening> {
        self.0.iter().map(|(name, table)| {
            let shown = table.shown().into_iter();
            let mut terms: Vec<_> = shown.map(|(key, it, _)| format!("{key} = {it}")).collect();
            terms.sort();
            let value = format!("{{ {name} = {{ {} }} }}", terms.join(", "));
            Widening { key: "agents", value, origin: table.origin.clone() }
        })
    }
}

/// Adds the fragment of each of `container.agents` to `container.setup`.
pub fn add_to_image(merged: &mut Layer, places: &Places) -> Result<()> {
    if entries(&merged.choices.agents).is_empty() {
        return Ok(());
    }
    let all = merged.agents.with_shipped(places)?;
    for Sourced { value: name, origin } in entries(&merged.choices.agents) {
        let table = all.find(name).map_err(|error| anyhow!("{origin}: {error}"))?;
        let fragment = table.image.clone().with_context(|| {
            format!("{origin}: the agent {name} has no image fragment\nSet agents.{name}.image.")
        })?;
        let step = Sourced { origin: origin.clone(), ..fragment };
        add(&mut merged.choices.setup, Some(vec![step]), PartialEq::eq);
    }
    Ok(())
}

impl AgentKeys {
    fn overlay(&mut self, over: Self) {
        let Self {
            origin,
            command,
            headless,
            after_init,
            acp,
            acp_program_env,
            install,
            install_hosts,
            image,
            hosts,
            base_url,
            base_url_env,
            secrets,
            keyless,
            folder,
            folder_env,
            login,
            setup,
            persist,
            env,
            prepare,
        } = over;
        self.origin = origin;
        replace(&mut self.command, command);
        replace(&mut self.headless, headless);
        replace(&mut self.after_init, after_init);
        replace(&mut self.acp, acp);
        replace(&mut self.acp_program_env, acp_program_env);
        replace(&mut self.install, install);
        add(&mut self.install_hosts, install_hosts, PartialEq::eq);
        replace(&mut self.image, image);
        add(&mut self.hosts, hosts, PartialEq::eq);
        replace(&mut self.base_url, base_url);
        replace(&mut self.base_url_env, base_url_env);
        self.secrets.overlay(secrets);
        replace(&mut self.keyless, keyless);
        replace(&mut self.folder, folder);
        replace(&mut self.folder_env, folder_env);
        self.login.overlay(login);
        self.setup.overlay(setup);
        add(&mut self.persist, persist, PartialEq::eq);
        self.env.extend(env);
        replace(&mut self.prepare, prepare);
    }

    /// Each dotted key that is set, with its value and origin.
    pub fn shown(&self) -> Vec<(String, Value, &str)> {
        let Self {
            origin: _,
            command,
            headless,
            after_init,
            acp,
            acp_program_env,
            install,
            install_hosts,
            image,
            hosts,
            base_url,
            base_url_env,
            secrets,
            keyless,
            folder,
            folder_env,
            login,
            setup,
            persist,
            env,
            prepare,
        } = self;
        let mut all = Vec::from(
            [
                ("command", shown_one(command, |it| json!(it))),
                ("headless", shown_one(headless, |it| json!(it))),
                ("after_init", shown_one(after_init, |it| json!(it))),
                ("acp", shown_one(acp, |it| json!(it))),
                ("acp_program_env", shown_one(acp_program_env, |it| json!(it))),
                ("install", shown_one(install, |it| json!(it))),
                ("install_hosts", shown_bag(install_hosts, Destination::to_string)),
                ("image", shown_one(image, |it| json!(it))),
                ("hosts", shown_bag(hosts, Destination::to_string)),
                ("base_url", shown_one(base_url, |it| json!(it.text))),
                ("base_url_env", shown_one(base_url_env, |it| json!(it))),
                ("keyless", shown_one(keyless, |it| json!(it))),
                ("folder", shown_one(folder, |it| json!(format!("~/{}", spelled(it))))),
                ("folder_env", shown_one(folder_env, |it| json!(it))),
                ("persist", shown_bag(persist, |path| format!("~/{}", spelled(path)))),
                ("prepare", shown_one(prepare, |it| json!(it))),
            ]
            .map(|(key, set)| (key.to_owned(), set)),
        );
        all.extend(login.shown().map(|(key, set)| (key.to_owned(), set)));
        all.extend(setup.shown());
        for (name, Sourced { value, origin }) in env {
            all.push((format!("env.{name}"), Some((json!(value), origin))));
        }
        for (name, terms) in secrets.iter() {
            if let Some(Sourced { value: source, origin }) = &terms.source {
                let (key, value) = source.shown();
                all.push((format!("secrets.{name}.{key}"), Some((value, origin))));
            }
            all.push((
                format!("secrets.{name}.hosts"),
                shown_bag(&terms.hosts, Destination::to_string),
            ));
            let rules = shown_one(&terms.rules, |it| super::http::shown(it));
            all.push((format!("secrets.{name}.rules"), rules));
            all.push((format!("secrets.{name}.expose"), shown_one(&terms.expose, |it| json!(it))));
        }
        all.into_iter().filter_map(|(key, set)| set.map(|(it, origin)| (key, it, origin))).collect()
    }
}

/// A key's value and origin, if the key is set.
pub type Shown<'a> = Option<(Value, &'a str)>;

pub fn shown_one<T>(setting: &Setting<T>, show: impl Fn(&T) -> Value) -> Shown<'_> {
    setting.as_ref().map(|set| (show(&set.value), &*set.origin))
}

pub fn shown_bag<T>(listing: &Listing<T>, show: impl Fn(&T) -> String) -> Shown<'_> {
    let mut all: Vec<_> = values(listing).map(show).collect();
    all.sort();
    Some((json!(all), &*entries(listing).last()?.origin))
}

pub fn read(table: &Item) -> Result<Agents> {
    let agents = table.table()?;
    if agents.len() > MOST_AGENTS {
        return Err(table.error(format!("there are over {MOST_AGENTS} agents")));
    }
    let read = |(name, agent): (&str, Item)| {
        let plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
        if !(1..=64).contains(&name.len()) || !name.chars().all(plain) || name.starts_with('-') {
            return Err(agent.error("an agent's name is 1 to 64 letters, digits, - and _"));
        }
        Ok((name.to_owned(), read_table(&agent)?))
    };
    agents.into_iter().map(read).collect::<Result<_>>().map(Agents)
}

fn read_table(agent: &Item) -> Result<AgentKeys> {
    let mut table = AgentKeys { origin: agent.origin(), ..AgentKeys::default() };
    for (key, item) in agent.table()? {
        match key {
            "command" => table.command = Some(read_program(&item)?),
            "headless" => table.headless = Some(read_headless(&item)?),
            "after_init" => table.after_init = Some(item.sourced(item.list(Item::text)?)),
            "acp" => table.acp = Some(read_program(&item)?),
            "acp_program_env" => table.acp_program_env = Some(read_variable(&item)?),
            "install" => table.install = Some(keys::word(&item)?),
            "install_hosts" => table.install_hosts = Some(item.list(read_destination)?),
            "image" => table.image = Some(keys::word(&item)?),
            "hosts" => table.hosts = Some(item.list(read_destination)?),
            "base_url" => table.base_url = Some(item.sourced(item.blame(item.word()?.parse())?)),
            "base_url_env" => table.base_url_env = Some(read_variable(&item)?),
            "secrets" => table.secrets = secrets::read(&item)?,
            "keyless" => table.keyless = Some(item.truth()?),
            "folder" => table.folder = Some(keys::persist(&item)?),
            "folder_env" => table.folder_env = Some(agent_setup::read_folder_variable(&item)?),
            "login" => table.login = login::read(&item)?,
            "setup" => table.setup = agent_setup::read(&item)?,
            "persist" => table.persist = Some(item.list(keys::persist)?),
            "env" => table.env = env::read_set(&item)?,
            "prepare" => table.prepare = Some(keys::hook(&item)?),
            _ => return Err(keys::unknown_among(&item, &agent.key, &KEYS)),
        }
    }
    Ok(table)
}

fn read_variable(item: &Item) -> Result<Sourced<String>> {
    match secrets::is_variable(item.word()?) {
        true => keys::word(item),
        false => Err(item.error("this is not a variable's name")),
    }
}

fn read_headless(item: &Item) -> Result<Sourced<Vec<String>>> {
    let words = item.list(Item::text)?;
    if words.iter().any(|word| word.contains(PROMPT)) {
        return Ok(item.sourced(words));
    }
    Err(item.error(format!("no argument has {PROMPT}\nWrite it as [\"--print\", \"{PROMPT}\"].")))
}
