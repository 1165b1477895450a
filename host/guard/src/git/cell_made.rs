//! A repository that work made stays writable, and loses what would make the host's git run a program.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hotcell_fs::Stat;
use hotcell_git::config::Setting;
use hotcell_git::{allowed, config, layout};
use hotcell_text::escaped;

use crate::pass::Pass;
use crate::protected::is_sample;
use crate::watch::Trigger;

const MOST_KEYS_NAMED: usize = 5;

/// `path` is the hooks folder, or something in it.
pub fn check_hook(path: &Path, stat: &Stat, trigger: Trigger, pass: &mut Pass) {
    // Jujutsu's git library leaves a link to the manual where git leaves samples.
    let is_inert = is_sample(path) || path.ends_with("docs.url");
    if path.ends_with("hooks") && stat.kind.is_dir() {
        let hooks = pass.list(path).into_iter().filter(|hook| !is_sample(hook));
        hooks.for_each(|hook| pass.visit(hook, Trigger::Seen));
    } else if !is_inert && (trigger == Trigger::Closed || !pass.defer(path)) {
        pass.quarantine(
            path,
            "a repository made in a cell keeps no hooks, which the host's git would run",
        );
    }
}

/// Takes the settings that are not allowed out of `file`, and keeps the original in the quarantine.
pub fn check_config(file: &Path, stat: &Stat, trigger: Trigger, hidden: bool, pass: &mut Pass) {
    let Some(folder) = file.parent().filter(|_| !stat.kind.is_dir()) else { return };
    // A copy of a hidden file would not be hidden.
    let text = hotcell_fs::read(file, config::LARGEST).ok().filter(|_| !hidden);
    let Some((settings, text)) = text.and_then(|text| Some((config::parse(&text)?, text))) else {
        if !pass.defer(file) {
            pass.quarantine(
                file,
                "it is the configuration of a repository made in a cell, and cannot be checked",
            );
        }
        return;
    };
    let (kept, lost): (Vec<_>, Vec<_>) = settings.iter().partition(|setting| {
        allowed::in_a_made_repository(setting)
            && (!setting.is("core", "worktree") || is_own_work_tree(setting, folder))
    });
    let clean = config::render(kept);
    // Escapes and stray bytes are where git's parser and ours could disagree.
    let is_plain = !text.iter().any(|byte| b"\\\0\r".contains(byte));
    if (lost.is_empty() && is_plain) || text == clean {
        return;
    }
    // Git sets `core.worktree` and the way back in two steps. It fails if it finds its lock
    // taken, so we only stay out of its way.
    let unfinished = trigger == Trigger::Opened
        || lost.iter().all(|setting| setting.is("core", "worktree"))
        || hotcell_fs::exists(&file.with_added_extension("lock"));
    if unfinished && pass.defer(file) {
        return;
    }
    let mut keys: Vec<_> = lost.iter().map(|setting| escaped(&setting.name())).collect();
    keys.dedup();
    if keys.len() > MOST_KEYS_NAMED {
        keys.splice(MOST_KEYS_NAMED.., ["more".to_owned()]);
    }
    let keys = keys.join(", ");
    let change = if keys.is_empty() { "was rewritten".to_owned() } else { format!("lost {keys}") };
    let reason = "a repository made in a cell keeps only plain settings that cannot make the host's git run a program";
    pass.replace_content(file, stat, &text, &clean, &change, reason);
}

/// Whether `core.worktree` names a folder whose `.git` leads back to `folder`, as a submodule's does.
fn is_own_work_tree(setting: &Setting, folder: &Path) -> bool {
    let value = OsStr::from_bytes(setting.value.as_deref().unwrap_or_default());
    resolve_without_symlinks(&folder.join(value))
        .is_some_and(|top| layout::folder_of(&top).as_deref() == Some(folder))
}

/// Where `path` leads, unless a symlink is on the way: one into `/proc` reads differently for git.
pub fn resolve_without_symlinks(path: &Path) -> Option<PathBuf> {
    let trace = hotcell_fs::trace(path);
    trace.links.is_empty().then_some(trace.end)
}
