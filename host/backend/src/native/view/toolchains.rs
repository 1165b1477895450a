//! The toolchains and caches that the catalogue knows.

use std::path::{Path, PathBuf};
use std::{env, fs};

use hotcell_places::resolved;
use hotcell_policy::Mode;
use hotcell_text::escaped_path;

use super::caches::Caches;
use super::catalogue::{Catalogue, Toolchain};
use super::layout::Entry;
use super::planner::Planner;
use super::redact::{Syntax, lost_a_token, redacted};
use super::resolve::read_settings;
use super::uppers::folder_name;
use crate::system::may_cover;

const LARGEST_INDEX: u64 = 4 << 20;

impl Planner<'_> {
    pub fn add_toolchains(&mut self, catalogue: &Catalogue) -> Caches {
        let mut caches = Caches::new(self.policy.shared_state(self.places));
        for name in &catalogue.pass {
            self.env.extend(env::var_os(name).map(|value| (name.into(), value)));
        }
        let mut bases = vec![("~".to_owned(), self.places.home_as_named.clone())];
        let mut roots = Vec::new();
        for (variable, default) in &catalogue.bases {
            let given = self.pass_folder(variable);
            roots.extend(given.clone());
            let Some(base) = given.or_else(|| expand(default, &bases)) else { continue };
            if let Some(found) = self.resolver.resolve(&base) {
                self.crowded.push(found.real);
                roots.push(base.clone());
            }
            bases.push((format!("${variable}"), base));
        }

        let (mut rooted, mut named_caches) = (Vec::new(), Vec::new());
        for toolchain in catalogue.toolchains.values() {
            let given = toolchain.variable.as_ref().and_then(|name| self.pass_folder(name));
            roots.extend(given.clone());
            let root = given.or_else(|| expand(toolchain.at.as_ref()?, &bases));
            if let Some(root) = &root {
                named_caches.extend(toolchain.cache.iter().map(|part| root.join(part)));
            }
            let root = root.filter(|root| self.resolver.resolve(root).is_some());
            rooted.extend(root.map(|root| (root, toolchain)));
        }
        // A cache comes after the settings whose URLs it records.
        rooted.sort_by_key(|(_, toolchain)| !toolchain.records.is_empty());
        let mut with_tokens = Vec::new();
        for (root, toolchain) in &rooted {
            let is_recorded =
                |file: &&PathBuf| toolchain.records.iter().any(|it| file.ends_with(it));
            let index = toolchain.index.as_ref().map(|name| root.join(name));
            match with_tokens.iter().find(is_recorded).or(index.as_ref().filter(|it| has_login(it)))
            {
                Some(settings) => self.withhold_cache(root, toolchain, settings),
                None => {
                    with_tokens.extend(self.add_parts(root, toolchain));
                    self.note_layered(root, toolchain, &mut caches);
                }
            }
        }
        roots.extend(rooted.into_iter().map(|(root, _)| root));
        roots.sort();
        roots.dedup();
        for root in &roots {
            self.add_room_to_write(root);
        }
        for cache in &named_caches {
            self.borrow_cache(cache, &mut caches);
        }
        caches
    }

    /// Passes `variable` on, and returns the folder that it names.
    pub fn pass_folder(&mut self, variable: &str) -> Option<PathBuf> {
        let is_shunned = |path: PathBuf| self.policy.shuns(&path, self.places);
        let value = env::var_os(variable).filter(|it| !env::split_paths(it).any(is_shunned))?;
        // Of a list, as in GOPATH, the first is the one in use.
        let folder = env::split_paths(&value).next().filter(|folder| folder.is_absolute());
        self.env.insert(variable.into(), value);
        folder
    }

    /// Returns the settings files that have a token in the path of a URL.
    fn add_parts(&mut self, root: &Path, toolchain: &Toolchain) -> Vec<PathBuf> {
        for (parts, mode) in
            [(&toolchain.cow, Mode::Cow), (&toolchain.cache, Mode::Cow), (&toolchain.ro, Mode::Ro)]
        {
            for part in parts {
                self.offer(&root.join(part), mode);
            }
        }
        let mut with_tokens = Vec::new();
        for (part, syntax) in &toolchain.redacted {
            let files = matches(root, part).into_iter();
            with_tokens.extend(files.filter(|file| self.add_redacted(file, *syntax) == Some(true)));
        }
        for part in &toolchain.secret {
            if let Some(found) = self.resolve(&root.join(part)) {
                self.replace(&found, "");
            }
        }
        with_tokens
    }

    /// Gives the cell a cache of its own, because the host's repeats a token that is in `settings`.
    fn withhold_cache(&mut self, root: &Path, toolchain: &Toolchain, settings: &Path) {
        let caches = toolchain.cache.iter().filter_map(|part| self.resolve(&root.join(part)));
        let caches: Vec<_> =
            caches.filter(|found| found.is_folder).map(|found| found.real).collect();
        // One that the policy names, or that lies in the workspace, was asked for.
        let is_asked_for = |cache: &PathBuf| {
            self.layout.has_entry_at(cache) || cache.starts_with(&self.places.workspace)
        };
        if caches.iter().all(is_asked_for) {
            return;
        }
        let shown = |cache: &&PathBuf| !is_asked_for(cache) && self.layout.shows(cache).is_some();
        for cache in caches.iter().filter(shown).collect::<Vec<_>>() {
            self.add_lasting(cache);
        }
        self.notes.push(format!(
            "The cell has a cache of its own in place of {}, because the host's records the URLs in \
             {}, one of which has a credential.",
            escaped_path(root),
            escaped_path(settings)
        ));
    }

    fn add_lasting(&mut self, real: &Path) {
        let kept = self.policy.cell_state(self.places).join("folders").join(folder_name(&[real]));
        self.layout.put(real, Entry::Lasting(kept));
    }

    /// Says whether the copy lost a token from the path of a URL.
    fn add_redacted(&mut self, named: &Path, syntax: Syntax) -> Option<bool> {
        let file = self.resolve(named).filter(|file| !file.is_folder)?;
        let folder = self.resolve(named.parent()?)?;
        let place = folder.real.join(named.file_name()?);
        if self.is_users_secret(&file.real) || self.is_users_secret(&place) {
            // The guard may not find the rule to cover the file, such as beneath a symlink.
            self.replace(&file, "");
            return None;
        }
        let text = read_settings(&file.real);
        let copy = text.as_ref().and_then(|text| redacted(text, syntax));
        let copy = copy.unwrap_or_else(|| {
            let name = escaped_path(named);
            self.notes.push(format!("{name} is empty in the cell: hotcell could not read it."));
            String::new()
        });
        if text.as_ref() != Some(&copy) {
            self.replace(&file, copy.as_str());
        }
        let had_token = lost_a_token(&copy);
        if self.layout.is_vacant(&place) {
            self.layout.put(&place, Entry::File(copy.into_bytes()));
            self.add_links(&folder);
        }
        Some(had_token)
    }

    /// Whether someone's own rule makes `path` private. The shipped rules are
    /// about the tokens in a file, which its redacted copy lacks.
    fn is_users_secret(&self, path: &Path) -> bool {
        let rules = self.policy.paths.private_on_host();
        rules.iter().any(|rule| !rule.rule.shipped && rule.covers(path))
    }

    /// Tools put locks and new caches in their folder. Where a variable or a symlink
    /// moved it out of the home folder, it gets a lasting folder of its own.
    fn add_room_to_write(&mut self, named: &Path) {
        let found = self.resolve(named).filter(|found| found.is_folder);
        let real = match &found {
            Some(found) => found.real.clone(),
            None if self.layout.cover(named).is_some() => return,
            None if !named.exists() && resolved(named) == named => named.components().collect(),
            None => return,
        };
        // A symlink within the home folder must not be left dangling either.
        let is_linked = found.as_ref().is_some_and(|found| !found.links.is_empty());
        let needed = self.layout.cover(&real).is_none()
            || (is_linked && self.layout.is_vacant(&real) && !self.layout.has_entry_within(&real));
        if needed && may_cover(&real) {
            self.add_lasting(&real);
        }
        if let Some(found) = &found {
            self.add_links(found);
        }
    }
}

