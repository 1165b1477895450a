//! How checkpoints and undos are told, to a person and to an agent alike. All text is escaped.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hotcell_git::Head;
use hotcell_git::undo::{Part, RefMove, part_of};
use hotcell_store::{Cause, Checkpoint, Difference, Entry, Move, Work};
use hotcell_text::{escaped, escaped_path, shell_word};
use serde_json::{Value, json};

use super::changes::is_gits;
use super::plan::{NotRestored, RevertPlan};
use super::work_list::{EXEC, JOB, OUTSIDER, OVERDUE};

const MOST_COMMANDS: usize = 5;

/// Turns an absolute path that someone gave into one from the top of the workspace. The path need
/// not exist.
pub fn beneath(workspace: &Path, given: &Path) -> Result<PathBuf> {
    let path = hotcell_fs::without_dots(given);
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
    let others = checkpoint.work.iter().filter(|_| checkpoint.target.is_none());
    let parts: Vec<_> = own.into_iter().chain(others.map(work)).collect();
    match (&parts[..], checkpoint.changed) {
        ([], _) if checkpoint.cause == Cause::Manual => "taken by hand".to_owned(),
        ([], 0) => "the workspace as it stood".to_owned(),
        ([], _) => "outside of any call".to_owned(),
        _ => parts.join("; "),
    }
}

