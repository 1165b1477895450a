//! Shows each path that may have changed to the four parts of the guard that enforce its rules.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use hotcell_fs::Identity;
use hotcell_policy::{POLICY_NAME, Rule};

use super::git::Repositories;
use super::masks::{Masks, Secret};
use super::pass::Pass;
use super::protected::{Protected, Reason};
use super::scan::Scan;
use super::search::Search;
use super::suspects::{Context, Suspects};
use super::watch::Trigger;
use super::{Activity, host_scan};

/// The parts of the guard that decide on a path: by rule, by content, as protected, or as git's.
pub struct Enforcers {
    pub masks: Masks,
    pub suspects: Suspects,
    pub protected: Protected,
    pub repositories: Repositories,
    /// Protected files whose other names were found. Work cannot link to them again.
    searched: HashSet<Identity>,
}

impl Enforcers {
    pub fn new(masks: Masks, suspects: Suspects, repositories: Repositories) -> Self {
        Self {
            masks,
            suspects,
            repositories,
            protected: Protected::default(),
            searched: HashSet::new(),
        }
    }

    /// Queues what can change without an event.
    pub fn recheck(&mut self, stirred: bool, pass: &mut Pass) {
        if stirred {
            for path in pass.state.extra_watches.changed(&pass.state.watch) {
                pass.visit(path, Trigger::Opened);
            }
        }
        self.suspects.recheck(pass);
        if pass.activity != Activity::Working {
            self.masks.recheck_readable(pass);
        }
        if pass.activity == Activity::Idle {
            self.masks.recheck_layered(pass);
        }
        if pass.activity == Activity::Settling {
            self.repositories.recheck_cell_made(pass);
        }
    }

    /// Queues everything, for when events were lost. What is known is visited too, as it may be gone.
    pub fn rescan(&mut self, roots: &[PathBuf], pass: &mut Pass) {
        let known = self.masks.hidden().keys().chain(self.protected.covered());
        known.for_each(|path| pass.visit(path.clone(), Trigger::Seen));
        self.repositories.recheck_all(pass);
        roots.iter().for_each(|root| pass.visit(root.clone(), Trigger::Opened));
    }

    /// Visits what is queued, and whatever that leads to.
    pub fn run_queue(&mut self, pass: &mut Pass) {
        loop {
            while let Some((path, trigger)) = pass.next() {
                self.visit(&path, trigger, pass);
            }
            if self.repositories.review(&mut self.protected, pass) {
                self.reconsider();
            }
            let Self { masks, suspects, protected, repositories, .. } = self;
            masks.judge(repositories, pass);
            suspects.judge(&mut Context { masks, protected, repositories, pass });
            self.repositories.check_conflicts(&self.masks, pass);
            self.cover_hard_links(pass);
            if pass.is_done() && self.suspects.is_done() {
                return;
            }
        }
    }

    /// Has the masks judged again, after a change to what git tracks or the cell knows.
    pub fn reconsider(&mut self) {
        self.masks.reconsider();
        self.suspects.reconsider(&self.masks);
    }

    fn visit(&mut self, path: &Path, trigger: Trigger, pass: &mut Pass) {
        let Some(stat) = hotcell_fs::stat(path) else {
            if pass.was_locked_out() {
                return;
            }
            self.masks.forget(path);
            self.suspects.forget(path, pass);
            self.protected.forget(path, pass);
            return self.repositories.forget(path);
        };
        if stat.kind.is_socket() && host_scan::is_hosts_socket(path, &stat, &self.masks, pass) {
            self.masks.hide_socket(path, &stat, pass);
        } else if !self.masks.visit(path, &stat, trigger, pass) {
            self.suspects.visit(path, &stat, trigger, &self.masks, pass);
        }
        // No scan of an output picks a folder, so another part of the guard asked for this one.
        let was_asked_for = stat.kind.is_dir() && trigger == Trigger::Seen;
        let output = pass.state.search.output_at(path);
        let is_in_output = output.is_some_and(|output| output != path);
        if was_asked_for || !is_in_output || self.matters_in_output(path, pass) {
            self.protected.visit(path, &stat, trigger, pass);
            if stat.kind.is_symlink() {
                self.look_beyond(path, pass);
            }
            let hidden =
                self.masks.hiding(path).is_some_and(|(_, why)| !matches!(why, Secret::Content(..)));
            self.repositories.visit(path, &stat, trigger, hidden, &mut self.protected, pass);
            self.notice_project(path, pass);
        }
        if stat.kind.is_dir() && trigger != Trigger::Seen && self.is_searched(path, output, pass) {
            self.descend(path, pass);
        }
    }

