//! What comes from work or from a server: DNS queries, a proxy's answer, HTTP headers, WebSocket
//! frames, and output that is searched, cut, scrubbed or redacted.
//! The first byte of an input chooses the parser.
#![no_main]

#[allow(dead_code)]
#[path = "../../host/src/net"]
mod net {
    pub mod mentions;
    pub mod proxy;

    pub mod broker {
        mod forms;
        pub mod reply;
        pub mod request;
        mod scrub;
        pub mod target;
        pub mod websocket;

        pub use self::forms::Forms;
        pub use self::scrub::Scrubber;

        pub struct Brokered {
            pub name: String,
            pub placeholder: String,
            pub value: Vec<u8>,
        }

        pub struct Problem;

        impl Problem {
            fn new(_: hyper::StatusCode, _: impl Into<String>) -> Self {
                Self
            }
        }
    }

    fn authority(host: &str, port: u16) -> String {
        format!("{host}:{port}")
    }
}

#[allow(dead_code)]
#[path = "../../guest/src/relay"]
mod relay {
    use std::net::{Ipv4Addr, SocketAddr};

    mod resolver;

    const PAUSE: std::time::Duration = std::time::Duration::ZERO;

    /// Stands in for a brain that allows half of all names.
    pub struct Relay;

    impl Relay {
        async fn look_up(&self, name: String) -> Option<Ipv4Addr> {
            name.len().is_multiple_of(2).then_some(Ipv4Addr::LOCALHOST)
        }
    }

    fn bind(_: SocketAddr) -> std::io::Result<tokio::net::TcpListener> {
        Err(std::io::ErrorKind::Unsupported.into())
    }

    pub async fn answer(query: &[u8]) -> Option<Vec<u8>> {
        resolver::answer(&Relay, query).await
    }
}

#[allow(dead_code)]
#[path = "../../host/src/cell/jobs"]
mod jobs {
    pub mod excerpt;
    pub mod plain;
    pub mod spool;
}

/// No input is long enough for the spools to need their folder.
mod places {
    pub fn make_private_folder(_: &std::path::Path) -> anyhow::Result<()> {
        anyhow::bail!("there is no state folder")
    }
}

#[allow(dead_code)]
#[path = "../../host/src/credentials"]
mod credentials {
    pub mod tokens;
}
#[allow(dead_code)]
#[path = "../../host/src/record/runs/redact.rs"]
mod redact;
#[allow(dead_code)]
#[path = "../../host/src/text.rs"]
mod text;

use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use jobs::plain;
use memchr::memmem;
use net::broker::target::Target;
use net::broker::{Brokered, Forms, Scrubber, reply, request, websocket};
use net::proxy::Proxy;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::runtime::{Builder, Runtime};

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_io().build().unwrap());

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((parser, bytes)) = input.split_first() else { return };
    let mut halves = bytes.splitn(2, |&byte| byte == 0);
    let (secret, rest) = (halves.next().unwrap_or_default(), halves.next().unwrap_or_default());
    match parser {
        b'q' => RUNTIME.block_on(query(bytes)),
        b'p' => RUNTIME.block_on(proxy_answer(bytes)),
        b'h' => hosts(&String::from_utf8_lossy(bytes)),
        b'o' => output(bytes),
        b'x' => excerpts(bytes),
        b'H' => headers(bytes),
        // The oracles are slow, and a longer secret shows nothing new.
        _ if secret.len() > 64 => {}
        b's' => scrub(secret, rest),
        b'w' => RUNTIME.block_on(web_socket(secret, rest)),
        b'r' => redaction(&String::from_utf8_lossy(secret), &String::from_utf8_lossy(rest)),
        _ => {}
    }
});

async fn query(query: &[u8]) {
    if let Some(reply) = relay::answer(query).await {
        assert!(reply[..2] == query[..2] && reply[2] & 0x80 != 0 && reply.len() <= 1232);
    }
}

/// The tunnel opens only on success, and what the server says behind the head is still there.
async fn proxy_answer(answer: &[u8]) {
    let variable = |name: &str| (name == "ALL_PROXY").then(|| "http://proxy.test".to_owned());
    let proxy = Proxy::choose(variable, "server.test", 443).unwrap().unwrap();
    // A pair passes for TCP, and uses up no port.
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    theirs.write_all(answer).and_then(|()| theirs.shutdown(std::net::Shutdown::Write)).unwrap();
    ours.set_nonblocking(true).unwrap();
    let socket = tokio::net::TcpStream::from_std(OwnedFd::from(ours).into()).unwrap();
    let Ok(mut socket) = proxy.tunnel(socket, "server.test:443").await else { return };
    let mut rest = Vec::new();
    socket.read_to_end(&mut rest).await.unwrap();
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut head = httparse::Response::new(&mut headers);
    assert_eq!(rest, answer[head.parse(answer).unwrap().unwrap()..]);
    assert!(matches!(head.code, Some(200..300)));
}

fn hosts(text: &str) {
    for (host, port) in net::mentions::mentions(text) {
        assert!(port > 0 && host.bytes().all(|byte| byte.is_ascii_graphic()));
    }
    let _ = Proxy::choose(|_| Some(text.to_owned()), "server.test", 443);
    let (host, on_failure) = ("server.test".to_owned(), Box::new(|_: &str| ()));
    let target = Target { host, port: 443, on_this_machine: false, on_failure };
    if target.is_authority(text.as_bytes()) {
        assert!(text.to_ascii_lowercase().starts_with("server.test"));
    }
}

