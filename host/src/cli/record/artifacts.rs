//! `hotcell artifacts`, and the summary at the end of a run.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, IsTerminal, Write};
use std::path::Path;

use anyhow::Result;
use hotcell_places::Places;
use hotcell_record::artifacts::{Artifact, Artifacts};
use hotcell_record::{Archive, Change, Recorder, metadata_without_symlinks, set_path};
use hotcell_store::Store;
use hotcell_text::{escaped, escaped_path};
use serde_json::{Value, json};

use super::super::figures::{maybe, table};
use super::{Which, counted, output, size};

/// How many files the summary names.
const SUMMARIZED: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,

    /// Print only the absolute path of each file that is still there
    #[arg(long, group = "form")]
    path: bool,

    /// Show the files as a tree
    #[arg(long, group = "form")]
    tree: bool,

    /// List as JSON
    #[arg(long, group = "form")]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let (places, mut archive, run) = args.which.find()?;
    let chain = archive.chain(&run.id)?;
    drop(archive);
    let mut artifacts = Artifacts::of(&chain);
    if let Err(error) = Store::open(&places).and_then(|store| artifacts.refine(&store, &run.id)) {
        output::note(&format!("the run's checkpoints were not used: {error:#}."));
    }
    let origin = if artifacts.harvested { "harvested" } else { "live" };
    let is_there = |path: &Path| metadata_without_symlinks(&places.workspace.join(path)).is_ok();
    let files = artifacts.files.iter();
    if args.json {
        let entry = |(path, artifact): (&std::path::PathBuf, &Artifact)| {
            let Artifact { change, size, folder } = artifact;
            let mut entry = json!({"change": change, "size": size, "folder": folder});
            set_path(&mut entry, "path", path);
            entry["origin"] = origin.into();
            entry["exists"] = is_there(path).into();
            entry
        };
        let (id, partial, files) = (run.id, artifacts.partial, Value::from_iter(files.map(entry)));
        let report =
            json!({"run": id, "workspace": run.workspace, "files": files, "partial": partial});
        return output::json(&report).map(|()| 0);
    }
    if args.path {
        let mut there = files.filter(|(path, it)| it.change != Change::Removed && is_there(path));
        there
            .try_for_each(|(path, _)| output::line(&escaped_path(&places.workspace.join(path))))?;
    } else if artifacts.files.is_empty() {
        output::line(&format!("Run {} changed no files.", escaped(&run.id)))?;
    } else if args.tree {
        let mut lines = vec![format!("{} ({origin})", escaped(&run.workspace))];
        Branch::of(&artifacts).draw("", &mut lines);
        output::line(&lines.join("\n"))?;
    } else {
        let row = |(path, it): (&std::path::PathBuf, &Artifact)| {
            let is_gone = it.change != Change::Removed && !is_there(path);
            let name = name(path, it) + if is_gone { " (gone since)" } else { "" };
            [it.change.name().to_owned(), maybe(it.size, size), origin.to_owned(), name]
        };
        output::line(&table(["CHANGE", "SIZE", "ORIGIN", "PATH"], files.map(row)))?;
    }
    if artifacts.partial {
        output::note("files changed faster than they could be followed, so some may be missing.");
    }
    Ok(0)
}

/// Tells a person at a terminal which files the run that has just ended changed.
pub fn summarize(recorder: &Recorder) {
    let Some(workspace) = recorder.changed_workspace().filter(|_| io::stderr().is_terminal())
    else {
        return;
    };
    let id = recorder.run_id();
    let Ok(chain) = Places::find(Some(workspace)).and_then(|places| Archive::recent(&places, id))
    else {
        return;
    };
    let Artifacts { files, partial, .. } = Artifacts::of(&chain);
    if files.is_empty() {
        return;
    }
    let (least, count) = (if partial { "at least " } else { "" }, counted(files.len(), "file"));
    let mut lines = vec![format!("hotcell: run {id} changed {least}{count}:")];
    let named = files.iter().take(SUMMARIZED);
    lines.extend(named.map(|(path, it)| format!("  {} {}", name(path, it), remark(it))));
    if files.len() > SUMMARIZED {
        lines.push(format!("  `hotcell artifacts {id}` lists them all."));
    }
    let _ = writeln!(io::stderr(), "{}", lines.join("\n"));
}

fn name(path: &Path, artifact: &Artifact) -> String {
    escaped_path(path) + if artifact.folder { "/" } else { "" }
}

fn remark(artifact: &Artifact) -> String {
    let size = artifact.size.map(|bytes| format!(", {}", size(bytes)));
    format!("({}{})", artifact.change.name(), size.unwrap_or_default())
}

#[derive(Default)]
struct Branch<'a> {
    artifact: Option<&'a Artifact>,
    children: BTreeMap<&'a OsStr, Branch<'a>>,
}

impl<'a> Branch<'a> {
    fn of(artifacts: &'a Artifacts) -> Self {
        let mut root = Self::default();
        for (path, artifact) in &artifacts.files {
            let leaf = path.iter().fold(&mut root, |at, name| at.children.entry(name).or_default());
            leaf.artifact = Some(artifact);
        }
        root
    }

    fn draw(&self, margin: &str, lines: &mut Vec<String>) {
        for (place, (part, child)) in (1..).zip(&self.children) {
            let (twig, below) = if place == self.children.len() {
                ("└── ", "    ")
            } else {
                ("├── ", "│   ")
            };
            let label = match child.artifact {
                Some(artifact) => format!("{} {}", name(part.as_ref(), artifact), remark(artifact)),
                None => escaped_path(part.as_ref()) + "/",
            };
            lines.push(format!("{margin}{twig}{label}"));
            child.draw(&format!("{margin}{below}"), lines);
        }
    }
}
