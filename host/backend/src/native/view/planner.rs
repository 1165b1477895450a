//! The rules that every default obeys on its way into the layout.
//!
//! What the policy names is put there first. Defaults are only offered: they
//! give way to it, and to anything that is too wide or that a cell could steer.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use hotcell_git::Outside;
use hotcell_places::Places;
use hotcell_policy::{Mode, Policy, StateMount};
use hotcell_text::escaped_path;

use super::layout::{Entry, Layout};
use super::programs::Unmet;
use super::resolve::{Resolved, Resolver};
use crate::system::{CELLS_OWN, SPARE_HOME, is_kernels, may_cover};

pub struct Planner<'a> {
    pub places: &'a Places,
    pub policy: &'a Policy,
    pub layout: Layout,
    pub resolver: Resolver,
    pub env: BTreeMap<OsString, OsString>,
    pub notes: Vec<String>,
    /// What programs on `PATH` may miss.
    pub unmet: Vec<Unmet>,
    /// The trees that the guard must search for private files.
    pub searched: Vec<PathBuf>,
    /// Folders that hold too much to be shown, like every folder above them.
    pub crowded: Vec<PathBuf>,
    /// Host trees that this workspace's cells write to.
    writable: Vec<PathBuf>,
}

impl<'a> Planner<'a> {
    pub fn new(places: &'a Places, policy: &'a Policy, outside: &Outside) -> Self {
        let mounted = policy.mounts.iter().filter(|mount| mount.mode == Mode::Rw);
        let writable = mounted.map(|mount| &mount.host).chain(&outside.own);
        let mut crowded = vec![places.home.clone(), places.home.join(".local")];
        crowded.extend(CELLS_OWN.map(PathBuf::from));
        crowded.extend(env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from));
        Self {
            places,
            policy,
            layout: Layout::default(),
            resolver: Resolver::default(),
            env: BTreeMap::new(),
            notes: Vec::new(),
            unmet: Vec::new(),
            searched: Vec::new(),
            crowded,
            writable: writable.chain([&places.workspace]).cloned().collect(),
        }
    }

    /// Gives the cell its lasting home, and returns the value of `HOME`.
    pub fn add_home(&mut self) -> PathBuf {
        let Places { home, home_as_named, .. } = self.places;
        let lasting = Entry::Lasting(self.policy.cell_state(self.places).join("home"));
        let found = self.resolver.resolve(home_as_named).filter(|found| found.is_folder);
        let can_cover = !self.layout.has_entry_within(home)
            && may_cover(home)
            && (found.is_some() || self.layout.is_vacant(home));
        if !can_cover {
            self.layout.put(Path::new(SPARE_HOME), lasting);
            let home = escaped_path(home);
            self.notes.push(format!("HOME is {SPARE_HOME} in the cell, as {home} cannot be one."));
            return SPARE_HOME.into();
        }
        self.layout.put(home, lasting);
        let Some(found) = found else { return home.clone() };
        self.add_links(&found);
        home_as_named.clone()
    }

    pub fn add_workspace(&mut self, outside: &Outside) {
        let mode = if self.policy.workspace_writable { Mode::Rw } else { Mode::Ro };
        for folder in outside.own.iter().chain([&self.places.workspace]) {
            self.layout.put_at_own_path(&folder.components().collect::<PathBuf>(), mode);
        }
    }

    /// Repeats the symlinks by which the workspace answers at other paths. They come last, so that
    /// they steer nothing else.
    pub fn add_aliases(&mut self) {
        for alias in self.places.aliases() {
            if let Some(found) = self.resolver.resolve(&alias.named) {
                self.add_links(&found);
            }
        }
    }

    pub fn add_policy_mounts(&mut self) -> Result<()> {
        for mount in &self.policy.mounts {
            let guest = self.layout.follow(&mount.guest, |link| self.is_cells(link))?;
            let is_workspace = guest == self.places.workspace;
            // A folder that the user's policy mounts everywhere may itself be worked in.
            if is_workspace && mount.host == guest {
                continue;
            }
            ensure!(
                !is_workspace && guest.parent().is_some(),
                "cannot mount {} at {}, which is the cell's {}\n\
                 Give the mount another `guest` path.",
                escaped_path(&mount.host),
                escaped_path(&guest),
                if is_workspace { "workspace" } else { "root" }
            );
            self.layout.put(&guest, Entry::Tree { host: mount.host.clone(), mode: mount.mode });
        }
        Ok(())
    }

    /// `home` is the value of `HOME`.
    pub fn add_state_mounts(&mut self, home: &Path) -> Result<()> {
        let home = self.layout.follow(home, |link| self.is_cells(link))?;
        for StateMount { host, guest, writable } in self.policy.state_mounts(self.places, &home) {
            let mode = if writable { Mode::Rw } else { Mode::Ro };
            self.layout.put(&guest, Entry::Tree { host, mode });
        }
        Ok(())
    }

    /// Shows the host's `named` at that path if the rules allow, and says whether the cell sees it.
    pub fn offer(&mut self, named: &Path, mode: Mode) -> bool {
        self.resolve(named).is_some_and(|found| self.offer_resolved(&found, mode))
    }

    pub fn offer_resolved(&mut self, found: &Resolved, mode: Mode) -> bool {
        let real = &found.real;
        let shown = self.layout.shows(real);
        let wanted = match shown {
            Some(Mode::Ro) => mode == Mode::Cow && !self.layout.has_entry_at(real),
            Some(_) => false,
            None => self.layout.is_vacant(real),
        };
        if wanted && self.may_show(real) {
            self.layout.put_at_own_path(real, mode);
        } else if shown.is_none() {
            return false;
        }
        self.add_links(found);
        true
    }

    /// Replaces a file that the cell would see, wherever its symlinks lead.
    pub fn replace(&mut self, file: &Resolved, content: impl Into<Vec<u8>>) {
        let real = &file.real;
        let asked_for = self.layout.has_entry_at(real) || real.starts_with(&self.places.workspace);
        if !file.is_folder && self.layout.shows(real).is_some() && !asked_for {
            self.layout.put(real, Entry::File(content.into()));
        }
    }

    pub fn add_links(&mut self, found: &Resolved) {
        for (at, to) in &found.links {
            self.layout.link(at, to);
        }
    }

    /// Resolves `named`, unless a cell could have chosen where it leads.
    pub fn resolve(&mut self, named: &Path) -> Option<Resolved> {
        let found = self.resolver.resolve(named)?;
        let steered = found.links.iter().any(|(at, _)| is_kernels(at) || self.is_cells(at));
        (!steered).then_some(found)
    }

    pub fn may_show(&self, real: &Path) -> bool {
        !self.crowded.iter().any(|folder| folder.starts_with(real))
            && !self.places.own_folders().iter().any(|own| real.starts_with(own))
            && !is_kernels(real)
            && !self.policy.shuns(real, self.places)
    }

    /// Whether a cell, of this workspace or of another, could have written the host's `path`.
    pub fn is_cells(&self, path: &Path) -> bool {
        self.writable.iter().any(|tree| path.starts_with(tree))
            || self.places.workspaces_above(path).next().is_some()
    }
}
