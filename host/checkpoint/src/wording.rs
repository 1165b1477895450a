//! How checkpoints and undos are told, to a person and to an agent alike. All text is escaped.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use hotcell_git::Head;
use hotcell_store::{Cause, Checkpoint, Difference, Entry, Work};
use hotcell_text::{escaped, escaped_path, shell_word};
use serde_json::{Value, json};

use super::plan::{NotRestored, RevertPlan};
use super::work_list::{EXEC, is_call};

const MOST_COMMANDS: usize = 5;

/// Turns an absolute path that someone gave into one from the top of the workspace. The path need
/// not exist.
pub fn beneath(workspace: &Path, given: &Path) -> Result<PathBuf> {
    let mut path = PathBuf::new();
    for part in given.components() {
        if part == Component::ParentDir { _ = path.pop() } else { path.push(part) }
    }
    let rest = path.strip_prefix(workspace).ok().map(Path::to_owned);
    rest.with_context(|| format!("{} is outside the workspace", escaped_path(given)))
}

/// Says on one line what made the change that ends at `checkpoint`.
pub fn origin(checkpoint: &Checkpoint) -> String {
    let target = checkpoint.target.unwrap_or_default();
    let own = match checkpoint.cause {
        Cause::Undo => Some(format!("undo {target}")),
        Cause::Restore => Some(format!("restore {target}")),
        Cause::Manual | Cause::Auto => {
            checkpoint.label.as_ref().map(|it| format!("[{}]", escaped(it)))
        }
    };
    let parts: Vec<_> = own.into_iter().chain(checkpoint.work.iter().map(work)).collect();
    match (&parts[..], checkpoint.changed) {
        ([], _) if checkpoint.cause == Cause::Manual => "taken by hand".to_owned(),
        ([], 0) => "the workspace as it was found".to_owned(),
        ([], _) => "outside of any call".to_owned(),
        _ => parts.join("; "),
    }
}

/// Names a call or a job, with its command line or path.
pub fn work(work: &Work) -> String {
    let Work { tool, what, job, running, .. } = work;
    let job = match (job, running) {
        (Some(job), true) => format!(" (job {job}, still running then)"),
        (Some(job), false) if !is_call(work) => format!(" (job {job}, after its call)"),
        (Some(job), false) => format!(" (job {job})"),
        (None, _) => String::new(),
    };
    let tool = if is_call(work) { tool } else { EXEC };
    escaped(&if what.is_empty() { format!("{tool}{job}") } else { format!("{tool} `{what}`{job}") })
}

/// Puts a number before a noun, which takes an `s` unless the number is 1.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Describes a checkpoint as `--json` and the tool do.
pub fn checkpoint_json(checkpoint: &Checkpoint) -> Value {
    let Checkpoint {
        id,
        cause,
        changed,
        files,
        git,
        label,
        left_out,
        run,
        size,
        target,
        time_ms,
        work,
        ..
    } = checkpoint;
    json!({
        "id": id.to_string(), "cause": cause, "changed": changed, "files": files, "git": git,
        "label": label, "left_out": left_out, "run": run, "size": size,
        "target": target.map(|id| id.to_string()), "time_ms": time_ms, "work": work,
    })
}

/// Describes one changed path as `--json` and the tool do.
pub fn difference_json(difference: &Difference) -> Value {
    let last = difference.ends().last();
    let mut fields = json!({
        "path": difference.path.to_string_lossy(),
        "change": difference.name(),
        "kind": last.map(Entry::kind),
    });
    if let Some(size) = difference.after.as_ref().and_then(Entry::size) {
        fields["size"] = size.into();
    }
    fields
}

/// Returns the path, with a slash if it is a folder.
pub fn name(difference: &Difference) -> String {
    escaped_path(&difference.path) + if difference.is_of_folders() { "/" } else { "" }
}

/// Returns at most `most` of `lines`, and then a line that says how many more there are.
pub fn shortened(lines: impl ExactSizeIterator<Item = String>, most: usize) -> Vec<String> {
    let more = lines.len().saturating_sub(most);
    lines.take(most).chain((more > 0).then(|| format!("and {more} more"))).collect()
}

