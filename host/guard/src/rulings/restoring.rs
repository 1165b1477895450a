//! Judges the versions that an undo is about to write on the host.
//!
//! An agent's undo may do what its work could. A person's may also bring back whatever the host
//! obeyed before, but not what work wrote while a path was free.

use std::path::Path;

use super::class::{Class, GitPart};
use super::verdict::Verdict;
use super::{Judge, Ruled};
use crate::Restorer;
use crate::protected::Reason;
use crate::version::{Version, unlink_work_trees};

impl Judge<'_, '_> {
    /// Whether an agent's undo may give the regular file at `path` this version, or remove it.
    pub fn may_restore(&mut self, path: &Path, wanted: Option<&Version>) -> bool {
        let (Class::Protected(reason @ Reason::Rule(_)), Ok(host)) =
            (self.classifier().of(path, false), Version::at(path))
        else {
            return false;
        };
        self.mask_on(path).is_none()
            && self.may_land(path, &reason, host.as_ref(), wanted)
            // The undo can be undone in turn.
            && host.is_none_or(|host| self.ledger.vouching.note(path, &host).is_ok())
    }

    pub fn admit_restore(
        &mut self,
        path: &Path,
        wanted: Option<&Version>,
        by: Restorer,
    ) -> Ruled<bool> {
        let looked = self.look(path)?;
        let is_symlink = wanted.into_iter().chain(&looked.host).any(Version::is_symlink);
        let class = self.classifier().of(path, is_symlink);
        let is_head = matches!(class, Class::Git(GitPart::Head, _));
        let is_trusted = by.is_person && by.was_obeyed;
        if looked.host.is_none() && (is_head || !is_trusted) {
            self.before_making(path, &class)?;
        }
        match class {
            // The host has obeyed these bytes, but work may since have changed what they lead to.
            Class::Git(GitPart::DotGit, top) if is_trusted => {
                return Ok(looked.host.is_some() || !self.has_hooks_in_waiting(&top));
            }
            Class::Protected(_) | Class::Git(GitPart::Hook, _) if is_trusted => {
                return Ok(wanted.is_none_or(|it| self.is_target_vouched(path, it)));
            }
            _ if is_trusted => return Ok(true),
            // The plan has judged it, on the repository as that was before any step.
            Class::Protected(Reason::Rule(_)) if !by.is_person && by.was_obeyed => {
                return Ok(!is_symlink);
            }
            Class::Protected(_) => return Ok(!is_symlink && self.may_restore(path, wanted)),
            _ => {}
        }
        let is_admitted = match self.verdict(path, &class, &looked, wanted)? {
            Verdict::Lands => true,
            // The host has read these very bytes before.
            Verdict::LandsAs(_) => by.was_obeyed && matches!(class, Class::Git(GitPart::Config, _)),
            Verdict::Waits(_) | Verdict::WaitsByKey(..) => false,
        };
        match (&class, wanted) {
            _ if !is_admitted => {}
            (Class::Git(GitPart::Head, folder), None) => unlink_work_trees(folder)?,
            (_, Some(new)) if !by.was_obeyed => {
                self.ledger.vouching.before_write(path, b"", &new.bytes)?
            }
            _ => {}
        }
        Ok(is_admitted)
    }
}
