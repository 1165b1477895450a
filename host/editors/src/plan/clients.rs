//! Which of a client's settings files get which edits, and which of them are taken back.

use anyhow::{Result, ensure};
use hotcell_text::escaped;
use serde_json::Value;

use super::Plan;
use super::files::id;
use crate::catalogue::Client;
use crate::edit::{Edit, Goal};
use crate::file::SettingsFile;
use crate::server::{Server, only_narrow};
use crate::{opencode, variables};

impl Plan<'_> {
    pub(super) fn set_up_client(
        &mut self,
        editor: &str,
        client: &Client,
        keep_builtins: bool,
        keep_options: bool,
    ) -> Result<()> {
        let server = Server::read(client, self.places)?;
        let extras = server.extras(client);
        // The entry may have come with a clone, and we are about to approve it for good.
        ensure!(
            keep_options || only_narrow(&extras),
            "hotcell's entry in {} has what could widen a cell: {}\n\
             Remove that or, if it is your own, accept it with --keep-options.",
            client.server.file,
            escaped(&extras.join(" "))
        );
        if !extras.is_empty() {
            self.notes.push(format!(
                "hotcell's entry in {} keeps what it had; check that you want it: {}",
                client.server.file,
                extras.join(" ")
            ));
        }
        self.projects.get_or_insert_default().insert(server.project(self.places));
        for name in client.files() {
            let file = SettingsFile::named(name, self.places);
            // Other workspaces may rely on what is in the user's own settings.
            let holder = self.holder(editor);
            let shared = self.receipt(&file).holders.iter().any(|other| *other != holder);
            let edits = self.edits(client, &server, name, keep_builtins && !shared)?;
            match edits.first() {
                None => self.release(&file, editor)?,
                Some(Edit { key, goal: Goal::Default(Value::String(text)) }) if key.is_empty() => {
                    if file.read()?.is_none() {
                        self.create(&file, text);
                    }
                }
                Some(_) => self.edit(&file, &edits)?,
            }
            if !edits.is_empty() {
                self.hold(&file, editor);
            }
        }
        self.next.push(client.next.clone());
        Ok(())
    }

    fn edits(
        &self,
        client: &Client,
        server: &Server,
        file: &str,
        keep_builtins: bool,
    ) -> Result<Vec<Edit>> {
        let mut edits = Vec::new();
        if file == client.server.file {
            edits = server.edits(client, self.places);
            if let Some(forward) = &client.forward {
                let secrets = variables::of_secrets(self.places);
                let names = variables::forwarded().chain(secrets.iter().map(String::as_str));
                edits.extend(names.map(|name| forward.edit(name)));
            }
        }
        // A rule for every tool must become a table before any other rule is put in.
        if client.ordered_rules && file == client.server.file {
            edits.extend(opencode::rule_as_table(&server.settings, &[]));
        }
        let wanted = client.wanted(keep_builtins).filter(|setting| setting.file == file);
        edits.extend(wanted.flat_map(|setting| setting.edits(self.places)));
        if client.ordered_rules && !keep_builtins {
            edits.extend(opencode::Rules::read(self.places)?.denials(file));
        }
        Ok(edits)
    }

    pub(super) fn take_back_client(
        &mut self,
        editor: &str,
        client: &Client,
        named: bool,
    ) -> Result<()> {
        let files = client.files().into_iter().map(|it| (it, SettingsFile::named(it, self.places)));
        let files: Vec<_> = files.collect();
        if self.receipt(&files[0].1).holders.contains(&self.holder(editor)) {
            return files.iter().try_for_each(|(_, file)| self.release(file, editor));
        }
        let server = match Server::read(client, self.places) {
            Ok(server) => Some(server).filter(Server::was_written_by_init),
            Err(error) if named => return Err(error),
            // It may be an editor that hotcell never had to do with.
            Err(_) => None,
        };
        for (name, file) in &files {
            match &server {
                Some(server)
                    if file.in_workspace && !self.receipts.files.contains_key(&id(file)) =>
                {
                    self.remove_without_receipt(file, &self.edits(client, server, name, false)?)?;
                }
                _ => self.release(file, editor)?,
            }
        }
        Ok(())
    }
}
