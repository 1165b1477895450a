//! Judges one version of a guarded file: whether the host gets it, or a person must be asked.

use std::path::{Component, Path};

use hotcell_policy::POLICY_NAME;
use hotcell_text::escaped_path;
use rustix::io::Errno;

use super::class::{Class, MERCURIAL};
use super::{Judge, Looked, Ruled};
use crate::checkouts::Part;
use crate::protected::Reason;
use crate::version::{Version, are_alike};

pub enum Verdict {
    /// The host gets what work wants.
    Lands,
    /// The host gets this in its place, and nobody is asked.
    LandsAs(Version),
    /// A person is asked. The reason completes "it is …".
    Waits(String),
    /// The host gets this much of git's configuration, and a person is asked about the rest.
    WaitsByKey(Option<Version>, String),
}

impl Verdict {
    pub(super) fn lands_if(condition: bool, reason: &Reason) -> Self {
        if condition { Self::Lands } else { Self::Waits(reason.to_string()) }
    }
}

impl Judge<'_, '_> {
    /// `wanted` differs from what the cell sees of the host's file. Without one, that is to go.
    pub(super) fn verdict(
        &mut self,
        path: &Path,
        class: &Class,
        looked: &Looked,
        wanted: Option<&Version>,
    ) -> Ruled<Verdict> {
        let host = looked.host.as_ref();
        Ok(match class {
            Class::Staging => return Err(Errno::ACCESS.into()),
            Class::Git(part, folder) => self.verdict_on_git(path, *part, folder, looked, wanted)?,
            Class::Free | Class::Private if looked.cleaned.is_some() => {
                return Err(self.masked(Errno::ROFS, path));
            }
            Class::Free | Class::Private => Verdict::Lands,
            Class::RepositoryLink if wanted.is_none_or(|it| is_usual_link(path, it)) => {
                Verdict::Lands
            }
            Class::RepositoryLink => return Err(self.refusal_of_link(path)),
            // The person's credentials would go.
            Class::Protected(reason) | Class::Checkout(_, reason) if looked.cleaned.is_some() => {
                Verdict::Waits(reason.to_string())
            }
            Class::Checkout(part, reason) => {
                self.verdict_on_checkout(path, *part, reason, host, wanted)
            }
            Class::Protected(reason) => {
                Verdict::lands_if(self.may_land(path, reason, host, wanted), reason)
            }
        })
    }

    pub(super) fn refusal_of_link(&self, path: &Path) -> super::Refusal {
        let why = "cannot be a symlink, because the host's version control would write through it.";
        self.refusal(Errno::PERM, path, why)
    }

    pub(super) fn may_land(
        &mut self,
        path: &Path,
        reason: &Reason,
        host: Option<&Version>,
        wanted: Option<&Version>,
    ) -> bool {
        let could_go = |host: &Version| self.ledger.may_go.get(path) == Some(&host.digest());
        if wanted.is_none() && host.is_some_and(could_go) {
            return true;
        }
        // No later cell would find such a link, and protect its target.
        let is_lost = |it: &Version| it.is_symlink() && !self.pass.state.search.reaches(path);
        if matches!(reason, Reason::GitHooks) && wanted.is_some_and(is_lost) {
            return false;
        }
        let is_symlink = wanted.or(host).is_some_and(Version::is_symlink);
        let place = self.place_of(path, is_symlink);
        let is_tracked = host.is_some_and(|host| self.is_gits(path, &place, host));
        if !self.confines(path, reason, host)
            && !self.original_confines(path, reason, &place.original)
        {
            return (host.is_none() || is_tracked)
                && wanted.is_none_or(|it| self.is_vouched(path, &place, it));
        }
        // A nested work tree may have what the workspace has now, and nothing older.
        let Some(original) = place.original.filter(|original| original != path) else {
            return false;
        };
        let present = Version::at(&original).ok().flatten();
        let is_present = |version| present.is_some() && are_alike(present.as_ref(), version);
        let may_go = host.is_none() || is_present(host) || (place.is_linked && is_tracked);
        may_go
            && wanted.is_none_or(|wanted| {
                is_present(Some(wanted)) && self.is_target_vouched(path, wanted)
            })
    }

