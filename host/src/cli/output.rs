//! How commands speak: results on stdout, all else on stderr.

use std::io::{self, Write};

use anyhow::Result;
use hotcell_text::{escaped, escaped_json, escaped_lines};
use rustix::io::Errno;

/// The reader of our standard output left, which is no failure worth a message.
#[derive(Debug)]
struct BrokenPipe;

impl std::fmt::Display for BrokenPipe {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("standard output was closed")
    }
}

pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.is::<BrokenPipe>()
}

/// Prints `text` and a newline. The caller escapes what came from a cell or a workspace.
pub fn line(text: &str) -> Result<()> {
    written(writeln!(io::stdout(), "{text}"))
}

/// As [`line`], for whole lines that are to go in one write.
pub fn text(lines: &str) -> Result<()> {
    written(io::stdout().write_all(lines.as_bytes()))
}

fn written(outcome: io::Result<()>) -> Result<()> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            Err(anyhow::Error::msg(BrokenPipe))
        }
        other => Ok(other?),
    }
}

pub fn json(value: &impl serde::Serialize) -> Result<()> {
    line(&escaped_json(&serde_json::to_string_pretty(value)?))
}

/// By convention a message's first line gives the cause, and later lines the remedy.
pub fn error(error: &anyhow::Error) {
    let _ = writeln!(io::stderr(), "hotcell: {}", escaped_lines(&format!("{error:#}")));
    if error.root_cause().downcast_ref() == Some(&Errno::NOSYS) {
        let remedy = "hotcell needs system calls that are withheld inside another cell, and in \
                      some other sandboxes. Run it outside those.";
        let _ = writeln!(io::stderr(), "{remedy}");
    }
}

pub fn note(sentence: &str) {
    let _ = writeln!(io::stderr(), "hotcell: note: {}", escaped(sentence));
}

pub fn notes(sentences: &[String]) {
    sentences.iter().for_each(|sentence| note(sentence));
}

/// `HOTCELL_LOG=debug` sends a trace to stderr.
pub fn start_log() {
    let level =
        std::env::var("HOTCELL_LOG").ok().and_then(|name| name.parse::<tracing::Level>().ok());
    if let Some(level) = level {
        tracing_subscriber::fmt().with_max_level(level).with_writer(io::stderr).init();
    }
}
