//! `[[mount]]`: host folders and files that a policy brings into the cell.

use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hotcell_places::{Places, resolved};
use hotcell_text::escaped_path;

use super::document::Item;
use super::layer::{Layer, Sourced, entries};
use super::paths::{PathRules, steers_git};
use super::wording::quoted;
use super::{keys, source};

pub const KEYS: [&str; 3] = ["mount.host", "mount.guest", "mount.mode"];
pub const MODES: [(&str, Mode); 3] = [("ro", Mode::Ro), ("cow", Mode::Cow), ("rw", Mode::Rw)];

/// What the hands build themselves in every cell.
const RESERVED: [&str; 3] = ["/proc", "/dev", "/run/hotcell"];

/// A host folder or file that a policy or a grant brings into the cell.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mount {
    /// The source, which has no symlink in it and existed when the policy was loaded.
    pub host: PathBuf,
    /// Where the cell sees the source.
    pub guest: PathBuf,
    /// What becomes of the cell's writes.
    pub mode: Mode,
    /// The symlinks outside the workspace that led to `host`.
    pub(super) links: Vec<PathBuf>,
}

impl Mount {
    /// Whether the cell has it at a path that is a symlink to it on the host.
    pub(super) fn is_by_symlink(&self) -> bool {
        !self.links.is_empty() && self.guest != self.host && resolved(&self.guest) == self.host
    }
}

/// What becomes of writes to a mount. The modes are ordered by how much each allows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    /// Writes fail.
    Ro,
    /// Writes go to a layer of the cell's own, and the host's files stay as they are.
    Cow,
    /// Writes reach the host.
    Rw,
}

impl Mode {
    /// Gives the word that a policy file uses.
    pub fn name(self) -> &'static str {
        MODES[self as usize].0
    }
}

pub fn read_all(item: &Item) -> Result<Vec<Sourced<Mount>>> {
    let mounts = item.list(read)?;
    for (index, Sourced { value, origin }) in mounts.iter().enumerate() {
        ensure!(
            mounts[..index].iter().all(|earlier| earlier.value.guest != value.guest),
            "{origin}: this file already has a mount at {}\nRemove one of the two.",
            escaped_path(&value.guest)
        );
    }
    Ok(mounts)
}

fn read(table: &Item) -> Result<Sourced<Mount>> {
    let (mut host, mut guest, mut mode) = (None, None, Mode::Ro);
    for (name, item) in table.table()? {
        match name {
            "host" => host = Some(item),
            "guest" => guest = Some(read_guest(&item)?),
            "mode" => mode = item.choice(&MODES)?.value,
            _ => return Err(keys::unknown(&item)),
        }
    }
    let item = host.ok_or_else(|| table.error("the key \"host\" is missing"))?;
    let (named, host) = (item.path()?, item.located()?);
    // The path that the person knows, even if the host has a symlink there.
    let same = if host.redirected || climbs(&named) { &host.path } else { &named };
    let guest = in_cell(guest.as_ref().unwrap_or(same), table.places());
    Ok(item.sourced(Mount { host: host.path, guest, mode, links: host.outer_links }))
}

fn read_guest(item: &Item) -> Result<PathBuf> {
    let text = item.word()?;
    let path = item.blame(source::expand(text, Path::new(""), item.places()))?;
    if path.is_absolute() && !climbs(&path) {
        return Ok(path);
    }
    Err(item.error(format!("{} must start with / or ~/, and have no ..", quoted(text))))
}

fn climbs(path: &Path) -> bool {
    path.components().any(|part| part == Component::ParentDir)
}

/// `path` in its plain form, and under the home folder's real name.
fn in_cell(path: &Path, places: &Places) -> PathBuf {
    match path.strip_prefix(&places.home_as_named) {
        Ok(beneath) => places.home.components().chain(beneath.components()).collect(),
        Err(_) => path.components().collect(),
    }
}

/// Refuses a mount that cannot be made, or that would undo a wall.
pub fn check(mount: &Mount, paths: &PathRules, places: &Places) -> Result<()> {
    check_host(mount, paths, places)
        .and_then(|()| check_guest(&mount.guest, places))
        .with_context(|| format!("cannot mount {}", escaped_path(&mount.host)))
}

