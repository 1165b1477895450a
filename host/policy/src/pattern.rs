//! One entry of `paths.private` or `paths.protected`. Globs are matched as git matches them, and
//! none is compiled, because a policy is loaded for every cell.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use gix_glob::wildmatch;

use hotcell_protocol::message::{Beneath, NameGlob};

use super::wording::quoted;

/// The matcher gives up, with no match, at 64 nested wildcards.
const MOST_STARS: usize = 16;

/// An entry of a policy as a refusal names it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rule {
    /// The entry as it was written.
    pub pattern: String,
    /// Where the entry was written: `default`, or a file and line.
    pub origin: String,
    /// Whether the entry comes from a policy that is built into hotcell.
    pub shipped: bool,
}

/// A path rule, parsed into a glob for the workspace, one for the host, or both.
#[derive(Debug, Clone)]
pub struct Pattern {
    /// The pattern as it was written, and where.
    pub rule: Rule,
    /// It began with `!`.
    pub lifts: bool,
    /// What the pattern matches within the workspace, if it applies there.
    pub in_workspace: Option<WorkspaceGlob>,
    /// A glob for an absolute path.
    pub on_host: Option<PathBuf>,
}

#[derive(Debug, Clone)]
pub struct WorkspaceGlob {
    glob: Vec<u8>,
    /// It is for the whole relative path, not for a name at any depth.
    anchored: bool,
    folders_only: bool,
    /// What every matching name starts with, and ends with.
    pub head: Vec<u8>,
    pub tail: Vec<u8>,
}

impl Pattern {
    /// Reads the pattern of `rule`, in which `~` stands for `home`.
    pub fn parse(rule: Rule, home: &Path) -> Result<Self> {
        let lifts = rule.pattern.starts_with('!');
        let text = &rule.pattern[usize::from(lifts)..];
        let (in_home, rooted) = (text.starts_with("~/"), text.starts_with('/'));
        let names: Vec<&str> = text[usize::from(in_home)..]
            .split('/')
            .filter(|name| !matches!(*name, "" | "."))
            .collect();
        if let Err(fault) = check(text, &names) {
            bail!("the pattern {} {fault}", quoted(&rule.pattern));
        }
        let glob = names.join("/");
        let on_host = match (in_home, rooted) {
            (true, _) => Some(literal_glob(home).join(&glob)),
            (_, true) => Some(Path::new("/").join(&glob)),
            _ => None,
        };
        // In a person's rule a leading slash may be gitignore's anchor, so it counts both ways.
        let in_workspace = (!(in_home || rooted && rule.shipped)).then(|| {
            let anchored = text.trim_end_matches('/').contains('/');
            WorkspaceGlob::new(glob.into_bytes(), anchored, text.ends_with('/'))
        });
        Ok(Self { rule, lifts, in_workspace, on_host })
    }

    /// A rule of hotcell's own for exactly this absolute path.
    pub fn exact(path: &Path, origin: &str, workspace: &Path) -> Self {
        let in_workspace = path.strip_prefix(workspace).ok().map(|beneath| {
            WorkspaceGlob::new(literal_glob(beneath).into_os_string().into_vec(), true, false)
        });
        let pattern = path.to_string_lossy().into_owned();
        Self {
            rule: Rule { pattern, origin: origin.to_owned(), shipped: false },
            lifts: false,
            in_workspace,
            on_host: Some(literal_glob(path)),
        }
    }

    /// A rule for one file, by its path from the workspace.
    pub fn for_file(beneath: &Path, lifts: bool, origin: &str) -> Self {
        let pattern = format!("{}{}", if lifts { "!" } else { "" }, file_pattern(beneath));
        let glob = literal_glob(beneath).into_os_string().into_vec();
        Self {
            rule: Rule { pattern, origin: origin.to_owned(), shipped: false },
            lifts,
            in_workspace: Some(WorkspaceGlob::new(glob, true, false)),
            on_host: None,
        }
    }

    /// Names that end every path which the pattern matches, as far as a gate needs them. A rule about
    /// one host path has none, since the guard names that path.
    pub fn name_glob(&self, is_private: bool, lifts: &[&Self]) -> Option<NameGlob> {
        let is_wild = |glob: &&[u8]| glob.iter().any(|byte| b"*?[".contains(byte));
        let on_host = self.on_host.as_ref().map(|glob| glob.as_os_str().as_bytes()).filter(is_wild);
        let glob = self
            .in_workspace
            .as_ref()
            .map(|it| &it.glob[..])
            .or(on_host)
            .filter(|_| !self.lifts)?;
        let names: Vec<_> =
            glob.split(|&byte| byte == b'/').filter(|name| !name.is_empty()).collect();
        let mut stretches = names.split(|name| *name == b"**").filter(|names| !names.is_empty());
        let names =
            stretches.next_back().unwrap_or(&[b"*"]).iter().map(|name| name.to_vec()).collect();
        let spares_folders =
            lifts.iter().any(|lift| lift.rule.pattern == format!("!{}/", self.rule.pattern));
        let beneath = match self.rule.shipped {
            true if spares_folders => Beneath::Nothing,
            true if !is_private => Beneath::AllButWorkTrees,
            _ => Beneath::All,
        };
        Some(NameGlob { names, is_private, beneath })
    }

