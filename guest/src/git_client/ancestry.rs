//! Collects the commits by which the brain sees that a push adds to a ref and rewrites nothing.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use hotcell_protocol::MAX_MESSAGE;

/// Leaves room in the message for the commands.
const MOST_BYTES: usize = MAX_MESSAGE / 2;

/// Takes the commands of a push. What cannot be shown counts as forced.
pub fn between_tips(commands: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let (mut commits, mut room) = (Vec::new(), MOST_BYTES);
    let is_object = |id: &str| {
        id.bytes().all(|digit| digit.is_ascii_hexdigit()) && id.bytes().any(|digit| digit != b'0')
    };
    for command in commands {
        if let [old, new, _] =
            String::from_utf8_lossy(command).splitn(3, ' ').collect::<Vec<_>>()[..]
            && is_object(old)
            && is_object(new)
        {
            let _ = collect(&format!("{old}..{new}"), &mut commits, &mut room);
        }
    }
    commits
}

fn collect(range: &str, commits: &mut Vec<Vec<u8>>, room: &mut usize) -> Result<()> {
    let git = |arguments: &[&str], input: Stdio| {
        let mut git = Command::new("git");
        git.arg("--no-replace-objects").args(arguments).stdin(input);
        git.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()
    };
    let mut lister = git(&["rev-list", "--ancestry-path", range], Stdio::null())?;
    let ids = lister.stdout.take().context("no pipe")?;
    let mut reader = git(&["cat-file", "--batch=%(objectsize)"], ids.into())?;
    let mut objects = BufReader::new(reader.stdout.take().context("no pipe")?);
    let mut size = String::new();
    while objects.read_line(&mut size)? > 0 {
        let length: usize = size.trim_end().parse()?;
        *room = room.checked_sub(length).context("too many commits")?;
        // A line feed follows each.
        let mut commit = vec![0; length + 1];
        objects.read_exact(&mut commit)?;
        commit.pop();
        commits.push(commit);
        size.clear();
    }
    Ok(lister.wait().and(reader.wait()).map(drop)?)
}