    /// The work tree at `top` is being removed, in no set order, and its `.git` is about to go.
    pub(super) fn note_what_may_go(&mut self, top: &Path) {
        for file in Vec::from_iter(self.enforcers.protected.untracked.files_beneath(top).cloned()) {
            if let Ok(Some(host)) = Version::at(&file)
                && let Class::Protected(reason) = self.classifier().of(&file, host.is_symlink())
                && self.may_land(&file, &reason, Some(&host), None)
            {
                self.ledger.may_go.insert(file, host.digest());
            }
        }
    }

    /// Whether the file is one of those that confine the agent.
    fn confines(&self, path: &Path, reason: &Reason, host: Option<&Version>) -> bool {
        // A colleague may have run `init` and committed what it wrote, so no receipt tells of it.
        let names_us = host.is_some_and(|it| {
            let is_settings = path
                .extension()
                .is_some_and(|end| ["json", "jsonc", "toml"].iter().any(|it| end == *it));
            is_settings && memchr::memmem::find(&it.bytes, b"hotcell").is_some()
        });
        confines_by_name(path, reason) || names_us || self.was_written_by_init(path)
    }

    fn original_confines(
        &self,
        path: &Path,
        reason: &Reason,
        original: &Option<std::path::PathBuf>,
    ) -> bool {
        original.as_ref().filter(|original| *original != path).is_some_and(|original| {
            self.confines(original, reason, Version::at(original).ok().flatten().as_ref())
        })
    }

    fn was_written_by_init(&self, path: &Path) -> bool {
        let receipts = std::fs::read(self.ledger.places.init_receipts()).unwrap_or_default();
        let receipts: serde_json::Value = serde_json::from_slice(&receipts).unwrap_or_default();
        receipts["files"]
            .get(path.as_os_str().as_encoded_bytes().escape_ascii().to_string())
            .is_some()
    }

    fn verdict_on_checkout(
        &mut self,
        path: &Path,
        part: Part,
        reason: &Reason,
        host: Option<&Version>,
        wanted: Option<&Version>,
    ) -> Verdict {
        let search = &self.pass.state.search;
        let is_harmless = match (part, host, wanted) {
            (Part::Settings(dialect), ..) => host
                .into_iter()
                .chain(wanted)
                .all(|it| dialect.harmless_part(&it.bytes) == it.bytes),
            (Part::Pointer(_) | Part::ConfigId, _, None) => true,
            (Part::Pointer(pointer), _, Some(wanted)) => {
                pointer.is_harmless(path, &wanted.bytes, search)
            }
            // An id picks a file of settings in the person's home. A new one picks none.
            (Part::ConfigId, Some(host), _) => return Verdict::LandsAs(host.clone()),
            (Part::ConfigId, None, Some(wanted)) => match hotcell_text::random::hex::<10>() {
                Ok(id) => return Verdict::LandsAs(wanted.with_bytes(id.into_bytes())),
                Err(_) => false,
            },
        };
        Verdict::lands_if(is_harmless, reason)
    }
}

fn confines_by_name(path: &Path, reason: &Reason) -> bool {
    matches!(reason, Reason::PolicyFile | Reason::GitHooks) || path.ends_with(POLICY_NAME)
}

/// Whether it is a symlink of a kind that git or Mercurial makes, and leads nowhere else.
pub fn is_usual_link(path: &Path, link: &Version) -> bool {
    let text = link.as_path();
    let leads_down = text.components().all(|part| matches!(part, Component::Normal(_)));
    // Work can make a folder of the target, so the link must have a name that nothing is kept under.
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_usual = if path.iter().any(|name| name == MERCURIAL) {
        // A lock names its holder as `host:pid`.
        (name.trim_end_matches(".break").ends_with("lock") && escaped_path(text).contains(':'))
            || (name.starts_with("checklink") && text == Path::new("checklink-target"))
    } else {
        // Git makes `tXXXXXX` to learn whether it can make symlinks.
        let is_probe = name.len() == 7
            && name.starts_with('t')
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric());
        (name == "HEAD" && text.starts_with("refs")) || (is_probe && text == Path::new("testing"))
    };
    !link.is_symlink() || (leads_down && is_usual)
}
