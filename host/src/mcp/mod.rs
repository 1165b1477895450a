//! Serves the tools over MCP, on standard input and output.

mod elicit;
mod server;
mod stdio;

use std::time::Duration;

use anyhow::{Context, Result};
use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;
use tokio_util::sync::CancellationToken;

use crate::control::Caller;

/// How long calls in flight may go on once input has ended. Clients send TERM after about two seconds.
const GRACE: Duration = Duration::from_secs(1);

/// Returns when the client has left.
pub async fn serve(caller: Caller) -> Result<()> {
    let input_ended = CancellationToken::new();
    let streams = stdio::open(input_ended.clone()).context("cannot use stdin and stdout")?;
    let serving = async {
        match server::Server::new(caller).serve(streams).await {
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
