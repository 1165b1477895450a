//! Judges whether a cell may have chosen a variable that a client gave the server.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use hotcell_backend::toolchain_variables;
use hotcell_places::{Places, resolved};
use hotcell_policy::{Request, SET_ASIDE, cells_can_change, follow_links};
use hotcell_text::escaped_path;
use nix::unistd::{Uid, User};

use super::catalogue::{Client, Editor, clients};
use super::dotenv::Dotenv;
use super::launch;
use super::server::Server;
use super::variables::{self, CA, ENGINE, ENGINE_FILES, adds_only_a_login};

/// The variables that choose the policy, and trust and state, with their defaults in the home.
pub const OWN: [(&str, &str); 2] =
    [("XDG_CONFIG_HOME", ".config"), ("XDG_STATE_HOME", ".local/state")];
/// More paths that the brain, or a program that it runs on the host, trusts or obeys.
const PATHS: [&str; 12] = [
    "XDG_RUNTIME_DIR",
    "TMPDIR",
    "GIT_CONFIG_GLOBAL",
    "GIT_CONFIG_SYSTEM",
    "LD_PRELOAD",
    "LD_AUDIT",
    "LD_LIBRARY_PATH",
    "BASH_ENV",
    "SSH_AUTH_SOCK",
    "GNUPGHOME",
    "DOCKER_HOST",
    "CONTAINER_HOST",
];
/// A `.env` supplies no variable that starts so, even if the policy passes it to the cell.
const PREFIXES: [&str; 10] = [
    "XDG_",
    "HOTCELL_",
    "GIT_CONFIG",
    "GIT_SS",
    "GIT_ASKPASS",
    "GIT_EXEC_PATH",
    "SSH_",
    "GNUPG",
    "LD_",
    "DBUS_",
];

/// What the launcher's shell and the C library obey before hotcell can look.
const OF_THE_LAUNCHER: [&str; 8] =
    ["HOME", "ENV", "SHELLOPTS", "BASHOPTS", "PS4", "GCONV_PATH", "GLIBC_TUNABLES", "LOCPATH"];

/// Whether hotcell or its launcher obeys this variable, whatever the policy says.
pub fn is_obeyed(name: &str) -> bool {
    OF_THE_LAUNCHER.contains(&name) || steers(name, &toolchain_variables().unwrap_or_default())
}

fn steers(name: &str, toolchains: &[String]) -> bool {
    PATHS.contains(&name)
        || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || init_records(name, toolchains)
}

fn init_records(name: &str, toolchains: &[String]) -> bool {
    launch::OWN_VARIABLES.contains(&name)
        || variables::remembered().any(|it| it == name)
        || toolchains.iter().any(|it| it == name)
}

pub type Variables = BTreeMap<String, OsString>;

/// What a variable is judged by.
pub struct Evidence<'a> {
    places: &'a Places,
    /// What `init` saw, if it has run in the workspace.
    pub record: Option<Variables>,
    dotenvs: Vec<Dotenv>,
    toolchains: LazyCell<Vec<String>>,
    /// Whether the client is known to load a `.env`, which a cell may have removed again since.
    is_exposed: bool,
}

impl<'a> Evidence<'a> {
    pub fn gather(places: &'a Places) -> Result<Self> {
        let here = env::current_dir().unwrap_or_else(|_| places.workspace.clone());
        let mut dotenvs = Dotenv::at_and_above(&[&here, &places.workspace]);
        // First, because the record lies in the home folder.
        let home = places.home_as_named.as_os_str();
        let is_accounts =
            || User::from_uid(Uid::current()).ok().flatten().is_some_and(|user| user.dir == home);
        if let Some(file) = dotenvs.iter().find(|file| file.may_set("HOME", home))
            && !is_accounts()
        {
            bail!(
                "the variable HOME may be a cell's choice: {} sets it\n\
                 A person can remove it there, and restart this server.",
                escaped_path(&file.path)
            );
        }
        // No workspace is the home folder or above it.
        dotenvs.retain(|file| file.path.parent().is_some_and(|it| !places.home.starts_with(it)));
        let record = launch::remembered(places)?;
        let is_exposed = record.is_some()
            && env::var_os("GEMINI_CLI").is_some()
            && (clients().get(&Editor::Gemini).and_then(|it| it.no_dotenv.as_ref()))
                .is_some_and(|setting| !setting.holds(places).unwrap_or(false));
        let toolchains: LazyCell<_> = LazyCell::new(|| toolchain_variables().unwrap_or_default());
        Ok(Self { places, record, dotenvs, toolchains, is_exposed })
    }

    /// The clients that the workspace's settings give hotcell to, with any whose settings cannot
    /// be read. A client says which it is only in the handshake, which comes too late.
    fn possible_clients(&self) -> Vec<(&'static Client, Option<Server>)> {
        let all = clients().values().map(|client| {
            let server = Server::read(client, self.places).ok();
            (client, server)
        });
        all.filter(|(_, server)| server.as_ref().is_none_or(Server::exists)).collect()
    }

