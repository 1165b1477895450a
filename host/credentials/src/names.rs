//! Which files may hold a secret, by their names. Every name of a workspace is asked about.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;

use gix_glob::wildmatch;
use serde::{Deserialize, Serialize};

use super::lists::{LISTS, has};

/// What a file is taken for, from the least strict to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Git reads the file, and a cell sees it without its credentials.
    GitConfig,
    /// A tool reads the file, and a cell sees it without its credentials.
    Settings,
    /// The file is withheld if it has a credential, since more may stand beside that one.
    Notes,
    /// The file is withheld for its name.
    Private,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Syntax {
    Json,
    Toml,
    Lines,
    /// The file has no extension, so it may be a program.
    Bare,
}

/// Why a file deserves a look, and how its content is to be judged.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suspicion {
    /// What the file is taken for.
    pub kind: Kind,
    /// Whether its name suggests a credential. Otherwise only its extension allows for one.
    suggestive: bool,
    /// Whether git tracks it, in another version.
    tracked: bool,
    pub(super) syntax: Syntax,
}

struct Pattern {
    folder: Option<&'static str>,
    name: &'static str,
    /// What every match starts with, and ends with.
    head: &'static str,
    tail: &'static str,
    kind: Kind,
    /// The first that matches decides.
    rank: usize,
}

/// The patterns by their first byte or, if that is a wildcard, by their last two. Most names meet
/// none.
static PATTERNS: LazyLock<Vec<Vec<Pattern>>> = LazyLock::new(|| {
    let mut buckets: Vec<_> = std::iter::repeat_with(Vec::new).take(512).collect();
    let lists = [
        (&LISTS.settings, Kind::Settings),
        (&LISTS.private, Kind::Private),
        (&LISTS.keys, Kind::Notes),
    ];
    let all = lists.into_iter().flat_map(|(list, kind)| list.iter().map(move |it| (it, kind)));
    for (rank, (text, kind)) in all.enumerate() {
        let (folder, name) = text.split_once('/').map_or((None, &**text), |(a, b)| (Some(a), b));
        let head = name.split('*').next().unwrap_or_default();
        let tail = name.rsplit('*').next().unwrap_or_default();
        let [by_start, by_end] = buckets_of(name.as_bytes());
        let bucket = if head.is_empty() { by_end } else { by_start };
        buckets[bucket].push(Pattern { folder, name, head, tail, kind, rank });
    }
    buckets
});

fn buckets_of(name: &[u8]) -> [usize; 2] {
    let end = name.last_chunk().map_or(0, |[a, b]| a.wrapping_mul(31) ^ b);
    [name.first().copied().unwrap_or(0).into(), 256 + usize::from(end)]
}

impl Pattern {
    fn matches(&self, folder: &Path, name: &[u8]) -> bool {
        let is_in = |wanted| folder.file_name().is_some_and(|it| it.eq_ignore_ascii_case(wanted));
        name.starts_with(self.head.as_bytes())
            && name.ends_with(self.tail.as_bytes())
            && self.folder.is_none_or(is_in)
            && wildmatch(self.name.into(), name.into(), wildmatch::Mode::empty())
    }
}

impl Suspicion {
    /// The suspicion for a file that git reads as its configuration.
    pub const GIT_CONFIG: Self =
        Self { kind: Kind::GitConfig, suggestive: true, tracked: false, syntax: Syntax::Lines };

    /// The suspicion that the name of `file` raises, as [`Self::of`] gives it.
    pub fn at(file: &Path) -> Option<Self> {
        Self::of(file.parent()?, file.file_name()?)
    }

