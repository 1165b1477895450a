//! Offers a person the device that a command has missed.
//!
//! The gate tells of a failed open beneath `/dev`. A driver's library often looks elsewhere first
//! and gives up, and that shows only in the command's output.

use hotcell_policy::{Access, Device};
use hotcell_text::escaped;

use crate::Cell;

/// How CUDA, ROCm and the programs on top of them say that they found no GPU.
const NO_GPU: [&str; 14] = [
    "NVIDIA-SMI has failed",
    "nvidia-smi: command not found",
    "nvidia-smi: not found",
    "no NVIDIA driver",
    "no CUDA-capable device",
    "No CUDA GPUs are available",
    "CUDA_ERROR_NO_DEVICE",
    "CUDA driver version is insufficient",
    "libcuda.so.1: cannot open",
    "NVML Shared Library Not Found",
    "No HIP GPUs are available",
    "no ROCm-capable device",
    "ROCk module is NOT loaded",
    "/dev/dri",
];
/// Of one command. Each costs a look at the host's `/dev`.
const MOST_PATHS: usize = 16;

impl Cell {
    /// The notes for a command that has ended. One that succeeded is told only of a new request.
    pub(crate) fn explain_devices(&self, output: &[u8], failed: bool) -> Vec<String> {
        let opened = self.walls.take_missed_devices();
        let output = String::from_utf8_lossy(if failed { output } else { &[] });
        let words = output.split(|it: char| it.is_whitespace() || "'\"‘’`:,()".contains(it));
        let paths = opened.iter().map(String::as_str).chain(words);
        let paths = paths.filter(|path| path.starts_with("/dev/")).take(MOST_PATHS);
        let gpu = NO_GPU.iter().any(|sign| output.contains(sign)).then_some(Device::Gpu);
        let mut missed = Vec::new();
        for device in gpu.into_iter().chain(paths.filter_map(Device::for_path)) {
            if !missed.contains(&device) && !self.policy().has_device(&device) {
                missed.push(device);
            }
        }
        missed.into_iter().filter_map(|device| self.offer_device(device, failed)).collect()
    }

    fn offer_device(&self, device: Device, failed: bool) -> Option<String> {
        let name = device.to_string();
        let mut known = self.grants().requests().into_iter().filter_map(|it| it.subject.device);
        if self.works_on_a_copy() || !failed && known.any(|known| known == name) {
            return None;
        }
        let way = self.grants().offer(self, Access::Device(device), "list it under `devices`")?;
        let name = escaped(&name);
        Some(format!(
            "This machine has a {name}, and the cell has not. {way} Allowing it starts the cell \
             afresh, which ends its jobs."
        ))
    }
}
