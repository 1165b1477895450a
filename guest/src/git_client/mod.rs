//! What the hands' program does when the cell's git runs it: it asks the brain to sign, or to reach a
//! remote. It is work like any other, holds nothing, and decides nothing.

mod ancestry;
mod remote;
mod sign;

use std::io::Write;
use std::net::TcpStream;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use hotcell_protocol::message::lending::{LENDER, Petition, TICKET, Verdict, Wish};
use hotcell_protocol::prefixed::{receive_blocking, send_blocking};

pub use self::remote::help_with_remote;
pub use self::sign::{is_for_a_signer, sign};

/// Says why it failed, in words that git passes on.
pub fn status(outcome: Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    let _ = writeln!(std::io::stderr(), "hotcell: {error:#}");
    ExitCode::FAILURE
}

/// Returns any verdict but a refusal, and the connection on which it came.
fn ask(wish: Wish) -> Result<(Verdict, TcpStream)> {
    let ticket = std::env::var(TICKET).unwrap_or_default();
    let brain = TcpStream::connect(LENDER).context("cannot reach hotcell")?;
    brain.set_nodelay(true)?;
    send_blocking(&brain, &Petition { ticket, wish })?;
    match receive_blocking(&brain).context("hotcell gave no answer")? {
        Verdict::Refused(why) => bail!("{why}"),
        verdict => Ok((verdict, brain)),
    }
}
