//! A settings file on disk. In a workspace it came with a clone, so no symlink is followed to it
//! and only a regular file is opened.

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};

use hotcell_places::{Places, resolved};
use hotcell_text::{decode, escaped_path, random};
use rustix::fs::{AtFlags, FileType, Gid, Mode, OFlags, Stat, Uid};
use rustix::io::Errno;
use serde_json::Value;

use super::edit::Draft;
use super::syntax::{self, Syntax};

/// Claude Code keeps its history in the file that lists its servers.
const LARGEST: u64 = 16 << 20;
const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

#[derive(Clone)]
pub struct SettingsFile {
    /// The folder from which on no symlink is followed.
    base: PathBuf,
    pub path: PathBuf,
    pub in_workspace: bool,
    syntax: Option<&'static dyn Syntax>,
}

impl SettingsFile {
    /// `name` is as the catalogue has it.
    pub fn named(name: &str, places: &Places) -> Self {
        let folder = |variable: &str, usual: &str| {
            let given = env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
            given.unwrap_or_else(|| places.home.join(usual))
        };
        let users = match name.split_once('/') {
            Some(("~", rest)) => Some(places.home.join(rest)),
            Some(("$XDG_CONFIG_HOME", rest)) => {
                Some(folder("XDG_CONFIG_HOME", ".config").join(rest))
            }
            Some(("$CODEX_HOME", rest)) => Some(folder("CODEX_HOME", ".codex").join(rest)),
            _ => None,
        };
        let in_workspace = users.is_none();
        let mut path = users.unwrap_or_else(|| places.workspace.join(name));
        // opencode lays this one over the other.
        if path.ends_with("opencode.json")
            && path.with_extension("jsonc").symlink_metadata().is_ok()
        {
            path.set_extension("jsonc");
        }
        Self::at(path, in_workspace, places)
    }

    pub fn at(path: PathBuf, in_workspace: bool, places: &Places) -> Self {
        let syntax = syntax::of(&path);
        if in_workspace {
            return Self { base: places.workspace.clone(), path, in_workspace, syntax };
        }
        // The user's own settings are often links into a repository of dotfiles.
        let path = resolved(&path);
        let base = path.ancestors().skip(1).find(|above| above.is_dir());
        Self { base: base.unwrap_or(Path::new("/")).to_owned(), path, in_workspace, syntax }
    }

    fn relative(&self) -> &Path {
        self.path.strip_prefix(&self.base).unwrap_or(&self.path)
    }

    pub fn shown(&self) -> String {
        escaped_path(if self.in_workspace { self.relative() } else { &self.path })
    }

    /// None if it is missing.
    pub fn read(&self) -> Result<Option<String>> {
        let read = || {
            let Some(folder) = self.folder(false)? else { return Ok(None) };
            let Some(about) = stat(&folder, self.name())? else { return Ok(None) };
            let is_file = |about: &Stat| FileType::from_raw_mode(about.st_mode).is_file();
            ensure!(is_file(&about), "it is not a regular file");
            let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let file = rustix::fs::openat(&folder, self.name(), flags, Mode::empty())?;
            ensure!(is_file(&rustix::fs::fstat(&file)?), "it is not a regular file");
            let mut bytes = Vec::new();
            File::from(file).take(LARGEST + 1).read_to_end(&mut bytes)?;
            ensure!(bytes.len() as u64 <= LARGEST, "it is larger than 16 MiB");
            decode(&bytes)?;
            // The mark and the line ends stay, so that the file can be written back as it was saved.
            String::from_utf8(bytes)
                .ok()
                .map(Some)
                .context("it is not UTF-8, which is what editors expect\nSave the file as UTF-8.")
        };
        read().with_context(|| format!("cannot read {}", self.shown()))
    }

    /// None for a file that is only ever written whole.
    pub fn draft(&self, saved: Option<&str>) -> Result<Option<Draft>> {
        let text = syntax::as_edited(saved.unwrap_or_default());
        let draft = self.syntax.map(|syntax| Draft::new(syntax, text)).transpose();
        draft.with_context(|| format!("cannot parse {}", self.shown()))
    }

