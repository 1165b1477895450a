//! Applies a patch in the `*** Begin Patch` format, or a unified diff.

mod envelope;
mod names;
mod unified;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use hotcell_protocol::message::FileReply;
use rustix::fs::OFlags;

use super::cause::{Cause, Failure};
use super::change::{self, Draft, Node, SlotId};
use super::locate::{Goal, locate};
use super::text::{self, Applied, Hunk, Mark, Text, body, clip};

/// What a patch says about one file.
pub struct Section<'a> {
    action: Action,
    pub hunks: Vec<Hunk<'a>>,
    /// It has git's header, and so git's rules.
    git: bool,
    /// The content is a symlink's target.
    is_link: bool,
    executable: Option<bool>,
}

enum Action {
    Add(PathBuf),
    Delete(PathBuf),
    /// The first of these that exists. A plain diff names its file in more than one way.
    Update(Vec<PathBuf>),
    Move {
        from: PathBuf,
        to: PathBuf,
    },
    Copy {
        from: PathBuf,
        to: PathBuf,
    },
}

impl Section<'_> {
    fn new(action: Action) -> Self {
        Self { action, hunks: Vec::new(), git: false, is_link: false, executable: None }
    }
}

/// The lines of a patch, each with a newline.
pub struct Source(Vec<u8>);

impl Source {
    /// Takes the text of a patch, and undoes a conversion of its line endings to CRLF.
    pub fn new(patch: &[u8]) -> Self {
        // A header that ends in CRLF shows that every line gained a CR on its way.
        let header = text::lines(patch).find(|line| is_envelope(line) || is_diff(line));
        let converted = header.is_some_and(|line| line.ends_with(b"\r\n"));
        let mut source = Vec::with_capacity(patch.len() + 1);
        for line in text::lines(patch) {
            let line = line.strip_suffix(b"\n").unwrap_or(line);
            source.extend(line.strip_suffix(b"\r").filter(|_| converted).unwrap_or(line));
            source.push(b'\n');
        }
        Self(source)
    }

    /// Whatever stands before the first header, such as a fence or a heredoc's start, is passed over.
    pub fn parse(&self) -> Result<Vec<Section<'_>>, String> {
        let lines: Vec<_> = text::lines(&self.0).collect();
        let sections = match lines.iter().position(|line| is_envelope(line) || is_diff(line)) {
            Some(first) if is_envelope(lines[first]) => envelope::parse(&lines, first)?,
            _ => unified::parse(&lines)?,
        };
        if sections.is_empty() {
            return Err(
                "it names no file\nGive `*** Begin Patch` and `*** Update File: PATH`, or a \
                        unified diff with `--- a/PATH` and `+++ b/PATH`."
                    .to_owned(),
            );
        }
        Ok(sections)
    }
}

fn is_envelope(line: &[u8]) -> bool {
    let starts = ["*** Add File:", "*** Update File:", "*** Delete File:"];
    line.trim_ascii().ends_with(b"*** Begin Patch")
        || starts.iter().any(|start| line.starts_with(start.as_bytes()))
}

fn is_diff(line: &[u8]) -> bool {
    line.starts_with(b"diff --git ") || line.starts_with(b"--- ")
}

/// Adds a line to a hunk, if it is one of a hunk. An empty one is context that lost its space.
fn extend<'a>(hunk: &mut Hunk<'a>, line: &'a [u8]) -> bool {
    match (line, hunk.lines.last_mut()) {
        ([b' ', rest @ ..], _) => hunk.lines.push((Mark::Keep, rest)),
        ([b'-', rest @ ..], _) => hunk.lines.push((Mark::Remove, rest)),
        ([b'+', rest @ ..], _) => hunk.lines.push((Mark::Add, rest)),
        (b"\n" | b"\r\n", _) => hunk.lines.push((Mark::Keep, line)),
        // "No newline at end of file", in any language.
        ([b'\\', b' ', ..], Some((_, last))) => *last = last.strip_suffix(b"\n").unwrap_or(last),
        _ => return false,
    }
    true
}

fn complaint(lines: &[&[u8]], index: usize, what: &str) -> String {
    format!("its line {} {what}: {}", index + 1, clip(body(lines[index]), 0))
}

pub fn apply(
    sections: &[Section],
    cwd: &Path,
    home: &Path,
    cancelled: &dyn Fn() -> bool,
) -> Result<FileReply, Failure> {
    let (drifted, changes) = change::transact(cancelled, |draft| {
        if sections.iter().all(|section| section.git) {
            draft.prune_beneath = Some(locate(cwd, Goal::Tree)?.path);
        }
        let mut planner = Planner { draft, cwd, home, drifted: false };
        let mut sources = planner.take_sources(sections)?;
        for (index, section) in sections.iter().enumerate() {
            planner.section(section, sources.remove(&index))?;
        }
        Ok(planner.drifted)
    })?;
    Ok(FileReply::Patched { changes, drifted })
}

struct Planner<'a> {
    draft: &'a mut Draft,
    cwd: &'a Path,
    home: &'a Path,
    drifted: bool,
}

