//! What must change in the variables with which a client started the server.
//!
//! Some are missing, because the client withholds them or was started from the desktop. Others may
//! be a cell's, because the client loaded a `.env` of the workspace. What `init` saw in the
//! person's shell fills in the first kind, and replaces the second.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use hotcell_backend::native::view::toolchain_variables;
use hotcell_places::{Places, resolved};
use hotcell_policy::{Policy, Request, SET_ASIDE, cells_can_change, follow_links};
use hotcell_text::{escaped, escaped_path};
use nix::unistd::{Uid, User};

use super::catalogue::{Client, Editor, clients};
use super::dotenv::Dotenv;
use super::launch;
use super::server::Server;
use super::variables::{self, CA, ENGINE, ENGINE_FILES, PROXY, adds_only_a_login, overlap};

/// The variables that choose the policy, and trust and state, with their defaults in the home.
const OWN: [(&str, &str); 2] = [("XDG_CONFIG_HOME", ".config"), ("XDG_STATE_HOME", ".local/state")];
/// More paths that the brain, or a program that it runs on the host, trusts or obeys.
const PATHS: [&str; 11] = [
    "XDG_RUNTIME_DIR",
    "TMPDIR",
    "GIT_CONFIG_GLOBAL",
    "GIT_CONFIG_SYSTEM",
    "LD_PRELOAD",
    "LD_AUDIT",
    "LD_LIBRARY_PATH",
    "BASH_ENV",
    "SSH_AUTH_SOCK",
    "DOCKER_HOST",
    "CONTAINER_HOST",
];
/// A `.env` supplies no variable that starts so, even if the policy passes it to the cell.
const PREFIXES: [&str; 5] = ["XDG_", "HOTCELL_", "GIT_CONFIG", "LD_", "DBUS_"];

type Variables = BTreeMap<String, OsString>;

#[derive(Default)]
pub struct Corrections {
    /// None removes the variable.
    pub values: BTreeMap<String, Option<OsString>>,
    /// For the agent and the client's log. They hold no value.
    pub notes: Vec<String>,
}

/// What a variable is judged by.
struct Evidence<'a> {
    places: &'a Places,
    /// What `init` saw, if it has run in the workspace.
    record: Option<Variables>,
    dotenvs: Vec<Dotenv>,
    toolchains: LazyCell<Vec<String>>,
    /// Whether the client is known to load a `.env`, which a cell may have removed again since.
    is_exposed: bool,
}

impl Corrections {
    /// `is_project` is for a server that `init` registered. `policy` is called only once the
    /// variables that choose it are sound. An error means that no cell may start.
    pub fn find(
        places: &Places,
        is_project: bool,
        policy: impl FnOnce() -> Option<Policy>,
    ) -> Result<Self> {
        let given = env::vars_os().filter_map(|(name, it)| Some((name.into_string().ok()?, it)));
        let mut given: Variables = given.collect();
        let evidence = Evidence::gather(places)?;
        let mut found = Self::default();
        // Gemini CLI passes on a variable that it lacks as an empty one.
        for name in variables::forwarded() {
            if given.get(name).is_some_and(|value| value.is_empty()) {
                given.remove(name);
                found.values.insert(name.to_owned(), None);
            }
        }
        let suspicions =
            given.iter().filter_map(|(name, it)| Some((name, evidence.suspicion(name, it)?)));
        let (steering, others): (Vec<_>, Vec<_>) =
            suspicions.partition(|(name, _)| evidence.steers(name));
        for (name, why) in steering {
            found.replace(name, &given[name], &why, &evidence)?;
        }
        if let Some(record) = evidence.record.as_ref().filter(|_| is_project) {
            found.fill_in(record, &given, &evidence);
        }
        // Any other could steer a program that the brain runs, as NODE_OPTIONS does.
        if found.values.is_empty() && !others.is_empty() {
            if is_project && evidence.no_client_loads_dotenv() {
                return Ok(found);
            }
            let taken = policy().map(|policy| taken_by(&policy, places)).unwrap_or_default();
            found.remove(others.into_iter().filter(|(name, _)| !taken.contains(name)));
        }
        Ok(found)
    }

