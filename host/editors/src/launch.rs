//! What a server needs to know about this machine when an editor starts it from the desktop.
//!
//! Settings files are shared with teammates, so they name no path. Here are a link to hotcell, and
//! for each workspace its path and the variables of the shell in which `init` ran. The folder
//! ignores `XDG_STATE_HOME`, because that may be one of the variables that are missing. A cell
//! may be shown the folder, so it holds no secret and no password.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, Result, bail};
use hotcell_backend::toolchain_variables;
use hotcell_places::{Places, write_private_file};
use hotcell_text::{escaped, escaped_path};
use serde::{Deserialize, Serialize};

use super::catalogue::clients;
use super::receipts::{VERSION, read_record};
use super::server::Server;
use super::variables;

pub(super) const FOLDER: &str = ".local/state/hotcell/launch";

/// The link comes before `PATH`, which may lead through a folder that a cell can write, such as a
/// virtualenv. There is no `$NAME` in it, because some clients would expand that.
pub const SCRIPT: &str = "test -x ~/.local/state/hotcell/launch/hotcell && \
    exec ~/.local/state/hotcell/launch/hotcell \"$@\"; exec hotcell \"$@\"";

/// For the user's own settings, which no teammate shares, and which so need no second choice.
pub const STRICT_SCRIPT: &str = "exec ~/.local/state/hotcell/launch/hotcell \"$@\"";

/// What a record has beside the variables of the toolchains, the proxy, the CA and the engine.
pub(super) const OWN_VARIABLES: [&str; 3] = ["PATH", "XDG_STATE_HOME", "XDG_RUNTIME_DIR"];

const SYSTEM_FOLDERS: [&str; 4] = ["/usr", "/bin", "/sbin", "/snap"];

#[derive(Serialize, Deserialize)]
struct Record {
    version: u64,
    workspace: OsString,
    projects: BTreeSet<String>,
    variables: BTreeMap<String, OsString>,
}

fn record_file(places: &Places) -> PathBuf {
    places.home.join(FOLDER).join(places.workspace_key() + ".json")
}

pub(super) fn remember(places: &Places, mut projects: BTreeSet<String>) -> Result<()> {
    let file = record_file(places);
    projects.extend(read_record::<Record>(&file)?.into_iter().flat_map(|old| old.projects));
    let names = toolchain_variables()?.into_iter().chain(OWN_VARIABLES.map(String::from));
    let variables = names.filter_map(|name| env::var_os(&name).map(|value| (name, value)));
    let passed = variables::remembered().filter_map(|name| {
        Some((name.to_owned(), variables::without_login(name, &env::var_os(name)?)?))
    });
    let variables = variables.chain(passed);
    let workspace = places.workspace.clone().into();
    let record = Record { version: VERSION, workspace, projects, variables: variables.collect() };
    write_private_file(&file, &serde_json::to_vec(&record)?)?;

    let folder = places.home.join(FOLDER);
    let link = || -> io::Result<()> {
        let program = env::current_exe()?;
        let staged = tempfile::Builder::new()
            .make_in(&folder, |path| std::os::unix::fs::symlink(&program, path))?;
        Ok(staged.persist(folder.join("hotcell"))?)
    };
    link().with_context(|| format!("cannot make a link to hotcell in {}", escaped_path(&folder)))
}

/// The link stays, for checkouts whose settings came from someone else.
pub(super) fn forget(places: &Places) -> Result<()> {
    let file = record_file(places);
    hotcell_fs::remove_tree(&file).with_context(|| format!("cannot remove {}", escaped_path(&file)))
}

pub(super) fn is_ready(places: &Places) -> bool {
    record_file(places).exists() && has_link(places)
}

pub(super) fn has_link(places: &Places) -> bool {
    places.home.join(FOLDER).join("hotcell").exists()
}

fn records(places: &Places) -> impl Iterator<Item = Record> {
    let files = fs::read_dir(places.home.join(FOLDER)).into_iter().flatten().flatten();
    let files = files.map(|entry| entry.path()).filter(|path| !path.is_symlink());
    files.filter_map(|file| read_record(&file).ok().flatten())
}

/// The folders in which `init` has run.
pub(super) fn workspaces(places: &Places) -> BTreeSet<PathBuf> {
    records(places).map(|record| record.workspace.into()).collect()
}

/// Finds the folder, at or above the current one, whose settings name `project`. Failing that, it
/// takes the only workspace in which `init` set that name up.
pub fn project_workspace(project: &str) -> Result<PathBuf> {
    let places = Places::find(Some(Path::new("/")))?;
    let clients = clients();
    let names_it = |folder: &Path| {
        let places = places.at(folder);
        let mut servers = clients.values().filter_map(|client| Server::read(client, &places).ok());
        servers.any(|server| server.names(project))
    };
    let here = env::current_dir().unwrap_or_default();
    if let Some(folder) = here.ancestors().find(|folder| names_it(folder)) {
        return Ok(folder.to_owned());
    }
    let known: Vec<PathBuf> = records(&places)
        .filter(|record| record.projects.contains(project))
        .map(|record| PathBuf::from(record.workspace))
        .filter(|folder| names_it(folder))
        .collect();
    let project = escaped(project);
    match known.as_slice() {
        [only] => Ok(only.clone()),
        [] => bail!(
            "no workspace is set up as the project `{project}`\n\
             Run `hotcell init --editor NAME` in it."
        ),
        _ => bail!(
            "several workspaces are set up as the project `{project}`: {}\n\
             Start the editor in one of them, or add --workspace to the server's arguments.",
            known.iter().map(|folder| escaped_path(folder)).collect::<Vec<_>>().join(", ")
        ),
    }
}

/// The variables that `init` saw. None if it has not run in this workspace.
pub(super) fn remembered(places: &Places) -> Result<Option<BTreeMap<String, OsString>>> {
    Ok(read_record::<Record>(&record_file(places))?.map(|record| record.variables))
}

/// None if `own` lacks nothing. What it adds comes first, as a virtualenv that was activated
/// since should, but the system's folders must not hide the remembered toolchains.
pub(super) fn completed_path(own: &OsStr, remembered: &OsStr) -> Option<OsString> {
    let own: Vec<_> = env::split_paths(own).filter(|entry| entry != Path::new("")).collect();
    let usable = |entry: &PathBuf| entry.is_absolute() && entry.is_dir();
    let remembered: Vec<_> = env::split_paths(remembered).filter(usable).collect();
    if remembered.iter().all(|entry| own.contains(entry)) {
        return None;
    }
    let (last, first): (Vec<_>, Vec<_>) = (own.iter().filter(|entry| !remembered.contains(entry)))
        .partition(|entry| SYSTEM_FOLDERS.iter().any(|folder| entry.starts_with(folder)));
    env::join_paths(first.into_iter().chain(&remembered).chain(last)).ok()
}