/// Names a call or a job, with its command line or path.
pub fn work(work: &Work) -> String {
    let Work { tool, what, job, running, .. } = work;
    let has_outlived = tool == JOB || tool == OVERDUE;
    let job = match (job, running) {
        (Some(job), true) => format!(" (job {job}, still running then)"),
        (Some(job), false) if has_outlived => format!(" (job {job}, after its call)"),
        (Some(job), false) => format!(" (job {job})"),
        (None, _) => String::new(),
    };
    let tool = if has_outlived { EXEC } else { tool };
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
        tree,
        work,
        ..
    } = checkpoint;
    json!({
        "id": id.to_string(), "cause": cause, "changed": changed, "files": files, "git": git,
        "label": label, "left_out": left_out, "run": run, "size": size,
        "target": target.map(|id| id.to_string()), "time_ms": time_ms, "work": work,
        "whole": tree.is_some(),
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

/// Describes a rename as `--json` and the tool do.
pub fn move_json(Move { from, to }: &Move) -> Value {
    json!({"path": to.to_string_lossy(), "change": "renamed", "from": from.to_string_lossy()})
}

/// Names both ends of a rename.
pub fn renamed(Move { from, to }: &Move) -> String {
    format!("{} to {}", escaped_path(from), escaped_path(to))
}

/// Says what an undo does to one ref of the git `folder`.
fn ref_line(folder: &Path, RefMove { name, from, to }: &RefMove) -> String {
    let kinds = [
        ("refs/heads/", "branch "),
        ("refs/tags/", "tag "),
        ("refs/remotes/", "the remote's branch "),
    ];
    let named =
        kinds.iter().find_map(|(start, kind)| Some(format!("{kind}{}", name.strip_prefix(start)?)));
    let name = named.unwrap_or_else(|| name.replace("refs/stash", "the stash"));
    let place = |value: &str| match value.strip_prefix("ref: ") {
        Some(name) => name.trim_start_matches("refs/heads/").to_owned(),
        None => value.chars().take(12).collect(),
    };
    let line = match (from, to) {
        (Some(from), Some(to)) => format!("move {name} from {} to {}", place(from), place(to)),
        (Some(from), None) => format!("delete {name}, which is at {}", place(from)),
        (None, to) => format!("bring back {name} at {}", place(to.as_deref().unwrap_or_default())),
    };
    let within = if folder == Path::new(".git") {
        String::new()
    } else {
        format!(", in {}", folder.display())
    };
    escaped(&(line + &within))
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
            "too_large" => "too large",
            "unkept" => "its bytes could not be kept",
            "in_use" => "a job has it open for writing",
            "database" => "a part of a database whose other files would not match it",
            "too_deep" => "too deep",
            "special" => "a socket, a FIFO or a device",
            "unstable" => "it kept changing while it was read",
            "not_empty" => "a folder that holds other files",
            "deleted" => "not deleted by this cell, so only a person can restore it",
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
        let changed = self.renames().map(move_json).chain(self.steps().map(difference_json));
        let in_use = |(file, work): &(PathBuf, Work)| json!({"path": path(file), "work": work});
        let moved = |(folder, it): &(PathBuf, RefMove)| json!({"repository": path(folder), "name": it.name, "from": it.from, "to": it.to});
        let lengths = [
            self.paths(),
            self.conflicts.len(),
            self.not_restored.len(),
            self.in_use.len(),
            self.refs.len(),
        ];
        json!({
            "target": self.target.id.to_string(),
            "work": self.target.work,
            "changed": changed.take(most).collect::<Vec<_>>(),
            "merged": self.merged().take(most).map(path).collect::<Vec<_>>(),
            "refs": self.refs.iter().take(most).map(moved).collect::<Vec<_>>(),
            "conflicts": self.conflicts.iter().take(most).map(path).collect::<Vec<_>>(),
            "in_use": self.in_use.iter().take(most).map(in_use).collect::<Vec<_>>(),
            "not_restored": self.not_restored.iter().take(most).map(NotRestored::json).collect::<Vec<_>>(),
            "git_command": self.git_command,
            "truncated": lengths.iter().any(|length| *length > most),
        })
    }

    /// Lists what it does: at most `most` paths, then as many refs, and git's other files in sum.
    pub fn lines(&self, most: usize) -> Vec<String> {
        let merged: HashSet<_> = self.merged().collect();
        let line = |(step, within): (&Difference, usize)| {
            let within =
                if within > 0 { format!(" with {}", count(within, "path")) } else { String::new() };
            match (&step.before, &step.after) {
                (_, None) => format!("delete {}{within}", name(step)),
                (None, _) => format!("bring back {}{within}", name(step)),
                _ if step.is_of_folders() => format!("reset the mode of {}", name(step)),
                _ if merged.contains(&step.path) => {
                    format!("revert {}, and keep the later changes in it", name(step))
                }
                _ => format!("revert {}", name(step)),
            }
        };
        // A folder that comes or goes stands for all that is in it.
        let mut tops: Vec<(&Difference, usize)> = Vec::new();
        for step in self.steps().filter(|it| !is_gits(&it.path)) {
            let holds = |top: &Difference| {
                top.ends().count() == 1
                    && top.name() == step.name()
                    && step.path.starts_with(&top.path)
            };
            match tops.last_mut().filter(|(top, _)| holds(top)) {
                Some((_, within)) => *within += 1,
                None => tops.push((step, 0)),
            }
        }
        let renames = self.renames().map(|step| format!("rename {}", renamed(step)));
        let files = Vec::from_iter(renames.chain(tops.into_iter().map(line)));
        let gits = self.steps().filter(|it| is_gits(&it.path)).count();
        let mut lines = shortened(files.into_iter(), most);
        lines.extend(shortened(self.refs.iter().map(|(folder, it)| ref_line(folder, it)), most));
        lines.extend((gits > 0).then(|| format!("revert {} of git's own", count(gits, "path"))));
        lines
    }

    /// Names each conflict on a line, with the reason if the path does not tell it.
    pub fn conflict_lines(&self, most: usize) -> Vec<String> {
        let line = |path: &PathBuf| {
            let is_branch = |folder: &Path| path.starts_with(folder.join("refs/heads"));
            let why = match part_of(path) {
                Some((_, Part::Scratch)) => {
                    " (git is at work, or has left this lock behind for you to remove)"
                }
                Some((_, Part::Index | Part::Log)) => {
                    " (it has changed since, or `git gc` has dropped an object that it named)"
                }
                Some((folder, _)) if *path == folder.join("HEAD") => {
                    " (it has moved since, or a branch that it leaves or returns to has moved, is gone or is checked out elsewhere)"
                }
                Some((folder, _)) if is_branch(folder) => {
                    " (the branch has moved, or a work tree has switched to it or from it)"
                }
                _ => "",
            };
            escaped_path(path) + why
        };
        shortened(self.conflicts.iter().map(line), most)
    }

    /// Says on a line each which work has a file open that it would replace.
    pub fn in_use_lines(&self, most: usize) -> Vec<String> {
        let line = |(path, by): &(PathBuf, Work)| {
            let by = match &*by.tool {
                OUTSIDER => format!("{}, on the host", by.what),
                _ => work(&Work { running: false, tool: EXEC.into(), ..by.clone() }),
            };
            format!("{} is open for writing in {by}", escaped_path(path))
        };
        shortened(self.in_use.iter().map(line), most)
    }

    /// Returns the sentences that follow it once it is done.
    pub fn notes(&self) -> Vec<String> {
        let git = self.git_command.iter().map(|command| {
            format!("Git's HEAD has moved since, and stays where it is. To return it: {command}")
        });
        let bypassed = self.bypassed.iter().map(|(path, by)| {
            let (path, job) = (escaped_path(path), by.job.unwrap_or_default());
            format!("Job {job} still writes to the {path} that was deleted. Restart it, so that it uses the one that is back.")
        });
        let bypassed = shortened(Vec::from_iter(bypassed).into_iter(), MOST_COMMANDS);
        git.chain(self.deleted_note()).chain(bypassed).collect()
    }

    /// Starts the sentence that reports success, such as `Undid change 7`.
    pub fn done(&self) -> String {
        let verb = if self.cause == Cause::Undo { "Undid change" } else { "Restored checkpoint" };
        format!("{verb} {}", self.target.id)
    }

    /// Tells a person that it is done, and how to take back the change that it has become.
    pub fn outcome(&self, after: Option<&Checkpoint>) -> Vec<String> {
        let way_back = match after.filter(|it| it.changed > 0) {
            Some(after) => Some(format!("`hotcell undo {}` takes this back.", after.id)),
            None => (self.paths() + self.not_restored.len() == 0)
                .then(|| "Each path was as wanted already.".to_owned()),
        };
        let done = format!("{}, in {}.", self.done(), count(self.paths(), "path"));
        [done].into_iter().chain(way_back).collect()
    }

    /// Tells how a person brings back the deleted files that an agent may not.
    fn deleted_note(&self) -> Option<String> {
        let commands = self.deleted_in.iter().rev().map(|id| format!("`hotcell undo {id}`"));
        let commands = shortened(commands, MOST_COMMANDS).join(", ");
        (!commands.is_empty())
            .then(|| format!("A person can bring back what this cell did not delete: {commands}."))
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
