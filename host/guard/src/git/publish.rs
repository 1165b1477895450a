//! Keeps the cell's version control supplied with the person's settings, as they change.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hotcell_places::Places;
use hotcell_protocol::message::{Cover, Notice, PUBLISHED};

use super::cell_config::{CellConfig, FIRST, LAST};
use super::named_files::{NamedFiles, Sources};
use super::notice_filter;
use crate::checkouts::user;
use crate::enforcers::Enforcers;
use crate::search::Search;

const JUJUTSU: &str = "jj.toml";
const MERCURIAL: &str = "hgrc";

/// The variables by which a person says who makes a commit.
#[rustfmt::skip]
const IDENTITY: [&str; 8] = [
    "GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL", "EMAIL",
    "JJ_USER", "JJ_EMAIL", "HGUSER",
];

pub struct CellGit {
    places: Places,
    published: BTreeMap<String, Vec<u8>>,
    sources: Sources,
    told: BTreeSet<String>,
    /// Whether a source has changed since the files were made.
    pub changed: bool,
}

impl CellGit {
    pub fn new(places: &Places) -> Self {
        let (published, sources, told) = Default::default();
        Self { places: places.clone(), published, sources, told, changed: true }
    }

    /// An include in the environment outranks a repository's own configuration.
    pub fn env(&self) -> BTreeMap<OsString, OsString> {
        let mut variables = vec![
            ("GIT_CONFIG_SYSTEM", format!("{PUBLISHED}/{FIRST}")),
            ("GIT_CONFIG_COUNT", "1".to_owned()),
            ("GIT_CONFIG_KEY_0", "include.path".to_owned()),
            ("GIT_CONFIG_VALUE_0", format!("{PUBLISHED}/{LAST}")),
        ];
        if self.published.contains_key(JUJUTSU) {
            variables.push(("JJ_CONFIG", format!("{PUBLISHED}/{JUJUTSU}")));
        }
        if self.published.contains_key(MERCURIAL) {
            let (machine, own) = ("/etc/mercurial/hgrc", "~/.hgrc:~/.config/hg/hgrc");
            let files = format!("{machine}:{machine}.d:{PUBLISHED}/{MERCURIAL}:{own}");
            variables.push(("HGRCPATH", files));
        }
        let passed =
            IDENTITY.into_iter().filter_map(|name| Some((name.into(), env::var_os(name)?)));
        variables
            .into_iter()
            .map(|(name, value)| (name.into(), value.into()))
            .chain(passed)
            .collect()
    }

    /// Looks at the files that the settings came from, with one `stat` for each.
    pub fn recheck(&mut self) {
        self.changed |= self.sources.have_changed();
    }

    /// The files that differ from what was published last. Git is to ignore what is `passed_over`.
    pub fn changed_files(
        &mut self,
        (enforcers, search): (&Enforcers, &Search),
        passed_over: &mut dyn Iterator<Item = &PathBuf>,
        notes: &mut Vec<String>,
    ) -> Vec<(String, Vec<u8>)> {
        let mut patterns = BTreeSet::new();
        for path in passed_over {
            let tops = enforcers.repositories.tops_around(path);
            patterns.extend(tops.flat_map(|top| path.strip_prefix(top)).map(pattern));
        }
        let patterns: Vec<_> = patterns.into_iter().flatten().collect();
        let masks = enforcers.masks.hidden();
        let has_decoys = masks.values().any(|mask| {
            matches!(
                mask.cover,
                Cover::Decoy { .. } | Cover::Notice(Notice { tracked_size: Some(_), .. })
            )
        });
        let filtered = notice_filter::attributes(&enforcers.masks);

        let (places, sources) = (&self.places, Sources::default());
        let mut host = NamedFiles { places, search, enforcers, sources, notes: Vec::new() };
        let mut files = CellConfig::new(&mut host, &patterns, &filtered).files(has_decoys);
        files.extend(user::jujutsu(&mut host).map(|text| (JUJUTSU.to_owned(), text)));
        files.extend(user::mercurial(&mut host).map(|text| (MERCURIAL.to_owned(), text)));
        self.sources = host.sources;
        notes.extend(host.notes.into_iter().filter(|note| self.told.insert(note.clone())));

        files.retain(|(name, content)| self.published.get(name) != Some(content));
        self.published.extend(files.iter().cloned());
        files
    }
}

/// A line that matches `relative` alone.
fn pattern(relative: &Path) -> Vec<u8> {
    let mut line = b"\n/".to_vec();
    for &byte in relative.as_os_str().as_bytes() {
        match byte {
            b'\n' | b'\r' => line.push(b'?'),
            b'\\' | b'*' | b'?' | b'[' | b' ' => line.extend([b'\\', byte]),
            _ => line.push(byte),
        }
    }
    line
}
