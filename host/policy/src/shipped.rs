//! The policies that are built into hotcell.

use anyhow::Result;
use hotcell_places::Places;

use super::document::Document;
use super::keys;
use super::layer::Layer;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Shipped {
    pub name: &'static str,
    text: &'static str,
}

pub const DEFAULT: Shipped =
    Shipped { name: "default", text: include_str!("../../../policies/default.toml") };

/// Not a layer: only `hotcell agent` and `container.agents` read it.
pub const AGENTS: Shipped =
    Shipped { name: "the shipped agents", text: include_str!("../../../policies/agents.toml") };

pub const ALL: [Shipped; 2] =
    [DEFAULT, Shipped { name: "readonly", text: include_str!("../../../policies/readonly.toml") }];

pub fn find(name: &str) -> Option<Shipped> {
    ALL.into_iter().find(|shipped| shipped.name == name)
}

impl Shipped {
    pub fn layer(self, places: &Places) -> Result<Layer> {
        Document::new(self.name, None, self.text, places).read(keys::read)
    }
}
