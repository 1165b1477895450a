//! Parses `/proc/net/tcp` and `tcp6`, which both sides read to find servers without connecting to
//! them.

use std::net::{IpAddr, SocketAddr};

/// Returns the addresses at which the sockets of `table` listen.
pub fn tcp_listeners(table: &str) -> impl Iterator<Item = SocketAddr> {
    const LISTEN: &str = "0A";
    table.lines().filter_map(|row| {
        let mut columns = row.split_whitespace();
        let (address, port) = columns.nth(1)?.split_once(':')?;
        (columns.nth(1)? == LISTEN).then_some(())?;
        // It is printed as words of 32 bits, each in the machine's order.
        let mut octets = Vec::new();
        for at in (0..address.len()).step_by(8) {
            octets.extend(u32::from_str_radix(address.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
        }
        let v4 = <[u8; 4]>::try_from(&octets[..]).map(IpAddr::from);
        let address = v4.or_else(|_| <[u8; 16]>::try_from(&octets[..]).map(IpAddr::from)).ok()?;
        Some(SocketAddr::new(address, u16::from_str_radix(port, 16).ok()?))
    })
}

#[cfg(all(test, target_endian = "little"))]
mod tests {
    #[test]
    fn only_the_local_address_of_a_listener_counts() {
        let table = "  sl  local_address rem_address   st\n\
                     0: 0100007F:1F90 00000000:0000 0A\n\
                     1: 0100007F:A000 0100007F:0050 01\n\
                     2: 00000000000000000000000001000000:0016 0:0000 0A\n";
        let found: Vec<_> = super::tcp_listeners(table).map(|at| at.to_string()).collect();
        assert_eq!(found, ["127.0.0.1:8080", "[::1]:22"]);
    }
}
