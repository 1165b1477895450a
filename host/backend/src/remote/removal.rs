//! Removes a copy from another machine. That takes only its shell, so no hands are uploaded.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hotcell_places::Places;
use hotcell_text::escaped;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::time::timeout;

use crate::copies::Route;

const SCRIPT: &str = include_str!("removal.sh");
/// The script's last line, which a banner may precede.
const DONE: &str = "hotcell-removed-the-copy";
/// A removal that takes longer goes on the next time.
const PATIENCE: Duration = Duration::from_secs(30);
const MOST_OUTPUT: u64 = 64 << 10;

/// Succeeds once the machine has no `copy`, which is a plain name.
pub async fn remove_copy(route: &Route, copy: &str, places: &Places) -> Result<()> {
    let (name, arguments) = route.command.split_first().context("its command is not known")?;
    let shown = escaped(name);
    let program = places.host_program(name).with_context(|| format!("there is no `{shown}`"))?;
    let mut command = Command::new(program);
    route.set_env(&mut command);
    command.args(arguments).current_dir("/").process_group(0);
    command.env("PATH", places.host_path()).env("SSH_ASKPASS_REQUIRE", "never");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut client = command.spawn().with_context(|| format!("cannot run `{shown}`"))?;
    let group = client.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    let (input, output) = (client.stdin.take(), client.stdout.take());
    let errors = client.stderr.take();

    let script = format!("copy={copy} done={DONE}\n{SCRIPT}");
    let talking = async {
        if let Some(mut input) = input {
            // If this fails, the command's own words say more about why.
            let _ = input.write_all(script.as_bytes()).await;
        }
        let is_done = text_of(output).await.lines().any(|line| line == DONE);
        if is_done { Ok(()) } else { Err(text_of(errors).await) }
    };
    let answer = timeout(PATIENCE, talking).await;
    // Nobody has waited for the client, so the number is still its own.
    group.into_iter().for_each(|group| _ = kill_process_group(group, Signal::KILL));
    let _ = client.wait().await;
    match answer {
        Ok(Ok(())) => Ok(()),
        Ok(Err(words)) => {
            let words: Vec<_> = words.split_whitespace().take(40).collect();
            ensure!(!words.is_empty(), "`{shown}` ended without an answer");
            bail!("`{shown}` failed: {}", words.join(" "))
        }
        Err(_) => bail!("`{shown}` gave no answer for {} s", PATIENCE.as_secs()),
    }
}

async fn text_of(stream: Option<impl AsyncRead + Unpin>) -> String {
    let mut bytes = Vec::new();
    if let Some(stream) = stream {
        let _ = stream.take(MOST_OUTPUT).read_to_end(&mut bytes).await;
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
