//! Makes the configuration of the cell's git from the person's.
//!
//! It has two ends. [`FIRST`] stands for the machine's and the user's files, so a repository's own
//! settings outrank it. [`LAST`] outranks those: it has what they name outside the cell, and the
//! excludes, which must keep private files from being added.

use std::collections::{BTreeMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hotcell_git::outline::{self, Line, in_git_folder};
use hotcell_git::user::{SYSTEM_CONFIG, UserFiles};
use hotcell_git::{allowed, carried, layout};
use hotcell_protocol::message::PUBLISHED;
use hotcell_protocol::message::lending::LENT_CONFIG;
use hotcell_text::{escaped, escaped_path};

use super::named_files::NamedFiles;
use super::notice_filter;

pub const FIRST: &str = "gitconfig";
pub const LAST: &str = "gitconfig-last";
/// Bounds what the repositories of a workspace can make a cell hold.
const MOST_COPIES: usize = 64;

/// A decoy has the size and the time of its index entry, and nothing else of it.
const FOR_DECOYS: &str = "[core]\n\tcheckStat = minimal\n\ttrustctime = false\n";

pub struct CellConfig<'a, 'b> {
    host: &'a mut NamedFiles<'b>,
    /// The lines that every excludes file ends with.
    passed_over: &'a [u8],
    /// The lines that the person's attributes file ends with.
    filtered: &'a [u8],
    /// The name of each file to publish, by its content.
    names: BTreeMap<Vec<u8>, String>,
    copies: usize,
}

impl<'a, 'b> CellConfig<'a, 'b> {
    pub fn new(host: &'a mut NamedFiles<'b>, passed_over: &'a [u8], filtered: &'a [u8]) -> Self {
        Self { host, passed_over, filtered, names: BTreeMap::new(), copies: 0 }
    }

    /// The files to publish. Those that are included come before the two that git starts from.
    pub fn files(mut self, has_decoys: bool) -> Vec<(String, Vec<u8>)> {
        let (places, mounts) = (self.host.places, &self.host.search.mounts);
        let user = UserFiles::find(places);
        let defaults = [("excludesfile", "ignore"), ("attributesfile", "attributes")];
        let defaults = defaults.map(|(key, name)| Line::new("core", key, &user.xdg.join(name)));
        let mut lines: Vec<_> = defaults
            .into_iter()
            .filter_map(|line| self.with_file(line, &places.workspace))
            .collect();
        let system = Path::new(SYSTEM_CONFIG);
        let is_read_in_cell = user.system == system;
        lines.extend(is_read_in_cell.then(|| Line::new("include", "path", system)));
        let mut first = self.render(&lines);
        first.extend(allowed::cell_settings().bytes());

        let mut persons = self.take_over(&[user.system], &places.workspace, is_read_in_cell);
        persons.extend(self.take_over(&user.global, &places.workspace, false));
        first.extend(self.render(&persons));
        let lent = Line::new("include", "path", &Path::new(PUBLISHED).join(LENT_CONFIG));
        first.extend(self.render(&[lent]));
        if has_decoys {
            first.extend(FOR_DECOYS.bytes());
        }
        if !self.filtered.is_empty() {
            first.extend(notice_filter::settings().bytes());
        }

        lines.extend(persons);
        lines.retain(|line| line.setting.is("core", "excludesfile"));
        let mut last = Vec::new();
        let guarded = mounts.trees.iter().filter(|it| it.writable || it.host == places.workspace);
        for tree in guarded {
            last.extend(within(&tree.guest.join(""), lines.clone()));
            if layout::is_git_folder(&tree.host) {
                last.extend(within(&tree.guest, lines.clone()));
            }
        }
        for (top, folder) in self.host.enforcers.repositories.reaching_out(&places.workspace) {
            if !mounts.sees(&folder) {
                continue;
            }
            // No git of the cell's works in another work tree that the cell lacks.
            if mounts.sees(&top) || layout::folder_of(&places.workspace).is_none() {
                self.host.note_absent_hooks(&top, &folder);
            }
            let files =
                [layout::common_folder(&folder).join("config"), folder.join("config.worktree")];
            let own = self.take_over(&files, &top, true);
            last.extend(mounts.guests(&folder).flat_map(|guest| within(&guest, own.clone())));
        }
        let last = self.render(&last);
        let included = self.names.into_iter().map(|(content, name)| (name, content));
        included.chain([(FIRST.to_owned(), first), (LAST.to_owned(), last)]).collect()
    }

    /// The settings of `files` as the cell gets them. If the cell's git `reads_them` itself, these
    /// are only the ones that it cannot follow there. A relative path starts at `top`.
    fn take_over(&mut self, files: &[PathBuf], top: &Path, reads_them: bool) -> Vec<Line> {
        let found = outline::lines(files, self.host.places);
        found.files.iter().for_each(|file| self.host.sources.add(file));
        let mounts = &self.host.search.mounts;
        let is_read = |file: &PathBuf| {
            let trace = hotcell_fs::trace(file);
            reads_them && trace.links.iter().chain([&trace.end]).all(|step| mounts.sees(step))
        };
        for file in found.invalid.iter().filter(|file| !is_read(file)) {
            self.host.lacks("git", &escaped_path(file), "that file is not valid");
        }
        let (mut taken, mut names) = (Vec::new(), HashSet::new());
        for run in found.lines.chunk_by(|a, b| a.files == b.files) {
            let Some((file, above)) = run[0].files.split_last() else { continue };
            if above.iter().any(|file| self.host.is_works(file)) {
                continue;
            }
            let is_read = run[0].files.iter().all(is_read);
            let (is_works, is_secret) = (self.host.is_works(file), self.host.is_users_secret(file));
            for line in run {
                if !is_secret && !is_works {
                    self.host.note_absent_files(line);
                }
                let names_a_file = carried::names_a_file(&line.setting);
                // A later value must still win over one that was taken from outside.
                let is_due = !is_read || names_a_file || names.contains(&line.setting.name());
                let is_barred = (names_a_file && is_works)
                    || (is_secret && !carried::is_identity(&line.setting));
                if is_due
                    && !is_barred
                    && let Some(line) = self.carried(line, top)
                {
                    names.insert(line.setting.name());
                    taken.push(line);
                }
            }
        }
        taken
    }

    fn carried(&mut self, line: &Line, top: &Path) -> Option<Line> {
        if !carried::is_wanted(&line.setting, self.host.has_host_programs()) {
            return None;
        }
        let conditions = line.conditions.iter().map(|it| hotcell_credentials::without_logins(it));
        let Some(setting) = carried::without_credential(&line.setting) else {
            // Git would say nothing of these, and would store other content.
            if matches!(&*line.setting.section, "filter" | "merge") {
                let name = escaped(&line.setting.name());
                self.host.lacks("git", &name, "its value may hold a credential");
            }
            return None;
        };
        let line = Line { setting, conditions: conditions.collect(), files: line.files.clone() };
        if carried::names_a_file(&line.setting) { self.with_file(line, top) } else { Some(line) }
    }

    /// `line` with the path at which the cell has the file that it names.
    fn with_file(&mut self, mut line: Line, top: &Path) -> Option<Line> {
        let (places, mounts) = (self.host.places, &self.host.search.mounts);
        let is_excludes = line.setting.is("core", "excludesfile");
        let is_filtering = line.setting.is("core", "attributesfile") && !self.filtered.is_empty();
        let ending =
            is_excludes.then_some(self.passed_over).or(is_filtering.then_some(self.filtered));
        let named = line.path(places);
        if ending.is_none() && named.as_ref().is_none_or(|path| path.is_relative()) {
            return Some(line);
        }
        let named = named.map(|path| top.join(path));
        let end = named.as_ref().map(|path| hotcell_fs::trace(path).end);
        let seen = end.as_ref().and_then(|end| mounts.guests(end).next());
        // Hooks are not copied. They run from the moment that their folder is granted.
        let seen = seen.or(end.filter(|_| line.setting.is("core", "hookspath")));
        let path = match seen {
            Some(seen) if ending.is_none_or(<[u8]>::is_empty) => seen,
            _ => {
                let content = named.and_then(|named| self.copy(&line, &named, seen.is_some()));
                let content = match ending {
                    Some(ending) => [&content.unwrap_or_default()[..], ending].concat(),
                    None => content?,
                };
                self.publish(content)
            }
        };
        line.setting.value = Some(path.as_os_str().as_bytes().to_vec());
        Some(line)
    }

    fn copy(&mut self, line: &Line, file: &Path, is_seen: bool) -> Option<Vec<u8>> {
        self.copies += 1;
        let content = if self.copies > MOST_COPIES {
            Err("the settings name too many files")
        } else if !is_seen && !carried::may_name(line, file, self.host.places) {
            Err("a project's settings name it, and its name does not fit that key")
        } else {
            let content = self.host.read(file);
            content.map(|it| it.as_deref().map(hotcell_credentials::without_logins))
        };
        content.unwrap_or_else(|why| {
            let what = format!("{} ({})", escaped_path(file), escaped(&line.setting.name()));
            self.host.lacks("git", &what, why);
            None
        })
    }

    fn render(&mut self, lines: &[Line]) -> Vec<u8> {
        outline::render(lines, &mut |text| self.publish(text))
    }

    fn publish(&mut self, content: Vec<u8>) -> PathBuf {
        let next = format!("git-{}", self.names.len());
        Path::new(PUBLISHED).join(self.names.entry(content).or_insert(next))
    }
}

/// Makes `lines` hold only in the git folder `path`, or beneath it if it ends in a slash.
fn within(path: &Path, mut lines: Vec<Line>) -> Vec<Line> {
    lines.iter_mut().for_each(|line| line.conditions.insert(0, in_git_folder(path)));
    lines
}
