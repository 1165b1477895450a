//! The policy of a cell that an agent runs in.

use std::ffi::OsString;

use anyhow::{Context, Error, Result, anyhow, ensure};
use hotcell_places::Places;

use super::agents::AgentKeys;
use super::base_url::BaseUrl;
use super::destination::{Destination, HostPattern};
use super::layer::{Layer, Setting, Sourced, entries, value, values};
use super::network::NetworkKeys;
use super::secrets::{SecretKeys, Secrets};
use super::{Policy, shipped};

/// Looks up one of the host's variables.
pub type Variables<'a> = &'a dyn Fn(&str) -> Option<OsString>;

/// A command-line agent: the shipped table of its name, with the policy's own laid over it.
#[derive(Debug, Clone)]
pub struct Agent {
    /// The name of its `[agents.NAME]` table.
    pub name: String,
    /// The program and its first arguments. The list is never empty.
    pub command: Vec<String>,
    /// The arguments that carry out one prompt and exit. One of them has [`crate::PROMPT`].
    pub headless: Option<Vec<String>>,
    /// The arguments that undo what `hotcell init` set up for the agent.
    pub after_init: Option<Vec<String>>,
    /// The command that serves the Agent Client Protocol on stdio. The list is never empty.
    pub acp: Option<Vec<String>>,
    /// The variable from which `acp`, if it is an adapter, takes the agent's own program.
    pub acp_program_env: Option<String>,
    /// The shell command that installs the program.
    pub install: Option<String>,
    pub(super) table: AgentKeys,
}

impl Policy {
    /// Lists the shipped agents and the policy's own, sorted by name.
    pub fn agents(&self, places: &Places) -> Result<Vec<Agent>> {
        let all = self.settings.agents.with_shipped(places)?;
        all.0.iter().map(|(name, table)| Agent::new(name, table)).collect()
    }

    /// Finds one agent. The error lists the names that there are.
    pub fn agent(&self, places: &Places, name: &str) -> Result<Agent> {
        Agent::new(name, self.settings.agents.with_shipped(places)?.find(name)?)
    }

    /// Gives this policy with all that the agent needs laid over it, under the ceiling.
    pub fn with_agent(&self, places: &Places, agent: &Agent, host: Variables) -> Result<Self> {
        let table = &agent.table;
        let mut needs = Layer {
            network: NetworkKeys { allow: table.hosts.clone(), ..NetworkKeys::default() },
            persist: table.persist.clone(),
            env_set: table.env.clone(),
            start_hooks: table.prepare.clone().map(|script| vec![script]),
            ..Layer::default()
        };
        let login = agent.login_secret(self, places, host).transpose();
        let login = login.map_err(|why| agent.has_no_key(Some(why)))?;
        // Without a login the script only tidies up, which is not worth a refusal by the ceiling.
        if let Some(script) = &table.login.prepare
            && (login.is_some() || self.bounds.ceiling.start_hooks.is_none())
        {
            needs.start_hooks.get_or_insert_default().push(script.clone());
        }
        // A login may be for another API than the keys are.
        let is_in_use = |url: &Sourced<BaseUrl>| {
            login.is_none() || url.value.server.is_within(values(&table.login.hosts))
        };
        let url = agent.base_url(host)?.filter(is_in_use);
        if let Some(Sourced { value: url, origin }) = &url {
            self.check_not_denied(&url.server)?;
            let server = Sourced { value: url.server.clone(), origin: origin.clone() };
            needs.network.allow.get_or_insert_default().push(server);
            // An agent may behave otherwise once the variable is set, even to its default.
            if let Some(variable) = table.base_url_env.as_ref()
                && origin != shipped::AGENTS.name
            {
                let text = Sourced { value: url.text.clone(), origin: origin.clone() };
                needs.env_set.insert(variable.value.clone(), text);
            }
        }
        if login.is_none() && !agent.keys_wanted(self, host).is_empty() {
            return Err(agent.has_no_key(None));
        }
        // A secret that the policy already has stays as it is.
        let keys =
            agent.keys(self, host).filter(|(name, _)| self.settings.secrets.get(name).is_none());
        let keys =
            keys.map(|(name, terms)| Ok((name.clone(), self.with_default_host(terms, &url)?)));
        needs.secrets = Secrets(Some(keys.chain(login.map(Ok)).collect::<Result<_>>()?));

        let mut settings = self.settings.clone();
        settings.overlay(needs);
        self.with_settings(settings, places)
    }

