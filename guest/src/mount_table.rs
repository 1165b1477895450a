//! Reads this process's mounts from `/proc/self/mountinfo`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::{fs, io};

#[derive(Debug, PartialEq, Eq)]
pub struct Mounted {
    /// The folder of its file system that is mounted.
    pub top: PathBuf,
    pub point: PathBuf,
    pub writable: bool,
    pub kind: String,
    /// The file system's own, with commas between them.
    pub options: String,
}

/// A later mount on the same point covers an earlier one.
pub fn read() -> io::Result<Vec<Mounted>> {
    fs::read("/proc/self/mountinfo").map(|table| parse(&table))
}

/// Parses the text of a `mountinfo` file, and passes over any line that is malformed.
pub fn parse(table: &[u8]) -> Vec<Mounted> {
    let text = |field| String::from_utf8_lossy(field).into_owned();
    let row = |line| {
        let mut fields = <[u8]>::split(line, |&byte| byte == b' ');
        let (top, point) = (unescaped(fields.nth(3)?), unescaped(fields.next()?));
        let writable = !fields.next()?.starts_with(b"ro");
        let mut fields = fields.skip_while(|&field| field != b"-");
        let (kind, options) = (text(fields.nth(1)?), text(fields.nth(1).unwrap_or_default()));
        Some(Mounted { top, point, writable, kind, options })
    };
    table.split(|&byte| byte == b'\n').filter_map(row).collect()
}

/// The kernel writes a space, tab, newline or backslash as a backslash and three octal digits.
fn unescaped(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut bytes = pieces.next().unwrap_or_default().to_vec();
    for (digits, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        bytes.push(digits.iter().fold(0, |byte: u8, digit| byte << 3 | digit & 7));
        bytes.extend_from_slice(rest);
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    #[test]
    fn paths_are_read_through_their_escapes_and_need_not_be_utf_8() {
        let table = b"1 0 8:1 /x\\134x2d /a\\040b\xe9 ro,relatime shared:1 - ext4 /dev/a rw,b\n";
        let [mount] = &parse(table)[..] else { panic!("not one mount") };
        assert_eq!(mount.top.as_os_str(), "/x\\x2d");
        assert_eq!(mount.point.as_os_str().as_bytes(), b"/a b\xe9");
        assert_eq!((mount.writable, &*mount.kind, &*mount.options), (false, "ext4", "rw,b"));
    }
}
