//! What must change in the variables with which a client started the server.
//!
//! Some are missing, because the client withholds them or was started from the desktop. Others may
//! be a cell's, because the client loaded a `.env` of the workspace. What `init` saw in the
//! person's shell fills in the first kind, and replaces the second.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use anyhow::{Result, bail};
use hotcell_places::Places;
use hotcell_policy::{Policy, SET_ASIDE};
use hotcell_text::escaped;

use super::evidence::{Evidence, OWN, Variables};
use super::launch;
use super::variables::{self, ENGINE, PROXY, overlap};

/// The changes that the server must make to its own variables before it starts a cell.
#[derive(Default)]
pub struct Corrections {
    /// The new value of each variable that changes. `None` removes the variable.
    pub values: BTreeMap<String, Option<OsString>>,
    /// The reasons, for the agent and the client's log. They hold no value.
    pub notes: Vec<String>,
}

impl Corrections {
    /// Judges this process's variables. `is_project` is for a server that `init` registered.
    /// `policy` is called only once the variables that choose it are sound. An error means that no
    /// cell may start.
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
