//! Git in a cell, and the host's git afterwards.

mod borrowed;
mod host;
mod index;
mod jujutsu;
mod links;
mod others;
mod sequencer;
mod settings;
mod work;

use hotcell_tests::{Lab, Mcp};

const PROPOSED: &str = "waits as a proposal";
const NO_SYMLINK: &str = "cannot be a symlink";