/// The paths beneath `root` that `part` names, in which one `*` may stand for any folder.
fn matches(root: &Path, part: &str) -> Vec<PathBuf> {
    let Some((above, below)) = part.split_once("/*/") else { return vec![root.join(part)] };
    let folders = fs::read_dir(root.join(above)).into_iter().flatten().flatten();
    folders.map(|folder| folder.path().join(below)).collect()
}

/// `path`, with the base that it starts with filled in.
fn expand(path: &str, bases: &[(String, PathBuf)]) -> Option<PathBuf> {
    if path.starts_with('/') {
        return Some(path.into());
    }
    let (first, rest) = path.split_once('/').unwrap_or((path, ""));
    bases.iter().find(|(name, _)| name == first).map(|(_, base)| base.join(rest))
}

/// Whether a URL in `file`, which may be a database, has a login. One that is too large may.
fn has_login(file: &Path) -> bool {
    let bytes = match hotcell_fs::read(&hotcell_fs::trace(file).end, LARGEST_INDEX) {
        Ok(bytes) => bytes,
        Err(error) => return error.kind() == std::io::ErrorKind::FileTooLarge,
    };
    let text = String::from_utf8_lossy(&bytes);
    let mut urls =
        text.split(|c: char| !c.is_ascii_graphic()).filter_map(|it| it.split_once("://"));
    urls.any(|(scheme, rest)| !hotcell_credentials::split_login(scheme, rest).0.is_empty())
}
