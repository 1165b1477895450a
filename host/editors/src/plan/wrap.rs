//! `--wrap`: puts another MCP server into a cell of its own, and takes that back.

use anyhow::{Context, Result, anyhow, bail, ensure};
use hotcell_text::{escaped, escaped_path};
use serde_json::Value;

use super::files::{digest, id};
use super::{Choices, Plan};
use crate::catalogue::clients;
use crate::edit::{Edit, Step};
use crate::file::SettingsFile;
use crate::receipts::Receipt;
use crate::syntax;
use crate::wrap::{self, OtherServer, TEMPLATE};

/// Holds the receipts of wrapped servers, in place of an editor.
const WRAP: &str = "wrap";

impl Plan<'_> {
    pub(super) fn wrap(&mut self, name: &str, choices: &Choices) -> Result<()> {
        let servers = self.servers_named(name, choices)?;
        let has_command = servers.iter().any(|server| server.command().is_some());
        for server in servers {
            let (name, file) = (escaped(name), server.file.shown());
            if has_command && server.command().is_none() {
                self.notes.push(format!("`{name}` of {file} is no command, and stays as it is."));
                continue;
            }
            let wrapped = self.wrap_entry(&server, choices);
            wrapped.map_err(|error| anyhow!("cannot wrap `{name}` of {file}: {error:#}"))?;
        }
        Ok(())
    }

    fn wrap_entry(&mut self, server: &OtherServer, choices: &Choices) -> Result<()> {
        let command = server.command().context(
            "it is not a command with a list of arguments, so there is nothing to put in a cell\n\
             Only a stdio server can be wrapped. The client itself talks to one with a URL.",
        )?;
        ensure!(!server.name.starts_with('-'), "its name starts with a dash\nRename it.");
        let file = SettingsFile::at(server.policy_file(self.places), false, self.places);
        self.add_to_policy(&file, &choices.terms.edits(&self.planned_value(&file)?)?)?;
        let policy = self.planned_value(&file)?;
        wrap::check(server, &command, &policy, choices.keep_options, self.places)?;
        self.add_to_policy(&file, &wrap::implied(server, &command[0], &policy, self.places))?;

        let mut receipt = self.receipts.files.remove(&entry_id(server)).unwrap_or_default();
        let edits = server.wrapping(&command);
        // The command that a person has edited since is the one to go back to.
        if server.wrapped_command().is_none() {
            receipt.steps.retain(|step| !matches!(step, Step::Set { .. }));
        }
        let before = self.planned(&server.file)?;
        self.apply(&server.file, &edits, &mut receipt.steps)?;
        // The user's files hold their logins and change all the time, so no copy of one is kept.
        if server.wrapped_command().is_none() && server.file.in_workspace {
            receipt.exact = before.zip(self.planned(&server.file)?.as_deref().map(digest));
        }
        receipt.holders.insert(self.holder(WRAP));
        self.receipts.files.insert(entry_id(server), receipt);

        if server.is_users && (self.changes_file(&server.file) || self.changes_file(&file)) {
            self.questions.push(format!(
                "{} is yours and holds in every project, so `{}` will run in a cell in all of them.",
                server.file.shown(),
                escaped(&server.name)
            ));
        }
        self.advise(server, &file, &self.planned_value(&file)?);
        Ok(())
    }

    /// Each run adds to what is there. The file is `init`'s to remove until a person edits it.
    fn add_to_policy(&mut self, file: &SettingsFile, edits: &[Edit]) -> Result<()> {
        if self.planned(file)?.is_none() {
            self.create(file, TEMPLATE);
        }
        let before = self.planned(file)?.unwrap_or_default();
        self.apply(file, edits, &mut Vec::new())?;
        let after = self.planned(file)?.unwrap_or_default();
        let exact = self.receipts.files.get_mut(&id(file)).and_then(|it| it.exact.as_mut());
        if let Some((_, ours)) = exact.filter(|(_, ours)| *ours == digest(&before)) {
            *ours = digest(&after);
        }
        Ok(())
    }

    fn apply(&mut self, file: &SettingsFile, edits: &[Edit], steps: &mut Vec<Step>) -> Result<()> {
        let saved = self.planned(file)?.unwrap_or_default();
        let mut draft = file.draft(Some(&saved))?.context("the file has no known syntax")?;
        let applied = edits.iter().try_for_each(|edit| draft.apply(edit, steps));
        applied.with_context(|| format!("cannot change {}", file.shown()))?;
        let after = syntax::as_saved(&draft.text, &saved);
        self.change(file, Some(saved), Some(after), 0);
        Ok(())
    }

    fn advise(&mut self, server: &OtherServer, file: &SettingsFile, policy: &Value) {
        let (name, variables) = (escaped(&server.name), server.variables());
        let is_literal = |value: &str| !value.is_empty() && !value.contains(['$', '{']);
        for (key, value) in variables.iter().filter(|(key, _)| !policy["secrets"][key].is_null()) {
            if server.file.in_workspace && value.as_deref().is_some_and(is_literal) {
                self.notes.push(format!(
                    "the value of {key} was in {} already, and stays. Before you commit that file, \
                     remove it there, and put a from_file or from_command in place of from_env in {}.",
                    server.file.shown(),
                    file.shown()
                ));
            }
        }
        let sources = policy["secrets"].as_object().into_iter().flatten();
        for source in sources.filter_map(|(_, terms)| terms["from_env"].as_str()) {
            if variables.iter().all(|(name, _)| *name != source) {
                self.notes.push(format!(
                    "the entry in {} does not have {}, so `{name}` starts only if the client passes \
                     that variable on.",
                    server.file.shown(),
                    escaped(source)
                ));
            }
        }
        let step = format!(
            "Restart `{name}` in your client. It can {}. To give it more, run this again with \
             --allow, --key or --mount, or edit {}.",
            match policy["workspace"]["mode"] == "ro" {
                true => "read the project, and not change it",
                false => "change the project",
            },
            file.shown()
        );
        if !self.next.contains(&step) {
            self.next.push(step);
            self.server_policies.push(file.path.clone());
        }
    }

    pub(super) fn unwrap_named(&mut self, name: &str, choices: &Choices) -> Result<()> {
        self.servers_named(name, choices)?.iter().try_for_each(|server| self.unwrap_entry(server))
    }

    /// Unwraps this workspace's servers, and those of the user's that were wrapped from here alone.
    pub(super) fn unwrap_all(&mut self) -> Result<()> {
        for server in self.readable_servers()? {
            let holder = self.holder(WRAP);
            let receipt = self.receipts.files.get_mut(&entry_id(&server));
            let was_last =
                receipt.is_some_and(|it| it.holders.remove(&holder) && it.holders.is_empty());
            if !server.is_users || was_last {
                self.unwrap_entry(&server)?;
            }
        }
        Ok(())
    }

    fn unwrap_entry(&mut self, server: &OtherServer) -> Result<()> {
        let Receipt { steps, exact, .. } =
            self.receipts.files.remove(&entry_id(server)).unwrap_or_default();
        let Some(command) = server.wrapped_command() else { return Ok(()) };
        let saved = self.planned(&server.file)?;
        match exact.filter(|(_, ours)| Some(ours) == saved.as_deref().map(digest).as_ref()) {
            Some((original, _)) => self.change(&server.file, saved, Some(original), 0),
            None => self.undo_steps(&server.file, &steps)?,
        }
        // There may be no receipt, and a person may have changed the command since.
        let settings = self.planned_value(&server.file)?;
        if server.as_in(&settings).words() != Some(command.clone()) {
            self.apply(&server.file, &server.starting(&command), &mut Vec::new())?;
        }
        self.notes.push(format!("`{}` runs with your full rights again.", escaped(&server.name)));

        let path = server.policy_file(self.places);
        let is_shared = |other: &OtherServer| {
            other.wrapped_command().is_some() && other.policy_file(self.places) == path
        };
        if self.readable_servers()?.iter().any(is_shared) {
            return Ok(());
        }
        let file = SettingsFile::at(path, false, self.places);
        let receipt = self.receipts.files.remove(&id(&file)).unwrap_or_default();
        match self.planned(&file)? {
            Some(text) if receipt.exact.is_some_and(|(_, ours)| ours == digest(&text)) => {
                self.change(&file, Some(text), None, receipt.folders);
            }
            Some(_) => {
                self.notes
                    .push(format!("{} stays, because it was edited", escaped_path(&file.path)));
            }
            None => {}
        }
        Ok(())
    }

    /// The entries of this name in the settings of the chosen editors, or else of all.
    fn servers_named(&self, name: &str, choices: &Choices) -> Result<Vec<OtherServer>> {
        ensure!(name != crate::NAME, "hotcell's own server works in a cell already");
        let mut all = Vec::new();
        for (editor, client) in clients() {
            let is_chosen = choices.editors.contains(editor);
            // A file that cannot be read matters only if it may have the server.
            let read = |file: &SettingsFile| match self.planned_value(file) {
                Err(_) if !is_chosen && self.planned(file).is_ok_and(|text| !has(text, name)) => {
                    Ok(Value::Null)
                }
                other => other,
            };
            if is_chosen || choices.editors.is_empty() {
                all.extend(OtherServer::all(client, self.places, read)?);
            }
        }
        let (named, others): (Vec<_>, Vec<_>) =
            each_once(all).into_iter().partition(|server| server.name == name);
        if named.is_empty() {
            let mut names: Vec<_> = others.iter().map(|server| escaped(&server.name)).collect();
            names.sort();
            names.dedup();
            let known = match names.is_empty() {
                true => "Add it to the client first.".to_owned(),
                false => format!("The servers are: {}.", names.join(", ")),
            };
            bail!(
                "no client's settings here have an MCP server called `{}`\n{known}",
                escaped(name)
            );
        }
        Ok(named)
    }

    /// It may be an editor that hotcell never had to do with whose settings cannot be read.
    fn readable_servers(&self) -> Result<Vec<OtherServer>> {
        let read = |file: &SettingsFile| Ok(self.planned_value(file).unwrap_or_default());
        let mut all = Vec::new();
        for client in clients().values() {
            all.extend(OtherServer::all(client, self.places, read)?);
        }
        Ok(each_once(all))
    }
}

fn has(text: Option<String>, name: &str) -> bool {
    text.is_some_and(|text| text.contains(name))
}

/// Some clients read the files of others.
fn each_once(mut servers: Vec<OtherServer>) -> Vec<OtherServer> {
    let mut seen = std::collections::BTreeSet::new();
    servers.retain(|server| seen.insert(entry_id(server)));
    servers
}

/// An entry has a receipt of its own, so that it and the editor's set-up come and go apart.
fn entry_id(server: &OtherServer) -> String {
    format!("{} {:?}", id(&server.file), server.key)
}
