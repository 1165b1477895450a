//! Shows each path that may have changed to those who keep the walls.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use hotcell_fs::Identity;
use hotcell_policy::{POLICY_NAME, Rule};

use super::git::Repositories;
use super::masks::{Masks, Secret};
use super::protected::{Protected, Reason};
use super::round::Round;
use super::scan::Scan;
use super::search::Search;
use super::suspects::{Court, Suspects};
use super::watch::Sign;
use super::{Moment, survey};

pub struct Keepers {
    pub masks: Masks,
    pub suspects: Suspects,
    pub protected: Protected,
    pub repositories: Repositories,
    /// Protected files whose other names were found. Work cannot link to them again.
    searched: HashSet<Identity>,
}

impl Keepers {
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
    pub fn recheck(&mut self, stirred: bool, round: &mut Round) {
        if stirred {
            for path in round.ground.outposts.changed(&round.ground.watch) {
                round.visit(path, Sign::Opened);
            }
        }
        self.suspects.recheck(round);
        if round.moment != Moment::Working {
            self.masks.recheck_readable(round);
        }
        if round.moment == Moment::Settling {
            self.repositories.recheck_made(round);
        }
    }

    /// Queues everything, for when events were lost. What is known is visited too, as it may be gone.
    pub fn rescan(&mut self, roots: &[PathBuf], round: &mut Round) {
        let known = self.masks.hidden().keys().chain(self.protected.covered());
        known.for_each(|path| round.visit(path.clone(), Sign::Seen));
        self.repositories.recheck_all(round);
        roots.iter().for_each(|root| round.visit(root.clone(), Sign::Opened));
    }

    /// Visits what is queued, and whatever that leads to.
    pub fn work_off(&mut self, round: &mut Round) {
        loop {
            while let Some((path, sign)) = round.next() {
                self.visit(&path, sign, round);
            }
            if self.repositories.review(&mut self.protected, round) {
                self.reconsider();
            }
            let Self { masks, suspects, protected, repositories, .. } = self;
            masks.judge(repositories, round);
            suspects.judge(&mut Court { masks, protected, repositories, round });
            self.repositories.check_conflicts(&self.masks, round);
            self.cover_other_names(round);
            if round.is_done() && self.suspects.is_done() {
                return;
            }
        }
    }

    /// Has the masks judged again, after a change to what git tracks or the cell knows.
    pub fn reconsider(&mut self) {
        self.masks.reconsider();
        self.suspects.reconsider(&self.masks);
    }

    fn visit(&mut self, path: &Path, sign: Sign, round: &mut Round) {
        let Some(stat) = hotcell_fs::stat(path) else {
            if round.was_locked_out() {
                return;
            }
            self.masks.forget(path);
            self.suspects.forget(path, round);
            self.protected.forget(path, round);
            return self.repositories.forget(path);
        };
        if stat.kind.is_socket() && survey::is_hosts_socket(path, &stat, &self.masks, round) {
            self.masks.hide_socket(path, &stat, round);
        } else if !self.masks.visit(path, &stat, sign, round) {
            self.suspects.visit(path, &stat, sign, &self.masks, round);
        }
        // No scan of an output picks a folder, so another part of the guard asked for this one.
        let was_asked_for = stat.kind.is_dir() && sign == Sign::Seen;
        if was_asked_for || !self.is_for_secrets_alone(path, round) {
            self.protected.visit(path, &stat, sign, round);
            if stat.kind.is_symlink() {
                self.look_beyond(path, round);
            }
            let hidden =
                self.masks.hiding(path).is_some_and(|(_, why)| !matches!(why, Secret::Content(..)));
            self.repositories.visit(path, &stat, sign, hidden, &mut self.protected, round);
            self.notice_project(path, round);
        }
        if stat.kind.is_dir() && sign != Sign::Seen && self.is_searched(path, round) {
            self.descend(path, round);
        }
    }

    /// Whether only the search for copies of secrets leads to `path`. What a build or a test leaves
    /// in its output is not quarantined.
    fn is_for_secrets_alone(&self, path: &Path, round: &Round) -> bool {
        round.ground.search.is_in_output(path)
            && !round.ground.outposts.holds(path)
            && !self.repositories.is_within_one(path)
            && self.protected.owner(path).is_none()
    }

    /// Follows the person's changes to the policy of a project in a granted folder.
    fn notice_project(&self, path: &Path, round: &mut Round) {
        if path.ends_with(POLICY_NAME)
            && (round.by_person(path) || self.protected.owner(path).is_some())
            && let Some(top) = path.parent()
            && round.ground.search.take_project(top)
        {
            round.visit(top.to_owned(), Sign::Opened);
        }
    }

    /// The host finds `.github/hooks` through a symlink at `.github`, where no scan would.
    fn look_beyond(&mut self, link: &Path, round: &mut Round) {
        let Search { sight, rules, .. } = &round.ground.search;
        let Some(relative) = sight.relative(link) else { return };
        let whole = |(rest, rule): (&Path, &Rule)| (link.join(rest), rule.clone());
        let private: Vec<_> = rules.private_beyond(relative).map(whole).collect();
        let protected: Vec<_> = rules.protected_beyond(relative).map(whole).collect();
        for (path, rule) in private {
            self.masks.name(&path, &Secret::Pattern(rule), round);
        }
        let persons = round.by_person(link) || self.protected.owner(link).is_some();
        for (path, rule) in protected {
            self.protected.name(&path, &Reason::Rule(rule), persons, round);
        }
    }

    fn is_searched(&self, folder: &Path, round: &Round) -> bool {
        let search = &round.ground.search;
        search.is_top(folder)
            || search.is_searched_for_copies(folder)
            || (search.enters(folder)
                && (search.reaches(folder) || self.repositories.is_within_one(folder)))
    }

    fn descend(&mut self, folder: &Path, round: &mut Round) {
        let force = round.moment != Moment::Working || round.has_waited(folder);
        let (finds, ordinary) =
            round.ground.search.scan(Scan { watch: Some(&round.ground.watch), force }, folder);
        let named = self.masks.named_beneath(folder).chain(self.protected.named_beneath(folder));
        let named = named.chain(self.suspects.named_beneath(folder));
        let named = named.filter(|path| *path != folder).cloned();
        finds.picked.into_iter().chain(named).for_each(|path| round.visit(path, Sign::Seen));
        self.suspects.consider(ordinary);
        for (unread, error) in finds.unread {
            if !round.ground.search.is_searched_for_copies(&unread) {
                round.cannot_read(&unread, &error, force);
            }
        }
    }

    /// A cover is on a name, and a hard link is another name for the same content.
    fn cover_other_names(&mut self, round: &mut Round) {
        let secrets = std::mem::take(&mut self.masks.linked);
        let mut reasons: HashMap<_, _> = std::mem::take(&mut self.protected.linked);
        reasons.retain(|file, _| self.searched.insert(*file));
        let files: HashSet<_> = secrets.keys().chain(reasons.keys()).copied().collect();
        if files.is_empty() {
            return;
        }
        for (path, file) in round.ground.search.names_of(&files) {
            match secrets.get(&file) {
                Some(Secret::Content(suspicion, _)) => self.suspects.name(&path, *suspicion, round),
                Some(secret) => self.masks.name(&path, secret, round),
                None => {}
            }
            if let Some(reason) = reasons.get(&file) {
                self.protected.name(&path, reason, true, round);
            }
        }
    }
}
