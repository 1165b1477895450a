//! `hotcell runs export`

use std::io::{self, BufWriter, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hotcell_checkpoint::wording::shortened;
use hotcell_record::bundle;
use hotcell_store::Store;
use hotcell_text::{escaped_path, shell_word};
use serde_json::json;

use super::{Which, counted, output, size};

/// How many private paths a refusal names.
const MOST_NAMED: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,

    /// The file to make, or - for standard output [default: hotcell-RUN.tar]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Leave out the checkpoints, which hold the workspace's files
    #[arg(long)]
    events_only: bool,

    /// Export the checkpoints even if they hold a file that is private by now
    #[arg(long, conflicts_with = "events_only")]
    private: bool,

    /// Report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let (places, mut archive, run) = args.which.find()?;
    let chain = archive.whole_chain(&run.id)?;
    drop(archive);
    let store = (!args.events_only).then(|| Store::open(&places)).transpose()?;
    if let Some(store) = store.as_ref().filter(|_| !args.private) {
        let private = store.private_by_now(&bundle::checkpoints_of(&run.id, store)?)?;
        ensure!(
            private.is_empty(),
            "the run's checkpoints hold what is private by now: {}\n\
             Leave them out with --events-only, or export them with --private.",
            shortened(private.iter().map(|path| escaped_path(path)), MOST_NAMED).join(", ")
        );
    }
    let path = args.output.unwrap_or_else(|| format!("hotcell-{}.tar", run.id).into());
    if path == Path::new("-") {
        ensure!(!args.json, "--json and a bundle cannot both go to standard output");
        ensure!(
            !io::stdout().is_terminal(),
            "a bundle is not for a terminal\nRedirect the output."
        );
        return bundle::export(&chain, store.as_ref(), BufWriter::new(io::stdout())).map(|_| 0);
    }
    let name = escaped_path(&path);
    ensure!(path.symlink_metadata().is_err(), "{name} exists\nName another file with --output.");
    let write = || -> Result<_> {
        let folder = std::path::absolute(&path)?.with_file_name("");
        let staged = tempfile::NamedTempFile::new_in(folder)?;
        let checkpoints = bundle::export(&chain, store.as_ref(), BufWriter::new(staged.as_file()))?;
        staged.as_file().sync_all()?;
        Ok((checkpoints, staged.persist_noclobber(&path)?.metadata()?.len()))
    };
    let (checkpoints, bytes) = write().with_context(|| format!("cannot write {name}"))?;
    let events = chain.run.events;
    if args.json {
        let path = path.to_string_lossy();
        output::json(&json!({
            "run": run.id, "path": path, "events": events, "checkpoints": checkpoints, "bytes": bytes,
        }))?;
        return Ok(0);
    }
    output::line(&name)?;
    output::note(&format!(
        "it has {} and {}{}, in {}. `hotcell verify {}` checks it.",
        counted(events, "event"),
        counted(checkpoints, "checkpoint"),
        if checkpoints > 0 { " of the workspace's files" } else { "" },
        size(bytes),
        shell_word(&path.to_string_lossy())
    ));
    Ok(0)
}
