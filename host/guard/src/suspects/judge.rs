//! Decides what the cell sees of each suspect file: all of it, a cleaned copy, or nothing.

use std::io;
use std::path::Path;

use hotcell_credentials::{Cause, Kind, Suspicion, Verdict};
use hotcell_fs::{Stat, is_refusal};
use hotcell_protocol::message::Cover;

use super::{Suspects, ordinary, tracked};
use crate::Activity;
use crate::git::Repositories;
use crate::masks::{LARGEST_COMPARED, Masks, Secret};
use crate::pass::Pass;

use crate::watch::Trigger;

/// The stand-ins of one pass travel in one request. A file beyond that is withheld.
const MOST_STAND_IN_BYTES: usize = 8 << 20;

/// What the other parts of the guard know and do, for the judging of one file.
pub struct Context<'a, 'b> {
    pub masks: &'a mut Masks,

    pub repositories: &'a mut Repositories,
    pub pass: &'a mut Pass<'b>,
}

impl Suspects {
    /// Judges what is due. That can queue more visits, and the ordinary files wait for those.
    pub fn judge(&mut self, context: &mut Context) {
        if self.due.is_empty() && !self.ordinary.is_empty() {
            let files = std::mem::take(&mut self.ordinary);
            let (masks, activity) = (&*context.masks, context.pass.activity);
            let read = |path: &Path, limit| self.read(path, limit, masks, activity);
            self.due = ordinary::sift(&files, context.repositories, read);
        }
        let is_idle = context.pass.activity == Activity::Idle;
        for path in self.locked.waiting().filter(|_| is_idle) {
            self.due.entry(path.clone()).or_insert(Trigger::Seen);
        }
        let due = context.pass.state.search.originals_first(std::mem::take(&mut self.due));
        let mut room = MOST_STAND_IN_BYTES;
        for (path, trigger) in due {
            if let Some(stat) = hotcell_fs::stat(&path).filter(|stat| stat.kind.is_file()) {
                self.judge_file(&path, &stat, trigger, &mut room, context);
            }
        }
        if is_idle {
            self.locked = Default::default();
        }
        if self.saves_findings
            && let Err(error) = self.findings.save()
        {
            context
                .pass
                .note(format!("Later cells may miss a secret that this one found: {error:#}."));
        }
    }

    fn judge_file(
        &mut self,
        path: &Path,
        stat: &Stat,
        trigger: Trigger,
        room: &mut usize,
        context: &mut Context,
    ) {
        // A rule that came to hold for it meanwhile is stricter.
        if context.masks.is_ruled(path) {
            return;
        }
        let old = context.masks.hidden().get(path).map(|it| (it.secret.clone(), it.cover.clone()));

        let Some((suspicion, verdict)) = self.examine(path, stat, context) else {
            // A file that is being saved in place has no secret yet.
            if context.pass.activity == Activity::Working
                && trigger != Trigger::Closed
                && let Some((secret, cover)) = old
            {
                context.pass.revisit_at_settling(path);
                return context.masks.hide(path, stat, secret, cover, context.pass);
            }
            let had_secret = old.is_some() || self.is_found(path);
            self.findings.set(path, None);
            return context.masks.show(path, had_secret.then_some(stat), context.pass);
        };
        // Work may have made the file since this pass began.
        self.claims.read();
        if old.is_none() && (self.claims.has(stat) || self.locked.is_waiting(stat)) {
            match self.read(path, LARGEST_COMPARED, context.masks, context.pass.activity) {
                Ok(content) => {
                    context.masks.remember(path, &content, context.pass);
                    return context.masks.show(path, Some(stat), context.pass);
                }
                Err(error) if is_refusal(&error) && self.locked.has_waited(stat) => return,
                Err(_) => {}
            }
        }
        let (cause, cover) = match verdict {
            Verdict::Cleaned(text) if text.len() <= *room => {
                *room -= text.len();
                (
                    Cause::Credential,
                    Cover::StandIn { content: text, executable: stat.mode & 0o100 != 0 },
                )
            }
            verdict => {
                let cause =
                    if let Verdict::Withheld(cause) = verdict { cause } else { Cause::Credential };
                let Context { masks, repositories, pass } = context;
                let secret = Secret::Content(suspicion, cause);
                (cause, masks.withheld(path, stat, &secret, repositories, pass))
            }
        };
        self.findings.set(path, Some(suspicion));
        context.masks.hide(path, stat, Secret::Content(suspicion, cause), cover, context.pass);
    }

    /// Only a file that never had a secret may wait for work to rest.
    fn read(
        &mut self,
        path: &Path,
        limit: u64,
        masks: &Masks,
        activity: Activity,
    ) -> io::Result<Vec<u8>> {
        let may_wait = activity != Activity::Idle
            && !masks.hidden().contains_key(path)
            && !self.is_followed(path);
        self.locked.read(path, limit, may_wait.then_some(&mut self.claims))
    }

    /// The strictest verdict on the file, unless the cell may see all of it.
    fn examine(
        &mut self,
        path: &Path,
        stat: &Stat,
        context: &mut Context,
    ) -> Option<(Suspicion, Verdict)> {
        let search = &context.pass.state.search;
        // A file that is known to matter, or is one of git's, is judged even in a build's output.
        if context.masks.is_stray(path, stat, search)
            && !self.is_followed(path)
            && !context.repositories.is_within_one(path)
        {
            return None;
        }
        let is_in_work_tree = context.repositories.tops_around(path).next().is_some();
        for suspicion in self.suspicions(path, is_in_work_tree, search) {
            let activity = context.pass.activity;
            let content = self.read(path, suspicion.largest(), context.masks, activity);
            let verdict = match suspicion.kind {
                Kind::GitConfig => self.examine_git_config(path, &content, context),
                _ => suspicion.examine(&content, &[]),
            };
            if verdict == Verdict::Open {
                continue;
            }
            let whole = content
                .as_ref()
                .map_err(|_| self.read(path, LARGEST_COMPARED, context.masks, activity));
            let whole = whole.as_ref().map_or_else(|again| again.as_ref().ok(), |it| Some(*it));
            if whole.is_some_and(|it| context.masks.knows(path, it, context.repositories)) {
                return None;
            }
            // Work can put any path into the index, so that excuses no file which had a secret.
            let may_be_tracked = suspicion.is_tracked() || !self.is_found(path);
            let judged = may_be_tracked
                .then(|| tracked::examine(path, suspicion, &content, context.repositories));
            match judged.flatten().unwrap_or((suspicion, verdict)) {
                (_, Verdict::Open) => {}
                judged => return Some(judged),
            }
        }
        None
    }

    fn examine_git_config(
        &mut self,
        path: &Path,
        content: &io::Result<Vec<u8>>,
        context: &mut Context,
    ) -> Verdict {
        let Ok(text) = content else { return Suspicion::GIT_CONFIG.examine(content, &[]) };
        let cleaning = hotcell_git::without_credentials(text);
        if cleaning.has_includes {
            self.include(&hotcell_git::included_by(path, &self.home), context.pass);
        }
        cleaning.verdict
    }
}
