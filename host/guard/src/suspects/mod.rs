//! Files that no rule makes private, but that hold a secret by their name or their form.
//!
//! [`hotcell_credentials`] says which files to look at and what they hold. This module adds what
//! only the guard knows: what git tracks, what the cell has seen, and what it is writing.
//! [`Masks`] then covers the file.

mod claims;
mod findings;
mod judge;
mod locked;
mod ordinary;
mod tracked;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hotcell_credentials::{Kind, Suspicion, Verdict};
use hotcell_fs::Stat;
use hotcell_git::is_git_folder;
use hotcell_git::undo::part_of;
use hotcell_places::Places;

pub use self::claims::Claims;
use self::findings::Findings;
pub use self::judge::Context;
use self::locked::LockedFiles;
pub use self::ordinary::MOST_IN_A_FOLDER;
use super::Activity;
use super::masks::{Masks, Secret};
use super::pass::Pass;
use super::search::Search;
use super::watch::Trigger;

/// The files whose content decides whether they are hidden.
pub struct Suspects {
    home: PathBuf,
    /// The targets of suspect symlinks, and the other hard links of a file with a secret.
    named: BTreeMap<PathBuf, Suspicion>,
    /// The files that the person's git configuration includes, whatever their names.
    included: BTreeMap<PathBuf, ()>,
    findings: Findings,
    /// Whether later cells are told of the findings.
    saves_findings: bool,
    /// Files to judge once the repositories around them are known.
    due: BTreeMap<PathBuf, Trigger>,
    /// The same for files whose names suggest nothing. Only some of these are read.
    ordinary: Vec<(PathBuf, Trigger)>,
    locked: LockedFiles,
    pub claims: Claims,
}

impl Suspects {
    pub fn new(places: &Places) -> Self {
        let (named, included, due, ordinary, locked, claims) = Default::default();
        let findings = Findings::load(places.workspace_state().join("findings.json"));
        let home = places.home_as_named.clone();
        Self {
            home,
            named,
            included,
            findings,
            saves_findings: true,
            due,
            ordinary,
            locked,
            claims,
        }
    }

    /// Makes these the suspects of a guard that only answers a question, and has no cell.
    pub fn without_saving(self) -> Self {
        Self { saves_findings: false, ..self }
    }

    /// Queues the files in which earlier cells found a secret.
    pub fn recall(&self, pass: &mut Pass) {
        for path in self.findings.all().keys() {
            if pass.state.search.mounts.sees(path) {
                pass.watch_path(path);
            }
        }
    }

    /// Has whatever `path` leads to judged under `suspicion`, if the cell sees that.
    pub fn name(&mut self, path: &Path, suspicion: Suspicion, pass: &mut Pass) {
        let end = hotcell_fs::trace(path).end;
        let is_new = self.named.get(&end).is_none_or(|old| old.kind < suspicion.kind);
        if is_new && pass.state.search.mounts.sees(&end) {
            pass.watch_path(&end);
            self.named.insert(end, suspicion);
        }
    }

    /// Has these files, which the host's git reads, judged as its configuration.
    pub fn include(&mut self, files: &[PathBuf], pass: &mut Pass) {
        for end in files.iter().map(|file| hotcell_fs::trace(file).end) {
            if pass.state.search.mounts.sees(&end) && !self.included.contains_key(&end) {
                pass.watch_path(&end);
                self.included.insert(end, ());
            }
        }
    }

