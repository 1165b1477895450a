//! Copies a part of the person's set-up with its symlinks resolved, and leaves secrets behind.
//!
//! Dotfiles are mostly symlinks, so the person's own are followed. Two kinds are not the person's,
//! and may lead only within their own tree: those in a workspace, which a cell could have written,
//! and those inside a skill that was cloned or linked in.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hotcell_credentials::{Cause, Suspicion, Verdict, holds_a_credential};
use hotcell_places::{Places, resolved};
use hotcell_policy::{CopyRules, Mode, Policy};
use hotcell_text::escaped_path;

use super::masked::Masked;

/// The bounds of one skill, command or file of instructions.
const MOST_ENTRIES: usize = 2000;
const MOST_BYTES: u64 = 16 << 20;
const DEEPEST: usize = 24;
const MOST_NOTES: usize = 5;
/// These are no part of a skill, and a repository's history may hold anything.
const PASSED_OVER: [&str; 4] = [".git", ".hg", ".jj", "__pycache__"];

pub struct Copier<'a> {
    policy: &'a Policy,
    places: &'a Places,
    rules: CopyRules<'a>,
    masked: Masked<'a>,
    /// The home folder and the agent's own, which hold far more than a set-up.
    crowded: Vec<PathBuf>,
    /// What the skill in hand may still take.
    room: (usize, u64),
    notes: Vec<String>,
}

/// Where in the set-up a name is.
#[derive(Clone, Default)]
struct Place {
    /// The real folders that have been entered.
    above: Vec<PathBuf>,
    /// The tree that no symlink may leave from here on.
    fence: Option<PathBuf>,
}

enum Stop {
    /// The file or folder is left out, for the reason in this clause.
    LeftOut(String),
    /// The whole skill is left out.
    TooLarge,
    /// The copy cannot be written.
    Failed(io::Error),
}

fn left_out<T>(why: &str) -> Result<T, Stop> {
    Err(Stop::LeftOut(why.to_owned()))
}

fn unreadable(cause: io::Error) -> Stop {
    match cause.kind() {
        io::ErrorKind::FileTooLarge => Stop::TooLarge,
        io::ErrorKind::NotFound => Stop::LeftOut("it leads to nothing".into()),
        _ => Stop::LeftOut(format!("it cannot be read ({cause})")),
    }
}

impl<'a> Copier<'a> {
    pub fn new(policy: &'a Policy, places: &'a Places, folder: Option<PathBuf>) -> Self {
        let crowded = folder.iter().map(|it| resolved(it)).chain([places.home.clone()]).collect();
        let (rules, masked) = (CopyRules::new(policy, places), Masked::new(policy, places));
        Self {
            policy,
            places,
            rules,
            masked,
            crowded,
            room: (MOST_ENTRIES, MOST_BYTES),
            notes: Vec::new(),
        }
    }

    /// Copies the file or folder at `named` to `to`, and says whether there is anything to mount.
    pub fn copy(&mut self, named: &Path, to: &Path) -> Result<bool> {
        match self.entry(named, to, &Place::default()) {
            Err(Stop::Failed(cause)) => {
                Err(cause).with_context(|| format!("cannot write {}", escaped_path(to)))
            }
            _ => Ok(to.exists()),
        }
    }

    pub fn into_notes(mut self) -> Vec<String> {
        if let Some(more) = self.notes.len().checked_sub(MOST_NOTES + 1).filter(|it| *it > 0) {
            self.notes.truncate(MOST_NOTES);
            self.notes.push(format!("{} more parts of your set-up are left out.", more + 1));
        }
        self.notes
    }

    /// Notes what is left out, and passes on only what stops more than this entry.
    fn entry(&mut self, named: &Path, to: &Path, place: &Place) -> Result<(), Stop> {
        let is_whole = place.above.len() <= 1;
        if is_whole {
            self.room = (MOST_ENTRIES, MOST_BYTES);
        }
        let why = match self.file_or_folder(named, to, place) {
            Err(Stop::LeftOut(why)) => why,
            Err(Stop::TooLarge) if is_whole => {
                format!("it has over {MOST_ENTRIES} files or {} MiB", MOST_BYTES >> 20)
            }
            other => return other,
        };
        self.notes.push(format!("{} is left out of the cell, because {why}.", escaped_path(named)));
        hotcell_fs::remove_tree(to).map_err(Stop::Failed)
    }

    fn file_or_folder(&mut self, named: &Path, to: &Path, place: &Place) -> Result<(), Stop> {
        self.room.0 = self.room.0.checked_sub(1).ok_or(Stop::TooLarge)?;
        let real = self.resolve(named, place)?;
        if let Some(why) = self.rules.bars(named, &real).or_else(|| self.masked.bars(&real)) {
            return left_out(why);
        }
        match fs::symlink_metadata(&real).map_err(unreadable)? {
            about if about.is_dir() => self.folder(named, &real, to, place),
            about if about.is_file() => self.file(named, &real, to),
            _ => left_out("it is neither a file nor a folder"),
        }
    }

