//! The grants in the user's own policy files for a repository and a work tree.

use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_places::{Places, resolved};
use hotcell_text::escaped_path;

use super::document::Document;
use super::layer::entries;
use super::pattern::file_pattern;
use super::stack::{drop_mounts_for_others, grants_files};
use super::{Access, Mode, keys, source};

/// Lists every entry that has the form that [`super::save_grant`] writes, whoever wrote it.
pub fn saved_grants(places: &Places) -> Result<Vec<Access>> {
    let mut all = Vec::new();
    for file in grants_files(places) {
        let mut more = saved_in(&file, places)?;
        more.retain(|access| !all.contains(access));
        all.extend(more);
    }
    Ok(all)
}

fn saved_in(named: &Path, places: &Places) -> Result<Vec<Access>> {
    if !source::is_present(named)? {
        return Ok(Vec::new());
    }
    let file = resolved(named);
    let text = source::read_text(&file, &places.workspace)?;
    let mut layer =
        Document::new(&escaped_path(&file), named.parent(), &text, places).read(keys::read)?;
    drop_mounts_for_others(&mut layer, named, places);

    let mounts = entries(&layer.mounts).iter().map(|set| &set.value);
    let mounts = mounts.filter(|mount| {
        (mount.host == mount.guest || mount.is_by_symlink()) && mount.mode != Mode::Cow
    });
    let mounts =
        mounts.map(|it| Access::Path { path: it.guest.clone(), writable: it.mode == Mode::Rw });
    let files = layer.private.iter().filter_map(|lift| {
        let pattern = lift.rule.pattern.strip_prefix('!')?;
        let writable = layer.protected.iter().all(|guard| guard.rule.pattern != pattern);
        Some(Access::Path { path: places.workspace.join(file_named(pattern)?), writable })
    });
    let allowed =
        entries(&layer.network.allow).iter().map(|set| Access::Network(set.value.clone()));
    let published = entries(&layer.network.publish).iter().map(|set| Access::Publish(set.value));
    let git = layer.git.rights().into_iter().map(|(right, _)| Access::Git(right));
    let devices = entries(&layer.devices).iter().map(|set| Access::Device(set.value.clone()));
    let http = entries(&layer.network.rules.exceptions).iter();
    let http = http.map(|set| Access::Http(set.value.clone()));
    Ok(mounts
        .chain(files)
        .chain(allowed)
        .chain(published)
        .chain(git)
        .chain(http)
        .chain(devices)
        .collect())
}

/// The inverse of [`file_pattern`].
fn file_named(pattern: &str) -> Option<PathBuf> {
    let mut characters = pattern.strip_prefix("./")?.chars();
    let plain = std::iter::from_fn(|| match characters.next()? {
        '\\' => characters.next(),
        other => Some(other),
    });
    let path: PathBuf = PathBuf::from(plain.collect::<String>()).components().collect();
    (file_pattern(&path) == pattern).then_some(path)
}
