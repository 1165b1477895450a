//! The commands with which a person gives and takes back access.

mod answer;
mod grant;
mod proposals;
mod reload;
mod report;
mod requests;
mod revoke;

use anyhow::Result;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// List the requests for access and the proposed changes that wait for an answer
    Requests(requests::Args),
    /// Give a cell what a request asks for, or make a proposed change
    Approve(answer::Approval),
    /// Refuse a request, for as long as its cell lives, or discard a proposed change
    Deny(answer::Denial),
    /// Give a cell a path, a network destination or a published port, unasked
    Grant(grant::Args),
    /// Take back a grant, and end what could still hold it
    Revoke(revoke::Args),
    /// Put a running cell under the policy files as they are now
    Reload(reload::Args),
}

impl Command {
    pub fn run(self) -> Result<u8> {
        super::block_on(async {
            match self {
                Self::Requests(args) => requests::run(args).await,
                Self::Approve(args) => answer::approve(args).await,
                Self::Deny(args) => answer::deny(args).await,
                Self::Grant(args) => grant::run(args).await,
                Self::Revoke(args) => revoke::run(args).await,
                Self::Reload(args) => reload::run(args).await,
            }
        })
    }
}
