use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use crate::{Outcome, Process, Sshd};

/// The program to run in bubblewrap's place, where that binds the whole machine.
pub fn bwrap() -> String {
    repository().join("tests/scripts/bwrap").display().to_string()
}

/// The binary under test: `HOTCELL_BIN`, or the one that cargo built beside this program.
pub fn hotcell_binary() -> PathBuf {
    env::var_os("HOTCELL_BIN").map(PathBuf::from).unwrap_or_else(|| {
        let this = env::current_exe().expect("find this program");
        let mut beside = this.ancestors().skip(1).take(2).map(|folder| folder.join("hotcell"));
        beside.find(|path| path.is_file()).expect("hotcell is not built; run `make test`")
    })
}

/// The top of this repository: `HOTCELL_REPOSITORY`, or where it was when this was built.
pub fn repository() -> PathBuf {
    let built_in = || Path::new(env!("CARGO_MANIFEST_DIR")).parent().map(Path::to_owned);
    env::var_os("HOTCELL_REPOSITORY").map(PathBuf::from).or_else(built_in).expect("a repository")
}

/// A scratch folder with a fake home, a workspace in that home, and an environment to match.
pub struct Lab {
    /// Holds `home`, and is a place for what should be outside of both.
    pub root: PathBuf,
    pub home: PathBuf,
    pub workspace: PathBuf,
    /// The way to its other machine, if it has one.
    pub sshd: Option<Sshd>,
    pub(crate) has_far_engine: bool,
    env: Vec<(OsString, OsString)>,
    /// Dotted keys that choose the backend.
    policy_start: String,
    /// A bash line that removes what it made outside its folder.
    pub(crate) clearing: Option<String>,
}

impl Default for Lab {
    fn default() -> Self {
        Self::new()
    }
}

impl Lab {
    pub fn new() -> Self {
        let scratch =
            tempfile::Builder::new().prefix("lab").tempdir().expect("make a scratch folder");
        let root = scratch.keep().canonicalize().expect("resolve the scratch folder");
        let home = root.join("home");
        let workspace = home.join("project");
        fs::create_dir_all(&workspace).expect("make the workspace");
        let mut lab = Self {
            root,
            home: home.clone(),
            workspace,
            sshd: None,
            has_far_engine: false,
            env: Vec::new(),
            policy_start: String::new(),
            clearing: None,
        };
        lab.set_env("HOME", home);
        lab.set_env("PATH", "/usr/local/bin:/usr/bin:/bin");
        lab.set_env("LANG", "C.UTF-8");
        // The way to the user's systemd, which delegates cgroups.
        if let Some(runtime) = env::var_os("XDG_RUNTIME_DIR") {
            let bus = format!("unix:path={}/bus", runtime.to_string_lossy());
            lab.set_env("DBUS_SESSION_BUS_ADDRESS", bus);
        }
        lab.write(
            "~/.gitconfig",
            "[user]\nname = Lab\nemail = lab@example.org\n[init]\ndefaultBranch = main\n",
        );
        lab
    }

    /// A lab whose workspace is a git repository with one commit, of `README`.
    pub fn with_repository() -> Self {
        let lab = Self::new();
        lab.write("README", "read me\n");
        lab.host("git init -q && git add -A && git commit -qm first").ok();
        lab
    }

    /// Sets a variable for every later process of this lab.
    pub fn set_env(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.env.push((name.into(), value.as_ref().to_owned()));
    }

    /// Relative paths start at the workspace, and `~/` at the fake home.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        match path.as_ref().strip_prefix("~") {
            Ok(rest) => self.home.join(rest),
            Err(_) => self.workspace.join(path),
        }
    }

    /// Writes a file on the host, with the folders above it.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(path);
        fs::create_dir_all(path.parent().expect("a file has a folder")).expect("make folders");
        fs::write(&path, content).expect("write a file");
        path
    }

    pub fn write_program(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.write(path, content);
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755))
            .expect("make a file executable");
        path
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.path(path);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    /// For root. Unlike a mount in a namespace of the test's own, an engine sees this one.
    pub fn mount_tmpfs_on_workspace(&mut self, options: &str) {
        let workspace = self.workspace.display().to_string();
        self.host(&format!("mount -t tmpfs -o {options} lab '{workspace}'")).ok();
        self.clearing = Some(format!("umount --lazy '{workspace}'"));
    }

    /// Writes the user's own policy, which needs no trust.
    pub fn policy(&self, toml: &str) {
        self.write("~/.config/hotcell/policy.toml", self.policy_start.clone() + toml);
    }

    /// Puts these lines in front of the user's policy, now and whenever it is written.
    pub fn start_policies_with(&mut self, lines: &str) {
        self.policy_start = lines.to_owned();
        self.policy("");
    }

    /// `program` on the host, in the workspace, with this lab's environment alone.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.env.iter().cloned()).current_dir(&self.workspace);
        command
    }

    /// Runs a bash line on the host.
    #[track_caller]
    pub fn host(&self, line: &str) -> Outcome {
        Outcome::of(self.command("/bin/bash").args(["-c", line]))
    }

    /// Runs `hotcell` with these arguments.
    #[track_caller]
    pub fn hotcell(&self, args: &[&str]) -> Outcome {
        Outcome::of(self.command(hotcell_binary()).args(args))
    }

    /// Starts `hotcell` with these arguments and three pipes.
    #[track_caller]
    pub fn start(&self, args: &[&str]) -> Process {
        let mut command = self.command(hotcell_binary());
        command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Process::spawn(&mut command)
    }

    /// Runs a bash line in a cell of its own.
    #[track_caller]
    pub fn cell(&self, line: &str) -> Outcome {
        self.hotcell(&["run", "--", "bash", "-c", line])
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if let Some(line) = &self.clearing {
            let _ = self.command("/bin/bash").current_dir("/").args(["-c", line]).output();
        }
        if fs::remove_dir_all(&self.root).is_err() {
            // An overlay's work folder has mode 000.
            let _ = Command::new("chmod").args(["-R", "u+rwX"]).arg(&self.root).output();
            let _ = fs::remove_dir_all(&self.root);
        }
    }
}
