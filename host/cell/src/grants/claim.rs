//! An access that was checked, with a hold on the file that it meant at that moment.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hotcell_places::resolved;
use hotcell_policy::{Access, Policy};
use hotcell_text::escaped_path;
use rustix::fs::{OFlags, fstat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::Cell;

const LONGEST_PATH: usize = 4096;

/// Where container engines listen, from the root and from `XDG_RUNTIME_DIR`.
const ENGINE_SOCKETS: [&str; 4] =
    ["docker.sock", "podman/podman.sock", "containerd/containerd.sock", "crio/crio.sock"];
const SOCKET_VARIABLES: [&str; 3] = ["SSH_AUTH_SOCK", "DOCKER_HOST", "CONTAINER_HOST"];

/// An access as somebody named it. serde takes no path that is not UTF-8.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Want {
    /// A file or folder of the host.
    Path {
        /// The absolute path, which may lead through symlinks.
        path: OsString,
        /// Whether work is to write there too.
        writable: bool,
    },
    /// A destination, as `network.allow` spells it.
    Network(String),
    /// A port of the cell, to be published on the host's loopback.
    Publish(u16),
    /// Something that the host does for the cell's git, such as `sign` or `push:agent/*`.
    Git(String),
    /// An exception to a list of rules, such as `POST /x at api.test` or `POST /x with TOKEN`.
    Http(String),
    /// A device of the host: `gpu`, or a path.
    Device(String),
}

impl Want {
    /// What was named, cut to a length that the record can hold.
    pub fn text(&self) -> String {
        match self {
            Self::Path { path, .. } => path.to_string_lossy().chars().take(LONGEST_PATH).collect(),
            Self::Network(text) | Self::Git(text) | Self::Http(text) | Self::Device(text) => {
                text.chars().take(LONGEST_PATH).collect()
            }
            Self::Publish(port) => port.to_string(),
        }
    }
}

impl From<&Access> for Want {
    fn from(access: &Access) -> Self {
        match access {
            Access::Path { path, writable } => {
                Self::Path { path: path.into(), writable: *writable }
            }
            Access::Network(place) => Self::Network(place.to_string()),
            Access::Publish(port) => Self::Publish(*port),
            Access::Device(device) => Self::Device(device.to_string()),
            Access::Git(right) => Self::Git(right.to_string()),
            Access::Http(exception) => Self::Http(exception.to_string()),
        }
    }
}

/// Who asks for an access, which decides how much a refusal may tell.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Asker {
    /// A person is told the whole cause.
    Person,
    /// An agent is not told where a symlink of the host leads, or what kind of thing is there.
    Agent,
}

/// An access that was checked. For a path it holds the file open, so that a grant gives the very
/// file that the person was asked about.
#[derive(Clone)]
pub struct Claim {
    /// The access. A path in it has no symlink.
    pub access: Access,
    held: Option<Held>,
}

#[derive(Clone)]
struct Held {
    named: PathBuf,
    identity: (u64, u64),
    /// While it is open, no other file gets that inode number.
    _handle: Arc<OwnedFd>,
}

impl Claim {
    /// A claim that holds no file, for an access that is not a path or is not to be given again.
    pub fn bare(access: Access) -> Self {
        Self { access, held: None }
    }

    /// Resolves `want`, and fails if the ceiling, the policy or the guard of `cell` forbids it.
    pub fn check(cell: &Cell, want: Want, asker: Asker) -> Result<Self> {
        let access = match want {
            Want::Path { path, writable } => {
                return Self::check_path(cell, path.as_ref(), writable, asker);
            }
            Want::Network(text) => Access::Network(text.parse()?),
            Want::Publish(port) => Access::Publish(port),
            Want::Device(text) => Access::Device(text.parse()?),
            Want::Git(text) => Access::Git(text.parse()?),
            Want::Http(text) => Access::Http(text.parse()?),
        };
        cell.policy().with_access(cell.places(), std::slice::from_ref(&access))?;
        Ok(Self::bare(access))
    }

