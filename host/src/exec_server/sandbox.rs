//! Turns the `sandbox` of a request into a fence. What could narrow the work and is not understood
//! here makes the request fail.

use std::path::{Path, PathBuf};

use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Fence, FenceRule, PathAccess};
use serde::Deserialize;

use super::uri::FileUri;
use crate::rpc::{Failure, INVALID_PARAMS};

/// What Codex's `minimal` stands for: the folders without which no program starts.
const SYSTEM: [&str; 9] =
    ["/bin", "/etc", "/lib", "/lib32", "/lib64", "/nix/store", "/sbin", "/sys", "/usr"];
/// An executor keeps these read-only in each writable folder, unless an entry says otherwise.
const KEPT_NAMES: [&str; 4] = [".agents", ".aws", ".codex", ".git"];
const MOST_ENTRIES: usize = 4096;

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sandbox {
    permissions: Permissions,
    cwd: Option<FileUri>,
    #[serde(default)]
    workspace_roots: Vec<FileUri>,
}

#[derive(Clone, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
enum Permissions {
    Managed {
        file_system: FileSystem,
        network: Network,
    },
    /// The executor's own sandbox is to do.
    External {
        network: Network,
    },
    Disabled,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Network {
    Restricted,
    Enabled,
}

#[derive(Clone, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum FileSystem {
    Restricted { entries: Vec<Entry> },
    Unrestricted,
}

#[derive(Clone, Deserialize)]
struct Entry {
    path: Place,
    access: Access,
    missing_path_behavior: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Access {
    Read,
    Write,
    #[serde(alias = "none")]
    Deny,
}

#[derive(Clone, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Place {
    #[serde(alias = "generated_default_path")]
    Path {
        path: FileUri,
    },
    GlobPattern {
        pattern: String,
    },
    #[serde(alias = "generated_default_special")]
    Special {
        value: Special,
    },
}

#[derive(Clone, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Special {
    Root,
    Minimal,
    ProjectRoots {
        subpath: Option<PathBuf>,
    },
    Tmpdir,
    SlashTmp,
    /// A name in the person's settings that Codex itself passes over.
    Unknown,
}

/// The fence for work under `sandbox`, if it needs one. Work that `must_use_proxy` is to reach the
/// network through Codex's own proxy alone. A cell has no way to that, so it gets no network.
pub fn fence(sandbox: Option<Sandbox>, must_use_proxy: bool) -> Result<Option<Fence>, Failure> {
    let Sandbox { permissions, cwd, workspace_roots } = sandbox.unwrap_or(Sandbox {
        permissions: Permissions::Disabled,
        cwd: None,
        workspace_roots: Vec::new(),
    });
    let (file_system, network) = match permissions {
        Permissions::Managed { file_system, network } => (file_system, network),
        Permissions::External { network } => (FileSystem::Unrestricted, network),
        Permissions::Disabled => (FileSystem::Unrestricted, Network::Enabled),
    };
    let is_offline = must_use_proxy || network == Network::Restricted;
    let mut fence = Fence { rules: Vec::new(), closed_globs: Vec::new(), is_offline };
    let FileSystem::Restricted { entries } = file_system else {
        let (path, access) = (WirePath::new("/"), PathAccess::Write);
        fence.rules.push(FenceRule { path, access, needs_path: false });
        return Ok(is_offline.then_some(fence));
    };
    let cwd = cwd.map(|it| it.0);
    let mut roots: Vec<_> = workspace_roots.into_iter().map(|it| it.0).collect();
    roots.extend(cwd.clone().filter(|_| roots.is_empty()));
    if entries.len().saturating_mul(roots.len().max(1)) > MOST_ENTRIES {
        return Err(unfit(&format!("it has over {MOST_ENTRIES} rules")));
    }
    entries.into_iter().try_for_each(|entry| entry.add_to(&mut fence, cwd.as_deref(), &roots))?;
    Ok(Some(fence))
}

impl Entry {
    fn add_to(
        self,
        fence: &mut Fence,
        cwd: Option<&Path>,
        roots: &[PathBuf],
    ) -> Result<(), Failure> {
        let paths = match self.path {
            Place::Path { path } => vec![path.0],
            // Codex takes patterns only to deny.
            Place::GlobPattern { .. } if self.access != Access::Deny => Vec::new(),
            Place::GlobPattern { pattern } => {
                let (bases, pattern) = split_glob(&pattern, cwd, roots)?;
                let globs = bases.iter().map(|base| (WirePath::new(base), pattern.to_owned()));
                fence.closed_globs.extend(globs);
                Vec::new()
            }
            Place::Special { value } => match value {
                Special::Root => vec!["/".into()],
                Special::Minimal => SYSTEM.map(PathBuf::from).into(),
                Special::ProjectRoots { .. } if roots.is_empty() => {
                    return Err(unfit("it names the project's folders, and has none"));
                }
                Special::ProjectRoots { subpath } => roots
                    .iter()
                    .map(|root| root.join(subpath.clone().unwrap_or_default()))
                    .collect(),
                // A cell has a `/tmp` of its own, and no other folder for `TMPDIR`.
                Special::Tmpdir | Special::SlashTmp => vec!["/tmp".into()],
                Special::Unknown => Vec::new(),
            },
        };
        let access = match self.access {
            Access::Read => PathAccess::Read,
            Access::Write => PathAccess::Write,
            Access::Deny => PathAccess::Closed,
        };
        let needs_path = self.missing_path_behavior.as_deref() == Some("skip");
        let rule = |path: PathBuf| FenceRule {
            path: WirePath::new(hotcell_fs::without_dots(&path)),
            access,
            needs_path,
        };
        for rule in paths.into_iter().map(rule) {
            let top = rule.path.as_path();
            if access == PathAccess::Write && top.parent().is_some() {
                let kept = KEPT_NAMES.map(|name| WirePath::new(top.join(name)));
                let access = PathAccess::Read;
                fence.rules.extend(kept.map(|path| FenceRule { path, access, needs_path: false }));
            }
            fence.rules.push(rule);
        }
        Ok(())
    }
}

/// The folders at which a pattern starts, and the rest of it.
fn split_glob<'a>(
    pattern: &'a str,
    cwd: Option<&Path>,
    roots: &[PathBuf],
) -> Result<(Vec<PathBuf>, &'a str), Failure> {
    let (bases, rest) = match (pattern.split_once("://"), pattern.split_once('/')) {
        (Some(("codex-project-roots", rest)), _) => (roots.to_vec(), rest),
        (Some(_), _) => (Vec::new(), ""),
        (_, Some(("", rest))) => (vec!["/".into()], rest),
        (_, Some(("~", rest))) => (Vec::from_iter(std::env::home_dir()), rest),
        _ => (Vec::from_iter(cwd.map(Path::to_owned)), pattern),
    };
    match bases.is_empty() {
        true => Err(unfit(&format!("no folder is known for the pattern {pattern:?}"))),
        false => Ok((bases, rest)),
    }
}

fn unfit(why: &str) -> Failure {
    Failure::new(INVALID_PARAMS, format!("cannot enforce the sandbox, because {why}"))
}
