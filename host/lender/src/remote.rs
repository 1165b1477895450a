//! Joins the cell's git to a remote's.

use anyhow::{Context, Result, anyhow};
use hotcell_policy::GitRight;
use hotcell_protocol::message::lending::{Push, Verdict};
use hotcell_protocol::prefixed::{receive, send};
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout, Command};

use crate::program::{Program, patiently};
use crate::push::{self, Commands};
use crate::remotes::{self, Route};
use crate::setup::Setup;
use crate::{Lacking, Owner, http, packets, require, ssh};

/// Asks a remote for the protocol that sends only the refs that a fetch names.
pub const NEWEST_PROTOCOL: &str = "version=2";

/// A remote that has said what it has, and waits for the cell's git.
pub struct Connection {
    remote: String,
    shown: String,
    pushes: bool,
    advertisement: Vec<Vec<u8>>,
    server: Server,
}

enum Server {
    Program(Box<Program>, ChildStdin, BufReader<ChildStdout>),
    Http(Box<http::Server>),
}

/// Reaches the remote of this `name`, which the cell's git takes to be at `url`.
pub async fn connect(owner: &dyn Owner, name: &str, url: &str, pushes: bool) -> Result<Connection> {
    let setting = owner.setting();
    let why = "the person's credentials are not lent to this cell's git";
    require(&setting.policy, GitRight::Fetch, why)?;
    let mut setup = Setup::read(&setting)?;
    let addresses = remotes::addresses(&setup.config).into_iter();
    let mut addresses = addresses.filter(|it| it.remote == name && it.for_pushes == pushes);
    let address = addresses.find(|it| it.is(url)).with_context(|| {
        format!("the repository on the host has no remote {name:.100} at {url:.200}")
    })?;
    address.check_chosen(&mut setup, &setting)?;
    let (service, key) = if pushes {
        ("git-receive-pack", "receivepack")
    } else {
        ("git-upload-pack", "uploadpack")
    };
    let (config, places) = (&setup.config, setting.places);
    let route = address.route(&setting)?;
    let reaching = async {
        let command = match route {
            Route::Http(url) => {
                let (server, advertisement) =
                    http::Server::reach(owner, config, url, service).await?;
                return Ok((Server::Http(Box::new(server)), advertisement));
            }
            Route::Ssh(url) => {
                let own = config.get(&format!("remote.{name}.{key}"));
                ssh::over_ssh(places, config, &url, own.as_deref().unwrap_or(service))?
            }
            Route::Folder(folder) => ssh::in_folder(places, &folder, service)?,
        };
        start(command, pushes).await
    };
    let shown = address.shown();
    let (server, advertisement) =
        patiently(reaching).await.with_context(|| format!("the host could not reach {shown}"))?;
    Ok(Connection { remote: name.to_owned(), shown, pushes, advertisement, server })
}

async fn start(mut command: Command, pushes: bool) -> Result<(Server, Vec<Vec<u8>>)> {
    if !pushes {
        command.env("GIT_PROTOCOL", NEWEST_PROTOCOL);
    }
    let (program, input, output) = Program::start(command)?;
    let mut output = BufReader::new(output);
    match packets::read_list(&mut output).await {
        Ok(advertisement) => Ok((Server::Program(Box::new(program), input, output), advertisement)),
        Err(cause) => {
            drop((input, output));
            Err(program.finish().await.err().unwrap_or(cause.into()))
        }
    }
}

impl Connection {
    /// Carries one fetch or push to its end.
    pub async fn carry(
        mut self,
        owner: &dyn Owner,
        mut from_cell: impl AsyncRead + Unpin,
        mut to_cell: impl AsyncWrite + Unpin,
    ) -> Result<()> {
        let tips = self.pushes.then(|| push::narrow(&mut self.advertisement));
        send(&mut to_cell, &Verdict::Connected).await?;
        to_cell.write_all(&packets::joined(&self.advertisement)).await?;
        let cut = || format!("the connection to {} failed", self.shown);
        let Some(tips) = tips else {
            owner.done(json!({ "action": "fetch", "remote": self.remote, "url": self.shown }));
            let fetched = match self.server {
                Server::Http(server) => server.fetch(&self.advertisement, from_cell, to_cell).await,
                program => program.exchange(from_cell, to_cell).await,
            };
            return fetched.with_context(cut);
        };
        // Git hangs up if it finds by itself that it cannot push.
        let Ok(Push { lines, commits }) = receive(&mut from_cell).await else { return Ok(()) };
        let commands = Commands::parse(&lines)?;
        if commands.updates.is_empty() {
            return Ok(());
        }
        let mut pack = from_cell.take(if commands.has_pack() { u64::MAX } else { 0 });
        let lacking = commands.judge(&owner.setting().policy.git, &tips, &commits)?;
        let rights: Vec<_> = lacking.iter().flatten().cloned().collect();
        if let Some(first) = rights.first() {
            let (key, name) = first.key();
            let (name, how) =
                (name.unwrap_or_default(), if key == "force" { " by force" } else { "" });
            let why = format!("nothing was pushed, because this cell may not push {name}{how}");
            // The note must be there before git ends.
            crate::report(owner, &anyhow!(Lacking { why, rights }));
            // Git reads no answer before it has sent the whole pack.
            tokio::io::copy(&mut pack, &mut tokio::io::sink()).await?;
            return Ok(to_cell.write_all(&commands.refusal(&lacking)).await?);
        }
        let refs = commands.updates.iter();
        let refs = refs.map(
            |it| json!({"ref": it.name, "old": it.old.to_string(), "new": it.new.to_string()}),
        );
        let refs: Vec<_> = refs.collect();
        owner.done(
            json!({ "action": "push", "remote": self.remote, "url": self.shown, "refs": refs }),
        );
        let request = std::io::Cursor::new(commands.to_bytes()).chain(pack);
        self.server.exchange(request, to_cell).await.with_context(cut)
    }
}

impl Server {
    /// Sends all of `request`, and writes all that the remote answers to `answer`.
    async fn exchange(
        self,
        mut request: impl AsyncRead + Unpin,
        mut answer: impl AsyncWrite + Unpin,
    ) -> Result<()> {
        let (program, mut input, mut output) = match self {
            Self::Http(mut server) => return server.post(request, &mut answer).await,
            Self::Program(program, input, output) => (program, input, output),
        };
        let sending = async move {
            // A remote that stops reading says why in its answer.
            let _ = tokio::io::copy(&mut request, &mut input).await;
            drop(input);
            std::future::pending().await
        };
        tokio::select! {
            answered = tokio::io::copy_buf(&mut output, &mut answer) => answered.map(drop)?,
            () = sending => {}
        }
        program.finish().await
    }
}
