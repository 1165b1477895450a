//! `[agents.NAME.setup]`: what comes along of the person's own set-up of an agent.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, bail, ensure};
use hotcell_places::Places;
use serde_json::json;

use super::agent_cell::{Agent, Variables};
use super::agents::{Shown, shown_one};
use super::document::Item;
use super::layer::{Setting, Sourced, replace};
use super::pattern::glob_matches;
use super::wording::quoted;
use super::{env, keys, secrets};

const KEYS: [&str; 5] = ["files", "settings", "project_settings", "env", "arguments"];

/// The keys of one `setup` table, in one layer or several.
#[derive(Debug, Clone, Default)]
pub struct SetupKeys {
    files: Setting<Vec<String>>,
    settings: Setting<Vec<String>>,
    project_settings: Setting<Vec<String>>,
    env: BTreeMap<String, Sourced<String>>,
    arguments: Setting<Vec<String>>,
}

/// What an agent's table asks for of the person's set-up.
#[derive(Debug, Clone, Default)]
pub struct Setup {
    /// The files and folders to copy. The last name of each may have a `*`.
    pub files: Vec<SetupPath>,
    /// The settings files whose keys fill in `env` and `arguments`. The first that has a key wins.
    pub settings: Vec<SetupPath>,
    /// Paths from the workspace whose keys go first, as do those of the namesakes of `settings`.
    pub project_settings: Vec<PathBuf>,
    /// Variables whose values name keys, as in `{model}`.
    pub env: Vec<(String, String)>,
    /// Arguments that name keys likewise.
    pub arguments: Vec<String>,
}

/// One entry of `setup.files` or `setup.settings`.
#[derive(Debug, Clone)]
pub struct SetupPath {
    /// Where it is on the host. Its symlinks are not resolved.
    pub host: PathBuf,
    /// Where the agent looks for it, beneath the cell's home.
    pub in_home: PathBuf,
}

impl SetupPath {
    /// Lists what exists of this entry. As in a shell, `*` matches no name that starts with a dot.
    pub fn matches(&self) -> Vec<Self> {
        let glob = self.in_home.file_name().unwrap_or_default().as_bytes();
        let Some(folder) = self.host.parent().filter(|_| glob.contains(&b'*')) else {
            return Vec::from_iter(self.host.symlink_metadata().ok().map(|_| self.clone()));
        };
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.map(|entry| entry.file_name()).collect();
        names.retain(|it| !it.as_bytes().starts_with(b".") && glob_matches(glob, it.as_bytes()));
        names.sort();
        let at =
            |name| Self { host: folder.join(name), in_home: self.in_home.with_file_name(name) };
        names.iter().map(at).collect()
    }
}

impl Agent {
    /// Gives the agent's own folder on the host: the one in the host's variable, or the table's.
    pub fn folder(&self, places: &Places, host: Variables) -> Result<Option<PathBuf>> {
        if let Some(Sourced { value: named, .. }) = &self.table.folder_env {
            let (variable, rest) = named.split_once('/').unwrap_or((named, ""));
            if let Some(base) = host(variable).filter(|it| !it.is_empty()).map(PathBuf::from) {
                ensure!(base.is_absolute(), "${variable} is not an absolute path");
                return Ok(Some(base.join(rest).components().collect()));
            }
        }
        Ok(self.table.folder.as_ref().map(|set| places.home.join(&set.value)))
    }

    /// Gives the table's `setup`, with its paths worked out.
    pub fn setup(&self, places: &Places, host: Variables) -> Result<Setup> {
        let keys = &self.table.setup;
        let words =
            |list: &Setting<Vec<String>>| list.clone().map(|it| it.value).unwrap_or_default();
        let path = |text: &String| -> Result<SetupPath> {
            if let Some(rest) = text.strip_prefix("~/") {
                return Ok(SetupPath { host: places.home.join(rest), in_home: rest.into() });
            }
            let Some((on_host, in_home)) =
                self.folder(places, host)?.zip(self.table.folder.as_ref())
            else {
                bail!("{} needs agents.{}.folder, which is not set", quoted(text), self.name)
            };
            Ok(SetupPath { host: on_host.join(text), in_home: in_home.value.join(text) })
        };
        Ok(Setup {
            files: words(&keys.files).iter().map(path).collect::<Result<_>>()?,
            settings: words(&keys.settings).iter().map(path).collect::<Result<_>>()?,
            project_settings: words(&keys.project_settings).iter().map(PathBuf::from).collect(),
            env: keys.env.iter().map(|(name, set)| (name.clone(), set.value.clone())).collect(),
            arguments: words(&keys.arguments),
        })
    }
}

impl SetupKeys {
    pub fn overlay(&mut self, over: Self) {
        let Self { files, settings, project_settings, env, arguments } = over;
        replace(&mut self.files, files);
        replace(&mut self.settings, settings);
        replace(&mut self.project_settings, project_settings);
        self.env.extend(env);
        replace(&mut self.arguments, arguments);
    }

    pub fn shown(&self) -> Vec<(String, Shown<'_>)> {
        let Self { files, settings, project_settings, env, arguments } = self;
        let lists = [
            ("files", files),
            ("settings", settings),
            ("project_settings", project_settings),
            ("arguments", arguments),
        ];
        let lists = lists.map(|(key, it)| (format!("setup.{key}"), shown_one(it, |it| json!(it))));
        let variables = env.iter().map(|(name, Sourced { value, origin })| {
            (format!("setup.env.{name}"), Some((json!(value), &**origin)))
        });
        lists.into_iter().chain(variables).collect()
    }
}

pub fn read(table: &Item) -> Result<SetupKeys> {
    let mut setup = SetupKeys::default();
    for (key, item) in table.table()? {
        match key {
            "files" => setup.files = Some(item.sourced(item.list(read_path)?)),
            "settings" => setup.settings = Some(item.sourced(item.list(read_path)?)),
            "project_settings" => {
                setup.project_settings = Some(item.sourced(item.list(read_project_path)?));
            }
            "env" => setup.env = env::read_set(&item)?,
            "arguments" => setup.arguments = Some(item.sourced(item.list(Item::text)?)),
            _ => return Err(keys::unknown_among(&item, &table.key, &KEYS)),
        }
    }
    Ok(setup)
}

/// A variable's name, which the rest of a path may follow.
pub fn read_folder_variable(item: &Item) -> Result<Sourced<String>> {
    match secrets::is_variable(item.word()?.split('/').next().unwrap_or_default()) {
        true => keys::word(item),
        false => Err(item.error("this does not start with a variable's name")),
    }
}

fn read_project_path(item: &Item) -> Result<String> {
    let text = item.word()?;
    match Path::new(text)
        .components()
        .all(|it| matches!(it, Component::Normal(name) if name != "~"))
    {
        true => Ok(text.to_owned()),
        false => Err(item.error(format!("{} is not beneath the workspace", quoted(text)))),
    }
}

fn read_path(item: &Item) -> Result<String> {
    let text = item.word()?;
    let path = Path::new(text.strip_prefix("~/").unwrap_or(text));
    let is_plain = path.components().all(|part| matches!(part, Component::Normal(_)));
    let above = path.parent().and_then(Path::to_str).filter(|_| is_plain && text != "~");
    match above {
        Some(above) if above.contains('*') => Err(item.error("only the last name may have a *")),
        Some(_) => Ok(text.to_owned()),
        None => Err(item.error(format!(
            "{} is neither beneath the agent's folder nor beneath ~/",
            quoted(text)
        ))),
    }
}
