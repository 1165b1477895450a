//! Holds what was not stopped before it was written, until a person restores or drops it.
//!
//! An entry is a folder named by its id, with `entry.json` and the thing itself as `item`. The
//! description is written first and removed last, so an item is never without one.

mod restore;
pub(super) mod tree;

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{fs, io};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hotcell_fs::Stat;
use hotcell_places::{Places, make_private_folder, write_private_file};
use hotcell_text::{escaped, escaped_path};
use rustix::fs::OFlags;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use self::tree::Spot;

const VERSION: u32 = 1;
const DESCRIPTION: &str = "entry.json";
const ITEM: &str = "item";
/// A sparse file costs work nothing, and its copy could fill the disk.
const LARGEST_COPY: u64 = 256 << 20;

#[derive(Serialize, Deserialize)]
struct Description {
    version: u32,
    /// Absolute, as bytes.
    path: Vec<u8>,
    reason: String,
    /// Seconds since 1970.
    time: u64,
    replaced: bool,
}

/// One file, folder or symlink in the quarantine.
pub struct Entry {
    /// The id by which `hotcell quarantine` names the entry.
    pub id: String,
    /// The absolute path from which the item was taken.
    pub path: PathBuf,
    /// The path of the item in hotcell's state folder.
    pub item: PathBuf,
    /// Why the item was taken, in words that complete "because …".
    pub reason: String,
    /// When the item was taken, in seconds since 1970.
    pub time: u64,
    /// Whether a harmless version was left in its place.
    pub replaced: bool,
}

/// One workspace's quarantine.
pub struct Quarantine {
    folder: PathBuf,
}

impl Quarantine {
    /// The quarantine of the workspace in `places`. Its folder is made with the first entry.
    pub fn of(places: &Places) -> Self {
        Self { folder: places.workspace_state().join("quarantine") }
    }

    /// Moves `path` here, and returns its id unless it was gone already.
    pub(super) fn take(&self, path: &Path, reason: &str) -> Result<Option<String>> {
        let id = new_id()?;
        let entry = self.describe(&id, path, reason);
        if let Ok(entry) = &entry {
            let item = Spot::new(entry, ITEM);
            if tree::at(path, |spot| spot.rename(item)).is_ok() {
                unshare_hard_links(entry);
                return Ok(Some(id));
            }
        }
        // A new name makes it harmless at once, whether or not the copy then succeeds.
        let aside = staging_name(&id);
        let moved = tree::at(path, |spot| spot.rename(Spot { name: aside.as_ref(), ..spot }));
        let name = escaped_path(path);
        if let Err(error) = moved {
            let _ = fs::remove_dir_all(self.folder.join(&id));
            if is_gone(&error) {
                return Ok(None);
            }
            bail!(
                "cannot move {name} to the quarantine: {error}\n\
                 The host may obey it. Look at it before you run git or an editor there."
            );
        }
        let aside = path.with_file_name(aside);
        let copied = entry.and_then(|entry| {
            let item = Spot::new(&entry, ITEM);
            Ok(tree::at(&aside, |spot| spot.copy(item, &mut { LARGEST_COPY }))?)
        });
        if let Err(error) = copied {
            let _ = fs::remove_dir_all(self.folder.join(&id));
            if !hotcell_fs::exists(&aside) {
                return Ok(None);
            }
            bail!(
                "cannot move {name} to the quarantine: {error:#}\n\
                 It was renamed to {}, where nothing obeys it.",
                escaped_path(&aside)
            );
        }
        match tree::at(&aside, |spot| spot.remove()) {
            Err(error) if !is_gone(&error) => {
                Err(error).with_context(|| format!("cannot remove {}", escaped_path(&aside)))
            }
            _ => Ok(Some(id)),
        }
    }

