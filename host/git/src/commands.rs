//! Reads the shell commands in git's settings: which files they name, and whether they have a
//! password.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use hotcell_credentials::mentions_a_credential;
use hotcell_places::Places;
use rustix::fs::OFlags;

use super::allowed::LISTS;

/// The endings of the files that an interpreter is given to run.
const CODE: [&str; 12] =
    ["jar", "js", "cjs", "mjs", "py", "pyz", "rb", "pl", "phar", "sh", "awk", "sed"];
/// An option whose name ends so says where a password is.
const INDIRECT_OPTIONS: [&str; 6] = ["file", "path", "fd", "stdin", "env", "command"];
/// So does a value that starts so.
const INDIRECT_VALUES: [&str; 6] = ["$", "`", "env:", "file:", "fd:", "stdin"];

/// The host's files that `command` names from `/`, `~` or `$HOME`.
pub fn files_in(command: &str, places: &Places) -> Vec<PathBuf> {
    let words = command.split(is_between).chain(command.split('"')).chain(command.split('\''));
    let quoted = command.match_indices(['"', '\'']).map(|(at, _)| &command[at..]);
    let mut files: Vec<_> = words.chain(quoted).filter_map(|it| places.path_in_shell(it)).collect();
    files.sort();
    files.dedup();
    files.retain(|file| file.is_file());
    files
}

fn is_between(character: char) -> bool {
    character.is_whitespace() || "'\"=;|&()<>".contains(character)
}

/// Whether `file` is named as code for an interpreter.
pub fn is_code(file: &Path) -> bool {
    file.extension().is_some_and(|end| CODE.iter().any(|it| end == *it))
}

pub(crate) fn is_executable(file: &Path) -> bool {
    file.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
}

/// Whether `file` is executable and starts as a script or a binary does. Some disks call every file
/// executable.
pub(crate) fn is_script(file: &Path) -> bool {
    let mut head = [0; 4];
    let opened = || hotcell_fs::open(&hotcell_fs::trace(file).end, OFlags::RDONLY).map(File::from);
    is_executable(file)
        && opened().is_ok_and(|mut it| it.read_exact(&mut head).is_ok())
        && (head.starts_with(b"#!") || head == *b"\x7fELF")
}

/// Whether `command` gives a program a password, by an option, a variable or its input.
pub(crate) fn has_password(command: &str) -> bool {
    let words = command.split(|c: char| c.is_whitespace() || "'\";|&()!".contains(c));
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let has_input = words.iter().any(|it| matches!(*it, "echo" | "printf") || it.starts_with("<<"));
    let mut options: Vec<&str> = Vec::new();
    words.iter().enumerate().any(|(index, word)| {
        let program = word.rsplit('/').next().unwrap_or_default();
        let more = LISTS.carried.passwords.get(program).into_iter().flatten();
        options.extend(more.map(String::as_str));
        let next = words.get(index + 1).copied();
        let is_given_by = |option: &&str| {
            if let Some(option) = option.strip_suffix('<') {
                return has_input && *word == option;
            }
            let name = option.trim_end_matches(':');
            value_of(name, word, next)
                .is_some_and(|it| is_literal(it) && (name == *option || it.contains(':')))
        };
        options.iter().any(is_given_by) || is_named_as_password(word, next, has_input)
    })
}

/// Whether `word` is an option or a variable that any program would take for a password.
fn is_named_as_password(word: &str, next: Option<&str>, has_input: bool) -> bool {
    let (name, value) = match word.split_once('=') {
        Some((name, value)) => (name, if value.is_empty() { next } else { Some(value) }),
        None if word.starts_with('-') => (word, next),
        None => return false,
    };
    let ending = name.rsplit(['-', '_']).next().unwrap_or_default().to_lowercase();
    let is_indirect = INDIRECT_OPTIONS.contains(&&*ending);
    (mentions_a_credential(name) || name.ends_with("SSHPASS"))
        && ((!is_indirect && value.is_some_and(is_literal))
            || (has_input && matches!(&*ending, "stdin" | "fd")))
}

/// What `word` gives to `option`, in any of the usual spellings.
fn value_of<'a>(option: &str, word: &'a str, next: Option<&'a str>) -> Option<&'a str> {
    let rest = match option.strip_prefix('-').filter(|letter| letter.len() == 1) {
        Some(letter) => {
            let (before, rest) = word.strip_prefix('-')?.split_once(letter)?;
            before.chars().all(|it| it.is_ascii_alphabetic()).then_some(rest)?
        }
        None => word.strip_prefix(option).filter(|it| it.is_empty() || it.starts_with('='))?,
    };
    Some(rest.trim_start_matches('=')).filter(|it| !it.is_empty()).or(next)
}

fn is_literal(value: &str) -> bool {
    !INDIRECT_VALUES.iter().any(|start| value.starts_with(start))
}
