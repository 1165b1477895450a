//! Who is at the other end of a control socket.

use std::fs;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::{PeerCredentials, PeerPidfd};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::geteuid;

/// A cell runs under our uid, but never in both of these namespaces of ours.
const TELLING: [&str; 2] = ["user", "pid"];

/// Fails unless the peer is our own user, outside every cell.
pub fn check(socket: &impl AsFd) -> Result<()> {
    const UNKNOWN: &str = "the process at the other end cannot be identified";
    let peer = getsockopt(socket, PeerCredentials).context(UNKNOWN)?;
    ensure!(peer.uid() == geteuid().as_raw(), "the other end belongs to user {}", peer.uid());
    for kind in TELLING {
        let namespace = |process: &str| {
            fs::metadata(format!("/proc/{process}/ns/{kind}")).map(|it| (it.dev(), it.ino()))
        };
        // A process that we cannot name has the number 0, and no entry.
        let theirs = namespace(&peer.pid().to_string()).context(UNKNOWN)?;
        ensure!(
            theirs == namespace("self").context(UNKNOWN)?,
            "the other end is in another {kind} namespace, as a process of a cell is"
        );
    }
    // The number meant the peer only if the peer is still alive. Linux can tell since 6.5.
    match getsockopt(socket, PeerPidfd) {
        Err(Errno::ENOPROTOOPT) => Ok(()),
        handle => {
            let handle = handle.context(UNKNOWN)?;
            let exited =
                poll(&mut [PollFd::new(&handle, PollFlags::IN)], Some(&Timespec::default()));
            ensure!(exited == Ok(0), UNKNOWN);
            Ok(())
        }
    }
}
