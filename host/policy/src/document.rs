//! A policy file as TOML values that know their line, so that every error can name it.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::{Error, Result, anyhow};
use hotcell_places::Places;
use hotcell_text::escaped;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::layer::Sourced;
use super::source::{self, Located};
use super::units::parse_size;
use super::wording::quoted;

/// Every path rule may be tried on every file of a workspace.
const LONGEST_LIST: usize = 1000;

pub struct Document<'a> {
    /// The file's path, safe to show, or a shipped policy's name.
    name: &'a str,
    /// Where relative paths start. A shipped policy has no folder.
    folder: Option<&'a Path>,
    places: &'a Places,
    text: &'a str,
    line_ends: Vec<usize>,
}

impl<'a> Document<'a> {
    pub fn new(name: &'a str, folder: Option<&'a Path>, text: &'a str, places: &'a Places) -> Self {
        let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
        Self { name, folder, places, text, line_ends }
    }

    /// Parses the text, and hands its top table to `read`.
    pub fn read<T>(&self, read: impl FnOnce(&Item) -> Result<T>) -> Result<T> {
        let table = DeTable::parse(self.text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let (origin, cause) = (self.origin(offset), escaped(error.message()));
            let line = self.text.split('\n').nth(self.lines_before(offset)).unwrap_or_default();
            anyhow!("{origin}: this is not valid TOML: {cause}{}", remedy(line))
        })?;
        let value = DeValue::Table(table.into_inner());
        read(&Item { document: self, key: String::new(), offset: 0, value: &value })
    }

    fn origin(&self, offset: usize) -> String {
        match self.folder {
            Some(_) => format!("{}:{}", self.name, self.lines_before(offset) + 1),
            None => self.name.to_owned(),
        }
    }

    fn lines_before(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|&end| end < offset)
    }
}

/// Says how to mend a line of TOML that has a character which only looks like the right one. The
/// remedy starts with a line break, and quotes nothing of the line.
pub fn lookalike_remedy(line: &str) -> Option<&'static str> {
    let code = line.split('#').next().unwrap_or_default();
    if code.contains(['“', '”', '‘', '’']) {
        Some("\nThe line has curly quotes; type straight ones.")
    } else if code.contains(|c: char| !c.is_ascii() && (c.is_whitespace() || c == '\u{200b}')) {
        Some("\nThe line has an unusual space, perhaps from a web page; type it again.")
    } else {
        None
    }
}

/// Gives the remedy for the slips that the parser's own message does not make plain.
fn remedy(line: &str) -> &'static str {
    let code = line.split('#').next().unwrap_or_default();
    let is_bare_size = code
        .split_once('=')
        .is_some_and(|(_, value)| value.contains(char::is_alphabetic) && parse_size(value).is_ok());
    let of_size = is_bare_size.then_some("\nPut a size in quotes, as in \"2G\".");
    lookalike_remedy(line).or(of_size).unwrap_or_default()
}

/// One value in a [`Document`].
#[derive(Clone)]
pub struct Item<'a> {
    document: &'a Document<'a>,
    /// Dotted, from the top of the file.
    pub key: String,
    offset: usize,
    value: &'a DeValue<'a>,
}

impl<'a> Item<'a> {
    pub fn places(&self) -> &'a Places {
        self.document.places
    }

    pub fn is_shipped(&self) -> bool {
        self.document.folder.is_none()
    }

    pub fn origin(&self) -> String {
        self.document.origin(self.offset)
    }

    /// Marks `value` as set at this item's file and line.
    pub fn sourced<T>(&self, value: T) -> Sourced<T> {
        Sourced { value, origin: self.origin() }
    }

    pub fn error(&self, message: impl Display) -> Error {
        anyhow!("{}: {}: {message:#}", self.origin(), escaped(&self.key))
    }

    /// Gives the error of `result`, if any, this item's file, line and key.
    pub fn blame<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| self.error(error))
    }

    fn expected(&self, what: &str) -> Error {
        self.error(format!("expected {what}, but found a TOML {}", self.value.type_str()))
    }

    /// The names and values of a table, in the order of the file.
    pub fn table(&self) -> Result<Vec<(&'a str, Item<'a>)>> {
        let table = self.value.as_table().ok_or_else(|| self.expected("a table"))?;
        let entries = table.iter().map(|(name, value)| {
            let (offset, name): (_, &str) = (name.span().start, name.get_ref());
            let key = if self.key.is_empty() { name.into() } else { [&self.key, name].join(".") };
            (name, Item { document: self.document, key, offset, value: value.get_ref() })
        });
        let mut entries: Vec<_> = entries.collect();
        entries.sort_by_key(|(_, item)| item.offset);
        Ok(entries)
    }

    /// Reads each entry of a list. One value alone is a list of one.
    pub fn list<T>(&self, read: impl Fn(&Item<'a>) -> Result<T>) -> Result<Vec<T>> {
        let DeValue::Array(array) = self.value else { return Ok(vec![read(self)?]) };
        if array.len() > LONGEST_LIST {
            return Err(self.error(format!("the list has over {LONGEST_LIST} entries")));
        }
        let entry = |value: &'a Spanned<DeValue>| Item {
            offset: value.span().start,
            value: value.get_ref(),
            ..self.clone()
        };
        array.iter().map(|value| read(&entry(value))).collect()
    }

    /// A string, less the space around it.
    pub fn word(&self) -> Result<&'a str> {
        self.value.as_str().map(str::trim).ok_or_else(|| self.expected("a string"))
    }

    /// A string as it is, or the text of a number or a boolean.
    pub fn text(&self) -> Result<String> {
        match self.value {
            DeValue::String(text) => Ok(text.to_string()),
            DeValue::Integer(number) => Ok(number.to_string()),
            DeValue::Float(number) => Ok(number.to_string()),
            DeValue::Boolean(truth) => Ok(truth.to_string()),
            _ => Err(self.expected("a string or a number")),
        }
    }

    /// A number, which may be in quotes.
    pub fn number(&self) -> Result<f64> {
        let text = self.text()?;
        let number = text.trim().parse().ok().filter(|number: &f64| number.is_finite());
        number.ok_or_else(|| self.error(format!("{} is not a plain number", quoted(&text))))
    }

    /// The meaning of one of a few words, in any case.
    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<Sourced<T>> {
        let word = self.text()?;
        match choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word.trim())) {
            Some(&(_, meaning)) => Ok(self.sourced(meaning)),
            None => {
                let names: Vec<_> = choices.iter().map(|(name, _)| quoted(name)).collect();
                Err(self.error(format!("{} is not one of {}", quoted(&word), names.join(", "))))
            }
        }
    }

    /// A boolean, which may be in quotes.
    pub fn truth(&self) -> Result<Sourced<bool>> {
        self.choice(&[("true", true), ("false", false)])
    }

    /// A host path, made absolute but otherwise as it was written.
    pub fn path(&self) -> Result<PathBuf> {
        let folder = self.document.folder.unwrap_or(Path::new("/"));
        self.blame(source::expand(self.word()?, folder, self.places()))
    }

    pub fn located(&self) -> Result<Located> {
        self.blame(source::locate(&self.path()?, &self.places().workspace))
    }
}
