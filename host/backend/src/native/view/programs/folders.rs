//! Finds the programs in the folders of `PATH` that need more than a cell has anyway.
//!
//! Reading them all takes longer than a cell's whole start, and few of them need anything. So those
//! few are listed in a file, for as long as the folders and the rest of the view stay the same. The
//! list only saves work: every start judges its programs anew.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use hotcell_places::write_private_file;
use sha2::{Digest, Sha256};

use super::super::catalogue::Catalogue;
use super::super::planner::Planner;
use super::super::resolve::Resolved;
use super::is_distributions;
use super::unmet::{Unmet, Why};

/// It holds a digest, and then the programs' paths with a NUL between them.
const LIST: &str = "programs-v1";
/// Bounds the time that one folder of programs can take.
const MOST_PROGRAMS: usize = 8192;
/// Bounds the mounts that one folder can add to every start.
const MOST_NEEDY: usize = 512;
/// So many programs of a folder are looked at in each start, in case one was changed in place.
const MOST_RECHECKED: usize = 48;
/// The symlinks of a distribution lead through this folder.
const ALTERNATIVES: &str = "/etc/alternatives";

impl Planner<'_> {
    /// `folders` are real paths, which the cell sees.
    pub fn add_programs_in(&mut self, mut folders: Vec<PathBuf>, catalogue: &Catalogue) {
        folders.retain(|folder| !is_of_windows(folder));
        let (file, digest) = (self.places.workspace_state().join(LIST), self.digest(&folders));
        if let Some(list) = fs::read(&file).unwrap_or_default().strip_prefix(&digest[..]) {
            for program in list.split(|&byte| byte == 0).filter(|it| !it.is_empty()) {
                self.add_program(Path::new(OsStr::from_bytes(program)), catalogue);
            }
            return;
        }
        let mut list = digest.to_vec();
        for folder in &folders {
            let needy = programs_in(folder).filter(|program| self.add_program(program, catalogue));
            for program in needy.take(MOST_NEEDY) {
                list.extend([program.as_os_str().as_bytes(), &[0]].concat());
            }
        }
        // Without it, the next start is only slower.
        let _ = write_private_file(&file, &list);
    }

    /// Records the programs of an `entry` of `PATH` that leads through a symlink in a workspace.
    pub fn leave_out_steered_folder(&mut self, entry: &Path, found: &Resolved) {
        let Some(absent) = self.lacks(found).filter(|it| self.may_show(it)) else { return };
        let unmet = |program| Unmet { program, path: absent.to_owned(), why: Why::Steered };
        self.unmet.extend(programs_in(entry).take(MOST_NEEDY).map(unmet));
    }

    fn digest(&self, folders: &[PathBuf]) -> [u8; 32] {
        let mut digest = Sha256::new_with_prefix(env!("CARGO_PKG_VERSION"));
        digest.update(env::var_os("LD_LIBRARY_PATH").unwrap_or_default().as_bytes());
        self.layout.entries().for_each(|(guest, _)| digest.update(guest.as_os_str().as_bytes()));
        let own = folders.iter().filter(|folder| !is_distributions(folder));
        let entries = own.flat_map(|it| it.read_dir().into_iter().flatten().take(MOST_RECHECKED));
        let programs = entries.flatten().map(|entry| entry.path());
        for path in folders.iter().cloned().chain([ALTERNATIVES.into()]).chain(programs) {
            let about = path.metadata().map(|it| [it.ino() as i64, it.ctime(), it.ctime_nsec()]);
            digest.update(path.as_os_str().as_bytes());
            about.unwrap_or_default().iter().for_each(|number| digest.update(number.to_le_bytes()));
        }
        digest.finalize().into()
    }
}

fn programs_in(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten().take(MOST_PROGRAMS);
    let is_due = move |kind: fs::FileType| {
        kind.is_symlink() || (kind.is_file() && !is_distributions(folder))
    };
    entries.filter(move |entry| entry.file_type().is_ok_and(is_due)).map(|entry| entry.path())
}

/// Whether `folder` is on a drive that WSL mounts. Those are slow, and a cell runs nothing there.
fn is_of_windows(folder: &Path) -> bool {
    let drive = folder.strip_prefix("/mnt").ok().and_then(|rest| rest.iter().next());
    drive.is_some_and(|name| name.len() == 1)
}
