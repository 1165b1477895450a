//! What the brain reads from files: a policy's values, git's files, checkpoints and runs. The
//! first byte of an input chooses the parser.
#![no_main]

mod scratch;

use std::fs::File;
use std::io::Write;
use std::path::Path;

use hotcell_checkpoint::parsers::IgnorePatterns;
use hotcell_git::parsers::read_index_entries;
use hotcell_git::{RepositoryReader, allowed, config};
use hotcell_policy::parsers::{
    BaseUrl, Pattern, Prefix, command_words, file_pattern, is_variable_name, parse_dotenv,
};
use hotcell_policy::{Destination, Rule, format_duration, format_size, parse_duration, parse_size};
use hotcell_record::parsers::{SPOOL_HEADER, SpoolReader};
use hotcell_store::parsers::{ChunkList, Manifest, read_pack};
use hotcell_store::{Change, Digest, is_plain_path, is_top};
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
        b'C' => git_config(bytes),
        b'H' => git_head(bytes),
        b'I' => ignore_file(bytes),
        b'r' => run(bytes),
        b'p' => pack(bytes),
        b'l' => chunk_list(bytes),
        b'm' => manifest(bytes),
        b's' => change(bytes),
        _ => {}
    }
});

fn quantity(text: &str) {
    if let Ok(size) = parse_size(text) {
        assert_eq!(parse_size(&format_size(size)).unwrap(), size);
    }
    if let Ok(time) = parse_duration(text) {
        assert_eq!(parse_duration(&format_duration(time)).unwrap(), time);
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
    for (name, _) in parse_dotenv(text, ".env").iter().flatten() {
        assert!(is_variable_name(name), "{name:?}");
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
        if let Ok(saved) = parse(file_pattern(path.as_ref())) {
            assert!(matches(&saved));
        }
    }
}

fn command(line: &str) {
    let Ok(prefix) = Prefix::parse(line) else { return };
    let words = command_words(line).unwrap();
    assert!(prefix.starts(words.iter().map(|word| word.literal())));
    if !line.contains(['\'', '"', '\\']) {
        assert!(!line.trim_matches('\n').contains([';', '&', '|', '<', '>', '$', '`', '(', '\n']));
    }
}

fn index(bytes: &[u8]) {
    for hash_size in [20, 32] {
        read_index_entries(bytes, hash_size, |entry| {
            assert!(entry.path.len() <= 4096 && !entry.path.contains(&0));
        });
    }
}

/// What the guard writes back of a made repository's settings is just what it judged harmless.
fn git_config(text: &[u8]) {
    let Some(mut settings) = config::parse(text) else { return };
    settings.retain(allowed::in_a_repository);
    let written = config::render(&settings);
    let again = config::parse(&written).expect("what is written can be read");
    assert!(again.iter().all(allowed::in_a_repository), "{again:?}");
    // These two are left out, because parsers disagree about them.
    for setting in &mut settings {
        let texts = setting.subsection.iter_mut().chain(&mut setting.value);
        texts.for_each(|text| text.retain(|byte| !b"\0\r".contains(byte)));
    }
    assert_eq!(again, settings);
}

/// `HEAD`, a NUL and `packed-refs`. An undo puts what they name in a command for a person.
fn git_head(bytes: &[u8]) {
    let mut halves = bytes.splitn(2, |&byte| byte == 0);
    scratch::write("project/.git/HEAD", halves.next().unwrap_or_default());
    scratch::write("project/.git/packed-refs", halves.next().unwrap_or_default());
    let Some(head) = RepositoryReader::of(&scratch::FOLDER.join("project")).unwrap().head() else {
        return;
    };
    assert!(head.branch.is_none_or(|it| it.starts_with("refs/") && !it.contains("/../")));
    assert!(head.commit.is_none_or(|it| it.bytes().all(|byte| byte.is_ascii_hexdigit())));
}

/// A path, a newline and the file. A survey enters only the folders beneath which a line may match.
fn ignore_file(bytes: &[u8]) {
    let (path, text) = bytes.split_at(memchr::memchr(b'\n', bytes).unwrap_or(0));
    let patterns = IgnorePatterns::parse(text);
    let is_plain = path.split(|&byte| byte == b'/').all(|name| !name.is_empty());
    if is_plain && patterns.verdict(path, false) == Some(true) {
        for slash in memchr::memchr_iter(b'/', path) {
            assert!(patterns.may_match_beneath(&path[..slash], &|| true));
        }
    }
}

/// Damage is passed on as it is, so that `verify` can find it.
fn run(bytes: &[u8]) {
    let path = scratch::write("run", bytes);
    let Ok(Some(mut reader)) = SpoolReader::open(&path, "id") else { return };
    let mut rest = &bytes[SPOOL_HEADER.len()..];
    for link in reader.read().unwrap() {
        assert!(link.killed_after().is_none_or(|last| last.follows(&link.hash)));
        let mut lines = rest.splitn(2, |&byte| byte == b'\n');
        let line = lines.next().unwrap();
        assert!(line.starts_with(&link.hash) && line.ends_with(&link.body));
        rest = lines.next().unwrap_or_default();
    }
    assert!(!rest.contains(&b'\n'));
}

fn pack(bytes: &[u8]) {
    let mut file = File::from(memfd_create("pack", MemfdFlags::CLOEXEC).unwrap());
    file.write_all(bytes).unwrap();
    // A pack is named by the digest of its index, which no mutation would hit.
    let trailer = bytes.last_chunk::<16>().and_then(|trailer| trailer.first_chunk());
    let index = trailer.and_then(|start| bytes.get(u64::from_le_bytes(*start) as usize..));
    let (name, staging) = (Digest::of(index.unwrap_or_default()), scratch::write("staged", b""));
    let missed = read_pack(&file, name, staging).expect("a sound row lies within its pack");
    assert_eq!(missed.unwrap_or(0), 0);
}

/// A list ends with its own hash, which no mutation would hit.
fn chunk_list(bytes: &[u8]) {
    if let Some(list) = ChunkList::parse(&[bytes, &Digest::of(bytes).0].concat()) {
        assert_eq!(40 + 32 * list.chunks.len(), bytes.len());
    }
}

/// An undo joins these paths to the workspace.
fn change(json: &[u8]) {
    let Ok(change) = Change::parse(json) else { return };
    assert!(change.edits().all(|edit| is_plain_path(&edit.path) || is_top(&edit.path)));
    assert!(change.moves().all(|moved| is_plain_path(&moved.from) && is_plain_path(&moved.to)));
}

/// A revert joins these names to a folder.
fn manifest(json: &[u8]) {
    let Ok(Manifest::Entries(entries)) = Manifest::parse(json) else { return };
    for (name, _) in entries {
        assert_eq!(Path::new(&name).file_name(), Some(&*name));
    }
}
