//! The certificates that the broker and the cell's programs trust.

use std::ffi::OsString;

use anyhow::{Result, anyhow, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hotcell_places::Places;
use hotcell_policy::{Policy, read_text_within};
use hotcell_protocol::message::PUBLISHED;
use hotcell_text::escaped_path;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

pub const BUNDLE: &str = "ca-bundle.pem";
const LARGEST_CA_FILE: u64 = 2 << 20;

/// Each names the bundle to some family of programs.
pub const VARIABLES: [&str; 11] = [
    "SSL_CERT_FILE",
    "NIX_SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "DENO_CERT",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
];

/// Whether the system's own store, which the cell sees, is not all that the user trusts.
pub fn is_custom(policy: &Policy) -> bool {
    !policy.network.ca_files.is_empty()
        || std::env::var_os("SSL_CERT_FILE").is_some_and(|path| !path.is_empty())
}

/// The host's roots, which `SSL_CERT_FILE` and `SSL_CERT_DIR` replace.
pub fn of_host() -> Vec<CertificateDer<'static>> {
    rustls_native_certs::load_native_certs().certs
}

/// All that a server's certificate may come from.
pub fn roots(places: &Places, policy: &Policy) -> Result<Vec<CertificateDer<'static>>> {
    Ok([of_host(), of_policy(places, policy)?].concat())
}

/// The certificates in `network.ca_files`.
pub fn of_policy(places: &Places, policy: &Policy) -> Result<Vec<CertificateDer<'static>>> {
    let mut roots = Vec::new();
    for path in &policy.network.ca_files {
        let (text, name) =
            (read_text_within(LARGEST_CA_FILE, path, &places.workspace)?, escaped_path(path));
        let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
        // The parser's own error would quote a line, and the file may hold a key too.
        let found = found.map_err(|_| anyhow!("{name} in network.ca_files is not valid PEM"))?;
        ensure!(!found.is_empty(), "{name} in network.ca_files holds no PEM certificate");
        // OpenSSL gives up on a whole bundle over one such.
        let is_sound =
            |found: &CertificateDer| rustls::RootCertStore::empty().add(found.clone()).is_ok();
        ensure!(found.iter().all(is_sound), "{name} in network.ca_files has a damaged certificate");
        roots.extend(found);
    }
    Ok(roots)
}

/// Written anew, so that nothing but certificates reaches the cell from the files that held them.
pub fn bundle(certificates: &[CertificateDer]) -> Vec<u8> {
    let mut pem = Vec::new();
    for certificate in certificates {
        pem.extend_from_slice(b"-----BEGIN CERTIFICATE-----\n");
        for line in STANDARD.encode(certificate).as_bytes().chunks(64) {
            pem.extend_from_slice(line);
            pem.push(b'\n');
        }
        pem.extend_from_slice(b"-----END CERTIFICATE-----\n");
    }
    pem
}

pub fn variables() -> impl Iterator<Item = (OsString, OsString)> {
    VARIABLES.into_iter().map(|name| (name.into(), format!("{PUBLISHED}/{BUNDLE}").into()))
}