    pub fn no_client_loads_dotenv(&self) -> bool {
        let possible = self.possible_clients();
        env::var_os("GEMINI_CLI").is_none()
            && !possible.is_empty()
            && possible.iter().all(|(client, server)| {
                client.ignores_dotenv && server.as_ref().is_some_and(|it| !it.has_env_file())
            })
    }

    /// Whether the person's shell may have this variable although the server lacks it.
    pub fn may_be_withheld(&self, name: &str, given: &Variables) -> bool {
        // A desktop has no TERM, or that of the console from which it was started.
        let is_from_terminal = given.get("TERM").is_some_and(|term| {
            !["", "dumb", "linux"].iter().any(|it| term == it)
                && self.suspicion("TERM", term).is_none()
        });
        !is_from_terminal
            || self.possible_clients().iter().any(|(client, server)| {
                let both = client.forward.as_ref().zip(server.as_ref());
                both.is_some_and(|(forward, server)| !forward.edit(name).holds(&server.settings))
            })
    }

    pub fn init_records(&self, name: &str) -> bool {
        init_records(name, &self.toolchains)
    }

    /// Whether the brain or its helpers obey this variable, whatever the policy says.
    pub fn steers(&self, name: &str) -> bool {
        steers(name, &self.toolchains)
    }

    /// Why a cell may have chosen this value, or can change what it leads to.
    pub fn suspicion(&self, name: &str, value: &OsStr) -> Option<String> {
        let recorded = self.record.as_ref().and_then(|all| all.get(name));
        let usual = OWN.iter().find(|(own, _)| *own == name).map(|it| self.places.home.join(it.1));
        let is_vouched = match recorded {
            Some(recorded) => recorded == value || adds_only_a_login(name, value, recorded),
            None => usual.as_deref() == Some(Path::new(value)),
        };
        if is_vouched || name == "HOME" || name.starts_with(SET_ASIDE) {
            return None;
        }
        if let Some(file) = self.dotenvs.iter().find(|file| file.may_set(name, value)) {
            return Some(format!("{} may set it", escaped_path(&file.path)));
        }
        if self.is_exposed && (usual.is_some() || self.toolchains.iter().any(|it| it == name)) {
            return Some("it is not what `hotcell init` saw, and the client loads .env".into());
        }
        let names_paths = [&PATHS[..], &CA, &ENGINE_FILES].iter().any(|all| all.contains(&name));
        let is_cells = match usual {
            Some(usual) => usual != value && self.cells_can_change_own(Path::new(value)),
            None => names_paths && paths_in(name, value).iter().any(|it| is_cells(it, self.places)),
        };
        is_cells.then(|| "it leads to a place where a cell can write".into())
    }

    /// Judges by the policy and the state that are in force without the client's variables.
    fn cells_can_change_own(&self, base: &Path) -> bool {
        // A relative one is ignored.
        if !base.is_absolute() {
            return false;
        }
        let [config, state] = OWN.map(|(name, usual)| {
            let recorded = self.record.as_ref().and_then(|all| all.get(name)).map(PathBuf::from);
            let base = recorded.filter(|path| path.is_absolute());
            resolved(&base.unwrap_or_else(|| self.places.home.join(usual)).join("hotcell"))
        });
        let sound = Places { config, state, ..self.places.clone() };
        let mounts = hotcell_policy::load(&sound, &Request::default()).map(|it| it.mounts);
        let (folder, mounts) = (base.join("hotcell"), mounts.unwrap_or_default());
        is_cells(&folder, self.places)
            || is_cells(&folder, &sound)
            || way_to(&folder, &sound).iter().any(|it| cells_can_change(it, &mounts, &sound))
    }
}

/// The files and folders that a value names. The loader searches for a library without a slash.
fn paths_in(name: &str, value: &OsStr) -> Vec<PathBuf> {
    let value = value.to_string_lossy();
    let value = match ENGINE.contains(&name) {
        true => value.strip_prefix("unix://").unwrap_or_default(),
        false => &value,
    };
    let is_library = ["LD_PRELOAD", "LD_AUDIT"].contains(&name);
    let parts = value.split(|it| it == ':' || is_library && it == ' ');
    let parts = parts.filter(|part| !is_library || part.contains('/'));
    parts.filter_map(|part| std::path::absolute(part).ok()).collect()
}

/// Where `path` leads, and the symlinks on the way. One in the workspace counts as the workspace.
fn way_to(path: &Path, places: &Places) -> Vec<PathBuf> {
    match follow_links(path, &places.workspace) {
        Ok(found) if !found.redirected => [vec![found.path], found.outer_links].concat(),
        _ => vec![places.workspace.clone()],
    }
}

/// The state folder counts, because it holds the cells' own home folders.
fn is_cells(path: &Path, places: &Places) -> bool {
    let homes = places.state.join("workspaces");
    way_to(path, places).iter().any(|it| places.is_in_a_workspace(it) || it.starts_with(&homes))
}
