//! Which paths are private and which are protected.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hotcell_places::{Places, resolved};

use hotcell_protocol::message::NameGlob;

use super::layer::{Layer, values};
use super::pattern::{Pattern, Rule, WorkspaceGlob, glob_matches, literal_start};

/// A rule about an absolute host path.
#[derive(Debug, Clone)]
pub struct HostRule {
    /// The path, whose components may be globs (`*`, `?`, `[a-z]`, `**`), in which `\` escapes.
    pub path: PathBuf,
    /// The entry of the policy that the path comes from.
    pub rule: Rule,
}

impl HostRule {
    /// Whether the rule names `path`, or a folder above that.
    pub fn covers(&self, path: &Path) -> bool {
        let glob = self.path.as_os_str().as_bytes();
        path.ancestors().any(|above| glob_matches(glob, above.as_os_str().as_bytes()))
    }
}

/// The rules that make paths private or protected, from the layers, the ceiling and hotcell itself.
/// The guard and the backends ask it about each path that they meet.
#[derive(Debug, Clone)]
pub struct PathRules {
    pub(super) private: Arc<Rules>,
    pub(super) protected: Arc<Rules>,
}

impl PathRules {
    pub(super) fn new(merged: &Layer, ceiling: &Layer, files: &[PathBuf], places: &Places) -> Self {
        let exact = |path: &Path, origin| Pattern::exact(path, origin, &places.workspace);
        let own = places.own_folders().map(|folder| exact(folder, "hotcell's own folders"));
        let in_use = files.iter().map(|file| exact(file, "a policy file in use"));
        let of_agents = merged.agents.0.values().flat_map(|table| table.secrets.files());
        let secret = merged
            .secrets
            .files()
            .chain(of_agents)
            .map(|(file, _)| exact(&file.path, "a secret's from_file"));
        let trusted =
            values(&merged.network.ca_files).map(|file| exact(&file.path, "network.ca_files"));
        Self {
            private: Rules::new(&merged.private, &ceiling.private, secret.chain(own).collect()),
            protected: Rules::new(
                &merged.protected,
                &ceiling.protected,
                in_use.chain(trusted).collect(),
            ),
        }
    }

    /// Finds the rule that makes `path`, which is relative to the workspace, private. The folders
    /// above it are not judged: callers walk down.
    pub fn private(&self, path: &Path, is_dir: bool) -> Option<&Rule> {
        self.private.in_workspace(path, is_dir)
    }

    /// As [`Self::private`], for the rules that protect a path.
    pub fn protected(&self, path: &Path, is_dir: bool) -> Option<&Rule> {
        self.protected.in_workspace(path, is_dir)
    }

    /// As [`Self::private`], for an absolute path in a granted folder. Only the shipped patterns
    /// hold there: the others, and their `!`, are written for the workspace.
    pub fn private_in_grant(&self, path: &Path, is_dir: bool) -> Option<&Rule> {
        self.private.shipped(path, is_dir)
    }

    /// As [`Self::private_in_grant`], for the rules that protect a path.
    pub fn protected_in_grant(&self, path: &Path, is_dir: bool) -> Option<&Rule> {
        self.protected.shipped(path, is_dir)
    }

    /// Whether a `!` rule of a person's names this absolute path, or a folder above it in the
    /// workspace. What the file holds is then no reason to withhold it.
    pub fn frees(&self, path: &Path, workspace: &Path) -> bool {
        let names = |glob: &WorkspaceGlob| {
            let beneath = path.strip_prefix(workspace).unwrap_or(Path::new(""));
            beneath.ancestors().any(|part| {
                let name = part.file_name().map(OsStr::as_bytes);
                name.is_some_and(|it| {
                    glob.matches(part.as_os_str().as_bytes(), it, part != beneath)
                })
            })
        };
        let mut lifts =
            self.private.layered.patterns.iter().filter(|it| it.lifts && !it.rule.shipped);
        lifts.any(|it| it.matches_host(path) || it.in_workspace.as_ref().is_some_and(names))
    }

