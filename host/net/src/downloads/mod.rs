//! The hosts that one package manager needs for a download, so that a person can allow them at once.
//!
//! `settings` reads the indexes that the manager is set up with, and sends nothing. A person sees
//! each of those before they answer. Only after a yes does `replies` ask the indexes where their
//! files are. `manager` knows the programs, and `packages` finds names to ask for.

mod fetch;
mod manager;
mod packages;
mod replies;
mod settings;

use std::collections::BTreeSet;
use std::path::Path;

use hotcell_policy::{Destination, WEB_PORTS};
use hyper::Uri;

use self::manager::Manager;
pub use self::replies::{FileHosts, MOST_FILE_HOSTS};
pub use self::settings::{Origin, Surroundings};

/// More than these would not be read by the person who approves them.
const MOST_INDEXES: usize = 8;

/// A package index, or another server that a manager's settings name.
#[derive(Debug, Clone)]
pub struct Index {
    /// The rule that would allow it.
    pub destination: Destination,
    /// Where it is named.
    pub origin: Origin,
    url: Uri,
}

/// What a refused destination is a part of.
#[derive(Debug, Clone)]
pub struct Download {
    /// The refused index, and then the manager's others.
    pub indexes: Vec<Index>,
    manager: Manager,
    packages: Vec<String>,
}

impl Download {
    /// Tells a download by the settings that name `refused`, or by the program in the command's
    /// `line`. hotcell knows no manager's default index.
    pub fn recognise(refused: &Destination, line: &str, around: &Surroundings) -> Option<Self> {
        let named = Manager::named_in(line);
        let all = named.iter().chain(&Manager::ALL);
        let is_refused = |index: &Index| index.stands_for(refused);
        let (manager, mut indexes) = all
            .map(|&manager| (manager, settings::indexes(manager, line, around)))
            .find(|(_, indexes)| indexes.iter().any(is_refused))
            .or_else(|| {
                let manager = *named.first()?;
                let url = format!("https://{refused}/{}", manager.usual_path());
                let mut indexes = settings::indexes(manager, line, around);
                indexes.push(Index::new(&url, Origin::Command)?);
                Some((manager, indexes))
            })?;
        indexes.sort_by_key(|index| !is_refused(index));
        let mut seen = BTreeSet::new();
        indexes.retain(|index| seen.insert(index.url.to_string()));
        indexes.truncate(MOST_INDEXES);
        Some(Self { indexes, manager, packages: packages::wanted(manager, line, around) })
    }

    /// The kind of its packages, such as "Python".
    pub fn kind(&self) -> &'static str {
        self.manager.kind()
    }
}

impl Index {
    /// The rule keeps nothing of the URL but its host and port.
    fn new(url: &str, origin: Origin) -> Option<Self> {
        let url: Uri = url.trim_matches(['"', '\'']).parse().ok()?;
        Some(Self { destination: rule_for(&url)?, origin, url })
    }

    /// A refused lookup may not have told its port.
    pub fn stands_for(&self, refused: &Destination) -> bool {
        let own = &self.destination;
        own.host.includes(&refused.host) && (refused.port.is_none() || refused.port == own.port)
    }
}

fn rule_for(url: &Uri) -> Option<Destination> {
    let usual = match url.scheme_str()?.rsplit('+').next()? {
        "http" | "https" => None,
        "ssh" => Some(22),
        _ => return None,
    };
    let port = url.port_u16().or(usual).filter(|port| !WEB_PORTS.contains(port));
    let host = url.host().filter(|host| !host.contains('*'))?;
    let rule = Destination { port, ..host.parse().ok()? };
    // A URL may have what no rule can, such as port 0.
    rule.to_string().parse().ok()
}

/// Finds the package registries that the user's own cargo, npm, pip and uv settings name, each as
/// the rule that would allow it. A workspace's settings come with a clone, so they are not read.
pub fn registries(home: &Path) -> BTreeSet<Destination> {
    let variables = std::env::vars_os().collect();
    let around = Surroundings { home, variables: &variables, workspace_file: &|_| None };
    let managers = [Manager::Cargo, Manager::Npm, Manager::Python].into_iter();
    let indexes = managers.flat_map(|manager| settings::indexes(manager, "", &around));
    indexes.map(|index| index.destination).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_host_that_a_policy_would_take_is_a_rule() {
        let rule = |url| Index::new(url, Origin::Command).map(|it| it.destination.to_string());
        assert_eq!(rule("https://registry.test:8443/a").unwrap(), "registry.test:8443");
        assert_eq!(rule("https://registry.test:0/a"), None);
        assert_eq!(rule("https://*.test/a"), None);
    }
}
