//! Lists the file systems that work can write to, and measures the room on each.
//!
//! For one that may ask a server, PID 1 forks a *prober*, which keeps only its socket and a handle
//! on the mount. The prober exits when PID 1 closes the socket, and PID 1 waits for it.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;

use bincode::{Decode, Encode};
use hotcell_protocol::message::Reserve;
use rustix::fs::{self, Mode, OFlags};
use tokio::task::{JoinHandle, spawn_local};

use crate::children::Children;
use crate::limits::open_files::{OpenFile, cached_stat, device_of, is_temporary};
use crate::processes::{Process, Processes, value_of};
use crate::{ipc, mount_table, sys};

/// These hold nothing that lasts.
const VIRTUAL: [&str; 6] = ["proc", "devpts", "mqueue", "sysfs", "cgroup", "cgroup2"];
/// The kernel knows the room on these by itself. Any other may ask a server, which may be dead.
const LOCAL: [&str; 12] = [
    "ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "tmpfs", "overlay", "vfat",
    "exfat",
];

/// The kernel counts a process's writes to these apart from those to pipes and temporary files.
const COUNTED: [&str; 3] = ["ext4", "xfs", "btrfs"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Resource {
    Bytes,
    Inodes,
}

impl Resource {
    /// More than work can take in a second.
    pub fn fastest_use(self) -> f64 {
        match self {
            Self::Bytes => (4u64 << 30) as f64,
            Self::Inodes => 250_000.0,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Room {
    pub free: u64,
    pub reserve: u64,
}

impl Room {
    pub fn step(self) -> u64 {
        Reserve::step(self.free, self.reserve)
    }

    /// The room that a job which starts now must leave. On a disk that is low already it may use a
    /// quarter of what is left, or no build could run there.
    pub fn floor(self) -> u64 {
        if self.free < self.reserve {
            (self.free / 4 * 3).max(self.reserve / 8)
        } else {
            self.reserve
        }
    }
}

#[derive(Clone, Copy, Encode, Decode)]
struct Reading {
    bytes: u64,
    free_bytes: u64,
    inodes: u64,
    free_inodes: u64,
}

pub struct Disk {
    pub device: u64,
    mount: OwnedFd,
    is_counted: bool,
    /// Absent for a local disk.
    prober: Option<Prober>,
}

/// A process that asks for a disk's room in PID 1's stead, since the answer may never come.
#[derive(Default)]
struct Prober {
    latest: Rc<Cell<Option<Reading>>>,
    wanted: Rc<tokio::sync::Notify>,
    listening: RefCell<Option<JoinHandle<io::Result<()>>>>,
}

impl Disk {
    /// One for each file system, without the temporary folders, which have a limit of their own.
    pub fn all_writable() -> Vec<Self> {
        let mut seen = HashSet::new();
        let mounts = mount_table::read().unwrap_or_default().into_iter();
        let lasting = mounts.filter(|mount| {
            mount.writable && !VIRTUAL.contains(&&*mount.kind) && mount.point != *"/dev"
        });
        let open = |mounted: mount_table::Mounted| {
            let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let mount = fs::open(&mounted.point, flags, Mode::empty()).ok()?;
            let device = device_of(&cached_stat(&mount, "")?);
            let prober = (!LOCAL.contains(&&*mounted.kind)).then(Prober::default);
            let is_counted = COUNTED.contains(&&*mounted.kind);
            (seen.insert(device) && !is_temporary(device)).then_some(Self {
                device,
                mount,
                is_counted,
                prober,
            })
        };
        lasting.filter_map(open).collect()
    }

    /// The room that a file takes here. Of one on a server, the kernel knows only its length.
    pub fn bytes_of(&self, file: &OpenFile) -> u64 {
        if self.prober.is_some() { file.length } else { file.bytes }
    }

    /// The bytes that `process` and the children that it reaped may have written here. None if it
    /// hides them, as a reaper does.
    pub fn written_by(&self, processes: &Processes, process: &Process) -> Option<u64> {
        let table = processes.read(&format!("{}/io", process.pid))?;
        let count = |key| value_of(&table, key);
        match self.is_counted {
            true => Some(count("write_bytes:")?.saturating_sub(count("cancelled_write_bytes:")?)),
            false => count("wchar:"),
        }
    }

    /// None where the file system does not count this resource.
    pub fn room(
        &self,
        children: &Rc<Children>,
        reserve: Reserve,
        resource: Resource,
    ) -> Option<Room> {
        let reading = match &self.prober {
            Some(prober) => prober.latest(children, &self.mount),
            None => read(&self.mount),
        }?;
        let reserve = reserve.on(reading.bytes);
        match resource {
            _ if reading.bytes == 0 => None,
            Resource::Bytes => Some(Room { free: reading.free_bytes, reserve }),
            // The same share of them is kept.
            Resource::Inodes => (reading.inodes > 0).then(|| Room {
                free: reading.free_inodes,
                reserve: (reserve as f64 / reading.bytes as f64 * reading.inodes as f64) as u64,
            }),
        }
    }
}

impl Prober {
    /// Returns the answer to an earlier question, and asks again.
    fn latest(&self, children: &Rc<Children>, mount: &OwnedFd) -> Option<Reading> {
        let mut listening = self.listening.borrow_mut();
        // Work can kill the process.
        if listening.as_ref().is_none_or(JoinHandle::is_finished) {
            *listening = self.start(children, mount).ok();
        }
        self.wanted.notify_one();
        self.latest.get()
    }

    fn start(
        &self,
        children: &Rc<Children>,
        mount: &OwnedFd,
    ) -> io::Result<JoinHandle<io::Result<()>>> {
        let (mut socket, theirs) = ipc::pair()?;
        children.spawn(|| {
            if sys::keep_only(&[theirs.as_fd(), mount.as_fd()]).is_ok() {
                while ipc::receive_blocking::<()>(&theirs).is_ok()
                    && ipc::send_blocking(&theirs, &read(mount)).is_ok()
                {}
            }
            0
        })?;
        let (latest, wanted) = (self.latest.clone(), self.wanted.clone());
        Ok(spawn_local(async move {
            loop {
                wanted.notified().await;
                ipc::send(&mut socket, &()).await?;
                latest.set(ipc::receive(&mut socket).await?);
            }
        }))
    }
}

impl Drop for Prober {
    /// The process leaves when its socket closes.
    fn drop(&mut self) {
        self.listening.get_mut().iter().for_each(JoinHandle::abort);
    }
}

fn read(mount: &OwnedFd) -> Option<Reading> {
    let disk = fs::fstatvfs(mount).ok()?;
    Some(Reading {
        bytes: disk.f_blocks.saturating_mul(disk.f_frsize),
        free_bytes: disk.f_bavail.saturating_mul(disk.f_frsize),
        inodes: disk.f_files,
        free_inodes: disk.f_favail,
    })
}
