//! The folder that a cell's gates share with its guard.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hotcell_fs::{Identity, Roll};
use hotcell_places::{Places, make_private_folder, resolved};
use hotcell_protocol::message::journal::{ARRIVALS, NOTES_PREFIX, TAKEOVERS};
use hotcell_protocol::message::{CLAIMS, NAMES_LOCK};
use hotcell_text::escaped_path;

use crate::version::{Form, Version};

/// The files that all cells of a workspace have a link to.
const SHARED: [&str; 3] = [NAMES_LOCK, TAKEOVERS, ARRIVALS];

/// It holds one cell's drafts, and is removed when this is dropped. The notes of its gates stay
/// until the journal has them.
pub struct DraftFolder {
    path: PathBuf,
    /// The folder above it, which each live cell of the workspace has locked for sharing.
    all: File,
}

impl DraftFolder {
    /// Makes an empty one for a cell of the workspace in `places`.
    pub fn new(places: &Places) -> Result<Self> {
        let above = Self::all_in(places);
        make_private_folder(&above)?;
        let path = resolved(&above).join(hotcell_text::random::hex::<8>()?);
        let make = || -> io::Result<File> {
            let all = File::open(&above)?;
            all.lock_shared()?;
            fs::create_dir(&path)?;
            for shared in SHARED {
                let link = || fs::hard_link(above.join(shared), path.join(shared));
                link().or_else(|_| create(&above.join(shared)).and_then(|_| link()))?;
            }
            create(&path.join(CLAIMS)).map(|_| all)
        };
        let all = make().with_context(|| format!("cannot make {}", escaped_path(&path)))?;
        Ok(Self { path, all })
    }

    /// The folder that has those of all cells of the workspace in `places`.
    pub fn all_in(places: &Places) -> PathBuf {
        places.workspace_state().join("drafts")
    }

    /// Has the gates of the workspace in `places` note the changes beneath `folder`, even if it lies
    /// in a folder of dependencies or of a build.
    pub fn add_arrival(places: &Places, folder: Identity) -> io::Result<()> {
        let path = Self::all_in(places).join(ARRIVALS);
        let open = || File::options().read(true).write(true).open(&path);
        Roll(open().or_else(|_| create(&path).and_then(|_| open()))?).add(folder)
    }

    /// Its path, which has no symlink in it.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn claims(&self) -> Option<File> {
        File::options().read(true).write(true).open(self.path.join(CLAIMS)).ok()
    }

    /// Makes the draft `name`, for whoever owns this folder.
    pub(crate) fn write(&self, name: &str, version: &Version) -> io::Result<()> {
        let file = self.path.join(name);
        let Form::File(mode) = version.form else {
            return std::os::unix::fs::symlink(version.as_path(), file);
        };
        // Under the draft's own name, our closing it would pass for work's.
        let staged = file.with_extension("new");
        let (folder, mut draft) = (self.path.metadata()?, File::create_new(&staged)?);
        fs::hard_link(&staged, file).and(fs::remove_file(staged))?;
        io::Write::write_all(&mut draft, &version.bytes)?;
        let is_for_another = folder.mode() & 0o002 != 0;
        let is_given = is_for_another
            && rustix::process::geteuid().is_root()
            && std::os::unix::fs::fchown(&draft, Some(folder.uid()), Some(folder.gid())).is_ok();
        draft.set_permissions(Permissions::from_mode(if is_for_another && !is_given {
            mode | 0o666
        } else {
            mode
        }))
    }

    /// Whether no other cell of the workspace lives. If so none starts until this is dropped, and
    /// what killed ones have left is removed.
    pub(crate) fn is_last(&self) -> bool {
        let is_last = self.all.unlock().is_ok() && self.all.try_lock().is_ok();
        // If the state folder was made anew, what has that path now is another cell's.
        let identity = |about: fs::Metadata| (about.dev(), about.ino());
        let locked = self.all.metadata().map(identity).ok();
        let is_locked = |above: &&Path| above.metadata().map(identity).ok() == locked;
        let above = self.path.parent().filter(|above| is_last && is_locked(above));
        for other in above.into_iter().flat_map(fs::read_dir).flatten().flatten() {
            if SHARED.iter().all(|it| other.file_name() != *it) && other.path() != self.path {
                remove_all_but_notes(&other.path());
            }
        }
        is_last
    }

    pub(crate) fn remove(&self) {
        remove_all_but_notes(&self.path);
        let _ = self.all.unlock();
    }
}

/// A container's user may be another. The folders above keep everyone else out.
fn create(path: &Path) -> io::Result<File> {
    let file = File::options().append(true).create(true).open(path)?;
    file.set_permissions(Permissions::from_mode(0o666)).map(|()| file)
}

fn remove_all_but_notes(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if !entry.file_name().as_encoded_bytes().starts_with(NOTES_PREFIX.as_bytes()) {
            let _ =
                fs::remove_file(entry.path()).or_else(|_| hotcell_fs::remove_tree(&entry.path()));
        }
    }
    let _ = fs::remove_dir(folder);
}

/// While this lives, no gate of the workspace changes a name that could matter.
pub struct NamesLocked(File);

impl NamesLocked {
    /// Waits for the gates that are changing one.
    pub fn wait(places: &Places) -> Result<Self> {
        let above = DraftFolder::all_in(places);
        make_private_folder(&above)?;
        let locked =
            create(&above.join(NAMES_LOCK)).and_then(|file| file.lock().map(|()| Self(file)));
        locked.with_context(|| format!("cannot lock {}", escaped_path(&above)))
    }
}

impl Drop for NamesLocked {
    fn drop(&mut self) {
        // Closing would not do while a child that another thread forked has the descriptor.
        let _ = self.0.unlock();
    }
}

impl Drop for DraftFolder {
    fn drop(&mut self) {
        self.remove();
    }
}
