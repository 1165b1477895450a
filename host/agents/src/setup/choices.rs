//! Takes named keys, such as the model, from settings files that may hold tokens too.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hotcell_places::Places;
use hotcell_policy::{Policy, Setup, SetupPath, follow_links, read_text};
use hotcell_text::escaped_path;
use jsonc_parser::ParseOptions;
use serde_json::Value;

const LONGEST_VALUE: usize = 256;

/// The content of the person's settings files, and of the project's.
#[derive(Default)]
pub struct Choices {
    own: Vec<Value>,
    projects: Vec<Value>,
}

impl Choices {
    /// A file that cannot be used gets a note, and the agent starts with its defaults.
    pub fn read(setup: &Setup, policy: &Policy, places: &Places, notes: &mut Vec<String>) -> Self {
        let mut choices = Self::default();
        for SetupPath { host, .. } in setup.settings.iter().filter(|file| file.host.exists()) {
            match locate(host, policy, places).and_then(|real| parse(host, &real, places)) {
                Ok(content) => choices.own.push(content),
                Err(why) => notes
                    .push(format!("no setting comes along from {}: {why:#}.", escaped_path(host))),
            }
        }
        let namesakes = setup.settings.iter().map(|file| &file.in_home);
        for file in namesakes.chain(&setup.project_settings).map(|it| places.workspace.join(it)) {
            choices.projects.extend(parse(&file, &file, places));
        }
        choices
    }

    /// Puts the value of each `{key}` in `text`. It gives nothing if one of them has no value.
    pub fn fill(&self, text: &str) -> Option<String> {
        let is_key = |key: &str| {
            !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
        };
        let mut pieces = text.split('{');
        let mut filled = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            filled += &match piece.split_once('}') {
                Some((key, rest)) if is_key(key) => format!("{}{rest}", self.value(key)?),
                _ => format!("{{{piece}"),
            };
        }
        Some(filled)
    }

    /// An argument would outrank the project's own setting, so that key is left to the agent.
    fn value(&self, key: &str) -> Option<&str> {
        let pointer = format!("/{}", key.replace('.', "/"));
        if self.projects.iter().any(|content| content.pointer(&pointer).is_some()) {
            return None;
        }
        let value = self.own.iter().find_map(|content| content.pointer(&pointer))?.as_str()?;
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-./:@+[]".contains(c);
        let is_name = (1..=LONGEST_VALUE).contains(&value.len()) && value.chars().all(is_plain);
        let is_credential = hotcell_credentials::without_any(value.as_bytes()) != value.as_bytes();
        (is_name && !is_credential).then_some(value)
    }
}

fn locate(named: &Path, policy: &Policy, places: &Places) -> Result<PathBuf> {
    let found = follow_links(named, &places.workspace)?;
    ensure!(
        !found.is_led_by_cells(&policy.mounts, places),
        "a cell could have written a symlink on the way"
    );
    Ok(found.path)
}

/// No error quotes the file.
fn parse(named: &Path, real: &Path, places: &Places) -> Result<Value> {
    let text = read_text(real, &places.workspace)?;
    if named.extension().is_some_and(|it| it == "toml") {
        let table: toml::Table = text.parse().ok().context("it is not valid TOML")?;
        return Ok(serde_json::to_value(table)?);
    }
    let parsed = jsonc_parser::parse_to_ast(&text, &Default::default(), &ParseOptions::default());
    Ok(parsed.ok().context("it is not valid JSON")?.value.map(Value::from).unwrap_or_default())
}
