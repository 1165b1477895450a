//! Wraps the system calls that no library wraps safely. All `unsafe` code of the hands is here.

mod memory;
mod mount;
mod net;
mod process;
mod seccomp;
mod shm;
mod stat;
mod watch;

pub use memory::{share_heap, shared_numbers, unshare_memory};
pub use mount::{MountChange, change_mount, make_writable};
pub use net::raise_loopback;
pub use process::{
    INTERRUPTION, admit_interruption, admit_signals, close_all_except, close_others,
    default_signals, keep_only, landlock_abi, landlock_enter, spawn, spawn_into, spawn_sibling,
};
pub use seccomp::{
    answer_call, apply_filter_with_listener, call_is_waiting, give_descriptor, receive_call,
    wake_on_one_core,
};
pub use shm::remove_segment;
pub use stat::stat_as_bytes;
pub use watch::watch;

use std::io;

fn checked(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
