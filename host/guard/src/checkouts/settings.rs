//! Settings files that have one setting a line.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use hotcell_git::is_plain_url;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Allowed {
    mercurial: Vec<String>,
    breezy: Vec<String>,
    pijul: Vec<String>,
    pijul_lines: Vec<String>,
    pub jujutsu: Vec<String>,
    pub jujutsu_withheld: Vec<String>,
    pub jujutsu_viewers: Vec<String>,
}

pub static ALLOWED: LazyLock<Allowed> = LazyLock::new(|| {
    let shipped = include_str!("../../../../policies/guard/checkouts.toml");
    toml::from_str(shipped).expect("the shipped checkouts.toml is valid")
});

#[derive(Clone, Copy)]
pub enum Dialect {
    Mercurial,
    Breezy,
    Darcs,
    Pijul,
}

impl Dialect {
    /// The lines of `content` that are allowed, and so plain that every parser reads them alike.
    pub fn harmless_part(self, content: &[u8]) -> Vec<u8> {
        let mut section = "";
        let mut is_harmless = |line| {
            let Ok(line) = str::from_utf8(line).map(|line| line.trim_end_matches('\n')) else {
                return false;
            };
            // Python ends a line at more characters than the newline.
            if line
                .contains(|c: char| (c.is_control() && c != '\t') || "\u{2028}\u{2029}".contains(c))
            {
                return false;
            }
            let header = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
            if let Some(name) = header.filter(|name| is_name(name)) {
                section = name;
                return true;
            }
            line.is_empty() || line.starts_with('#') || self.allows(section, line)
        };
        let lines = content.split_inclusive(|&byte| byte == b'\n');
        lines.filter(|line| is_harmless(line)).flatten().copied().collect()
    }

    fn allows(self, section: &str, line: &str) -> bool {
        let keys = match self {
            Self::Mercurial => &ALLOWED.mercurial,
            Self::Breezy => &ALLOWED.breezy,
            Self::Pijul if ALLOWED.pijul_lines.iter().any(|known| known == line) => return true,
            Self::Pijul => &ALLOWED.pijul,
            Self::Darcs => return false,
        };
        let is_listed = |(key, value): (&str, &str)| {
            let key = key.trim_end();
            let names = |pattern: &String| {
                let (its_section, its_key) = pattern.split_once('.').unwrap_or(("", pattern));
                its_section == section && (its_key == key || its_key == "*")
            };
            // Mercurial fills in the host's variables, and would send them to a server or commit them.
            is_name(key)
                && keys.iter().any(names)
                && !value.contains('$')
                && is_plain_url(value.trim().trim_matches('"'))
        };
        line.split_once('=').is_some_and(is_listed)
    }
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c))
}

/// The paths in the `%include` lines of Mercurial's settings. They may be relative to that file.
pub fn includes(content: &[u8]) -> Vec<PathBuf> {
    let text = String::from_utf8_lossy(content);
    let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']);
    let paths = lines.filter_map(|line| Some(line.strip_prefix("%include")?.trim()));
    paths.filter(|path| !path.is_empty()).map(expanded).collect()
}

/// `path` with `~` and the variables filled in, as far as hotcell's own environment has them.
pub fn expanded(path: &str) -> PathBuf {
    let mut pieces = path.split('$');
    let mut whole = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let is_after_name = |c: char| !c.is_ascii_alphanumeric() && c != '_';
        let braced = piece.strip_prefix('{').and_then(|rest| rest.split_once('}'));
        let (name, rest) =
            braced.unwrap_or(piece.split_at(piece.find(is_after_name).unwrap_or(piece.len())));
        whole += &env::var(name).map_or_else(|_| format!("${piece}"), |value| value + rest);
    }
    match (Path::new(&whole).strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => whole.into(),
    }
}
