//! What a remote cell sees: the other machine's system folders, and a copy of the workspace at its
//! host path.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use hotcell_git::Outside;
use hotcell_places::{Alias, Places};
use hotcell_policy::{Exposed, Policy};
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Cover, Machine, Mount, Shield, Source, Survey};
use hotcell_text::{escaped, escaped_path};

use crate::copies::{CopiedFolder, CopySlot, HOME, WORKFLOW, area_of};
use crate::java::with_authorities;
use crate::outside::searched_if_hooks;
use crate::system::{SPARE_HOME, may_cover, system_folders};

const USUAL_PATH: [&str; 3] = ["/usr/local/bin", "/usr/bin", "/bin"];

/// What is decided before the other machine is asked.
pub struct Draft {
    /// The workspace and its git folders.
    pub exposed: Vec<Exposed>,
    aliases: Vec<Alias>,
    system: Vec<PathBuf>,
    private: Vec<PathBuf>,
    home: PathBuf,
    state: Vec<CopiedFolder>,
}

pub struct View {
    pub mounts: Vec<Mount>,
    /// For the other machine's own secrets, of which the guard knows nothing.
    pub masks: Vec<Shield>,
    pub state: WirePath,
    pub env: BTreeMap<OsString, OsString>,
    pub copied: Vec<CopiedFolder>,
}

impl Draft {
    pub fn new(places: &Places, policy: &Policy, outside: &Outside) -> Result<Self> {
        if let Some(mount) = policy.mounts.first() {
            bail!(
                "the remote backend has no mounts, and the policy has one of {}\n\
                 Remove that [[mount]], or choose another backend.",
                escaped_path(&mount.host)
            );
        }
        let system = system_folders()?;
        let trees: Vec<_> = outside.own.iter().chain([&places.workspace]).collect();
        let named = &places.home;
        let is_taken = system.iter().any(|folder| named.starts_with(folder));
        let home = if may_cover(named) && !is_taken { named.clone() } else { SPARE_HOME.into() };
        let holds_tree = |kept: &&PathBuf| {
            let kept = home.join(kept);
            trees.iter().any(|tree| tree.starts_with(&kept) || kept.starts_with(tree))
                || kept == home
        };
        if let Some(kept) = policy.persist.iter().find(holds_tree) {
            bail!(
                "a remote cell cannot persist ~/{}, which is its whole home or overlaps the workspace\n\
                 Name the folders that a program keeps its state in under paths.persist.",
                escaped_path(kept)
            );
        }
        let kept_home = policy.cell_state(places).join("home");
        let state = CopiedFolder::state(places.workflow_state(), kept_home, policy.persist.clone());
        let writable = policy.workspace_writable;
        let mut exposed: Vec<_> = trees.iter().map(|it| Exposed::new(it, it, writable)).collect();
        // Nothing can be made in the other machine's own folders.
        let is_free = |guest: &Path| !system.iter().any(|folder| guest.starts_with(folder));
        let read_only = outside.read_only().into_iter().filter(|(_, guest)| is_free(guest));
        let read_only = read_only.map(|(host, guest)| Exposed::new(&host, &guest, false));
        exposed.extend(read_only.map(|tree| searched_if_hooks(tree, outside)));
        Ok(Self {
            exposed,
            aliases: places.aliases().into_iter().filter(|it| is_free(&it.named)).collect(),
            private: private_in(&system, places, policy)?,
            state: state.into(),
            system,
            home,
        })
    }

    pub fn survey(&self, slot: &CopySlot, authorities: &[Vec<u8>]) -> Survey {
        let trees = self.exposed.iter().map(|tree| area_of(&tree.host));
        Survey {
            copy: slot.copy.clone(),
            areas: trees.chain([HOME, WORKFLOW].map(String::from)).collect(),
            system: self.system.iter().map(WirePath::new).collect(),
            private: self.private.iter().map(WirePath::new).collect(),
            home: WirePath::new(&self.home),
            probes: Vec::new(),
            wants_java_stores: !authorities.is_empty(),
        }
    }

