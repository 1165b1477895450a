//! Knows which bytes the host's side has had at a path: on its disk, or in its commits.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use hotcell_git::{BlobKind, History, layout};
use hotcell_places::{Places, make_private_folder};
use hotcell_text::hex;
use sha2::{Digest, Sha256};

use super::Judge;
use super::class::{Class, common_above, dot_git, is_git, owners_of_ref};
use crate::scan::{Listing, Scan};
use crate::untracked::Tracking;
use crate::version::{Version, are_alike};

/// Each keeps its log and some of its objects in memory.
const MOST_HISTORIES: usize = 8;
/// A symlink to more files than these is not vouched for.
const MOST_BEHIND_A_LINK: usize = 1000;

pub struct Vouching {
    /// A line for each [`Mark`]: its word, and a digest of the version and of its path.
    had_file: PathBuf,
    had: HashSet<String>,
    /// How much of that file was read. Other cells append to it too.
    read: u64,
    logs: PathBuf,
    histories: HashMap<PathBuf, History>,
}

/// What is on record about a version at a path.
#[derive(Clone, Copy)]
pub enum Mark {
    /// It was on the host's disk.
    Had,
    /// A cell has put it there, or proposed it.
    Cells,
    /// It was the person's untracked file when a cell wanted another.
    Untracked,
}

impl Mark {
    fn line(self, path: &Path, version: &Version) -> String {
        let word = match self {
            Self::Had => "",
            Self::Cells => "cell ",
            Self::Untracked => "untracked ",
        };
        format!("{word}{}", entry(path, version))
    }
}

/// Where a path lies in its work tree.
pub struct Place {
    top: Option<PathBuf>,
    /// The same place in the workspace's own work tree.
    pub original: Option<PathBuf>,
    /// Whether its work tree has a file for `.git`.
    pub is_linked: bool,
}

/// The folder of the logs that say which commits are a cell's.
pub fn history_logs(places: &Places) -> PathBuf {
    places.state.join("commits")
}

impl Vouching {
    pub fn new(places: &Places) -> Self {
        let (had, read, histories) = Default::default();
        let had_file = places.workspace_state().join("vouched-v1");
        Self { had_file, had, read, logs: history_logs(places), histories }
    }

    /// The host's side has `version` at `path`.
    pub fn note(&mut self, path: &Path, version: &Version) -> anyhow::Result<()> {
        self.mark(Mark::Had, path, version)
    }

    pub fn mark(&mut self, mark: Mark, path: &Path, version: &Version) -> anyhow::Result<()> {
        if !self.has(mark, path, version) {
            self.had_file.parent().into_iter().try_for_each(make_private_folder)?;
            let mut file =
                File::options().append(true).create(true).mode(0o600).open(&self.had_file)?;
            file.write_all(format!("\n{}\n", mark.line(path, version)).as_bytes())?;
        }
        Ok(())
    }

    fn has_had(&mut self, path: &Path, version: &Version) -> bool {
        self.has(Mark::Had, path, version)
    }

    fn has(&mut self, mark: Mark, path: &Path, version: &Version) -> bool {
        let entry = mark.line(path, version);
        if !self.had.contains(&entry)
            && let Ok(mut file) = File::open(&self.had_file)
        {
            let mut more = Vec::new();
            let _ = file.seek(SeekFrom::Start(self.read)).and_then(|_| file.read_to_end(&mut more));
            let whole = memchr::memrchr(b'\n', &more).map_or(0, |end| end + 1);
            self.read += whole as u64;
            self.had.extend(String::from_utf8_lossy(&more[..whole]).lines().map(str::to_owned));
        }
        self.had.contains(&entry)
    }

    /// A cell is about to give the file at `path` the content `new`. If that is a ref, the commits
    /// that it names for the first time are the cell's.
    pub fn before_write(&mut self, path: &Path, old: &[u8], new: &[u8]) -> io::Result<()> {
        for folder in owners_of_ref(path) {
            // A linked folder gets its `HEAD` before its `commondir`.
            let common = layout::common_folder(common_above(folder).unwrap_or(folder));
            let both = BTreeSet::from([common, layout::common_folder(folder)]);
            for common in both {
                let Some(history) = self.history(&common) else { continue };
                let is_doubted = history.doubts(path.strip_prefix(folder).unwrap_or(path))?;
                history.before_cell_writes(if is_doubted { b"" } else { old }, new)?;
            }
        }
        Ok(())
    }

    /// A cell is about to change a file of the configuration in the git `folder`.
    pub fn before_config(&mut self, folder: &Path, old: &[u8], new: &[u8]) -> io::Result<()> {
        let history = self.history(&layout::common_folder(folder));
        history.into_iter().try_for_each(|history| history.before_cell_configures(old, new))
    }

