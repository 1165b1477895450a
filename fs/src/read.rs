//! Reads small files whole.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags, openat};

use crate::open::not_a_file;
use crate::{forced, open, reopen};

/// Reads the regular file at an absolute path that has no symlink in it, past any mode that the
/// user could change. See [`read_whole`] for the `limit`.
pub fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    read_whole(&forced(path, || reopen(open(path, OFlags::PATH)?))?, limit)
}

/// Reads an open regular file. If it holds more than `limit` bytes, or grows to that meanwhile, the
/// error is [`io::ErrorKind::FileTooLarge`].
pub fn read_whole(file: &File, limit: u64) -> io::Result<Vec<u8>> {
    let about = file.metadata()?;
    if !about.is_file() {
        return Err(not_a_file());
    }
    let mut content = Vec::new();
    if about.len() <= limit {
        content.reserve(about.len() as usize + 1);
        file.take(limit.saturating_add(1)).read_to_end(&mut content)?;
    }
    if about.len().max(content.len() as u64) > limit {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(content)
}

/// Reads a file that the system or the user wrote, following symlinks. A FIFO makes nobody wait.
pub fn read_following(path: &Path) -> io::Result<Vec<u8>> {
    read_following_at(CWD, path)
}

/// As [`read_following`], for a text of the system's whose path starts at `folder`. A byte that is
/// not UTF-8 spoils only the word that it is in.
pub fn read_lossy_at(folder: impl AsFd, path: impl AsRef<Path>) -> io::Result<String> {
    read_following_at(folder, path.as_ref())
        .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

fn read_following_at(folder: impl AsFd, path: &Path) -> io::Result<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(openat(folder, path, flags, Mode::empty())?);
    let mut bytes = Vec::with_capacity(2048);
    // Through `take`, because a `File` would first ask for a size, which files in /proc lack.
    file.take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Scratch;

    #[test]
    fn a_file_is_read_whole_or_not_at_all() {
        let scratch = Scratch::with(&["four"]);
        scratch.link("link", "four");
        scratch.fifo("fifo");
        assert_eq!(read(&scratch.at("four"), 4).unwrap(), b"four");
        assert_eq!(read(&scratch.at("four"), 3).unwrap_err().kind(), io::ErrorKind::FileTooLarge);
        assert!(read(&scratch.at("link"), 4).is_err() && read(&scratch.at("fifo"), 4).is_err());
    }

    #[test]
    fn the_limit_holds_for_a_file_that_has_more_than_its_size_says() {
        let status = || File::open("/proc/self/status").unwrap();
        assert!(read_whole(&status(), 1 << 20).unwrap().starts_with(b"Name:"));
        assert_eq!(read_whole(&status(), 4).unwrap_err().kind(), io::ErrorKind::FileTooLarge);
    }

    #[test]
    fn a_stray_byte_spoils_only_itself_and_a_fifo_makes_nobody_wait() {
        let scratch = Scratch::with(&[]);
        std::fs::write(scratch.at("text"), b"a \xff b").unwrap();
        scratch.fifo("fifo");
        assert_eq!(read_lossy_at(&scratch.root, "text").unwrap(), "a \u{fffd} b");
        assert_eq!(read_following(&scratch.at("fifo")).unwrap(), b"");
    }
}