/// Returns the command that puts git's HEAD and index back where they were, if HEAD has moved. The
/// command changes no file, and keeps what is staged: a plain `git reset` would drop that, and a
/// merge of two trees does not.
pub fn git_command(wanted: &Checkpoint, now: &Checkpoint) -> Option<String> {
    let (Head { branch, commit }, now) = (wanted.git.as_ref()?, now.git.as_ref()?);
    if (branch, commit) == (&now.branch, &now.commit) {
        return None;
    }
    let commit = commit.as_deref().map(shell_word);
    let turn = match branch {
        _ if *branch == now.branch => None,
        Some(branch) => Some(format!("git symbolic-ref HEAD {}", shell_word(branch))),
        None => Some(format!("git update-ref --no-deref HEAD {}", commit.as_ref()?)),
    };
    let reset = match &commit {
        Some(commit) => format!("git reset -q --soft {commit}"),
        None => "git update-ref -d HEAD".to_owned(),
    };
    let [from, to] = [now.commit.as_deref().map(shell_word), commit]
        .map(|commit| commit.unwrap_or_else(|| "$(git hash-object -t tree /dev/null)".into()));
    let turn = turn.map_or(String::new(), |turn| turn + " && ");
    Some(format!("{turn}{reset} && git read-tree -m -i {from} {to}"))
}

impl NotRestored {
    fn json(&self) -> Value {
        let mut fields =
            json!({"path": self.path.to_string_lossy(), "why": self.why, "differs": self.differs});
        if let Some(error) = &self.error {
            fields["error"] = error.as_str().into();
        }
        fields
    }

    /// Gives the path, with the reason in words.
    pub fn line(&self) -> String {
        let why = match self.why {
            "git" => "git's own",
            "too_large" => "over checkpoint.max_file",
            "too_deep" => "too deep",
            "special" => "a socket, a FIFO or a device",
            "unstable" => "it kept changing while it was read",
            "not_empty" => "a folder that holds other files",
            "deleted" => "deleted outside of this cell's calls, so only a person can restore it",
            "changed" => "it changed meanwhile",
            other => self.error.as_deref().unwrap_or(other),
        };
        format!("{} ({})", escaped_path(&self.path), escaped(why))
    }

    /// Says whether the path was to be restored, and could not be.
    pub fn is_failure(&self) -> bool {
        matches!(self.why, "failed" | "changed")
    }
}

impl RevertPlan {
    /// Returns the fields that the command and the tool share. Each list has at most `most`
    /// entries.
    pub fn json(&self, most: usize) -> Value {
        let path = |path: &PathBuf| path.to_string_lossy().into_owned();
        json!({
            "target": self.target.id.to_string(),
            "work": self.target.work,
            "changed": self.steps.iter().take(most).map(difference_json).collect::<Vec<_>>(),
            "conflicts": self.conflicts.iter().take(most).map(path).collect::<Vec<_>>(),
            "not_restored": self.not_restored.iter().take(most).map(NotRestored::json).collect::<Vec<_>>(),
            "git_command": self.git_command(),
            "truncated": self.steps.len().max(self.conflicts.len()).max(self.not_restored.len()) > most,
        })
    }

    /// Starts the sentence that reports success, such as `Undid change 7`.
    pub fn done(&self) -> String {
        let verb = if self.cause == Cause::Undo { "Undid change" } else { "Restored checkpoint" };
        format!("{verb} {}", self.target.id)
    }

    /// Tells how to return git's HEAD, if that has moved.
    pub fn git_note(&self) -> Option<String> {
        let command = self.git_command()?;
        Some(format!("Git's HEAD has moved since, and stays where it is. To return it: {command}"))
    }

    /// Tells how a person brings back the deleted files that an agent may not.
    pub fn deleted_note(&self) -> Option<String> {
        let commands = self.deleted_in.iter().rev().map(|id| format!("`hotcell undo {id}`"));
        let commands = shortened(commands, MOST_COMMANDS).join(", ");
        (!commands.is_empty()).then(|| {
            format!(
                "What was deleted while no call ran may have been deleted by a person, who can \
                 bring it back: {commands}."
            )
        })
    }

    fn git_command(&self) -> Option<String> {
        git_command(&self.wanted, &self.now)
    }

    /// Lists what was not restored: each path that differs, and then the others on one line.
    pub fn not_restored_lines(&self, most: usize) -> Vec<String> {
        let (differing, others): (Vec<_>, Vec<_>) =
            self.not_restored.iter().partition(|it| it.differs);
        let mut lines = shortened(differing.iter().map(|it| it.line()), most);
        if !others.is_empty() {
            let others = shortened(others.iter().map(|it| it.line()), most).join(", ");
            lines.push(format!("left out of the checkpoints, changed or not: {others}"));
        }
        lines.into_iter().map(|line| format!("not restored: {line}")).collect()
    }
}