    /// Work could write the refs of `folder` unasked until now.
    pub fn distrust(&mut self, folder: &Path) -> io::Result<()> {
        self.history(folder).ok_or(io::ErrorKind::NotFound)?.mark_made_by_a_cell()
    }

    fn is_in_commit(&mut self, top: &Path, relative: &Path, version: &Version) -> bool {
        let kind = match version {
            _ if version.is_symlink() => BlobKind::Symlink,
            _ if version.is_executable() => BlobKind::Executable,
            _ => BlobKind::File,
        };
        self.history_of(top).is_some_and(|history| history.vouches(relative, kind, &version.bytes))
    }

    /// Whether the host's side has committed in the repository of the work tree at `top`.
    pub fn has_hosts_commits(&mut self, top: &Path) -> bool {
        self.history_of(top).is_some_and(History::has_hosts_commits)
    }

    /// Work writes the refs of any other folder unannounced.
    fn history_of(&mut self, top: &Path) -> Option<&mut History> {
        let common = layout::common_folder(&layout::folder_of(top)?);
        self.history(&common).filter(|_| is_git(&common))
    }

    fn history(&mut self, common: &Path) -> Option<&mut History> {
        if !self.histories.get(common).is_some_and(History::is_current) {
            if self.histories.len() >= MOST_HISTORIES {
                self.histories.clear();
            }
            self.histories.insert(common.to_owned(), History::open(&self.logs, common)?);
        }
        self.histories.get_mut(common)
    }
}

fn entry(path: &Path, version: &Version) -> String {
    hex(&Sha256::new_with_prefix(version.digest())
        .chain_update(path.as_os_str().as_encoded_bytes())
        .finalize())
}

impl Judge<'_, '_> {
    /// Work can make any folder the top of a work tree. So one counts only if the same place in the
    /// workspace is protected too, and what the host had there was never work's to choose.
    pub(super) fn place_of(&self, path: &Path, is_symlink: bool) -> Place {
        let workspace = &self.pass.state.search.mounts.workspace;
        let place = |top: &Path| {
            let original = workspace.join(path.strip_prefix(top).ok()?);
            let is_protected =
                matches!(self.classifier().of(&original, is_symlink), Class::Protected(_));
            let is_linked = dot_git(top).is_some_and(|it| it.is_file());
            is_protected.then(|| Place {
                top: Some(top.to_owned()),
                original: Some(original),
                is_linked,
            })
        };
        let found = self.top_of(path).and_then(place).or_else(|| place(workspace));
        found.unwrap_or(Place { top: None, original: None, is_linked: false })
    }

