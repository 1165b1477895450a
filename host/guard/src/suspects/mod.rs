//! Files that no rule makes private, but that hold a secret by their name or their form.
//!
//! [`hotcell_credentials`] says which files to look at and what they hold. This module adds what
//! only the guard knows: what git tracks, what the cell has seen, and what it may just have made.
//! [`Masks`] then covers the file.

mod commands;
mod findings;
mod ordinary;
mod tracked;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use hotcell_credentials::{Cause, Kind, Suspicion, Verdict};
use hotcell_fs::Stat;
use hotcell_places::Places;
use hotcell_protocol::message::Cover;

pub use self::commands::{Commands, Foreground};
use self::findings::Findings;
pub use self::ordinary::MOST_IN_A_FOLDER;
use super::Activity;
use super::git::Repositories;
use super::masks::{LARGEST_COMPARED, Masks, Secret};
use super::pass::Pass;
use super::protected::Protected;
use super::search::Search;
use super::watch::Trigger;

/// The stand-ins of one pass travel in one request. A file beyond that is withheld.
const MOST_STAND_IN_BYTES: usize = 8 << 20;

pub struct Suspects {
    home: PathBuf,
    /// The targets of suspect symlinks, and the other hard links of a file with a secret.
    named: BTreeMap<PathBuf, Suspicion>,
    /// The files that the person's git configuration includes, whatever their names.
    included: BTreeMap<PathBuf, ()>,
    findings: Findings,
    /// Files to judge once the repositories around them are known.
    due: BTreeMap<PathBuf, Trigger>,
    /// The same for files whose names suggest nothing. Only some of these are read.
    ordinary: Vec<(PathBuf, Trigger)>,
    /// Files with a secret that stay readable while the command with this number runs.
    spared: BTreeMap<PathBuf, u64>,
    pub commands: Commands,
}

/// What the other parts of the guard know and do, for the judging of one file.
pub struct Context<'a, 'b> {
    pub masks: &'a mut Masks,
    pub protected: &'a Protected,
    pub repositories: &'a mut Repositories,
    pub pass: &'a mut Pass<'b>,
}