    /// Whether the pattern names this absolute path on the host.
    pub fn matches_host(&self, path: &Path) -> bool {
        let path = path.as_os_str().as_bytes();
        let Some(glob) = &self.on_host else { return false };
        let glob = glob.as_os_str().as_bytes();
        // The last byte turns most paths away.
        (matches!(glob.last(), Some(b'*' | b'?' | b']')) || glob.last() == path.last())
            && glob_matches(glob, path)
    }
}

impl WorkspaceGlob {
    /// The names before the first wildcard.
    pub fn literal_start(&self) -> PathBuf {
        literal_start(OsStr::from_bytes(&self.glob).as_ref())
    }

    fn new(glob: Vec<u8>, anchored: bool, folders_only: bool) -> Self {
        let special = |byte: &u8| b"*?[]\\/".contains(byte);
        let name = glob.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        let head = name.split(special).next().unwrap_or_default().to_vec();
        let tail = name.rsplit(special).next().unwrap_or_default().to_vec();
        Self { glob, anchored, folders_only, head, tail }
    }

    /// The path from the workspace that every match starts with, if it is anchored.
    pub fn start(&self) -> Option<PathBuf> {
        self.anchored.then(|| literal_start(Path::new(OsStr::from_bytes(&self.glob))))
    }

    /// What is left of the glob after each folder that it names outright and that matches `path`.
    pub fn beyond<'a>(&'a self, path: &'a [u8]) -> impl Iterator<Item = &'a Path> {
        memchr::memchr_iter(b'/', &self.glob).filter_map(move |at| {
            let (way, rest) = (&self.glob[..at], &self.glob[at + 1..]);
            let name = way.rsplit(|&byte| byte == b'/').next()?;
            let leads = !name.contains(&b'*') && glob_matches(way, path);
            leads.then(|| Path::new(OsStr::from_bytes(rest)))
        })
    }

    /// `name` is the last component of `path`.
    pub fn matches(&self, path: &[u8], name: &[u8], is_dir: bool) -> bool {
        (is_dir || !self.folders_only)
            && name.starts_with(&self.head)
            && name.ends_with(&self.tail)
            && glob_matches(&self.glob, if self.anchored { path } else { name })
    }
}

pub fn glob_matches(glob: &[u8], text: &[u8]) -> bool {
    wildmatch(glob.into(), text.into(), wildmatch::Mode::NO_MATCH_SLASH_LITERAL)
}

/// How a policy file names one file, by its path from the workspace, and no other.
pub fn file_pattern(beneath: &Path) -> String {
    let mut pattern = String::from("./");
    for character in literal_glob(beneath).to_string_lossy().chars() {
        pattern.extend(character.is_control().then_some('\\'));
        pattern.push(character);
    }
    // Space around a pattern is dropped when it is read.
    if pattern.ends_with(char::is_whitespace) { pattern + "/." } else { pattern }
}

/// A glob that matches `path` alone.
fn literal_glob(path: &Path) -> PathBuf {
    let mut glob = Vec::new();
    for &byte in path.as_os_str().as_bytes() {
        if b"*?[]{}\\".contains(&byte) {
            glob.push(b'\\');
        }
        glob.push(byte);
    }
    OsString::from_vec(glob).into()
}

/// The path that the components of `glob` spell, up to the first that has a wildcard.
pub fn literal_start(glob: &Path) -> PathBuf {
    let literal = |name: &OsStr| {
        let (mut bytes, mut plain) = (name.as_bytes().iter(), Vec::new());
        while let Some(&byte) = bytes.next() {
            plain.push(match byte {
                b'*' | b'?' | b'[' => return None,
                b'\\' => *bytes.next()?,
                _ => byte,
            });
        }
        Some(OsString::from_vec(plain))
    };
    glob.iter().map_while(literal).collect()
}

/// Refuses what would silently match nothing, and so leave open what its author meant to close.
fn check(text: &str, names: &[&str]) -> Result<()> {
    ensure!(!names.is_empty() && text != "~", "names no file\nWrite \"*\" to match everything.");
    ensure!(text.trim_start() == text, "has a space after its !");
    ensure!(!names.contains(&".."), "has ..\nStart a path outside the workspace with ~/ or /.");
    let other_home = text.starts_with('~') && !text.starts_with("~/") && text.contains('/');
    ensure!(
        !(other_home || text.starts_with('$')),
        "starts with something that is not expanded\n\
         Write ~/ for the home folder, or put \\ before a literal ~ or $."
    );
    ensure!(text.matches('*').count() <= MOST_STARS, "has over {MOST_STARS} stars");
    names.iter().try_for_each(|name| check_name(name))
}

fn check_name(name: &str) -> Result<()> {
    let mut characters = name.chars();
    let mut in_class = false;
    while let Some(character) = characters.next() {
        match character {
            _ if character.is_control() => bail!("has a control character"),
            '\\' => ensure!(
                characters
                    .next()
                    .is_some_and(|next| next.is_control() || " !#$*?[\\]{}~".contains(next)),
                "has a backslash that escapes nothing\nSeparate folders with /."
            ),
            '[' => in_class = true,
            ']' => in_class = false,
            '{' if !in_class => {
                bail!("has braces, which are not expanded\nWrite a pattern for each choice.")
            }
            _ => {}
        }
    }
    ensure!(!in_class, "has a [ that is not closed");
    Ok(())
}
