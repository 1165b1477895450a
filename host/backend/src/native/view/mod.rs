//! What a native cell sees, as a list of mounts for the hands to attach.
//!
//! The hands add `/proc`, `/dev` and the temporary folders. The guard masks what
//! is private in the trees that are listed here.

mod caches;
mod catalogue;
mod java;
mod layout;
mod neighbours;
mod planner;
mod programs;
pub(crate) mod redact;
mod resolve;
mod search_path;
mod searched;
mod stale;
mod system;
pub(crate) mod system_files;
mod toolchains;
mod uppers;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hotcell_git::Outside;
use hotcell_places::{Places, make_private_folder};
use hotcell_policy::{Exposed, Mode, Policy};
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Cover, Mount, Shield, Shields, Source};
use hotcell_text::escaped_path;

use self::catalogue::Catalogue;
pub use self::catalogue::toolchain_variables;
use self::layout::{Entry, Layout};
use self::neighbours::Neighbours;
use self::planner::Planner;
use self::programs::Unmet;
use self::uppers::Slot;
use crate::devices::{self, Devices};
use crate::{Mounts, Renewal};

const OVERLAYS: &str = "overlays";
const CACHE_LAYERS: &str = "caches";

pub struct View {
    /// A parent comes before what lies beneath it.
    pub mounts: Vec<Mount>,
    /// Every host tree that the cell sees, the workspace included.
    pub exposed: Vec<Exposed>,
    /// The policy's variables are laid over these.
    pub env: BTreeMap<OsString, OsString>,
    pub notes: Vec<String>,
    layout: Layout,
    unmet: Vec<Unmet>,
    slot: Slot,
    cache_slot: Slot,
    neighbours: Neighbours,
}

impl View {
    pub fn plan(
        places: &Places,
        policy: &Policy,
        outside: &Outside,
        authorities: &[Vec<u8>],
    ) -> Result<Self> {
        let catalogue = Catalogue::shipped()?;
        let mut planner = Planner::new(places, policy, outside);
        planner.add_system_folders()?;
        let devices = Devices::of(policy)?;
        planner.add_as_they_are(devices.descriptions());
        let home = planner.add_home();
        planner.add_workspace(outside);
        planner.add_policy_mounts()?;
        planner.add_state_mounts(&home)?;
        let caches = planner.add_toolchains(&catalogue);
        planner.add_search_path(&catalogue, outside);
        planner.add_aliases();
        planner.add_account(&home);
        planner.add_hosts();
        planner.add_name_server();
        planner.add_ssh_includes();
        planner.extend_java_stores(authorities);
        let Planner { layout, env, mut notes, unmet, searched, .. } = planner;
        let layout = layout.settle()?;

        let state = policy.cell_state(places);
        let trash = Self::trash(places, policy);
        let mut slot = Slot::take(&state.join(OVERLAYS), &trash)?;
        slot.clear_spares();
        let mut cache_slot = Slot::take(&caches.state.join(CACHE_LAYERS), &trash)?;
        let list = state.join("mount-points");
        let neighbours = Neighbours::join(&list, &layout)
            .with_context(|| format!("cannot use {}", escaped_path(&list)))?;
        let mount = |(guest, entry)| {
            let cache = caches.source((guest, entry), &cache_slot, &slot);
            let source = cache.unwrap_or_else(|| source(guest, entry, &slot))?;
            Ok(Mount { target: WirePath::new(guest), source })
        };
        let mut mounts: Vec<_> = layout.entries().map(mount).collect::<Result<_>>()?;
        mounts.extend(device_mounts(&devices));
        notes.extend(devices.notes);
        cache_slot.clear_spares();
        let exposed = layout.entries().filter_map(|entry| exposed(entry, &searched)).collect();
        Ok(Self { mounts, exposed, env, notes, layout, unmet, slot, cache_slot, neighbours })
    }

    /// Where [`Self::plan`] puts what is slow to remove.
    pub fn trash(places: &Places, policy: &Policy) -> PathBuf {
        policy.cell_state(places).join(OVERLAYS).join(uppers::TRASH)
    }

    /// The locked descriptors, which must stay open until the cell is dead.
    pub fn locks(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.slot.descriptor(), self.cache_slot.descriptor(), self.neighbours.descriptor()]
    }
}

impl Mounts for View {
    /// Other cells' mount points in the lasting home get a pin too. That costs one `stat` when
    /// there are none.
    fn renew(&mut self, mut shields: Shields) -> Result<Renewal> {
        let pin = |path: PathBuf| Shield { path: WirePath::new(path), cover: Cover::Pin };
        shields.raise.extend(self.neighbours.news(&self.layout).into_iter().map(pin));
        Ok(Renewal::by_hands(shields))
    }

    /// Tells the workspace's other cells of the mount point.
    fn announce(&mut self, guest: &Path) -> Result<()> {
        self.unmet.retain(|it| !it.path.starts_with(guest));
        self.neighbours.add(guest, &self.layout).context("cannot list a mount point")
    }

    fn explain_failure(&self, output: &[u8]) -> Vec<String> {
        let missing = self.unmet.iter().filter(|it| self.layout.shows(&it.path).is_none());
        Unmet::explain(missing, &String::from_utf8_lossy(output))
    }

    /// Unlocks the overlays and the list of mount points, whoever still has their descriptors.
    fn release(&self) {
        self.slot.release();
        self.cache_slot.release();
        self.neighbours.release();
    }
}

/// Each node is at its own path, and at the one by which the policy names it.
fn device_mounts(devices: &Devices) -> impl Iterator<Item = Mount> {
    let paths = devices.nodes.iter().flat_map(|node| [(&node.real, node), (&node.named, node)]);
    paths.collect::<BTreeMap<_, _>>().into_iter().map(|(path, node)| Mount {
        target: WirePath::new(path),
        source: Source::Device(devices::file(node)),
    })
}

fn source(guest: &Path, entry: &Entry, slot: &Slot) -> Result<Source> {
    Ok(match entry {
        Entry::Tree { host, mode: Mode::Cow } => slot.source(host, guest)?,
        Entry::Tree { host, mode } => {
            Source::Bind { path: WirePath::new(host), writable: *mode == Mode::Rw }
        }
        Entry::Lasting(kept) => {
            // An earlier cell may have closed it. It cannot have replaced it: that was its mount.
            if fs::set_permissions(kept, Permissions::from_mode(0o700)).is_err() {
                make_private_folder(kept)?;
            }
            Source::Home { path: WirePath::new(kept) }
        }
        Entry::File(content) => Source::File { content: content.clone() },
        Entry::Link(to) => Source::Symlink { to: WirePath::new(to) },
    })
}

fn exposed((guest, entry): (&Path, &Entry), searched: &[PathBuf]) -> Option<Exposed> {
    let Entry::Tree { host, mode } = entry else { return None };
    Some(Exposed {
        is_searched: searched.contains(host),
        ..Exposed::new(host, guest, *mode == Mode::Rw)
    })
}
