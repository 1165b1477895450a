//! Finds where a cell's cgroups may go, makes them, and removes them. The monitor does all three.
//!
//! They go only beneath the cgroup that hotcell was started in, or beneath a
//! scope that systemd delegates. Each is locked for its cell's life, so one
//! that can be locked was abandoned.

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{
    AtFlags, Dir, FileType, FlockOperation, Mode, OFlags, flock, mkdirat, open, openat, unlinkat,
};

use super::cgroup::{Cgroup, Controller, memberships, set};
use super::systemd;
use crate::mount_table::{self, Mounted};
use crate::processes::read_at;

const PREFIX: &str = "hotcell-cell-";

#[derive(Default)]
pub struct CellCgroups {
    claims: Vec<Claim>,
    /// Why a cgroup could not be had, for a policy that insists on one.
    pub obstacles: Vec<String>,
}

struct Claim {
    parent: OwnedFd,
    name: String,
    cgroup: Cgroup,
}

impl CellCgroups {
    pub fn claim() -> Self {
        let mut cgroups = Self::default();
        let mounts = mount_table::read().unwrap_or_default();
        let mut wanted = Controller::ALL.to_vec();
        for line in memberships().lines() {
            let Some((names, path)) = membership(line) else { continue };
            let named =
                |controller: &Controller| names.split(',').any(|name| name == controller.name());
            let controllers: Vec<_> =
                wanted.extract_if(.., |controller| named(controller)).collect();
            if let Some(first) = controllers.first() {
                let folder = mounted_at(&mounts, Some(first.name()), path);
                cgroups.add(
                    folder
                        .and_then(|folder| Claim::make(open_folder(&folder)?, false, controllers)),
                );
            }
        }
        // A scope takes milliseconds, which `cpu` alone is not worth.
        if wanted.iter().any(|&controller| controller != Controller::Cpu) {
            cgroups.add(claim_unified(&mounts, &wanted));
        }
        cgroups
    }

    pub fn cgroups(&self) -> impl Iterator<Item = &Cgroup> {
        self.claims.iter().map(|claim| &claim.cgroup)
    }

    /// Removes what cells left whose monitors were killed.
    pub fn clear_abandoned(&self) {
        for claim in &self.claims {
            for name in subfolders(&claim.parent).filter(|name| name.starts_with(PREFIX)) {
                if let Ok(folder) = lock(&claim.parent, &name) {
                    remove(&claim.parent, &name, &folder);
                }
            }
        }
    }

    pub fn release(&self) {
        for claim in &self.claims {
            remove(&claim.parent, &claim.name, &claim.cgroup.folder);
        }
    }

    fn add(&mut self, claim: Result<Claim>) {
        match claim {
            Ok(claim) => self.claims.push(claim),
            Err(obstacle) => self.obstacles.push(format!("{obstacle:#}")),
        }
    }
}

impl Claim {
    fn make(parent: OwnedFd, unified: bool, controllers: Vec<Controller>) -> Result<Self> {
        // Another monitor may take it for abandoned before we lock it.
        for _ in 0..8 {
            let name = format!("{PREFIX}{}", random_name()?);
            mkdirat(&parent, &name, Mode::from(0o755)).context("cannot make a cgroup")?;
            if let Ok(folder) = lock(&parent, &name)
                && read_at(&folder, "cgroup.procs").is_some()
            {
                return Ok(Self { parent, name, cgroup: Cgroup { folder, unified, controllers } });
            }
        }
        bail!("new cgroups keep vanishing")
    }
}

fn claim_unified(mounts: &[Mounted], wanted: &[Controller]) -> Result<Claim> {
    let own_folder = || -> Result<OwnedFd> {
        let memberships = memberships();
        let own = memberships.lines().filter_map(membership).find(|(names, _)| names.is_empty());
        open_folder(&mounted_at(mounts, None, own.context("the machine has no cgroup v2")?.1)?)
    };
    let listed = |folder: &OwnedFd, file| -> Vec<Controller> {
        let names = read_at(folder, file).unwrap_or_default();
        wanted
            .iter()
            .copied()
            .filter(|wanted| names.split_whitespace().any(|name| name == wanted.name()))
            .collect()
    };
    // Only the root cgroup can both hold us and hand controllers down.
    let own = own_folder()?;
    let handed_down = listed(&own, "cgroup.subtree_control");
    if handed_down.contains(&Controller::Memory)
        && let Ok(claim) = Claim::make(own, true, handed_down)
    {
        return Ok(claim);
    }
    systemd::enter_scope(&format!("hotcell-{}.scope", random_name()?))?;
    let scope = own_folder()?;
    let controllers = listed(&scope, "cgroup.controllers");
    ensure!(!controllers.is_empty(), "systemd delegates no controller");
    mkdirat(&scope, "hands", Mode::from(0o755))
        .context("cannot make a cgroup in systemd's scope")?;
    set(scope.as_fd(), "hands/cgroup.procs", "0")?;
    let enable: Vec<_> =
        controllers.iter().map(|controller| format!("+{}", controller.name())).collect();
    set(scope.as_fd(), "cgroup.subtree_control", &enable.join(" "))?;
    Claim::make(scope, true, controllers)
}

