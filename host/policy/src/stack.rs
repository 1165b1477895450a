//! Reads the layers in order, follows `extends`, and merges them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hotcell_places::Places;
use hotcell_text::{escaped_path, shell_word};

use super::backend::{Backend, image_name};
use super::document::Document;
use super::layer::{Layer, Sourced};
use super::loader::{Loader, Request};
use super::oversight::OversightKeys;
use super::paths::PathRules;
use super::shipped::{self, Shipped};
use super::trust::Trust;
use super::widening::{self, Widening};
use super::wording::quoted;
use super::{ceiling, keys, repository, source};

/// Bounds the depth of `extends`, and files that name each other many times over.
const MOST_FILES: usize = 64;

/// Who will see the result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reader {
    /// Perhaps an agent. A file that a cell cannot read is not opened on an untrusted word.
    Anyone,
    /// A person, who must see all that they are asked to trust.
    Reviewer,
}

/// All the layers, merged but not yet bounded by the ceiling.
pub struct Stack<'a> {
    loader: &'a Loader<'a>,
    reader: Reader,
    trust: Trust,
    /// The roles and secrets of every layer but the workspace's.
    own: Layer,
    /// As it is shipped.
    pub usual: OversightKeys,
    pub merged: Layer,
    pub ceiling: Layer,
    pub files: Vec<PathBuf>,
    pub files_as_named: Vec<PathBuf>,
    pub widenings: Vec<Widening>,
}

/// The files being read, each extended by the one before.
#[derive(Clone, Default)]
struct Chain {
    files: Vec<PathBuf>,
    /// It began at the workspace's own policy.
    from_workspace: bool,
}

impl<'a> Stack<'a> {
    pub fn read(loader: &'a Loader, request: &Request, reader: Reader) -> Result<Self> {
        let places = loader.places;
        let merged = shipped::DEFAULT.layer(places)?;
        let mut stack = Self {
            loader,
            reader,
            trust: Trust::default(),
            own: named_tables(&merged),
            usual: merged.oversight.clone(),
            merged,
            ceiling: Layer::default(),
            files: Vec::new(),
            files_as_named: Vec::new(),
            widenings: Vec::new(),
        };
        let bound = loader.operator.join("ceiling.toml");
        if source::is_present(&bound)? {
            let file = stack.locate(&bound)?;
            stack.ceiling = stack.parse(&bound, &file)?;
            ceiling::check(&stack.ceiling)?;
        }
        stack.lay_if_present(&loader.operator.join("policy.toml"))?;
        stack.lay_if_present(&places.config.join("policy.toml"))?;
        let theirs = stack.lay_workspace()?;
        stack.lay_grants()?;
        stack.lay_request(request)?;
        stack.widenings.extend(stack.own.roles.loosened_by(&theirs.roles));
        stack.widenings.extend(stack.own.secrets.loosened_by(&theirs, &stack.merged.secrets));
        Ok(stack)
    }

    pub fn untrusted(&self) -> Vec<Widening> {
        self.widenings.iter().filter(|widening| !self.trust.covers(widening)).cloned().collect()
    }

    fn lay_if_present(&mut self, named: &Path) -> Result<()> {
        if source::is_present(named)? {
            let layer = self.flatten(named, &Chain::default())?;
            self.lay_own(layer);
        }
        Ok(())
    }

    fn lay_grants(&mut self) -> Result<()> {
        let places = self.loader.places;
        for named in grants_files(places) {
            if source::is_present(&named)? {
                let mut layer = self.flatten(&named, &Chain::default())?;
                drop_mounts_for_others(&mut layer, &named, places);
                self.lay_own(layer);
            }
        }
        Ok(())
    }

    fn lay_own(&mut self, layer: Layer) {
        self.own.overlay(named_tables(&layer));
        self.merged.overlay(layer);
    }

    /// Returns its [`named_tables`].
    fn lay_workspace(&mut self) -> Result<Layer> {
        let mut tables = Layer::default();
        let named = self.loader.places.workspace.join("hotcell.toml");
        if source::is_present(&named)? {
            self.trust = Trust::of(self.loader.places)?;
            let layer = self.flatten(&named, &Chain { files: Vec::new(), from_workspace: true })?;
            self.widenings.extend(widening::between(
                &self.merged,
                &layer,
                self.loader.default_memory,
            ));
            tables = named_tables(&layer);
            self.merged.overlay(layer);
        }
        Ok(tables)
    }

    fn lay_request(&mut self, request: &Request) -> Result<()> {
        if let Some(file) = request.file {
            let layer = match file.to_str().and_then(shipped::find) {
                Some(shipped) => self.shipped(shipped)?,
                None => {
                    let named = std::path::absolute(file).context("cannot find the policy file")?;
                    must_exist(&named)?;
                    self.flatten(&named, &Chain::default())?
                }
            };
            self.lay_own(layer);
        }
        if let Some(name) = request.backend {
            let value = Backend::parse(name)?;
            self.merged.choices.backend = Some(Sourced { value, origin: "--backend".to_owned() });
        }
        if let Some(name) = request.image {
            self.merged.choices.image =
                Some(Sourced { value: image_name(name)?, origin: "--image".to_owned() });
            ensure!(
                self.merged
                    .choices
                    .backend
                    .as_ref()
                    .is_some_and(|set| matches!(set.value, Backend::Docker | Backend::Podman)),
                "a native cell has no image\nAdd --backend docker or --backend podman."
            );
        }
        Ok(())
    }