fn output(bytes: &[u8]) {
    let shown = plain::text(plain::whole_suffix(plain::whole_prefix(bytes)), true);
    assert!(!shown.contains(|c: char| c.is_control() && !"\n\t\r".contains(c)));
    assert!(!text::escaped(&String::from_utf8_lossy(bytes)).contains(char::is_control));
}

/// The first byte is the room. Each page fits in it, and reading on reaches the end.
fn excerpts(bytes: &[u8]) {
    let Some((&room, bytes)) = bytes.split_first() else { return };
    let (room, mut spools) = (64 + usize::from(room), jobs::spool::Spools::default());
    let id = spools.open();
    spools.append(id, bytes);
    let source = jobs::excerpt::Source { view: spools.view(id), from_terminal: false, open: false };
    let mut offset = 0;
    while offset < bytes.len() as u64 {
        let page = source.page(offset, room);
        assert!(page.text.len() <= room && page.end > offset);
        offset = page.end;
    }
    let ends = source.ends(0, room, |_| String::new());
    assert!(ends.end == offset && ends.text.len() <= room + 32);
}

/// A request gets the secret for each placeholder, and a server that echoes it gives nothing away.
fn headers(head: &[u8]) {
    const SECRET: &[u8] = b"Secret-Value";
    let mut fields = [httparse::EMPTY_HEADER; 32];
    let Ok(httparse::Status::Complete((_, fields))) = httparse::parse_headers(head, &mut fields)
    else {
        return;
    };
    let field = |it: &httparse::Header| {
        Some((HeaderName::try_from(it.name).ok()?, HeaderValue::from_bytes(it.value).ok()?))
    };
    let mut headers: HeaderMap = fields.iter().filter_map(field).collect();
    let _ = (request::ask_plainly(&mut headers), reply::check_readable(&headers));
    let secret =
        Brokered { name: "A".into(), placeholder: "<holder>".into(), value: SECRET.into() };
    let Ok(swapped) = request::swap(&mut headers, &[&secret]) else { return };
    assert!(headers.values().all(|it| memmem::find(it.as_bytes(), b"<holder>").is_none()));

    let (mut echo, ()) = hyper::Response::new(()).into_parts();
    echo.headers = headers;
    reply::scrub_head(&mut echo, &Forms::of([SECRET]).and(swapped.encoded));
    for (name, value) in &echo.headers {
        let login = value.as_bytes().strip_prefix(b"Basic ").map(|it| BASE64_STANDARD.decode(it));
        let login = login.and_then(Result::ok).unwrap_or_default();
        assert!(!name.as_str().contains("secret-value"));
        assert!([value.as_bytes(), &login].iter().all(|it| memmem::find(it, SECRET).is_none()));
    }
}

/// However a stream is cut, just the bytes that lie in a form become stars.
fn scrub(secret: &[u8], stream: &[u8]) {
    let forms = Forms::of([secret]);
    let mut expected = stream.to_vec();
    for form in forms.iter() {
        for (at, _) in stream.windows(form.len()).enumerate().filter(|(_, seen)| *seen == form) {
            expected[at..at + form.len()].fill(b'*');
        }
    }
    for piece in [1, 3, 50] {
        let mut scrubber = Scrubber::new(forms.clone());
        let mut shown: Vec<_> = stream.chunks(piece).flat_map(|it| scrubber.feed(it)).collect();
        shown.extend(scrubber.release());
        assert_eq!(shown, expected);
    }
    let mut piece = stream.to_vec();
    forms.scrub_piece(&mut piece, true, true);
    assert!(piece.iter().zip(&expected).all(|(shown, most)| shown == most || *shown == b'*'));
}

async fn web_socket(secret: &[u8], frames: &[u8]) {
    let mut shown = Vec::new();
    let cell = tokio::io::join(tokio::io::empty(), &mut shown);
    let server = tokio::io::join(frames, tokio::io::sink());
    let _ = websocket::carry(cell, server, Forms::of([secret])).await;
    let mut rest = &shown[..];
    while let [_, size, after @ ..] = rest {
        let (size, after) = match (size, after) {
            (126, [high, low, after @ ..]) => (u16::from_be_bytes([*high, *low]).into(), after),
            _ => (usize::from(*size), after),
        };
        let payload;
        (payload, rest) = after.split_at(size);
        let is_hidden = secret.trim_ascii().len() < 4 || memmem::find(payload, secret).is_none();
        assert!(is_hidden || secret.contains(&b'*'));
    }
}

fn redaction(secret: &str, text: &str) {
    let mut secrets = redact::Secrets::default();
    secrets.add(secret.as_bytes());
    let mut words: Vec<_> = text.split(' ').collect();
    words.push(text);
    let mut event = json!(words);
    secrets.redact(&mut event);
    let secret = secret.trim_ascii();
    for word in event.as_array().unwrap() {
        let mut kept = word.as_str().unwrap().split("[redacted]");
        assert!(secret.len() < 4 || kept.all(|kept| !kept.contains(secret)));
    }
}
