//! Has the spools folded and old runs removed, now and then.
//!
//! A process of its own does that, so that no brain ever waits for SQLite or keeps it in memory.
//! A brain's writer thread starts it, and another thread reaps it if the brain lives that long.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use super::Layout;

/// How often `gc` runs by itself.
const PERIOD: Duration = Duration::from_secs(24 * 3600);
/// It also runs when this many spools wait, which one run in 16 counts.
const MOST_SPOOLS: usize = 256;
/// And when a live run has grown by this many bytes.
const MOST_UNFOLDED: u64 = 4 << 20;
/// But never twice within this time.
const PAUSE: Duration = Duration::from_secs(60);

/// Decides, for one run's writer, when to start `gc`.
pub struct GcSchedule {
    counts_spools: bool,
    looked: Option<Instant>,
    folded: u64,
}

impl GcSchedule {
    pub fn new(run: &str) -> Self {
        Self { counts_spools: run.ends_with('0'), looked: None, folded: 0 }
    }

    /// Starts the upkeep if it is due. Returns what the last one had to say, if nobody has heard it.
    pub fn start_if_due(&mut self, layout: &Layout, spooled: u64) -> Option<String> {
        if self.looked.is_some_and(|looked| looked.elapsed() < PAUSE) {
            return None;
        }
        self.looked = Some(Instant::now());
        let Ok(about) = fs::metadata(layout.stamp()) else {
            stamp_now(layout, "");
            return None;
        };
        let stamped = about.modified().ok()?;
        let note = (about.len() > 0).then(|| fs::read_to_string(layout.stamp()).ok()).flatten();
        if note.is_some() {
            stamp(layout, "", stamped);
        }
        let age = stamped.elapsed().unwrap_or_else(|ahead| ahead.duration());
        let is_crowded = || {
            fs::read_dir(layout.spools()).is_ok_and(|mut spools| spools.nth(MOST_SPOOLS).is_some())
        };
        let has_grown = spooled - self.folded >= MOST_UNFOLDED;
        if age >= PERIOD || (age >= PAUSE && (has_grown || (self.counts_spools && is_crowded()))) {
            self.folded = spooled;
            stamp_now(layout, "");
            start_gc();
        }
        note
    }
}

/// Notes that `gc` has run, with a sentence for the next run to pass on.
pub fn stamp_now(layout: &Layout, note: &str) {
    stamp(layout, note, SystemTime::now());
}

fn stamp(layout: &Layout, note: &str, time: SystemTime) {
    // Checkpoints may have something to say before any run has made the folder.
    if !note.is_empty() {
        let _ = hotcell_places::make_private_folder(&layout.root);
    }
    let mut options = File::options();
    let opened = options.write(true).create(true).truncate(true).mode(0o600).open(layout.stamp());
    // Without it, the upkeep is only early or late.
    let _ = opened.and_then(|mut file| {
        std::io::Write::write_all(&mut file, note.as_bytes())?;
        file.set_modified(time)
    });
}

/// Starts `hotcell gc` in the background, unless the last one still runs, which on a busy machine
/// can take minutes.
pub fn start_gc() {
    static REAPER: Mutex<Option<JoinHandle<()>>> = Mutex::new(None);
    let mut reaper = REAPER.lock().unwrap_or_else(PoisonError::into_inner);
    if reaper.as_ref().is_some_and(|reaper| !reaper.is_finished()) {
        return;
    }
    // Not by its name, which may be in a workspace or have been upgraded.
    let mut command = Command::new("/proc/self/exe");
    // It starts a session of its own, which the leader of a group could not.
    command.arg0("hotcell").args(["gc", "--unattended"]).current_dir("/");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    match command.spawn() {
        Ok(mut child) => *reaper = thread::Builder::new().spawn(move || _ = child.wait()).ok(),
        Err(error) => tracing::warn!(%error, "cannot start the record's upkeep"),
    }
}
