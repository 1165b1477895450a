//! Git in a cell, and the host's git afterwards.

mod host;
mod index;
mod links;
mod others;
mod sequencer;
mod work;

use hotcell_tests::{Lab, Mcp};

const PROPOSED: &str = "waits as a proposal";
const NO_SYMLINK: &str = "cannot be a symlink";
