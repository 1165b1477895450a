//! Judges the files of a git folder. Every repository is treated alike, whoever made it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use hotcell_fs::Stat;
use hotcell_git::config::{self, Setting};
use hotcell_git::layout::linked_to;
use hotcell_git::{allowed, holds_credential, layout};
use hotcell_text::escaped;
use rustix::io::Errno;

use super::class::{GitPart, common_above, dot_git, is_hooks_name};
use super::verdict::{Verdict, is_usual_link};
use super::{Judge, Looked, Ruled};
use crate::git::{resolve_without_symlinks, sequencer};
use crate::protected::Reason;
use crate::version::{Version, is_stand_in};

const MOST_KEYS_NAMED: usize = 5;
const CONFIGS: [&str; 2] = ["config", "config.worktree"];

impl Judge<'_, '_> {
    pub(super) fn verdict_on_git(
        &mut self,
        path: &Path,
        part: GitPart,
        folder: &Path,
        looked: &Looked,
        wanted: Option<&Version>,
    ) -> Ruled<Verdict> {
        let (host, pointer) = (looked.host.as_ref(), &Reason::GitPointer);
        if matches!(part, GitPart::Head | GitPart::CommonDir | GitPart::GitDir)
            && self.is_of_unseen_tree(folder)
        {
            return Err(self.refusal(Errno::PERM, path, "belongs to a work tree that the cell does not see, so only the host can change it."));
        }
        Ok(match (part, wanted) {
            (GitPart::Config, _) => self.verdict_on_config(folder, looked, wanted),
            (GitPart::Hook, _) => Verdict::Waits(Reason::GitHooks.to_string()),
            (GitPart::DotGit, _)
                if folder == self.pass.state.search.mounts.workspace && host.is_some() =>
            {
                Verdict::Waits(pointer.to_string())
            }
            (GitPart::DotGit, Some(wanted)) => {
                let is_new = host.is_none();
                let is_harmless = self.leads_to_guarded_folder(folder, wanted)
                    && !(is_new
                        && (self.has_hooks_in_waiting(folder)
                            || self.holds_protected_files(folder)));
                Verdict::lands_if(is_harmless, pointer)
            }
            (GitPart::CommonDir, Some(wanted)) => {
                Verdict::lands_if(leads_to_common(folder, wanted), pointer)
            }
            (GitPart::Alternates, Some(wanted)) => self.verdict_on_alternates(path, host, wanted),
            (GitPart::Remote, Some(wanted)) => Verdict::lands_if(
                is_of_a_ref(&wanted.bytes)
                    && !wanted.is_executable()
                    && !layout::is_git_folder(folder),
                &Reason::GitConfig,
            ),
            // A git folder can lie among another's refs.
            (GitPart::Ref, Some(wanted)) if wanted.is_executable() && is_hooks_name(path) => {
                Verdict::Waits(Reason::GitHooks.to_string())
            }
            // Git repairs and removes what it names, and that shares the repository's trust and grants.
            (GitPart::GitDir, Some(wanted)) => {
                let target = straight_target(folder, wanted.bytes.trim_ascii_end());
                Verdict::lands_if(
                    target.is_some_and(|it| self.pass.state.search.mounts.writes(&it)),
                    pointer,
                )
            }
            (GitPart::Head, Some(wanted)) if !is_usual_link(path, wanted) => {
                return Err(self.refusal_of_link(path));
            }
            // Without it, the rest would pass for ordinary files. An empty one can pass for a stand-in.
            (GitPart::Head, _)
                if wanted.is_none_or(|it| it.bytes.is_empty() && host.is_some())
                    && !folder.ends_with(".git")
                    && !self.may_go_whole(folder) =>
            {
                return Err(self.refusal(Errno::PERM, path, "cannot be removed while its repository has hooks or settings that are protected."));
            }
            (GitPart::Sequencer, Some(wanted)) => {
                let harmless =
                    sequencer::harmless(path, &wanted.bytes, host.map(|it| &it.bytes[..]));
                if harmless == wanted.bytes {
                    Verdict::Lands
                } else {
                    Verdict::LandsAs(wanted.with_bytes(harmless))
                }
            }
            _ => Verdict::Lands,
        })
    }

