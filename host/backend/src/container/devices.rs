//! The host's devices in a container, with the libraries that must match their kernel driver.
//!
//! Mesa and ROCm work with any kernel, and come from the image. NVIDIA's do not. Its own toolkit is
//! not used, because it mounts what the hands cannot check.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use hotcell_policy::Backend;
use hotcell_protocol::message::Reach;

use super::view::View;
use crate::devices::Devices;

/// NVIDIA's images look here by themselves.
const LIBRARIES: &str = "/usr/local/nvidia/lib64";
const PROGRAMS: &str = "/usr/local/nvidia/bin";
/// The 64-bit ones come first.
const LIBRARY_FOLDERS: [&str; 6] = [
    "/usr/lib/wsl/lib",
    "/run/opengl-driver/lib",
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/usr/lib64",
    "/usr/lib",
];
const PROGRAM_FOLDERS: [&str; 3] = ["/usr/bin", "/usr/lib/wsl/lib", "/run/current-system/sw/bin"];
const OF_THE_DRIVER: [&str; 6] = [
    "libcuda.so",
    "libcudadebugger.so",
    "libnvidia-",
    "libnvcuvid.so",
    "libnvoptix.so",
    "libdxcore.so",
];
/// Under WSL, `libcuda` loads the rest from here.
const WSL_DRIVERS: &str = "/usr/lib/wsl/drivers";

pub fn add_libraries(view: &mut View, devices: &Devices) {
    let is_wsl = devices.has("/dev/dxg");
    if !is_wsl && !devices.has("/dev/nvidiactl") {
        return;
    }
    let having = |folders: &[&str], name| {
        folders.iter().map(PathBuf::from).find(|folder| folder.join(name).exists())
    };
    let files = having(&LIBRARY_FOLDERS, "libcuda.so.1").into_iter().flat_map(fs::read_dir);
    let libraries = files.flatten().flatten().filter_map(|file| {
        let name = file.file_name().into_string().ok()?;
        let is_wanted = OF_THE_DRIVER.iter().any(|start| name.starts_with(start));
        is_wanted.then(|| (file.path(), Path::new(LIBRARIES).join(name)))
    });
    let program = having(&PROGRAM_FOLDERS, "nvidia-smi")
        .map(|folder| (folder.join("nvidia-smi"), Path::new(PROGRAMS).join("nvidia-smi")));
    let drivers = is_wsl.then(|| (WSL_DRIVERS.into(), WSL_DRIVERS.into()));
    for (host, guest) in libraries.chain(program).chain(drivers) {
        if let Ok(real) = fs::canonicalize(host) {
            view.binds.add(&real, guest, Reach::ReadOnly);
        }
    }
    for (variable, folder) in [("LD_LIBRARY_PATH", LIBRARIES), ("PATH", PROGRAMS)] {
        let list = view.env.entry(variable.into()).or_default();
        list.push(if list.is_empty() { "" } else { ":" });
        list.push(folder);
    }
}

/// The options of `run`. The container's user has none of the person's groups by itself.
pub fn options(devices: &Devices, backend: Backend) -> Vec<String> {
    let paths = devices.nodes.iter().flat_map(|it| [(&it.real, &it.real), (&it.named, &it.real)]);
    let paths: BTreeMap<_, _> =
        paths.map(|(guest, host)| (guest.to_string_lossy(), host)).collect();
    // An engine takes a colon for the end of a path.
    let paths = paths.iter().filter(|(guest, _)| !guest.contains(':'));
    let nodes = paths.map(|(guest, host)| format!("--device={}:{guest}:rw", host.display()));
    let is_rootless = backend == Backend::Podman && !rustix::process::geteuid().is_root();
    let groups = devices.nodes.iter().filter_map(|node| node.group).filter(|&group| group != 0);
    let groups: BTreeSet<_> = groups
        .map(|group| if is_rootless { "keep-groups".to_owned() } else { group.to_string() })
        .collect();
    nodes.chain(groups.into_iter().map(|group| format!("--group-add={group}"))).collect()
}