    pub(super) fn top_of<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        let mut above =
            path.ancestors().skip(1).take_while(|it| self.pass.state.search.mounts.sees(it));
        above.find(|top| dot_git(top).is_some())
    }

    /// Whether the `host`'s file at `path` is one that git tracks. Work writes the index too, so the
    /// host's commits must bear that out.
    pub(super) fn is_gits(&mut self, path: &Path, place: &Place, host: &Version) -> bool {
        let Some(tracking) = self.enforcers.protected.untracked.tracking(path) else {
            return false;
        };
        let workspace = &self.pass.state.search.mounts.workspace;
        let own = self.top_of(path).and_then(|top| Some((top, path.strip_prefix(top).ok()?)));
        let original = place.original.as_ref().and_then(|it| it.strip_prefix(workspace).ok());
        let places = own.into_iter().chain(original.map(|it| (workspace.as_path(), it)));
        let vouching = &mut self.ledger.vouching;
        let is_committed = |vouching: &mut Vouching, version: &Version| {
            places.clone().any(|(top, relative)| vouching.is_in_commit(top, relative, version))
        };
        let has_path = |vouching: &mut Vouching| {
            places
                .clone()
                .any(|(top, path)| vouching.history_of(top).is_some_and(|it| it.has(path)))
        };
        let is_borne_out = match tracking {
            Tracking::Unknown | Tracking::Untracked => return false,
            Tracking::Landed => true,
            _ if vouching.has(Mark::Cells, path, host) => true,
            Tracking::Added(added) => added.as_ref().is_some_and(|it| is_committed(vouching, it)),
            Tracking::Tracked => !vouching.has(Mark::Untracked, path, host) && has_path(vouching),
        };
        is_borne_out || is_committed(vouching, host)
    }

    /// Tells later cells whose the two versions of a proposal are. Without that they ask more.
    pub(super) fn note_proposal(
        &mut self,
        path: &Path,
        host: Option<&Version>,
        wanted: Option<&Version>,
    ) {
        let is_untracked = match self.enforcers.protected.untracked.tracking(path) {
            // A copy's index comes back before the files that it names.
            Some(Tracking::Added(added)) => added.is_none() || are_alike(added.as_ref(), host),
            _ => !self.enforcers.protected.untracked.is_tracked(path),
        };
        for (mark, version) in
            [(Mark::Untracked, host.filter(|_| is_untracked)), (Mark::Cells, wanted)]
        {
            version.into_iter().for_each(|it| _ = self.ledger.vouching.mark(mark, path, it));
        }
    }

    pub(super) fn is_vouched(&mut self, path: &Path, place: &Place, version: &Version) -> bool {
        let (vouching, workspace) =
            (&mut self.ledger.vouching, &self.pass.state.search.mounts.workspace);
        let is_in_tree = |vouching: &mut Vouching, top: &Path, original: &Path| {
            let relative = original.strip_prefix(workspace).unwrap_or(original);
            let is_there =
                || are_alike(Version::at(original).ok().flatten().as_ref(), Some(version));
            vouching.has_had(original, version)
                || (original != path && is_there())
                || vouching.is_in_commit(top, relative, version)
                || (top != workspace && vouching.is_in_commit(workspace, relative, version))
        };
        let mut in_tree = place.top.iter().zip(&place.original);
        let has_had = vouching.has_had(path, version)
            || in_tree.any(|(top, original)| is_in_tree(vouching, top, original));
        has_had && self.is_target_vouched(path, version)
    }

    /// A symlink makes the host obey what it leads to, which work may have written while it was free.
    pub(super) fn is_target_vouched(&mut self, path: &Path, link: &Version) -> bool {
        if !link.is_symlink() {
            return true;
        }
        let trace = hotcell_fs::trace(&path.with_file_name("").join(link.as_path()));
        let (mut due, mut listing) = ([trace.links, vec![trace.end]].concat(), Listing::default());
        for _ in 0..MOST_BEHIND_A_LINK {
            let Some(file) = due.pop() else { return true };
            let search = &self.pass.state.search;
            if !search.mounts.writes(&file)
                || self.enforcers.protected.holding(&file, true, search).is_some()
            {
                continue;
            }
            match Version::at(&file) {
                Ok(None) if hotcell_fs::exists(&file) => return false,
                Ok(None) => {}
                Ok(Some(version)) => {
                    let Some(top) = self.top_of(&file) else { return false };
                    let relative = file.strip_prefix(top).unwrap_or(&file);
                    if !self.ledger.vouching.is_in_commit(top, relative, &version) {
                        return false;
                    }
                    let further = || hotcell_fs::trace(&file).end;
                    due.extend(version.is_symlink().then(further));
                }
                Err(_) if (Scan { watch: None, force: true }).list(&file, &mut listing).is_ok() => {
                    if !hotcell_fs::stat(&file).is_some_and(|it| it.kind.is_dir()) {
                        return false;
                    }
                    due.extend(listing.entries().map(|entry| file.join(entry.name)));
                }
                Err(_) => return false,
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::version::Form;

    /// A file, a program and a symlink at `/project/.envrc`, each with the bytes `mine`.
    const VERSION_1: &str = "
abe8e1a590db751ccc7f71770418c87d626ec5f8c57200a623cfd0e8759b5187

8c5965caf4a657c8adb1e7d9e3b18da68e49d5763b502fd08febed5fb390ec10

2025dd8a49ce65b018cc53f3988f9a444e484859179fce8b886ca28828a05ff1
";

    #[test]
    fn the_stored_lines_of_version_1_are_written_and_read() {
        let folder = tempfile::tempdir().unwrap();
        let had_file = folder.path().join("vouched-v1");
        let cell = || {
            let (had, read, logs, histories) = Default::default();
            Vouching { had_file: had_file.clone(), had, read, logs, histories }
        };
        let path = Path::new("/project/.envrc");
        let versions = [Form::File(0o644), Form::File(0o755), Form::Symlink]
            .map(|form| Version { form, bytes: b"mine".to_vec() });
        versions.iter().for_each(|version| cell().note(path, version).unwrap());
        assert_eq!(std::fs::read_to_string(&had_file).unwrap(), VERSION_1);

        assert!(versions.iter().all(|version| cell().has_had(path, version)));
        assert!(!cell().has_had(Path::new("/project/app/.envrc"), &versions[0]));
        assert!(!cell().has_had(path, &versions[0].with_bytes(b"other".to_vec())));
    }
}