    pub(super) fn verdict_on_config(
        &self,
        folder: &Path,
        looked: &Looked,
        wanted: Option<&Version>,
    ) -> Verdict {
        let waits = || Verdict::Waits(Reason::GitConfig.to_string());
        if looked.host.iter().chain(wanted).all(|it| is_of_a_ref(&it.bytes)) {
            return Verdict::Lands;
        }
        let bytes =
            |version: Option<&Version>| version.map(|it| it.bytes.clone()).unwrap_or_default();
        let onto = bytes(looked.host.as_ref());
        let Some(present) =
            config::parse(&onto).filter(|_| !looked.host.as_ref().is_some_and(Version::is_symlink))
        else {
            return waits();
        };
        let allows = |setting: &Setting| {
            let is_present = present.contains(setting);
            allowed::in_a_repository(setting)
                && !(looked.cleaned.is_some() && is_present && holds_credential(setting))
                && (is_present
                    || !setting.is("core", "worktree")
                    || is_own_work_tree(setting, folder))
                && (is_present
                    || !setting.is("core", "hookspath")
                    || !self.has_hooks(folder, &present))
        };
        // The guard would not read a larger one, and so would not protect what it names.
        let merged = hotcell_git::merge(&onto, &bytes(looked.seen()), &bytes(wanted), &allows);
        let Some(merged) = merged.filter(|it| it.text.len() as u64 <= config::LARGEST) else {
            return waits();
        };
        let Some(wanted) = wanted else {
            return Verdict::lands_if(
                merged.refused.is_empty() && looked.cleaned.is_none(),
                &Reason::GitConfig,
            );
        };
        // The host's file keeps its mode, which says who else may read and change it.
        let model = looked.host.as_ref().unwrap_or(wanted);
        let landing = model.with_bytes(merged.text);
        if merged.refused.is_empty() {
            return if landing == *wanted { Verdict::Lands } else { Verdict::LandsAs(landing) };
        }
        let mut keys: Vec<_> = merged.refused.iter().map(|key| escaped(key)).collect();
        if keys.len() > MOST_KEYS_NAMED {
            keys.splice(MOST_KEYS_NAMED.., ["more".to_owned()]);
        }
        let is_change = looked.host.is_none() || landing.bytes != onto;
        let reason = format!("{}, and the change sets {}", Reason::GitConfig, keys.join(", "));
        Verdict::WaitsByKey(is_change.then_some(landing), reason)
    }

    /// Whether the repository runs any hook, which `core.hooksPath` could switch off.
    fn has_hooks(&self, folder: &Path, settings: &[Setting]) -> bool {
        let is_set = |it: &Setting| it.is("core", "hookspath") || it.section.starts_with("include");
        let common = layout::common_folder(folder);
        settings.iter().any(is_set)
            || common != folder
            || self.enforcers.repositories.has_global_hooks()
            || has_own_hooks(&common)
    }

    /// Whether nothing in this git folder is kept from work's removing it.
    pub(super) fn may_go_whole(&mut self, folder: &Path) -> bool {
        let may_go = |name| match self.look(&folder.join(name)) {
            Ok(looked) => matches!(self.verdict_on_config(folder, &looked, None), Verdict::Lands),
            Err(refusal) => refusal.errno == Errno::ISDIR,
        };
        CONFIGS.into_iter().all(may_go)
            && !has_own_hooks(folder)
            && !linked_to(folder).any(|linked| self.is_of_unseen_tree(&linked))
    }

    /// Whether `folder` is that of a linked work tree outside the cell, which git there would prune.
    fn is_of_unseen_tree(&self, folder: &Path) -> bool {
        let named = common_above(folder).and_then(|_| Version::at(&folder.join("gitdir")).ok()?);
        named.is_some_and(|named| {
            let pointer =
                hotcell_fs::trace(&folder.join(OsStr::from_bytes(named.bytes.trim_ascii_end())))
                    .end;
            !self.pass.state.search.mounts.sees(&pointer) && hotcell_fs::exists(&pointer)
        })
    }

    /// Whether a `.git` of `top` leads straight to a place that becomes a git folder only under the
    /// guard's eyes.
    pub(super) fn leads_to_guarded_folder(&self, top: &Path, pointer: &Version) -> bool {
        let text = match pointer.is_symlink() {
            true => Some(&pointer.bytes[..]),
            false => pointer
                .bytes
                .strip_prefix(b"gitdir: ")
                .map(|it| it.strip_suffix(b"\n").unwrap_or(it)),
        };
        let search = &self.pass.state.search;
        let is_guarded = |text: &[u8], target: PathBuf| {
            search.mounts.writes(&target)
                && !target.starts_with(&self.ledger.places.state)
                && (!search.is_in_bulk(top)
                    || self.needs_no_watching(OsStr::from_bytes(text).as_ref()))
        };
        text.is_some_and(|text| straight_target(top, text).is_some_and(|it| is_guarded(text, it)))
    }

    /// No scan finds a pointer among the dependencies, so nothing would keep work from putting a
    /// symlink in its way. Its `text` must lead only through folders that are guarded by name.
    fn needs_no_watching(&self, text: &Path) -> bool {
        let own = layout::folder_of(&self.pass.state.search.mounts.workspace);
        let own = own.map(|folder| layout::common_folder(&folder));
        let upwards: PathBuf =
            text.components().take_while(|it| *it == Component::ParentDir).collect();
        let mut within =
            own.into_iter().chain([upwards.join(".git")]).flat_map(|it| text.strip_prefix(it));
        within.any(|rest| rest.starts_with("modules") || rest.starts_with("worktrees"))
    }

