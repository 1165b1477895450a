//! Says what kind of guarded path a path is. The gates ask about more than this finds.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use hotcell_fs::Stat;
use hotcell_git::allowed::LISTS;
use hotcell_git::{alternates, layout};
use hotcell_policy::POLICY_NAME;
use rustix::fs::FileType;

use crate::checkouts::Part;
use crate::enforcers::Enforcers;
use crate::git::sequencer;
use crate::protected::{Reason, is_inert};
use crate::quarantine::is_staging_name;
use crate::search::Search;
use crate::version::is_stand_in;

pub const MERCURIAL: &str = ".hg";
/// The folders of each [`GitPart::Remote`].
pub const OLD_REMOTES: [&str; 2] = ["remotes", "branches"];

pub enum Class {
    /// Work does as it likes, unless a mask is there.
    Free,
    /// What the person puts there is private. What work puts there is its own.
    Private,
    Protected(Reason),
    /// A file of another version control that is judged by its content.
    Checkout(Part, Reason),
    /// One of the files of this git folder. For `.git` itself, the folder is the work tree.
    Git(GitPart, PathBuf),
    /// A symlink through which the host's version control would write.
    RepositoryLink,
    /// The name under which hotcell stages a file of its own.
    Staging,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GitPart {
    Config,
    Hook,
    DotGit,
    CommonDir,
    GitDir,
    Head,
    Ref,
    /// One of the files in which old versions of git kept a remote.
    Remote,
    Sequencer,
    Alternates,
}

pub struct Classifier<'a> {
    pub enforcers: &'a Enforcers,
    pub search: &'a Search,
}