    fn check_path(cell: &Cell, named: &Path, writable: bool, asker: Asker) -> Result<Self> {
        let bytes = named.as_os_str().as_encoded_bytes();
        ensure!(bytes.len() <= LONGEST_PATH, "a path has at most {LONGEST_PATH} bytes");
        let (name, path) = (escaped_path(named), resolved(named));
        ensure!(named.is_absolute(), "{name} is not an absolute path");
        let (places, policy) = (cell.places(), cell.policy());
        ensure!(
            !cell.works_on_a_copy() || path.starts_with(&places.workspace),
            "a cell that works on a copy has no mounts, so {name} cannot be granted\n\
             A person can copy what is needed into the workspace."
        );
        let vague = || {
            anyhow!(
                "{name} cannot be granted: it does not exist, is no plain file or folder, or \
                 leads to something private or forbidden\n`hotcell grant` tells a person which."
            )
        };
        let access = Access::Path { path: path.clone(), writable };
        let allowed = policy
            .with_access(places, std::slice::from_ref(&access))
            .and_then(|after| check_guarded(cell, &after, &path, writable));
        let plain = fs::metadata(&path).is_ok_and(|about| about.is_dir() || about.is_file());
        let as_named = policy.explain(named, places).is_ok_and(|it| it.access == "private");
        match allowed {
            // A private name is refused alike, whatever is there.
            Err(_) if asker == Asker::Agent && (path != named || !(plain || as_named)) => {
                return Err(vague());
            }
            allowed => allowed?,
        }
        let handle = open(&path).with_context(|| format!("{name} cannot be granted"));
        let handle = handle.map_err(|cause| if asker == Asker::Agent { vague() } else { cause })?;
        let (named, identity) = (named.to_owned(), identity(&handle)?);
        Ok(Self { access, held: Some(Held { named, identity, _handle: Arc::new(handle) }) })
    }

    /// The device and inode of the path.
    pub fn identity(&self) -> Option<(u64, u64)> {
        self.held.as_ref().map(|held| held.identity)
    }

    /// Whether its path still has the very file or folder that was checked.
    pub fn stands(&self) -> bool {
        let (Access::Path { path, .. }, Some(held)) = (&self.access, &self.held) else {
            return true;
        };
        identity_at(path).is_ok_and(|found| found == held.identity)
    }

    /// Whether it stands, and the name that was asked for still leads there.
    pub fn is_fresh(&self) -> bool {
        let leads_there = |held: &Held| matches!(&self.access, Access::Path { path, .. } if resolved(&held.named) == *path);
        self.stands() && self.held.as_ref().is_none_or(leads_there)
    }
}

/// What only the running cell knows: what its guard hides for another reason than a rule.
fn check_guarded(cell: &Cell, after: &Policy, path: &Path, writable: bool) -> Result<()> {
    let (name, places) = (escaped_path(path), cell.places());
    let lifts_a_rule = path.starts_with(&places.workspace)
        && !cell.policy().gives(places, &Access::Path { path: path.to_owned(), writable });
    if !lifts_a_rule && let Some(why) = cell.explain_path(path, writable) {
        bail!("{name} cannot be granted: {why}");
    }
    let is_mounted = after.mounts.iter().any(|mount| mount.host == path);
    if is_mounted && let Some(socket) = powerful_sockets().find(|at| at.starts_with(path)) {
        bail!(
            "{name} cannot be granted: it is the place of {}, the socket of a container engine \
             or an ssh agent\nAsk for the folder that is needed.",
            escaped_path(&socket)
        );
    }
    Ok(())
}

/// The guard hides the sockets that it finds bound. These may be bound later, or in another
/// network namespace, where it does not find them.
fn powerful_sockets() -> impl Iterator<Item = PathBuf> {
    let folders =
        ["/run".into(), "/var/run".into()].into_iter().chain(env::var_os("XDG_RUNTIME_DIR"));
    let engines = folders.flat_map(|top| ENGINE_SOCKETS.map(|name| Path::new(&top).join(name)));
    let named = SOCKET_VARIABLES.iter().filter_map(|name| env::var(name).ok());
    let named = named.map(|text| PathBuf::from(text.strip_prefix("unix://").unwrap_or(&text)));
    engines.chain(named).filter(|path| path.is_absolute()).map(|path| resolved(&path))
}

pub fn identity_at(path: &Path) -> Result<(u64, u64)> {
    identity(&open(path)?)
}

fn open(path: &Path) -> Result<OwnedFd> {
    let handle = hotcell_fs::open(path, OFlags::PATH)?;
    ensure!(!hotcell_fs::Stat::of(&handle)?.kind.is_symlink(), Errno::LOOP);
    Ok(handle)
}

fn identity(handle: &OwnedFd) -> Result<(u64, u64)> {
    let about = fstat(handle)?;
    Ok((about.st_dev, about.st_ino))
}