    /// A key that names no hosts goes to the model's API.
    fn with_default_host(&self, key: &SecretKeys, url: &Setting<BaseUrl>) -> Result<SecretKeys> {
        let has_reach = key.is_exposed() || !entries(&key.hosts).is_empty();
        let Some(Sourced { value: url, origin }) = url.as_ref().filter(|_| !has_reach) else {
            return Ok(key.clone());
        };
        ensure!(
            url.is_tls || self.is_on_this_machine(&url.server),
            "{origin}: the key would travel to {} unencrypted\nUse an https:// URL.",
            url.server
        );
        let server = Sourced { value: url.server.clone(), origin: origin.clone() };
        Ok(SecretKeys { hosts: Some(vec![server]), ..key.clone() })
    }

    pub(super) fn is_on_this_machine(&self, server: &Destination) -> bool {
        server.is_localhost()
            || match &server.host {
                HostPattern::Name(name) => {
                    self.network.pin.get(name).is_some_and(|at| at.is_loopback())
                }
                HostPattern::Address(at) => at.is_loopback(),
                HostPattern::Beneath(_) => false,
            }
    }
}

impl Agent {
    fn new(name: &str, table: &AgentKeys) -> Result<Self> {
        fn of<T: Clone>(setting: &Setting<T>) -> Option<T> {
            setting.as_ref().map(|set| set.value.clone())
        }
        let command = of(&table.command).with_context(|| {
            format!("{}: the agent {name} has no command\nSet agents.{name}.command.", table.origin)
        })?;
        Ok(Self {
            name: name.to_owned(),
            command,
            headless: of(&table.headless),
            after_init: of(&table.after_init),
            acp: of(&table.acp),
            acp_program_env: of(&table.acp_program_env),
            install: of(&table.install),
            table: table.clone(),
        })
    }

    /// Gives the address of the model's API: the one in the host's variable, or else the table's.
    pub fn base_url(&self, host: Variables) -> Result<Setting<BaseUrl>> {
        let variable = self.table.base_url_env.as_ref().map(|set| &set.value);
        let given = variable.and_then(|name| Some((name, host(name).filter(|it| !it.is_empty())?)));
        let Some((name, text)) = given else { return Ok(self.table.base_url.clone()) };
        let origin = format!("${name}");
        let value = text.to_string_lossy().parse().map_err(|error| anyhow!("{origin}: {error}"))?;
        Ok(Some(Sourced { value, origin }))
    }

    /// Names the agent's keys that have a source on this host.
    pub fn keys_at_hand(&self, policy: &Policy, host: Variables) -> Vec<String> {
        self.keys(policy, host).map(|(name, _)| name.clone()).collect()
    }

    /// Names the variables of which one must be set. There are none if the agent has a key, or
    /// needs none. A [login](Self::login) does in their place.
    pub fn keys_wanted(&self, policy: &Policy, host: Variables) -> Vec<String> {
        if value(&self.table.keyless) == Some(true) || self.keys(policy, host).next().is_some() {
            return Vec::new();
        }
        self.table.secrets.source_variables().cloned().collect()
    }

    fn keys(
        &self,
        policy: &Policy,
        host: Variables,
    ) -> impl Iterator<Item = (&String, &SecretKeys)> {
        self.table.secrets.iter().filter(move |(name, terms)| {
            policy.settings.secrets.get(name).is_some()
                || terms.variable().is_none_or(|name| host(name).is_some_and(|it| !it.is_empty()))
        })
    }

    /// `no_login` says why the login cannot be lent, if the agent takes one.
    fn has_no_key(&self, no_login: Option<Error>) -> Error {
        let name = &self.name;
        let mut remedy = String::new();
        if let Some((key, _)) = self.table.secrets.iter().next() {
            let wanted: Vec<_> = self.table.secrets.source_variables().cloned().collect();
            remedy = format!(
                "Set {}, or give agents.{name}.secrets.{key} a from_file or from_command in your \
                 policy. ",
                wanted.join(" or ")
            );
        }
        let mut cause = String::new();
        if let Some((why, kind)) = no_login.zip(value(&self.table.login.kind).flatten()) {
            cause = format!(", and no login to borrow: {why:#}");
            remedy +=
                &format!("For a subscription, log in with `{}` outside a cell. ", kind.name());
        }
        anyhow!("the agent {name} has no key{cause}\n{remedy}The cell gets only a placeholder.")
    }
}
