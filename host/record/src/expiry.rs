//! Which runs `gc` removes.

use std::fs::{self, File};
use std::time::Duration;

use anyhow::Result;

use super::event::now;
use super::run::{Run, State};
use super::{Archive, database, spool};

/// A spool with no event is a killed brain's once it is this old.
const ABANDONED: Duration = Duration::from_secs(3600);

/// The runs that there were, as [`Archive::expire`] has divided them.
pub struct Expired {
    /// The runs that are gone from the record.
    pub removed: Vec<Run>,
    /// The runs that stay.
    pub kept: Vec<Run>,
}

impl Archive {
    /// Removes the runs that ended more than `age` ago, and then the oldest until the rest fit `size`.
    pub fn expire(&mut self, age: Duration, size: u64) -> Result<Expired> {
        let mut runs = self.runs()?;
        // A run that is damaged can lack an end and yet be over.
        for run in runs.iter_mut().filter(|run| run.state == State::Running) {
            if !File::open(self.layout.spool(&run.id)).is_ok_and(|it| spool::is_locked(&it)) {
                // It may also have ended this moment.
                *run = self.chain(&run.id).map_or_else(|_| run.clone(), |chain| chain.run);
                run.state = State::Killed;
            }
        }
        let mut expired = choose(runs, now().saturating_sub(age.as_millis() as u64), size);
        match (!expired.removed.is_empty()).then(|| self.remove(&expired.removed)) {
            // The caller may still make room elsewhere.
            Some(Err(error)) if database::is_full(&error) => {
                self.notes.push("The disk is too full to remove old runs. Run `gc` again.".into());
                expired.kept.append(&mut expired.removed);
            }
            removed => removed.unwrap_or(Ok(()))?,
        }
        for id in spool::list(&self.layout)? {
            let path = self.layout.spool(&id);
            let Ok(file) = File::open(&path) else { continue };
            let age = file.metadata().ok().and_then(|about| about.modified().ok()?.elapsed().ok());
            if age > Some(ABANDONED)
                && !spool::is_locked(&file)
                && matches!(self.spooled(&id), Ok(None))
            {
                let _ = fs::remove_file(path);
            }
        }
        Ok(expired)
    }
}

fn choose(mut runs: Vec<Run>, oldest: u64, size: u64) -> Expired {
    let last_active = |run: &Run| run.ended.unwrap_or(run.started);
    runs.sort_by_key(last_active);
    let is_old = |run: &Run| run.state != State::Running && last_active(run) < oldest;
    let (mut removed, mut kept): (Vec<_>, Vec<_>) = runs.into_iter().partition(is_old);
    let mut total = kept.iter().fold(0_u64, |sum, run| sum.saturating_add(run.bytes));
    removed.extend(kept.extract_if(.., |run| {
        // Without the run that finished it, the earlier ones would look unfinished.
        let is_needed = run.resumable || run.resumes.is_some();
        let goes = total > size && run.state != State::Running && !is_needed;
        total = total.saturating_sub(if goes { run.bytes } else { 0 });
        goes
    }));
    Expired { removed, kept }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_live_run_always_stays_and_an_unfinished_one_until_it_is_old() {
        let run = |id: &str, state, ended, resumable| Run {
            id: id.into(),
            state,
            ended,
            resumable,
            bytes: 10,
            ..Run::default()
        };
        let runs = vec![
            run("live", State::Running, None, false),
            run("old loop", State::Killed, Some(5), true),
            run("loop", State::Killed, Some(20), true),
            run("older", State::Ended, Some(30), false),
            run("newer", State::Ended, Some(40), false),
        ];
        let kept = |size| -> Vec<_> {
            choose(runs.clone(), 10, size).kept.into_iter().map(|run| run.id).collect()
        };
        assert_eq!(kept(40), ["live", "loop", "older", "newer"]);
        assert_eq!(kept(39), ["live", "loop", "newer"]);
        assert_eq!(kept(0), ["live", "loop"]);
    }
}
