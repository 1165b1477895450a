//! The files in which a workspace's cells have found a secret.
//!
//! The search passes over a file that git tracks or that stands in a crowd, and it follows
//! symlinks. Work can bring about any of these, so a later cell looks at these files by name.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_credentials::Suspicion;
use hotcell_places::write_private_file;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
/// No finding makes room for another, or work could push the person's out.
const MOST_STORED: usize = 4096;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    /// serde takes no path that is not UTF-8.
    files: Vec<(OsString, Suspicion)>,
}

pub struct Findings {
    file: PathBuf,
    all: BTreeMap<PathBuf, Suspicion>,
    /// What was added or removed since the last save.
    unsaved: BTreeMap<PathBuf, Option<Suspicion>>,
}

impl Findings {
    pub fn load(file: PathBuf) -> Self {
        Self { all: stored(&file).unwrap_or_default(), file, unsaved: BTreeMap::new() }
    }

    pub fn all(&self) -> &BTreeMap<PathBuf, Suspicion> {
        &self.all
    }

    pub fn set(&mut self, path: &Path, finding: Option<Suspicion>) {
        let before = match finding {
            Some(finding) => self.all.insert(path.to_owned(), finding),
            None => self.all.remove(path),
        };
        if before != finding {
            self.unsaved.insert(path.to_owned(), finding);
        }
    }

    /// Lays the changes over what is stored now, since other cells store theirs too.
    pub fn save(&mut self) -> Result<()> {
        let changes = std::mem::take(&mut self.unsaved);
        let Some(mut all) = (!changes.is_empty()).then(|| stored(&self.file)).flatten() else {
            return Ok(());
        };
        for (path, finding) in changes {
            match finding {
                Some(finding) if all.len() < MOST_STORED => drop(all.insert(path, finding)),
                Some(_) => {}
                None => drop(all.remove(&path)),
            }
        }
        let files = all.into_iter().map(|(path, finding)| (path.into(), finding)).collect();
        write_private_file(&self.file, &serde_json::to_vec(&Stored { version: VERSION, files })?)
    }
}

/// None if another version of hotcell wrote the file. A damaged one counts as empty.
fn stored(file: &Path) -> Option<BTreeMap<PathBuf, Suspicion>> {
    let json = fs::read(file).unwrap_or_default();
    let value: serde_json::Value = serde_json::from_slice(&json).unwrap_or_default();
    if value["version"].as_u64().is_some_and(|version| version != u64::from(VERSION)) {
        return None;
    }
    let files = serde_json::from_value::<Stored>(value).map(|it| it.files).unwrap_or_default();
    Some(files.into_iter().map(|(path, finding)| (path.into(), finding)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_opens() {
        let scratch = tempfile::tempdir().unwrap();
        let file = scratch.path().join("findings.json");
        let sample = r#"{"version":1,"files":[[{"Unix":[47,97]},
            {"kind":"notes","suggestive":false,"tracked":false,"syntax":"bare"}]]}"#;
        fs::write(&file, sample).unwrap();
        let expected = Suspicion::of(Path::new("/"), "a".as_ref());
        assert_eq!(Findings::load(file).all().get(Path::new("/a")), expected.as_ref());
    }

    #[test]
    fn cells_keep_each_others_findings_and_the_first_4096_stay() {
        let scratch = tempfile::tempdir().unwrap();
        let cell = || Findings::load(scratch.path().join("findings.json"));
        let (mut first, mut second) = (cell(), cell());
        first.set(Path::new("/z"), Some(Suspicion::GIT_CONFIG));
        first.save().unwrap();
        for number in 0..4096 {
            second.set(Path::new(&format!("/{number}")), Some(Suspicion::GIT_CONFIG));
        }
        second.save().unwrap();
        assert_eq!(cell().all().len(), 4096);
        assert!(cell().all().contains_key(Path::new("/z")));
    }
}
