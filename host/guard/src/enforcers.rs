//! Shows each path that may have changed to the four parts of the guard that enforce its rules.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use hotcell_credentials::Suspicion;
use hotcell_fs::{Identity, Stat};
use hotcell_policy::{POLICY_NAME, Rule};

use super::git::{Repositories, holds_attributes};
use super::masks::{Masks, Secret};
use super::pass::Pass;
use super::protected::{Protected, Reason};
use super::scan::Scan;
use super::search::Search;
use super::suspects::{Context, Suspects, own_suspicion};
use super::version::is_stand_in;
use super::watch::{Batch, Trigger};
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

        if pass.activity != Activity::Working {
            self.masks.recheck_readable(pass);
        }
        if pass.activity == Activity::Idle {
            self.masks.recheck_layered(pass);
        }
    }

    /// Queues everything, for when events were lost. What is known is visited too, as it may be gone.
    pub fn rescan(&mut self, roots: &[PathBuf], pass: &mut Pass) {
        let known = self
            .masks
            .hidden()
            .keys()
            .chain(self.protected.untracked.files_beneath(Path::new("/")));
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
            let Self { masks, suspects, repositories, .. } = self;
            masks.judge(repositories, pass);
            suspects.judge(&mut Context { masks, repositories, pass });
            self.repositories.check_conflicts(&self.masks, pass);
            self.cover_hard_links(pass);
            if pass.is_done() && self.suspects.is_done() {
                return self.protected.untracked.review(&mut self.repositories);
            }
        }
    }

    /// Has the masks judged again, after a change to what git tracks or the cell knows.
    pub fn reconsider(&mut self) {
        self.masks.reconsider();
        self.suspects.reconsider(&self.masks);
    }

    /// Whether a visit could put a mask on the file at `path`.
    pub fn may_be_private(&self, path: &Path, search: &Search) -> bool {
        let is_searched = || {
            let is_copy =
                |folder: &Path| search.is_searched_for_copies(folder, search.output_at(folder));
            search.reaches(path)
                || path.parent().is_some_and(is_copy)
                || self.repositories.is_within_one(path)
        };
        self.masks.is_named(path)
            || self.masks.is_judged(path)
            || self.suspects.is_followed(path)
            || ((search.private(path, false).is_some() || own_suspicion(path).is_some())
                && is_searched())
    }

    /// The cell's own `content` is about to land at `path`, where it must not be hidden from it.
    pub fn take_for_cells(&mut self, path: &Path, content: &[u8], pass: &mut Pass) {
        let search = &pass.state.search;
        if search.private(path, false).is_some()
            || self.masks.is_named(path)
            || self.suspects.may_cover(path, content, search)
        {
            self.masks.remember(path, content, pass);
        }
    }

    /// Ends the claims on the files that `batch` says were closed, once they are judged.
    pub fn note_closes(&mut self, batch: &Batch) {
        self.suspects.claims.retire();
        self.suspects.claims.read();
        if !self.suspects.claims.is_empty() {
            // Git closes its lock before it renames it, and the person's git writes to no other's.
            let is_over = |path: &Path| Suspicion::at(path).is_some() && !self.masks.has_lock(path);
            for (path, &times) in batch.closes.iter().filter(|(path, _)| is_over(path)) {
                hotcell_fs::stat(path)
                    .into_iter()
                    .for_each(|it| self.suspects.claims.closed(&it, times));
            }
        }
    }

    /// The person may have given the private or protected `file` another name.
    pub fn seek_names_again(&mut self, file: &Path, pass: &mut Pass) {
        if let Some(stat) = hotcell_fs::stat(file).filter(Stat::has_other_names) {
            self.searched.remove(&stat.identity);
            pass.visit(file.to_owned(), Trigger::Seen);
        }
    }

    fn visit(&mut self, path: &Path, trigger: Trigger, pass: &mut Pass) {
        if trigger != Trigger::Seen && holds_attributes(path) {
            pass.attributes = Default::default();
            self.reconsider();
        }
        let Some(stat) = hotcell_fs::stat(path) else {
            if pass.was_locked_out() {
                return;
            }
            self.masks.forget(path);
            self.suspects.forget(path, pass);
            self.protected.untracked.forget(path);
            return self.repositories.forget(path, &mut self.protected);
        };
        if stat.has_other_names() {
            self.cover_new_name(path, &stat, pass);
        }
        if is_stand_in(&stat) {
            pass.state.drafts.stand_ins.insert(path.to_owned());
        } else if pass.state.drafts.stand_ins.remove(path) {
            self.masks.changed = true;
        }
        if stat.kind.is_socket() && host_scan::is_hosts_socket(path, &stat, &self.masks, pass) {
            self.masks.hide_socket(path, &stat, pass);
        } else if !self.masks.visit(path, &stat, pass) {
            self.suspects.visit(path, &stat, trigger, &self.masks, pass);
        }
        // No scan of an output picks a folder, so another part of the guard asked for this one.
        let was_asked_for = stat.kind.is_dir() && trigger == Trigger::Seen;
        let output = pass.state.search.output_at(path);
        let is_in_output = output.is_some_and(|output| output != path);
        if was_asked_for || !is_in_output || self.matters_in_output(path, pass) {
            self.protected.visit(path, &stat, pass);
            if stat.kind.is_symlink() {
                self.look_beyond(path, pass);
            }
            self.repositories.visit(path, &stat, &mut self.protected, pass);
            self.notice_project(path, pass);
        }
        if stat.kind.is_dir() && trigger != Trigger::Seen && self.is_searched(path, output, pass) {
            self.descend(path, pass);
        }
    }

    /// Whether more than the search for copies of secrets leads to `path`, which lies in a build's
    /// output. Whatever else a build or a test leaves there is free.
    fn matters_in_output(&self, path: &Path, pass: &Pass) -> bool {
        pass.state.extra_watches.holds(path)
            || self.repositories.is_within_one(path)
            || self.protected.holding(path, false, &pass.state.search).is_some()
    }

    /// Follows the person's changes to the policy of a project in a granted folder.
    fn notice_project(&self, path: &Path, pass: &mut Pass) {
        if path.ends_with(POLICY_NAME)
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

        for (path, rule) in protected {
            self.protected.name(&path, &Reason::Rule(rule), pass);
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
        let (finds, ordinary) = pass.state.search.scan(
            Scan { watch: Some(&pass.state.watch), force },
            folder,
            &pass.state.hard_links,
        );
        let named = self.masks.named_beneath(folder).chain(self.protected.named_beneath(folder));
        let named = named.chain(self.suspects.named_beneath(folder));
        let named: Vec<_> = named.filter(|path| *path != folder).cloned().collect();
        self.suspects.claims.read();
        // Work may have closed these before their folder had a watch.
        if !self.suspects.claims.is_empty() {
            let files =
                finds.picked.iter().chain(&ordinary).filter_map(|file| hotcell_fs::stat(file));
            files.filter(|it| it.size > 0).for_each(|it| self.suspects.claims.closed(&it, 0));
        }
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
            self.cover_name(&path, secrets.get(&file), reasons.get(&file), pass);
        }
    }

    /// Covers `path` as the older names of its `file` are covered.
    fn cover_new_name(&mut self, path: &Path, file: &Stat, pass: &mut Pass) {
        for older in pass.state.hard_links.older_names(path, file) {
            let mask = self.masks.hidden().get(&older).filter(|mask| mask.is_on(file));
            let secret = mask.map(|mask| mask.secret.clone());
            let reason = self.protected.holding(&older, false, &pass.state.search).map(|it| it.1);
            self.cover_name(path, secret.as_ref(), reason.as_ref(), pass);
        }
    }

    fn cover_name(
        &mut self,
        path: &Path,
        secret: Option<&Secret>,
        reason: Option<&Reason>,
        pass: &mut Pass,
    ) {
        match secret {
            Some(Secret::Content(suspicion, _)) => self.suspects.name(path, *suspicion, pass),
            Some(secret) => self.masks.name(path, secret, pass),
            None => {}
        }
        if let Some(reason) = reason {
            self.protected.name(path, reason, pass);
        }
    }
}