impl Classifier<'_> {
    /// The class of a file or, with `is_symlink`, of a symlink at `path`.
    pub fn of(&self, path: &Path, is_symlink: bool) -> Class {
        let Self { enforcers: Enforcers { protected, masks, .. }, search } = self;
        if !search.mounts.writes(path) {
            return Class::Free;
        }
        if path.file_name().is_some_and(is_staging_name) {
            return Class::Staging;
        }
        let holding = protected.holding(path, false, search);
        // Work can make a git folder of any folder, and must not get around a rule that way.
        let is_gits_own = |(top, reason): &(&Path, Reason), folder: &Path| {
            *top != folder && top.starts_with(folder) && !matches!(reason, Reason::Rule(_))
        };
        if let Some((part, folder)) = git_part(path)
            && holding.as_ref().is_none_or(|holding| is_gits_own(holding, &folder))
        {
            return match part {
                GitPart::Hook if is_inert(path) && !is_symlink => Class::Free,
                GitPart::Hook | GitPart::DotGit | GitPart::Head => Class::Git(part, folder),
                _ if is_symlink => Class::RepositoryLink,
                _ => Class::Git(part, folder),
            };
        }
        if let Some((top, reason)) = holding {
            return match Part::of(&reason).filter(|_| top == path && !is_symlink) {
                Some(part) => Class::Checkout(part, reason),
                None => Class::Protected(reason),
            };
        }
        let by_rule = || self.rule_in_work_tree(path).or_else(|| self.host_rule(path));
        if let Some(reason) = self.relative_hook(path).or_else(by_rule) {
            return Class::Protected(reason);
        }
        if is_symlink && self.is_in_store(path) {
            return Class::RepositoryLink;
        }
        if is_symlink && self.leads_to_hooks(path, true) {
            return Class::Protected(Reason::GitHooks);
        }
        if let Some(reason) = is_symlink.then(|| protected.way(path, search)).flatten() {
            return Class::Protected(reason);
        }
        if is_symlink
            && self.enforcers.repositories.configured_tops().any(|it| it.starts_with(path))
        {
            return Class::Protected(Reason::GitPointer);
        }
        let is_ruled = search.private(path, false).is_some() && search.reaches(path);
        if is_ruled || masks.is_named(path) || search.private_by_host_rule(path) {
            Class::Private
        } else {
            Class::Free
        }
    }

    /// Whether git or hotcell would stop working on the host if it found anything else at `path`.
    pub fn must_be_a_file(&self, path: &Path) -> bool {
        let names = ["config", "config.worktree", "commondir", POLICY_NAME];
        if !names.iter().any(|name| path.ends_with(name)) {
            return false;
        }
        match self.of(path, false) {
            // A remote's `HEAD` lies beside branches, which may have any name.
            Class::Git(GitPart::Config | GitPart::CommonDir, folder) => {
                layout::is_git_folder(&folder)
            }
            Class::Protected(_) => path.ends_with(POLICY_NAME),
            _ => false,
        }
    }

    /// A hook in a folder that a relative `core.hooksPath` names, where no scan has named that.
    fn relative_hook(&self, path: &Path) -> Option<Reason> {
        let folder = path.parent().filter(|_| is_hooks_name(path))?;
        let mut all = self.enforcers.repositories.relative_hooks();
        all.any(|hooks| self.is_at(folder, hooks)).then_some(Reason::GitHooks)
    }

    /// Whether `path` is such a folder, or is on the way to one. A rename needs no more than a look at
    /// its files for a way that leads up.
    pub fn leads_to_hooks(&self, path: &Path, is_symlink: bool) -> bool {
        let ways = self.enforcers.repositories.relative_hooks().flat_map(Path::ancestors);
        let is_due =
            |way: &&Path| way.file_name().is_some() && (is_symlink || !way.starts_with(".."));
        ways.filter(is_due).any(|way| self.is_at(path, way))
    }

    /// Whether git could come to `path` by this `way`. It runs a push's hooks from the git folder,
    /// and others from the work tree.
    fn is_at(&self, path: &Path, way: &Path) -> bool {
        let names: PathBuf = way.iter().filter(|name| *name != "." && *name != "..").collect();
        let top = path.ancestors().nth(names.iter().count()).filter(|top| top.join(&names) == path);
        let Some(top) = top else { return false };
        let is_searched = self.search.reaches(&path.join("any"));
        if way.starts_with("..") && way.file_name().is_some() && is_searched {
            // Any work tree could be moved beside it.
            return true;
        }
        let takes = |folder: &Path| self.enforcers.repositories.has_hooks_by(folder, way);
        (is_git(top) && takes(common_above(top).unwrap_or(top)))
            || match hotcell_fs::stat(&top.join(".git")).filter(|_| !is_searched) {
                Some(stat) if stat.kind.is_dir() => takes(&top.join(".git")),
                // A pointer can be turned to any repository.
                pointer => pointer.is_some(),
            }
    }

    /// A rule that starts at the top of the workspace holds from the top of each linked work tree.
    fn rule_in_work_tree(&self, path: &Path) -> Option<Reason> {
        let workspace = &self.search.mounts.workspace;
        let top = self.enforcers.repositories.tops_around(path).next()?;
        let relative = path.strip_prefix(top).ok().filter(|_| top != workspace)?;
        let mut way = relative.ancestors().filter(|above| !above.as_os_str().is_empty());
        let rule = way.find_map(|above| {
            let rule = self.search.rules.protected(above, above != relative);
            rule.filter(|rule| !rule.shipped && self.search.reaches(&top.join(above)))
        })?;
        let common = |top| layout::folder_of(top).map(|folder| layout::common_folder(&folder));
        (common(top) == common(workspace)).then(|| Reason::Rule(rule.clone()))
    }

    /// The rules about host paths that have no wildcard are among the named paths.
    fn host_rule(&self, path: &Path) -> Option<Reason> {
        let has_wildcard =
            |glob: &Path| glob.as_os_str().as_encoded_bytes().iter().any(|it| b"*?[".contains(it));
        let mut rules = self.search.rules.protected_on_host().iter();
        rules
            .find(|it| has_wildcard(&it.path) && it.covers(path))
            .map(|it| Reason::Rule(it.rule.clone()))
    }

    /// Whether `path` lies where git or Mercurial keeps files of its own.
    pub fn is_in_store(&self, path: &Path) -> bool {
        let is_in = |folder: &Path| {
            let within = path.strip_prefix(folder).ok().and_then(Path::parent);
            folder.ends_with(MERCURIAL) || (within.is_some_and(is_entered) && is_git(folder))
        };
        let mut above = path.ancestors().skip(1).take_while(|it| self.search.mounts.writes(it));
        above.any(is_in) || self.is_in_annex(path)
    }

    /// The person may keep a part of the workspace's git folder elsewhere, behind a symlink.
    fn is_in_annex(&self, path: &Path) -> bool {
        let Some(folder) = layout::folder_of(&self.search.mounts.workspace) else { return false };
        let common = layout::common_folder(&folder);
        let listed = ["", "refs", "logs", "logs/refs"].map(|it| std::fs::read_dir(common.join(it)));
        let entries = listed.into_iter().flatten().flatten().flatten();
        let mut links = entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_symlink()));
        links.any(|link| {
            let trace = hotcell_fs::trace(&link.path());
            let is_beneath = path.starts_with(&trace.end)
                && link.path().strip_prefix(&common).is_ok_and(is_entered);
            is_beneath || trace.links.iter().chain([&trace.end]).any(|step| step.starts_with(path))
        })
    }
}

/// Whether the host's git could take `folder` for a git folder, or for the common one of another.
/// Work can make the rest of one unasked, so its `HEAD` decides.
pub fn is_git(folder: &Path) -> bool {
    folder.ends_with(".git") || head_of(folder).is_some() || common_above(folder).is_some()
}

/// Whether `folder` has been guarded from its start, or was judged as it got its `HEAD`.
pub fn was_admitted(folder: &Path) -> bool {
    folder.ends_with(".git") || has_head(folder)
}

/// A stand-in does not count, since a proposal or another cell's draft can leave one anywhere.
pub fn has_head(folder: &Path) -> bool {
    head_of(folder).is_some_and(|head| !is_stand_in(&head))
}

