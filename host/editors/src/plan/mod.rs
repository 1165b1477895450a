//! Every change of one run of `init`, worked out before any is made.

mod clients;
mod files;
mod native;
mod wrap;

use std::collections::BTreeSet;
use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use hotcell_places::{Places, make_private_folder};

use super::catalogue::{Editor, clients};
use super::executor::Environments;
use super::file::SettingsFile;
use super::launch;
use super::receipts::Receipts;
use super::server::Server;
use super::wrap::{OtherServer, Terms};

const POLICY_FILE: &str = "hotcell.toml";
const POLICY: &str = include_str!("../../../../policies/editors/hotcell.toml");
/// Holds the policy file that `init` wrote without an editor.
const NO_EDITOR: &str = "policy";

/// What a person asks of `init`.
pub struct Choices<'a> {
    /// The editors to set up, or to take back.
    pub editors: &'a [Editor],
    /// Whether their own tools stay on.
    pub keep_builtins: bool,
    /// Whether an existing entry is accepted although it could widen a cell.
    pub keep_options: bool,
    /// Whether Codex's own tools work in a cell, in place of hotcell's.
    pub native: bool,
    /// The other MCP server that is to run in a cell, or to come out of it.
    pub wrap: Option<&'a str>,
    /// What that server may have.
    pub terms: &'a Terms,
}

impl Choices<'_> {
    fn check(&self) -> Result<()> {
        ensure!(
            !self.native || self.editors.contains(&Editor::Codex),
            "--native is for Codex, the only client whose own tools can work in a cell\n\
             Add --editor codex. `hotcell agent NAME` runs any other agent whole in a cell."
        );
        Ok(())
    }
}

/// One settings file that a plan creates, edits or removes.
pub struct Change {
    file: SettingsFile,
    /// The file's text as it is saved, or `None` if there is no file.
    pub before: Option<String>,
    /// The file's new text, or `None` if the plan removes the file.
    pub after: Option<String>,
    /// How many folders above the file go with it, if they are empty.
    folders: usize,
}

impl Change {
    /// Gives the file's path, safe to show.
    pub fn name(&self) -> String {
        self.file.shown()
    }
}

/// Every change of one run of `init`. Making a plan writes nothing; [`Self::carry_out`] does.
pub struct Plan<'a> {
    places: &'a Places,
    /// The files that change, in the order in which they are written.
    pub changes: Vec<Change>,
    /// What the person should know about the changes.
    pub notes: Vec<String>,
    /// What reaches beyond this workspace, to which the person must agree first.
    pub questions: Vec<String>,
    /// What a person must still do in the editors.
    pub next: Vec<String>,
    /// The policy files of the servers that are wrapped.
    pub server_policies: Vec<PathBuf>,
    old_receipts: Receipts,
    receipts: Receipts,
    /// The names under which the editors find the workspace. None when a set-up is taken back.
    projects: Option<BTreeSet<String>>,
}

impl<'a> Plan<'a> {
    /// Keeps other runs out while the result is held, since all share the receipts.
    pub fn lock(places: &Places) -> Result<File> {
        let folder = Receipts::folder(places);
        make_private_folder(&folder)?;
        let lock = File::open(folder).and_then(|lock| lock.lock().map(|()| lock));
        lock.context("cannot lock init's receipts")
    }

    fn new(places: &'a Places) -> Result<Self> {
        let receipts = Receipts::load(places)?;
        Ok(Self {
            places,
            changes: Vec::new(),
            notes: Vec::new(),
            questions: Vec::new(),
            next: Vec::new(),
            server_policies: Vec::new(),
            old_receipts: receipts.clone(),
            receipts,
            projects: None,
        })
    }

