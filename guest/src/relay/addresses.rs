//! Gives the cell's `lo` an address that the policy allows, so that the relay can listen there.
//! It takes a capability over the cell's network, which the hands lack in a container.

use std::io;
use std::net::IpAddr;

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use rustix::net::{recv, send, socket_with};

/// In every network namespace.
const LOOPBACK_INDEX: u32 = 1;
/// Of an `nlmsghdr`.
const HEADER: usize = 16;

pub fn add(address: IpAddr) -> io::Result<()> {
    change(libc::RTM_NEWADDR, libc::NLM_F_CREATE | libc::NLM_F_REPLACE, address)
}

pub fn remove(address: IpAddr) -> io::Result<()> {
    change(libc::RTM_DELADDR, 0, address)
}

fn change(kind: u16, flags: i32, address: IpAddr) -> io::Result<()> {
    let (family, octets) = match address {
        IpAddr::V4(address) => (libc::AF_INET, address.octets().to_vec()),
        IpAddr::V6(address) => (libc::AF_INET6, address.octets().to_vec()),
    };
    let (prefix, size) = (8 * octets.len() as u8, octets.len() as u16);
    // An `ifaddrmsg`, and one attribute.
    let body = [
        &[family as u8, prefix, libc::IFA_F_NODAD as u8, libc::RT_SCOPE_HOST][..],
        &LOOPBACK_INDEX.to_ne_bytes(),
        &(4 + size).to_ne_bytes(),
        &libc::IFA_LOCAL.to_ne_bytes(),
        &octets,
    ]
    .concat();
    let flags = (flags | libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16;
    let length = (HEADER + body.len()) as u32;
    let request =
        [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &body];

    let kernel = socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    send(&kernel, &request.concat(), SendFlags::empty())?;
    // The kernel has answered by the time `send` returns: a header, and then the negated error.
    let mut answer = [0; HEADER + 4];
    recv(&kernel, &mut answer, RecvFlags::DONTWAIT)?;
    let [.., a, b, c, d] = answer;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        negated => Err(io::Error::from_raw_os_error(negated.saturating_neg())),
    }
}
