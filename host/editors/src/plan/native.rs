//! `--native`: Codex keeps its own tools, and a cell carries them out.

use std::env;

use anyhow::{Result, bail, ensure};
use hotcell_text::{escaped, escaped_path};

use super::Plan;
use super::files::id;
use crate::catalogue::{Client, Editor};
use crate::edit::{Edit, Goal, Step};
use crate::executor::Environments;
use crate::file::SettingsFile;
use crate::launch;
use crate::server::Server;

const CODEX: &str = Editor::Codex.name();
const AFTER_REMOVAL: &str = "Codex's own tools then run outside a cell, in every project that \
    does not turn them off";

impl Plan<'_> {
    /// Every set-up points the link that Codex's environment runs at this program.
    pub(super) fn check_own_program(&self, native: bool) -> Result<()> {
        let is_run = native || Environments::read(self.places).is_ok_and(|it| it.has_hotcell());
        let program = env::current_exe()?;
        ensure!(
            !is_run || !self.places.is_in_a_workspace(&program),
            "Codex would run {} in every project, and that lies in a workspace, where a cell can \
             replace it\nInstall hotcell elsewhere, and run this again.",
            escaped_path(&program)
        );
        Ok(())
    }

    pub(super) fn set_up_native(&mut self, client: &Client) -> Result<()> {
        let environments = Environments::read(self.places)?;
        environments.check_name_is_free()?;
        let server = Server::read(client, self.places)?;
        let extras = server.extras(client);
        ensure!(
            extras.is_empty(),
            "hotcell's entry in {} has options that --native would drop: {}\n\
             Say in hotcell.toml what you need of them, and remove them from the entry.",
            client.server.file,
            escaped(&extras.join(" "))
        );
        self.projects.get_or_insert_default();
        for name in client.files() {
            let file = SettingsFile::named(name, self.places);
            let web = client.web_switches().filter(|setting| setting.file == name);
            let edits: Vec<_> = web.flat_map(|setting| setting.edits(self.places)).collect();
            if edits.is_empty() {
                self.release(&file, CODEX)?;
            } else {
                self.edit(&file, &edits)?;
                self.hold(&file, CODEX);
            }
        }
        self.drop_server_without_receipt(client, &server)?;

        self.edit(&environments.file, &Environments::edits())?;
        self.hold(&environments.file, CODEX);
        if self.changes_file(&environments.file) {
            self.questions.push(format!(
                "{} is yours and holds in every project. Codex will then run its commands, patches \
                 and image views in a cell wherever you start it, and will start no MCP server \
                 that is a command.",
                environments.file.shown()
            ));
        }
        self.warn_of_other_projects(client);
        self.next.push("Start Codex here, and trust the folder.".into());
        Ok(())
    }

    /// An entry that came with a clone has no receipt. Nor have the denials beside it, which would
    /// leave Codex without tools.
    fn drop_server_without_receipt(&mut self, client: &Client, server: &Server) -> Result<()> {
        let settings =
            self.planned_value(&SettingsFile::named(&client.server.file, self.places))?;
        if !server.is_in(&settings) {
            return Ok(());
        }
        for name in client.files() {
            let mut edits = Vec::new();
            if name == client.server.file {
                edits = server.edits(client, self.places);
            }
            let settings = client.settings.iter().filter(|setting| setting.file == name);
            edits.extend(settings.flat_map(|setting| setting.edits(self.places)));
            let steps: Vec<_> = edits.iter().flat_map(steps_as_if_ours).collect();
            self.undo_steps(&SettingsFile::named(name, self.places), &steps)?;
        }
        Ok(())
    }

    fn warn_of_other_projects(&mut self, client: &Client) {
        for folder in launch::workspaces(self.places) {
            let has_server =
                Server::read(client, &self.places.at(&folder)).is_ok_and(|it| it.exists());
            if has_server && folder != self.places.workspace {
                let warning = format!(
                    "{} has Codex work through `hotcell mcp`, so Codex has no tools there until \
                     you run `hotcell init --editor codex --native` in it too.",
                    escaped_path(&folder)
                );
                match self.questions.is_empty() {
                    true => self.notes.push(warning),
                    false => self.questions.push(warning),
                }
            }
        }
    }

    /// Makes way for `hotcell mcp`, which Codex does not start without its local environment.
    pub(super) fn leave_native(&mut self) -> Result<()> {
        let environments = Environments::read(self.places)?;
        if !environments.has_hotcell() || environments.starts_servers() {
            return Ok(());
        }
        let file = &environments.file;
        self.release(file, CODEX)?;
        if !self.changes_file(file) {
            bail!(
                "Codex would not start `hotcell mcp`, because {} has it work in a cell in every \
                 project\nAdd --native. Or take that back for all projects with `hotcell init \
                 --editor codex --native --remove`.",
                file.shown()
            );
        }
        self.questions.push(format!(
            "{} is yours and holds in every project. It loses hotcell's environment. \
             {AFTER_REMOVAL}.",
            file.shown()
        ));
        Ok(())
    }

    /// The environment stays while another workspace has asked for it, unless `everywhere`.
    pub(super) fn take_back_native(&mut self, everywhere: bool) -> Result<()> {
        let (file, holder) = (Environments::file(self.places), self.holder(CODEX));
        match self.receipts.files.get_mut(&id(&file)) {
            Some(receipt) if everywhere => receipt.holders = [holder].into(),
            None if everywhere && Environments::read(self.places)?.has_hotcell() => {
                let edits = Environments::edits();
                let steps: Vec<_> = edits.iter().flat_map(steps_as_if_ours).collect();
                self.undo_steps(&file, &steps)?;
            }
            _ => {}
        }
        self.release(&file, CODEX)?;
        if self.changes_file(&file) {
            self.notes.push(format!("hotcell's environment goes. {AFTER_REMOVAL}."));
        } else if self.receipts.files.contains_key(&id(&file)) {
            self.notes.push(format!(
                "{} stays, because other workspaces were set up with it, so Codex still works in a \
                 cell here. Add --editor codex --native to take it back for all.",
                file.shown()
            ));
        }
        Ok(())
    }
}

/// The steps that `init` takes for `edit` in an empty file.
fn steps_as_if_ours(edit: &Edit) -> Vec<Step> {
    let made = (1..=edit.key.len()).map(|length| Step::Made { key: edit.key[..length].to_vec() });
    let key = edit.key.clone();
    let last = match edit.goal.clone() {
        Goal::Set(value) | Goal::Default(value) => vec![Step::Set { key, value, was: None }],
        Goal::Add(item) => vec![Step::Added { key, item }],
        Goal::EndWith(_) => Vec::new(),
    };
    made.chain(last).collect()
}
