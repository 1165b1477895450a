//! The options of `run` that make a container a cell.

use hotcell_policy::Backend;
use hotcell_protocol::message::Limits;

use super::account::Account;

/// The engine counts the hands too: PID 1, a spare holder with its child, and a few workers.
const HANDS_PIDS: u32 = 8;

/// The engine's own seccomp profile stays. The frame stream is never logged.
const WALLS: &[&str] = &[
    "--interactive",
    "--rm",
    "--pull=never",
    "--log-driver=none",
    "--init=false",
    "--no-healthcheck",
    "--network=none",
    // For the resolver and the relay. The setting is the container's own.
    "--sysctl=net.ipv4.ip_unprivileged_port_start=0",
    "--ipc=private",
    "--read-only",
    "--cap-drop=ALL",
    "--security-opt=no-new-privileges",
    "--workdir=/",
];

/// Under SELinux a container can open only what is labelled for it. The other way, `:z`, would
/// change the labels of the person's files for good.
pub const KEEP_LABELS: &str = "--security-opt=label=disable";

const PODMAN: &[&str] =
    &["--read-only-tmpfs=false", "--http-proxy=false", "--systemd=false", "--image-volume=ignore"];

pub fn walls(backend: Backend, account: &Account) -> Vec<String> {
    let mut options: Vec<String> = WALLS.iter().map(|&option| option.to_owned()).collect();
    options.push(format!("--user={}:{}", account.uid, account.gid));
    if backend == Backend::Podman {
        options.extend(PODMAN.iter().map(|&option| option.to_owned()));
        options
            .extend((!rustix::process::geteuid().is_root()).then(|| "--userns=keep-id".to_owned()));
    }
    options
}

/// `limits` has its defaults filled in.
pub fn limits(limits: &Limits) -> Vec<String> {
    let mut options = Vec::new();
    // Equal, so that there is no swap on top.
    options.extend(
        limits
            .memory
            .iter()
            .flat_map(|bytes| [format!("--memory={bytes}"), format!("--memory-swap={bytes}")]),
    );
    options.push(format!("--pids-limit={}", limits.pids + HANDS_PIDS));
    // As a quota, because `--cpus` refuses more processors than the machine has.
    options.extend(
        limits.millicpus.map(|millicpus| format!("--cpu-quota={}", u64::from(millicpus) * 100)),
    );
    options.extend(limits.tmp.iter().flat_map(|bytes| {
        let tmpfs = |path| format!("--tmpfs={path}:rw,exec,nosuid,nodev,mode=1777,size={bytes}");
        [tmpfs("/tmp"), tmpfs("/var/tmp"), format!("--shm-size={bytes}")]
    }));
    options
}
