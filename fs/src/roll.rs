//! A bounded set of files, which is itself a file that several processes share.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::Identity;

const ROWS: u64 = 509;
type Row = [[u8; 16]; 8];

/// Knows each member by its inode and its birth, so through every rename and restart.
///
/// The file has 509 rows of 8 members, the newest first, and the inode's remainder picks the row. A
/// member is the inode's number and the birth in nanoseconds, in 64 little-endian bits each. What
/// lies beyond the file's end is zero.
pub struct Roll(pub File);

impl Roll {
    /// Adds `file`. A full row forgets its oldest member.
    pub fn add(&self, file: Identity) -> io::Result<()> {
        let mut row = self.row(file)?;
        if !row.contains(&member(file)) {
            row.rotate_right(1);
            row[0] = member(file);
        }
        self.0.write_all_at(row.as_flattened(), offset(file))
    }

    /// Says whether `file` was added.
    pub fn has(&self, file: Identity) -> bool {
        self.row(file).is_ok_and(|row| row.contains(&member(file)))
    }

    fn row(&self, file: Identity) -> io::Result<Row> {
        let mut row = Row::default();
        self.0.read_at(row.as_flattened_mut(), offset(file)).map(|_| row)
    }
}

fn offset(file: Identity) -> u64 {
    file.inode % ROWS * size_of::<Row>() as u64
}

fn member(Identity { inode, born, .. }: Identity) -> [u8; 16] {
    let (seconds, rest) = born.unwrap_or_default();
    let born = seconds.saturating_mul(1_000_000_000).saturating_add(rest.into());
    (u128::from(born as u64) << 64 | u128::from(inode)).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(inode: u64, seconds: i64) -> Identity {
        Identity { device: 0, inode, born: Some((seconds, 2)) }
    }

    #[test]
    fn version_1_opens() {
        let roll = Roll(tempfile::tempfile().unwrap());
        roll.0.write_all_at(b"\xfe\x01\0\0\0\0\0\0\x02\xca\x9a\x3b\0\0\0\0", 128 + 16).unwrap();
        assert_eq!(
            [file(510, 1), file(510, 2), file(1, 1)].map(|it| roll.has(it)),
            [true, false, false]
        );
    }

    #[test]
    fn a_full_row_forgets_its_oldest() {
        let roll = Roll(tempfile::tempfile().unwrap());
        [1, 2, 3, 4, 5, 6, 7, 8, 8, 9].into_iter().for_each(|it| roll.add(file(7, it)).unwrap());
        assert_eq!([1, 2, 9].map(|it| roll.has(file(7, it))), [false, true, true]);
    }
}
