//! The commands that reach a remote over ssh, or in a folder of the host, as the person's git would.

use std::env;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use gix_url::Url;
use hotcell_git::Effective;
use hotcell_places::Places;
use tokio::process::Command;

use crate::program;

const PURPOSE: &str = "git.fetch and git.push";

/// `service` is the command that the remote's side is to run.
pub fn over_ssh(places: &Places, config: &Effective, url: &Url, service: &str) -> Result<Command> {
    let variable = |name| env::var(name).ok().filter(|value: &String| !value.is_empty());
    let mut ssh = match variable("GIT_SSH_COMMAND").or_else(|| config.get("core.sshcommand")) {
        Some(line) => program::shell(places, &line, PURPOSE)?,
        None => program::command(places, &variable("GIT_SSH").unwrap_or("ssh".into()), PURPOSE)?,
    };
    let variant = variable("GIT_SSH_VARIANT").or_else(|| config.get("ssh.variant"));
    if variant.as_deref() != Some("simple") {
        ssh.args(["-o", "SendEnv=GIT_PROTOCOL"]);
    }
    if let Some(port) = url.port {
        ssh.args(["-p", &port.to_string()]);
    }
    let host = url.host_argument_safe().and(url.host_unbracketed());
    let user = url.user().map(|_| url.user_argument_safe().map(|user| format!("{user}@")));
    let (host, user) = host.zip(user.unwrap_or(Some(String::new()))).context("it starts with -")?;
    let path = url.path.to_string();
    ensure!(!path.starts_with('-'), "its path starts with -");
    let path = path.strip_prefix('/').filter(|rest| rest.starts_with('~')).unwrap_or(&path);
    // Servers that have no shell know the path only in single quotes.
    ssh.arg(user + host).arg(format!("{service} '{}'", path.replace('\'', r"'\''")));
    Ok(ssh)
}

/// `service` is `git-upload-pack` or `git-receive-pack`.
pub fn in_folder(places: &Places, folder: &Path, service: &str) -> Result<Command> {
    let mut git = program::command(places, "git", PURPOSE)?;
    git.arg(service.trim_start_matches("git-")).arg(folder);
    Ok(git)
}
