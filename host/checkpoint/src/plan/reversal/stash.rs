//! Keeps the ref of a stash in step with its log. `git stash pop` applies what the ref names and
//! drops the log's last entry, so it would lose a stash if the two differed.

use std::path::Path;

use anyhow::Result;
use hotcell_git::undo::{newest_in, stash_of_log};
use hotcell_store::Entry;

use super::Reversal;

impl Reversal<'_, '_> {
    /// If the phase merges the log of a stash at `path`, has the ref name that log's last entry.
    pub(super) fn follow_log_of_stash(&mut self, path: &Path) -> Result<()> {
        let merge = self.phase.writes.get(path).filter(|it| it.is_merge);
        let Some((log, top)) = merge.zip(stash_of_log(path)) else { return Ok(()) };
        let (logs, obeyed) = ([log.step.before.clone(), log.step.after.clone()], log.obeyed);
        let seen = self.seen(&top)?;
        let present = self.phase.writes.get(&top).map_or(seen.entry(), |it| it.step.before.clone());
        let bytes = |end: &Option<Entry>| self.merges.bytes(end.as_ref()?.content()?, self.looker);
        let [old, new] = logs.map(|log| Some([newest_in(&bytes(&log)?)?, b"\n"].concat()));
        if present.is_some() && bytes(&present) != old {
            // The log does not account for the ref, which is then judged as any other.
            return Ok(());
        }
        let wanted = match new {
            Some(_) if new == old => present,
            Some(line) => Some(self.merges.keep(line, 0o644, self.looker)?),
            None => {
                self.phase.writes.entry(path.to_owned()).and_modify(|it| it.step.after = None);
                None
            }
        };
        self.conflicts.remove(&top);
        self.write(&top, seen, wanted, obeyed, false);
        Ok(())
    }
}
