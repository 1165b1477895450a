//! Sends one request of the brain's own over a connection that has been dialled.

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::broker::cryptography;

/// Speaks HTTP/1 to servers whose certificates come from the roots that it was given.
pub struct Client(TlsConnector);

impl Client {
    pub fn new(roots: Vec<CertificateDer<'static>>) -> Result<Self> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots);
        let config = ClientConfig::builder_with_provider(cryptography());
        let config = config.with_safe_default_protocol_versions()?.with_root_certificates(store);
        Ok(Self(Arc::new(config.with_no_client_auth()).into()))
    }

    /// Uses TLS if it is given the server's `name`, and reads the body until it has `enough` bytes.
    pub async fn send(
        &self,
        socket: TcpStream,
        name: Option<&String>,
        request: Request<Full<Bytes>>,
        enough: usize,
    ) -> Result<Response<Vec<u8>>> {
        let Some(name) = name else { return exchange(socket, request, enough).await };
        let stream = self.0.connect(ServerName::try_from(name.clone())?, socket).await?;
        exchange(stream, request, enough).await
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<Full<Bytes>>,
    enough: usize,
) -> Result<Response<Vec<u8>>> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let reading = async {
        let (head, mut body) = sender.send_request(request).await?.into_parts();
        let mut bytes = Vec::new();
        while bytes.len() < enough
            && let Some(Ok(frame)) = body.frame().await
        {
            bytes.extend(frame.into_data().unwrap_or_default());
        }
        Ok(Response::from_parts(head, bytes))
    };
    // The reply may still be unread when the connection ends, and tells of any failure itself.
    let carrying = async {
        let _ = connection.await;
        std::future::pending().await
    };
    tokio::select! {
        reply = reading => reply,
        never = carrying => never,
    }
}
