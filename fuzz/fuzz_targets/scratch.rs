//! A folder for the parsers that read a file themselves.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// `fuzz/run` removes it.
pub static FOLDER: LazyLock<PathBuf> =
    LazyLock::new(|| tempfile::tempdir().unwrap().keep().canonicalize().unwrap());

pub fn write(name: &str, content: impl AsRef<[u8]>) -> PathBuf {
    let path = FOLDER.join(name);
    // ext4 writes a file out at once if it was cut short.
    let _ = fs::remove_file(&path);
    fs::create_dir_all(path.parent().unwrap_or(Path::new("/"))).unwrap();
    fs::write(&path, content).unwrap();
    path
}
