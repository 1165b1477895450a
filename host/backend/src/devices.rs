//! The policy's devices as this machine has them now, and what their drivers read.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_policy::{DeviceNode, Policy};
use hotcell_protocol::WirePath;
use hotcell_protocol::message::DeviceFile;
use hotcell_text::escaped;
use rustix::fs::{major, minor};

/// Where libraries look a device up. Most of it is symlinks, which lead nowhere for other devices.
const INDEXES: [&str; 4] = ["/sys/dev/char", "/sys/bus/pci", "/sys/class/drm", "/sys/class/kfd"];
/// What the drivers of GPUs say of themselves. NixOS keeps their libraries in the last.
const OF_GPUS: [&str; 6] = [
    "/sys/module/nvidia",
    "/sys/module/nvidia_uvm",
    "/sys/module/nvidia_modeset",
    "/sys/module/amdgpu",
    "/sys/devices/virtual/kfd",
    "/run/opengl-driver",
];
/// NVIDIA's nodes have no entry in `/sys/dev`. Its cards are listed here, by their address.
const NVIDIA_CARDS: &str = "/sys/bus/pci/drivers/nvidia";

#[derive(Default)]
pub struct Devices {
    pub nodes: Vec<DeviceNode>,
    /// On entries that give nothing. A board that is unplugged must not keep a cell from starting.
    pub notes: Vec<String>,
}

impl Devices {
    pub fn of(policy: &Policy) -> Result<Self> {
        let mut found = Self::default();
        for device in &policy.devices {
            let (open, closed): (Vec<_>, Vec<_>) =
                device.nodes()?.into_iter().partition(DeviceNode::is_open_to_us);
            let why =
                if closed.is_empty() { "this machine has none" } else { "you cannot open it" };
            let name = escaped(&device.to_string());
            let note = || format!("The cell has no {name}, which `devices` lists: {why}.");
            found.notes.extend(open.is_empty().then(note));
            for node in open {
                if !found.nodes.contains(&node) {
                    found.nodes.push(node);
                }
            }
        }
        Ok(found)
    }

    /// The paths that the drivers' libraries read, and that a native cell has not already.
    pub fn descriptions(&self) -> Vec<PathBuf> {
        if self.nodes.is_empty() {
            return Vec::new();
        }
        let entries = self.nodes.iter().flat_map(|node| {
            let entry = format!("/sys/dev/char/{}:{}", major(node.number), minor(node.number));
            [format!("{entry}/device"), format!("{entry}/subsystem"), entry].map(PathBuf::from)
        });
        let cards = fs::read_dir(NVIDIA_CARDS).into_iter().flatten().flatten();
        let cards = cards.map(|card| card.path()).filter(|it| it.join("vendor").exists());
        let real = entries.chain(cards).flat_map(fs::canonicalize);
        INDEXES.iter().chain(&OF_GPUS).map(PathBuf::from).chain(real).collect()
    }

    pub fn has(&self, path: &str) -> bool {
        self.nodes.iter().any(|node| node.real == Path::new(path))
    }
}

pub fn file(node: &DeviceNode) -> DeviceFile {
    DeviceFile { path: WirePath::new(&node.real), number: node.number }
}
