//! Prepares the cell that installs an agent, and keeps what it has made.
//!
//! Every workspace's cells run the result, so no workspace has a say in this cell: it has an empty
//! one, the user's own policy, and a home that is thrown away.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use hotcell_backend::{Features, Programs};
use hotcell_places::{Places, make_private_folder, resolved};
use hotcell_policy::{Agent, BaseUrl, Policy, Request};
use hotcell_text::escaped;
use tempfile::TempDir;

use crate::installed::{Installed, PREFIX, shelf_of};
use crate::shelf::{Held, Shelf};

/// Runs the table's command, `$1`, and fails unless that leaves the program `$2`.
const SCRIPT: &str = "cd && sh -c \"$1\" || exit; [ -f \"$PREFIX/bin/$2\" ] && \
    [ -x \"$PREFIX/bin/$2\" ] || { echo \"no program is at \\$PREFIX/bin/$2\" >&2; exit 1; }";
/// The part of a version's folder that has the installing cell's home and caches.
const CELL_STATE: &str = "cell";

/// An installation under way. Unless it is [kept](Self::keep), nothing remains of it.
pub struct Install {
    /// The places of the installing cell.
    pub places: Places,
    /// The policy of that cell.
    pub policy: Policy,
    /// The command that it runs.
    pub argv: Vec<OsString>,
    /// Says what is about to happen.
    pub note: String,
    shelf: PathBuf,
    version: Option<Held>,
    _workspace: TempDir,
}

impl Install {
    /// `policy` is the workspace's, which has the agent's table, and `request` is what led to it.
    pub fn plan(places: &Places, policy: &Policy, request: Request, name: &str) -> Result<Self> {
        let agent = policy.agent(places, name)?;
        check(&agent, policy)?;
        let (line, shelf) =
            agent.install.as_ref().zip(shelf_of(&agent, places)).with_context(|| {
                format!("the agent {name} has no command to install it\nSet agents.{name}.install.")
            })?;
        let registry = npm_registry(line, places)?;

        let workspace = tempfile::Builder::new().prefix("hotcell-install-").tempdir();
        let workspace = workspace.context("cannot make a temporary folder")?;
        let started = (policy, places);
        let places = Places { reached_by: Vec::new(), ..places.at(&resolved(workspace.path())) };
        let request = Request { backend: Some(policy.backend.name()), ..request };
        let own = hotcell_policy::load(&places, &request)?;

        let version = Shelf::open(&shelf)?.add()?;
        let mount = Installed::in_folder(&version.path).mount(true);
        make_private_folder(&mount.host)?;
        let server = registry.as_ref().map(|url| url.server.clone());
        let opened = server.iter().map(|server| format!(", which may reach {server}"));
        let note = format!("running `{}` in a cell{}", escaped(line), opened.collect::<String>());
        let state = version.path.join(CELL_STATE);
        let policy = own.for_install(&places, &agent, server, state, started)?;

        let mut argv = vec!["env".to_owned()];
        argv.extend(["PREFIX", "npm_config_prefix"].map(|name| format!("{name}={PREFIX}")));
        argv.extend(registry.map(|url| format!("npm_config_registry={}", url.text)));
        argv.push("npm_config_update_notifier=false".into());
        argv.extend(["sh", "-c", SCRIPT, "sh", line, &agent.command[0]].map(str::to_owned));
        Ok(Self {
            policy: policy.with_state_mounts([mount]),
            argv: argv.into_iter().map(OsString::from).collect(),
            version: Some(version),
            _workspace: workspace,
            places,
            note,
            shelf,
        })
    }

    /// Makes this the version that agents' cells get. The installing cell must have ended.
    pub fn keep(self) -> Result<()> {
        let version = self.version.as_ref().context("there is nothing to keep")?;
        let _ = hotcell_fs::remove_tree(&version.path.join(CELL_STATE));
        // After a crash, the link must not lead to files that never reached the disk.
        let _ = fs::File::open(&version.path).map(rustix::fs::syncfs);
        Shelf::open(&self.shelf)?.make_current(version)
    }
}

impl Drop for Install {
    fn drop(&mut self) {
        self.version = None;
        let _ = Shelf::open(&self.shelf).map(|shelf| shelf.sweep());
        let _ = hotcell_fs::remove_tree(&self.places.workspace_state());
    }
}

fn check(agent: &Agent, policy: &Policy) -> Result<()> {
    let name = &agent.name;
    match Features::of(policy).programs {
        Programs::Host => {}
        Programs::Image => bail!(
            "a container runs the programs of its image\n\
             Add \"{name}\" to container.agents in the policy, and run `hotcell image build`."
        ),
        Programs::OtherMachine => {
            bail!("a remote cell runs the programs of its machine\nInstall {name} there.")
        }
    }
    ensure!(
        !agent.command[0].contains('/'),
        "agents.{name}.command has a path, so no installed copy would be used\n\
         Give the program by its name alone."
    );
    Ok(())
}

/// Asks the host's npm for its registry, if `line` runs npm. No project's settings count.
fn npm_registry(line: &str, places: &Places) -> Result<Option<BaseUrl>> {
    if !line.split_whitespace().any(|word| word == "npm") {
        return Ok(None);
    }
    let npm = places
        .host_program("npm")
        .context("the agent comes from npm, which is not on PATH\nInstall Node.js first.")?;
    let mut command = Command::new(npm);
    command.args(["config", "get", "registry", "--no-update-notifier", "--logs-max=0"]);
    command.current_dir("/").env("PATH", places.host_path()).stdin(Stdio::null());
    let printed = command
        .output()
        .ok()
        .filter(|it| it.status.success())
        .context("`npm config get registry` failed\nRun it yourself to see why.")?;
    let url = hotcell_credentials::without_logins(printed.stdout.trim_ascii());
    String::from_utf8_lossy(&url).parse().map(Some).context("npm's registry cannot be used")
}
