//! Serves the tools over MCP, on standard input and output.

mod claude;
mod elicit;
mod pace;
mod review;
mod server;
pub mod stdio;

use std::time::Duration;

use anyhow::{Context, Result};
use hotcell_places::Places;
use hotcell_session::Session;
use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;
use rmcp::transport::async_rw::AsyncRwTransport;
use tokio_util::sync::CancellationToken;

use self::pace::{Pace, Paced};

/// How long calls in flight may go on once input has ended. Clients send TERM after about two seconds.
const GRACE: Duration = Duration::from_secs(1);

/// Returns when the client has left. `max_output` is the session's, and the first result carries
/// the `notes`. There are no `places` if the workspace was not found.
pub async fn serve(
    session: Session,
    places: Option<Places>,
    max_output: u64,
    notes: Vec<String>,
) -> Result<()> {
    let input_ended = CancellationToken::new();
    let (input, output) =
        stdio::open(input_ended.clone()).context("cannot use stdin and stdout")?;
    let pace = Pace::new();
    let transport = Paced {
        transport: AsyncRwTransport::new(input, output),
        pace: pace.clone(),
        client_left: input_ended.clone(),
    };
    let serving = async {
        match server::Server::new(session, places, pace, max_output, notes).serve(transport).await {
            Ok(service) => Ok(service.waiting().await.map(drop)?),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(error).context("the MCP handshake failed"),
        }
    };
    let abandoned = async {
        input_ended.cancelled().await;
        tokio::time::sleep(GRACE).await;
    };
    tokio::select! {
        result = serving => result,
        () = abandoned => Ok(()),
    }
}
