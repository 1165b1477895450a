//! Keeps a cell within reach when its entry or its socket is deleted.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::{Server, accept};
use crate::control::registry::Entry;
use crate::control::{Kind, Registry, socket};

/// A client that finds no socket waits several times as long.
const INTERVAL: Duration = Duration::from_millis(500);

/// Runs until the cell stops. `accepting` is the task that serves the socket of `entry`.
pub async fn keep(
    server: Arc<Server>,
    registry: Registry,
    mut entry: Entry,
    mut accepting: JoinHandle<()>,
) {
    while server.stopping.run_until_cancelled(sleep(INTERVAL)).await.is_some() {
        match mend(&server, &registry, &mut entry).await {
            Ok(None) => {}
            Ok(Some(listener)) => {
                let serving = accept::serve(Arc::clone(&server), entry.clone(), listener);
                std::mem::replace(&mut accepting, tokio::spawn(serving)).abort();
            }
            // Nothing but its socket could end it. The others end with their own process.
            Err(_) if entry.kind == Kind::Lasting => {
                server.is_unreachable.store(true, Ordering::Relaxed);
                server.stopping.cancel();
            }
            Err(error) => tracing::debug!("other commands cannot reach this cell: {error:#}"),
        }
    }
}

/// Returns a new socket, if one was needed.
async fn mend(
    server: &Server,
    registry: &Registry,
    entry: &mut Entry,
) -> Result<Option<tokio::net::UnixListener>> {
    let listener = if server.claim().as_ref().is_some_and(|claim| !claim.stands()) {
        let _ = std::fs::remove_file(entry.socket());
        // Commands have said meanwhile that there is no such cell, and may have started another.
        anyhow::ensure!(entry.kind != Kind::Lasting, "its entry was deleted");
        let claim = |name| registry.claim(name, entry.kind, entry.workspace(), entry.started);
        let claimed = match claim(Some(&entry.name)).await? {
            None => claim(None).await?,
            claimed => claimed,
        };
        let Some((claim, listener)) = claimed else { return Ok(None) };
        *entry = claim.entry.clone();
        // A cell that has stopped meanwhile has given up its claim, and gives up this one too.
        if let Some(old) = server.claim().as_mut() {
            *old = claim;
        }
        listener
    } else if entry.socket().symlink_metadata().is_err_and(|it| it.kind() == ErrorKind::NotFound) {
        socket::listen(entry.socket())?
    } else {
        return Ok(None);
    };
    Ok(Some(listener.try_into()?))
}