    /// Plans to give hotcell to the chosen editors, and to write a policy file if there is none.
    pub fn set_up(places: &'a Places, choices: &Choices) -> Result<Self> {
        choices.check()?;
        let Choices { editors, keep_builtins, keep_options, native, wrap, .. } = *choices;
        let mut plan = Self::new(places)?;
        plan.check_own_program(native)?;
        plan.projects = Some(BTreeSet::new());
        let policy = SettingsFile::named(POLICY_FILE, places);
        let only_wraps = editors.is_empty() && wrap.is_some();
        if !only_wraps && policy.path.symlink_metadata().is_err() {
            plan.create(&policy, POLICY);
        }
        if !only_wraps && editors.is_empty() {
            plan.hold(&policy, NO_EDITOR);
        }
        for (editor, client) in clients().iter().filter(|(editor, _)| editors.contains(editor)) {
            plan.hold(&policy, editor.name());
            match editor {
                Editor::Codex if native => {
                    plan.set_up_native(client)?;
                    continue;
                }
                Editor::Codex => plan.leave_native()?,
                _ => {}
            }
            plan.set_up_client(editor.name(), client, keep_builtins, keep_options)?;
        }
        if let Some(name) = wrap {
            plan.wrap(name, choices)?;
        }
        Ok(plan)
    }

    /// Plans to undo the set-up of the chosen editors, and server, or all of it if none is named.
    pub fn take_back(places: &'a Places, choices: &Choices) -> Result<Self> {
        choices.check()?;
        let editors = choices.editors;
        let mut plan = Self::new(places)?;
        let all = editors.is_empty() && choices.wrap.is_none();
        match choices.wrap {
            Some(name) => plan.unwrap_named(name, choices)?,
            None if all => plan.unwrap_all()?,
            None => {}
        }
        let policy = SettingsFile::named(POLICY_FILE, places);
        for (editor, client) in clients() {
            if all || editors.contains(editor) {
                plan.take_back_client(editor.name(), client, !editors.is_empty())?;
                if *editor == Editor::Codex {
                    plan.take_back_native(choices.native)?;
                }
                plan.release(&policy, editor.name())?;
            }
        }
        if all {
            plan.release(&policy, NO_EDITOR)?;
        }
        Ok(plan)
    }

    /// Makes every change or, if one fails, none.
    pub fn carry_out(&self) -> Result<()> {
        let places = self.places;
        // A person may have taken a while to agree.
        for Change { file, before, .. } in &self.changes {
            ensure!(
                file.read()? == *before,
                "{} has changed meanwhile\nNo file was changed. Run this again.",
                file.shown()
            );
        }
        if let Some(projects) = &self.projects {
            launch::remember(places, projects.clone())?;
        }
        let put = |file: &SettingsFile, text: &Option<String>| match text {
            Some(text) => file.write(text),
            None => file.remove(),
        };
        // A run that is killed must leave a receipt for each change that is in the files.
        let mut both = self.old_receipts.clone();
        both.files.extend(self.receipts.files.clone());
        both.save(places)?;
        let missing: Vec<_> = self.changes.iter().map(|it| it.file.missing_folders()).collect();
        for (done, change) in self.changes.iter().enumerate() {
            if let Err(error) = put(&change.file, &change.after) {
                let mut all_undone = true;
                for (change, &made) in self.changes[..done].iter().zip(&missing).rev() {
                    all_undone &= put(&change.file, &change.before).is_ok();
                    change.file.remove_folders(made);
                }
                change.file.remove_folders(missing[done]);
                if all_undone {
                    self.old_receipts.save(places)?;
                }
                return Err(error);
            }
        }
        self.changes.iter().for_each(|change| change.file.remove_folders(change.folders));
        self.receipts.save(places)?;
        let clients = clients();
        let has_server = |client| {
            let others = OtherServer::all(client, places, SettingsFile::value).unwrap_or_default();
            Server::read(client, places).is_ok_and(|it| it.exists())
                || others.iter().any(|it| !it.is_users && it.is_wrapped(places))
        };
        let environments = self.receipt(&Environments::file(places));
        let is_native = environments.holders.contains(&self.holder(Editor::Codex.name()));
        if self.projects.is_some() || is_native || clients.values().any(has_server) {
            Ok(())
        } else {
            launch::forget(places)
        }
    }
}
