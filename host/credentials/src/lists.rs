//! The shipped lists of names.

use std::sync::LazyLock;

use serde::Deserialize;

/// The lists of policies/guard/secrets.toml, which says what each is for.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lists {
    pub backups: Vec<String>,
    pub templates: Vec<String>,
    pub harmless: Vec<String>,
    pub settings: Vec<String>,
    pub private: Vec<String>,
    pub keys: Vec<String>,
    pub other_settings: Vec<String>,
    pub other_notes: Vec<String>,
    pub settings_in_code: Vec<String>,
    pub vaults: Vec<String>,
    pub deployments: Vec<String>,
    pub vendored: Vec<String>,
    pub fixtures: Vec<String>,
    pub fields: Fields,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fields {
    pub endings: Vec<String>,
    pub words: Vec<String>,
    pub variable_words: Vec<String>,
    pub phrases: Vec<String>,
    pub record_endings: Vec<String>,
    pub toolchain_endings: Vec<String>,
    pub toolchain_words: Vec<String>,
}

pub static LISTS: LazyLock<Lists> = LazyLock::new(|| {
    let shipped = include_str!("../../../policies/guard/secrets.toml");
    toml::from_str(shipped).expect("the shipped secrets.toml is valid")
});

/// Whether `list` has `word`, in any case.
pub fn has(list: &[String], word: &[u8]) -> bool {
    list.iter().any(|listed| listed.as_bytes().eq_ignore_ascii_case(word))
}
