//! What the brain reads from files: a policy's values, git's index, and checkpoints. The first
//! byte of an input chooses the parser.
#![no_main]

#[allow(dead_code)]
#[path = "../../host/src/policy"]
mod policy {
    pub mod base_url;
    pub mod command_line;
    pub mod destination;
    pub mod dotenv;
    pub mod pattern;
    pub mod units;
    mod wording;
}

#[allow(dead_code)]
#[path = "../../host/src/record/checkpoints"]
mod checkpoints {
    mod digest;
    pub mod pack;
    mod tree;

    pub use digest::Digest;
    use pack::PackWriter;

    const VERSION: u32 = 1;

    /// Stands in for a store with one object.
    pub struct Objects<'a>(&'a [u8]);

    impl Objects<'_> {
        fn has(&self, _: &Digest) -> bool {
            true
        }

        fn read(&self, _: Digest) -> anyhow::Result<Vec<u8>> {
            Ok(self.0.to_vec())
        }
    }

    fn refuse_newer(_: u64) -> anyhow::Result<()> {
        Ok(())
    }

    fn create_private(_: &std::path::Path) -> std::io::Result<std::fs::File> {
        Err(std::io::ErrorKind::Unsupported.into())
    }

    pub fn names_in_manifest(json: &[u8]) -> Vec<std::ffi::OsString> {
        match tree::Manifest::read(&Objects(json), Digest([0; 32])) {
            Ok(tree::Manifest::Entries(rows)) => rows.into_iter().map(|(name, _)| name).collect(),
            _ => Vec::new(),
        }
    }
}

#[allow(dead_code)]
#[path = "../../host/src/cell/guard/git/entries.rs"]
mod entries;
#[allow(dead_code)]
#[path = "../../host/src/text.rs"]
mod text;

use std::fs::File;
use std::io::Write;
use std::path::Path;

use checkpoints::{Digest, pack};
use policy::base_url::BaseUrl;
use policy::command_line::Prefix;
use policy::destination::Destination;
use policy::pattern::{self, Pattern, Rule};
use policy::{dotenv, units};
use rustix::fs::{MemfdFlags, memfd_create};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((parser, bytes)) = input.split_first() else { return };
    let text = String::from_utf8_lossy(bytes);
    match parser {
        b'u' => quantity(&text),
        b'd' => destination(&text),
        b'e' => variables(&text),
        b'g' => glob(&text),
        b'c' => command(&text),
        b'i' => index(bytes),
        b'p' => pack(bytes),
        b'm' => manifest(bytes),
        _ => {}
    }
});

fn quantity(text: &str) {
    if let Ok(size) = units::parse_size(text) {
        assert_eq!(units::parse_size(&units::format_size(size)).unwrap(), size);
    }
    if let Ok(time) = units::parse_duration(text) {
        assert_eq!(units::parse_duration(&units::format_duration(time)).unwrap(), time);
    }
}

/// What a person is shown, and what a saved grant holds, is what was asked for.
fn destination(text: &str) {
    let _ = text.parse::<BaseUrl>();
    if let Ok(destination) = text.parse::<Destination>() {
        let shown = destination.to_string();
        assert!(shown.bytes().all(|byte| byte.is_ascii_graphic()), "{shown:?}");
        assert_eq!(shown.parse::<Destination>().unwrap(), destination);
        assert!(destination.is_within([&destination].into_iter()));
    }
}

fn variables(text: &str) {
    for (name, _) in dotenv::parse(text, ".env").iter().flatten() {
        assert!(dotenv::is_name(name), "{name:?}");
    }
}

/// A pattern, a newline and a path.
fn glob(text: &str) {
    let (glob, path) = text.split_once('\n').unwrap_or((text, ""));
    let parse = |pattern: String| {
        Pattern::parse(Rule { pattern, origin: String::new(), shipped: false }, "/home/a".as_ref())
    };
    let matches = |pattern: &Pattern| {
        let name = path.rsplit('/').next().unwrap_or_default();
        let glob = pattern.in_workspace.as_ref();
        glob.is_some_and(|glob| glob.matches(path.as_bytes(), name.as_bytes(), true))
    };
    if let Ok(pattern) = parse(glob.to_owned()) {
        pattern.matches_host(path.as_ref());
        let is_plain = path.split('/').all(|name| !matches!(name, "" | "." | ".."));
        let start = pattern.in_workspace.as_ref().and_then(|glob| glob.start());
        // The guard looks for matches only beneath the start.
        if let Some(start) = start.filter(|_| is_plain && matches(&pattern)) {
            assert!(Path::new(path).starts_with(start));
        }
    }
    if path.split('/').all(|name| !matches!(name, "" | "." | "..")) && !path.contains('\0') {
        assert!(matches(&Pattern::for_file(path.as_ref(), false, "")));
        if let Ok(saved) = parse(pattern::file_pattern(path.as_ref())) {
            assert!(matches(&saved));
        }
    }
}

fn command(line: &str) {
    let Ok(prefix) = Prefix::parse(line) else { return };
    let words = policy::command_line::words(line).unwrap();
    assert!(prefix.starts(words.iter().map(|word| word.literal())));
    if !line.contains(['\'', '"', '\\']) {
        assert!(!line.trim_matches('\n').contains([';', '&', '|', '<', '>', '$', '`', '(', '\n']));
    }
}

fn index(bytes: &[u8]) {
    for hash_size in [20, 32] {
        entries::read(bytes, hash_size, |entry| {
            assert!(entry.path.len() <= 4096 && !entry.path.contains(&0));
        });
    }
}

fn pack(bytes: &[u8]) {
    let mut file = File::from(memfd_create("pack", MemfdFlags::CLOEXEC).unwrap());
    file.write_all(bytes).unwrap();
    // A pack is named by the digest of its index, which no mutation would hit.
    let trailer = bytes.last_chunk::<16>().and_then(|trailer| trailer.first_chunk());
    let index = trailer.and_then(|start| bytes.get(u64::from_le_bytes(*start) as usize..));
    let index = pack::read_index(&file, Digest::of(index.unwrap_or_default())).unwrap();
    let listed = index.into_iter().flatten().map(|(_, span)| span);
    for span in listed.chain(pack::likely_spans(&file).unwrap()) {
        pack::read(&file, span).expect("a span lies within its pack");
    }
}

/// A revert joins these names to a folder.
fn manifest(json: &[u8]) {
    for name in checkpoints::names_in_manifest(json) {
        assert_eq!(Path::new(&name).file_name(), Some(&*name));
    }
}
