//! Sockets that only their owner can reach, at paths of any length.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hotcell_places::make_private_folder;
use hotcell_text::escaped_path;
use rustix::process::geteuid;
use tokio::net::UnixStream;

/// What a socket address holds on every Unix.
const LONGEST_ADDRESS: usize = 103;

/// Makes `path` a folder that is ours alone, or fails.
pub fn own_folder(path: &Path) -> Result<()> {
    make_private_folder(path)?;
    let name = escaped_path(path);
    let about = fs::symlink_metadata(path).with_context(|| format!("cannot examine {name}"))?;
    ensure!(
        about.is_dir() && about.uid() == geteuid().as_raw(),
        "{name} is not a folder of your own\n\
         Remove it, or set XDG_RUNTIME_DIR and XDG_STATE_HOME to folders that are."
    );
    if about.mode() & 0o077 != 0 {
        fs::set_permissions(path, Permissions::from_mode(0o700))
            .with_context(|| format!("cannot close {name} to other users"))?;
    }
    Ok(())
}

pub fn listen(path: &Path) -> Result<UnixListener> {
    own_folder(path.parent().context("a socket needs a folder")?)?;
    let bind = || -> io::Result<_> {
        let (address, _folder) = address(path)?;
        let listener = UnixListener::bind(address)?;
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        listener.set_nonblocking(true)?;
        Ok(listener)
    };
    bind().with_context(|| format!("cannot listen at {}", escaped_path(path)))
}

pub async fn connect(path: &Path) -> io::Result<UnixStream> {
    let (address, _folder) = address(path)?;
    UnixStream::connect(address).await
}

/// A short name for `path`, and the descriptor that it depends on.
fn address(path: &Path) -> io::Result<(PathBuf, Option<File>)> {
    match path.parent().zip(path.file_name()) {
        Some((folder, name)) if path.as_os_str().len() > LONGEST_ADDRESS => {
            let folder = File::open(folder)?;
            let short = Path::new(&hotcell_fs::handle_path(&folder)).join(name);
            Ok((short, Some(folder)))
        }
        _ => Ok((path.to_owned(), None)),
    }
}
