//! HTTP/1 with one server, by git's `http.*` settings.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use hotcell_net::Dialer;
use hotcell_net::broker::{SecretForms, cryptography};
use hotcell_policy::Policy;
use http_body_util::channel::Channel;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::{AUTHORIZATION, HOST, HeaderMap, HeaderName, HeaderValue, USER_AGENT};
use hyper::{Request, Response, Uri};
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;
use tokio_rustls::TlsConnector;

use crate::Owner;

pub type Body = Either<Full<Bytes>, Channel<Bytes>>;
/// The `http.*` settings for one URL, by their last names in lower case. Each header has a line.
pub type HttpSettings = HashMap<String, String>;

/// Servers know git's own requests by this start.
const AGENT: &str = "git/2 (hotcell)";

pub struct Client {
    policy: Arc<Policy>,
    host: String,
    port: u16,
    proxy: Option<String>,
    tls: Option<TlsConnector>,
    /// Those of every request.
    headers: HeaderMap,
    /// What no error may show.
    secrets: SecretForms,
    open: Option<SendRequest<Body>>,
    /// Dropping it closes the connections.
    connections: JoinSet<()>,
}

impl Client {
    pub fn new(owner: &dyn Owner, uri: &Uri, settings: &HttpSettings) -> Result<Self> {
        let authority = uri.authority().context("no host is named")?;
        let is_secure = uri.scheme_str() == Some("https");
        let mut client = Self {
            policy: owner.setting().policy,
            host: authority.host().trim_matches(['[', ']']).to_owned(),
            port: authority.port_u16().unwrap_or(if is_secure { 443 } else { 80 }),
            proxy: settings.get("proxy").cloned(),
            tls: is_secure.then(|| tls(owner, settings)).transpose()?,
            headers: HeaderMap::new(),
            secrets: SecretForms::default(),
            open: None,
            connections: JoinSet::new(),
        };
        client.headers.insert(HOST, authority.as_str().parse()?);
        client
            .headers
            .insert(USER_AGENT, settings.get("useragent").map_or(AGENT, |it| it).parse()?);
        for line in settings.get("extraheader").into_iter().flat_map(|all| all.lines()) {
            let field =
                line.split_once(':').and_then(|(name, value)| Some((name.parse().ok()?, value)));
            let (name, value) = field.context("http.extraHeader is no header")?;
            client.add_secret(name, value.trim())?;
        }
        Ok(client)
    }

    /// Sends this `Authorization` from now on.
    pub fn log_in(&mut self, (header, password): &(String, String)) -> Result<()> {
        self.hide(password);
        self.headers.remove(AUTHORIZATION);
        self.add_secret(AUTHORIZATION, header)
    }

    fn add_secret(&mut self, name: HeaderName, value: &str) -> Result<()> {
        self.hide(value.rsplit(' ').next().unwrap_or_default());
        self.headers.append(name, HeaderValue::from_str(value)?);
        Ok(())
    }

    fn hide(&mut self, secret: &str) {
        self.secrets = self.secrets.and(SecretForms::of([secret.as_bytes()]).iter().map(Vec::from));
    }

    /// A server's `text`, without any credential that it was sent.
    pub fn scrubbed(&self, text: &[u8]) -> String {
        let mut text = String::from_utf8_lossy(text).into_owned();
        self.secrets.scrub_text(&mut text);
        text
    }

    pub async fn send(&mut self, mut request: Request<Body>) -> Result<Response<Incoming>> {
        request.headers_mut().extend(self.headers.clone());
        let mut open = match self.open.take() {
            Some(mut open) => match open.ready().await {
                Ok(()) => open,
                Err(_) => self.connect().await?,
            },
            None => self.connect().await?,
        };
        let response = open.send_request(request).await?;
        // The body of any other is not read, which spoils the connection.
        self.open = response.status().is_success().then_some(open);
        Ok(response)
    }

    async fn connect(&mut self) -> Result<SendRequest<Body>> {
        let (dialer, place) = (Dialer::default(), (&*self.host, self.port));
        let socket = dialer.dial_for_person(&self.policy, place, self.proxy.as_deref()).await?;
        socket.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return self.speak(socket).await };
        let stream = tls.connect(self.host.clone().try_into()?, socket).await.context(
            "TLS failed; a person can name a private CA in git's http.sslCAInfo or in network.ca_files",
        )?;
        self.speak(stream).await
    }

    async fn speak(
        &mut self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Result<SendRequest<Body>> {
        let (open, connection) = handshake(TokioIo::new(stream)).await?;
        self.connections.spawn(async move { drop(connection.await) });
        Ok(open)
    }
}

fn tls(owner: &dyn Owner, settings: &HttpSettings) -> Result<TlsConnector> {
    let home = &owner.setting().places.home_as_named;
    let file = |variable: &str, key: &str| {
        let named = std::env::var(variable).ok().or_else(|| settings.get(key).cloned())?;
        Some(hotcell_git::paths::expanded(named.as_ref(), home).unwrap_or(named.into()))
    };
    // The parser's own error would quote a line of a key.
    let certificates = |file| {
        let all = CertificateDer::pem_file_iter(file).ok()?;
        all.collect::<Result<Vec<_>, _>>().ok()
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match file("GIT_SSL_CAINFO", "sslcainfo") {
        Some(file) => certificates(file).context("http.sslCAInfo names no PEM file")?,
        None => owner.roots()?,
    });
    let config = ClientConfig::builder_with_provider(cryptography());
    let config = config.with_safe_default_protocol_versions()?.with_root_certificates(roots);
    let config = match file("GIT_SSL_CERT", "sslcert") {
        Some(own) => {
            let key =
                PrivateKeyDer::from_pem_file(file("GIT_SSL_KEY", "sslkey").unwrap_or(own.clone()));
            let key = key.ok().context("http.sslKey names no PEM key without a passphrase")?;
            let chain = certificates(own).context("http.sslCert names no PEM file")?;
            config.with_client_auth_cert(chain, key)?
        }
        None => config.with_no_client_auth(),
    };
    Ok(Arc::new(config).into())
}
