//! The workspace's aliases in a container. An engine makes no symlinks, so each lies in the lasting
//! home or in a small folder of ours.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hotcell_places::{Alias, Places};
use hotcell_protocol::message::Reach;
use hotcell_text::escaped_path;

use super::binds::Binds;
use super::home::make_symlink;
use super::scratch::Scratch;
use crate::system::{may_cover, system_folders};

/// Adds the aliases that have a place: not directly in `/` or `/tmp`, nor in a folder of the image.
pub fn add(
    places: &Places,
    (kept_home, mode): (&Path, u32),
    binds: &mut Binds,
    scratch: &Scratch,
) -> Result<()> {
    let mut aliases = places.aliases();
    // An outer folder is mounted before one that would lie in it.
    aliases.sort_by_key(|alias| alias.named.iter().count());
    let mut ours = Vec::new();
    for (number, Alias { named, real }) in aliases.iter().enumerate() {
        let Some(folder) = named.parent() else { continue };
        if binds.targets().any(|(guest, _)| guest.starts_with(named)) {
            continue;
        }
        let is_images = system_folders()?.iter().any(|system| folder.starts_with(system));
        if binds.around(folder).is_none() && may_cover(folder) && !is_images {
            let name = PathBuf::from(format!("alias-{number}"));
            let own = scratch.folder(&name, 0o755)?;
            for (guest, host) in binds.targets().filter(|(guest, _)| guest.starts_with(folder)) {
                let point = own.join(guest.strip_prefix(folder)?);
                match host.is_dir() {
                    true => make_folders(&own, &point)?,
                    false => {
                        make_folders(&own, point.parent().unwrap_or(&own))?;
                        fs::write(&point, "")?;
                    }
                }
            }
            binds.add(&own, folder, Reach::ReadOnly);
            ours.push(own);
        }
        let Some((top, _)) = binds.around(folder) else { continue };
        let rest = named.strip_prefix(top)?;
        let made = match binds.host_of(top) {
            Some(host) if host == kept_home => Ok(make_symlink(kept_home, rest, real, mode)?),
            // One that lies beneath another alias needs no link of its own.
            Some(host) if ours.contains(&host) && hotcell_fs::is_direct(&host.join(rest))? => {
                let link = host.join(rest);
                make_folders(&host, link.parent().unwrap_or(&host))
                    .and_then(|()| symlink(real, link))
            }
            _ => Ok(()),
        };
        made.with_context(|| format!("cannot repeat the symlink {}", escaped_path(named)))?;
    }
    Ok(())
}

/// Makes `folder` in `top`, for whichever user the container has.
fn make_folders(top: &Path, folder: &Path) -> std::io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut made = folder.ancestors().take_while(|at| *at != top);
    made.try_for_each(|at| fs::set_permissions(at, Permissions::from_mode(0o755)))
}
