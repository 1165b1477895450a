//! Carries out a person's answer to a proposal.

use std::ffi::OsStr;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hotcell_text::escaped_path;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::{Proposal, Proposals, Version, Versions};
use crate::version;

impl Proposals {
    /// Makes the change on the host. After an error the proposal still waits.
    pub fn approve(&self, proposal: &Proposal) -> Result<()> {
        let (path, name) = (proposal.path(), escaped_path(proposal.path()));
        let Versions { before, after } = self.versions(proposal)?;
        ensure!(
            !proposal.is_stale(),
            "{name} has changed on the host since this was proposed\n\
             Take over by hand what you want of it, and deny it."
        );
        let host = Version::at(path).with_context(|| format!("cannot read {name}"))?;
        let after =
            match (host, before, after) {
                (Some(host), before, Some(after))
                    if !version::are_alike(Some(&host), before.as_ref()) =>
                {
                    let before = before.map(|it| it.bytes).unwrap_or_default();
                    let merged = match proposal.is_by_key() {
                        true => hotcell_git::merge(&host.bytes, &before, &after.bytes, &|_| true)
                            .map(|it| it.text),
                        false => diffy::merge_bytes(&before, &host.bytes, &after.bytes).ok(),
                    };
                    Some(host.with_bytes(merged.with_context(|| format!(
"the change does not fit {name}, whose credentials the cell did not see\n\
 Take over by hand what you want of it, and deny it."
))?))
                }
                (_, _, after) => after,
            };
        let written = match after {
            Some(after) => make_folders_above(path).and_then(|()| Version::overwrite(&after, path)),
            None => version::remove(path),
        };
        written.with_context(|| format!("cannot change {name}"))?;
        self.discard(proposal)
    }

    /// Forgets the change. Running cells go back to the host's version, and are told.
    pub fn deny(&self, proposal: &Proposal) -> Result<()> {
        self.discard(proposal)?;
        if self.at(proposal.path()).is_none() {
            version::remove_stand_in(proposal.path());
        }
        Ok(())
    }
}

fn make_folders_above(path: &Path) -> std::io::Result<()> {
    let flags = OFlags::PATH | OFlags::DIRECTORY;
    let mut folder = hotcell_fs::open(Path::new("/"), flags)?;
    let names: Vec<&OsStr> = path.parent().into_iter().flatten().skip(1).collect();
    for name in names {
        folder = match hotcell_fs::open_name(&folder, name, flags) {
            Err(Errno::NOENT) => {
                rustix::fs::mkdirat(&folder, name, Mode::from_raw_mode(0o777))?;
                hotcell_fs::open_name(&folder, name, flags)?
            }
            opened => opened?,
        };
    }
    Ok(())
}
