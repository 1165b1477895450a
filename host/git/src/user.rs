//! Where the user's own git configuration is.

use std::env;
use std::path::PathBuf;

use hotcell_places::Places;

/// The machine's configuration, unless `GIT_CONFIG_SYSTEM` names another.
pub const SYSTEM_CONFIG: &str = "/etc/gitconfig";

/// The files that the host's git reads for every repository. None of them need exist.
pub struct UserFiles {
    /// The machine's file.
    pub system: PathBuf,
    /// The user's files, in the order in which git reads them.
    pub global: Vec<PathBuf>,
    /// The folder with the default `ignore` and `attributes`.
    pub xdg: PathBuf,
}

impl UserFiles {
    /// Reads the environment as git does.
    pub fn find(places: &Places) -> Self {
        let home = &places.home_as_named;
        let variable =
            |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let xdg = variable("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config")).join("git");
        let global = variable("GIT_CONFIG_GLOBAL")
            .map_or_else(|| vec![xdg.join("config"), home.join(".gitconfig")], |file| vec![file]);
        Self { system: variable("GIT_CONFIG_SYSTEM").unwrap_or(SYSTEM_CONFIG.into()), global, xdg }
    }

    /// All the files, in the order in which git reads them.
    pub fn all(&self) -> Vec<PathBuf> {
        [&self.system].into_iter().chain(&self.global).cloned().collect()
    }
}