    /// The paths within `folder` that a scan of it may not pick.
    pub fn named_beneath<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        let named = hotcell_fs::beneath(&self.named, folder)
            .chain(hotcell_fs::beneath(&self.included, folder));
        named.chain(hotcell_fs::beneath(self.findings.all(), folder))
    }

    /// The files that are judged whatever their names.
    pub fn followed(&self) -> impl Iterator<Item = &PathBuf> {
        self.named.keys().chain(self.included.keys())
    }

    /// `path` is gone. While work runs, an editor may be about to save it anew.
    pub fn forget(&mut self, path: &Path, pass: &Pass) {
        if pass.activity == Activity::Idle {
            let gone: Vec<_> = hotcell_fs::beneath(self.findings.all(), path).cloned().collect();
            gone.iter().for_each(|file| self.findings.set(file, None));
        }
    }

    /// For a path that no rule makes private.
    pub fn visit(
        &mut self,
        path: &Path,
        stat: &Stat,
        trigger: Trigger,
        masks: &Masks,
        pass: &mut Pass,
    ) {
        if trigger == Trigger::Closed {
            self.locked.written(stat);
        }
        let is_followed = self.is_followed(path) || masks.is_judged(path);
        match own_suspicion(path) {
            Some(own)
                if stat.kind.is_symlink()
                    && own.is_suggestive()
                    && !pass.state.search.frees(path) =>
            {
                self.name(path, own, pass);
            }
            _ if !stat.kind.is_file() => {}
            own if is_followed || own.is_some_and(|own| own.is_suggestive()) => {
                self.due.insert(path.to_owned(), trigger);
            }
            Some(_) => self.ordinary.push((path.to_owned(), trigger)),
            None => {}
        }
    }

    /// Takes the files with ordinary names that a scan came upon.
    pub fn consider(&mut self, files: Vec<PathBuf>) {
        self.ordinary.extend(files.into_iter().map(|file| (file, Trigger::Seen)));
    }

    /// Has what is covered judged again, after a change to what git tracks or the cell knows.
    pub fn reconsider(&mut self, masks: &Masks) {
        for (path, mask) in masks.hidden() {
            if matches!(mask.secret, Secret::Content(of, _) if of.kind != Kind::GitConfig) {
                self.due.entry(path.clone()).or_insert(Trigger::Seen);
            }
        }
    }

    /// Whether the file at `path` could be covered if it held `content`.
    pub fn may_cover(&self, path: &Path, content: &[u8], search: &Search) -> bool {
        let suspicions = self.suspicions(path, true, search);
        suspicions.into_iter().any(|it| match it.kind {
            Kind::GitConfig => hotcell_git::without_credentials(content).verdict != Verdict::Open,
            _ => {
                content.len() as u64 > it.largest()
                    || it.examine(&Ok(content.to_vec()), &[]) != Verdict::Open
            }
        })
    }

    pub fn is_done(&self) -> bool {
        self.due.is_empty() && self.ordinary.is_empty()
    }

    /// What the file is to be judged as, strictest first.
    fn suspicions(&self, path: &Path, is_in_work_tree: bool, search: &Search) -> Vec<Suspicion> {
        if search.frees(path) {
            return Vec::new();
        }
        if self.included.contains_key(path) {
            return vec![Suspicion::GIT_CONFIG];
        }
        let is_judged = |own: &Suspicion| {
            own.kind == Kind::GitConfig || !search.is_published(path, is_in_work_tree)
        };
        let own = self.findings.all().get(path).copied();
        let own = own.or_else(|| own_suspicion(path).filter(is_judged));
        let mut all: Vec<_> = own.into_iter().chain(self.named.get(path).copied()).collect();
        // A name that suggests nothing says less than the symlink that leads there.
        all.sort_by_key(|it| std::cmp::Reverse((it.is_suggestive(), it.kind)));
        all.dedup();
        all
    }

    fn is_found(&self, path: &Path) -> bool {
        self.findings.all().contains_key(path)
    }

    /// Whether `path` is judged for another reason than its name.
    pub fn is_followed(&self, path: &Path) -> bool {
        self.is_found(path) || self.named.contains_key(path) || self.included.contains_key(path)
    }
}

/// What `path` is suspected of by its own name and place.
pub fn own_suspicion(path: &Path) -> Option<Suspicion> {
    let (folder, name) = (path.parent()?, path.file_name()?);
    if hotcell_credentials::is_git_config_name(name) && is_git_folder(folder) {
        return Some(Suspicion::GIT_CONFIG);
    }
    // Git must be able to read and replace its own files, whatever a commit's message says.
    Suspicion::of(folder, name).filter(|it| match it.is_suggestive() {
        true => !is_named_after_a_ref(path),
        false => !folder.iter().any(|it| it == ".git"),
    })
}

/// A branch may be `fix/api_key`. Work can put a `HEAD` into any folder, so the name must be git's too.
fn is_named_after_a_ref(path: &Path) -> bool {
    let is_bare = |it: &&Path| it.extension() == Some("git".as_ref()) && is_git_folder(it);
    let folder = part_of(path).map(|(folder, _)| folder).or_else(|| path.ancestors().find(is_bare));
    folder.is_some_and(|it| ["refs", "logs/refs"].iter().any(|all| path.starts_with(it.join(all))))
}
