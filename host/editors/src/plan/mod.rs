//! Every change of one run of `init`, worked out before any is made.

mod clients;
mod files;

use std::collections::BTreeSet;
use std::fs::File;

use anyhow::{Context, Result};

use hotcell_places::{Places, make_private_folder};

use super::catalogue::{Editor, clients};
use super::file::SettingsFile;
use super::launch;
use super::receipts::Receipts;
use super::server::Server;

const POLICY_FILE: &str = "hotcell.toml";
const POLICY: &str = include_str!("../../../../policies/editors/hotcell.toml");
/// Holds the policy file that `init` wrote without an editor.
const NO_EDITOR: &str = "policy";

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
    /// What a person must still do in the editors.
    pub next: Vec<String>,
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
            next: Vec::new(),
            old_receipts: receipts.clone(),
            receipts,
            projects: None,
        })
    }

    /// Plans to give hotcell to `editors`, and to write a policy file if there is none.
    /// `keep_builtins` leaves their own tools on, and `keep_options` accepts an existing entry that
    /// could widen a cell.
    pub fn set_up(
        places: &'a Places,
        editors: &[Editor],
        keep_builtins: bool,
        keep_options: bool,
    ) -> Result<Self> {
        let mut plan = Self::new(places)?;
        plan.projects = Some(BTreeSet::new());
        let policy = SettingsFile::named(POLICY_FILE, places);
        if policy.path.symlink_metadata().is_err() {
            plan.create(&policy, POLICY);
        }
        if editors.is_empty() {
            plan.hold(&policy, NO_EDITOR);
        }
        for (editor, client) in clients()?.iter().filter(|(editor, _)| editors.contains(editor)) {
            plan.hold(&policy, editor.name());
            plan.set_up_client(editor.name(), client, keep_builtins, keep_options)?;
        }
        Ok(plan)
    }

    /// Plans to undo the set-up of `editors`, or of every editor if none is named.
    pub fn take_back(places: &'a Places, editors: &[Editor]) -> Result<Self> {
        let mut plan = Self::new(places)?;
        let policy = SettingsFile::named(POLICY_FILE, places);
        for (editor, client) in &clients()? {
            if editors.is_empty() || editors.contains(editor) {
                plan.take_back_client(editor.name(), client, !editors.is_empty())?;
                plan.release(&policy, editor.name())?;
            }
        }
        if editors.is_empty() {
            plan.release(&policy, NO_EDITOR)?;
        }
        Ok(plan)
    }

    /// Makes every change or, if one fails, none.
    pub fn carry_out(&self) -> Result<()> {
        let places = self.places;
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
        let clients = clients()?;
        let has_server = |client| Server::read(client, places).is_ok_and(|it| it.exists());
        if self.projects.is_some() || clients.values().any(has_server) {
            Ok(())
        } else {
            launch::forget(places)
        }
    }
}
