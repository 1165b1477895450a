//! `hotcell grant`

use std::path::PathBuf;

use anyhow::{Context, Result};
use hotcell_cell::grants::Want;
use hotcell_session::AccessCommand;
use serde_json::json;

use super::report;
use crate::cli::options::{Target, hint_at_network};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("access").required(true))]
pub struct Args {
    /// A file or folder of the host, or a private file of the workspace
    #[arg(value_name = "PATH", group = "access")]
    place: Option<PathBuf>,

    /// The same as PATH
    #[arg(long, group = "access")]
    path: Option<PathBuf>,

    /// Whether the cell may write to the path [default: ro]
    #[arg(long, value_parser = ["ro", "rw"], conflicts_with_all = ["network", "publish", "git", "http", "device"])]
    mode: Option<String>,

    /// A destination that the cell may connect to, as in network.allow
    #[arg(long, value_name = "HOST[:PORT]", group = "access")]
    network: Option<String>,

    /// A port of the cell, to be reached on the host's loopback
    #[arg(long, value_name = "PORT", group = "access")]
    publish: Option<u16>,

    /// What the host does for the cell's git: sign, fetch, push:BRANCH, force:BRANCH or remote:URL
    #[arg(long, value_name = "RIGHT", group = "access")]
    git: Option<String>,

    /// Requests beyond a list of rules: "METHOD PATH at HOST" or "METHOD PATH with SECRET"
    #[arg(long, value_name = "EXCEPTION", group = "access")]
    http: Option<String>,

    /// A device of this machine: gpu, or a file beneath /dev
    #[arg(long, value_name = "DEVICE", group = "access")]
    device: Option<String>,

    /// Keep the grant for later cells of this repository's work trees, in your own policy file for it
    #[arg(long)]
    save: bool,

    #[command(flatten)]
    target: Target,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<u8> {
    let path = args.place.or(args.path);
    if let Some(path) = &path {
        hint_at_network(path);
    }
    let path = path.map(std::path::absolute).transpose().context("cannot use that path")?;
    let writable = args.mode.as_deref() == Some("rw");
    let named = [
        path.map(|path| Want::Path { path: path.into(), writable }),
        args.network.map(Want::Network),
        args.publish.map(Want::Publish),
        args.git.map(Want::Git),
        args.http.map(Want::Http),
        args.device.map(Want::Device),
    ];
    let want = named.into_iter().flatten().next().context("nothing is named to grant")?;
    let client = args.target.client().await.context("a grant needs a running cell")?;
    let change = client.give(AccessCommand::Grant { want, save: args.save }).await?.change;
    let more = json!({ "id": change.grants.first().map(|grant| &grant.id) });
    report::change(&client, &change, report::Verb::Granted, args.json.then_some(more))
}