    fn resolve(&self, named: &Path, place: &Place) -> Result<PathBuf, Stop> {
        // From the real folder, so that the links which led there are not judged again.
        let start = match place.above.last().zip(named.file_name()) {
            Some((folder, name)) => folder.join(name),
            None => named.to_owned(),
        };
        let trace = hotcell_fs::trace(&start);
        if trace.is_loop {
            return left_out("it is a loop of symlinks");
        }
        let mut trees = trace.links.iter().filter_map(|link| self.written_by_cells(link));
        if trees.any(|tree| !trace.end.starts_with(tree)) {
            return left_out("a symlink that a cell could have written leads out of its tree");
        }
        if place.fence.as_ref().is_some_and(|fence| !trace.end.starts_with(fence)) {
            return left_out("it is a symlink out of the skill or repository that has it");
        }
        Ok(trace.end)
    }

    /// The workspace or writable mount that `link` lies in.
    fn written_by_cells<'b>(&'b self, link: &'b Path) -> Option<&'b Path> {
        let writable = self.policy.mounts.iter().filter(|mount| mount.mode == Mode::Rw);
        let trees = writable.map(|mount| &*mount.host).chain([&*self.places.workspace]);
        let trees = trees.filter(|tree| link.starts_with(tree));
        trees.chain(self.places.workspaces_above(link)).max_by_key(|tree| tree.as_os_str().len())
    }

    fn folder(&mut self, named: &Path, real: &Path, to: &Path, place: &Place) -> Result<(), Stop> {
        if self.crowded.iter().any(|folder| folder.starts_with(real)) {
            return left_out("it is, or holds, your home folder or the agent's own");
        }
        if place.above.len() >= DEEPEST || place.above.iter().any(|above| above == real) {
            return left_out("it is a loop of symlinks, or lies too deep");
        }
        let listing = fs::read_dir(real).and_then(|all| all.collect::<io::Result<Vec<_>>>());
        let mut names: Vec<_> =
            listing.map_err(unreadable)?.iter().map(fs::DirEntry::file_name).collect();
        names.retain(|name| PASSED_OVER.iter().all(|it| name != *it));
        names.sort();

        let mut within = place.clone();
        let is_skill = !place.above.is_empty() || real.join("SKILL.md").exists();
        if within.fence.is_none() && is_skill {
            within.fence = self.tree_of(named, real);
        }
        within.above.push(real.to_owned());
        fs::create_dir(to).and_then(|()| open_to_all(to, true)).map_err(Stop::Failed)?;
        names.iter().try_for_each(|name| self.entry(&named.join(name), &to.join(name), &within))
    }

    /// Gives the tree of a skill that came from elsewhere: its repository, or else its folder. A
    /// plain folder has none, since stow and its kind fill those with links to single files.
    fn tree_of(&self, named: &Path, real: &Path) -> Option<PathBuf> {
        let is_repository = |folder: &&Path| folder.join(".git").exists();
        if !named.is_symlink() && !is_repository(&real) {
            return None;
        }
        let mut around = real.ancestors().take_while(|at| !self.places.home.starts_with(at));
        Some(around.find(is_repository).unwrap_or(real).to_owned())
    }

    fn file(&mut self, named: &Path, real: &Path, to: &Path) -> Result<(), Stop> {
        // A cell may be changing the folder, so this follows no symlink that has appeared since.
        let beneath = real.strip_prefix("/").unwrap_or(real);
        let opened = File::open("/").and_then(|root| hotcell_fs::open_file(root, beneath));
        let Some(file) = opened.map_err(unreadable)? else { return left_out("it is no file") };
        let read = hotcell_fs::read_whole(&file, self.room.1);
        let names = [real].into_iter().chain((named != real).then_some(named));
        for suspicion in names.filter_map(Suspicion::at).filter(|_| read.is_ok()) {
            match suspicion.examine(&read, &[]) {
                Verdict::Open => {}
                Verdict::Withheld(cause) => return left_out(cause.clause()),
                Verdict::Cleaned(_) => return left_out(Cause::Credential.clause()),
            }
        }
        let content = read.map_err(unreadable)?;
        if holds_a_credential(&content) {
            return left_out(Cause::Credential.clause());
        }
        self.room.1 -= content.len() as u64;
        let is_program = file.metadata().is_ok_and(|it| it.permissions().mode() & 0o100 != 0);
        fs::write(to, content).and_then(|()| open_to_all(to, is_program)).map_err(Stop::Failed)
    }
}

/// A container may run as another user. The folder above the copy is the owner's alone.
fn open_to_all(path: &Path, may_run: bool) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(if may_run { 0o755 } else { 0o644 }))
}
