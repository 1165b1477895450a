//! `[secrets.NAME]`: where a secret comes from and where it may go. No value is read here.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::backend::read_command;
use super::ceiling::beyond;
use super::destination::Destination;
use super::document::Item;
use super::http::{self, Exception, RuleSetting, Scope};
use super::keys;
use super::layer::{Layer, Listing, Setting, Sourced, add, entries, replace, value, values};
use super::login::Login;
use super::network::read_destination;
use super::source::Located;
use super::widening::Widening;
use super::wording::spelled;

const MOST_SECRETS: usize = 100;
const KEYS: [&str; 6] = ["from_env", "from_file", "from_command", "hosts", "rules", "expose"];

/// A secret in force: where its value comes from, and where that may go.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Secret {
    /// The name of its variable in the cell.
    pub name: String,
    /// The file and line that set its source.
    pub origin: String,
    /// Where the brain fetches the value.
    pub source: SecretSource,
    /// Who gets the value.
    pub reach: SecretReach,
}

/// Where on the host the value of a secret is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SecretSource {
    /// In the variable of this name.
    Env(String),
    /// In this file, whose path has no symlink in it and need not exist.
    File(PathBuf),
    /// In what this program prints, given these arguments.
    Command(Vec<String>),
    /// In an agent's login file, whose tokens are renewed from time to time.
    Login(Login),
}

/// Who gets the value of a secret.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SecretReach {
    /// The broker sends the value to these hosts, and the cell sees a placeholder. The list is
    /// never empty.
    Hosts(Vec<Destination>),
    /// The cell gets the value itself.
    Exposed,
}

/// What one layer or several say of each secret. `None` is a table that was left out.
#[derive(Debug, Clone, Default)]
pub struct Secrets(pub Option<BTreeMap<String, SecretKeys>>);

/// The keys of one `[secrets.NAME]` table, in one layer or several.
#[derive(Debug, Clone, Default)]
pub struct SecretKeys {
    /// Where the table is.
    pub origin: String,
    pub source: Setting<Source>,
    pub hosts: Listing<Destination>,
    pub rules: RuleSetting,
    pub expose: Setting<bool>,
    /// It is for another cell. No file sets this.
    pub is_withheld: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    Env(String),
    File(Located),
    Command(Vec<String>),
    /// No file sets this: an agent's `login` table leads to it.
    Login(Login, Located),
}

impl Secret {
    /// Lists the hosts that get the value. An exposed secret has none.
    pub fn hosts(&self) -> &[Destination] {
        match &self.reach {
            SecretReach::Hosts(hosts) => hosts,
            SecretReach::Exposed => &[],
        }
    }
}

impl super::Policy {
    /// Names the host's variables that hold secrets, those for another cell included. No program
    /// that the brain starts on the way to a cell gets them.
    pub fn secret_sources(&self) -> Vec<String> {
        self.settings.secrets.source_variables().cloned().collect()
    }

    /// Lists the sources of the secrets that are for another cell.
    pub fn withheld_secrets(&self) -> impl Iterator<Item = SecretSource> {
        let withheld = self.settings.secrets.iter().filter(|(_, terms)| terms.is_withheld);
        withheld.filter_map(|(_, terms)| terms.source().cloned()).map(SecretSource::from)
    }
}

impl From<Source> for SecretSource {
    fn from(source: Source) -> Self {
        match source {
            Source::Env(name) => Self::Env(name),
            Source::File(file) => Self::File(file.path),
            Source::Command(words) => Self::Command(words),
            Source::Login(login, _) => Self::Login(login),
        }
    }
}

impl Source {
    /// Its key and value in a policy file.
    pub fn shown(&self) -> (&'static str, Value) {
        match self {
            Self::Env(name) => ("from_env", json!(name)),
            Self::File(file) => ("from_file", json!(spelled(&file.path))),
            Self::Command(words) => ("from_command", json!(words)),
            Self::Login(login, _) => ("login", json!(spelled(&login.file))),
        }
    }
}

impl Secrets {
    pub fn iter(&self) -> impl Iterator<Item = (&String, &SecretKeys)> {
        self.0.iter().flatten()
    }

    pub fn get(&self, name: &str) -> Option<&SecretKeys> {
        self.0.as_ref()?.get(name)
    }

    pub fn hosts(&self) -> Vec<Sourced<Destination>> {
        self.iter().flat_map(|(_, terms)| entries(&terms.hosts)).cloned().collect()
    }

    /// Each `from_file` and each login's file, with its origin.
    pub fn files(&self) -> impl Iterator<Item = (&Located, &String)> {
        self.iter().filter_map(|(_, terms)| match &terms.source {
            Some(Sourced { value: Source::File(file) | Source::Login(_, file), origin }) => {
                Some((file, origin))
            }
            _ => None,
        })
    }