/// Refuses a mount or a file that is reached through a symlink in a writable mount or in
/// another workspace. The cell that wrote the link would choose what this one gets.
pub fn check_links(merged: &Layer, places: &Places) -> Result<()> {
    let mounts = entries(&merged.mounts);
    let files = entries(&merged.env_files).iter().chain(entries(&merged.network.ca_files));
    let is_cells =
        |link: &&PathBuf| cells_can_change(link, mounts.iter().map(|set| &set.value), places);
    let of_mounts = mounts.iter().map(|set| (&set.value.links, &set.origin));
    let files = files.map(|set| (&set.value, &set.origin)).chain(merged.secrets.files());
    let of_files = files.map(|(file, origin)| (&file.outer_links, origin));
    for (links, origin) in of_mounts.chain(of_files) {
        if let Some(link) = links.iter().find(is_cells) {
            bail!(
                "{origin}: {} is a symlink that a cell can change\n\
                 If you mean its target, name that instead.",
                escaped_path(link)
            );
        }
    }
    Ok(())
}

/// Whether `link` lies in one of `mounts` that is writable, or in a folder that was a workspace.
pub fn cells_can_change<'a>(
    link: &Path,
    mounts: impl IntoIterator<Item = &'a Mount>,
    places: &Places,
) -> bool {
    mounts.into_iter().any(|mount| mount.mode == Mode::Rw && link.starts_with(&mount.host))
        || places.workspaces_above(link).next().is_some()
}

impl source::Located {
    /// Whether a symlink on the way is one that a cell with these `mounts` could have written.
    pub fn is_led_by_cells(&self, mounts: &[Mount], places: &Places) -> bool {
        self.redirected || self.outer_links.iter().any(|it| cells_can_change(it, mounts, places))
    }
}

fn check_host(Mount { host, mode, .. }: &Mount, paths: &PathRules, places: &Places) -> Result<()> {
    ensure!(host != Path::new("/"), "it is the whole machine\nMount the folders that are needed.");
    ensure!(!host.starts_with("/proc"), "it would show the host's processes");
    if let Some(rule) = paths.private.firmly_covering(host, &places.workspace) {
        bail!("it is private ({}), and no policy can lift that", rule.origin);
    }
    if let Some(rule) = paths.private.reaching(host, &places.workspace) {
        bail!(
            "it is private by the rule {} ({})\nTo allow it, add {} to paths.private.",
            quoted(&rule.pattern),
            rule.origin,
            quoted(&format!("!{}", rule.pattern))
        );
    }
    let protected = paths.protected.covering(host, &places.workspace).is_some()
        || host.strip_prefix(&places.workspace).is_ok_and(steers_git);
    ensure!(
        *mode != Mode::Rw || !protected,
        "it is protected, so it cannot be writable\nUse the mode \"ro\" or \"cow\"."
    );
    Ok(())
}

/// Asked only of a new mount. A running cell keeps what it has, whatever becomes of the name.
pub fn check_present(Mount { host, mode, .. }: &Mount) -> Result<()> {
    let check = || {
        ensure!(source::is_present(host)?, "it does not exist\nCreate it, or remove the mount.");
        ensure!(
            *mode != Mode::Cow || fs::metadata(host)?.is_dir(),
            "only a folder can be copy-on-write\nUse the mode \"ro\", or mount its folder."
        );
        Ok(())
    };
    check().with_context(|| format!("cannot mount {}", escaped_path(host)))
}

fn check_guest(guest: &Path, places: &Places) -> Result<()> {
    let name = escaped_path(guest);
    let clashes =
        |reserved: &&str| guest.starts_with(reserved) || Path::new(reserved).starts_with(guest);
    if let Some(reserved) = RESERVED.into_iter().find(clashes) {
        bail!("the guest path {name} overlaps the cell's own {reserved}\nChoose another.");
    }
    ensure!(guest != places.workspace, "the guest path {name} would hide the workspace");
    if guest.starts_with(&places.workspace) {
        ensure!(
            guest.exists() && !source::locate(guest, &places.workspace)?.redirected,
            "the guest path {name} is in the workspace, and is missing or behind a symlink\n\
             Create it first: hotcell writes nothing into a workspace."
        );
    }
    Ok(())
}
