//! The locks on a login, in the forms and the order that the agents' own programs use.
//!
//! | | Around a renewal | Around the writing of the file |
//! |---|---|---|
//! | Claude Code | The folders `.oauth_refresh.lock` and `../.claude.lock` | The folder `.storage-write.lock` |
//! | Codex | None | `flock` on `auth.lock` and `auth.json.lock` |
//!
//! Cells also take `flock` on the folder of the file, which keeps their renewals apart for both.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use hotcell_policy::{Login, LoginKind};
use hotcell_text::escaped_path;
use tokio::time::sleep;

use super::POLL;

/// A folder that serves as a lock is abandoned once its holder has not touched it for this long.
const STALE: Duration = Duration::from_secs(60);
const TOUCH: Duration = Duration::from_secs(2);
const WAIT_TO_RENEW: Duration = Duration::from_secs(70);
const WAIT_TO_WRITE: Duration = Duration::from_secs(5);

/// Locks that are held until this is dropped.
#[derive(Default)]
pub struct Locks {
    files: Vec<File>,
    folders: Vec<PathBuf>,
}

impl Locks {
    pub async fn for_renewal(login: &Login) -> Result<Self> {
        let (mut locks, end) = (Self::default(), Instant::now() + WAIT_TO_RENEW);
        let file = login.file_now()?;
        let around = file.parent().unwrap_or(&login.folder);
        locks.take_file(around, File::open(around), end).await?;
        if login.kind == LoginKind::Claude {
            locks.take_folder(login.folder.join(".oauth_refresh.lock"), end).await?;
            locks.take_folder(with_lock_ending(&login.folder), end).await?;
        }
        Ok(locks)
    }

    /// Goes without a lock that cannot be had: to lose the new tokens would be worse.
    pub async fn for_writing(login: &Login) -> Self {
        let (mut locks, end) = (Self::default(), Instant::now() + WAIT_TO_WRITE);
        match login.kind {
            LoginKind::Claude => {
                let _ = locks.take_folder(login.folder.join(".storage-write.lock"), end).await;
            }
            LoginKind::Codex => {
                for path in [login.folder.join("auth.lock"), with_lock_ending(&login.file)] {
                    let mut options = File::options();
                    let file = options.write(true).create(true).mode(0o600).open(&path);
                    let _ = locks.take_file(&path, file, end).await;
                }
            }
        }
        locks
    }

    /// Runs `work`, and meanwhile shows that the holder of the folders is alive.
    pub async fn while_held<T>(&self, work: impl Future<Output = T>) -> T {
        let touching = async {
            loop {
                for folder in &self.folders {
                    let _ = File::open(folder).and_then(|it| it.set_modified(SystemTime::now()));
                }
                sleep(TOUCH).await;
            }
        };
        tokio::select! {
            done = work => done,
            never = touching => never,
        }
    }

    async fn take_file(&mut self, path: &Path, file: io::Result<File>, end: Instant) -> Result<()> {
        let file = file.with_context(|| format!("cannot lock {}", escaped_path(path)))?;
        // A file system that has no such locks gives another error, and then nobody has them.
        while let Err(TryLockError::WouldBlock) = file.try_lock() {
            wait(path, end).await?;
        }
        self.files.push(file);
        Ok(())
    }

    async fn take_folder(&mut self, path: PathBuf, end: Instant) -> Result<()> {
        loop {
            match fs::create_dir(&path).map_err(|error| (error.kind(), error)) {
                Ok(()) => break,
                Err((ErrorKind::AlreadyExists, _)) => {
                    let touched = fs::metadata(&path).and_then(|about| about.modified());
                    let is_stale = touched.is_ok_and(|at| at.elapsed().is_ok_and(|it| it > STALE));
                    if !is_stale || fs::remove_dir(&path).is_err() {
                        self.while_held(wait(&path, end)).await?;
                    }
                }
                // The agent's own program cannot make it either.
                Err((ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem, _)) => {
                    return Ok(());
                }
                Err((_, error)) => {
                    return Err(error).context(format!("cannot make {}", escaped_path(&path)));
                }
            }
        }
        self.folders.push(path);
        Ok(())
    }
}

impl Drop for Locks {
    fn drop(&mut self) {
        self.folders.iter().rev().for_each(|folder| drop(fs::remove_dir(folder)));
    }
}

async fn wait(lock: &Path, end: Instant) -> Result<()> {
    ensure!(Instant::now() < end, "another program keeps the lock {}", escaped_path(lock));
    sleep(POLL).await;
    Ok(())
}

fn with_lock_ending(path: &Path) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(".lock");
    name.into()
}