    pub fn complete(&mut self, machine: Machine, authorities: &[Vec<u8>]) -> Result<View> {
        let area = |name: &str| WirePath::new(machine.copy.as_path().join(name));
        let mut copied = Vec::new();
        let mut mounts = machine.mounts.clone();
        mounts.push(Mount {
            target: WirePath::new(&self.home),
            source: Source::Home { path: area(HOME) },
        });
        for Exposed { host, guest, writable, .. } in &self.exposed {
            if let Some(secret) =
                machine.hidden.iter().find(|secret| host.starts_with(secret.as_path()))
            {
                bail!(
                    "the workspace's path lies in {}, which is private on the other machine\n\
                     Move the workspace, or use another account there.",
                    escaped_path(secret.as_path())
                );
            }
            copied.push(CopiedFolder::tree(host)?);
            mounts.push(Mount {
                target: WirePath::new(guest),
                source: Source::Bind { path: area(&area_of(host)), writable: *writable },
            });
        }
        for Alias { named, real } in &self.aliases {
            let is_in_the_way = |Mount { target, source }: &Mount| {
                let is_home = matches!(source, Source::Home { .. });
                target.as_path().starts_with(named)
                    || (named.starts_with(target.as_path()) && !is_home)
            };
            if !mounts.iter().any(is_in_the_way) {
                let source = Source::Symlink { to: WirePath::new(real) };
                mounts.push(Mount { target: WirePath::new(named), source });
            }
        }
        mounts.extend(machine.java_stores.iter().filter_map(|(path, store)| {
            let content = with_authorities(store, authorities)?;
            Some(Mount { target: path.clone(), source: Source::File { content } })
        }));
        mounts.sort_by(|a, b| a.target.as_path().cmp(b.target.as_path()));
        copied.extend(self.state.drain(..).filter(CopiedFolder::holds_anything));

        let mut folders: Vec<_> = machine.search_path.iter().map(WirePath::as_path).collect();
        let missing: Vec<_> = USUAL_PATH
            .map(Path::new)
            .into_iter()
            .filter(|usual| !folders.contains(usual))
            .collect();
        folders.extend(missing);
        let env = [
            ("PATH", env::join_paths(folders)?),
            ("HOME", self.home.clone().into()),
            ("USER", machine.user.clone().into()),
            ("LOGNAME", machine.user.clone().into()),
        ];
        Ok(View {
            mounts,
            masks: machine
                .hidden
                .iter()
                .map(|path| Shield { path: path.clone(), cover: Cover::Hide })
                .collect(),
            state: area(WORKFLOW),
            env: env.into_iter().map(|(name, value)| (name.into(), value)).collect(),
            copied,
        })
    }
}

/// The policy's private paths that could lie in the other machine's system folders.
fn private_in(system: &[PathBuf], places: &Places, policy: &Policy) -> Result<Vec<PathBuf>> {
    let is_glob =
        |part: &std::ffi::OsStr| part.as_bytes().iter().any(|byte| b"*?[\\".contains(byte));
    let mut paths = Vec::new();
    for private in policy.paths.private_on_host() {
        let start: PathBuf = private.path.iter().take_while(|part| !is_glob(part)).collect();
        let overlaps =
            system.iter().any(|folder| start.starts_with(folder) || folder.starts_with(&start));
        if !overlaps || start.starts_with(&places.home) || start.starts_with(&places.workspace) {
            continue;
        }
        if start == private.path {
            let within = system.iter().filter(|folder| folder.starts_with(&start)).cloned();
            paths.extend(within.chain([start.clone()]));
            continue;
        }
        // The shipped one is for host keys, which only root reads, and those are hidden anyway.
        ensure!(
            private.rule.shipped,
            "the private rule `{}` ({}) has a wildcard, which a remote cell cannot apply to the \
             other machine's system folders\nName the paths in full, or choose another backend.",
            escaped(&private.rule.pattern),
            escaped(&private.rule.origin)
        );
    }
    Ok(paths)
}