fn head_of(folder: &Path) -> Option<Stat> {
    let head = hotcell_fs::stat(&folder.join("HEAD"));
    head.filter(|head| head.kind.is_file() || head.kind.is_symlink())
}

/// What kind of thing `.git` is in `top`. One that is only proposed does not count.
pub fn dot_git(top: &Path) -> Option<FileType> {
    hotcell_fs::stat(&top.join(".git")).filter(|it| !is_stand_in(it)).map(|it| it.kind)
}

/// The git folder that has `folder` among those of its linked work trees.
pub fn common_above(folder: &Path) -> Option<&Path> {
    layout::linked_from(folder).filter(|it| was_admitted(it))
}

fn git_part(path: &Path) -> Option<(GitPart, PathBuf)> {
    let (parent, name) = (path.parent()?, path.file_name()?.to_str().unwrap_or_default());
    let own = |part, folder: &Path| is_git(folder).then(|| (part, folder.to_owned()));
    let at_top = match name {
        ".git" => return Some((GitPart::DotGit, parent.to_owned())),
        "HEAD" => return Some((GitPart::Head, parent.to_owned())),
        "config" | "config.worktree" => own(GitPart::Config, parent),
        "commondir" => own(GitPart::CommonDir, parent),
        "gitdir" => own(GitPart::GitDir, parent),
        _ if path.ends_with(alternates::FILE) => own(GitPart::Alternates, path.ancestors().nth(3)?),
        _ => None,
    };
    let of_sequencer = || {
        let is_state =
            parent.file_name().is_some_and(|it| sequencer::FOLDERS.iter().any(|name| it == *name));
        own(
            GitPart::Sequencer,
            parent.parent().filter(|_| is_state && sequencer::FILES.contains(&name))?,
        )
    };
    let of_hooks = || {
        let folders = path.ancestors().filter(|it| it.ends_with("hooks")).filter_map(Path::parent);
        // A remote's `HEAD` lies beside branches, which may have any name.
        let is_whole =
            |folder: &Path| folder.ends_with(".git") || hotcell_fs::exists(&folder.join("objects"));
        let mut folders =
            folders.filter(|folder| is_hooks_name(path) || is_whole(folder) || is_inert(path));
        folders.find_map(|folder| own(GitPart::Hook, folder))
    };
    let of_refs = || owners_of_ref(path).next().map(|folder| (GitPart::Ref, folder.to_owned()));
    let of_remotes = || {
        let is_among = OLD_REMOTES.iter().any(|name| parent.ends_with(name));
        own(GitPart::Remote, parent.parent().filter(|_| is_among)?)
    };
    at_top.or_else(of_sequencer).or_else(of_remotes).or_else(of_refs).or_else(of_hooks)
}

/// The git folders in which the file at `path` can name a commit that vouches.
pub fn owners_of_ref(path: &Path) -> impl Iterator<Item = &Path> {
    let is_lock = path.extension().is_some_and(|end| end == "lock");
    path.ancestors().skip(1).filter(move |folder| {
        let within = path.strip_prefix(folder).unwrap_or(path);
        let is_among = |all: &str| within.starts_with(all) && within != Path::new(all);
        let is_ref = is_among("refs/heads")
            || is_among("refs/remotes")
            || ["HEAD", "packed-refs", "refs/stash", "logs/refs/stash"]
                .iter()
                .any(|it| within == Path::new(it));
        is_ref
            && !is_lock
            && is_git(folder)
            && (folder.ends_with(".git") || !is_reflog(&folder.join("HEAD")))
    })
}

pub fn is_reflog(path: &Path) -> bool {
    let is_logs = |logs: &Path| {
        let is_of_logs = path == logs.join("HEAD") || path.starts_with(logs.join("refs"));
        logs.ends_with("logs") && is_of_logs && logs.parent().is_some_and(is_git)
    };
    path.ancestors().any(is_logs)
}

pub fn is_hooks_name(path: &Path) -> bool {
    path.file_name().is_some_and(|name| LISTS.hooks.iter().any(|hook| name == &**hook))
}

/// Whether `folder` is where the nearest git folder above it keeps that of a submodule.
pub fn is_among_modules(folder: &Path) -> bool {
    let owner = folder.ancestors().skip(1).find(|it| is_git(it));
    owner.is_some_and(|it| folder.parent().is_some_and(|up| up.starts_with(it.join("modules"))))
}

/// Whether git follows symlinks in the folder that has this path within a git folder.
pub fn is_entered(within: &Path) -> bool {
    let mut names = within.iter();
    let Some(first) = names.next() else { return true };
    // Git and its LFS put an object in place by a rename, and never write to one.
    let is_fan_out = match (first.as_encoded_bytes(), names.next(), names.nth(1)) {
        (b"objects", Some(name), _) => name.len() == 2,
        (b"lfs", Some(name), Some(_)) => name == "objects",
        _ => false,
    };
    !is_fan_out && LISTS.folders.iter().any(|name| first == OsStr::new(name))
}
