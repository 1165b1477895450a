//! `devices`: the host's device files that a cell may use.

mod dangers;

use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;
use std::{fmt, fs};

use anyhow::{Context, Error, Result, anyhow, ensure};
use hotcell_text::escaped_path;
use rustix::fs::Access;

use super::document::Item;
use super::layer::{Layer, Sourced, entries, value};
use super::wording::quoted;
use super::{Backend, Policy};

/// Where the nodes of [`Device::Gpu`] lie.
const GPU_FOLDERS: [&str; 3] = ["/dev", "/dev/dri", "/dev/nvidia-caps"];
const GPU_NODES: [&str; 6] =
    ["nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", "nvidia-modeset", "kfd", "dxg"];
/// A number follows these. DRI's `card` nodes are not here, since they drive the screens.
const NUMBERED_GPU_NODES: [&str; 3] = ["nvidia", "dri/renderD", "nvidia-caps/nvidia-cap"];
/// The right to partition a GPU, which is the administrator's.
const MIG_CONFIG: &str = "nvidia-caps/nvidia-cap1";
/// What every cell has a version of its own of.
const CELLS_OWN: [&str; 14] = [
    "null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm", "mqueue", "fd",
    "stdin", "stdout", "stderr",
];
const LONGEST: usize = 255;

/// One entry of `devices`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Device {
    /// The nodes for computing and rendering of every GPU that the host has.
    Gpu,
    /// One device file beneath `/dev`, or a symlink to one.
    File(String),
}

/// A character device that the host has now, and that a cell may have.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeviceNode {
    /// The path that the policy names.
    pub named: PathBuf,
    /// The same without symlinks.
    pub real: PathBuf,
    /// The device's major and minor number.
    pub number: u64,
    /// The group that it takes to open the file, unless that is open to all.
    pub group: Option<u32>,
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text == "gpu" {
            return Ok(Self::Gpu);
        }
        ensure!(text.len() <= LONGEST, "a device's path has at most {LONGEST} bytes");
        let is_plain = |rest: &&Path| {
            rest.components().all(|part| matches!(part, Component::Normal(_)))
                && !text.contains(|it: char| it.is_control() || "*?".contains(it))
        };
        let rest = Path::new(text).strip_prefix("/dev").ok().filter(is_plain);
        let rest = rest.filter(|rest| rest.file_name().is_some()).with_context(|| {
            format!("{} is neither \"gpu\" nor the path of one file beneath /dev", quoted(text))
        })?;
        ensure!(
            !CELLS_OWN.iter().any(|own| rest.starts_with(own)),
            "a cell has its own {}, and never gets the host's",
            quoted(text)
        );
        let path: PathBuf = Path::new(text).components().collect();
        Ok(Self::File(path.to_string_lossy().into_owned()))
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Gpu => "gpu",
            Self::File(path) => path,
        })
    }
}

impl Device {
    /// What gives a cell the file at `path`, if any entry could.
    pub fn for_path(path: &str) -> Option<Self> {
        let file = path.parse().ok().filter(|_| path.starts_with('/'))?;
        Some(if Self::Gpu.includes(&file) { Self::Gpu } else { file })
    }

    /// Whether a cell that has this entry has `other` too.
    pub fn includes(&self, other: &Self) -> bool {
        self == other || matches!((self, other), (Self::Gpu, Self::File(path)) if is_of_gpu(path))
    }

    /// The nodes that the host has for this entry. It fails for one that no cell may have.
    pub fn nodes(&self) -> Result<Vec<DeviceNode>> {
        let mut paths: Vec<PathBuf> = match self {
            Self::File(path) => vec![path.into()],
            Self::Gpu => (GPU_FOLDERS.iter().flat_map(fs::read_dir).flatten().flatten())
                .map(|entry| entry.path())
                .filter(|path| path.to_str().is_some_and(is_of_gpu))
                .collect(),
        };
        paths.sort();
        let examine = |path: &PathBuf| {
            let node = DeviceNode::at(path);
            node.with_context(|| format!("no cell may have {}", escaped_path(path))).transpose()
        };
        paths.iter().filter_map(examine).collect()
    }

    /// Refuses to grant what the host lacks, or what its user cannot open either.
    pub(super) fn check_usable(&self) -> Result<()> {
        let nodes = self.nodes()?;
        ensure!(!nodes.is_empty(), "this machine has no {self}");
        ensure!(
            nodes.iter().any(DeviceNode::is_open_to_us),
            "you cannot open {} yourself\nJoin the group that it belongs to, and log in again.",
            escaped_path(&nodes[0].named)
        );
        Ok(())
    }
}

impl DeviceNode {
    fn at(named: &Path) -> Result<Option<Self>> {
        let Ok(real) = fs::canonicalize(named) else { return Ok(None) };
        let about = fs::metadata(&real)?;
        dangers::check(&about)?;
        ensure!(
            real.to_str().is_some_and(|real| real.parse::<Device>().is_ok()),
            "it leads to {}",
            escaped_path(&real)
        );
        let group = Some(about.gid()).filter(|_| about.mode() & 0o006 != 0o006);
        Ok(Some(Self { named: named.to_owned(), real, number: about.rdev(), group }))
    }

    /// Whether this process may open it. A cell gets no more than its user has.
    pub fn is_open_to_us(&self) -> bool {
        rustix::fs::access(&self.real, Access::READ_OK).is_ok()
    }
}

impl Policy {
    /// Whether some entry of `devices` includes this one.
    pub fn has_device(&self, device: &Device) -> bool {
        self.devices.iter().any(|given| given.includes(device))
    }
}

fn is_of_gpu(path: &str) -> bool {
    path.strip_prefix("/dev/").is_some_and(|name| {
        let is_numbered =
            |start| name.strip_prefix(start).is_some_and(|it| it.parse::<u32>().is_ok());
        GPU_NODES.contains(&name)
            || name != MIG_CONFIG && NUMBERED_GPU_NODES.into_iter().any(is_numbered)
    })
}

pub fn read(item: &Item) -> Result<Sourced<Device>> {
    Ok(item.sourced(item.blame(item.word()?.parse())?))
}

/// The devices of the merged layers, once it is clear that a cell can have them.
pub fn in_force(merged: &Layer) -> Result<Vec<Device>> {
    let check = |Sourced { value: device, origin }: &Sourced<Device>| {
        ensure!(
            value(&merged.choices.backend) != Some(Backend::Remote),
            "{origin}: a remote cell cannot have `devices`\nRun hotcell on the machine that has them."
        );
        device.nodes().map_err(|error| anyhow!("{origin}: {error:#}"))?;
        Ok(device.clone())
    };
    entries(&merged.devices).iter().map(check).collect()
}