    /// The suspicion that a file with this `name` in `folder` raises. It is `None` for a file that
    /// is not worth reading.
    pub fn of(folder: &Path, name: &OsStr) -> Option<Self> {
        let mut name = Cow::Borrowed(name.as_bytes());
        if name.iter().any(u8::is_ascii_uppercase) {
            name.to_mut().make_ascii_lowercase();
        }
        let name = original(&name);
        let (stem, extension) = match memchr::memrchr(b'.', name) {
            Some(dot) if dot > 0 => (&name[..dot], &name[dot + 1..]),
            _ => (name, &b""[..]),
        };
        let syntax = match extension {
            b"json" | b"jsonc" => Syntax::Json,
            b"toml" => Syntax::Toml,
            b"" => Syntax::Bare,
            _ => Syntax::Lines,
        };
        let patterns = buckets_of(name).into_iter().flat_map(|bucket| &PATTERNS[bucket]);
        let first = patterns.filter(|it| it.matches(folder, name)).min_by_key(|it| it.rank);
        let is_in_vault = || {
            matches!(extension, b"" | b"txt")
                && folder.file_name().is_some_and(|it| has(&LISTS.vaults, it.as_bytes()))
        };
        let suggested = first.map(|it| it.kind).or_else(|| is_in_vault().then_some(Kind::Notes));
        let is_template =
            || has(&LISTS.harmless, name) || words(name).any(|word| has(&LISTS.templates, word));
        let kind = match suggested {
            Some(kind) if !is_template() => {
                return Some(Self { kind, suggestive: true, tracked: false, syntax });
            }
            _ if has(&LISTS.other_settings, extension) => Kind::Settings,
            _ if has(&LISTS.other_notes, extension) || suggested.is_some() => Kind::Notes,
            _ if has(&LISTS.settings_in_code, stem) => Kind::Settings,
            _ => return None,
        };
        Some(Self { kind, suggestive: false, tracked: false, syntax })
    }

    /// Whether git tracks the file, in another version.
    pub fn is_tracked(&self) -> bool {
        self.tracked
    }

    /// Whether the file's name suggests a credential.
    pub fn is_suggestive(&self) -> bool {
        self.suggestive
    }

    /// The milder suspicion for a changed version of a file that git tracks. The name alone does
    /// not withhold such a file, and nor do the marks of a conflict.
    pub fn of_tracked(self) -> Self {
        Self { kind: self.kind.min(Kind::Notes), tracked: true, syntax: Syntax::Lines, ..self }
    }
}

/// How the names that raise a suspicion can start, and how they can end, in lower case. Those that
/// have no extension raise one too.
pub fn name_ends() -> (Vec<String>, Vec<String>) {
    let (mut heads, mut tails) = (LISTS.settings_in_code.clone(), LISTS.backups.clone());
    let extensions =
        LISTS.other_settings.iter().chain(&LISTS.other_notes).filter(|it| !it.is_empty());
    tails.extend(extensions.map(|extension| format!(".{extension}")));
    tails.extend("#0123456789".chars().map(String::from));
    for pattern in PATTERNS.iter().flatten() {
        if pattern.tail.is_empty() {
            heads.push(pattern.head.to_owned());
        } else if !tails.iter().any(|known| pattern.tail.ends_with(known)) {
            tails.push(pattern.tail.to_owned());
        }
    }
    (heads, tails)
}

/// Whether a file of this name in a git folder is its configuration, or a copy of that.
pub fn is_git_config_name(name: &OsStr) -> bool {
    matches!(original(name.as_bytes()), b"config" | b"config.worktree")
}

/// Whether what is in `folder` has been published, so that it is nobody's secret. `folder` starts
/// at the top of the project.
pub fn is_published(folder: &Path, is_in_work_tree: bool) -> bool {
    let names = || folder.iter().map(OsStr::as_bytes);
    let is_of_fixtures = || {
        names().flat_map(words).any(|word| has(&LISTS.fixtures, word))
            && !names().any(|name| has(&LISTS.deployments, name))
    };
    names().any(|name| has(&LISTS.vendored, name)) || (!is_in_work_tree && is_of_fixtures())
}

/// The name of the file that `name` is a copy of, or else `name`.
fn original(mut name: &[u8]) -> &[u8] {
    if let [b'#', within @ .., b'#'] = name {
        name = within;
    }
    loop {
        let digits = name.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
        let unnumbered = name[..name.len() - digits].strip_suffix(b".").filter(|_| digits > 0);
        let mut stems = LISTS.backups.iter().filter_map(|it| name.strip_suffix(it.as_bytes()));
        match unnumbered.or_else(|| stems.next()) {
            Some(stem) if !stem.is_empty() => name = stem,
            _ => return name,
        }
    }
}

fn words(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    name.split(|byte| !byte.is_ascii_alphabetic())
}
