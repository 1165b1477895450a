//! From a shell on another machine to the hands.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use hotcell_link::Transport;
use hotcell_text::escaped;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::hands::{BINARY, DIGEST};

const SCRIPT: &str = include_str!("bootstrap.sh");
/// Starts each line of the script's own. A banner may come before them.
const MARK: &str = "hotcell-says";
const LONGEST_BANNER: usize = 64 << 10;
/// For each answer, and for each piece of the upload.
const PATIENCE: Duration = Duration::from_secs(60);

const NO_SHELL: &str = "It must give a POSIX shell that reads its standard input, and ask for no \
    password, as `ssh HOST sh` does with a key.";

/// Afterwards the transport carries frames.
pub async fn start_hands(transport: &mut Transport) -> Result<()> {
    let machine = format!("Linux {}", std::env::consts::ARCH);
    let size = BINARY.len();
    let settings = format!("mark={MARK} machine='{machine}' digest={DIGEST} size={size}\n");
    send(transport, [&settings, SCRIPT].concat().as_bytes()).await;
    let mut said = next_word(transport).await?;
    if said == "send" {
        send(transport, BINARY).await;
        said = next_word(transport).await?;
    }
    match said.split_once(' ').unwrap_or((&said, "")) {
        ("ready", _) => Ok(()),
        ("foreign", other) => bail!(
            "the other machine is {}, and this hotcell's hands are for {machine}\n\
             Use a machine of that kind, or run hotcell on one of the other's.",
            escaped(other)
        ),
        ("terminal", _) => bail!(
            "it gives a terminal, which would garble the stream\n\
             Leave out its -t, or give ssh -T."
        ),
        ("unstored", _) => bail!(
            "the hands could not be stored on the other machine\n\
             It needs room in its user's state folder, and head, mktemp and sha256sum."
        ),
        _ => bail!("its shell said {}\n{NO_SHELL}", escaped(&said)),
    }
}

/// If this fails, the answer that follows says more about why.
async fn send(transport: &mut Transport, bytes: &[u8]) {
    for piece in bytes.chunks(64 << 10) {
        if !matches!(timeout(PATIENCE, transport.to_hands.write_all(piece)).await, Ok(Ok(()))) {
            return;
        }
    }
}

async fn next_word(transport: &mut Transport) -> Result<String> {
    let reading = async {
        let mut line = Vec::new();
        // A byte at a time, because the hands' first frame may be right behind.
        for _ in 0..LONGEST_BANNER {
            match transport.from_hands.read_u8().await {
                Ok(b'\n') => match String::from_utf8_lossy(&line).strip_prefix(MARK) {
                    Some(word) => return Ok(word.trim().to_owned()),
                    None => line.clear(),
                },
                Ok(byte) => line.push(byte),
                Err(_) => bail!("it ended before the hands started\n{NO_SHELL}"),
            }
        }
        bail!("it printed much, but no answer\n{NO_SHELL}")
    };
    let silent = || format!("it gave no answer for {} s\n{NO_SHELL}", PATIENCE.as_secs());
    timeout(PATIENCE, reading).await.ok().with_context(silent)?
}