    /// Its settings, or else its text. Null if it is missing.
    pub fn value(&self) -> Result<Value> {
        let Some(saved) = self.read()? else { return Ok(Value::Null) };
        let draft = self.draft(Some(&saved))?;
        Ok(draft.map_or_else(|| syntax::as_edited(&saved).into(), |draft| draft.value))
    }

    /// How many of the folders above it do not exist.
    pub fn missing_folders(&self) -> usize {
        self.path.ancestors().skip(1).take_while(|above| !above.exists()).count()
    }

    /// Replaces it in one step, with the mode and owner that it had.
    pub fn write(&self, text: &str) -> Result<()> {
        let write = || {
            let folder = self.folder(true)?.context("its folder was removed")?;
            let old = stat(&folder, self.name())?;
            self.stage_and_rename(&folder, |staged| {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mode = Mode::from_raw_mode(if old.is_some() { 0o600 } else { 0o666 });
                let mut file = File::from(rustix::fs::openat(&folder, staged, flags, mode)?);
                file.write_all(text.as_bytes())?;
                if let Some(old) = old {
                    let (owner, group) = (Uid::from_raw(old.st_uid), Gid::from_raw(old.st_gid));
                    // Only root can give a file away.
                    let _ = rustix::fs::fchown(&file, Some(owner), Some(group));
                    rustix::fs::fchmod(&file, Mode::from_raw_mode(old.st_mode))?;
                }
                Ok(file.sync_all()?)
            })
        };
        write().with_context(|| format!("cannot write {}", self.shown()))
    }

    pub fn remove(&self) -> Result<()> {
        let remove = || -> Result<()> {
            let Some(folder) = self.folder(false)? else { return Ok(()) };
            Ok(rustix::fs::unlinkat(folder, self.name(), AtFlags::empty())?)
        };
        remove().with_context(|| format!("cannot remove {}", self.shown()))
    }

    /// Removes up to `count` of the folders above it, as far as they are empty.
    pub fn remove_folders(&self, count: usize) {
        let base = if self.in_workspace { &self.base } else { Path::new("/") };
        for path in self.path.ancestors().skip(1).take(count).take_while(|path| *path != base) {
            let empty = Self { base: base.to_owned(), path: path.to_owned(), ..*self };
            if let Ok(Some(above)) = empty.folder(false) {
                let _ = rustix::fs::unlinkat(above, empty.name(), AtFlags::REMOVEDIR);
            }
        }
    }

    fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }

    /// Opens its folder, and makes the missing ones if it is to.
    fn folder(&self, makes: bool) -> Result<Option<OwnedFd>> {
        let mut folder = rustix::fs::open(&self.base, FOLDER, Mode::empty())?;
        for name in self.relative().parent().into_iter().flatten() {
            if stat(&folder, name)?.is_none() {
                if !makes {
                    return Ok(None);
                }
                rustix::fs::mkdirat(&folder, name, Mode::from_raw_mode(0o777))?;
            }
            folder = rustix::fs::openat(&folder, name, FOLDER | OFlags::NOFOLLOW, Mode::empty())?;
        }
        Ok(Some(folder))
    }

    /// Makes the file under a name that work cannot touch, and then gives it its own.
    fn stage_and_rename(
        &self,
        folder: &OwnedFd,
        make: impl FnOnce(&str) -> Result<()>,
    ) -> Result<()> {
        let staged = format!(".hotcell-{}.sample", random::hex::<6>()?);
        make(&staged)
            .and_then(|()| Ok(rustix::fs::renameat(folder, &staged, folder, self.name())?))
            .inspect_err(|_| _ = rustix::fs::unlinkat(folder, &staged, AtFlags::empty()))
    }
}

/// None if nothing has that name.
fn stat(folder: &OwnedFd, name: &OsStr) -> Result<Option<Stat>> {
    match rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) {
        Ok(about) if FileType::from_raw_mode(about.st_mode).is_symlink() => {
            bail!("{} is a symlink", escaped_path(name.as_ref()))
        }
        Ok(about) => Ok(Some(about)),
        Err(Errno::NOENT) => Ok(None),
        Err(error) => Err(anyhow!(error)),
    }
}
