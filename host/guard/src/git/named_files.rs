//! Reads the host's files that the person's settings name, for a cell to get copies of them.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use hotcell_fs::Trace;
use hotcell_places::Places;
use hotcell_text::escaped_path;

use crate::enforcers::Enforcers;
use crate::search::Search;

pub const LARGEST_NAMED: u64 = 256 << 10;

/// The identity, size and change time of a file, or nothing if it is missing.
type Stamp = Option<(u64, u64, i64, i64)>;

/// The files that something was made from, as they were then.
#[derive(Default)]
pub struct Sources(Vec<(PathBuf, Stamp)>);

impl Sources {
    pub fn add(&mut self, file: &Path) {
        self.0.push((file.to_owned(), stamp(file)));
    }

    pub fn have_changed(&self) -> bool {
        self.0.iter().any(|(file, before)| stamp(file) != *before)
    }
}

fn stamp(file: &Path) -> Stamp {
    file.metadata().ok().map(|it| (it.ino(), it.size(), it.ctime(), it.ctime_nsec()))
}

/// Reads for one round of publishing, and gathers what that round depends on and has to tell.
pub struct NamedFiles<'a> {
    pub places: &'a Places,
    pub search: &'a Search,
    pub enforcers: &'a Enforcers,
    pub sources: Sources,
    pub notes: Vec<String>,
}

impl NamedFiles<'_> {
    /// Whether the cell has the host's programs, and not those of an image or another machine.
    pub fn has_host_programs(&self) -> bool {
        self.search.mounts.sees(Path::new("/usr"))
    }

    /// The content of `file`, if there is such a file. An error gives the reason why a cell may
    /// have nothing of it.
    pub fn read(&mut self, file: &Path) -> Result<Option<Vec<u8>>, &'static str> {
        self.sources.add(file);
        let trace = hotcell_fs::trace(file);
        if !hotcell_fs::stat(&trace.end).is_some_and(|stat| stat.kind.is_file()) {
            return Ok(None);
        }
        let mounts = &self.search.mounts;
        if is_steered(&trace, |path| mounts.writes(path) || self.places.is_in_a_workspace(path)) {
            return Err("a cell could have made that name lead to any file");
        }
        if self.is_private(file) || self.is_private(&trace.end) {
            return Err("that file is private");
        }
        let content = hotcell_fs::read(&trace.end, LARGEST_NAMED);
        content.map(Some).map_err(|_| "that file is unreadable or larger than 256 KiB")
    }

    /// As [`Self::read`], with a note in place of the error. `program` is what goes without it.
    pub fn read_settings(&mut self, program: &str, file: &Path) -> Option<Vec<u8>> {
        self.read(file).unwrap_or_else(|why| {
            self.lacks(program, &escaped_path(file), why);
            None
        })
    }

    pub fn lacks(&mut self, program: &str, what: &str, why: &str) {
        self.notes.push(format!("The cell's {program} goes without {what}, because {why}."));
    }

    fn is_private(&self, file: &Path) -> bool {
        self.enforcers.masks.hiding(file).is_some()
            || self.search.rules.private_by_host_rule(file)
            || file.ancestors().any(|at| self.search.private(at, at != file).is_some())
    }

    /// Whether someone's own rule makes `file` private. The shipped rules are about credentials,
    /// which no copy has.
    pub fn is_users_secret(&self, file: &Path) -> bool {
        let mut rules = self.search.rules.private_on_host().iter().filter(|it| !it.rule.shipped);
        rules.any(|rule| rule.covers(file) || rule.covers(&hotcell_fs::trace(file).end))
    }

    /// Whether work can change `file` with nobody asked.
    pub fn is_works(&self, file: &Path) -> bool {
        let end = hotcell_fs::trace(file).end;
        self.search.mounts.writes(&end)
            && self.enforcers.protected.holding(&end, false, self.search).is_none()
    }
}

/// Whether a symlink or a hard link among what `is_writable` decides what `trace` ends in.
pub fn is_steered(trace: &Trace, is_writable: impl Fn(&Path) -> bool) -> bool {
    let is_alias = || hotcell_fs::stat(&trace.end).is_some_and(|stat| stat.has_other_names());
    trace.links.iter().any(|link| is_writable(link)) || (is_alias() && is_writable(&trace.end))
}
