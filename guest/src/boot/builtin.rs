//! Makes the mounts that every native cell has: `/proc`, `/dev` and the temporary folders.

use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result};
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Cover, FaultKind, HANDS_PROGRAM, PUBLISHED, Shield, Shields};
use rustix::fs::{AtFlags, Mode, OFlags, chmodat, mkdirat, openat};
use rustix::mount::MountAttrFlags;
use rustix::process::geteuid;

use super::root::{Region, Root};
use super::tree::{self, Access};
use crate::fault::OrFault;

const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];

const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

/// What `/proc` shows of the host to uid 0 by mode alone, with no capability.
const ROOT_ONLY: [&str; 8] = [
    "kpagecgroup",
    "kpagecount",
    "kpageflags",
    "pagetypeinfo",
    "slabinfo",
    "timer_list",
    "vmallocinfo",
    "tty/driver",
];

/// Returns a writable `/proc` for PID 1.
pub fn mount_all(root: &mut Root, tmp_bytes: u64) -> Result<OwnedFd> {
    let proc = mount_proc(root).context("cannot mount a fresh /proc").or_fault(FaultKind::Proc)?;
    mount_devices(root).context("cannot make /dev")?;
    mount_temporary(root, tmp_bytes).context("cannot make /tmp")?;
    root.attach(PUBLISHED.as_ref(), root.stage.published()?, Region::ReadOnly)?;
    mount_own_program(root).context("cannot give the cell the hands' program")?;
    Ok(proc)
}

fn mount_own_program(root: &mut Root) -> Result<()> {
    let own = Path::new("/proc/self/exe");
    // Hands that run from memory, or whose file is gone, have nothing to bind.
    let program = match tree::of_host(&own.read_link()?, Access::ReadOnly) {
        Ok(program) => program,
        Err(_) => root.stage.stand_in(&std::fs::read(own)?, true)?,
    };
    root.attach(HANDS_PROGRAM.as_ref(), program, Region::ReadOnly)
}

pub fn kernel_secrets() -> Shields {
    let root_only = if geteuid().is_root() { &ROOT_ONLY[..] } else { &[] };
    let hide =
        |name| Shield { path: WirePath::new(Path::new("/proc").join(name)), cover: Cover::Hide };
    Shields { raise: ["keys"].iter().chain(root_only).map(hide).collect(), ..Shields::default() }
}

fn mount_proc(root: &mut Root) -> Result<OwnedFd> {
    let proc = tree::fresh(
        "proc",
        &[],
        MountAttrFlags::MOUNT_ATTR_NODEV | MountAttrFlags::MOUNT_ATTR_NOEXEC,
    )?;
    root.stage.keep(&proc, true)?;
    // Work has no capability, and a test server may want port 80. The setting is the cell's own.
    let flags = OFlags::WRONLY | OFlags::CLOEXEC;
    let _ = openat(&proc, "sys/net/ipv4/ip_unprivileged_port_start", flags, Mode::empty())
        .and_then(|setting| rustix::io::write(setting, b"0"));
    // uid 0 owns the kernel's knobs there, and could even change their modes for the host.
    let (access, region) = if geteuid().is_root() {
        (Access::ReadOnly, Region::ReadOnly)
    } else {
        (Access::ReadWrite, Region::Shared)
    };
    root.attach("/proc".as_ref(), tree::copy(&proc, "", access)?, region)?;
    Ok(proc)
}

fn mount_devices(root: &mut Root) -> Result<()> {
    for name in DEVICES {
        let path = Path::new("/dev").join(name);
        root.attach(&path, tree::of_host(&path, Access::Device)?, Region::ReadOnly)?;
    }
    // A set of terminals of its own, so the host's are not there to type into.
    let terminals = tree::fresh(
        "devpts",
        &[("ptmxmode", "666"), ("mode", "620")],
        MountAttrFlags::MOUNT_ATTR_NOEXEC,
    )?;
    root.attach("/dev/pts".as_ref(), terminals, Region::ReadOnly)?;
    DEVICE_LINKS.into_iter().try_for_each(|(path, to)| root.symlink(path.as_ref(), to.as_ref()))
}

/// One file system for all three folders, so that one limit covers them.
fn mount_temporary(root: &mut Root, bytes: u64) -> Result<()> {
    // Empty files take memory too. To tmpfs, a size of 0 would mean no limit.
    let (size, files) = (bytes.max(1).to_string(), (bytes / 2048).max(16 << 10).to_string());
    let store = tree::tmpfs(&[("size", &size), ("nr_inodes", &files)])?;
    root.stage.keep(&store, true)?;
    for (name, target) in [("tmp", "/tmp"), ("var", "/var/tmp"), ("shm", "/dev/shm")] {
        mkdirat(&store, name, Mode::RWXU)?;
        chmodat(&store, name, Mode::from(0o1777), AtFlags::empty())?;
        root.attach(target.as_ref(), tree::copy(&store, name, Access::ReadWrite)?, Region::Own)?;
    }
    Ok(())
}
