//! Fetches a secret's value on the host. No error shows any of it.

use std::os::unix::ffi::OsStringExt;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hotcell_net::broker::SHORTEST_SECRET;
use hotcell_places::Places;
use hotcell_policy::{SecretSource, format_duration, read_text};
use hotcell_text::escaped;
use tokio::io::AsyncReadExt;

const LARGEST_VALUE: usize = 64 << 10;
/// Long enough for a person to unlock a password manager.
const COMMAND_LIMIT: Duration = Duration::from_secs(60);

pub async fn fetch(source: &SecretSource, places: &Places) -> Result<Vec<u8>> {
    let value = match source {
        SecretSource::Env(name) => std::env::var_os(name).filter(|value| !value.is_empty()).map(OsStringExt::into_vec).with_context(|| {
            format!(
                "the variable {} is not set, or is empty\nSet it where hotcell starts. Codex and \
                 Gemini CLI pass it on once `hotcell init --editor NAME` has named it in their settings.",
                escaped(name)
            )
        })?,
        SecretSource::File(path) => without_line_end(read_text(path, &places.workspace)?.into()),
        SecretSource::Login(login) => {
            let (member, access) = login.kind.token_fields();
            login.read()?[member][access].as_str().unwrap_or_default().into()
        }
        SecretSource::Command(words) => without_line_end(run(words, places, COMMAND_LIMIT).await?),
    };
    ensure!(!value.is_empty(), "its value is empty");
    ensure!(
        value.len() >= SHORTEST_SECRET,
        "its value is under {SHORTEST_SECRET} bytes, too short to be scrubbed"
    );
    ensure!(value.len() <= LARGEST_VALUE, "its value is over {} KiB", LARGEST_VALUE >> 10);
    ensure!(!value.contains(&0), "its value holds a NUL, which no variable or header can");
    Ok(value)
}

fn without_line_end(mut value: Vec<u8>) -> Vec<u8> {
    while value.pop_if(|last| b"\r\n".contains(last)).is_some() {}
    value
}

/// Its standard error is dropped, because it may repeat the value.
async fn run(words: &[String], places: &Places, limit: Duration) -> Result<Vec<u8>> {
    let (name, arguments) = words.split_first().context("from_command is empty")?;
    let shown = escaped(name);
    let program =
        places.host_program(name).with_context(|| places.no_host_program(name, "from_command"))?;
    let mut child = tokio::process::Command::new(program)
        .args(arguments)
        .current_dir("/")
        .env("PATH", places.host_path())
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .with_context(|| format!("cannot run `{shown}`"))?;
    let output = child.stdout.take().context("no pipes")?;
    let printed = async {
        let (mut value, most) = (Vec::new(), LARGEST_VALUE + "\r\n".len());
        output.take(most as u64 + 1).read_to_end(&mut value).await?;
        ensure!(value.len() <= most, "`{shown}` printed over {} KiB", LARGEST_VALUE >> 10);
        let status = child.wait().await?;
        ensure!(
            status.success(),
            "`{shown}` failed ({status})\nRun it yourself to see why: its output is not shown here."
        );
        Ok(value)
    };
    match tokio::time::timeout(limit, printed).await {
        Ok(value) => value,
        Err(_) => bail!("`{shown}` ran over its limit of {}", format_duration(limit)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_command_that_never_ends_is_given_up() {
        let workspace = tempfile::tempdir().unwrap();
        let places = Places::find(Some(workspace.path())).unwrap();
        let words = |line: &str| line.split(' ').map(str::to_owned).collect::<Vec<_>>();
        assert_eq!(run(&words("echo value"), &places, COMMAND_LIMIT).await.unwrap(), b"value\n");
        let error = run(&words("sleep 60"), &places, Duration::from_millis(10)).await.unwrap_err();
        assert!(error.to_string().contains("`sleep` ran over its limit"), "{error}");
    }
}
