//! The brain: it holds the policy and drives the hands in a cell.
//!
//! Imports point one way: `cli`, `mcp` → `control` → `tools` → `cell` →
//! `backend`, `net`, `record` → `policy`. `credentials`, `places` and `text` serve them all.
//! `agents`, `editors` and `tasks` are for `cli` alone.
#![forbid(unsafe_code)]

mod agents;
mod backend;
mod case;
mod cell;
mod cli;
mod control;
mod credentials;
mod editors;
mod mcp;
mod net;
mod places;
mod policy;
mod random;
mod record;
mod tasks;
mod text;
mod tools;

fn main() -> std::process::ExitCode {
    cli::main()
}
