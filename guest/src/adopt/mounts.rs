//! Compares the container's mounts with those that the policy asks for.

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use hotcell_protocol::message::{Expected, Reach};

use crate::mount_table::{self, Mounted};

/// What engines mount in every container.
const ENGINES_FILES: [&str; 4] =
    ["/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/run/.containerenv"];
const KERNELS_FOLDERS: [&str; 3] = ["/proc", "/sys", "/dev"];
/// Beneath those, nothing of a disk belongs, but for the empty folder that some engines mask with.
const KERNELS_KINDS: [&str; 9] =
    ["proc", "sysfs", "tmpfs", "devtmpfs", "devpts", "mqueue", "cgroup", "cgroup2", "selinuxfs"];

pub fn check(expected: &[Expected]) -> Result<()> {
    let table = mount_table::read().context("cannot list the mounts")?;
    let found: HashMap<_, _> = table.into_iter().map(|it| (it.point.clone(), it)).collect();
    ensure!(
        found.get(Path::new("/")).is_some_and(|root| !root.writable),
        "the container's root is writable"
    );
    let mut reaches = HashMap::new();
    for mount in expected {
        // An image may have a symlink on the way, such as /var/tmp or /home.
        let path = fs::canonicalize(mount.path.as_path())
            .unwrap_or_else(|_| mount.path.as_path().to_owned());
        check_one(mount, found.get(&path))
            .with_context(|| format!("the container's {} is not as the policy asks", mount.path))?;
        reaches.insert(path, mount);
    }
    for (path, mount) in found.iter().filter(|(path, _)| !reaches.contains_key(*path)) {
        let is_kernels = KERNELS_FOLDERS.iter().any(|folder| path.starts_with(folder))
            && (KERNELS_KINDS.contains(&&*mount.kind)
                || fs::read_dir(path).is_ok_and(|mut names| names.next().is_none())
                    && !mount.writable);
        let is_engines =
            path.parent().is_none() || ENGINES_FILES.iter().any(|file| path == Path::new(file));
        // The host's own mounts come along with a folder that holds them.
        let around = path
            .ancestors()
            .find_map(|above| reaches.get(above))
            .filter(|tree| tree.identity.is_some());
        let came_along =
            around.is_some_and(|tree| tree.reach != Reach::ReadOnly || !mount.writable);
        ensure!(
            is_kernels || is_engines || came_along,
            "the container has a mount at {} that the policy does not ask for",
            path.display()
        );
    }
    Ok(())
}

fn check_one(mount: &Expected, found: Option<&Mounted>) -> Result<()> {
    let path = mount.path.as_path();
    let is_refused = |outcome: std::io::Result<_>| {
        outcome.is_err_and(|cause| cause.kind() == ErrorKind::PermissionDenied)
    };
    match (mount.reach, found) {
        (Reach::Tolerated, _) => return Ok(()),
        (_, None) => bail!("nothing is mounted there"),
        (Reach::Writable, Some(found)) => ensure!(found.writable, "it is read-only"),
        (_, Some(found)) => ensure!(!found.writable, "it is writable"),
    }
    if mount.reach == Reach::Unreachable {
        ensure!(is_refused(fs::metadata(path).map(drop)), "it can be reached");
        return Ok(());
    }
    let about = fs::metadata(path)?;
    ensure!(
        mount.identity.is_none_or(|identity| identity == (about.dev(), about.ino())),
        "it is not the host's file of that name"
    );
    ensure!(
        mount.reach != Reach::Hidden || is_refused(fs::File::open(path).map(drop)),
        "it can be opened"
    );
    Ok(())
}
