//! The variables of a command. The policy decides which of the host's reach it, and Codex's own
//! `envPolicy` can only keep more of them out.

use std::collections::BTreeMap;
use std::ffi::OsString;

use globset::{GlobBuilder, GlobSet};
use hotcell_session::Exec;
use serde::Deserialize;

use crate::rpc::{Failure, INVALID_PARAMS};

/// What Codex sets for each command. None is a secret, and none steers what runs.
const OF_CODEX: [&str; 7] = [
    "CODEX_CI",
    "CODEX_SANDBOX_NETWORK_DISABLED",
    "CODEX_SESSION_ID",
    "CODEX_THREAD_ID",
    "CODEX_TOOL_CALL_ID",
    "CODEX_VERSION",
    "GH_PAGER",
];
/// What Codex keeps from a command unless it is told otherwise.
const USUALLY_EXCLUDED: [&str; 3] = ["*KEY*", "*SECRET*", "*TOKEN*"];
/// What `inherit = "core"` keeps.
const CORE: [&str; 11] = [
    "HOME", "LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "PATH", "SHELL", "TEMP", "TMP", "TMPDIR",
    "USER",
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Variables {
    #[serde(default)]
    env: BTreeMap<String, String>,
    env_policy: Option<EnvPolicy>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct EnvPolicy {
    inherit: Inherit,
    ignore_default_excludes: bool,
    exclude: Vec<String>,
    set: BTreeMap<String, String>,
    include_only: Vec<String>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Inherit {
    All,
    Core,
    #[default]
    None,
}

impl Variables {
    /// A role may refuse every variable that is set, so under one they are only offered.
    pub fn apply(self, exec: &mut Exec, has_role: bool) -> Result<(), Failure> {
        let mut policy = self.env_policy.unwrap_or_default();
        if !policy.ignore_default_excludes {
            policy.exclude.extend(USUALLY_EXCLUDED.map(String::from));
        }
        let (excluded, included) = (globs(&policy.exclude)?, globs(&policy.include_only)?);
        let is_inherited = |name: &OsString| {
            let is_core = policy.inherit == Inherit::Core && CORE.iter().any(|it| name == it);
            (policy.inherit == Inherit::All || is_core)
                && !excluded.is_match(name)
                && (included.is_empty() || included.is_match(name))
        };
        // This process has Codex's variables.
        let names = std::env::vars_os().map(|(name, _)| name);
        exec.withheld = names.filter(|name| !is_inherited(name)).collect();
        for (name, value) in policy.set.into_iter().chain(self.env) {
            exec.withheld.retain(|withheld| *withheld != *name);
            let is_set = OF_CODEX.contains(&name.as_str()) && !has_role;
            if is_set { &mut exec.env } else { &mut exec.offered }
                .push((name.into(), value.into()));
        }
        Ok(())
    }
}

fn globs(patterns: &[String]) -> Result<GlobSet, Failure> {
    let glob = |pattern: &String| GlobBuilder::new(pattern).case_insensitive(true).build();
    let all = patterns.iter().map(glob).collect::<Result<Vec<_>, _>>().and_then(GlobSet::new);
    all.map_err(|why| Failure::new(INVALID_PARAMS, format!("cannot read envPolicy: {why}")))
}
