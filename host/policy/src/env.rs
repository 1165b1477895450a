//! `[env]`: the variables that a policy gives the cell.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use hotcell_places::Places;
use hotcell_text::escaped_path;

use super::document::Item;
use super::dotenv;
use super::layer::{Layer, Sourced, entries, values};
use super::paths::PathRules;
use super::pattern::glob_matches;
use super::source::{self, Located};
use super::wording::quoted;

/// The prefix that hides a variable from the host's programs, while `env.pass` can still give it to
/// the cell under its own name.
pub const SET_ASIDE: &str = "HOTCELL_SET_ASIDE_";

/// The `[env]` keys in force. Values of the host and of files are read when they are asked for.
#[derive(Debug, Clone)]
pub struct Env {
    pass: Vec<String>,
    /// Never passed, whatever `pass` matches.
    secret: Vec<String>,
    files: Vec<PathBuf>,
    set: Vec<(String, String)>,
}

impl Env {
    pub(super) fn new(merged: &Layer, paths: &PathRules, places: &Places) -> Result<Self> {
        check_files(merged, paths, places)?;
        Ok(Self {
            files: values(&merged.env_files).map(|file| file.path.clone()).collect(),
            secret: merged.secrets.variables(),
            pass: entries(&merged.env_pass).iter().map(|name| name.value.clone()).collect(),
            set: merged.env_set.iter().map(|(k, v)| (k.clone(), v.value.clone())).collect(),
        })
    }

    /// Gives the cell's variables: those passed from this process, then the files' values, then
    /// `env.set`. A later one wins.
    pub fn for_cell(&self, places: &Places) -> Result<BTreeMap<OsString, OsString>> {
        let (mut own, mut aside) = (Vec::new(), Vec::new());
        for (name, value) in std::env::vars_os() {
            match name.to_str().and_then(|name| name.strip_prefix(SET_ASIDE)) {
                Some(name) => aside.push((OsString::from(name), value)),
                None => own.push((name, value)),
            }
        }
        let passed = aside.into_iter().chain(own).filter(|(name, _)| self.passes(name));
        Ok(passed.chain(self.stated(places)?).collect())
    }

    /// Keeps those of another process's variables that would be in force, had it started the cell.
    pub fn passed_from(
        &self,
        mut theirs: Vec<(OsString, OsString)>,
        places: &Places,
    ) -> Result<Vec<(OsString, OsString)>> {
        let stated = self.stated(places)?;
        theirs.retain(|(name, _)| self.passes(name) && !stated.contains_key(name));
        Ok(theirs)
    }

    /// Whether `env.pass` lets the host's variable of this name into a cell.
    pub fn passes(&self, name: &OsString) -> bool {
        self.pass.iter().any(|glob| glob_matches(glob.as_bytes(), name.as_bytes()))
            && self.secret.iter().all(|secret| name != secret.as_str())
    }

    fn stated(&self, places: &Places) -> Result<BTreeMap<OsString, OsString>> {
        let mut env = BTreeMap::new();
        let owned = |(name, value): (String, String)| (name.into(), value.into());
        for file in &self.files {
            let text = source::read_text(file, &places.workspace)?;
            env.extend(dotenv::parse(&text, &escaped_path(file))?.into_iter().map(owned));
        }
        env.extend(self.set.iter().cloned().map(owned));
        Ok(env)
    }
}

/// Checks every file that the brain reads on a cell's behalf.
fn check_files(merged: &Layer, paths: &PathRules, places: &Places) -> Result<()> {
    let listed = [
        ("env file", "env.files", &merged.env_files),
        ("CA file", "network.ca_files", &merged.network.ca_files),
    ];
    for (what, key, files) in listed {
        for Sourced { value: file, origin } in entries(files) {
            let (what, name) = (format!("{origin}: the {what}"), escaped_path(&file.path));
            check_file(&what, file, paths, places)?;
            ensure!(
                source::is_present(&file.path)?,
                "{what} {name} does not exist\nCreate it, or remove it from {key}."
            );
            ensure!(
                merged.secrets.files().all(|(secret, _)| secret.path != file.path),
                "{what} {name} is also a secret's from_file\nRemove it from {key}."
            );
        }
    }
    merged.secrets.files().try_for_each(|(file, origin)| {
        check_file(&format!("{origin}: the secret's file"), file, paths, places)
    })
}

/// A person may name a private file: `.env.sandbox` is one. A cell's symlink may not.
fn check_file(what: &str, file: &Located, paths: &PathRules, places: &Places) -> Result<()> {
    let name = escaped_path(&file.path);
    if let Some(rule) = paths.private.ceiling.covering(&file.path, &places.workspace) {
        bail!("{what} {name} is private ({}), and no policy can lift that", rule.origin);
    }
    let is_private = || {
        paths.private.covering(&file.path, &places.workspace).is_some()
            || paths.has_secret(&file.path, &places.workspace)
    };
    ensure!(
        !file.redirected || !is_private(),
        "{what} is a symlink to {name}, which is private\n\
         A cell can make such a link. If you mean its target, name that instead."
    );
    Ok(())
}

pub fn read_pass(item: &Item) -> Result<Sourced<String>> {
    let glob = item.word()?;
    if dotenv::is_name(&glob.replace('*', "_")) && glob.matches('*').count() <= 4 {
        return Ok(item.sourced(glob.to_owned()));
    }
    Err(item.error(format!(
        "{} is not a variable's name\nWrite names such as \"RUST_LOG\" or \"LC_*\"; \
         values go in env.set.",
        quoted(glob)
    )))
}

pub fn read_set(table: &Item) -> Result<BTreeMap<String, Sourced<String>>> {
    let read = |(name, item): (&str, Item)| match item.text()? {
        _ if !dotenv::is_name(name) => Err(item.error("this is not a variable's name")),
        value if value.contains('\0') => Err(item.error("a value cannot hold a NUL")),
        value => Ok((name.to_owned(), item.sourced(value))),
    };
    table.table()?.into_iter().map(read).collect()
}
