//! Whole policies, loaded on a scratch machine with an operator's folder of its own.

mod access;
mod agents;
mod ceiling;
mod files;
mod merge;
mod network;
mod paths;
mod roles;
mod rules;
mod secrets;
mod trust;

use std::fs;
use std::path::{Path, PathBuf};

use hotcell_places::Places;

use super::loader::Loader;
use super::{Policy, Request, Review};

const CEILING: &str = "etc/ceiling.toml";
const OPERATOR: &str = "etc/policy.toml";
const USER: &str = "home/.config/hotcell/policy.toml";
const WORKSPACE: &str = "home/project/hotcell.toml";

const DEFAULT_MEMORY: u64 = 4 << 30;

struct Machine {
    _scratch: tempfile::TempDir,
    root: PathBuf,
    operator: PathBuf,
    places: Places,
}

impl Machine {
    fn new() -> Self {
        // Glob characters in the home folder's path must mean nothing.
        let scratch = tempfile::Builder::new().prefix("policy[1]").tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let home = root.join("home");
        let places = Places {
            config: home.join(".config/hotcell"),
            state: home.join(".local/state/hotcell"),
            runtime: root.join("run/hotcell"),
            own_as_named: Default::default(),
            workspace: home.join("project"),
            reached_by: Vec::new(),
            home_as_named: home.clone(),
            home,
        };
        fs::create_dir_all(&places.workspace).unwrap();
        Self { _scratch: scratch, operator: root.join("etc"), root, places }
    }

    /// A machine with these files, named from its root.
    fn with(files: &[(&str, &str)]) -> Self {
        let machine = Self::new();
        for (path, text) in files {
            machine.write(path, text);
        }
        machine
    }

    fn write(&self, path: &str, text: &str) -> PathBuf {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    fn link(&self, path: &str, target: &str) {
        let _ = fs::remove_file(self.root.join(path));
        std::os::unix::fs::symlink(self.root.join(target), self.root.join(path)).unwrap();
    }

    fn loader(&self) -> Loader<'_> {
        Loader {
            places: &self.places,
            operator: &self.operator,
            default_memory: Some(DEFAULT_MEMORY),
        }
    }

    fn try_load(&self) -> anyhow::Result<Policy> {
        self.loader().load(&Request::default())
    }

    #[track_caller]
    fn load(&self) -> Policy {
        self.try_load().unwrap()
    }

    #[track_caller]
    fn review(&self) -> Review {
        self.loader().review(&Request::default()).unwrap()
    }

    #[track_caller]
    fn trust(&self) {
        super::trust_widenings(&self.places, &self.review().widenings).unwrap();
    }

    /// Asserts that loading fails with `words`, and returns the whole message.
    #[track_caller]
    fn refuses(&self, words: &str) -> String {
        let Err(error) = self.try_load() else { panic!("loaded, but expected {words:?}") };
        let message = format!("{error:#}");
        assert!(message.contains(words), "{message:?} lacks {words:?}");
        message
    }

    /// What `policy explain` says of a path that is named from the root.
    fn access(&self, policy: &Policy, path: &str) -> &'static str {
        policy.explain(&self.root.join(path), &self.places).unwrap().access
    }
}

fn is_private(policy: &Policy, file: &str) -> bool {
    policy.paths.private(Path::new(file), false).is_some()
}

fn is_protected(policy: &Policy, file: &str) -> bool {
    policy.paths.protected(Path::new(file), false).is_some()
}
