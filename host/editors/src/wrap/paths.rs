//! The paths that a server's command names, and whether its cell would have them.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use hotcell_places::{Places, resolved};
use hotcell_text::{escaped_path, shell_word};
use serde_json::Value;

/// What a cell has of the machine, or has its own of.
const IN_EVERY_CELL: [&str; 12] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib64",
    "/etc",
    "/opt",
    "/snap",
    "/nix",
    "/dev",
    "/proc",
    "/home/linuxbrew",
];
/// How clients spell the home folder.
const HOMES: [&str; 4] = ["~/", "${HOME}/", "${userHome}/", "${env:HOME}/"];

/// An entry may have come with a clone, so a path among its `words` is mounted only on the person's
/// word.
pub fn check(words: &[String], policy: &Value, places: &Places) -> Result<()> {
    let seen = seen(policy, places);
    let is_seen = |path: &Path| seen.iter().any(|top| path.starts_with(top));
    for word in words {
        let Some(path) = path_in(word.split_once('=').map_or(word, |it| it.1), places) else {
            continue;
        };
        // Such a word more often is the start of a URL's path, or the cell's own scratch folder.
        let is_general = ["/", "/tmp"].iter().any(|it| path == Path::new(it));
        if path.exists()
            && !is_general
            && !is_seen(&path)
            && !resolved(&path).starts_with(&places.workspace)
        {
            let needed = package_of(&path, places).unwrap_or(with_its_parts(&path, places));
            bail!(
                "it names {}, which its cell would not have\nTo let it read that, add --mount {}",
                escaped_path(&path),
                shell_word(&needed.to_string_lossy())
            );
        }
    }
    Ok(())
}

/// What a mounted `program` needs because it is a symlink, or a script of a virtualenv, whose Python
/// is one. A link in a workspace brings nothing, since a cell can make one.
pub fn behind(program: &str, policy: &Value, places: &Places) -> Vec<PathBuf> {
    let is_mounted = |path: &PathBuf| mounts(policy, places).any(|top| path.starts_with(top));
    let Some(program) = path_in(program, places).filter(is_mounted) else { return Vec::new() };
    let mut way = way_to(&program, places);
    if let Some(script) = way.last()
        && script.parent().is_some_and(|bin| bin.with_file_name("pyvenv.cfg").is_file())
    {
        way.extend(way_to(&script.with_file_name("python"), places));
    }
    let seen = seen(policy, places);
    way.retain(|path| path.is_file() && !seen.iter().any(|top| path.starts_with(top)));
    way.iter().map(|path| with_its_parts(path, places).to_owned()).collect()
}

/// The symlinks on the way to `file`, and then its real path. Nothing if one lies in a workspace.
fn way_to(file: &Path, places: &Places) -> Vec<PathBuf> {
    let trace = hotcell_fs::trace(file);
    match trace.links.iter().any(|link| places.is_in_a_workspace(link)) {
        true => Vec::new(),
        false => [trace.links, vec![trace.end]].concat(),
    }
}

fn mounts(policy: &Value, places: &Places) -> impl Iterator<Item = PathBuf> {
    let mounts = policy["mount"].as_array().into_iter().flatten();
    mounts.filter_map(|it| path_in(it["host"].as_str()?, places))
}

fn seen(policy: &Value, places: &Places) -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let on_path = env::split_paths(&path).filter(|it| it.is_absolute());
    let given = mounts(policy, places).chain([places.workspace.clone()]);
    given.chain(IN_EVERY_CELL.map(PathBuf::from)).chain(on_path).collect()
}

/// The path that `word` is, if it may lie outside the workspace.
pub fn path_in(word: &str, places: &Places) -> Option<PathBuf> {
    let path = match HOMES.iter().find_map(|home| word.strip_prefix(home)) {
        Some(rest) => places.home_as_named.join(rest),
        None if word.starts_with('/') || word.starts_with("../") => places.workspace.join(word),
        None => return None,
    };
    Some(hotcell_fs::without_dots(&path))
}

/// A program in `bin` needs the installation around it, unless that is the home folder's own.
fn with_its_parts<'a>(path: &'a Path, places: &Places) -> &'a Path {
    let prefix = path.parent().filter(|folder| folder.ends_with("bin")).and_then(Path::parent);
    prefix.filter(|it| !places.home.starts_with(it) && !it.ends_with(".local")).unwrap_or(path)
}

/// A script of Node's needs the package around it, with its `node_modules`.
fn package_of<'a>(script: &'a Path, places: &Places) -> Option<&'a Path> {
    script.extension().filter(|end| ["js", "mjs", "cjs", "ts"].iter().any(|it| end == it))?;
    let mut above = script.ancestors().take_while(|folder| !places.home.starts_with(folder));
    above.find(|folder| folder.join("package.json").is_file())
}