    /// Whether more than the search for copies of secrets leads to `path`, which lies in a build's
    /// output. Whatever else a build or a test leaves there is not quarantined.
    fn matters_in_output(&self, path: &Path, pass: &Pass) -> bool {
        pass.state.extra_watches.holds(path)
            || self.repositories.is_within_one(path)
            || self.protected.owner(path).is_some()
    }

    /// Follows the person's changes to the policy of a project in a granted folder.
    fn notice_project(&self, path: &Path, pass: &mut Pass) {
        if path.ends_with(POLICY_NAME)
            && (pass.by_person(path) || self.protected.owner(path).is_some())
            && let Some(top) = path.parent()
            && pass.state.search.take_project(top)
        {
            pass.visit(top.to_owned(), Trigger::Opened);
        }
    }

    /// The host finds `.github/hooks` through a symlink at `.github`, where no scan would.
    fn look_beyond(&mut self, link: &Path, pass: &mut Pass) {
        let Search { mounts, rules, .. } = &pass.state.search;
        let Some(relative) = mounts.relative(link) else { return };
        let whole = |(rest, rule): (&Path, &Rule)| (link.join(rest), rule.clone());
        let private: Vec<_> = rules.private_beyond(relative).map(whole).collect();
        let protected: Vec<_> = rules.protected_beyond(relative).map(whole).collect();
        for (path, rule) in private {
            self.masks.name(&path, &Secret::Pattern(rule), pass);
        }
        let persons = pass.by_person(link) || self.protected.owner(link).is_some();
        for (path, rule) in protected {
            self.protected.name(&path, &Reason::Rule(rule), persons, pass);
        }
    }

    fn is_searched(&self, folder: &Path, output: Option<&Path>, pass: &Pass) -> bool {
        let search = &pass.state.search;
        search.is_top(folder)
            || search.is_searched_for_copies(folder, output)
            || (search.enters(folder)
                && (search.reaches(folder) || self.repositories.is_within_one(folder)))
    }

    fn descend(&mut self, folder: &Path, pass: &mut Pass) {
        let force = pass.activity != Activity::Working || pass.has_waited(folder);
        let (finds, ordinary) =
            pass.state.search.scan(Scan { watch: Some(&pass.state.watch), force }, folder);
        let named = self.masks.named_beneath(folder).chain(self.protected.named_beneath(folder));
        let named = named.chain(self.suspects.named_beneath(folder));
        let named = named.filter(|path| *path != folder).cloned();
        finds.picked.into_iter().chain(named).for_each(|path| pass.visit(path, Trigger::Seen));
        self.suspects.consider(ordinary);
        for (unread, error) in finds.unread {
            let search = &pass.state.search;
            if !search.is_searched_for_copies(&unread, search.output_at(&unread)) {
                pass.cannot_read(&unread, &error, force);
            }
        }
    }

    /// A cover is on a name, and a hard link is another name for the same content.
    fn cover_hard_links(&mut self, pass: &mut Pass) {
        let secrets = std::mem::take(&mut self.masks.linked);
        let mut reasons: HashMap<_, _> = std::mem::take(&mut self.protected.linked);
        reasons.retain(|file, _| self.searched.insert(*file));
        let files: HashSet<_> = secrets.keys().chain(reasons.keys()).copied().collect();
        if files.is_empty() {
            return;
        }
        for (path, file) in pass.state.search.names_of(&files) {
            match secrets.get(&file) {
                Some(Secret::Content(suspicion, _)) => self.suspects.name(&path, *suspicion, pass),
                Some(secret) => self.masks.name(&path, secret, pass),
                None => {}
            }
            if let Some(reason) = reasons.get(&file) {
                self.protected.name(&path, reason, true, pass);
            }
        }
    }
}
