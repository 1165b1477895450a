//! Names and tokens that nobody else has.

use rustix::rand::{GetRandomFlags, getrandom};

pub fn bytes<const N: usize>() -> rustix::io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom(&mut bytes, GetRandomFlags::empty()).map(|_| bytes)
}

/// Two digits for each of `N` bytes.
pub fn hex<const N: usize>() -> rustix::io::Result<String> {
    bytes::<N>().map(|bytes| crate::hex(&bytes))
}
