//! Measures an `fallocate` before it is made, since it takes its room faster than any sample.

use std::sync::atomic::Ordering::Relaxed;

use rustix::fs;
use rustix::io::{Errno, Result};

use super::{Answer, Call};
use crate::limits::open_files::is_temporary;

const MOVES_OR_FREES: i32 =
    libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_COLLAPSE_RANGE | libc::FALLOC_FL_INSERT_RANGE;

impl Call<'_> {
    pub(super) fn allocate(
        &self,
        descriptor: u64,
        mode: u64,
        offset: u64,
        length: u64,
    ) -> Result<Answer> {
        let takes_room = mode as i32 & MOVES_OR_FREES == 0;
        if takes_room && self.would_take_reserve(descriptor, offset, length) == Ok(true) {
            self.gate.kept_reserve.store(true, Relaxed);
            return Err(Errno::NOSPC);
        }
        Ok(Answer::Proceeds)
    }

    fn would_take_reserve(&self, descriptor: u64, offset: u64, length: u64) -> Result<bool> {
        let file = self.caller.descriptor(descriptor as i32)?;
        let (stat, disk) = (fs::fstat(&file)?, fs::fstatvfs(&file)?);
        // Only what lies within the file, or is reserved past its end, can have its room already.
        let held = stat.st_blocks as u64 * 512;
        let covered = held.min(held.max(stat.st_size as u64).saturating_sub(offset));
        let (size, free) = (disk.f_blocks * disk.f_frsize, disk.f_bavail * disk.f_frsize);
        Ok(size > 0
            && !self.gate.terms.reserve.allows(length.saturating_sub(covered), free, size)
            && !is_temporary(stat.st_dev))
    }
}
