//! Who is at the other end of a connection on the host's loopback. TCP carries no credentials,
//! but the kernel knows which user made the peer's socket (sock_diag(7)).

use std::io;
use std::net::{SocketAddr, SocketAddrV4};

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};
use tokio::net::TcpStream;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const IPPROTO_TCP: u8 = 6;
const TCP_LISTEN: u8 = 10;
/// The timer of what remains of a closed socket, which has no owner any more.
const TIME_WAIT_TIMER: u8 = 3;
const LOOPBACK_INTERFACE: u32 = 1;

/// The length of `nlmsghdr` with `inet_diag_req_v2`.
const REQUEST_LENGTH: u32 = 72;
/// Offsets in `nlmsghdr` with `inet_diag_msg`.
const KIND: usize = 4;
const STATE: usize = 17;
const TIMER: usize = 18;
const UID: usize = 80;
const INODE: usize = 84;

/// The user who connected. An IPv6 socket that dialled our IPv4 address is found too.
pub fn user_of(visitor: &TcpStream) -> io::Result<u32> {
    let (SocketAddr::V4(theirs), SocketAddr::V4(ours)) =
        (visitor.peer_addr()?, visitor.local_addr()?)
    else {
        return Err(io::ErrorKind::Unsupported.into());
    };
    let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
    let kernel = net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol)?;
    net::send(&kernel, &request(theirs, ours), SendFlags::empty())?;
    // The kernel answers within the sending call, and the rest of its answer is not needed.
    let mut answer = [0; INODE + 4];
    net::recv(&kernel, &mut answer, RecvFlags::DONTWAIT)?;
    let word = |at: usize| u32::from_ne_bytes(std::array::from_fn(|byte| answer[at + byte]));
    // Where the connection is gone, the kernel answers with a listener at the same port.
    let is_known = answer[KIND..][..2] == SOCK_DIAG_BY_FAMILY.to_ne_bytes()
        && answer[STATE] != TCP_LISTEN
        && answer[TIMER] != TIME_WAIT_TIMER
        && (word(INODE) != 0 || word(UID) != 0 || closed_sockets_keep_their_user());
    is_known.then(|| word(UID)).ok_or_else(|| io::Error::other("the kernel does not name its user"))
}

/// Before Linux 6.17, any socket that its program has closed seems to be root's.
fn closed_sockets_keep_their_user() -> bool {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    release.split(['.', '-']).map_while(|number| number.parse::<u32>().ok()).ge([6, 17])
}

/// Asks for the one socket that is bound to `from` and connected to `to`.
fn request(from: SocketAddrV4, to: SocketAddrV4) -> Vec<u8> {
    let (any_state, any_cookie, rest_of_address) = ([0xff; 4], [0xff; 8], [0; 12]);
    [
        &REQUEST_LENGTH.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        &[0; 8],
        &[AddressFamily::INET.as_raw() as u8, IPPROTO_TCP, 0, 0],
        &any_state,
        &from.port().to_be_bytes(),
        &to.port().to_be_bytes(),
        &from.ip().octets(),
        &rest_of_address,
        &to.ip().octets(),
        &rest_of_address,
        &LOOPBACK_INTERFACE.to_ne_bytes(),
        &any_cookie,
    ]
    .concat()
}
