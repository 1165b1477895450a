//! The commands with which a person gives and takes back access.

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self) -> Result<u8> {
        match self {}
    }
}