/// The cgroup that this process is in.
pub(super) fn own_cgroup(controller: Controller) -> Result<Cgroup> {
    let (mounts, memberships) = (mount_table::read()?, memberships());
    let find = |wanted: &str| {
        memberships
            .lines()
            .filter_map(membership)
            .find(|(names, _)| names.split(',').any(|name| name == wanted))
    };
    let (names, path) = find(controller.name()).or_else(|| find("")).context("no such cgroup")?;
    let unified = names.is_empty();
    let folder = open_folder(&mounted_at(&mounts, (!unified).then(|| controller.name()), path)?)?;
    Ok(Cgroup { folder, unified, controllers: vec![controller] })
}

/// The controllers and the path in a line of `/proc/self/cgroup`.
fn membership(line: &str) -> Option<(&str, &str)> {
    line.split_once(':')?.1.split_once(':')
}

/// The folder of the cgroup `path`, in a version 1 controller's hierarchy or else the unified one.
fn mounted_at(mounts: &[Mounted], controller: Option<&str>, path: &str) -> Result<PathBuf> {
    let fits = |mount: &&Mounted| match controller {
        Some(name) => mount.kind == "cgroup" && mount.options.split(',').any(|it| it == name),
        None => mount.kind == "cgroup2",
    };
    let mut folders = mounts.iter().filter(fits).filter_map(|mount| {
        let beneath = Path::new(path).strip_prefix(&mount.top).ok()?;
        (!beneath.starts_with("..")).then(|| mount.point.join(beneath))
    });
    folders.next_back().context("hotcell's own cgroup is not mounted")
}

fn open_folder(path: &Path) -> Result<OwnedFd> {
    let folder = open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
    let folder = folder.with_context(|| format!("cannot open {}", path.display()))?;
    // Something else may be mounted over it.
    let is_cgroup = rustix::fs::statat(&folder, "cgroup.procs", AtFlags::empty()).is_ok();
    ensure!(is_cgroup, "{} is not a cgroup", path.display());
    Ok(folder)
}

fn lock(parent: &OwnedFd, name: &str) -> rustix::io::Result<OwnedFd> {
    let folder = openat(parent, name, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    flock(&folder, FlockOperation::NonBlockingLockExclusive)?;
    Ok(folder)
}

/// The kernel refuses while a process is left in it.
fn remove(parent: &OwnedFd, name: &str, folder: &OwnedFd) {
    for slot in subfolders(folder).collect::<Vec<_>>() {
        let _ = unlinkat(folder, slot, AtFlags::REMOVEDIR);
    }
    let _ = unlinkat(parent, name, AtFlags::REMOVEDIR);
}

fn subfolders(folder: &OwnedFd) -> impl Iterator<Item = String> + use<> {
    let entries = Dir::read_from(folder).into_iter().flatten().map_while(Result::ok);
    let names = entries.filter(|entry| entry.file_type() == FileType::Directory);
    names
        .filter_map(|entry| entry.file_name().to_str().ok().map(str::to_owned))
        .filter(|name| !name.starts_with('.'))
}

/// It begins with the monitor's number, which tells a person whose it is.
fn random_name() -> Result<String> {
    Ok(format!("{}-{}", std::process::id(), &hotcell_fs::random_name()?[..8]))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOUNTS: &str = "\
        40 36 0:36 /docker/1 /sys/fs/cgroup/cpu,cpuacct rw master:3 - cgroup cgroup rw,cpu,cpuacct\n\
        41 36 0:37 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n\
        46 36 0:42 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw";

    #[test]
    fn a_cgroup_is_found_beneath_the_top_of_its_mount() {
        let mounts = mount_table::parse(MOUNTS.as_bytes());
        let find = |controller, path| mounted_at(&mounts, controller, path).ok();
        assert_eq!(find(Some("cpu"), "/docker/1/a"), Some("/sys/fs/cgroup/cpu,cpuacct/a".into()));
        assert_eq!(find(None, "/user.slice"), Some("/sys/fs/cgroup/unified/user.slice".into()));
        assert_eq!(find(Some("cpu"), "/docker/2"), None);
        assert_eq!(find(None, "/../other"), None);
        assert_eq!(find(Some("memory"), "/"), None);
    }
}
