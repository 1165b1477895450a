//! The change to one file, and the receipt from which it can be undone.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use hotcell_text::hex;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Change, Plan};
use crate::edit::{Draft, Edit, Goal, Step};
use crate::file::SettingsFile;
use crate::receipts::Receipt;
use crate::syntax;

impl Plan<'_> {
    /// The file's text once the changes that are planned so far are made.
    pub(super) fn planned(&self, file: &SettingsFile) -> Result<Option<String>> {
        match self.changes.iter().find(|change| change.file.path == file.path) {
            Some(change) => Ok(change.after.clone()),
            None => file.read(),
        }
    }

    /// As [`Self::planned`], but the file's settings.
    pub(super) fn planned_value(&self, file: &SettingsFile) -> Result<Value> {
        let draft = file.draft(self.planned(file)?.as_deref())?;
        Ok(draft.map_or(Value::Null, |draft| draft.value))
    }

    pub(super) fn changes_file(&self, file: &SettingsFile) -> bool {
        self.changes.iter().any(|change| change.file.path == file.path)
    }

    /// Undoes `steps` that no receipt holds, and removes the file if nothing is left in it.
    pub(super) fn undo_steps(&mut self, file: &SettingsFile, steps: &[Step]) -> Result<()> {
        let Some(saved) = self.planned(file)? else { return Ok(()) };
        let Some(mut draft) = file.draft(Some(&saved))? else { return Ok(()) };
        undo(&mut draft, steps, file)?;
        let after = (!draft.is_blank()).then(|| syntax::as_saved(&draft.text, &saved));
        self.change(file, Some(saved), after, 0);
        Ok(())
    }

    /// Without a receipt, removes only what bears hotcell's name: a denial may be the user's own.
    pub(super) fn remove_without_receipt(
        &mut self,
        file: &SettingsFile,
        edits: &[Edit],
    ) -> Result<()> {
        let Some(saved) = self.planned(file)? else { return Ok(()) };
        let Some(mut draft) = file.draft(Some(&saved))? else {
            let ours = Goal::Default(syntax::as_edited(&saved).into());
            if edits.iter().any(|edit| edit.goal == ours) {
                self.change(file, Some(saved), None, 1);
            }
            return Ok(());
        };
        let steps: Vec<_> = edits.iter().flat_map(Edit::own_steps).collect();
        undo(&mut draft, &steps, file)?;
        let left = edits.iter().filter(|edit| edit.holds(&draft.value));
        let left: BTreeSet<_> = left.map(|edit| edit.key.join(".")).collect();
        if !left.is_empty() {
            self.notes.push(format!(
                "no receipt says who wrote these in {}, so they stay, and may keep the editor's \
                 own tools off: {}",
                file.shown(),
                Vec::from_iter(left).join(", ")
            ));
        }
        let after = (!draft.is_blank()).then(|| syntax::as_saved(&draft.text, &saved));
        self.change(file, Some(saved), after, 1);
        Ok(())
    }

    pub(super) fn create(&mut self, file: &SettingsFile, text: &str) {
        let receipt = Receipt {
            created: true,
            folders: file.missing_folders(),
            exact: Some((String::new(), digest(text))),
            ..self.receipt(file)
        };
        self.receipts.files.insert(id(file), receipt);
        self.change(file, None, Some(text.to_owned()), 0);
    }

    pub(super) fn edit(&mut self, file: &SettingsFile, edits: &[Edit]) -> Result<()> {
        let before = self.planned(file)?;
        let saved = before.as_deref().unwrap_or_default();
        let mut draft = file.draft(Some(saved))?.context("the file has no known syntax")?;
        let mut receipt = self.receipt(file);
        if before.is_none() {
            let folders = file.missing_folders().max(receipt.folders);
            receipt =
                Receipt { created: true, folders, holders: receipt.holders, ..<_>::default() };
        }
        let original = match receipt.exact.take() {
            _ if receipt.steps.is_empty() => Some(saved.to_owned()),
            exact => exact.filter(|(_, ours)| *ours == digest(saved)).map(|(text, _)| text),
        };
        let unwanted = |step: &mut Step| !edits.iter().any(|edit| step.serves(edit));
        let unwanted: Vec<_> = receipt.steps.extract_if(.., unwanted).collect();
        undo(&mut draft, &unwanted, file)?;
        let applied = edits.iter().try_for_each(|edit| draft.apply(edit, &mut receipt.steps));
        applied.with_context(|| format!("cannot change {}", file.shown()))?;
        let after = syntax::as_saved(&draft.text, saved);
        if !receipt.steps.is_empty() {
            receipt.exact = original.map(|text| (text, digest(&after)));
            self.receipts.files.insert(id(file), receipt);
        }
        self.change(file, before, Some(after), 0);
        Ok(())
    }

    pub(super) fn hold(&mut self, file: &SettingsFile, editor: &str) {
        let holder = self.holder(editor);
        if let Some(receipt) = self.receipts.files.get_mut(&id(file)) {
            receipt.holders.insert(holder);
        }
    }

    /// Undoes what was done to `file`, unless another set-up still needs it.
    pub(super) fn release(&mut self, file: &SettingsFile, editor: &str) -> Result<()> {
        let holder = self.holder(editor);
        let Some(held) = self.receipts.files.get_mut(&id(file)) else { return Ok(()) };
        if !held.holders.remove(&holder) || !held.holders.is_empty() {
            return Ok(());
        }
        let receipt = self.receipts.files.remove(&id(file)).unwrap_or_default();
        let Some(saved) = self.planned(file)? else { return Ok(()) };
        let original = receipt.exact.filter(|(_, ours)| *ours == digest(&saved));
        let after = if let Some((original, _)) = original {
            (!receipt.created).then_some(original)
        } else if let Some(mut draft) = file.draft(Some(&saved))? {
            undo(&mut draft, &receipt.steps, file)?;
            (!receipt.created || !draft.is_blank()).then(|| syntax::as_saved(&draft.text, &saved))
        } else {
            self.notes.push(format!("{} stays, because it was edited", file.shown()));
            return Ok(());
        };
        self.change(file, Some(saved), after, receipt.folders);
        Ok(())
    }

    /// A file has one change, however many parts of the plan touch it.
    pub(super) fn change(
        &mut self,
        file: &SettingsFile,
        mut before: Option<String>,
        after: Option<String>,
        folders: usize,
    ) {
        if let Some(at) = self.changes.iter().position(|change| change.file.path == file.path) {
            before = self.changes.remove(at).before;
        }
        if before != after {
            self.changes.push(Change { file: file.clone(), before, after, folders });
        }
    }

    pub(super) fn receipt(&self, file: &SettingsFile) -> Receipt {
        self.receipts.files.get(&id(file)).cloned().unwrap_or_default()
    }

    pub(super) fn holder(&self, editor: &str) -> String {
        format!("{} {editor}", self.places.workspace_key())
    }
}

fn undo(draft: &mut Draft, steps: &[Step], file: &SettingsFile) -> Result<()> {
    let undone = steps.iter().rev().try_for_each(|step| draft.undo(step));
    undone.with_context(|| format!("cannot change {}", file.shown()))
}

pub(super) fn id(file: &SettingsFile) -> String {
    file.path.as_os_str().as_encoded_bytes().escape_ascii().to_string()
}

pub(super) fn digest(text: &str) -> String {
    hex(&Sha256::digest(text))
}
