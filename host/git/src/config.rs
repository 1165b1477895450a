//! Git's configuration files, as flat lists of settings.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix_config::parse::{EventRef, Events};

/// The size in bytes of the largest configuration file that is read.
pub const LARGEST: u64 = 4 << 20;
/// Git itself stops at ten levels; this also bounds a file that includes itself many times.
const MOST_INCLUDES: usize = 64;

/// One key of git's configuration, with its value.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Setting {
    /// The name of the section, in lower case.
    pub section: String,
    /// The quoted part of the header, as `origin` is in `[remote "origin"]`.
    pub subsection: Option<Vec<u8>>,
    /// The name of the key, in lower case.
    pub key: String,
    /// The value, without its quotes and escapes. A key that has none means true.
    pub value: Option<Vec<u8>>,
}

impl Setting {
    /// Whether this is `section.key`, with no subsection.
    pub fn is(&self, section: &str, key: &str) -> bool {
        self.section == section && self.subsection.is_none() && self.key == key
    }

    /// The dotted name by which `git config` knows the setting.
    pub fn name(&self) -> String {
        match &self.subsection {
            Some(sub) => format!("{}.{}.{}", self.section, String::from_utf8_lossy(sub), self.key),
            None => format!("{}.{}", self.section, self.key),
        }
    }

    /// The value as text.
    pub fn text(&self) -> String {
        self.value.as_deref().map_or("true".into(), |value| String::from_utf8_lossy(value).into())
    }

    /// The value as a path, with `~/` expanded. The path may be relative.
    pub fn path(&self, home: &Path) -> Option<PathBuf> {
        let path = Path::new(OsStr::from_bytes(self.value.as_deref().filter(|v| !v.is_empty())?));
        Some(path.strip_prefix("~").map_or_else(|_| path.to_owned(), |rest| home.join(rest)))
    }
}

/// The settings of `text` in their order, or `None` if `text` is not a configuration file.
pub fn parse(text: &[u8]) -> Option<Vec<Setting>> {
    let events = Events::from_bytes(text, None).ok()?;
    let mut settings: Vec<Setting> = Vec::new();
    let (mut section, mut subsection) = (String::new(), None);
    let mut raw = None::<Vec<u8>>;
    for event in events.iter() {
        match event {
            EventRef::SectionHeader { name, subsection_name, .. } => {
                section = name.to_string().to_ascii_lowercase();
                subsection = subsection_name.map(|name| name.to_vec());
            }
            EventRef::SectionValueName(key) => {
                let (section, subsection) = (section.clone(), subsection.clone());
                let key = key.to_string().to_ascii_lowercase();
                settings.push(Setting { section, subsection, key, value: None });
                raw = None;
            }
            EventRef::KeyValueSeparator => raw = Some(Vec::new()),
            EventRef::ValueNotDone(part) => raw.as_mut()?.extend_from_slice(part),
            EventRef::Value(part) | EventRef::ValueDone(part) => {
                if let Some(mut whole) = raw.take() {
                    whole.extend_from_slice(part);
                    settings.last_mut()?.value =
                        Some(gix_config::value::normalize(&whole).to_vec());
                }
            }
            _ => {}
        }
    }
    Some(settings)
}

/// The settings of one file, or none if it cannot be read.
pub fn read(file: &Path) -> Vec<Setting> {
    hotcell_fs::read(&hotcell_fs::trace(file).end, LARGEST)
        .ok()
        .and_then(|text| parse(&text))
        .unwrap_or_default()
}

/// All that git may take from some files, whatever the conditions of their includes.
#[derive(Default)]
pub struct Reach {
    /// Those files and all that they include. They need not exist.
    pub files: Vec<PathBuf>,
    /// Every value of `core.hooksPath`.
    pub hooks: Vec<PathBuf>,
    /// Whether a setting names a file for git to read, such as `core.excludesFile`.
    pub names_files: bool,
}

/// Follows the includes of `files`. `trusted` is told of each file, and says whether to read it.
pub(crate) fn reach(
    files: Vec<PathBuf>,
    home: &Path,
    mut trusted: impl FnMut(&Path) -> bool,
) -> Reach {
    let mut reach = Reach { files, ..Reach::default() };
    let mut next = 0;
    while let Some(file) = reach.files.get(next).cloned() {
        next += 1;
        // One that is not read must still be told of, for git obeys it.
        if !trusted(&file) || next > MOST_INCLUDES {
            continue;
        }
        for setting in read(&file) {
            reach.names_files |= super::carried::names_a_file(&setting);
            let includes =
                matches!(&*setting.section, "include" | "includeif") && setting.key == "path";
            if includes && let Some(path) = setting.path(home) {
                let included = file.with_file_name("").join(path);
                if !reach.files.contains(&included) {
                    reach.files.push(included);
                }
            } else if setting.is("core", "hookspath") {
                reach.hooks.extend(setting.path(home));
            }
        }
    }
    reach
}

/// Writes these settings as a file that no two parsers could read differently.
pub fn render<'a>(settings: impl IntoIterator<Item = &'a Setting>) -> Vec<u8> {
    let mut text = Vec::new();
    let mut header = None;
    for setting in settings {
        let this = Some((&setting.section, &setting.subsection));
        if std::mem::replace(&mut header, this) != this {
            text.extend(format!("[{}", setting.section).bytes());
            if let Some(subsection) = &setting.subsection {
                text.push(b' ');
                quote(subsection, &mut text);
            }
            text.extend(b"]\n");
        }
        text.extend(format!("\t{}", setting.key).bytes());
        if let Some(value) = &setting.value {
            text.extend(b" = ");
            quote(value, &mut text);
        }
        text.push(b'\n');
    }
    text
}

pub(crate) fn quote(raw: &[u8], text: &mut Vec<u8>) {
    text.push(b'"');
    for &byte in raw {
        match byte {
            b'"' | b'\\' => text.extend([b'\\', byte]),
            b'\n' => text.extend(b"\\n"),
            b'\0' | b'\r' => {}
            _ => text.push(byte),
        }
    }
    text.push(b'"');
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_survive_being_written_and_read() {
        let text = b"[Core]\n Bare\n x = \"a;b\" c\\\nd # note\n e =\n[remote \"a\\\"b\"] url = \\\\x\\n\n";
        let settings = parse(text).unwrap();
        let flat: Vec<_> = settings.iter().map(|s| (s.name(), s.value.as_deref())).collect();
        let expected: [(&str, Option<&[u8]>); 4] = [
            ("core.bare", None),
            ("core.x", Some(b"a;b cd")),
            ("core.e", Some(b"")),
            ("remote.a\"b.url", Some(b"\\x\n")),
        ];
        assert_eq!(flat, expected.map(|(name, value)| (name.to_owned(), value)));
        assert_eq!(parse(&render(&settings)), Some(settings));
    }
}