    /// Lists what would be private beneath `link` if it were a folder. The paths start from there,
    /// and may have wildcards.
    pub fn private_beyond<'a>(
        &'a self,
        link: &'a Path,
    ) -> impl Iterator<Item = (&'a Path, &'a Rule)> {
        self.private.beyond(link)
    }

    /// As [`Self::private_beyond`], for the rules that protect a path.
    pub fn protected_beyond<'a>(
        &'a self,
        link: &'a Path,
    ) -> impl Iterator<Item = (&'a Path, &'a Rule)> {
        self.protected.beyond(link)
    }

    /// Lists the paths from the workspace that anchored rules spell out, up to their first
    /// wildcard.
    pub fn spelled_out(&self) -> Vec<PathBuf> {
        let lists = self.private.lists().into_iter().chain(self.protected.lists());
        let holding = lists.flat_map(|list| &list.patterns).filter(|pattern| !pattern.lifts);
        holding.filter_map(|pattern| pattern.in_workspace.as_ref()?.start()).collect()
    }

    /// Lists names that stand for every pattern. More paths match them than match the patterns.
    pub fn name_globs(&self) -> Vec<NameGlob> {
        let private = self.private.lists().into_iter().flat_map(|list| list.name_globs(true));
        private
            .chain(self.protected.lists().into_iter().flat_map(|list| list.name_globs(false)))
            .collect()
    }

    /// Lists the rules that make host paths private, hotcell's own folders among them. Ask
    /// [`Self::lifted`] about each match.
    pub fn private_on_host(&self) -> &[HostRule] {
        &self.private.on_host
    }

    /// Whether one of [`Self::private_on_host`] holds for this host path.
    pub fn private_by_host_rule(&self, path: &Path) -> bool {
        self.private
            .lists()
            .iter()
            .filter_map(|list| list.on_host(path))
            .any(|pattern| !pattern.lifts)
    }

    /// Lists the rules that protect host paths.
    pub fn protected_on_host(&self) -> &[HostRule] {
        &self.protected.on_host
    }

    /// Whether a `!` rule takes this host path out of the private ones. It must name the path or
    /// cancel a rule that covers it: `!/etc` does not free what is secret for another reason.
    pub fn lifted(&self, path: &Path) -> bool {
        let lists = self.private.lists();
        let covers = |pattern: &Pattern| path.ancestors().any(|above| pattern.matches_host(above));
        let meant = |pattern: &Pattern| match pattern.lifts {
            true => pattern.matches_host(path),
            false => covers(pattern),
        };
        let patterns = || lists.iter().flat_map(|list| &list.patterns);
        // The first test follows from the others. It spares them for nearly every path.
        patterns().any(|pattern| pattern.lifts && pattern.on_host.is_some() && covers(pattern))
            && patterns().any(meant)
            && lists.iter().filter_map(|list| list.on_host(path)).all(|pattern| pattern.lifts)
    }
}

/// The rules of one kind. A `!` acts only within its own list, so only `layered` can be lifted.
#[derive(Debug, Clone)]
pub(super) struct Rules {
    pub layered: List,
    pub ceiling: List,
    pub built_in: List,
    on_host: Vec<HostRule>,
}

impl Rules {
    fn new(layered: &[Pattern], ceiling: &[Pattern], built_in: Vec<Pattern>) -> Arc<Self> {
        let lists = [layered.to_vec(), ceiling.to_vec(), built_in].map(List::new);
        let on_host = lists.iter().flat_map(List::host_rules).collect();
        let [layered, ceiling, built_in] = lists;
        Arc::new(Self { layered, ceiling, built_in, on_host })
    }

    fn lists(&self) -> [&List; 3] {
        [&self.ceiling, &self.layered, &self.built_in]
    }

    fn in_workspace(&self, path: &Path, is_dir: bool) -> Option<&Rule> {
        let path = path.as_os_str().as_bytes();
        let name = path.rsplit(|&byte| byte == b'/').next()?;
        let holding = |list| List::in_workspace(list, path, name, is_dir).filter(|p| !p.lifts);
        self.lists().into_iter().find_map(holding).map(|pattern| &pattern.rule)
    }

