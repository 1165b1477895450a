//! What the gate does for programs that want the host's devices.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::Call;
use super::caller::Named;

impl Call<'_> {
    /// Returns a file that will do in place of the one that did not open, or else the `cause`.
    pub(super) fn after_failed_open(&self, named: &Named, cause: Errno) -> Result<OwnedFd> {
        let path = Path::new(OsStr::from_bytes(&named.path));
        // CUDA does not start unless it can write a name for its threads, and `/proc` is closed to
        // root and in a container. Nothing depends on that name.
        let names_a_thread = path.starts_with("/proc") && path.ends_with("comm");
        let is_closed = matches!(cause, Errno::ROFS | Errno::ACCESS);
        if names_a_thread && is_closed && self.gate.terms.has_devices {
            return fs::open("/dev/null", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty());
        }
        let is_of_host = || {
            !["/dev/shm", "/dev/fd", "/dev/std"]
                .iter()
                .any(|own| named.path.starts_with(own.as_bytes()))
        };
        if path.starts_with("/dev") && is_of_host() && !path.exists() {
            self.tell_of_refusal(path);
        }
        Err(cause)
    }
}
