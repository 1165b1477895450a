//! The embedded hands, as something that can be executed.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hotcell_places::{Places, make_private_folder};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

use crate::hands::{BINARY, DIGEST};

const MODE: u32 = 0o500;
/// The kernel caches a file in the pieces that it was written in, and maps each piece whole.
const PIECE: usize = 64 << 10;

/// Calls `spawn` with a path of the hands, and if that fails, once more with another.
pub fn start<T>(places: &Places, spawn: impl Fn(&Path) -> io::Result<T>) -> Result<T> {
    let from_memory = |_| {
        let file = in_memory()?;
        spawn(hotcell_fs::handle_path(&file).as_ref())
    };
    let from_disk = on_disk(places).and_then(|path| Ok(spawn(&path)?));
    from_disk.or_else(from_memory).context("cannot start the hands")
}

/// A copy in the state folder, which no cell can reach. It spares each start
/// the copying, and all cells share its pages.
fn on_disk(places: &Places) -> Result<PathBuf> {
    let all = places.state.join("hands");
    let folder = all.join(&DIGEST[..16]);
    let path = folder.join("hotcell-hands");
    let is_whole =
        |file: fs::Metadata| file.len() == BINARY.len() as u64 && file.mode() & 0o777 == MODE;
    if !fs::symlink_metadata(&path).is_ok_and(is_whole) {
        // Those of other releases. A cell that runs one keeps it open, and a brain that wants one writes it again.
        for other in fs::read_dir(&all)
            .into_iter()
            .flatten()
            .flatten()
            .filter(|other| other.path() != folder)
        {
            let _ = fs::remove_dir_all(other.path());
        }
        make_private_folder(&folder)?;
        let mut staged = tempfile::NamedTempFile::new_in(&folder)?;
        BINARY.chunks(PIECE).try_for_each(|piece| staged.write_all(piece))?;
        staged.as_file().set_permissions(Permissions::from_mode(MODE))?;
        // Closed first, since the kernel executes no file that is open for writing.
        staged.into_temp_path().persist(&path)?;
    }
    Ok(path)
}

/// For a state folder that is full, or mounted `noexec`.
fn in_memory() -> io::Result<File> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    // Kernels before 6.3 do not know `EXEC`.
    let file = memfd_create("hotcell-hands", flags | MemfdFlags::EXEC)
        .or_else(|_| memfd_create("hotcell-hands", flags))?;
    let mut file = File::from(file);
    file.write_all(BINARY)?;
    fcntl_add_seals(
        &file,
        SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL,
    )?;
    Ok(file)
}