    fn remove<'a>(&mut self, suspicions: impl Iterator<Item = (&'a String, String)>) {
        let mut by_reason: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for (name, why) in suspicions {
            self.values.insert(name.clone(), None);
            by_reason.entry(why).or_default().push(escaped(name));
        }
        self.notes.extend(by_reason.into_iter().map(|(why, names)| {
            format!(
                "hotcell runs programs on the host, such as a secret's from_command, without {}: \
                 {why}. If one is needed, a person can set it in that command, as in [\"env\", \
                 \"NAME=value\", \"program\"], or name it in the policy's env.pass, and then \
                 restart this server.",
                names.join(", ")
            )
        }));
    }

    fn replace(&mut self, name: &str, value: &OsStr, why: &str, evidence: &Evidence) -> Result<()> {
        let (shown, record) = (escaped(name), evidence.record.as_ref());
        // The value may be the person's after all, and to drop one of these would widen the cell.
        let is_needed = OWN.iter().any(|(own, _)| *own == name)
            || name == "PATH"
            || names_a_proxy(name)
            || ENGINE.contains(&name);
        if is_needed && record.is_none() {
            bail!(
                "the variable {shown} may be a cell's choice: {why}\n\
                 A person can remove it or, if it is their own, run `hotcell init` in the \
                 workspace from a shell that has it. Then restart this server."
            );
        }
        let recorded = record.and_then(|all| all.get(name)).cloned();
        if recorded.is_none() {
            self.values.insert(format!("{SET_ASIDE}{name}"), Some(value.to_owned()));
        }
        self.values.insert(name.to_owned(), recorded);
        let remedy = match evidence.init_records(name) {
            true => {
                "If it is a person's own, they can run `hotcell init` again from a shell that has it."
            }
            false => {
                "The cell still gets it if the policy's env.pass names it, and a secret's \
                 from_command can set it, as in [\"env\", \"NAME=value\", \"program\"]."
            }
        };
        self.notes.push(format!(
            "hotcell did not take the variable {shown} from the client: {why}. {remedy}"
        ));
        Ok(())
    }

    fn fill_in(&mut self, record: &Variables, given: &Variables, evidence: &Evidence) {
        let mut routes = Vec::new();
        for (name, value) in record {
            let is_passed = variables::remembered().any(|it| it == name);
            let value = match given.get(name) {
                _ if self.values.get(name).is_some_and(Option::is_some) => None,
                own if name == "PATH" => {
                    launch::completed_path(own.map_or(OsStr::new(""), |it| it), value)
                }
                Some(_) => None,
                None if is_passed && given.keys().any(|other| overlap(name, other)) => None,
                None if is_passed && !evidence.may_be_withheld(name, given) => None,
                None if name == "XDG_RUNTIME_DIR" && !Path::new(value).is_dir() => None,
                None => Some(value.clone()),
            };
            let Some(value) = value else { continue };
            self.values.insert(name.clone(), Some(value));
            if names_a_proxy(name) || ENGINE.contains(&name.as_str()) {
                routes.push(name.as_str());
            }
        }
        if !routes.is_empty() {
            self.notes.push(format!(
                "The client did not pass on {}, so hotcell uses what `hotcell init` saw, without \
                 any password. If that fails, a person can start the client from a terminal, or run \
                 `hotcell init --editor NAME` in a shell that has the right value, or none, and \
                 restart this server.",
                routes.join(", ")
            ));
        }
    }
}

fn names_a_proxy(name: &str) -> bool {
    PROXY.contains(&name) && !overlap(name, "NO_PROXY")
}

/// The variables that the policy hands to the cell or to a secret.
fn taken_by(policy: &Policy, places: &Places) -> Vec<String> {
    let passed = policy.env.for_cell(places).unwrap_or_default().into_keys();
    passed.filter_map(|name| name.into_string().ok()).chain(policy.secret_sources()).collect()
}

impl<'a> Evidence<'a> {
    fn gather(places: &'a Places) -> Result<Self> {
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
            && (clients()?.get(&Editor::Gemini).and_then(|it| it.no_dotenv.as_ref()))
                .is_some_and(|setting| !setting.holds(places).unwrap_or(false));
        let toolchains: LazyCell<_> = LazyCell::new(|| toolchain_variables().unwrap_or_default());
        Ok(Self { places, record, dotenvs, toolchains, is_exposed })
    }

    /// The clients that the workspace's settings give hotcell to, with any whose settings cannot
    /// be read. A client says which it is only in the handshake, which comes too late.
    fn possible_clients(&self) -> Vec<(Client, Option<Server>)> {
        let all = clients().unwrap_or_default().into_values().map(|client| {
            let server = Server::read(&client, self.places).ok();
            (client, server)
        });
        all.filter(|(_, server)| server.as_ref().is_none_or(Server::exists)).collect()
    }

    fn no_client_loads_dotenv(&self) -> bool {
        let possible = self.possible_clients();
        env::var_os("GEMINI_CLI").is_none()
            && !possible.is_empty()
            && possible.iter().all(|(client, server)| {
                client.ignores_dotenv && server.as_ref().is_some_and(|it| !it.has_env_file())
            })
    }

    /// Whether the person's shell may have this variable although the server lacks it.
    fn may_be_withheld(&self, name: &str, given: &Variables) -> bool {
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

    fn init_records(&self, name: &str) -> bool {
        launch::OWN_VARIABLES.contains(&name)
            || variables::remembered().any(|it| it == name)
            || self.toolchains.iter().any(|it| it == name)
    }

    /// Whether the brain or its helpers obey this variable, whatever the policy says.
    fn steers(&self, name: &str) -> bool {
        PATHS.contains(&name)
            || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            || self.init_records(name)
    }

    /// Why a cell may have chosen this value, or can change what it leads to.
    fn suspicion(&self, name: &str, value: &OsStr) -> Option<String> {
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
