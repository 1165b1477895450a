//! Roles: what a connection gives up when it is started with `--role`.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail, ensure};
use hotcell_protocol::message::Program;

use super::command_line::{self, Prefix, Word};
use super::document::Item;
use super::layer::{Listing, Setting, Sourced, add, entries, replace, value};
use super::widening::Widening;
use super::wording::{literal, quoted};
use super::{Policy, keys};

const MOST_ROLES: usize = 100;

/// The restrictions of one `[roles.NAME]` table, which a session applies to each call.
#[derive(Debug, Clone)]
pub struct Role {
    /// The name that `--role` gives.
    pub name: String,
    /// Whether the role may write no file.
    pub read_only: bool,
    /// The words that a command must start with. Without a list, any command may run.
    commands: Option<Vec<Prefix>>,
}

/// What one layer or several say of each role.
#[derive(Debug, Clone, Default)]
pub struct Roles(BTreeMap<String, RoleKeys>);

/// The keys of one `[roles.NAME]` table, in one layer or several.
#[derive(Debug, Clone, Default)]
pub struct RoleKeys {
    pub read_only: Setting<bool>,
    pub commands: Listing<Prefix>,
}

impl Policy {
    /// Finds a role. The error lists the names that there are.
    pub fn role(&self, name: &str) -> Result<Role> {
        let Roles(all) = &self.settings.roles;
        let Some(RoleKeys { read_only, commands }) = all.get(name) else {
            let names: Vec<_> = all.keys().map(String::as_str).collect();
            bail!("the policy has no role {}\nIts roles are: {}.", quoted(name), names.join(", "));
        };
        Ok(Role {
            name: name.to_owned(),
            read_only: value(read_only) == Some(true),
            commands: commands.as_ref().map(|all| all.iter().map(|it| it.value.clone()).collect()),
        })
    }
}

impl Role {
    /// Whether the role's commands are filtered. They then take no variables and no input, by which
    /// an allowed program could be made to run another.
    pub fn filters(&self) -> bool {
        self.commands.is_some()
    }

    /// Refuses `what`, a way to steer a command, if commands are filtered.
    pub fn check_steering(&self, what: &str) -> Result<()> {
        ensure!(
            !self.filters(),
            "the role {} may not give a command {what}\nIts commands are filtered by \
             roles.{}.commands, and that could make one run another.",
            self.name,
            self.name
        );
        Ok(())
    }

    /// Refuses a program that is not one plain command on the role's list, if the role has a list.
    pub fn check_program(&self, program: &Program) -> Result<()> {
        let Some(allowed) = &self.commands else { return Ok(()) };
        let passes = match program {
            Program::Argv(argv) => {
                allowed.iter().any(|prefix| prefix.starts(argv.iter().map(|word| Some(&**word))))
            }
            Program::Shell(line) => {
                let words = str::from_utf8(line).map_err(Into::into).and_then(command_line::words);
                let words = words.map_err(|why| self.refusal(&why.to_string(), allowed))?;
                allowed.iter().any(|prefix| prefix.starts(words.iter().map(Word::literal)))
            }
        };
        if passes { Ok(()) } else { Err(self.refusal("it is not on the list", allowed)) }
    }

    fn refusal(&self, why: &str, allowed: &[Prefix]) -> anyhow::Error {
        let (name, list) = (&self.name, allowed.iter().map(|prefix| format!("`{prefix}`")));
        let may = match allowed {
            [] => "no command".to_owned(),
            _ => format!(
                "one plain command that starts with {}",
                list.collect::<Vec<_>>().join(", ")
            ),
        };
        anyhow!(
            "the role {name} may not run this command: {why}\n\
             It may run {may}. A person can add to roles.{name}.commands in the policy."
        )
    }
}

impl Roles {
    pub fn iter(&self) -> impl Iterator<Item = (&String, &RoleKeys)> {
        self.0.iter()
    }

    pub fn overlay(&mut self, over: Self) {
        for (name, RoleKeys { read_only, commands }) in over.0 {
            let under = self.0.entry(name).or_default();
            replace(&mut under.read_only, read_only);
            add(&mut under.commands, commands, PartialEq::eq);
        }
    }

    /// What `workspace` lets these roles do that they could not. A role that only it has is no
    /// wider than no role.
    pub fn loosened_by(&self, workspace: &Self) -> Vec<Widening> {
        let mut found = Vec::new();
        for (name, theirs) in workspace.iter() {
            let Some(ours) = self.0.get(name) else { continue };
            let mut widens = |setting: String, origin: &String| {
                let value = format!("{{ {name}.{setting} }}");
                found.push(Widening { key: "roles", value, origin: origin.clone() });
            };
            if let (Some(Sourced { value: false, origin }), Some(true)) =
                (&theirs.read_only, value(&ours.read_only))
            {
                widens("read_only = false".to_owned(), origin);
            }
            for Sourced { value: prefix, origin } in ours.beyond(theirs) {
                widens(format!("commands = [{}]", literal(&prefix.to_string())), origin);
            }
        }
        found
    }

    pub fn bound(&mut self, ceiling: &Self) -> Result<()> {
        for (name, bound) in ceiling.iter() {
            let terms = self.0.entry(name.clone()).or_default();
            if let Some(Sourced { value: prefix, origin }) = bound.beyond(terms).next() {
                bail!(
                    "{origin}: the command `{prefix}` for the role {name} is beyond the operator's \
                     ceiling\nRemove it, or ask whoever keeps /etc/hotcell/ceiling.toml."
                );
            }
            if value(&bound.read_only) == Some(true) {
                terms.read_only.clone_from(&bound.read_only);
            }
            if terms.commands.is_none() {
                terms.commands.clone_from(&bound.commands);
            }
        }
        Ok(())
    }
}

impl RoleKeys {
    /// The commands of `other` that these terms do not allow.
    fn beyond<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a Sourced<Prefix>> {
        entries(&other.commands).iter().filter(|asked| {
            let refuses =
                |own: &Vec<Sourced<Prefix>>| !own.iter().any(|it| it.value.covers(&asked.value));
            self.commands.as_ref().is_some_and(refuses)
        })
    }
}

pub fn read(table: &Item) -> Result<Roles> {
    let roles = table.table()?;
    if roles.len() > MOST_ROLES {
        return Err(table.error(format!("there are over {MOST_ROLES} roles")));
    }
    let read = |(name, role): (&str, Item)| {
        let plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
        if !(1..=64).contains(&name.len()) || !name.chars().all(plain) {
            return Err(role.error("a role's name is 1 to 64 letters, digits, - and _"));
        }
        Ok((name.to_owned(), read_terms(&role)?))
    };
    roles.into_iter().map(read).collect::<Result<_>>().map(Roles)
}

fn read_terms(role: &Item) -> Result<RoleKeys> {
    let prefix = |item: &Item| Ok(item.sourced(item.blame(Prefix::parse(item.word()?))?));
    let mut terms = RoleKeys::default();
    for (key, item) in role.table()? {
        match key {
            "read_only" => terms.read_only = Some(item.truth()?),
            "commands" => terms.commands = Some(item.list(prefix)?),
            _ => return Err(keys::unknown_among(&item, &role.key, &["commands", "read_only"])),
        }
    }
    Ok(terms)
}
