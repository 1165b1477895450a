//! The devices that lead around a cell's walls. They are known by their number and by what the
//! kernel calls them, since a file may have any name.

use std::fs::{self, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use anyhow::{Result, bail, ensure};
use rustix::fs::{major, minor};

struct Danger {
    reason: &'static str,
    /// The major numbers that are fixed, as the kernel's `devices.txt` lists them.
    majors: &'static [u32],
    /// The same for single devices, with the minor number.
    numbers: &'static [(u32, u32)],
    /// For those whose numbers vary: a subsystem in `/sys`, or the start of a device's name there.
    kinds: &'static [&'static str],
}

const DANGERS: [Danger; 6] = [
    Danger {
        reason: "it opens the host's memory, or its kernel's",
        majors: &[202],
        numbers: &[(1, 1), (1, 2), (1, 4), (1, 11), (10, 144), (10, 231)],
        kinds: &["dax", "userfaultfd", "vfio", "uio", "xen", "crash"],
    },
    Danger {
        reason: "it opens a disk past the walls around files",
        majors: &[9, 21, 90, 162, 206],
        numbers: &[(10, 234), (10, 236), (10, 237), (10, 249)],
        kinds: &["nvme", "bsg", "ubi", "ublk", "mmc_rpmb", "zfs", "megaraid", "mpt"],
    },
    Danger {
        reason: "it is a terminal or a screen, where work could read and type as you",
        majors: &[2, 3, 4, 5, 7, 29, 128, 136, 204, 229],
        numbers: &[],
        kinds: &[],
    },
    Danger {
        reason: "it is an input device, by which work could read your keys or press them",
        majors: &[13],
        numbers: &[(10, 1), (10, 223), (10, 239)],
        kinds: &["hidraw", "hiddev", "usbmon"],
    },
    Danger {
        reason: "it controls the machine itself, or holds its keys",
        majors: &[],
        numbers: &[(10, 130), (10, 224), (10, 242)],
        kinds: &["watchdog", "tpm", "ipmi", "mei"],
    },
    Danger {
        reason: "it leads around the cell's network",
        majors: &[],
        numbers: &[(10, 241), (10, 137)],
        kinds: &["vsock", "vmci", "macvtap", "ipvtap", "infiniband"],
    },
];

/// Fails with the reason, unless a cell may have the file that is described.
pub fn check(about: &Metadata) -> Result<()> {
    let kind = about.file_type();
    ensure!(!kind.is_block_device(), "it is a block device, which opens a disk past the walls");
    ensure!(!kind.is_dir(), "it is a folder\nName each device file in it.");
    ensure!(kind.is_char_device(), "it is no device\nShare a file with a [[mount]].");
    let number = (major(about.rdev()), minor(about.rdev()));
    let entry = format!("/sys/dev/char/{}:{}", number.0, number.1);
    let links = [format!("{entry}/subsystem"), entry].into_iter().flat_map(fs::read_link);
    let names: Vec<_> = links.filter_map(|it| Some(it.file_name()?.to_str()?.to_owned())).collect();
    let is_it = |danger: &&Danger| {
        danger.majors.contains(&number.0)
            || danger.numbers.contains(&number)
            || danger.kinds.iter().any(|kind| names.iter().any(|name| name.starts_with(kind)))
    };
    match DANGERS.iter().find(is_it) {
        Some(danger) => bail!(danger.reason),
        None => Ok(()),
    }
}