    /// The host's variables that hold a secret, or have the name of one.
    pub fn variables(&self) -> Vec<String> {
        self.source_variables().chain(self.iter().map(|(name, _)| name)).cloned().collect()
    }

    pub fn source_variables(&self) -> impl Iterator<Item = &String> {
        self.iter().filter_map(|(_, terms)| terms.variable())
    }

    /// Hosts add up and rules are replaced. A layer that turns from hosts to `expose`, or back,
    /// drops the other.
    pub fn overlay(&mut self, over: Self) {
        for (name, SecretKeys { origin, source, hosts, rules, expose, .. }) in
            over.0.into_iter().flatten()
        {
            let under = self.0.get_or_insert_default().entry(name).or_default();
            under.origin = origin;
            replace(&mut under.source, source);
            if value(&expose) == Some(true) {
                (under.hosts, under.rules) = (None, None);
            } else if !entries(&hosts).is_empty() {
                under.expose = None;
            }
            add(&mut under.hosts, hosts, PartialEq::eq);
            replace(&mut under.rules, rules);
            replace(&mut under.expose, expose);
        }
    }

    /// What `workspace` does with secrets that these, the user's own, did not. Each widening names
    /// the source that is in force in `merged`: trust in a host for one secret is not trust for
    /// another secret of the same name.
    pub fn loosened_by(&self, workspace: &Layer, merged: &Self) -> Vec<Widening> {
        let (mut found, none) = (Vec::new(), SecretKeys::default());
        for (name, theirs) in workspace.secrets.iter() {
            let ours = self.get(name).unwrap_or(&none);
            let in_force = merged.get(name).and_then(SecretKeys::source);
            let mut widens = |source: Option<&Source>, reach: Option<String>, origin: &String| {
                let source = source.map(Source::shown).map(|(key, it)| format!("{key} = {it}"));
                let terms: Vec<_> = source.into_iter().chain(reach).collect();
                let value = format!("{{ {name} = {{ {} }} }}", terms.join(", "));
                found.push(Widening { key: "secrets", value, origin: origin.clone() });
            };
            let is_ours = in_force == ours.source();
            // Trust in a secret that has rules is not trust in the same secret without them.
            let rules =
                theirs.rules.as_ref().map(|it| format!("rules = {}", http::shown(&it.value)));
            if let Some(Sourced { value: source, origin }) = &theirs.source
                && Some(source) != ours.source()
            {
                widens(Some(source), rules.clone(), origin);
            }
            for Sourced { value: host, origin } in entries(&theirs.hosts) {
                if !(is_ours && host.is_within(values(&ours.hosts))) {
                    let mut reach = format!("hosts = [\"{host}\"]");
                    reach.extend(rules.iter().flat_map(|rules| [", ", rules]));
                    reach += &workspace.network.rules.as_terms_of(host);
                    widens(in_force, Some(reach), origin);
                }
            }
            if let (Some(Sourced { value: asked, origin }), Some(before)) =
                (&theirs.rules, &ours.rules)
                && !asked.iter().all(|rule| rule.is_within(&before.value))
            {
                widens(in_force, rules, origin);
            }
            if let Some(Sourced { value: true, origin }) = &theirs.expose
                && !(is_ours && ours.is_exposed())
            {
                widens(in_force, Some("expose = true".to_owned()), origin);
            }
        }
        found
    }

    /// A ceiling that has the table allows only the secrets in it, each within its terms.
    pub fn bound_by(&mut self, ceiling: &Self, exceptions: &Listing<Exception>) -> Result<()> {
        if ceiling.0.is_none() {
            return Ok(());
        }
        for (name, terms) in self.0.iter_mut().flatten() {
            let Some(bound) = ceiling.get(name) else {
                return Err(beyond(&terms.origin, &format!("the secret {name}")));
            };
            if let Some(Sourced { value: source, origin }) = &terms.source
                && bound.source().is_some_and(|only| only != source)
            {
                return Err(beyond(origin, &format!("this source of the secret {name}")));
            }
            if let Some(Sourced { value: true, origin }) = &terms.expose
                && !value(&bound.expose).unwrap_or(bound.hosts.is_none() && bound.rules.is_none())
            {
                return Err(beyond(origin, &format!("exposing the secret {name}")));
            }
            for Sourced { value: host, origin } in entries(&terms.hosts) {
                if bound.hosts.is_some() && !host.is_within(values(&bound.hosts)) {
                    return Err(beyond(origin, &format!("sending the secret {name} to {host}")));
                }
            }
            if let Some(most) = bound.rules.as_ref().filter(|_| !terms.is_exposed()) {
                http::bound_list(&mut terms.rules, &Scope::Secret(name.clone()), exceptions, most)?;
            }
        }
        Ok(())
    }

