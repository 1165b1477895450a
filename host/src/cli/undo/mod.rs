//! The commands on checkpoints.

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self) -> Result<u8> {
        match self {}
    }
}
