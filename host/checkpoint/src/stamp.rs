//! The parts of a file's metadata that the store keeps from one process to the next.
//!
//! They leave out the device, whose number may differ after a restart.

use hotcell_fs::{Stat, Time};
use rustix::time::{ClockId, clock_gettime};

const SECOND: i64 = 1_000_000_000;

/// While a file's stamp stays the same, so does its content.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stamp {
    pub inode: u64,
    pub size: u64,
    /// Both times are in nanoseconds.
    pub mtime: i64,
    pub ctime: i64,
}

impl Stamp {
    pub fn of(stat: &Stat) -> Self {
        let (mtime, ctime) = (nanoseconds(stat.modified), nanoseconds(stat.changed));
        Self { inode: stat.identity.inode, size: stat.size, mtime, ctime }
    }

    /// Whether a write from now on could leave this stamp, because the clock has not moved on.
    /// Some filesystems count only every other second.
    pub fn is_racy(&self) -> bool {
        let now = clock_gettime(ClockId::RealtimeCoarse);
        let margin = if self.ctime % SECOND == 0 { 2 * SECOND } else { 0 };
        self.ctime.saturating_add(margin) >= now.tv_sec * SECOND + now.tv_nsec
    }
}

/// An inode's number and birth, which is 0 where the filesystem records none.
pub type FileId = (u64, i64);

pub fn file_id(stat: &Stat) -> FileId {
    (stat.identity.inode, stat.identity.born.map_or(0, nanoseconds))
}

/// Turns a file's time into the unit in which work is dated.
pub fn microseconds(nanoseconds: i64) -> u64 {
    nanoseconds.unsigned_abs() / 1000
}

fn nanoseconds((seconds, nanoseconds): Time) -> i64 {
    seconds.saturating_mul(SECOND).saturating_add(nanoseconds.into())
}
