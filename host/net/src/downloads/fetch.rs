//! One `GET` to a host that a person has allowed, by the way that a cell's connection would take.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use hotcell_policy::{Policy, normal_path};
use http_body_util::{BodyExt, Empty};
use hyper::header::{ACCEPT, HOST, USER_AGENT};
use hyper::{Request, Response, Uri};
use hyper_util::rt::TokioIo;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;

use crate::broker::cryptography;
use crate::{Dialer, authority};

pub struct Fetcher<'a> {
    pub policy: &'a Policy,
    dialer: Dialer,
    tls: TlsConnector,
}

impl<'a> Fetcher<'a> {
    pub fn new(policy: &'a Policy, roots: Vec<CertificateDer<'static>>) -> Result<Self> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots);
        let config = ClientConfig::builder_with_provider(cryptography());
        let config = config.with_safe_default_protocol_versions()?.with_root_certificates(store);
        let tls = Arc::new(config.with_no_client_auth()).into();
        Ok(Self { policy, dialer: Dialer::default(), tls })
    }

    /// Reads the body until it has `enough` bytes. A login in the URL is not sent.
    pub async fn get(&self, url: &Uri, enough: usize) -> Result<Response<Vec<u8>>> {
        let is_tls = url.scheme_str().is_some_and(|scheme| scheme.ends_with("https"));
        let host = url.host().context("a URL has no host")?.trim_matches(['[', ']']);
        let host = host.trim_end_matches('.').to_ascii_lowercase();
        let port = url.port_u16().unwrap_or(if is_tls { 443 } else { 80 });
        let (socket, route) = self.dialer.dial(self.policy, &host, port).await?;
        let rules = self.policy.request_rules(&host, port, route.address);
        let mut path = url.path().to_owned();
        if rules.judging(&[]).next().is_some() {
            path = normal_path(&path)?;
            ensure!(rules.refusing("GET", &path, &[]).is_empty(), "the host's rules refuse it");
        }
        let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
        let request = Request::get(path + &query)
            .header(HOST, url.port().map_or(host.clone(), |_| authority(&host, port)))
            .header(USER_AGENT, "hotcell")
            .header(ACCEPT, "text/html, application/vnd.npm.install-v1+json, */*;q=0.5")
            .body(Empty::new())?;
        if !is_tls {
            return exchange(socket, request, enough).await;
        }
        exchange(self.tls.connect(ServerName::try_from(host)?, socket).await?, request, enough)
            .await
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<Empty<Bytes>>,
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
