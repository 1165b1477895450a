//! The unix sockets that have a name in a file system.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// The names that sockets are bound to in our network namespace, which no cell shares. They are
/// as their programs gave them, so some are relative.
pub fn bound_sockets() -> Vec<PathBuf> {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let mut names: Vec<_> =
        table.split(|&byte| byte == b'\n').skip(1).filter_map(bound_name).collect();
    names.sort();
    names.dedup();
    names
}

/// The name in a row of /proc/net/unix, which follows its seven columns. An abstract name is none.
pub fn bound_name(row: &[u8]) -> Option<PathBuf> {
    let mut rest = row;
    for _ in 0..7 {
        rest = rest.trim_ascii_start();
        rest = &rest[rest.iter().position(|&byte| byte == b' ')? + 1..];
    }
    (!rest.is_empty() && rest[0] != b'@').then(|| OsStr::from_bytes(rest).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_of_the_socket_table_gives_its_name() {
        let row = |end: &str| format!("00000000: 00000002 00000000 00010000 0001 01   812{end}");
        assert_eq!(bound_name(row(" /a b/c").as_bytes()), Some("/a b/c".into()));
        assert_eq!(bound_name(row(" @abstract").as_bytes()), None);
        assert_eq!(bound_name(row("").as_bytes()), None);
    }
}
