//! The data in `policies/view/toolchains.toml`, whose comments explain each field.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::redact::Syntax;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Catalogue {
    pub pass: Vec<String>,
    pub installations: Vec<String>,
    pub virtualenvs: Vec<String>,
    pub prefix: Vec<String>,
    pub python: Vec<String>,
    pub marked: BTreeMap<String, Vec<String>>,
    pub bases: BTreeMap<String, String>,
    pub toolchains: BTreeMap<String, Toolchain>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Toolchain {
    pub variable: Option<String>,
    pub at: Option<String>,
    pub ro: Vec<String>,
    pub cow: Vec<String>,
    pub cache: Vec<String>,
    pub omitted: Vec<String>,
    pub redacted: BTreeMap<String, Syntax>,
    pub secret: Vec<String>,
    pub records: Vec<String>,
    pub index: Option<String>,
}

impl Catalogue {
    pub fn shipped() -> Result<Self> {
        toml::from_str(include_str!("../../../../../policies/view/toolchains.toml"))
            .context("the built-in list of toolchains is malformed")
    }
}

/// The variables, besides `PATH`, that decide which of the host's toolchains a cell gets. An editor
/// must pass them on to hotcell.
pub fn toolchain_variables() -> Result<Vec<String>> {
    let Catalogue { pass, installations, bases, toolchains, .. } = Catalogue::shipped()?;
    let roots = toolchains.into_values().filter_map(|toolchain| toolchain.variable);
    Ok(pass.into_iter().chain(installations).chain(bases.into_keys()).chain(roots).collect())
}