    /// `default` is beneath everything already. Laid again, it would undo what others narrowed.
    fn shipped(&self, shipped: Shipped) -> Result<Layer> {
        if shipped == shipped::DEFAULT {
            Ok(Layer::default())
        } else {
            shipped.layer(self.loader.places)
        }
    }

    /// A file laid over all that it extends.
    fn flatten(&mut self, named: &Path, chain: &Chain) -> Result<Layer> {
        let file = self.locate(named)?;
        let own = self.parse(named, &file)?;
        self.with_bases(own, named, file, chain)
    }

    fn with_bases(
        &mut self,
        own: Layer,
        named: &Path,
        file: PathBuf,
        chain: &Chain,
    ) -> Result<Layer> {
        let mut chain = chain.clone();
        chain.files.push(file);
        let mut flat = Layer::default();
        for base in &own.extends {
            flat.overlay(self.base(base, folder_of(named), &chain)?);
        }
        flat.overlay(own);
        Ok(flat)
    }

    fn base(&mut self, base: &Sourced<String>, folder: &Path, chain: &Chain) -> Result<Layer> {
        if let Some(shipped) = shipped::find(&base.value) {
            return self.shipped(shipped);
        }
        let blame = |error| anyhow!("{}: extends {}: {error:#}", base.origin, quoted(&base.value));
        let named = source::expand(&base.value, folder, self.loader.places).map_err(blame)?;
        let file = self.locate(&named).map_err(blame)?;
        check_for_cycle(&file, chain).map_err(blame)?;

        let mut sealed = false;
        if chain.from_workspace {
            let widening = Widening::extends(&file, &base.origin);
            sealed = !self.trust.covers(&widening) && !self.is_open_to_cells(&file);
            self.widenings.push(widening);
        }
        if sealed && self.reader == Reader::Anyone {
            return Ok(Layer::default());
        }
        must_exist(&named).map_err(blame)?;
        let own = self.parse(&named, &file).map_err(|error| match sealed {
            // The error could quote a secret.
            true => blame(anyhow!(
                "it is not a valid policy\nIf it should be one, see why: hotcell policy check {}",
                shell_word(&file.to_string_lossy())
            )),
            false => error,
        })?;
        self.with_bases(own, &named, file, chain)
    }

    fn locate(&self, named: &Path) -> Result<PathBuf> {
        let found = source::locate(named, &self.loader.places.workspace)?;
        ensure!(
            !found.redirected || self.is_open_to_cells(&found.path),
            "{} leads to a private file through a symlink\nPut the policy itself there.",
            escaped_path(named)
        );
        Ok(found.path)
    }

    /// Judged by the layers beneath the one being read, which cannot lift a rule for itself.
    fn is_open_to_cells(&self, file: &Path) -> bool {
        let places = self.loader.places;
        let rules = PathRules::new(&self.merged, &self.ceiling, &[], places);
        file.starts_with(&places.workspace)
            && rules.private.reaching(file, &places.workspace).is_none()
            && !rules.has_secret(file, &places.workspace)
    }

    fn parse(&mut self, named: &Path, file: &Path) -> Result<Layer> {
        ensure!(
            self.files.len() < MOST_FILES,
            "{}: the policy is made of over {MOST_FILES} files",
            escaped_path(file)
        );
        self.files.push(file.to_owned());
        self.files_as_named.push(named.to_owned());
        let places = self.loader.places;
        let text = source::read_text(file, &places.workspace)?;
        Document::new(&escaped_path(file), Some(folder_of(named)), &text, places).read(keys::read)
    }
}

/// What a later layer can complete, so that only all the layers together show what widens.
fn named_tables(layer: &Layer) -> Layer {
    let mut tables =
        Layer { roles: layer.roles.clone(), secrets: layer.secrets.clone(), ..Layer::default() };
    tables.network.rules = layer.network.rules.clone();
    tables
}

/// Gives the path of the user's own layer for this repository, which holds the saved grants.
pub fn grants_file(places: &Places) -> PathBuf {
    own_grants_file(&repository(places))
}

/// The layer that is named after the workspace. That of a linked work tree is for it alone.
pub(super) fn own_grants_file(places: &Places) -> PathBuf {
    places.config.join("grants").join(places.workspace_key() + ".toml")
}

/// The repository's layer, and then that of a linked work tree.
pub(super) fn grants_files(places: &Places) -> Vec<PathBuf> {
    let mut files = vec![grants_file(places), own_grants_file(places)];
    files.dedup();
    files
}

/// The repository's `file` may mount a part of a linked work tree for the other work trees. In that
/// one, the mount would only change what its cells have already.
pub(super) fn drop_mounts_for_others(layer: &mut Layer, file: &Path, places: &Places) {
    if let Some(mounts) = layer.mounts.as_mut().filter(|_| file != own_grants_file(places)) {
        mounts.retain(|mount| !mount.value.host.starts_with(&places.workspace));
    }
}

fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}

fn must_exist(named: &Path) -> Result<()> {
    ensure!(
        source::is_present(named)?,
        "the policy file {} does not exist\nName a file, or a shipped policy: {}.",
        escaped_path(named),
        shipped::ALL.map(|shipped| shipped.name).join(", ")
    );
    Ok(())
}

fn check_for_cycle(file: &PathBuf, chain: &Chain) -> Result<()> {
    let Some(start) = chain.files.iter().position(|earlier| earlier == file) else { return Ok(()) };
    let cycle: Vec<_> =
        chain.files[start..].iter().chain([file]).map(|f| escaped_path(f)).collect();
    bail!("these files extend each other in a cycle: {}", cycle.join(" → "))
}
