//! Git in a cell, and the host's git afterwards.

mod host;
mod index;
mod links;
mod others;
mod sequencer;
mod work;

use hotcell_tests::{Lab, Mcp};

const READ_ONLY: &str = "Read-only file system";
const TAKEN: &str = "was moved to the quarantine";
