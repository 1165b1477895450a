//! Removes System V shared memory.

use std::io;

use super::checked;

/// The kernel frees this System V segment as soon as no process has it attached.
pub fn remove_segment(id: i32) -> io::Result<()> {
    // SAFETY: `IPC_RMID` ignores the buffer, and the hands attach no segment.
    checked(unsafe { libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()) }.into()).map(drop)
}
