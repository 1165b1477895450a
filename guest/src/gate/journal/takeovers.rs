//! Tells the other gates of the workspace which paths this one takes over, and learns of theirs.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;

use hotcell_protocol::message::journal::{TAKEOVERS, takeover_slot};
use rustix::fs::{Mode, OFlags, openat};

#[derive(Default)]
pub struct Takeovers {
    file: Option<File>,
    /// For each slot that we wrote: our time, and the latest of another gate's that it hid.
    written: HashMap<u64, (u64, u64)>,
}

impl Takeovers {
    /// When another gate last took over `path`, or one that shares its slot. `None` if unknown.
    pub fn latest(&mut self, drafts: &OwnedFd, path: &[u8]) -> Option<u64> {
        if self.file.is_none() {
            let flags = OFlags::RDWR | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            self.file = openat(drafts, TAKEOVERS, flags, Mode::empty()).ok().map(File::from);
        }
        let (slot, mut bytes) = (takeover_slot(path), [0; 8]);
        self.file.as_ref()?.read_at(&mut bytes, slot).ok()?;
        let (time, (ours, hidden)) =
            (u64::from_le_bytes(bytes), self.written.get(&slot).copied().unwrap_or_default());
        Some(if time == ours { hidden } else { time.max(hidden) })
    }

    pub fn announce(&mut self, drafts: &OwnedFd, path: &[u8], time: u64) {
        if let Some((hidden, file)) = self.latest(drafts, path).zip(self.file.as_ref()) {
            let _ = file.write_all_at(&time.to_le_bytes(), takeover_slot(path));
            self.written.insert(takeover_slot(path), (time, hidden));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gate_sees_the_takeovers_of_others_even_beneath_its_own() {
        let folder = tempfile::tempdir().unwrap();
        let drafts = File::open(&folder).unwrap().into();
        let [mut ours, mut theirs] = [Takeovers::default(), Takeovers::default()];
        assert_eq!(ours.latest(&drafts, b"a"), None);
        File::create(folder.path().join(TAKEOVERS)).unwrap();
        ours.announce(&drafts, b"a", 1);
        assert_eq!([&mut ours, &mut theirs].map(|it| it.latest(&drafts, b"a")), [0, 1].map(Some));
        theirs.announce(&drafts, b"a", 2);
        ours.announce(&drafts, b"a", 3);
        assert_eq!([&mut ours, &mut theirs].map(|it| it.latest(&drafts, b"a")), [2, 3].map(Some));
    }
}
