//! The real programs and toolchains of the machine that runs the tests.

use std::env;
use std::path::PathBuf;

use crate::{Lab, repository, skip};

/// The virtualenv that `make` fills from `tests/requirements.txt`. Skips if there is none.
pub fn test_virtualenv() -> Option<PathBuf> {
    let venv = env::var_os("HOTCELL_VENV");
    let venv = venv.map_or_else(|| repository().join("target/venv"), PathBuf::from);
    // `make` copies this file there once every package is installed.
    let made = venv.join("requirements.txt").exists();
    if !made {
        skip("the tests' virtualenv is missing; run `make venv`");
    }
    made.then_some(venv)
}

impl Lab {
    /// Whether each of `programs` is on this lab's `PATH`. Skips if not.
    pub fn needs(&self, programs: &[&str]) -> bool {
        let is_missing = |name: &&&str| self.host(&format!("command -v {name}")).status != 0;
        let missing = programs.iter().find(is_missing);
        missing.inspect(|name| skip(&format!("{name} is not installed"))).is_none()
    }

    /// Gives this lab the real `PATH`, and points it at the real user's Rust and pyenv.
    pub fn use_installed_toolchains(&mut self) {
        let home = env::home_dir().expect("a home folder");
        self.set_env("PATH", env::var_os("PATH").expect("a PATH"));
        for (variable, usual) in
            [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup"), ("PYENV_ROOT", ".pyenv")]
        {
            let folder = env::var_os(variable).map_or_else(|| home.join(usual), PathBuf::from);
            if folder.exists() {
                self.set_env(variable, folder);
            }
        }
        if let Some(toolchain) = env::var_os("RUSTUP_TOOLCHAIN") {
            self.set_env("RUSTUP_TOOLCHAIN", toolchain);
        }
    }

    /// Makes `PATH` these folders, followed by the system's.
    pub fn put_on_path(&mut self, folders: &[&str]) {
        let folders = folders.iter().map(|folder| self.path(folder));
        let system = ["/usr/local/bin", "/usr/bin", "/bin"].map(PathBuf::from);
        self.set_env("PATH", env::join_paths(folders.chain(system)).expect("a plain PATH"));
    }
}
