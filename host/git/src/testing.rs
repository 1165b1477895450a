//! Scratch repositories for the tests, made by real git.

use std::path::PathBuf;
use std::process::Command;

pub struct Repository {
    _scratch: tempfile::TempDir,
    pub top: PathBuf,
}

impl Repository {
    /// `format` is the name of a hash.
    pub fn new(format: &str) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap().join("top");
        std::fs::create_dir(&top).unwrap();
        let repository = Self { _scratch: scratch, top };
        repository.git(&format!("init -b main --object-format={format}"));
        repository
    }

    pub fn common(&self) -> PathBuf {
        self.top.join(".git")
    }

    pub fn command(&self, words: &str) -> Command {
        let mut git = Command::new("git");
        git.env_clear().env("PATH", "/usr/local/bin:/usr/bin").current_dir(&self.top);
        git.args(["-c", "user.name=a", "-c", "user.email=a@a.test"]).args(words.split(' '));
        git
    }

    /// Runs git, which must succeed, and returns its output without the last line end.
    pub fn git(&self, words: &str) -> String {
        let output = self.command(words).output().unwrap();
        assert!(output.status.success(), "{words}: {output:?}");
        String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
    }

    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) {
        let file = self.top.join(relative);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, content).unwrap();
    }

    /// Commits one file, and returns the commit's id.
    pub fn commit(&self, relative: &str, content: &str) -> String {
        self.write(relative, content);
        self.git(&format!("add {relative}"));
        self.git("commit -m a");
        self.git("rev-parse HEAD")
    }
}