    /// Whether `top` has files that would be hooks if it became a work tree.
    pub(super) fn has_hooks_in_waiting(&self, top: &Path) -> bool {
        let search = &self.pass.state.search;
        (search.is_in_bulk(top) && self.has_link_to_hooks(top))
            || self.enforcers.repositories.relative_hooks().any(|hooks| {
                let folder = hotcell_fs::trace(&top.join(hooks)).end;
                self.enforcers.protected.holding(&folder, true, search).is_none()
                    && has_any_hook(&folder)
            })
    }

    /// Only where a scan finds a work tree is the target of such a symlink protected.
    pub(super) fn has_link_to_hooks(&self, top: &Path) -> bool {
        let links = |hooks| hotcell_fs::trace(&top.join(hooks)).links;
        self.enforcers.repositories.relative_hooks().flat_map(links).any(|it| it.starts_with(top))
    }

    /// The protected files of a work tree move and go with it, so none may come to lie in one.
    pub(super) fn holds_protected_files(&self, top: &Path) -> bool {
        let own = top.join(".git");
        self.enforcers.protected.untracked.files_beneath(top).any(|file| !file.starts_with(&own))
    }
}

/// Whether this `commondir` leads from `folder` to the git folder that has it as a linked one.
pub fn leads_to_common(folder: &Path, pointer: &Version) -> bool {
    let target = straight_target(folder, pointer.bytes.trim_ascii_end());
    !pointer.is_symlink() && target.is_some() && target.as_deref() == common_above(folder)
}

/// For a git folder, in which a hook that is only proposed has a stand-in.
fn has_own_hooks(folder: &Path) -> bool {
    has_hook(&folder.join("hooks"), |hook| !is_stand_in(hook))
}

/// For a folder that is not guarded, where work can make a file look like a stand-in.
pub fn has_any_hook(folder: &Path) -> bool {
    has_hook(folder, |_| true)
}

/// A folder that cannot be listed may have one.
fn has_hook(folder: &Path, counts: impl Fn(&Stat) -> bool) -> bool {
    let folder = hotcell_fs::trace(folder).end;
    let entries = match std::fs::read_dir(&folder) {
        Ok(entries) => entries.flatten().map(|it| it.path()),
        Err(error) => return !hotcell_fs::is_absence(&error),
    };
    let mut hooks = entries.filter(|it| is_hooks_name(it)).map(|it| hotcell_fs::stat(&it));
    hooks.any(|hook| hook.is_none_or(|it| !it.kind.is_dir() && counts(&it)))
}

/// A branch of a remote may be named `config`, and lies beside that remote's `HEAD`. Git takes no
/// setting from a file whose every line starts with a hash.
pub fn is_of_a_ref(bytes: &[u8]) -> bool {
    let starts_with_hash = |line: &[u8]| {
        line.first_chunk::<40>().is_some_and(|it| it.iter().all(u8::is_ascii_hexdigit))
    };
    !bytes.is_empty() && bytes.split_inclusive(|&byte| byte == b'\n').all(starts_with_hash)
}

/// Where `text` leads from `folder`, if every program finds the same place, now and later.
fn straight_target(folder: &Path, text: &[u8]) -> Option<PathBuf> {
    let path = Path::new(OsStr::from_bytes(text));
    // Work could make a symlink of a folder that the path enters and leaves again.
    let is_up = |part: &Component| *part == Component::ParentDir;
    let is_straight = !path.components().skip_while(is_up).any(|part| is_up(&part));
    let is_plain =
        !text.is_empty() && text.trim_ascii() == text && !text.iter().any(u8::is_ascii_control);
    resolve_without_symlinks(&folder.join(path)).filter(|_| is_straight && is_plain)
}

/// Whether `core.worktree` names a folder whose `.git` leads back to `folder`, as a submodule's does.
/// A copy may bring the git folder first, so a place in the superproject that has no `.git` will do.
fn is_own_work_tree(setting: &Setting, folder: &Path) -> bool {
    let top = straight_target(folder, setting.value.as_deref().unwrap_or_default());
    let modules = folder.ancestors().find(|it| it.ends_with(".git/modules"));
    let is_to_come = |top: &Path| {
        let within = modules.and_then(|it| top.strip_prefix(it.parent()?.parent()?).ok());
        within.is_some_and(|it| it.iter().all(|name| name != ".git")) && dot_git(top).is_none()
    };
    top.is_some_and(|top| layout::folder_of(&top).as_deref() == Some(folder) || is_to_come(&top))
}
