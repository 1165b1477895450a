//! Private paths: which are hidden now, and why.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::{Path, PathBuf};

use hotcell_credentials::{Cause, Suspicion};
use hotcell_fs::{Identity, Stat};
use hotcell_policy::Rule;
use hotcell_protocol::message::Cover;
use hotcell_text::escaped;
use sha2::{Digest, Sha256};

use super::Activity;
use super::git::Repositories;
use super::known_contents::KnownContents;
use super::pass::Pass;
use super::search::Search;
use super::watch::Trigger;

/// A larger file is not compared with what the cell knows, and stays hidden.
pub const LARGEST_COMPARED: u64 = 8 << 20;

/// Why a path is hidden. It reads as the end of "it is …".
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Secret {
    /// A pattern of the workspace.
    Pattern(Rule),
    /// A rule about a host path.
    Host(Rule),
    /// The file's name or content, by the judgement of [`super::suspects`].
    Content(Suspicion, Cause),
    /// Something in `/etc` that not everyone may read.
    Roots,
    Socket,
}

impl Secret {
    /// The shipped patterns only guess what is secret, so they yield to what the cell knows.
    fn is_a_guess(&self) -> bool {
        matches!(self, Self::Pattern(rule) if rule.shipped)
    }
}

impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pattern(rule) | Self::Host(rule) => {
                let (pattern, origin) = (escaped(&rule.pattern), escaped(&rule.origin));
                write!(f, "private by the rule `{pattern}` ({origin})")
            }
            Self::Content(_, cause) => write!(f, "private because {}", cause.clause()),
            Self::Roots => f.write_str("private as one of root's secrets"),
            Self::Socket => f.write_str("private as a socket of a program on the host"),
        }
    }
}

pub struct Mask {
    pub secret: Secret,
    pub cover: Cover,
    stat: Stat,
}

impl Mask {
    pub fn is_on(&self, file: &Stat) -> bool {
        self.stat.identity == file.identity
    }

    fn is_for_content(&self) -> bool {
        matches!(self.secret, Secret::Content(..))
    }
}

/// A path that is private by name: a host path, or another way to a private file.
struct Named {
    secret: Secret,
    /// The symlinks that lead to it. If work removed one, the next cell would not find it.
    links: Vec<PathBuf>,
}

pub struct Masks {
    named: BTreeMap<PathBuf, Named>,
    hidden: BTreeMap<PathBuf, Mask>,
    /// Matches whose bytes the cell knows, as they looked when that was checked.
    readable: BTreeMap<PathBuf, Stat>,
    /// Matches to judge once the repositories around them are known.
    due: BTreeMap<PathBuf, (Secret, Trigger)>,
    /// Matches that were hidden while work ran, perhaps because it wrote them.
    fresh: Vec<PathBuf>,
    pub known: KnownContents,
    /// Hidden files whose other names are still to be found.
    pub linked: HashMap<Identity, Secret>,
    /// Whether `hidden` changed since this was last cleared.
    pub changed: bool,
}

impl Masks {
    pub fn new(known: KnownContents) -> Self {
        let (named, hidden, readable, due, fresh, linked) = Default::default();
        Self { named, hidden, readable, due, fresh, known, linked, changed: true }
    }

    pub fn hidden(&self) -> &BTreeMap<PathBuf, Mask> {
        &self.hidden
    }

    pub fn readable(&self) -> &BTreeMap<PathBuf, Stat> {
        &self.readable
    }

