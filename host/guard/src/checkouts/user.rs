//! The person's own settings for Jujutsu and Mercurial, as a cell gets them.

use std::env;
use std::path::{Path, PathBuf};

use hotcell_git::carried::{is_terminal_editor, may_hold_credential};
use hotcell_git::user::UserFiles;
use hotcell_text::escaped_path;
use toml::{Table, Value};

use super::settings::{ALLOWED, expanded};
use crate::git::NamedFiles;

/// The key under which Jujutsu takes a list of further layers, each with its conditions.
const SCOPES: &str = "--scope";
const CONDITIONS: &str = "--when";
/// Ends a cycle of `%include` lines.
const MOST_INCLUDES: usize = 32;

/// One file with all of Jujutsu's layers. Their conditions stay, for the cell's `jj` to decide.
pub fn jujutsu(host: &mut NamedFiles) -> Option<Vec<u8>> {
    let (workspace, base) = (&host.places.workspace, config_home(host).join("jj"));
    let usual = || {
        let own = host.places.home_as_named.join(".jjconfig.toml");
        vec![own, base.join("config.toml"), base.join("conf.d")]
    };
    let mut layers = Vec::new();
    for file in files_in(&listed_in("JJ_CONFIG").unwrap_or_else(usual), "toml") {
        layers.extend(jujutsu_layer(&file, host));
    }
    // Jujutsu keeps the settings of a repository and of a workspace with the user's, under an id.
    let repository = hotcell_git::jujutsu::repository_of(workspace);
    let ids = repository.iter().flat_map(|repository| {
        let own = workspace.join(".jj/workspace-config-id");
        [
            ("repos", "repositories", repository, repository.join("config-id")),
            ("workspaces", "workspaces", workspace, own),
        ]
    });
    for (folder, condition, place, id) in ids {
        host.sources.add(&id);
        let id = hotcell_fs::read(&id, 64).ok().and_then(|id| String::from_utf8(id).ok());
        let Some(id) = id.filter(|id| id.bytes().all(|it| it.is_ascii_hexdigit())) else {
            continue;
        };
        if let Some(layer) = jujutsu_layer(&base.join(folder).join(id).join("config.toml"), host) {
            let when = Table::from_iter([(condition.into(), vec![place.to_str()?].into())]);
            let scoped = [(CONDITIONS.into(), when.into()), (SCOPES.into(), vec![layer].into())];
            layers.push(Table::from_iter(scoped));
        }
    }
    let whole = (!layers.is_empty()).then(|| Table::from_iter([(SCOPES.into(), layers.into())]))?;
    toml::to_string(&whole).ok().map(String::into_bytes)
}

fn jujutsu_layer(file: &Path, host: &mut NamedFiles) -> Option<Table> {
    let text = host.read_settings("jj", file)?;
    let Ok(mut layer) = toml::from_slice::<Table>(&text) else {
        host.lacks("jj", &escaped_path(file), "that file is not valid");
        return None;
    };
    let signs = layer.get("signing").and_then(|it| it.get("behavior")?.as_str());
    if matches!(signs, Some("own" | "force")) && host.places.workspace.join(".jj").exists() {
        host.lacks("jj", "signing, and makes unsigned commits", "your key stays on the host");
    }
    keep_harmless(&mut layer, "", host.has_host_programs());
    Some(layer)
}

/// `above` is the dotted name of `table` with its final dot, or nothing for a whole layer.
fn keep_harmless(table: &mut Table, above: &str, has_host_programs: bool) {
    table.retain(|key, value| {
        let name = format!("{above}{key}");
        let has = |list: &[String]| list.contains(&name);
        match value {
            _ if name == CONDITIONS => !may_hold_credential(&value.to_string(), false),
            Value::Array(layers) if name == SCOPES => {
                let layers = layers.iter_mut().filter_map(Value::as_table_mut);
                layers.for_each(|layer| keep_harmless(layer, "", has_host_programs));
                true
            }
            _ if above.is_empty() && !has(&ALLOWED.jujutsu) => false,
            _ if has(&ALLOWED.jujutsu_withheld) => false,
            _ if has(&ALLOWED.jujutsu_viewers) && !has_host_programs => false,
            _ if name == "ui.editor" => value.as_str().is_some_and(is_terminal_editor),
            Value::Table(inner) => {
                keep_harmless(inner, &format!("{name}."), has_host_programs);
                true
            }
            _ => {
                let text = value.to_string();
                let is_shell = above == "aliases." && text.contains("exec");
                !may_hold_credential(&format!("{key} = {text}"), is_shell)
            }
        }
    });
}

/// A file for Mercurial with the person's name.
pub fn mercurial(host: &mut NamedFiles) -> Option<Vec<u8>> {
    let usual = || vec![host.places.home_as_named.join(".hgrc"), config_home(host).join("hg/hgrc")];
    let (mut name, mut budget) = (None, MOST_INCLUDES);
    for file in files_in(&listed_in("HGRCPATH").unwrap_or_else(usual), "rc") {
        name = user_name(&file, host, &mut budget).or(name);
    }
    Some(format!("[ui]\nusername = {}\n", name?).into_bytes())
}

fn user_name(file: &Path, host: &mut NamedFiles, budget: &mut usize) -> Option<String> {
    *budget = budget.checked_sub(1)?;
    let text = host.read_settings("hg", file)?;
    let (text, mut section, mut name) = (String::from_utf8_lossy(&text), "", None);
    for line in text.lines() {
        if let Some(path) = line.strip_prefix("%include").filter(|_| !host.is_works(file)) {
            let included = file.with_file_name("").join(expanded(path.trim()));
            name = user_name(&included, host, budget).or(name);
        } else if let Some((header, _)) = line.strip_prefix('[').and_then(|it| it.split_once(']')) {
            section = header;
        } else if let Some((key, value)) = line.split_once('=')
            && (section, key.trim_end()) == ("ui", "username")
        {
            name = Some(value.trim().to_owned());
        }
    }
    name
}

fn config_home(host: &NamedFiles) -> PathBuf {
    UserFiles::find(host.places).xdg.with_file_name("")
}

fn listed_in(variable: &str) -> Option<Vec<PathBuf>> {
    Some(env::split_paths(&env::var_os(variable)?).filter(|path| path.is_absolute()).collect())
}

/// `paths`, with each folder replaced by its files that have this `extension`, in order.
fn files_in(paths: &[PathBuf], extension: &str) -> Vec<PathBuf> {
    let within = |path: &PathBuf| {
        let Ok(entries) = path.read_dir() else { return vec![path.clone()] };
        let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
        files.retain(|file| file.extension().is_some_and(|it| it == extension));
        files.sort();
        files
    };
    paths.iter().flat_map(within).collect()
}
