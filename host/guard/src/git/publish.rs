//! The configuration and the excludes of the cell's git.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hotcell_git::{allowed, config};
use hotcell_protocol::message::{Cover, PUBLISHED};

use super::user::SYSTEM_CONFIG;
use super::{Repositories, UserGit};
use crate::masks::Masks;

const CONFIG: &str = "gitconfig";
const EXCLUDES: &str = "gitignore";

/// A decoy has the size and the time of its index entry, and nothing else of it.
const FOR_DECOYS: &str = "[core]\n\tcheckStat = minimal\n\ttrustctime = false\n";

pub struct CellGit {
    config: Vec<u8>,
    excludes: Vec<u8>,
    published: BTreeMap<&'static str, Vec<u8>>,
}

impl CellGit {
    pub fn new(user: &UserGit) -> Self {
        let mut config = format!("[include]\n\tpath = {SYSTEM_CONFIG}\n").into_bytes();
        config.extend(allowed::cell_settings().bytes());
        config.extend(config::render(&user.settings));
        Self { config, excludes: user.excludes.clone(), published: BTreeMap::new() }
    }

    /// The excludes are set in the environment, which outranks a repository's own configuration.
    pub fn env() -> BTreeMap<OsString, OsString> {
        let variables = [
            ("GIT_CONFIG_SYSTEM", format!("{PUBLISHED}/{CONFIG}")),
            ("GIT_CONFIG_COUNT", "1".to_owned()),
            ("GIT_CONFIG_KEY_0", "core.excludesFile".to_owned()),
            ("GIT_CONFIG_VALUE_0", format!("{PUBLISHED}/{EXCLUDES}")),
        ];
        variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
    }

    /// The files that differ from what was published last. Git is to ignore what is `passed_over`.
    pub fn changed_files(
        &mut self,
        masks: &Masks,
        passed_over: &mut dyn Iterator<Item = &PathBuf>,
        repositories: &Repositories,
    ) -> Vec<(String, Vec<u8>)> {
        let mut config = self.config.clone();
        if masks.hidden().values().any(|mask| matches!(mask.cover, Cover::Decoy { .. })) {
            config.extend(FOR_DECOYS.bytes());
        }
        let mut patterns = BTreeSet::new();
        for path in passed_over {
            patterns.extend(
                repositories.tops_around(path).flat_map(|top| path.strip_prefix(top)).map(pattern),
            );
        }
        let excludes =
            self.excludes.iter().copied().chain(patterns.into_iter().flatten()).collect();

        let mut changed = Vec::new();
        for (name, content) in [(CONFIG, config), (EXCLUDES, excludes)] {
            if self.published.get(name) != Some(&content) {
                changed.push((name.to_owned(), content.clone()));
                self.published.insert(name, content);
            }
        }
        changed
    }
}

/// A line that matches `relative` alone.
fn pattern(relative: &Path) -> Vec<u8> {
    let mut line = b"\n/".to_vec();
    for &byte in relative.as_os_str().as_bytes() {
        match byte {
            b'\n' | b'\r' => line.push(b'?'),
            b'\\' | b'*' | b'?' | b'[' | b' ' => line.extend([b'\\', byte]),
            _ => line.push(byte),
        }
    }
    line
}
