//! What a person lets a wrapped server have, and the policy that says so.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use hotcell_credentials::token_start;
use hotcell_places::Places;
use hotcell_policy::{Destination, is_variable};
use hotcell_text::{escaped, escaped_path};
use serde_json::{Value, json};

use super::{OtherServer, paths};
use crate::edit::{Edit, Goal};
use crate::evidence::is_obeyed;

pub const TEMPLATE: &str = include_str!("../../../../policies/editors/server.toml");

// The options of `init --wrap`.
#[expect(missing_docs, reason = "a doc comment would replace the summary of `init`")]
#[derive(clap::Args)]
pub struct Terms {
    /// Give the server a placeholder for this variable, and send its value only to this host
    #[arg(long, value_name = "NAME=HOST", requires = "wrap", conflicts_with = "remove")]
    key: Vec<String>,

    /// Give the server this key itself
    #[arg(long, value_name = "NAME", requires = "wrap", conflicts_with = "remove")]
    expose: Vec<String>,

    /// Let the server reach this host
    #[arg(long, value_name = "HOST[:PORT]", requires = "wrap", conflicts_with = "remove")]
    allow: Vec<Destination>,

    /// Let the server read this file or folder
    #[arg(long, value_name = "PATH", requires = "wrap", conflicts_with = "remove")]
    mount: Vec<PathBuf>,
}

fn edit(key: &[&str], goal: Goal) -> Edit {
    Edit { key: key.iter().map(|&part| part.into()).collect(), goal }
}

impl Terms {
    /// What these options add to a server's `policy`.
    pub(crate) fn edits(&self, policy: &Value) -> Result<Vec<Edit>> {
        // A secret has one source, and the person may have given it another.
        let source = |name: &str| {
            let is_new = policy["secrets"][name].is_null();
            is_new.then(|| edit(&["secrets", name, "from_env"], Goal::Set(name.into())))
        };
        let mut edits = Vec::new();
        for text in &self.key {
            let (name, hosts) = key_and_hosts(text)?;
            edits.extend(source(name));
            let add = |host: Destination| Goal::Add(host.to_string().into());
            edits.extend(hosts.into_iter().map(|it| edit(&["secrets", name, "hosts"], add(it))));
        }
        for name in &self.expose {
            ensure!(is_name(name), "--expose takes a variable's name, and never its value");
            edits.extend(source(name));
            edits.push(edit(&["secrets", name, "expose"], Goal::Set(true.into())));
        }
        for host in &self.allow {
            edits.push(edit(&["network", "allow"], Goal::Add(host.to_string().into())));
        }
        for path in &self.mount {
            let shown = escaped_path(path);
            let found = fs::metadata(path).and_then(|_| std::path::absolute(path));
            let path = found.with_context(|| format!("cannot mount {shown}"))?;
            let path = path.to_str().with_context(|| format!("{shown} is not UTF-8"))?;
            edits.push(mounting(path));
        }
        Ok(edits)
    }
}

/// What follows from the entry, once its `policy` has the person's terms: the variables that are no
/// secret, and the rest of the `program`.
pub fn implied(server: &OtherServer, program: &str, policy: &Value, places: &Places) -> Vec<Edit> {
    let names = server.variables().into_iter().map(|(name, _)| name);
    let plain = names.filter(|name| policy["secrets"][name].is_null() && !is_obeyed(name));
    let passed = plain.map(|name| edit(&["env", "pass"], Goal::Add(name.into())));
    let behind = paths::behind(program, policy, places);
    passed.chain(behind.iter().filter_map(|path| path.to_str()).map(mounting)).collect()
}

fn mounting(path: &str) -> Edit {
    edit(&["mount"], Goal::Add(json!({ "host": path })))
}

fn is_name(word: &str) -> bool {
    is_variable(word) && token_start(word).is_none()
}

/// No error quotes what may be the key itself.
fn key_and_hosts(text: &str) -> Result<(&str, Vec<Destination>)> {
    const FORM: &str = "Write a variable's name and the host that is to get its value, as in \
        --key GITHUB_TOKEN=api.github.com. The value stays in the server's entry.";
    let parts = text.split_once('=').filter(|(name, _)| is_name(name));
    let (name, hosts) = parts.ok_or_else(|| anyhow!("--key takes NAME=HOST\n{FORM}"))?;
    let host = |host: &str| {
        let is_host = host == "localhost" || host.contains(['.', ':']);
        ensure!(is_host && token_start(host).is_none(), "--key {name} names no host\n{FORM}");
        host.parse().map_err(|error| anyhow!("--key {}: {error}", escaped(name)))
    };
    Ok((name, hosts.split(',').map(|it| host(it.trim())).collect::<Result<_>>()?))
}
