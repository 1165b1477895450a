//! What a container sees of the host: the workspace, the policy's mounts and a lasting home.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hotcell_git::Outside;
use hotcell_places::{Places, make_private_folder};
use hotcell_policy::{Exposed, Mode, Policy};
use hotcell_protocol::message::{HANDS_FOLDER, PUBLISHED, RESOLV_CONF, Reach, Surroundings};
use hotcell_text::escaped_path;
use rustix::process::{getegid, geteuid};

use super::account::Account;
use super::aliases;
use super::binds::Binds;
use super::home::make_mount_point;
use super::image::{Contents, Image};
use super::scratch::Scratch;
use crate::outside::{is_private, searched_if_hooks};

const USUAL_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
pub const PUBLISHED_IN_SCRATCH: &str = "published";

pub struct View {
    pub binds: Binds,
    pub exposed: Vec<Exposed>,
    pub env: BTreeMap<OsString, OsString>,
    pub account: Account,
    pub surroundings: Surroundings,
    /// Where the workflow state is, in the container.
    pub state: PathBuf,
    /// Where we keep the cell's home, and the workflow state.
    pub kept: (PathBuf, PathBuf),
}

impl View {
    pub fn plan(
        places: &Places,
        policy: &Policy,
        outside: &Outside,
        image: (&Image, &Contents),
        scratch: &Scratch,
    ) -> Result<Self> {
        let own = (geteuid().as_raw(), getegid().as_raw());
        let ids = policy.container.user.unwrap_or(own);
        // A home that covered the image's system folders would leave nothing to run.
        let covers_system = |home: &Path| {
            home.parent().is_none() || home.starts_with("/usr") || home.starts_with("/etc")
        };
        let home =
            if covers_system(&places.home) { Path::new("/home/hotcell") } else { &places.home };
        let account = Account::new(image.1, ids, &home.to_string_lossy());

        // Another user needs folders that are open to all. The folder above them is not.
        let (suffix, mode) =
            if ids.0 == own.0 { (String::new(), 0o700) } else { (format!("-{}", ids.0), 0o777) };
        let lasting = |mut path: PathBuf| -> Result<PathBuf> {
            path.as_mut_os_string().push(&suffix);
            make_private_folder(&path)?;
            fs::set_permissions(&path, Permissions::from_mode(mode))?;
            Ok(path)
        };
        let kept_home = lasting(policy.cell_state(places).join("container-home"))?;
        let kept_state = lasting(places.workflow_state())?;
        let state = Path::new(HANDS_FOLDER).join("state");

        let mut binds = Binds::default();
        binds.add(&kept_home, home, Reach::Writable);
        binds.add(&kept_state, &state, Reach::Writable);
        binds.add(&scratch.folder(PUBLISHED_IN_SCRATCH, 0o755)?, PUBLISHED, Reach::ReadOnly);
        binds.add(
            &scratch.file("passwd", account.passwd.as_bytes(), 0o644)?,
            "/etc/passwd",
            Reach::ReadOnly,
        );
        binds.add(
            &scratch.file("group", account.group.as_bytes(), 0o644)?,
            "/etc/group",
            Reach::ReadOnly,
        );
        binds.add(
            &scratch.file("resolv.conf", RESOLV_CONF.as_bytes(), 0o644)?,
            "/etc/resolv.conf",
            Reach::ReadOnly,
        );
        let exposed = trees(places, policy, outside, home)?;
        for tree in &exposed {
            // The engine would make a missing mount point, even in the user's own folders.
            match tree.guest.parent().and_then(|parent| binds.around(parent)) {
                Some((top, _)) if binds.host_of(top).as_ref() == Some(&kept_home) => {
                    make_mount_point(
                        &kept_home,
                        tree.guest.strip_prefix(top)?,
                        tree.host.is_dir(),
                        mode,
                    )
                    .with_context(|| {
                        format!(
                            "cannot make a place for {} in the cell's home",
                            escaped_path(&tree.guest)
                        )
                    })?;
                }
                Some(_) => ensure!(
                    binds.host_of(&tree.guest).is_some_and(
                        |point| fs::canonicalize(&point).is_ok_and(|real| real == point)
                    ),
                    "cannot mount {}: it does not exist, and hotcell makes nothing in a folder of the host",
                    escaped_path(&tree.guest)
                ),
                None => {}
            }
            binds.add(
                &tree.host,
                &tree.guest,
                if tree.writable { Reach::Writable } else { Reach::ReadOnly },
            );
        }
        aliases::add(places, (&kept_home, mode), &mut binds, scratch)?;

        // Without SHELL, bash looks the account up at each start.
        let usual = [("PATH", USUAL_PATH), ("SHELL", "/bin/sh")];
        let mut env = BTreeMap::from(usual.map(|(name, value)| (name.into(), value.into())));
        env.extend(image.0.env().map(|(name, value)| (name.into(), value.into())));
        env.insert("HOME".into(), home.into());
        env.extend(["USER", "LOGNAME"].map(|name| (name.into(), account.name.clone().into())));
        let surroundings = crate::surroundings(places, &outside.own);
        Ok(Self {
            binds,
            exposed,
            env,
            account,
            surroundings,
            state,
            kept: (kept_home, kept_state),
        })
    }
}

/// A parent comes before what lies beneath it.
fn trees(places: &Places, policy: &Policy, outside: &Outside, home: &Path) -> Result<Vec<Exposed>> {
    let of_state = policy.state_mounts(places, home);
    let mut read_only = outside.read_only_files();
    read_only.retain(|(host, _)| !is_private(host, places, policy));
    read_only.extend(outside.read_only());
    let is_mounted = |guest: &Path| policy.mounts.iter().any(|it| guest.starts_with(&it.guest));
    let read_only = read_only.iter().filter(|(_, guest)| !is_mounted(guest));
    let mut trees: BTreeMap<_, _> = read_only.map(|(host, guest)| (guest, (host, false))).collect();
    trees.extend(of_state.iter().map(|it| (&it.guest, (&it.host, it.writable))));
    for folder in outside.own.iter().chain([&places.workspace]) {
        trees.insert(folder, (folder, policy.workspace_writable));
    }
    for mount in &policy.mounts {
        if mount.mode == Mode::Cow {
            bail!(
                "a container cannot show {} copy-on-write\nMake the mount \"ro\" or \"rw\", or use the native backend.",
                escaped_path(&mount.host)
            );
        }
        ensure!(
            !mount.guest.starts_with(HANDS_FOLDER),
            "cannot mount on {HANDS_FOLDER}, which is the hands' own"
        );
        trees.insert(&mount.guest, (&mount.host, mount.mode == Mode::Rw));
    }
    Ok(trees
        .into_iter()
        .map(|(guest, (host, writable))| {
            searched_if_hooks(Exposed::new(host, guest, writable), outside)
        })
        .collect())
}