    /// Refuses a secret that the layers together leave incomplete.
    pub fn in_force(&self) -> Result<Vec<Secret>> {
        let given = self.iter().filter(|(_, terms)| !terms.is_withheld);
        given.map(|(name, terms)| terms.complete(name)).collect()
    }
}

impl SecretKeys {
    pub fn source(&self) -> Option<&Source> {
        self.source.as_ref().map(|set| &set.value)
    }

    /// The host's variable that it comes from.
    pub fn variable(&self) -> Option<&String> {
        match self.source() {
            Some(Source::Env(name)) => Some(name),
            _ => None,
        }
    }

    pub fn is_exposed(&self) -> bool {
        value(&self.expose) == Some(true)
    }

    fn complete(&self, name: &str) -> Result<Secret> {
        let Some(Sourced { value: source, origin }) = self.source.clone() else {
            bail!(
                "{}: the secret {name} has no source\nGive it from_env, from_file or from_command.",
                self.origin
            );
        };
        if let Some(Sourced { origin, .. }) = self.rules.as_ref().filter(|_| self.is_exposed()) {
            bail!(
                "{origin}: the secret {name} has rules and expose = true, which exclude each other\n\
                 No rule can hold for a value that the cell has. Give the secret hosts instead."
            );
        }
        let reach = match entries(&self.hosts) {
            _ if self.is_exposed() => SecretReach::Exposed,
            [] => bail!(
                "{}: the secret {name} needs either hosts or expose = true\n\
                 With hosts, the cell sees only a placeholder. With expose, it gets the value.",
                self.origin
            ),
            _ => SecretReach::Hosts(values(&self.hosts).cloned().collect()),
        };
        Ok(Secret { name: name.to_owned(), origin, source: source.into(), reach })
    }
}

pub fn read(table: &Item) -> Result<Secrets> {
    let secrets = table.table()?;
    if secrets.len() > MOST_SECRETS {
        return Err(table.error(format!("there are over {MOST_SECRETS} secrets")));
    }
    let read = |(name, secret): (&str, Item)| match is_variable(name) {
        true => Ok((name.to_owned(), read_terms(&secret)?)),
        false => Err(secret.error("a secret's name is that of a variable, such as API_TOKEN")),
    };
    secrets.into_iter().map(read).collect::<Result<_>>().map(|all| Secrets(Some(all)))
}

/// A name that a shell can expand. A pasted key seldom is one.
pub fn is_variable(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// No error quotes a source: someone may have pasted the value there.
fn read_terms(secret: &Item) -> Result<SecretKeys> {
    let mut terms = SecretKeys { origin: secret.origin(), ..SecretKeys::default() };
    let table = secret.table().map_err(|_| {
        secret.error("a policy holds no secret's value\nWrite a table that has its source, such as from_env.")
    })?;
    for (key, item) in table {
        let source = match key {
            "from_env" if is_variable(item.word()?) => Source::Env(item.word()?.to_owned()),
            "from_env" => return Err(item.error("write a variable's name, with no $ or value")),
            "from_file" => Source::File(item.located()?),
            "from_command" => Source::Command(read_program(&item)?.value),
            "hosts" => {
                terms.hosts = Some(item.list(read_destination)?);
                continue;
            }
            "rules" => {
                terms.rules = Some(http::read_list(&item)?);
                continue;
            }
            "expose" => {
                terms.expose = Some(item.truth()?);
                continue;
            }
            _ => return Err(keys::unknown_among(&item, &secret.key, &KEYS)),
        };
        if terms.source.replace(item.sourced(source)).is_some() {
            return Err(item.error("a secret has one source, and this is its second"));
        }
    }
    if terms.is_exposed() && !entries(&terms.hosts).is_empty() {
        return Err(secret.error(
            "hosts and expose = true exclude each other\n\
             The cell can send an exposed value to every host that it reaches.",
        ));
    }
    Ok(terms)
}

/// A program and its arguments, which no shell splits.
pub fn read_program(item: &Item) -> Result<Sourced<Vec<String>>> {
    const FORM: &str = "Write a list of the program and its arguments, as in [\"pass\", \"api\"].";
    if item.word().is_ok_and(|line| line.contains(char::is_whitespace)) {
        return Err(item.error(format!("no shell splits this line\n{FORM}")));
    }
    let words =
        read_command(item).map_err(|_| item.error(format!("it names no program\n{FORM}")))?;
    if words.value.iter().any(|word| word.contains('\0')) {
        return Err(item.error("a command cannot hold a NUL character"));
    }
    Ok(words)
}