    /// A `!` with the host path lifts it.
    fn shipped(&self, path: &Path, is_dir: bool) -> Option<&Rule> {
        let (whole, name) = (path.as_os_str().as_bytes(), path.file_name()?.as_bytes());
        let last = self.layered.matches(whole, name, is_dir, |pattern| pattern.rule.shipped)?;
        let is_lifted = || self.layered.patterns.iter().any(|it| it.lifts && it.matches_host(path));
        (!last.lifts && !is_lifted()).then_some(&last.rule)
    }

    /// Where a shipped pattern matches on the way from `top` down to `path`.
    pub fn shipped_beneath<'a>(&self, top: &Path, path: &'a Path) -> Option<(&'a Path, &Rule)> {
        let mut way = path.ancestors().take_while(|at| *at != top);
        way.find_map(|at| Some((at, self.shipped(at, at != path || path.is_dir())?)))
    }

    fn beyond<'a>(&'a self, link: &'a Path) -> impl Iterator<Item = (&'a Path, &'a Rule)> {
        let patterns = self.lists().into_iter().flat_map(|list| &list.patterns);
        let globs = patterns.filter_map(|pattern| pattern.in_workspace.as_ref());
        let rests = globs.flat_map(|glob| glob.beyond(link.as_os_str().as_bytes()));
        rests.filter_map(|rest| Some((rest, self.in_workspace(&link.join(rest), true)?)))
    }

    /// The rule that holds for a resolved, absolute path, or for a folder above it.
    pub fn covering(&self, path: &Path, workspace: &Path) -> Option<&Rule> {
        self.lists().into_iter().find_map(|list| list.covering(path, workspace))
    }

    /// As [`Self::covering`], among the rules that nothing lifts.
    pub fn firmly_covering(&self, path: &Path, workspace: &Path) -> Option<&Rule> {
        [&self.ceiling, &self.built_in].into_iter().find_map(|list| list.covering(path, workspace))
    }

    /// As [`Self::covering`], and also where a rule names a symlink that leads to `path`, as
    /// `~/.ssh` may lead to a folder of dotfiles. It asks the disk about every host rule.
    pub fn reaching(&self, path: &Path, workspace: &Path) -> Option<&Rule> {
        self.reaching_by(self.linked_starts(), path, workspace)
    }

    /// Lists each path that a host rule starts with and that has a symlink, with where it leads.
    pub fn linked_starts(&self) -> impl Iterator<Item = (PathBuf, PathBuf)> {
        let starts = self.on_host.iter().map(|host| literal_start(&host.path));
        starts.map(|start| (start.clone(), resolved(&start))).filter(|(start, end)| start != end)
    }

    /// As [`Self::reaching`], for a caller that keeps the [`Self::linked_starts`] for many paths.
    pub fn reaching_by(
        &self,
        links: impl IntoIterator<Item = (impl AsRef<Path>, impl AsRef<Path>)>,
        path: &Path,
        workspace: &Path,
    ) -> Option<&Rule> {
        self.covering(path, workspace).or_else(|| {
            links.into_iter().find_map(|(start, end)| {
                let beneath = path.strip_prefix(end).ok()?;
                let as_named: PathBuf = start.as_ref().iter().chain(beneath).collect();
                self.covering(&as_named, workspace)
            })
        })
    }
}

/// Patterns in order. The last one that matches decides, as in gitignore.
#[derive(Debug, Clone)]
pub(super) struct List {
    pub patterns: Vec<Pattern>,
    /// The indices of those that apply in the workspace, last first.
    for_workspace: Vec<usize>,
    /// A name can match only if its first byte is in `starts` or its last in `ends`. That turns
    /// most names away with two look-ups.
    starts: Box<[bool; 256]>,
    ends: Box<[bool; 256]>,
}

impl List {
    pub fn new(patterns: Vec<Pattern>) -> Self {
        let (mut for_workspace, mut starts, mut ends) = (Vec::new(), [false; 256], [false; 256]);
        for (index, pattern) in patterns.iter().enumerate().rev() {
            let Some(glob) = &pattern.in_workspace else { continue };
            for_workspace.push(index);
            match (glob.head.first(), glob.tail.last()) {
                (Some(&first), _) => starts[usize::from(first)] = true,
                (_, Some(&last)) => ends[usize::from(last)] = true,
                _ => starts = [true; 256],
            }
        }
        Self { patterns, for_workspace, starts: starts.into(), ends: ends.into() }
    }

