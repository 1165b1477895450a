//! Gives a file's metadata in the very form in which the kernel writes it to a caller.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use super::checked;

/// A `struct statx` with the fields in `mask`, or a `struct stat` without one.
pub fn stat_as_bytes(file: BorrowedFd, mask: Option<u32>) -> io::Result<Vec<u8>> {
    let size = if mask.is_some() { size_of::<libc::statx>() } else { size_of::<libc::stat>() };
    let (mut bytes, file) = (vec![0_u8; size], file.as_raw_fd());
    let room = bytes.as_mut_ptr();
    // SAFETY: each call writes one structure of that size, and reads only the empty string.
    checked(unsafe {
        match mask {
            Some(mask) => {
                libc::syscall(libc::SYS_statx, file, c"".as_ptr(), libc::AT_EMPTY_PATH, mask, room)
            }
            None => libc::syscall(libc::SYS_fstat, file, room),
        }
    })?;
    Ok(bytes)
}
