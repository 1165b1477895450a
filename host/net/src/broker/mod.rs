//! Lends secrets to a cell's requests, so that the cell never has them.
//!
//! The relay decides, resolves and dials as for any connection. For a secret's hosts it then hands
//! both ends to the broker, which ends the cell's TLS, verifies the server, swaps values for
//! placeholders in request headers, and scrubs them from replies.

mod authority;
mod exchange;
mod forms;
pub(crate) mod reply;
pub(crate) mod request;
mod scrub;
mod target;
#[cfg(test)]
mod tests;
mod upstream;
pub(crate) mod websocket;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use hotcell_policy::Destination;
use hotcell_text::random;
use hyper::StatusCode;
use hyper::header::HeaderValue;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};
use tokio_rustls::{LazyConfigAcceptor, TlsConnector};

use self::authority::Authority;
pub use self::forms::SecretForms;
pub use self::scrub::{SHORTEST_SECRET, Scrubber};
pub use self::target::Target;

/// How long either side may take over its TLS handshake.
const HANDSHAKE: Duration = Duration::from_secs(if cfg!(test) { 5 } else { 30 });
/// The first byte of TLS. No HTTP request starts with it.
const TLS_RECORD: u8 = 0x16;

trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}
type Stream = Box<dyn Duplex>;

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but is small and easy to build"
)]
pub(crate) fn cryptography() -> Arc<CryptoProvider> {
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
    why: String,
}

impl Problem {
    fn new(status: StatusCode, why: impl Into<String>) -> Self {
        Self { status, why: why.into() }
    }
}

/// Carries one cell's connections to the hosts of its secrets. It holds the values, and a
/// certificate authority that lasts as long as the cell.
pub struct Broker {
    secrets: Vec<BrokeredSecret>,
    forms: SecretForms,
    authority: Authority,
    verifier: TlsConnector,
}

impl Broker {
    /// Makes the certificate authority. Real servers are verified against `roots`.
    pub fn new(secrets: Vec<BrokeredSecret>, roots: &[CertificateDer<'static>]) -> Result<Self> {
        let authority = Authority::new(secrets.iter().flat_map(|secret| &secret.hosts));
        Ok(Self {
            forms: SecretForms::of(secrets.iter().map(|secret| &secret.value[..])),
            authority: authority.context("cannot make the cell's certificate authority")?,
            secrets,
            verifier: upstream::verifier(roots)?,
        })
    }

    /// Gives the authority's certificate, which the cell must trust.
    pub fn certificate(&self) -> &CertificateDer<'static> {
        self.authority.certificate()
    }

    /// Whether a secret may go to this host and port, so that the connection needs the broker.
    pub fn covers(&self, host: &str, port: u16) -> bool {
        self.secrets.iter().any(|secret| secret.is_for(host, port))
    }

    /// Carries one connection. Dropping the future cuts both its ends.
    pub async fn serve(
        &self,
        target: Target,
        cell: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        server: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) {
        let (mut cell, server) = (BufReader::new(cell), Box::new(server));
        let Ok(&[first, ..]) = cell.fill_buf().await else { return };
        if first != TLS_RECORD {
            return exchange::carry(
                self,
                &target,
                target.on_this_machine,
                Box::new(cell),
                Ok(server),
            )
            .await;
        }
        let accepted = tokio::time::timeout(HANDSHAKE, self.accept(&target, Box::new(cell))).await;
        let late = |_| Err(anyhow!("it took over {} s", HANDSHAKE.as_secs()));
        match accepted.unwrap_or_else(late) {
            Ok(cell) => {
                let server = upstream::verify(&self.verifier, &target.host, server).await;
                exchange::carry(self, &target, true, cell, server).await;
            }
            Err(cause) => {
                let why = format!(
                    "TLS with the program in the cell failed ({cause}). It must name this host, \
                     speak HTTP/1.1, and trust the certificates in $SSL_CERT_FILE"
                );
                self.tell(&target, &why);
            }
        }
    }

    async fn accept(&self, target: &Target, cell: Stream) -> Result<Stream> {
        let start = LazyConfigAcceptor::new(Default::default(), cell).await?;
        let is_meant = start.client_hello().server_name().is_none_or(|name| target.is_named(name));
        ensure!(is_meant, "it asked for another host than it connected to");
        Ok(Box::new(start.into_stream(self.authority.pose_as(&target.host)?).await?))
    }

    fn secrets_of(&self, target: &Target) -> Vec<&BrokeredSecret> {
        self.secrets.iter().filter(|secret| secret.is_for(&target.host, target.port)).collect()
    }

    /// Reports a failure to the target's owner with the secrets scrubbed, and returns that text.
    fn tell(&self, target: &Target, why: &str) -> String {
        let mut why = why.to_owned();
        self.forms.scrub_text(&mut why);
        (target.on_failure)(&why);
        why
    }
}