    /// The hidden path that is `path` or holds it.
    pub fn hiding<'a>(&'a self, path: &'a Path) -> Option<(&'a Path, &'a Secret)> {
        path.ancestors().find_map(|above| Some((above, &self.hidden.get(above)?.secret)))
    }

    pub fn is_named(&self, path: &Path) -> bool {
        self.named.contains_key(path)
    }

    /// Whether `path` is a match that stays readable.
    pub fn is_readable(&self, path: &Path) -> bool {
        self.readable.contains_key(path)
    }

    /// Whether the file at `path` is covered, or was once and is now readable.
    pub fn is_judged(&self, path: &Path) -> bool {
        self.hidden.contains_key(path) || self.is_readable(path)
    }

    /// Whether a rule, and not its content, decides on the file at `path`.
    pub fn is_ruled(&self, path: &Path) -> bool {
        self.is_named(path) || self.hidden.get(path).is_some_and(|mask| !mask.is_for_content())
    }

    /// Whether a file with the name of `copy` is hidden outside the outputs of builds.
    pub fn has_original_of(&self, copy: &Path, search: &Search) -> bool {
        let mut namesakes = self.hidden.keys().filter(|it| it.file_name() == copy.file_name());
        namesakes.any(|path| !search.is_in_output(path))
    }

    /// Whether `path` is a symlink on the way to something private.
    pub fn leads_to_one(&self, path: &Path) -> bool {
        self.named.values().any(|named| named.links.iter().any(|link| link == path))
    }

    pub fn named_beneath<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        hotcell_fs::beneath(&self.named, folder)
    }

    /// Makes private whatever `path` leads to, if the cell sees that.
    pub fn name(&mut self, path: &Path, secret: &Secret, pass: &mut Pass) {
        self.name_traced(hotcell_fs::trace(path), secret, pass);
    }

    pub fn name_traced(&mut self, trace: hotcell_fs::Trace, secret: &Secret, pass: &mut Pass) {
        let hotcell_fs::Trace { end, links, .. } = trace;
        let mounts = &pass.state.search.mounts;
        if !mounts.sees(&end) || mounts.workspace.starts_with(&end) {
            return;
        }
        // A virtual environment is often a folder named `.env`, or a link to one.
        if secret.is_a_guess() && hotcell_fs::stat(&end).is_some_and(|stat| stat.kind.is_dir()) {
            return;
        }
        let stands = |old: &Named| {
            (secret.is_a_guess() || !old.secret.is_a_guess())
                && links.iter().all(|link| old.links.contains(link))
        };
        if self.named.get(&end).is_some_and(stands) {
            return;
        }
        pass.watch_path(&end);
        let named =
            self.named.entry(end).or_insert(Named { secret: secret.clone(), links: vec![] });
        named.links.extend(links);
        if named.secret.is_a_guess() {
            named.secret = secret.clone();
        }
    }

    /// Hides a socket for as long as that one is there.
    pub fn hide_socket(&mut self, path: &Path, stat: &Stat, pass: &mut Pass) {
        self.hide(path, stat, Secret::Socket, Cover::Hide, pass);
    }

    /// For a file that a person has granted. Its other names stay hidden.
    pub fn release(&mut self, path: &Path) {
        self.named.remove(path);
        self.forget(path);
    }

    pub fn forget(&mut self, path: &Path) {
        self.changed |= !hotcell_fs::remove_beneath(&mut self.hidden, path).is_empty();
        hotcell_fs::remove_beneath(&mut self.readable, path);
    }

    /// Returns whether a rule makes `path` private.
    pub fn visit(&mut self, path: &Path, stat: &Stat, trigger: Trigger, pass: &mut Pass) -> bool {
        let matched = pass.state.search.private(path, stat.kind.is_dir());
        let named = self.named.get(path).map(|named| named.secret.clone());
        let secrets = [matched.cloned().map(Secret::Pattern), named].into_iter().flatten();
        let Some(secret) = secrets.min_by_key(Secret::is_a_guess) else {
            if !(stat.kind.is_file() && self.hidden.get(path).is_some_and(Mask::is_for_content)) {
                self.changed |= self.hidden.remove(path).is_some();
            }
            return false;
        };
        if stat.kind.is_symlink() {
            self.changed |= self.hidden.remove(path).is_some();
            self.name(path, &secret, pass);
        } else {
            self.due.insert(path.to_owned(), (secret, trigger));
        }
        true
    }

    /// Visits the readable matches that changed. A write need not raise an event.
    pub fn recheck_readable(&self, pass: &mut Pass) {
        for (path, before) in &self.readable {
            if hotcell_fs::stat(path).as_ref() != Some(before) {
                pass.visit(path.clone(), Trigger::Seen);
            }
        }
    }

    /// Has the masks of the workspace judged again, after a change to what the cell knows.
    pub fn reconsider(&mut self) {
        for (path, mask) in &self.hidden {
            if mask.stat.kind.is_file() && matches!(mask.secret, Secret::Pattern(_)) {
                self.due.entry(path.clone()).or_insert((mask.secret.clone(), Trigger::Seen));
            }
        }
    }

    pub fn judge(&mut self, repositories: &mut Repositories, pass: &mut Pass) {
        let due = pass.state.search.originals_first(std::mem::take(&mut self.due));
        for (path, (secret, trigger)) in due {
            let Some(stat) = hotcell_fs::stat(&path).filter(|stat| !stat.kind.is_symlink()) else {
                continue;
            };
            if self.is_stray(&path, &stat, &secret, pass) {
                continue;
            }
            if secret.is_a_guess() && stat.kind.is_file() {
                // Asked first: git writes the index after the files, and then drops its lock.
                let checking_out = repositories.is_busy_around(&path);
                if self.is_known(&path, repositories) {
                    self.show(&path, Some(&stat), pass);
                    continue;
                }
                let unfinished = checking_out || (trigger == Trigger::Opened && stat.links == 1);
                if unfinished && !self.hidden.contains_key(&path) && pass.defer(&path) {
                    continue;
                }
                if pass.activity != Activity::Idle && !self.hidden.contains_key(&path) {
                    self.announce(&path);
                }
            }
            let tracked = stat.kind.is_file().then(|| repositories.decoy_for(&path)).flatten();
            self.hide(&path, &stat, secret, tracked.unwrap_or(Cover::Hide), pass);
        }
    }

    /// Whether `path` is a match in a build's output that is no copy of a private file. A build's
    /// own files must stay removable, and a mask holds the folders above it in place.
    fn is_stray(&self, path: &Path, stat: &Stat, secret: &Secret, pass: &Pass) -> bool {
        let search = &pass.state.search;
        let is_copy = || {
            let is_old = pass.by_person(path) || self.is_judged(path);
            stat.kind.is_file()
                && ((secret.is_a_guess() && is_old) || self.has_original_of(path, search))
        };
        search.is_in_output(path) && !self.is_named(path) && !is_copy()
    }

    /// Takes any mask off `path`. With its `look`, checkpoints are told that it is no secret now.
    pub fn show(&mut self, path: &Path, stat: Option<&Stat>, pass: &mut Pass) {
        if self.hidden.remove(path).is_some() {
            self.changed = true;
            pass.lift(path);
        }
        match stat {
            Some(stat) => drop(self.readable.insert(path.to_owned(), *stat)),
            None if self
                .readable
                .get(path)
                .is_some_and(|old| hotcell_fs::stat(path) == Some(*old)) => {}
            None => drop(self.readable.remove(path)),
        }
    }

    /// Takes the file at `path` for the cell's own, in later cells too.
    pub fn trust(&mut self, path: &Path, stat: &Stat, pass: &mut Pass) {
        if let Ok(content) = hotcell_fs::read(path, LARGEST_COMPARED)
            && let Err(error) = self.known.remember(&Sha256::digest(content).into())
        {
            let name = pass.state.search.mounts.shown(path);
            pass.note(format!("{name} will be private to later cells: {error:#}."));
        }
        self.show(path, Some(stat), pass);
    }

    /// Has work told that `path`, which it may have written, is hidden now.
    pub fn announce(&mut self, path: &Path) {
        self.fresh.push(path.to_owned());
    }

    /// What was hidden during work since the last call.
    pub fn take_fresh(&mut self) -> Vec<PathBuf> {
        std::mem::take(&mut self.fresh)
    }

    fn is_known(&mut self, path: &Path, repositories: &mut Repositories) -> bool {
        let Ok(content) = hotcell_fs::read(path, LARGEST_COMPARED) else { return false };
        // A mask comes off only for bytes that the cell knows. An empty file is about to be filled.
        if content.is_empty() {
            return !self.hidden.contains_key(path) || self.known.has(&content);
        }
        self.knows(path, &content, repositories)
    }

    /// Whether the cell has seen `content`, which is what the file at `path` holds.
    pub fn knows(&mut self, path: &Path, content: &[u8], repositories: &mut Repositories) -> bool {
        if repositories.has_blob_around(path, content) {
            // It stays known when work takes it out of the index.
            self.known.learn(content);
            return true;
        }
        self.known.has(content)
    }

    pub fn hide(
        &mut self,
        path: &Path,
        stat: &Stat,
        secret: Secret,
        mut cover: Cover,
        pass: &mut Pass,
    ) {
        match self.hidden.get(path) {
            Some(old) if old.cover == cover => {}
            // Between lifting one cover and raising another, running work could open the file.
            Some(old) if pass.activity != Activity::Idle && old.is_on(stat) => {
                // A stand-in goes on top of what is there, and so does what follows it.
                if ![&old.cover, &cover].iter().any(|it| matches!(it, Cover::StandIn { .. })) {
                    cover = old.cover.clone();
                }
                self.changed = true;
            }
            Some(old) if old.is_on(stat) => {
                pass.lift(path);
                self.changed = true;
            }
            _ => self.changed = true,
        }
        pass.raise(path, cover.clone());
        for link in self.named.get(path).iter().flat_map(|named| &named.links) {
            pass.raise(link, Cover::Pin);
        }
        let searched = self.hidden.get(path).is_some_and(|old| old.stat == *stat);
        if stat.has_other_names() && !searched {
            self.linked.insert(stat.identity, secret.clone());
        }
        self.readable.remove(path);
        self.hidden.insert(path.to_owned(), Mask { secret, cover, stat: *stat });
    }
}
