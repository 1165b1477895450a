//! Lends secrets to a cell's requests, so that the cell never has them, and holds requests to the
//! rules by method and path.
//!
//! The relay decides, resolves and dials as for any connection. For a host with a secret or with
//! rules it then hands both ends to the broker, which ends the cell's TLS, verifies the server,
//! judges each request, swaps values for placeholders in its headers, and scrubs them from replies.

mod authority;
mod exchange;
mod forms;
pub(crate) mod grpc;
mod http1;
mod http2;
mod login;
pub(crate) mod reply;
pub(crate) mod request;
mod rules;
mod scrub;
mod target;
#[cfg(test)]
mod tests;
mod upstream;
pub(crate) mod websocket;

use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use hotcell_policy::{Destination, Exception};
use hotcell_text::random;
use hyper::StatusCode;
use hyper::header::HeaderValue;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};
use tokio::sync::Semaphore;
use tokio_rustls::LazyConfigAcceptor;

use self::authority::Authority;
use self::exchange::Exchange;
pub use self::forms::SecretForms;
pub use self::login::BrokeredLogin;
pub use self::scrub::{SHORTEST_SECRET, Scrubber};
pub use self::target::{Owner, Target};
use self::upstream::Verifier;

/// How long either side may take over its TLS handshake.
const HANDSHAKE: Duration = Duration::from_secs(if cfg!(test) { 5 } else { 30 });
/// The first byte of TLS. No HTTP request starts with it.
const TLS_RECORD: u8 = 0x16;
/// How HTTP/2 starts without TLS, as gRPC does to a local server.
const HTTP2_PREFACE: &[u8] = b"PRI ";
/// The versions of HTTP, as TLS names them.
const HTTP1: &[u8] = b"http/1.1";
const HTTP2: &[u8] = b"h2";
/// HTTP/2 has many requests on one connection, so the limit on connections does not bound them.
const MOST_REQUESTS: usize = 2048;

trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}
type Stream = Box<dyn Duplex>;

/// The algorithms of all the brain's TLS.
#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but is small and easy to build"
)]
pub fn cryptography() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// A secret with `hosts`. It has no `Debug`, so that no log can show it.
pub struct BrokeredSecret {
    /// The name of the secret's variable in the cell.
    pub name: String,
    /// The random text that the cell has in place of the value.
    pub placeholder: String,
    value: Vec<u8>,
    hosts: Vec<Destination>,
}

impl BrokeredSecret {
    /// Gives the secret a fresh placeholder, and refuses a value that no header can hold.
    pub fn new(name: &str, value: Vec<u8>, hosts: Vec<Destination>) -> Result<Self> {
        ensure!(
            HeaderValue::from_bytes(&value).is_ok(),
            "its value has a line break or another control character, which no header can hold"
        );
        let placeholder = format!("hotcell-placeholder-{}", random::hex::<16>()?);
        Ok(Self { name: name.to_owned(), placeholder, value, hosts })
    }

    fn is_for(&self, host: &str, port: u16) -> bool {
        self.hosts.iter().any(|destination| destination.covers(host, port))
    }
}

/// Why a request gets our answer in place of the server's.
#[derive(Clone)]
pub struct Problem {
    status: StatusCode,
    /// The cause, as a clause.
    pub why: String,
    /// The method and the path, safe to show, if it was the rules that refused the request.
    pub request: Option<String>,
    /// The exceptions under which the rules would allow it.
    pub wanted: Vec<Exception>,
}

impl Problem {
    fn new(status: StatusCode, why: impl Into<String>) -> Self {
        Self { status, why: why.into(), request: None, wanted: Vec::new() }
    }

    fn refusal(status: StatusCode, request: String, why: String) -> Self {
        Self { request: Some(request), ..Self::new(status, why) }
    }

    fn broken(cause: impl Display) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, format!("the server gave no proper reply ({cause})"))
    }
}

/// Carries one cell's connections to the hosts that have secrets or rules. It holds the values,
/// and a certificate authority that lasts as long as the cell.
pub struct Broker {
    secrets: Vec<BrokeredSecret>,
    login: Option<BrokeredLogin>,
    forms: SecretForms,
    authority: Authority,
    verifier: Verifier,
    /// The places of the requests that are under way.
    requests: Arc<Semaphore>,
}

impl Broker {
    /// Makes the certificate authority, for the secrets' hosts and those that are `ruled`. Real
    /// servers are verified against `roots`.
    pub fn new(
        secrets: Vec<BrokeredSecret>,
        ruled: &[Destination],
        roots: &[CertificateDer<'static>],
    ) -> Result<Self> {
        let authority = Authority::new(secrets.iter().flat_map(|it| &it.hosts).chain(ruled));
        Ok(Self {
            forms: SecretForms::of(secrets.iter().map(|secret| &secret.value[..])),
            authority: authority.context("cannot make the cell's certificate authority")?,
            secrets,
            login: None,
            verifier: Verifier::new(roots)?,
            requests: Arc::new(Semaphore::new(MOST_REQUESTS)),
        })
    }

    /// Lends a login too. Its hosts must be among those that were `ruled`.
    pub fn with_login(self, login: Option<BrokeredLogin>) -> Self {
        Self { login, ..self }
    }

    /// Gives the authority's certificate, which the cell must trust.
    pub fn certificate(&self) -> &CertificateDer<'static> {
        self.authority.certificate()
    }