impl Suspects {
    pub fn new(places: &Places) -> Self {
        let (named, included, due, ordinary, spared, commands) = Default::default();
        let findings = Findings::load(places.workspace_state().join("findings.json"));
        let home = places.home_as_named.clone();
        Self { home, named, included, findings, due, ordinary, spared, commands }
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

    /// The files that hold a secret, and are readable for now.
    pub fn spared(&self) -> impl Iterator<Item = &PathBuf> {
        self.spared.keys()
    }

    /// `path` is gone. While work runs, an editor may be about to save it anew.
    pub fn forget(&mut self, path: &Path, pass: &Pass) {
        hotcell_fs::remove_beneath(&mut self.spared, path);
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

    /// Visits the files that were spared for a command which has ended.
    pub fn recheck(&self, pass: &mut Pass) {
        let ended = self.spared.iter().filter(|(_, command)| !self.commands.runs(**command));
        ended.for_each(|(path, _)| pass.visit(path.clone(), Trigger::Seen));
    }

    /// Has what is covered judged again, after a change to what git tracks or the cell knows.
    pub fn reconsider(&mut self, masks: &Masks) {
        for (path, mask) in masks.hidden() {
            if matches!(mask.secret, Secret::Content(of, _) if of.kind != Kind::GitConfig) {
                self.due.entry(path.clone()).or_insert(Trigger::Seen);
            }
        }
    }

    /// Whether the file at `path` could be covered for what it holds now.
    pub fn may_cover(&self, path: &Path, search: &Search) -> bool {
        let suspicions = self.suspicions(path, true, search);
        suspicions
            .into_iter()
            .any(|it| it.examine(&hotcell_fs::read(path, it.largest()), &[]) != Verdict::Open)
    }

    /// Judges what is due. That can queue more visits, and the ordinary files wait for those.
    pub fn judge(&mut self, context: &mut Context) {
        if self.due.is_empty() && !self.ordinary.is_empty() {
            self.due = ordinary::sift(&std::mem::take(&mut self.ordinary), context.repositories);
        }
        let due = context.pass.state.search.originals_first(std::mem::take(&mut self.due));
        let mut room = MOST_STAND_IN_BYTES;
        for (path, trigger) in due {
            if let Some(stat) = hotcell_fs::stat(&path).filter(|stat| stat.kind.is_file()) {
                self.judge_file(&path, &stat, trigger, &mut room, context);
            }
        }
        if let Err(error) = self.findings.save() {
            context
                .pass
                .note(format!("Later cells may miss a secret that this one found: {error:#}."));
        }
    }

    pub fn is_done(&self) -> bool {
        self.due.is_empty() && self.ordinary.is_empty()
    }

    fn judge_file(
        &mut self,
        path: &Path,
        stat: &Stat,
        trigger: Trigger,
        room: &mut usize,
        context: &mut Context,
    ) {
        // A rule that came to hold for it meanwhile is stricter.
        if context.masks.is_ruled(path) {
            return;
        }
        let old = context.masks.hidden().get(path).map(|it| (it.secret.clone(), it.cover.clone()));
        let was_spared = self.spared.remove(path);
        let checking_out = context.repositories.is_busy_around(path);
        let Some((suspicion, verdict)) = self.examine(path, context) else {
            // A file that is being saved in place has no secret yet.
            if context.pass.activity == Activity::Working
                && trigger != Trigger::Closed
                && let Some((secret, cover)) = old
            {
                context.pass.revisit_at_settling(path);
                return context.masks.hide(path, stat, secret, cover, context.pass);
            }
            let had_secret = old.is_some() || was_spared.is_some() || self.is_found(path);
            self.findings.set(path, None);
            return context.masks.show(path, had_secret.then_some(stat), context.pass);
        };
        if old.is_none() && !self.is_found(path) {
            let may_be_works =
                !context.pass.by_person(path) && context.protected.owner(path).is_none();
            // What a command only reads, and the person changes meanwhile, is older than it.
            let is_new = self.commands.could_have_made(stat) || context.masks.is_readable(path);
            if may_be_works && is_new && self.commands.name(path) {
                return context.masks.trust(path, stat, context.pass);
            }
            let command = match was_spared {
                Some(command) => self.commands.runs(command).then_some(command),
                None => may_be_works.then(|| self.commands.spare(stat)).flatten(),
            };
            if let Some(command) = command {
                self.spared.insert(path.to_owned(), command);
                return;
            }
            let is_unfinished = checking_out || (trigger == Trigger::Opened && stat.links == 1);
            if may_be_works && is_unfinished && context.pass.defer(path) {
                return;
            }
            if may_be_works || was_spared.is_some() {
                context.masks.announce(path);
            }
        }
        let (cause, cover) = match verdict {
            Verdict::Cleaned(text) if text.len() <= *room => {
                *room -= text.len();
                (
                    Cause::Credential,
                    Cover::StandIn { content: text, executable: stat.mode & 0o100 != 0 },
                )
            }
            verdict => {
                let cause =
                    if let Verdict::Withheld(cause) = verdict { cause } else { Cause::Credential };
                (cause, context.repositories.decoy_for(path).unwrap_or(Cover::Hide))
            }
        };
        self.findings.set(path, Some(suspicion));
        context.masks.hide(path, stat, Secret::Content(suspicion, cause), cover, context.pass);
    }

    /// The strictest verdict on the file, unless the cell may see all of it.
    fn examine(&mut self, path: &Path, context: &mut Context) -> Option<(Suspicion, Verdict)> {
        let search = &context.pass.state.search;
        let is_stray = search.is_in_output(path)
            && !self.is_followed(path)
            && !context.masks.has_original_of(path, search)
            && !context.repositories.is_within_one(path);
        if is_stray {
            return None;
        }
        let is_in_work_tree = context.repositories.tops_around(path).next().is_some();
        for suspicion in self.suspicions(path, is_in_work_tree, search) {
            let content = hotcell_fs::read(path, suspicion.largest());
            let verdict = match suspicion.kind {
                Kind::GitConfig => self.examine_git_config(path, &content, context),
                _ => suspicion.examine(&content, &[]),
            };
            if verdict == Verdict::Open {
                continue;
            }
            let whole = content.as_ref().map_err(|_| hotcell_fs::read(path, LARGEST_COMPARED));
            let whole = whole.as_ref().map_or_else(|again| again.as_ref().ok(), |it| Some(*it));
            if whole.is_some_and(|it| context.masks.knows(path, it, context.repositories)) {
                return None;
            }
            // Work can put any path into the index, so that excuses no file which had a secret.
            let may_be_tracked = suspicion.is_tracked() || !self.is_found(path);
            let judged = may_be_tracked
                .then(|| tracked::examine(path, suspicion, &content, context.repositories));
            match judged.flatten().unwrap_or((suspicion, verdict)) {
                (_, Verdict::Open) => {}
                judged => return Some(judged),
            }
        }
        None
    }

    fn examine_git_config(
        &mut self,
        path: &Path,
        content: &io::Result<Vec<u8>>,
        context: &mut Context,
    ) -> Verdict {
        let Ok(text) = content else { return Suspicion::GIT_CONFIG.examine(content, &[]) };
        let cleaning = hotcell_git::without_credentials(text);
        // Work's own configuration could include any file, to have it judged more mildly.
        let is_persons = context.protected.owner(path).is_some()
            || !context.pass.state.search.mounts.writes(path);
        if cleaning.has_includes && is_persons {
            self.include(&hotcell_git::included_by(path, &self.home), context.pass);
        }
        cleaning.verdict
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
    fn is_followed(&self, path: &Path) -> bool {
        self.is_found(path)
            || self.named.contains_key(path)
            || self.included.contains_key(path)
            || self.spared.contains_key(path)
    }
}

/// What `path` is suspected of by its own name and place.
fn own_suspicion(path: &Path) -> Option<Suspicion> {
    let (folder, name) = (path.parent()?, path.file_name()?);
    if hotcell_credentials::is_git_config_name(name) && hotcell_git::is_git_folder(folder) {
        return Some(Suspicion::GIT_CONFIG);
    }
    // Git must be able to read and replace its own files, whatever a commit's message says.
    Suspicion::of(folder, name)
        .filter(|it| it.is_suggestive() || !folder.iter().any(|it| it == ".git"))
}
