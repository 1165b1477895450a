//! `[grants]` and `[checkpoint]`: how a person is asked, and what they can take back.

use anyhow::{Context, Result};

use super::ceiling::clamp;
use super::document::Item;
use super::layer::{Listing, Setting, Sourced, add, entries, replace, value, values};
use super::pattern::{Pattern, Rule};
use super::units::format_size;
use super::widening::Widening;
use super::wording::{literal, quoted};

/// The `[grants]` keys in force.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct GrantSettings {
    /// Whether an explicit request raises a desktop notification.
    pub notify: bool,
    /// Whether an MCP client may put a request to the person.
    pub elicit: bool,
}

/// The `[checkpoint]` keys in force.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CheckpointSettings {
    /// Whether each call that changes files gets a checkpoint.
    pub auto: bool,
    /// The ignored files that checkpoints hold too, as lines of a gitignore file at the top of the
    /// workspace.
    pub include: Vec<String>,
    /// The size in bytes above which checkpoints leave a file out.
    pub max_file: u64,
}

/// The `[grants]` and `[checkpoint]` keys in one layer or several.
#[derive(Debug, Clone, Default)]
pub struct OversightKeys {
    pub notify: Setting<bool>,
    pub elicit: Setting<bool>,
    pub auto: Setting<bool>,
    pub include: Listing<String>,
    pub max_file: Setting<u64>,
}

impl OversightKeys {
    pub fn overlay(&mut self, over: Self) {
        let Self { notify, elicit, auto, include, max_file } = over;
        replace(&mut self.notify, notify);
        replace(&mut self.elicit, elicit);
        replace(&mut self.auto, auto);
        add(&mut self.include, include, PartialEq::eq);
        replace(&mut self.max_file, max_file);
    }

    /// A way to ask that the user had turned off, and all that leaves less to undo.
    pub fn widenings(&self, under: &Self) -> Vec<Widening> {
        let Self { notify, elicit, auto, include, max_file } = self;
        let mut found = Vec::new();
        let mut widens = |key, value: String, origin: &String| {
            found.push(Widening { key, value, origin: origin.clone() });
        };
        for (key, over, before, wide) in [
            ("grants.notify", notify, &under.notify, true),
            ("grants.elicit", elicit, &under.elicit, true),
            ("checkpoint.auto", auto, &under.auto, false),
        ] {
            if let Some(set) = over
                && set.value == wide
                && value(before) != Some(wide)
            {
                widens(key, wide.to_string(), &set.origin);
            }
        }
        for lift in entries(include).iter().filter(|set| set.value.starts_with('!')) {
            widens("checkpoint.include", literal(&lift.value), &lift.origin);
        }
        if let Some(set) = max_file.as_ref().filter(|it| Some(it.value) < value(&under.max_file)) {
            widens("checkpoint.max_file", literal(&format_size(set.value)), &set.origin);
        }
        found
    }

    pub fn bound_by(&mut self, ceiling: &Self) {
        let Self { notify, elicit, auto, include, max_file } = ceiling;
        clamp(&mut self.notify, notify, None);
        clamp(&mut self.elicit, elicit, None);
        if value(auto) == Some(true) {
            self.auto.clone_from(auto);
        }
        add(&mut self.include, include.clone(), PartialEq::eq);
        clamp(&mut self.max_file, max_file, None);
    }

    pub fn grants(&self) -> GrantSettings {
        GrantSettings {
            notify: value(&self.notify) == Some(true),
            elicit: value(&self.elicit) == Some(true),
        }
    }

    pub fn checkpoint(&self) -> Result<CheckpointSettings> {
        Ok(CheckpointSettings {
            auto: value(&self.auto) == Some(true),
            include: values(&self.include).cloned().collect(),
            max_file: value(&self.max_file).context("no policy sets checkpoint.max_file")?,
        })
    }
}

/// Checked as a path rule is, and given in gitignore's own spelling.
pub fn read_include(item: &Item) -> Result<Sourced<String>> {
    let text = item.word()?;
    let rule = Rule { pattern: text.to_owned(), origin: item.origin(), shipped: false };
    let pattern = item.blame(Pattern::parse(rule, &item.places().home))?;
    if pattern.in_workspace.is_none() {
        let fault = format!("{} is not in the workspace, which is all that is kept", quoted(text));
        return Err(item.error(fault));
    }
    let (lift, rest) = text.split_at(usize::from(pattern.lifts));
    Ok(item.sourced(match rest.strip_prefix("./") {
        Some(beneath) => format!("{lift}/{beneath}"),
        None if text.starts_with('#') => format!("\\{text}"),
        None => text.to_owned(),
    }))
}
