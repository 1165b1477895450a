//! TLS with the real server.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use hyper::StatusCode;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::TlsConnector;

use super::{HANDSHAKE, HTTP2, Problem, Stream, cryptography};

/// Opens TLS to servers whose certificates come from the roots that it was given.
pub struct Verifier(pub TlsConnector);

impl Verifier {
    pub fn new(roots: &[CertificateDer<'static>]) -> anyhow::Result<Self> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        let config = ClientConfig::builder_with_provider(cryptography())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(store)
            .with_no_client_auth();
        Ok(Self(Arc::new(config).into()))
    }

    /// Offers these versions of HTTP, and says whether the server chose HTTP/2.
    pub async fn connect(
        &self,
        host: &str,
        versions: Vec<Vec<u8>>,
        server: Stream,
    ) -> Result<(Stream, bool), Problem> {
        let failed = |why: String| Problem::new(StatusCode::BAD_GATEWAY, why);
        let name = ServerName::try_from(host.to_owned())
            .map_err(|_| failed("no certificate can have this name".into()))?;
        let connecting = self.0.with_alpn(versions).connect(name, server);
        match tokio::time::timeout(HANDSHAKE, connecting).await {
            Ok(Ok(stream)) => {
                let is_http2 = stream.get_ref().1.alpn_protocol() == Some(HTTP2);
                Ok((Box::new(Abrupt(stream)), is_http2))
            }
            Ok(Err(cause)) => {
                Err(failed(match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
                    Some(rustls::Error::InvalidCertificate(flaw)) => format!(
                        "the server's certificate is not trusted ({flaw}), so nothing was sent. If \
                         it comes from a private CA, a person can name that in `network.ca_files`"
                    ),
                    _ => format!("TLS with the server failed ({cause})"),
                }))
            }
            Err(_) => Err(Problem::new(
                StatusCode::GATEWAY_TIMEOUT,
                format!("the server did not finish its TLS handshake in {} s", HANDSHAKE.as_secs()),
            )),
        }
    }
}

/// Many servers hang up without TLS's `close_notify`, and clients put up with that.
/// HTTP's own framing still shows a reply that was cut short.
struct Abrupt<S>(S);

impl<S: AsyncRead + Unpin> AsyncRead for Abrupt<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Poll::Ready(match ready!(Pin::new(&mut self.0).poll_read(context, buffer)) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            other => other,
        })
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Abrupt<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