    /// Whether a secret may go to this host and port, so that the connection needs the broker.
    pub fn covers(&self, host: &str, port: u16) -> bool {
        self.secrets.iter().any(|secret| secret.is_for(host, port))
            || self.login.as_ref().is_some_and(|login| login.is_for(host, port))
    }

    /// Carries one connection, in the version of HTTP that its two ends would have agreed on.
    /// Dropping the future cuts both.
    pub async fn serve(
        self: Arc<Self>,
        target: Target,
        cell: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        server: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) {
        let (mut cell, server) = (BufReader::new(cell), Box::new(server));
        let Ok(start @ &[first, ..]) = cell.fill_buf().await else { return };
        let is_tls = first == TLS_RECORD;
        let ends = if is_tls {
            self.shake_hands(&target, Box::new(cell), server).await
        } else {
            let is_http2 = start.starts_with(HTTP2_PREFACE);
            Ok(Ends { cell: Box::new(cell), server: Ok(server), is_http2 })
        };
        let confidential = is_tls || target.on_this_machine;
        let exchange = Exchange { broker: self, target, confidential };
        match ends {
            Ok(ends) if ends.is_http2 => http2::carry(exchange, ends.cell, ends.server).await,
            Ok(ends) => http1::carry(exchange, ends.cell, ends.server).await,
            Err(cause) => {
                let why = format!(
                    "TLS with the program in the cell failed ({cause}). It must name this host, \
                     speak HTTP, and trust the certificates in $SSL_CERT_FILE"
                );
                exchange.refuse(Problem::new(StatusCode::BAD_REQUEST, why));
            }
        }
    }

    /// The server chooses among the cell's versions of HTTP before the cell is answered, so no
    /// request has to be translated.
    async fn shake_hands(&self, target: &Target, cell: Stream, server: Stream) -> Result<Ends> {
        let start = in_time(LazyConfigAcceptor::new(Default::default(), cell)).await?;
        let hello = start.client_hello();
        let is_meant = hello.server_name().is_none_or(|name| target.is_named(name));
        ensure!(is_meant, "it asked for another host than it connected to");
        let offers = |version| hello.alpn().map(|mut all| all.any(|it| it == version));
        let has_http2 = offers(HTTP2) == Some(true);
        let has_http1 = !has_http2 || offers(HTTP1) == Some(true);
        let versions = [has_http2.then_some(HTTP2), has_http1.then_some(HTTP1)];
        let versions = versions.into_iter().flatten().map(Vec::from).collect();

        let verified = self.verifier.connect(&target.host, versions, server).await;
        let (server, is_http2) = match verified {
            Ok((_, false)) if !has_http1 => {
                let why = "the program speaks only HTTP/2, and the server does not";
                (Err(Problem::new(StatusCode::BAD_GATEWAY, why)), true)
            }
            Ok((server, is_http2)) => (Ok(server), is_http2),
            Err(problem) => (Err(problem), !has_http1),
        };
        let versions: &[&[u8]] = if is_http2 { &[HTTP2] } else { &[HTTP1, b"http/1.0"] };
        let cell = in_time(start.into_stream(self.authority.pose_as(&target.host, versions)?));
        Ok(Ends { cell: Box::new(cell.await?), server, is_http2 })
    }

    fn secrets_of(&self, target: &Target) -> Vec<&BrokeredSecret> {
        self.secrets.iter().filter(|secret| secret.is_for(&target.host, target.port)).collect()
    }

    fn login_of(&self, target: &Target) -> Option<&BrokeredLogin> {
        self.login.as_ref().filter(|login| login.is_for(&target.host, target.port))
    }

    /// Gives the forms of every secret, and of each token that the login has had.
    fn forms(&self) -> SecretForms {
        match &self.login {
            Some(login) if self.forms.is_empty() => login.tokens.forms(),
            Some(login) => self.forms.and(login.tokens.forms().iter().map(Vec::from)),
            None => self.forms.clone(),
        }
    }

    /// Reports a problem to the target's owner with the secrets scrubbed, and returns what the
    /// program is told.
    fn tell(&self, target: &Target, mut problem: Problem) -> String {
        self.forms().scrub_text(&mut problem.why);
        target.owner.report(&problem)
    }
}

/// The two ends of a connection, ready for HTTP.
struct Ends {
    cell: Stream,
    server: Result<Stream, Problem>,
    is_http2: bool,
}

async fn in_time<T>(step: impl Future<Output = io::Result<T>>) -> Result<T> {
    let late = |_| anyhow!("it took over {} s", HANDSHAKE.as_secs());
    Ok(tokio::time::timeout(HANDSHAKE, step).await.map_err(late)??)
}
