//! An agent's program on the host, and what a native cell must be shown to run it.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Result;
use hotcell_places::{Places, resolved};
use hotcell_policy::{Policy, follow_links};

/// Every native cell has these.
const SYSTEM: [&str; 2] = ["/usr", "/opt"];

/// How a cell that runs the host's programs gets at one.
pub struct Placement {
    /// Its path in the cell.
    pub program: PathBuf,
    /// What must be mounted: its package, or the program alone.
    pub folder: Option<PathBuf>,
}

/// Finds the absolute path of the program that a table names. It runs only in a cell, so it may be in the
/// workspace.
pub fn find(program: &str, places: &Places) -> Option<PathBuf> {
    let named = Path::new(program);
    let candidates = match named.strip_prefix("~") {
        Ok(beneath) => vec![places.home.join(beneath)],
        Err(_) if program.contains('/') => vec![places.workspace.join(named)],
        Err(_) => search_path().iter().map(|folder| folder.join(named)).collect(),
    };
    candidates.into_iter().find(|path| {
        fs::metadata(path).is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    })
}

fn search_path() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).filter(|folder| folder.is_absolute()).collect()
}

pub fn placement(program: &Path, places: &Places, policy: &Policy) -> Result<Placement> {
    let found = follow_links(program, &places.workspace)?;
    // A symlink that a cell could have written brings nothing into the next one.
    if found.is_led_by_cells(&policy.mounts, places) {
        return Ok(Placement { program: program.to_owned(), folder: None });
    }
    let real = found.path;
    let folder = (!is_in_view(&real, places)).then(|| package(&real, places).to_owned());
    Ok(Placement { program: real, folder })
}

/// Whether it is in what a cell sees anyway: a folder of `PATH`, or the libraries beside one.
fn is_in_view(real: &Path, places: &Places) -> bool {
    let comes_with = |entry: &PathBuf| {
        let entry = resolved(entry);
        let prefix =
            entry.parent().filter(|prefix| entry.ends_with("bin") && *prefix != places.home);
        real.parent() == Some(&entry) || prefix.is_some_and(|it| real.starts_with(it.join("lib")))
    };
    real.starts_with(&places.workspace)
        || SYSTEM.iter().any(|top| real.starts_with(top))
        || search_path().iter().any(comes_with)
}

/// Never a folder that may hold a login too, as `~/.claude` does.
fn package<'a>(real: &'a Path, places: &Places) -> &'a Path {
    let modules = real.ancestors().filter(|folder| folder.ends_with("node_modules")).last();
    let programs = real.parent().filter(|folder| folder.ends_with("bin"));
    let is_virtualenv = |prefix: &&Path| prefix.join("pyvenv.cfg").is_file();
    let virtualenv = programs.and_then(Path::parent).filter(is_virtualenv);
    let folder = modules.or(virtualenv).or(programs);
    folder.filter(|folder| !places.home.starts_with(folder)).unwrap_or(real)
}
