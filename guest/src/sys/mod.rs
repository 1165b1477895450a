//! The system calls that no library wraps safely. All `unsafe` is here.

mod mount;
mod net;
mod process;
mod watch;

pub use mount::{MountChange, change_mount, make_writable};
pub use net::raise_loopback;
pub use process::{
    admit_signals, close_above, close_all_except, default_signals, keep_only, landlock_abi, spawn,
    spawn_into,
};
pub use watch::watch;

use std::io;

fn checked(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