impl Planner<'_> {
    fn open(&mut self, path: &Path, goal: Goal) -> Result<SlotId, Failure> {
        let path = path
            .strip_prefix("~")
            .map_or_else(|_| self.cwd.join(path), |rest| self.home.join(rest));
        self.draft.open(&path, goal, OFlags::RDONLY)
    }

    /// Git's copies and renames start from the files as they were, in whatever order they come.
    fn take_sources(
        &mut self,
        sections: &[Section],
    ) -> Result<HashMap<usize, (SlotId, Node)>, Failure> {
        let mut sources = HashMap::new();
        for copying in [true, false] {
            let mut updated = HashSet::new();
            for (index, section) in sections.iter().enumerate().filter(|(_, section)| section.git) {
                let from = match &section.action {
                    Action::Copy { from, .. } if copying => from,
                    // Only a series of diffs changes a file and then renames it.
                    Action::Move { from, .. } if !copying && !updated.contains(from) => from,
                    Action::Update(paths) => {
                        updated.extend(paths);
                        continue;
                    }
                    _ => continue,
                };
                let slot = self.open(from, Goal::Name)?;
                if self.draft.holds(slot) {
                    sources.insert(index, self.source(from, copying)?);
                }
            }
        }
        Ok(sources)
    }

    fn source(&mut self, from: &Path, copying: bool) -> Result<(SlotId, Node), Failure> {
        let slot = self.open(from, Goal::Name)?;
        let node = self.draft.take(slot)?;
        if !copying {
            return Ok((slot, node));
        }
        let copy = self.draft.copy(&node)?;
        self.draft.put(slot, node);
        Ok((slot, copy))
    }

    fn section(
        &mut self,
        section: &Section,
        source: Option<(SlotId, Node)>,
    ) -> Result<(), Failure> {
        match &section.action {
            Action::Add(path) => self.add(path, section),
            Action::Delete(path) => {
                let slot = self.open(path, Goal::Name)?;
                let node = self.draft.take(slot)?;
                if !section.hunks.is_empty() {
                    let left = self.changed(slot, node, section)?;
                    if !body(&self.draft.content(&left)?).is_empty() {
                        let why = "it has more lines than the patch deletes";
                        return Err(self.draft.blame(slot, Cause::unfit(why)));
                    }
                }
                Ok(())
            }
            Action::Update(paths) => self.update(paths, section),
            Action::Move { from, to } | Action::Copy { from, to } => {
                let copying = matches!(section.action, Action::Copy { .. });
                let (from, node) = source.map_or_else(|| self.source(from, copying), Ok)?;
                let node = self.changed(from, node, section)?;
                let to = self.vacant(to)?;
                self.draft.put(to, node);
                Ok(())
            }
        }
    }

    fn vacant(&mut self, path: &Path) -> Result<SlotId, Failure> {
        let slot = self.open(path, Goal::Name)?;
        if self.draft.holds(slot) {
            return Err(self
                .draft
                .blame(slot, Cause::unfit("it exists already; update it, or delete it first")));
        }
        Ok(slot)
    }

    fn add(&mut self, path: &Path, section: &Section) -> Result<(), Failure> {
        let slot = self.vacant(path)?;
        let content = section
            .hunks
            .iter()
            .flat_map(|hunk| hunk.side(Mark::Remove))
            .flatten()
            .copied()
            .collect();
        // To delete a file and add it again is a model's way to rewrite it.
        let origin =
            Some(slot).filter(|&slot| !section.is_link && self.draft.is_deleted_file(slot));
        let (is_link, executable) = (section.is_link, section.executable);
        self.draft.put(slot, Node { origin, content: Some(content), is_link, executable });
        Ok(())
    }

    fn update(&mut self, paths: &[PathBuf], section: &Section) -> Result<(), Failure> {
        let goal = if section.is_link { Goal::Name } else { Goal::File };
        // Kept, because a second look may find that the path now leads to a file.
        let mut absence = None;
        for path in paths {
            let slot = self.open(path, goal)?;
            match self.draft.take(slot) {
                Ok(node) => {
                    let node = self.changed(slot, node, section)?;
                    self.draft.put(slot, node);
                    return Ok(());
                }
                Err(failure) => absence = absence.or(Some(failure)),
            }
        }
        match &section.hunks[..] {
            // This is how `diff -N` adds a file.
            [hunk] if hunk.stated == Some(0) && hunk.side(Mark::Add).is_empty() => {
                self.add(&paths[0], section)
            }
            _ => absence.map_or(Ok(()), Err),
        }
    }

    /// `node`, which is from `slot`, with the section's hunks and mode.
    fn changed(
        &mut self,
        slot: SlotId,
        mut node: Node,
        section: &Section,
    ) -> Result<Node, Failure> {
        node.executable = section.executable.or(node.executable);
        if section.hunks.is_empty() {
            return Ok(node);
        }
        let before = self.draft.content(&node)?;
        let applied = match (node.is_link, section.is_link) {
            (true, false) => {
                Err(Cause::unfit("it is a symlink; change its target in a section of its own"))
            }
            (false, true) => {
                Err(Cause::unfit("the patch takes it for a symlink, and it is a file"))
            }
            _ => Text::new(&before)
                .and_then(|text| text::apply(&text, &section.hunks).map_err(Cause::Unfit)),
        };
        let Applied { content, drifted } =
            applied.map_err(|cause| self.draft.blame(slot, cause))?;
        self.drifted |= drifted;
        if content != before {
            // A symlink cannot be rewritten, only made anew.
            node.origin = node.origin.filter(|_| !node.is_link);
            node.content = Some(content);
        }
        Ok(node)
    }
}
