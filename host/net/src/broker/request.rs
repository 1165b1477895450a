//! A request on its way out: it must be for the host that was dialled, and gets that host's secrets.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode, Uri};
use memchr::memmem;

use super::grpc::is_grpc;
use super::target::Target;
use super::{BrokeredSecret, Problem};
use crate::authority;

/// How many placeholders one request may hold. Each grows into a value.
pub const MOST_SWAPS: usize = 16;

pub fn check_destination(request: &mut Parts, target: &Target) -> Result<(), Problem> {
    if request.method == Method::CONNECT {
        let why = "CONNECT is refused, because a tunnel could lead to another host";
        return Err(Problem::new(StatusCode::METHOD_NOT_ALLOWED, why));
    }
    let hosts = request.headers.get_all(header::HOST).iter().map(HeaderValue::as_bytes);
    let in_line = request.uri.authority().map(|authority| authority.as_str().as_bytes());
    if hosts.chain(in_line).any(|named| !target.is_authority(named)) {
        let why = "the request names another host than the connection was made to";
        return Err(Problem::new(StatusCode::MISDIRECTED_REQUEST, why));
    }
    if in_line.is_some() {
        request.uri = request.uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
    }
    // Without one, the server would choose a site.
    if !request.headers.contains_key(header::HOST)
        && let Ok(host) = HeaderValue::try_from(authority(&target.host, target.port))
    {
        request.headers.insert(header::HOST, host);
    }
    Ok(())
}

/// Offers the server no other protocol than a WebSocket without extensions, and says whether the
/// request asks for that.
pub fn keep_to_http(headers: &mut HeaderMap) -> bool {
    // We answer `Expect` ourselves.
    for name in [header::SEC_WEBSOCKET_EXTENSIONS, header::EXPECT] {
        headers.remove(name);
    }
    keep_only(headers, header::TE, "trailers");
    keep_only(headers, header::UPGRADE, "websocket")
}

/// Removes the header unless it says just `word`, and says whether it does.
fn keep_only(headers: &mut HeaderMap, name: HeaderName, word: &str) -> bool {
    let mut values = headers.get_all(&name).iter();
    let is_it = values.next().is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(word.as_bytes()))
        && values.next().is_none();
    if !is_it {
        headers.remove(name);
    }
    is_it
}

/// Asks for a reply that can be scrubbed: whole, and not compressed.
pub fn ask_plainly(headers: &mut HeaderMap) {
    let identity = HeaderValue::from_static("identity");
    if is_grpc(headers) {
        headers.insert("grpc-accept-encoding", identity.clone());
    }
    headers.insert(header::ACCEPT_ENCODING, identity);
    headers.remove(header::RANGE);
    headers.remove(header::IF_RANGE);
}

/// What went into a request.
#[derive(Default)]
pub struct Swapped<'a> {
    /// A secret's name for each placeholder.
    pub names: Vec<&'a str>,
    /// The Basic credentials that hold a value, as they were sent.
    pub encoded: Vec<Vec<u8>>,
}

/// Puts each secret's value in the place of its placeholder in a request's headers.
pub fn swap<'a>(
    headers: &mut HeaderMap,
    secrets: &[&'a BrokeredSecret],
) -> Result<Swapped<'a>, Problem> {
    let mut swapped = Swapped::default();
    for value in headers.values_mut() {
        let credentials = basic_credentials(value.as_bytes());
        let mut text = credentials.clone().unwrap_or_else(|| value.as_bytes().to_vec());
        let before = swapped.names.len();
        for secret in secrets {
            let places: Vec<_> = memmem::find_iter(&text, &secret.placeholder).collect();
            swapped.names.extend(places.iter().map(|_| secret.name.as_str()));
            if swapped.names.len() > MOST_SWAPS {
                let why = format!("a request may hold at most {MOST_SWAPS} placeholders");
                return Err(Problem::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, why));
            }
            for &at in places.iter().rev() {
                text.splice(at..at + secret.placeholder.len(), secret.value.iter().copied());
            }
        }
        if swapped.names.len() == before {
            continue;
        }
        if credentials.is_some() {
            let encoded = STANDARD.encode(text);
            text = format!("Basic {encoded}").into_bytes();
            swapped.encoded.push(encoded.trim_end_matches('=').into());
        }
        *value = HeaderValue::from_bytes(&text).map_err(|_| {
            Problem::new(StatusCode::BAD_REQUEST, "the secret's value does not fit in a header")
        })?;
        // Keeps it out of HTTP/2's table of headers, where work's guesses could be compared to it.
        value.set_sensitive(true);
    }
    Ok(swapped)
}

fn basic_credentials(value: &[u8]) -> Option<Vec<u8>> {
    let (scheme, encoded) = value.split_at_checked("basic ".len())?;
    let encoded = scheme.eq_ignore_ascii_case(b"basic ").then(|| encoded.trim_ascii())?;
    STANDARD_PAD_INDIFFERENT.decode(encoded).ok()
}
