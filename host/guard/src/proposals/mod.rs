//! The changes to protected files that wait for a person's answer.
//!
//! A workspace has at most one for each path, whichever cell made it, and it outlasts that cell.
//! Each is a description, named after its path, beside the files `ID.before` and `ID.after`. The
//! description is written last and removed first. Running cells watch the folder, so an answer
//! needs no cell.

mod answer;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use hotcell_places::{Places, write_private_file};
use hotcell_text::{escaped, escaped_path, hex};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use crate::version::{Form, Version};

const VERSION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Description {
    version: u32,
    id: String,
    /// Absolute, as bytes.
    path: Vec<u8>,
    reason: String,
    time: u64,
    before: Option<Form>,
    after: Option<Form>,
    /// The digest of what the host had, which differs from `before` if that was a cleaned copy.
    host: Option<String>,
    by_key: bool,
}

/// One change that waits. Each new version of it gets a new id, so an answer holds only for what
/// the person was shown.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Proposal(Description, String);

/// What a proposal does to its path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// The host has nothing there.
    Add,
    /// The host has another version.
    Change,
    /// The host's version is to go.
    Remove,
}

/// The two sides of a proposal. Neither holds a credential of the person's that cells do not see.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Versions {
    /// What the cell saw of the host's version.
    pub before: Option<Version>,
    /// The cell's own version.
    pub after: Option<Version>,
}

/// A change that is to be proposed.
pub struct NewProposal<'a> {
    /// The absolute path on the host.
    pub path: &'a Path,
    /// Why the path is protected, in words that complete "it is …".
    pub reason: String,
    /// What the host really has.
    pub host: Option<&'a Version>,
    /// What the cell saw, and what it wants.
    pub versions: Versions,
    /// Whether the file is git's configuration, whose changes fit any later version.
    pub by_key: bool,
}

impl Proposal {
    /// The id by which a person answers it. It starts with `p`.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// The absolute path on the host.
    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0.path))
    }

    /// Why the path is protected, in words that complete "it is …". It is safe to print.
    pub fn reason(&self) -> &str {
        &self.0.reason
    }

    /// When it was made, in seconds since 1970.
    pub fn time(&self) -> u64 {
        self.0.time
    }

    /// What it does to its path.
    pub fn change(&self) -> Change {
        match (self.0.before, self.0.after) {
            (_, None) => Change::Remove,
            (None, _) => Change::Add,
            _ => Change::Change,
        }
    }

    /// Whether it is a change to git's configuration, which fits any later version of the file.
    pub(crate) fn is_by_key(&self) -> bool {
        self.0.by_key
    }

    /// Whether the host's file is as it was when this was proposed.
    pub(crate) fn is_as_before(&self) -> bool {
        Version::at(self.path()).is_ok_and(|host| host.map(|host| host.digest()) == self.0.host)
    }

    /// The name of its description.
    pub(crate) fn file_name(&self) -> &OsStr {
        self.1.as_ref()
    }

    /// Whether the host's file has changed since. Such a proposal can be read and denied, and
    /// cells see the host's version.
    pub fn is_stale(&self) -> bool {
        let fits_any = self.0.by_key && matches!(Version::at(self.path()), Ok(Some(_)));
        !fits_any && !self.is_as_before()
    }
}

/// One workspace's proposals.
pub struct Proposals {
    folder: PathBuf,
}

impl Proposals {
    /// Those of the workspace in `places`.
    pub fn of(places: &Places) -> Self {
        Self { folder: hotcell_places::resolved(&places.workspace_state()).join("proposals") }
    }