    fn in_workspace(&self, path: &[u8], name: &[u8], is_dir: bool) -> Option<&Pattern> {
        self.matches(path, name, is_dir, |_| true)
    }

    pub fn name_globs(&self, is_private: bool) -> Vec<NameGlob> {
        let lifts: Vec<_> = self.patterns.iter().filter(|pattern| pattern.lifts).collect();
        self.patterns.iter().filter_map(|pattern| pattern.name_glob(is_private, &lifts)).collect()
    }

    /// The rule that holds for `path` itself, which lies `beneath` the folder that the list is for.
    pub fn naming(&self, path: &Path, beneath: &Path, is_dir: bool) -> Option<&Rule> {
        let name = beneath.file_name()?.as_bytes();
        let inside = self.in_workspace(beneath.as_os_str().as_bytes(), name, is_dir);
        let last = inside.or_else(|| self.patterns.iter().rfind(|it| it.matches_host(path)))?;
        (!last.lifts).then_some(&last.rule)
    }

    /// The last match among the patterns that count.
    fn matches(
        &self,
        path: &[u8],
        name: &[u8],
        is_dir: bool,
        counts: impl Fn(&Pattern) -> bool,
    ) -> Option<&Pattern> {
        if !self.starts[usize::from(*name.first()?)] && !self.ends[usize::from(*name.last()?)] {
            return None;
        }
        self.for_workspace.iter().map(|&index| &self.patterns[index]).find(|pattern| {
            counts(pattern)
                && pattern
                    .in_workspace
                    .as_ref()
                    .is_some_and(|glob| glob.matches(path, name, is_dir))
        })
    }

    /// The deepest match decides. So `!~/.ssh/known_hosts` frees one file of a private folder,
    /// and `!/etc` frees no private file in that folder.
    fn on_host(&self, path: &Path) -> Option<&Pattern> {
        path.ancestors().find_map(|path| self.patterns.iter().rfind(|p| p.matches_host(path)))
    }

    pub fn covering(&self, path: &Path, workspace: &Path) -> Option<&Rule> {
        let beneath = path.strip_prefix(workspace).unwrap_or(Path::new(""));
        let inside = beneath.ancestors().filter_map(|part| {
            let is_dir = part != beneath || path.is_dir();
            self.in_workspace(part.as_os_str().as_bytes(), part.file_name()?.as_bytes(), is_dir)
        });
        let mut verdicts = inside.chain(self.on_host(path));
        verdicts.find(|pattern| !pattern.lifts).map(|pattern| &pattern.rule)
    }

    /// The host rules, less those that a later `!` lifts whole.
    fn host_rules(&self) -> Vec<HostRule> {
        let (mut rules, mut lifts) = (Vec::new(), Vec::<&Pattern>::new());
        for pattern in self.patterns.iter().rev() {
            let Some(path) = &pattern.on_host else { continue };
            let is_glob = || path.as_os_str().as_bytes().iter().any(|byte| b"*?[".contains(byte));
            let cancels = |lift: &&Pattern| {
                lift.on_host == pattern.on_host || !is_glob() && lift.matches_host(path)
            };
            if pattern.lifts {
                lifts.push(pattern);
            } else if !lifts.iter().any(cancels) {
                rules.push(HostRule { path: path.clone(), rule: pattern.rule.clone() });
            }
        }
        rules.reverse();
        rules
    }
}

/// Whether `path` has the name of a repository's hooks or config, or a submodule's or worktree's.
pub(super) fn steers_git(path: &Path) -> bool {
    let mut names = path.iter().skip_while(|name| *name != ".git").skip(1);
    let steers = |name: &OsStr| {
        ["hooks", "config", "config.worktree", "commondir"].iter().any(|known| name == *known)
    };
    match names.next() {
        Some(name) if name == "modules" || name == "worktrees" => {
            names.skip(1).take_while(|name| *name != "refs").any(steers)
        }
        name => name.is_some_and(steers),
    }
}
