//! The files that work is writing, as its gates announce them.
//!
//! A secret that turns up in such a file is the cell's own. A claim ends when the file is closed, so
//! what the person writes into it afterwards is theirs.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use hotcell_fs::Stat;
use hotcell_protocol::decode;
use hotcell_protocol::message::Claim;

/// The kernel merges like events, so a file that was opened twice may be heard to close once.
const AFTER_A_CLOSE: Duration = Duration::from_secs(2);
/// Beyond these, a secret that work writes is hidden from it like one of the person's.
const MOST: usize = 1 << 16;

#[derive(Default)]
struct Open {
    writers: u32,
    last_close: Option<Instant>,
}

#[derive(Default)]
pub struct Claims {
    /// The gates' file, and how much of it was read.
    source: Option<(File, u64)>,
    open: HashMap<Claim, Open>,
    /// Those that have a `last_close`.
    closing: Vec<Claim>,
}

impl Claims {
    pub fn from(file: Option<File>) -> Self {
        Self { source: file.map(|file| (file, 0)), ..Self::default() }
    }

    /// Takes in what the gates have announced. They do so before work can write.
    pub fn read(&mut self) {
        let Some((file, offset)) = &mut self.source else { return };
        let mut room = [0; 200 * Claim::SIZE];
        for _ in 0..MOST / 200 {
            let length = file.read_at(&mut room, *offset).unwrap_or(0);
            for record in room[..length].chunks_exact(Claim::SIZE) {
                *offset += Claim::SIZE as u64;
                if self.open.len() >= MOST {
                    self.open.clear();
                }
                decode(record)
                    .into_iter()
                    .for_each(|it| self.open.entry(it).or_default().writers += 1);
            }
            if length < room.len() {
                return;
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn has(&self, file: &Stat) -> bool {
        self.open.contains_key(&claim_on(file))
    }

    /// `file` was closed so many `times`, or may have been before its folder had a watch.
    pub fn closed(&mut self, file: &Stat, times: u32) {
        if let Some(open) = self.open.get_mut(&claim_on(file)) {
            open.writers = open.writers.saturating_sub(times);
            if open.last_close.replace(Instant::now()).is_none() {
                self.closing.push(claim_on(file));
            }
        }
    }

    /// For before and after a pass, which judges the files that were closed.
    pub fn retire(&mut self) {
        self.closing.retain(|claim| {
            let is_over = self.open.get(claim).is_none_or(|open| {
                open.writers == 0 || open.last_close.is_some_and(|it| it.elapsed() > AFTER_A_CLOSE)
            });
            if is_over {
                self.open.remove(claim);
            }
            !is_over
        });
    }

    /// No work is running.
    pub fn clear(&mut self) {
        (self.open, self.closing) = Default::default();
        if let Some((file, offset @ 1..)) = &mut self.source
            && file.set_len(0).is_ok()
        {
            *offset = 0;
        }
    }
}

fn claim_on(file: &Stat) -> Claim {
    Claim { inode: file.identity.inode, born: file.identity.born.unwrap_or_default() }
}
