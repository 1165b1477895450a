//! Spends a refresh token at the OAuth token endpoint. No error quotes the server's text.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hotcell_policy::{BaseUrl, Policy};
use hyper::header::{ACCEPT, CONTENT_TYPE, HOST, USER_AGENT};
use hyper::{Request, Response, StatusCode, Uri};
use jiff::Timestamp;
use rustls::pki_types::CertificateDer;
use serde_json::Value;

use super::Failure;
use super::format::Stored;
use crate::Dialer;
use crate::broker::SHORTEST_SECRET;
use crate::client::Client;

const TIME: Duration = Duration::from_secs(30);
const LARGEST_REPLY: usize = 64 << 10;

pub struct Endpoint {
    url: BaseUrl,
    policy: Arc<Policy>,
    client: Client,
}

/// The successors of a login's tokens.
pub struct Grant {
    /// The refresh token that was given for them.
    pub spent: String,
    pub access: String,
    pub refresh: Option<String>,
    pub identity: Option<String>,
    /// When they came, and for how many seconds the access token and the refresh token last.
    pub at: Timestamp,
    pub life: Option<i64>,
    pub refresh_life: Option<i64>,
}

impl Grant {
    pub fn tokens(&self) -> impl Iterator<Item = &str> {
        [&self.access].into_iter().chain(&self.refresh).chain(&self.identity).map(String::as_str)
    }
}

impl Endpoint {
    pub fn new(
        url: BaseUrl,
        policy: Arc<Policy>,
        roots: Vec<CertificateDer<'static>>,
    ) -> Result<Self> {
        Ok(Self { url, policy, client: Client::new(roots)? })
    }

    pub async fn ask(&self, stored: &Stored, refresh: &str) -> Result<Grant, Failure> {
        let server = &self.url.server;
        let reply = tokio::time::timeout(TIME, self.post(stored.request(refresh))).await;
        let reply = reply
            .with_context(|| format!("no answer came in {} s", TIME.as_secs()))
            .flatten()
            .map_err(|cause| Failure::Passing(format!("{server} cannot be asked ({cause})")))?;
        let body: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
        let token = |name: &str| {
            body[name].as_str().filter(|it| it.len() >= SHORTEST_SECRET).map(str::to_owned)
        };
        let seconds = |name: &str| body[name].as_f64().map(|seconds| seconds as i64);
        match (reply.status(), token("access_token")) {
            (StatusCode::OK, Some(access)) => Ok(Grant {
                spent: refresh.to_owned(),
                access,
                refresh: token("refresh_token"),
                identity: token("id_token"),
                at: Timestamp::now(),
                life: seconds("expires_in"),
                refresh_life: seconds("refresh_token_expires_in"),
            }),
            (status @ (StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED), _) => {
                Err(Failure::Ended(format!("{server} refused to renew it ({status})")))
            }
            (status, _) => Err(Failure::Passing(format!("{server} gave no token ({status})"))),
        }
    }

    async fn post(&self, body: Value) -> Result<Response<Vec<u8>>> {
        let url: Uri = self.url.text.parse()?;
        let authority = url.authority().context("its URL has no host")?;
        let host = authority.host().trim_matches(['[', ']']).to_ascii_lowercase();
        let port = self.url.server.port.context("its URL has no port")?;
        let (socket, route) = Dialer::default().dial(&self.policy, &host, port).await?;
        anyhow::ensure!(self.url.is_tls || !route.proxied, "a proxy would see the tokens");
        let request = Request::post(url.path())
            .header(HOST, authority.as_str())
            .header(USER_AGENT, "hotcell")
            .header(ACCEPT, "application/json")
            .header(CONTENT_TYPE, "application/json")
            .body(body.to_string().into())?;
        self.client.send(socket, self.url.is_tls.then_some(&host), request, LARGEST_REPLY).await
    }
}
