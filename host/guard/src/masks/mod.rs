//! Keeps the list of private paths: which of them are hidden, and why.
//!
//! A visit queues each path that a rule matches. `judge` then decides whether the cell may read it
//! all the same, `notice` what it finds there if not, and `covers` raises or lifts its mask.

mod covers;
mod judge;
mod key_names;
mod notice;
mod secret;

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use hotcell_fs::{Identity, Stat};
use hotcell_protocol::message::Cover;

use self::covers::Mask;
pub use self::judge::LARGEST_COMPARED;
pub use self::secret::Secret;
use super::known_contents::KnownContents;
use super::pass::Pass;
use super::search::Search;
use super::watch::Trigger;

/// A path that is private by name: a host path, or another way to a private file.
struct Named {
    secret: Secret,
    /// The symlinks that lead to it. If work removed one, the next cell would not find it.
    links: Vec<PathBuf>,
}

impl Named {
    /// Its links, unless they only lead from one `.env` to another, which a scan finds at `end` anyway.
    fn only_ways_to(&self, end: &Path, search: &Search) -> &[PathBuf] {
        let is_found = search.private(end, false).is_some() && search.reaches(end);
        if self.secret.is_a_guess() && is_found { &[] } else { &self.links }
    }
}

/// The private paths that the cell sees, whether hidden or left readable.
pub struct Masks {
    named: BTreeMap<PathBuf, Named>,
    hidden: BTreeMap<PathBuf, Mask>,
    /// Matches whose bytes the cell knows, as they looked when that was checked.
    readable: BTreeMap<PathBuf, Stat>,
    /// Matches to judge once the repositories around them are known.
    due: BTreeMap<PathBuf, Secret>,
    known: KnownContents,
    /// Whether the workspace is a checkout of a version control that could store a notice.
    has_other_checkout: OnceCell<bool>,
    /// Hidden files whose other names are still to be found.
    pub linked: HashMap<Identity, Secret>,
    /// Whether `hidden` or `named` changed since this was last cleared.
    pub changed: bool,
}

impl Masks {
    pub fn new(known: KnownContents) -> Self {
        let (named, hidden, readable, due, linked, has_other_checkout) = Default::default();
        Self { named, hidden, readable, due, known, has_other_checkout, linked, changed: true }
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

    /// Whether git writes the next version of a hidden file at `path`, with all its credentials.
    pub fn has_lock(&self, path: &Path) -> bool {
        path.extension().is_some_and(|end| end == "lock")
            && self.hidden.contains_key(&path.with_extension(""))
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

    /// Whether `path` is a symlink without which a later cell would not find something private.
    pub fn leads_to_one(&self, path: &Path, search: &Search) -> bool {
        self.needed_links(search).any(|link| link == path)
    }

    /// One such symlink within `folder`.
    pub fn link_beneath<'a>(&'a self, folder: &Path, search: &'a Search) -> Option<&'a Path> {
        self.needed_links(search).find(|link| link.starts_with(folder)).map(PathBuf::as_path)
    }

    /// A `.env` that a cell has made may lead to what it can read.
    fn needed_links<'a>(&'a self, search: &'a Search) -> impl Iterator<Item = &'a PathBuf> {
        let is_cells = |link: &Path| {
            let text = std::fs::read_link(link);
            text.map_or(true, |it| self.known.has_at(link, it.as_os_str().as_encoded_bytes()))
        };
        self.named.iter().filter(|(_, it)| !it.links.is_empty()).flat_map(move |(end, it)| {
            let is_secret = !it.secret.is_a_guess() || self.hiding(end).is_some();
            it.only_ways_to(end, search).iter().filter(move |link| is_secret || !is_cells(link))
        })
    }

    pub fn links(&self) -> impl Iterator<Item = &PathBuf> {
        self.named.values().flat_map(|named| &named.links)
    }

    pub fn named(&self) -> impl Iterator<Item = &PathBuf> {
        self.named.keys()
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
        self.changed = true;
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
    pub fn visit(&mut self, path: &Path, stat: &Stat, pass: &mut Pass) -> bool {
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
            self.due.insert(path.to_owned(), secret);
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
                self.due.entry(path.clone()).or_insert(mask.secret.clone());
            }
        }
    }
}