    fn describe(&self, id: &str, path: &Path, reason: &str) -> Result<OwnedFd> {
        let folder = self.folder.join(id);
        make_private_folder(&self.folder)?;
        fs::create_dir(&folder)
            .with_context(|| format!("cannot make {}", escaped_path(&folder)))?;
        let description = Description {
            version: VERSION,
            path: path.as_os_str().as_bytes().to_vec(),
            reason: reason.to_owned(),
            time: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(),
            replaced: false,
        };
        write_private_file(&folder.join(DESCRIPTION), &serde_json::to_vec(&description)?)?;
        open_folder(&folder)
    }

    /// Every entry, oldest first, and an error for each that cannot be read.
    pub fn entries(&self) -> Result<(Vec<Entry>, Vec<anyhow::Error>)> {
        let listing = match fs::read_dir(&self.folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Default::default()),
            other => {
                other.with_context(|| format!("cannot list {}", escaped_path(&self.folder)))?
            }
        };
        let (mut entries, mut errors) = (Vec::new(), Vec::new());
        for folder in listing {
            let folder = folder?;
            if folder.path().join(ITEM).symlink_metadata().is_ok() {
                match self.entry(&folder.file_name().to_string_lossy()) {
                    Ok(entry) => entries.push(entry),
                    Err(error) => errors.push(error),
                }
            }
        }
        entries.sort_by(|a, b| (a.time, &a.path).cmp(&(b.time, &b.path)));
        Ok((entries, errors))
    }

    /// The entry with this `id`, which may come from a command line.
    pub fn entry(&self, id: &str) -> Result<Entry> {
        let folder = self.folder.join(id);
        let item = folder.join(ITEM);
        ensure!(
            id.bytes().all(|byte| byte.is_ascii_hexdigit()) && item.symlink_metadata().is_ok(),
            "this workspace's quarantine has no entry {}\n`hotcell quarantine` lists them.",
            escaped(id)
        );
        let damaged = || format!("cannot read the quarantine entry in {}", escaped_path(&folder));
        let json = fs::read(folder.join(DESCRIPTION)).with_context(damaged)?;
        let value: serde_json::Value = serde_json::from_slice(&json).with_context(damaged)?;
        if value["version"] != VERSION {
            return Err(anyhow!("another version of hotcell wrote it").context(damaged()));
        }
        let Description { path, reason, time, replaced, .. } =
            serde_json::from_value(value).with_context(damaged)?;
        Ok(Entry {
            id: id.to_owned(),
            path: OsStr::from_bytes(&path).into(),
            item,
            reason,
            time,
            replaced,
        })
    }

    /// Deletes an entry for good.
    pub fn discard(&self, entry: &Entry) -> Result<()> {
        let folder = self.folder.join(&entry.id);
        let removed = Spot::new(&open_folder(&folder)?, ITEM).remove();
        // What is too deep for the first way is not for the second.
        fs::remove_dir_all(&folder)
            .map_err(|error| removed.err().unwrap_or(error))
            .with_context(|| format!("cannot remove {}", escaped_path(&folder)))
    }
}

/// Through another name of the item, work could change it after the person has reviewed it.
fn unshare_hard_links(entry: &OwnedFd) {
    let (item, copy) = (Spot::new(entry, ITEM), Spot::new(entry, "copy"));
    if Stat::at(entry, item.name).is_ok_and(|stat| stat.has_other_names())
        && item.copy(copy, &mut { LARGEST_COPY }).and_then(|()| copy.rename_over(item)).is_err()
    {
        let _ = copy.remove();
    }
}

fn open_folder(folder: &Path) -> Result<OwnedFd> {
    let opened =
        hotcell_fs::open(&hotcell_places::resolved(folder), OFlags::PATH | OFlags::DIRECTORY);
    opened.with_context(|| format!("cannot open {}", escaped_path(folder)))
}

pub(crate) fn new_id() -> Result<String> {
    Ok(hotcell_text::random::hex::<5>()?)
}

/// The name that something has in the workspace on its way in or out. It ends like a sample hook,
/// so that git does not run it. Work can do nothing with such a name.
pub(crate) fn staging_name(id: &str) -> String {
    format!(".hotcell-{id}.sample")
}

pub(super) fn is_staging_name(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b".hotcell-") && name.as_bytes().ends_with(b".sample")
}

fn is_gone(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP))
}
