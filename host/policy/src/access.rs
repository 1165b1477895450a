//! What a person can grant, and the policy that results.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hotcell_places::Places;
use hotcell_text::escaped_path;

use super::destination::Destination;
use super::devices::Device;
use super::git::{GitKeys, GitRight};
use super::granted::is_of_grant;
use super::http::{Exception, RuleKeys};
use super::layer::{Layer, Sourced};
use super::mount::{self, Mode, Mount};
use super::neighbour::Neighbour;
use super::network::NetworkKeys;
use super::paths::steers_git;
use super::pattern::Pattern;
use super::wording::quoted;
use super::{Policy, source};

/// The origin of what a grant adds.
pub(super) const GRANT: &str = "a grant";

/// One thing that a person can grant to a cell beyond its policy.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Access {
    /// Access to a path. In the workspace it is one private file; any other becomes a mount.
    Path {
        /// The absolute path on the host.
        path: PathBuf,
        /// Whether the cell may change it too.
        writable: bool,
    },
    /// Connections to a destination.
    Network(Destination),
    /// A port of the cell on the host's loopback.
    Publish(u16),
    /// Something that the host does for the cell's git.
    Git(GitRight),
    /// Requests that the rules of a host or of a secret do not allow.
    Http(Exception),
    /// A device of the host.
    Device(Device),
}

/// Whether an access is being granted, or was granted before.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Age {
    /// What is at its path is checked.
    New,
    /// It goes by its name alone. The path may be gone, or work may have made it a symlink.
    Given,
}

impl Policy {
    /// Gives this policy with each access laid over it, under the ceiling. An access that the
    /// policy [already gives](Self::gives) changes nothing.
    pub fn with_access(&self, places: &Places, accesses: &[Access]) -> Result<Self> {
        self.opened(places, accesses, Age::New)
    }

    /// As [`Self::with_access`], for accesses that were accepted before, whose paths may be gone.
    pub fn with_given(&self, places: &Places, accesses: &[Access]) -> Result<Self> {
        self.opened(places, accesses, Age::Given)
    }

    /// Gives this policy with an agent's program to read. That is no grant, so the guard does not
    /// search it.
    pub fn with_program(&self, places: &Places, path: PathBuf) -> Result<Self> {
        let access = Access::Path { path: path.clone(), writable: false };
        let mut settings = self.with_access(places, &[access])?.settings;
        for set in settings.mounts.iter_mut().flatten() {
            if set.origin == GRANT && set.value.host == path {
                set.origin = "the agent's program".to_owned();
            }
        }
        self.with_settings(settings, places)
    }

    fn opened(&self, places: &Places, accesses: &[Access], age: Age) -> Result<Self> {
        let mut policy = self.clone();
        for access in accesses {
            if policy.gives(places, access) {
                continue;
            }
            let mut settings = policy.settings.clone();
            match access {
                Access::Path { path, writable } => {
                    policy
                        .open_path(&mut settings, path, *writable, age, places)
                        .with_context(|| format!("{} cannot be granted", escaped_path(path)))?;
                }
                Access::Network(destination) => {
                    policy.check_not_denied(destination)?;
                    let allow = Some(vec![granted(destination.clone())]);
                    settings.network.overlay(NetworkKeys { allow, ..NetworkKeys::default() });
                }
                Access::Publish(port) => {
                    ensure!(*port != 0, "the port 0 is not one from 1 to 65535");
                    let publish = Some(vec![granted(*port)]);
                    settings.network.overlay(NetworkKeys { publish, ..NetworkKeys::default() });
                }
                Access::Device(device) => {
                    if age == Age::New {
                        device.check_usable()?;
                    }
                    let devices = Some(vec![granted(device.clone())]);
                    settings.overlay(Layer { devices, ..Layer::default() });
                }
                Access::Git(right) => settings.git.overlay(GitKeys::giving(right, GRANT)),
                Access::Http(exception) => {
                    // It fails if there is no list to add to.
                    policy.has_rule(exception)?;
                    let exceptions = Some(vec![granted(exception.clone())]);
                    settings.network.rules.overlay(RuleKeys { exceptions, ..RuleKeys::default() });
                }
            }
            policy = policy.with_settings(settings, places)?;
        }
        Ok(policy)
    }

    /// Whether a cell has this access with no further grant. A path counts if the workspace or a
    /// mount puts it at its own place.
    pub fn gives(&self, places: &Places, access: &Access) -> bool {
        match access {
            Access::Path { path, writable } => self.explain(path, places).is_ok_and(|found| {
                let enough = match found.access {
                    "writable" => true,
                    "protected" | "read-only" | "copy-on-write" => !writable,
                    _ => false,
                };
                path.is_absolute() && enough && found.guest == Some(found.path)
            }),
            Access::Network(destination) => {
                destination.is_within(self.open_destinations())
                    && self.check_not_denied(destination).is_ok()
            }
            Access::Publish(port) => self.network.publish.contains(port),
            Access::Device(device) => self.has_device(device),
            Access::Git(right) => self.git.gives(right),
            Access::Http(exception) => self.has_rule(exception).unwrap_or(false),
        }
    }

