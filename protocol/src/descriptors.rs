//! Passes open descriptors over a unix socket, within the hands and between them and the brain.
//! Each batch travels with one byte of its own.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, Result};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

const MOST: usize = 4;
const ROOM: usize = rustix::cmsg_space!(ScmRights(MOST));

/// Sends `batch` with as much of `message` as the socket takes, so that the receiver wakes once.
/// Returns the rest of the message.
pub fn send<'a, const N: usize>(
    socket: impl AsFd,
    batch: [BorrowedFd; N],
    message: &'a [u8],
    flags: SendFlags,
) -> Result<&'a [u8]> {
    const { assert!(N <= MOST) };
    let mut room = [MaybeUninit::uninit(); ROOM];
    let mut rights = SendAncillaryBuffer::new(&mut room);
    rights.push(SendAncillaryMessage::ScmRights(&batch));
    let pieces = [IoSlice::new(&[0]), IoSlice::new(message)];
    let sent = sendmsg(socket, &pieces, &mut rights, flags | SendFlags::NOSIGNAL)?;
    Ok(&message[sent.saturating_sub(1)..])
}

/// Receives a batch of exactly `N` descriptors, and leaves the message that follows in the socket.
pub fn receive<const N: usize>(socket: impl AsFd, flags: RecvFlags) -> Result<[OwnedFd; N]> {
    let mut room = [MaybeUninit::uninit(); ROOM];
    let mut rights = RecvAncillaryBuffer::new(&mut room);
    let flags = flags | RecvFlags::CMSG_CLOEXEC;
    recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut rights, flags)?;
    let batch = rights.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(batch) => batch.collect::<Vec<_>>().try_into().ok(),
        _ => None,
    });
    batch.ok_or(Errno::NOMSG)
}
