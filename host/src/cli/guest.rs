//! `hotcell guest export`

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hotcell_backend::hands;
use hotcell_text::escaped_path;

#[derive(clap::Subcommand)]
pub enum Args {
    /// Write the static hands to a file, or into a folder
    Export { path: PathBuf },
}

pub fn run(Args::Export { path }: Args) -> Result<u8> {
    let path = if path.is_dir() { path.join("hotcell-hands") } else { path };
    let write = || -> std::io::Result<()> {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        let mut staged = tempfile::NamedTempFile::new_in(folder.unwrap_or(Path::new(".")))?;
        staged.write_all(hands::BINARY)?;
        staged.as_file().set_permissions(Permissions::from_mode(0o755))?;
        Ok(staged.persist(&path).map(drop)?)
    };
    anyhow::ensure!(
        !path.exists() || path.is_file(),
        "{} is not a regular file",
        escaped_path(&path)
    );
    write().with_context(|| format!("cannot write {}", escaped_path(&path))).map(|()| 0)
}
