//! Which addresses a name may lead to. Whoever controls an allowed name chooses its addresses,
//! and must not be able to point it at this machine or its neighbours.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// What kind of address this is, unless it is an ordinary one of the internet.
pub fn special_kind(address: IpAddr) -> Option<&'static str> {
    match address {
        IpAddr::V4(address) => of_v4(address),
        IpAddr::V6(address) => of_v6(address),
    }
}

fn of_v4(address: Ipv4Addr) -> Option<&'static str> {
    Some(match address.octets() {
        // Linux takes 0.0.0.0 for this machine.
        [127 | 0, ..] => "loopback",
        [10, ..] | [172, 16..=31, ..] | [192, 168, ..] | [100, 64..=127, ..] => "private",
        [169, 254, ..] => "link-local",
        [224..=239, ..] => "multicast",
        [240..=255, ..] | [192, 0, 0, _] | [198, 18 | 19, ..] => "reserved",
        _ => return None,
    })
}

fn of_v6(address: Ipv6Addr) -> Option<&'static str> {
    let inner = |high: u16, low: u16| of_v4((u32::from(high) << 16 | u32::from(low)).into());
    match address.segments() {
        // IPv4 inside: mapped, NAT64 and 6to4.
        [0, 0, 0, 0, 0, 0xffff, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => inner(high, low),
        [0, 0, 0, 0, 0, 0, 0, 0 | 1] => Some("loopback"),
        [0xfc00..=0xfdff | 0xfec0..=0xfeff, ..] | [0x64, 0xff9b, 1, ..] => Some("private"),
        [0xfe80..=0xfebf, ..] => Some("link-local"),
        [0xff00..=0xffff, ..] => Some("multicast"),
        // Teredo, and all that is not global unicast.
        [0x2001, 0, ..] | [0..=0x1fff | 0x4000..=0xffff, ..] => Some("reserved"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_of_this_machine_and_its_neighbours_are_told_from_the_internets() {
        let cases = [
            (
                Some("loopback"),
                "127.0.0.1 127.255.0.9 0.0.0.0 0.1.2.3 ::1 :: ::ffff:127.0.0.1 64:ff9b::7f00:1",
            ),
            (
                Some("private"),
                "10.0.0.1 172.16.0.0 172.31.255.255 192.168.1.1 100.64.0.0 100.127.255.255 fc00::1 \
                 fdff::1 fec0::1 ::ffff:10.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:c0a8:101::1",
            ),
            (Some("link-local"), "169.254.0.1 fe80::1 febf::1 ::ffff:169.254.0.1 2002:a9fe:1::"),
            (Some("multicast"), "224.0.0.1 239.255.255.255 ff02::1"),
            (Some("reserved"), "255.255.255.255 240.0.0.1 192.0.0.8 198.18.0.1 ::10.0.0.1 2001::1"),
            (
                None,
                "192.0.2.1 203.0.113.9 172.15.255.255 172.32.0.0 100.63.255.255 100.128.0.0 \
                 169.253.0.1 223.255.255.255 2001:db8::1 ::ffff:192.0.2.1 64:ff9b::c000:201 \
                 2002:c000:201::1",
            ),
        ];
        for (kind, addresses) in cases {
            for address in addresses.split_whitespace() {
                assert_eq!(special_kind(address.parse().unwrap()), kind, "{address}");
            }
        }
    }
}
