//! One run and its checkpoints in a tar file, which can be checked on another machine.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hotcell_places::{make_private_folder, write_private_file};
use hotcell_store::{Digest, Finding, Id, Store};
use hotcell_text::escaped_path;
use serde::{Deserialize, Serialize};

use super::check::{self, Checked};
use super::event::Link;
use super::run::{Chain, Run};

const VERSION: u64 = 1;
const INDEX: &str = "bundle.json";
const EVENTS: &str = "events";
const CHECKPOINTS: &str = "checkpoints";
/// Of a name in a bundle. Each part may cost a folder.
const MOST_PARTS: usize = 3;

#[derive(Serialize, Deserialize)]
struct Index {
    files: BTreeMap<PathBuf, Stated>,
    run: Run,
    version: u64,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Stated {
    sha256: String,
    size: u64,
}

impl Index {
    fn canonical(&self) -> Result<Vec<u8>> {
        let mut index = serde_json::to_value(self)?;
        index.sort_all_objects();
        Ok(index.to_string().into_bytes())
    }
}

/// Lists the checkpoints that the run took, or whose changes its work overlapped.
pub fn checkpoints_of(run: &str, store: &Store) -> Result<Vec<Id>> {
    let mut checkpoints = store.checkpoints()?;
    checkpoints.retain(|it| it.is_work_of(run) || it.run.as_deref() == Some(run));
    Ok(checkpoints.iter().map(|it| it.id).collect())
}

/// Writes the bundle, and returns how many checkpoints it holds.
pub fn export(chain: &Chain, store: Option<&Store>, to: impl Write) -> Result<usize> {
    let stage = scratch()?;
    let mut events = Vec::new();
    chain.links.iter().for_each(|link| link.write_line(&mut events));
    write_private_file(&stage.path().join(EVENTS), &events)?;
    let (id, folder) = (&chain.run.id, stage.path().join(CHECKPOINTS));
    if let Some(store) = store {
        let ids = checkpoints_of(id, store)?;
        if !ids.is_empty() {
            store.export(&ids, &folder).context("cannot export the run's checkpoints")?;
        }
    }
    let index = Index { files: inventory(stage.path())?, run: chain.run.clone(), version: VERSION };

    let mut tar = tar::Builder::new(to);
    let mut append = |name: &Path, size: u64, content: &mut dyn Read| {
        let mut header = tar::Header::new_ustar();
        header.set_size(size);
        header.set_mode(0o600);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(chain.run.started / 1000);
        tar.append_data(&mut header, name, content)
    };
    let json = index.canonical()?;
    append(INDEX.as_ref(), json.len() as u64, &mut &json[..])?;
    for (name, stated) in &index.files {
        append(name, stated.size, &mut File::open(stage.path().join(name))?)?;
    }
    tar.into_inner()?.flush()?;
    Ok(Store::bundled(&folder)?.checkpoints()?.len())
}

/// Checks the bundle at `path`. One that cannot be opened, or that is newer, is an error and not a
/// finding.
pub fn verify(path: &Path) -> Result<Checked> {
    let name = escaped_path(path);
    let file = File::open(path).with_context(|| format!("cannot open {name}"))?;
    ensure!(!file.metadata()?.is_dir(), "{name} is a folder, and a bundle is a file");
    let (stage, mut checked) = (scratch()?, Checked::default());
    let mut fault = |subject: &Path, problem: &str| {
        checked.findings.push(Finding::error(subject.to_string_lossy(), problem));
    };
    if let Err(error) = unpack(file, stage.path()) {
        fault(path, &format!("it cannot be unpacked as a bundle: {error:#}"));
    }
    let json = fs::read(stage.path().join(INDEX)).unwrap_or_default();
    let value: serde_json::Value = serde_json::from_slice(&json).unwrap_or_default();
    let version = value["version"].as_u64().unwrap_or(0);
    ensure!(
        version <= VERSION,
        "{name} has version {version}, and this hotcell knows {VERSION}\nUpgrade hotcell."
    );
    let is_exact =
        |index: &Index| version == VERSION && index.canonical().is_ok_and(|it| it == json);
    let Some(index) = Index::deserialize(value).ok().filter(is_exact) else {
        fault(INDEX.as_ref(), "it is damaged or missing");
        return Ok(checked);
    };
    let mut found = inventory(stage.path())?;
    found.remove(Path::new(INDEX));
    for (name, stated) in &index.files {
        match found.remove(name) {
            None => fault(name, "it is missing"),
            Some(found) if found != *stated => fault(name, "it does not match its size and hash"),
            Some(_) => {}
        }
    }
    found.keys().for_each(|name| fault(name, "the bundle does not list it"));

    let events = fs::read(stage.path().join(EVENTS)).unwrap_or_default();
    let lines = events.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
    let chain = Chain { run: index.run, links: lines.map(Link::from_line).collect() };
    let subject = PathBuf::from(format!("run {}", chain.run.id));
    check::problems(&chain).iter().for_each(|problem| fault(&subject, problem));
    (checked.runs, checked.events) = (1, chain.links.len() as u64);
    let store = Store::bundled(&stage.path().join(CHECKPOINTS));
    checked.add_store(CHECKPOINTS.as_ref(), store, |store| store.verify(None));
    Ok(checked)
}

fn scratch() -> Result<tempfile::TempDir> {
    let mut builder = tempfile::Builder::new();
    let made =
        builder.prefix("hotcell-bundle").permissions(PermissionsExt::from_mode(0o700)).tempdir();
    made.context("cannot make a temporary folder")
}

/// Only plain files with plain names, so nothing lands outside `folder` or outgrows the bundle.
fn unpack(bundle: File, folder: &Path) -> Result<()> {
    for entry in tar::Archive::new(BufReader::new(bundle)).entries()? {
        let mut entry = entry?;
        let name = entry.path()?.into_owned();
        let is_plain = name.components().all(|part| matches!(part, Component::Normal(_)))
            && name.components().count() <= MOST_PARTS;
        let is_file = entry.header().entry_type().is_file() && name.file_name().is_some();
        ensure!(
            is_plain && is_file,
            "{} is not a plain file with a plain name",
            escaped_path(&name)
        );
        let path = folder.join(&name);
        make_private_folder(path.parent().unwrap_or(folder))?;
        let made = File::create_new(path).and_then(|mut file| io::copy(&mut entry, &mut file));
        made.with_context(|| escaped_path(&name))?;
    }
    Ok(())
}

fn inventory(top: &Path) -> io::Result<BTreeMap<PathBuf, Stated>> {
    let (mut files, mut folders) = (BTreeMap::new(), vec![PathBuf::new()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(top.join(&folder))? {
            let entry = entry?;
            let name = folder.join(entry.file_name());
            if entry.file_type()?.is_dir() {
                folders.push(name);
                continue;
            }
            let (file, size) = (File::open(entry.path())?, entry.metadata()?.len());
            let (digest, size) = Digest::of_stream(file, size, |_| Ok(()))?;
            files.insert(name, Stated { sha256: digest.to_string(), size });
        }
    }
    Ok(files)
}
