//! An HTTPS server on loopback, with a CA of its own.

use std::error::Error;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::PATIENCE;

/// A request, as the server got it.
#[derive(Debug, Clone, Default)]
pub struct Heard {
    /// Counts the server's connections.
    pub connection: usize,
    pub path: String,
    /// The request line and the headers.
    pub head: String,
    pub body: Vec<u8>,
}

pub type TlsPeer = BufReader<StreamOwned<ServerConnection, TcpStream>>;
/// Writes the whole reply. An error ends the connection, with no `close_notify`.
type Handler = dyn Fn(&Heard, &mut TlsPeer) -> io::Result<()> + Send + Sync;

pub struct TlsMock {
    pub port: u16,
    /// Its CA's certificate, in PEM.
    pub ca: String,
    heard: Arc<Mutex<Vec<Heard>>>,
    stopped: Arc<AtomicBool>,
}

impl Heard {
    /// Empty if there is none.
    pub fn header(&self, name: &str) -> &str {
        let mut fields = self.head.lines().filter_map(|line| line.split_once(':'));
        fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map_or("", |(_, value)| value.trim())
    }
}

impl TlsMock {
    /// Its certificate is good for `names`.
    pub fn start(
        names: &[&str],
        handler: impl Fn(&Heard, &mut TlsPeer) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let identity = Identity::new(names).expect("make certificates");
        let (config, ca) = (identity.config().expect("set up TLS"), identity.ca);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("listen on loopback");
        let port = listener.local_addr().expect("a port").port();
        let mock = Self { port, ca, heard: Arc::default(), stopped: Arc::default() };
        let (heard, stopped) = (mock.heard.clone(), mock.stopped.clone());
        let handler: Arc<Handler> = Arc::new(handler);
        thread::spawn(move || {
            let peers = listener.incoming().take_while(|_| !stopped.load(Ordering::SeqCst));
            for (connection, peer) in peers.flatten().enumerate() {
                let (config, heard, handler) = (config.clone(), heard.clone(), handler.clone());
                thread::spawn(move || -> io::Result<()> {
                    peer.set_read_timeout(Some(PATIENCE))?;
                    let tls = ServerConnection::new(config).map_err(io::Error::other)?;
                    let mut peer = BufReader::new(StreamOwned::new(tls, peer));
                    loop {
                        let request = Heard { connection, ..receive(&mut peer)? };
                        heard.lock().expect("no panic").push(request.clone());
                        handler(&request, &mut peer)?;
                        peer.get_mut().flush()?;
                    }
                });
            }
        });
        mock
    }

    pub fn heard(&self) -> Vec<Heard> {
        self.heard.lock().expect("no panic").clone()
    }
}

impl Drop for TlsMock {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}

/// A server's certificate and key, and the certificate of its own CA, in PEM.
pub struct Identity {
    pub ca: String,
    pub certificate: String,
    pub key: String,
}

impl Identity {
    /// The certificate is good for `names`.
    pub fn new(names: &[&str]) -> Result<Self, rcgen::Error> {
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "the CA of a mock");
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let names: Vec<_> = names.iter().map(|name| name.to_string()).collect();
        let (mut leaf, key) = (CertificateParams::new(names)?, KeyPair::generate()?);
        leaf.use_authority_key_identifier_extension = true;
        let certificate = leaf.signed_by(&key, &authority)?.pem();
        Ok(Self { ca: authority.pem(), certificate, key: key.serialize_pem() })
    }

    fn config(&self) -> Result<Arc<ServerConfig>, Box<dyn Error>> {
        let chain = vec![CertificateDer::from_pem_slice(self.certificate.as_bytes())?];
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes())?;
        #[expect(deprecated, reason = "a mock needs no post-quantum key exchange")]
        let config = ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key)?;
        Ok(Arc::new(config))
    }
}

fn receive(peer: &mut TlsPeer) -> io::Result<Heard> {
    let mut request = Heard::default();
    while !request.head.ends_with("\r\n\r\n") {
        request.head += &line(peer)?;
    }
    request.path = request.head.split(' ').nth(1).unwrap_or_default().to_owned();
    if request.header("transfer-encoding").is_empty() {
        let length = request.header("content-length").parse().unwrap_or(0);
        peer.take(length).read_to_end(&mut request.body)?;
        return Ok(request);
    }
    loop {
        let size = u64::from_str_radix(line(peer)?.trim(), 16).map_err(io::Error::other)?;
        peer.take(size).read_to_end(&mut request.body)?;
        line(peer)?;
        if size == 0 {
            return Ok(request);
        }
    }
}

fn line(peer: &mut TlsPeer) -> io::Result<String> {
    let mut line = String::new();
    match peer.read_line(&mut line)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(line),
    }
}
