//! Accepts connections. Each has a task of its own, so a slow one delays no other.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use crate::control::peer;
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::{Server, requests};
use crate::control::message::{Admission, Opening, Reply, Request};
use crate::control::registry::Entry;
use crate::control::wire;
use crate::control::wire::Reader;

/// With those that have not spoken yet, this stays below the usual limit of 1,024 descriptors.
const MOST_USES: usize = 512;
/// Connections that have not made their request. For one more, the oldest is closed.
const MOST_SILENT: usize = 256;
const SILENCE: Duration = Duration::from_secs(30);

pub async fn serve(server: Arc<Server>, entry: Entry, listener: UnixListener) {
    let entry = Arc::new(entry);
    let mut silent = VecDeque::<oneshot::Sender<()>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors or memory, which may pass.
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        silent.retain(|waiting| !waiting.is_closed());
        if silent.len() == MOST_SILENT {
            silent.pop_front();
        }
        let (place, displaced) = oneshot::channel();
        silent.push_back(place);
        let (server, entry) = (Arc::clone(&server), Arc::clone(&entry));
        tokio::spawn(async move {
            if let Err(error) = attend(&server, &entry, stream, displaced).await {
                tracing::debug!("a control connection failed: {error:#}");
            }
        });
        // So that a burst of clients who have spoken is not taken for silent.
        tokio::task::yield_now().await;
    }
}

async fn attend(
    server: &Server,
    entry: &Entry,
    stream: UnixStream,
    displaced: oneshot::Receiver<()>,
) -> Result<()> {
    let known = peer::check(&stream);
    let (mut reader, mut writer) = wire::split(stream);
    let request = match known {
        Ok(()) => tokio::select! {
            biased;
            request = timeout(SILENCE, hear(&mut reader)) => {
                request?.map_err(|why| Admission::OtherVersion(format!("{why:#}")))
            }
            _ = displaced => return Ok(()),
        },
        Err(stranger) => Err(Admission::Declined(format!("{stranger:#}"))),
    };
    let _served = server.served.add();
    let request = match request {
        Ok(request) => request,
        Err(refusal) => return Ok(writer.message(&refusal).await?),
    };
    if request.is_use() && server.stopping.is_cancelled() {
        return Ok(writer.message(&Admission::Stopping).await?);
    }
    if request.is_use() && *server.uses.0.borrow() >= MOST_USES {
        let why = format!("it is serving {MOST_USES} requests, which is the most");
        return Ok(writer.message(&Admission::Declined(why)).await?);
    }
    let _use = request.is_use().then(|| server.uses.add());
    writer.message(&Admission::Accepted).await?;
    if let Err(error) = requests::answer(server, entry, request, &mut reader, &mut writer).await {
        writer.message(&Reply::Failed(format!("{error:#}"))).await?;
    }
    Ok(())
}

/// Reads the opening, and fails unless it is a request in the version that this brain has for it.
async fn hear(reader: &mut Reader) -> Result<Request> {
    let ours = concat!("its brain is hotcell ", env!("CARGO_PKG_VERSION"));
    let Opening::<Value> { version, request } = reader.message().await?;
    let request: Request = serde_json::from_value(request)
        .with_context(|| format!("{ours}, and does not know this request"))?;
    let spoken = request.version();
    ensure!(
        version == spoken,
        "{ours}, which has this request in control protocol {spoken}, not {version}\n\
         End the cell with `hotcell down`, and start it again."
    );
    Ok(request)
}
