//! Applies the rules about host paths, and hides the sockets of host programs, at the start and
//! from time to time. `host_paths` finds both.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use hotcell_fs::Stat;
use hotcell_policy::HostRule;
use hotcell_text::escaped_path;

use super::masks::{Masks, Secret};
use super::pass::{GuardState, Pass};
use super::protected::{Protected, Reason};
use super::{Activity, host_paths};

/// A whole host scan takes longer than a call should, so calls in quick succession share one.
const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Kind {
    Private,
    Protected,
}

pub struct HostScan {
    /// hotcell's state. It is private, but the cell's home and caches come out of it.
    state: PathBuf,
    last: Option<Instant>,
    /// Rules with a glob in a folder that the cell sees.
    open: Vec<(Kind, HostRule)>,
}

impl HostScan {
    pub fn new(state: &Path) -> Self {
        Self { state: state.to_owned(), last: None, open: Vec::new() }
    }

    /// Makes the next run a whole one.
    pub fn expire(&mut self) {
        self.last = None;
    }

    pub fn is_due(&self) -> bool {
        self.last.is_none_or(|last| last.elapsed() >= INTERVAL)
    }

    pub fn run(&mut self, masks: &mut Masks, protected: &mut Protected, pass: &mut Pass) {
        let whole = self.is_due();
        let rules = if whole {
            let rules = &pass.state.search.rules;
            let private = rules.private_on_host().iter().map(|rule| (Kind::Private, rule.clone()));
            let others =
                rules.protected_on_host().iter().map(|rule| (Kind::Protected, rule.clone()));
            self.open.clear();
            private.chain(others).collect()
        } else {
            std::mem::take(&mut self.open)
        };
        for (kind, rule) in rules {
            let GuardState { search, extra_watches, watch, .. } = &mut *pass.state;
            let is_followed = !rule.path.iter().any(|part| part == "**");
            let mut is_open = false;
            let paths = host_paths::expand(&rule.path, &search.mounts, &mut |folder| {
                if is_followed {
                    extra_watches.listen_to(folder, watch);
                    is_open = true;
                }
            });
            for path in &paths {
                match kind {
                    Kind::Private => self.hide(path, &rule, masks, pass),
                    Kind::Protected => {
                        let reason = Reason::Rule(rule.rule.clone());
                        protected.name(path, &reason, pass);
                    }
                }
            }
            if is_open {
                self.open.push((kind, rule));
            }
        }
        if whole {
            if self.last.is_some() {
                hide_bound_sockets(&host_paths::bound_socket_paths(), masks, pass);
            }
            self.last = Some(Instant::now());
        }
    }

    fn hide(&self, path: &Path, rule: &HostRule, masks: &mut Masks, pass: &mut Pass) {
        let search = &pass.state.search;
        let trace = hotcell_fs::trace(path);
        let inner = search.mounts.trees_within(&trace.end).map(|tree| &tree.host);
        let is_due = |host: &&PathBuf| !host.starts_with(&self.state) && !search.rules.lifted(host);
        let inner: Vec<_> = inner.filter(is_due).cloned().collect();
        let is_seen = search.mounts.sees(&trace.end) && !search.rules.lifted(path);
        if inner.is_empty() && !is_seen {
            return;
        }
        let (secret, workspace) = (Secret::Host(rule.rule.clone()), &search.mounts.workspace);
        if inner.contains(workspace) || (is_seen && path == workspace) {
            return pass.fail(anyhow!(
                "the workspace lies in {}, which is {secret}\n\
                 Move the project, or lift the rule with a `!` entry under `private` in [paths].",
                escaped_path(&trace.end)
            ));
        }
        inner.iter().for_each(|host| masks.name(host, &secret, pass));
        if is_seen {
            masks.name_traced(trace, &secret, pass);
        }
    }
}

/// Hides those of the `bound` sockets that the cell sees.
pub fn hide_bound_sockets(bound: &[PathBuf], masks: &mut Masks, pass: &mut Pass) {
    for path in bound {
        if pass.state.search.mounts.sees(path)
            && !masks.hidden().contains_key(path)
            && let Some(stat) = hotcell_fs::stat(path).filter(|stat| stat.kind.is_socket())
        {
            pass.watch_path(path);
            masks.hide_socket(path, &stat, pass);
        }
    }
}

/// Whether the socket at `path` belongs to a program outside the cell.
pub fn is_hosts_socket(path: &Path, stat: &Stat, masks: &Masks, pass: &mut Pass) -> bool {
    if masks.hidden().get(path).is_some_and(|mask| mask.is_on(stat)) {
        return true;
    }
    // No work is running that could be listening there.
    let is_not_works = pass.activity == Activity::Idle || !pass.state.search.mounts.writes(path);
    if is_not_works && host_paths::is_live(path) {
        return true;
    }
    let bound = host_paths::is_bound(path) && host_paths::is_live(path);
    if !bound {
        // The kernel makes the file just before it lists the socket.
        pass.defer(path);
    }
    bound
}
