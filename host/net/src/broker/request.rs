//! A request on its way out: it must be for the host that was dialled, and gets that host's secrets.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode, Uri};
use memchr::memmem;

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

/// Asks for a reply that can be scrubbed: whole, and not compressed. True for a WebSocket.
pub fn ask_plainly(headers: &mut HeaderMap) -> bool {
    let is = |headers: &HeaderMap, name, word: &str| {
        let mut values = headers.get_all(name).iter();
        values.next().is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(word.as_bytes()))
            && values.next().is_none()
    };
    headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    // We answer `Expect` ourselves.
    for name in [header::RANGE, header::IF_RANGE, header::SEC_WEBSOCKET_EXTENSIONS, header::EXPECT]
    {
        headers.remove(name);
    }
    if !is(headers, header::TE, "trailers") {
        headers.remove(header::TE);
    }
    let websocket = is(headers, header::UPGRADE, "websocket");
    if !websocket {
        headers.remove(header::UPGRADE);
    }
    websocket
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
    }
    Ok(swapped)
}

fn basic_credentials(value: &[u8]) -> Option<Vec<u8>> {
    let (scheme, encoded) = value.split_at_checked("basic ".len())?;
    let encoded = scheme.eq_ignore_ascii_case(b"basic ").then(|| encoded.trim_ascii())?;
    STANDARD_PAD_INDIFFERENT.decode(encoded).ok()
}
