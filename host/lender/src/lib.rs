//! Does for a cell's git what needs the person's keys or credentials, which stay on the host.
//!
//! The cell's git has [`cell_config`], which makes it run the hands' program to sign and to reach the
//! repository's remotes. That program sends one petition on a connection, and [`serve`] answers it:
//! `sign` runs the person's ssh-keygen or gpg on a commit or a tag, and `remote` joins the cell's git
//! to a remote's, over `ssh` or `http`. `push` reads each push first, and passes on only what the
//! policy allows. No object is stored on the way, and no git runs in a workspace.
//!
//! Where nothing is lent, git fails by itself, and [`needs_of_failure`] finds what it lacked.
//! Nothing here knows of a cell.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod cell_config;
mod failures;
mod http;
mod packets;
pub mod parsers;
mod program;
mod push;
mod remote;
mod remotes;
mod setup;
mod sign;
mod ssh;

use anyhow::{Error, Result, anyhow, ensure};
use hotcell_policy::{GitRight, Policy};
use hotcell_protocol::message::lending::{Petition, Verdict, Wish};
use hotcell_protocol::prefixed::{receive, send};
use rustls::pki_types::CertificateDer;
use serde_json::Value;
use tokio::io::{AsyncWriteExt, DuplexStream, WriteHalf};

pub use self::cell_config::{cell_config, overrides};
pub use self::failures::needs_of_failure;
pub use self::setup::Setting;

/// How many bytes of git's may wait for the remote.
const BUFFER: usize = 128 << 10;

/// Whoever lends to a cell: it has the policy, and hears of all that is done or refused.
pub trait Owner: Send + Sync {
    /// The workspace, its policy, and where the guard keeps its logs.
    fn setting(&self) -> Setting<'_>;
    /// What a command shows to prove that it may write.
    fn ticket(&self) -> &str;
    /// The authorities from which a server's certificate may come.
    fn roots(&self) -> Result<Vec<CertificateDer<'static>>>;
    /// Tells the agent why git did not get its wish, and asks a person for the rights that it `needs`.
    fn refused(&self, why: &str, needs: &[GitRight]);
    /// Puts a signature, a fetch or a push on the record.
    fn done(&self, fields: Value);
}

/// A refusal that a person's word would lift.
#[derive(Debug)]
struct Lacking {
    why: String,
    rights: Vec<GitRight>,
}

impl std::fmt::Display for Lacking {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.why)
    }
}

impl std::error::Error for Lacking {}

/// Fails with `why` unless the policy gives `right`.
fn require(policy: &Policy, right: GitRight, why: impl Into<String>) -> Result<()> {
    let is_given = policy.git.gives(&right);
    is_given.then_some(()).ok_or_else(|| anyhow!(Lacking { why: why.into(), rights: vec![right] }))
}

/// Answers the one petition that comes on `cell`. Dropping the future ends all that it started.
pub async fn serve(cell: DuplexStream, owner: &dyn Owner) {
    let (mut pieces, to_cell) = tokio::io::split(cell);
    let Ok(petition) = receive(&mut pieces).await else { return };
    let (from_cell, mut unpacked) = tokio::io::duplex(BUFFER);
    let until_gone = async {
        while let Ok(piece) = receive::<Vec<u8>>(&mut pieces).await {
            let _ = match piece.is_empty() {
                true => unpacked.shutdown().await,
                false => unpacked.write_all(&piece).await,
            };
        }
    };
    tokio::select! {
        () = answer(petition, from_cell, to_cell, owner) => {}
        () = until_gone => {}
    }
}

async fn answer(
    Petition { ticket, wish }: Petition,
    from_cell: DuplexStream,
    mut to_cell: WriteHalf<DuplexStream>,
    owner: &dyn Owner,
) {
    let may_write = |what: &str| {
        ensure!(
            ticket == owner.ticket(),
            "this command may not {what}: its role is read-only, or it lost the variable {}",
            hotcell_protocol::message::lending::TICKET
        );
        Ok(())
    };
    let verdict = match wish {
        Wish::Sign { key, payload } => sign::sign(owner, &key, &payload, may_write("sign")).await,
        Wish::Connect { remote, url, pushes } => {
            let connecting = async {
                pushes.then(|| may_write("push")).transpose()?;
                remote::connect(owner, &remote, &url, pushes).await
            };
            match connecting.await {
                Ok(connection) => {
                    if let Err(error) = connection.carry(owner, from_cell, &mut to_cell).await {
                        report(owner, &error);
                    }
                    return;
                }
                Err(error) => Err(error),
            }
        }
    };
    let verdict = verdict.unwrap_or_else(|error| Verdict::Refused(report(owner, &error)));
    let _ = send(&mut to_cell, &verdict).await;
}

/// Returns the cause in words that the cell may have.
fn report(owner: &dyn Owner, error: &Error) -> String {
    let why = hotcell_text::escaped(&without_credentials(&format!("{error:#}")));
    owner.refused(&why, error.downcast_ref().map_or(&[], |it: &Lacking| &it.rights));
    why
}

fn without_credentials(text: &str) -> String {
    String::from_utf8_lossy(&hotcell_credentials::without_logins(text.as_bytes())).into_owned()
}