    /// The folder that changes whenever they do. It may not exist yet.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Every proposal, oldest first, and an error for each that cannot be read.
    pub fn all(&self) -> Result<(Vec<Proposal>, Vec<anyhow::Error>)> {
        let listing = match fs::read_dir(&self.folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Default::default()),
            other => {
                other.with_context(|| format!("cannot list {}", escaped_path(&self.folder)))?
            }
        };
        let (mut all, mut errors) = (Vec::new(), Vec::new());
        for entry in listing {
            match Self::read(&entry?.path()) {
                Ok(proposal) => all.extend(proposal),
                Err(error) => errors.push(error),
            }
        }
        all.sort_by(|a, b| (a.time(), a.path()).cmp(&(b.time(), b.path())));
        Ok((all, errors))
    }

    /// The proposal with this `id`, which may come from a command line.
    pub fn get(&self, id: &str) -> Result<Proposal> {
        self.all()?.0.into_iter().find(|proposal| proposal.id() == id).with_context(|| {
            format!(
                "this workspace has no proposal {}\n\
                 It was answered, or a newer version took its place. `hotcell requests` lists them.",
                escaped(id)
            )
        })
    }

    /// The proposal that waits for `path`.
    pub fn at(&self, path: &Path) -> Option<Proposal> {
        Self::read(&self.file_for(path)).ok().flatten()
    }

    /// Reads both sides of `proposal`.
    pub fn versions(&self, proposal: &Proposal) -> Result<Versions> {
        let read = |form: Option<Form>, side| {
            let file = self.side(proposal, side);
            let version = form.map(|form| fs::read(&file).map(|bytes| Version { form, bytes }));
            version.transpose().with_context(|| format!("cannot read {}", escaped_path(&file)))
        };
        Ok(Versions {
            before: read(proposal.0.before, "before")?,
            after: read(proposal.0.after, "after")?,
        })
    }

    /// Stores `new` in the place of any earlier proposal for its path.
    pub fn save(&self, new: NewProposal<'_>) -> Result<Proposal> {
        let Versions { before, after } = &new.versions;
        let proposal = Proposal(
            Description {
                version: VERSION,
                id: format!("p{}", hotcell_text::random::hex::<5>()?),
                path: new.path.as_os_str().as_bytes().to_vec(),
                reason: new.reason,
                time: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(),
                before: before.as_ref().map(|it| it.form),
                after: after.as_ref().map(|it| it.form),
                host: new.host.map(Version::digest),
                by_key: new.by_key,
            },
            name_for(new.path),
        );
        for (version, side) in [(before, "before"), (after, "after")] {
            if let Some(version) = version {
                write_private_file(&self.side(&proposal, side), &version.bytes)?;
            }
        }
        let earlier = self.at(new.path);
        write_private_file(&self.file_for(new.path), &serde_json::to_vec(&proposal.0)?)?;
        earlier.iter().for_each(|earlier| self.remove_sides(earlier));
        Ok(proposal)
    }

    /// Forgets `proposal`, unless a newer one has taken its place.
    pub(crate) fn discard(&self, proposal: &Proposal) -> Result<()> {
        if self.at(proposal.path()).is_some_and(|now| now.id() == proposal.id()) {
            let file = self.file_for(proposal.path());
            // A live cell that sees an approval land discards the proposal too.
            let removed = fs::remove_file(&file);
            (removed.or_else(|it| if hotcell_fs::is_absence(&it) { Ok(()) } else { Err(it) }))
                .with_context(|| format!("cannot remove {}", escaped_path(&file)))?;
        }
        self.remove_sides(proposal);
        Ok(())
    }

    /// `None` if `file` is gone, or is no description.
    pub(crate) fn read(file: &Path) -> Result<Option<Proposal>> {
        if file.extension().is_none_or(|end| end != "json") {
            return Ok(None);
        }
        let damaged = || format!("cannot read the proposal in {}", escaped_path(file));
        let json = match fs::read(file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other.with_context(damaged)?,
        };
        let read = || {
            let value: serde_json::Value = serde_json::from_slice(&json)?;
            ensure!(value["version"] == VERSION, "another version of hotcell wrote it");
            let description: Description = serde_json::from_value(value)?;
            let name = name_for(OsStr::from_bytes(&description.path).as_ref());
            Ok(Some(Proposal(description, name)))
        };
        read().with_context(damaged)
    }

    pub(crate) fn file_for(&self, path: &Path) -> PathBuf {
        self.folder.join(name_for(path))
    }

    fn side(&self, proposal: &Proposal, side: &str) -> PathBuf {
        self.folder.join(format!("{}.{side}", proposal.id()))
    }

    fn remove_sides(&self, proposal: &Proposal) {
        for side in ["before", "after"] {
            let _ = fs::remove_file(self.side(proposal, side));
        }
    }
}

fn name_for(path: &Path) -> String {
    hex(&Sha256::digest(path.as_os_str().as_bytes())) + ".json"
}