    pub(super) fn check_not_denied(&self, destination: &Destination) -> Result<()> {
        let denial = |&port: &u16| self.settings.network.denial(&destination.host, port);
        let rules: Option<Vec<_>> = destination.ports().iter().map(denial).collect();
        let Some(rule) = rules.and_then(|mut rules| rules.pop()) else { return Ok(()) };
        bail!(
            "{destination} is denied by {} in network.deny ({}), and no grant overrides that",
            quoted(&rule.pattern),
            rule.origin
        )
    }

    fn open_path(
        &self,
        settings: &mut Layer,
        named: &Path,
        writable: bool,
        age: Age,
        places: &Places,
    ) -> Result<()> {
        ensure!(named.is_absolute(), "the path is not absolute");
        let mut host = named.to_owned();
        if age == Age::New {
            let found = source::locate(named, &places.workspace)?;
            ensure!(!found.redirected && found.outer_links.is_empty(), "it has become a symlink");
            host = found.path;
        }
        if let Ok(beneath) = host.strip_prefix(&places.workspace) {
            return self.open_file(settings, beneath, writable, age, places);
        }
        ensure!(
            host != Path::new("/"),
            "it is the whole machine\nAsk for the folder that is needed."
        );
        ensure!(
            !places.home.starts_with(&host),
            "it is the home folder, or holds it\nAsk for the folder that is needed."
        );
        ensure!(!host.starts_with("/sys"), "it holds the kernel's settings");
        let mode = if writable { Mode::Rw } else { Mode::Ro };
        let mount = Mount { guest: host.clone(), host, mode, links: Vec::new() };
        mount::check(&mount, &self.paths, places)?;
        self.check_names(&mount.host, writable, places)?;
        if age == Age::New {
            mount::check_present(&mount)?;
            let about = fs::metadata(&mount.host)?;
            ensure!(
                about.is_dir() || about.is_file(),
                "it is a socket, a pipe or a device, which would let the cell act on the host\n\
                 A device is asked for as a `device`."
            );
            if about.is_dir() {
                hotcell_places::case::require_exact_names(&mount.host)?;
            }
        }
        settings.overlay(Layer { mounts: Some(vec![granted(mount)]), ..Layer::default() });
        Ok(())
    }

    /// What a grant of the folder around it would hide or protect is not given alone either.
    fn check_names(&self, host: &Path, writable: bool, places: &Places) -> Result<()> {
        let (top, paths) = (Path::new("/"), &self.paths);
        let projects =
            Neighbour::covering(host, places).filter(|_| !paths.frees(host, &places.workspace));
        let private = paths.private.shipped_beneath(top, host);
        let private =
            private.or(projects.as_ref().map(|rule| (host, rule))).map(|found| ("private", found));
        let protected = paths.protected.shipped_beneath(top, host).filter(|_| writable);
        if let Some((kind, (path, rule))) = private.or(protected.map(|it| ("protected", it))) {
            bail!(
                "it is {kind} by the rule {} ({})\nA person can add {} to paths.{kind}.",
                quoted(&rule.pattern),
                rule.origin,
                quoted(&format!("!{}", path.display()))
            );
        }
        ensure!(
            !writable || !steers_git(host),
            "it is protected, because the host's git would run or obey it\n\
             Make the change on the host."
        );
        Ok(())
    }

    /// Lifts the private rule from one file. For reading alone, it becomes protected instead.
    fn open_file(
        &self,
        settings: &mut Layer,
        beneath: &Path,
        writable: bool,
        age: Age,
        places: &Places,
    ) -> Result<()> {
        let workspace = &places.workspace;
        let path = workspace.join(beneath);
        if let Some(rule) = self.paths.private.firmly_covering(&path, workspace) {
            bail!("it is private ({}), and no policy can lift that", rule.origin);
        }
        let guard = Pattern::for_file(beneath, false, GRANT);
        settings.private.push(Pattern::for_file(beneath, true, GRANT));
        if writable {
            ensure!(self.workspace_writable, "workspace.mode is \"ro\"");
            settings.protected.retain(|Pattern { rule, .. }| {
                !(rule.pattern == guard.rule.pattern && is_of_grant(&rule.origin, places))
            });
        } else {
            settings.protected.push(guard);
        }

        let after = self.path_rules(settings, places);
        if let Some(rule) = after.private.reaching(&path, workspace) {
            bail!(
                "the rule {} ({}) makes a folder around it private, or names it as a host's path\n\
                 A person can change that rule in paths.private.",
                quoted(&rule.pattern),
                rule.origin
            );
        }
        ensure!(
            !writable
                || after.protected.covering(&path, workspace).is_none() && !steers_git(beneath),
            "it is protected, because the host would run or obey it\nMake the change on the host."
        );
        if age == Age::Given {
            return Ok(());
        }
        ensure!(source::is_present(&path)?, "it does not exist");
        ensure!(
            fs::symlink_metadata(&path)?.is_file(),
            "it is private, and is not a regular file\nOnly one named file can be granted."
        );
        Ok(())
    }
}

fn granted<T>(value: T) -> Sourced<T> {
    Sourced { value, origin: GRANT.to_owned() }
}
