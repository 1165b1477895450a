//! What comes from work or from a server: DNS queries, a proxy's answer, HTTP headers and paths,
//! WebSocket frames, gRPC messages, git's pushes and objects to sign, and output
//! that is searched, cut, scrubbed or redacted.
//! The first byte of an input chooses the parser.
#![no_main]

use std::io::Write;
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use hotcell_cell::parsers::{
    Measure, OutputSource, Spools, plain_text, whole_prefix, whole_suffix,
};
use hotcell_hands::parsers::answer_dns_query;
use hotcell_lender::parsers::{PushCommands, kind_of_signed};
use hotcell_net::broker::{BrokeredSecret, Scrubber, SecretForms, Target};
use hotcell_net::parsers::{
    GrpcMessages, Proxy, ask_plainly, carry_web_socket, check_readable, keep_to_http, scrub_head,
    swap,
};
use hotcell_policy::{Exception, HttpRule, normal_path};
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use memchr::memmem;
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
        b'P' => path(&String::from_utf8_lossy(secret), &String::from_utf8_lossy(rest)),
        b'u' => push_commands(bytes),
        b'c' => signed(bytes),
        // The oracles are slow, and a longer secret shows nothing new.
        _ if secret.len() > 64 => {}
        b's' => scrub(secret, rest),
        b'g' => grpc(secret, rest),
        b'w' => RUNTIME.block_on(web_socket(secret, rest)),
        b'r' => redaction(&String::from_utf8_lossy(secret), &String::from_utf8_lossy(rest)),
        _ => {}
    }
});

/// What the remote is sent must read as the same commands again.
fn push_commands(bytes: &[u8]) {
    let lines: Vec<_> = bytes.split(|&byte| byte == 0xff).map(Vec::from).collect();
    let Ok(sent) = PushCommands::parse(&lines).map(|commands| commands.to_bytes()) else { return };
    let (mut rest, mut lines) = (&sent[..], Vec::new());
    while rest != b"0000" {
        let length = usize::from_str_radix(str::from_utf8(&rest[..4]).unwrap(), 16).unwrap();
        lines.push(rest[4..length].to_vec());
        rest = &rest[length..];
    }
    assert_eq!(PushCommands::parse(&lines).unwrap().to_bytes(), sent);
}

fn signed(payload: &[u8]) {
    let starts_as_object = payload.starts_with(b"tree ") || payload.starts_with(b"object ");
    assert!(kind_of_signed(payload).is_err() || starts_as_object);
}

async fn query(query: &[u8]) {
    let half_of_all =
        async |name: String| name.len().is_multiple_of(2).then_some(Ipv4Addr::LOCALHOST);
    if let Some(reply) = answer_dns_query(query, half_of_all).await {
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
    for (host, port) in hotcell_net::mentions(text) {
        assert!(port > 0 && host.bytes().all(|byte| byte.is_ascii_graphic()));
    }
    let _ = Proxy::choose(|_| Some(text.to_owned()), "server.test", 443);
    let (host, owner) = ("server.test".to_owned(), Box::new(()));
    let target = Target { host, port: 443, on_this_machine: false, owner };
    if target.is_authority(text.as_bytes()) {
        assert!(text.to_ascii_lowercase().starts_with("server.test"));
    }
}

fn output(bytes: &[u8]) {
    let shown = plain_text(whole_suffix(whole_prefix(bytes)), true);
    assert!(!shown.contains(|c: char| c.is_control() && !"\n\t\r".contains(c)));
    assert!(!hotcell_text::escaped(&String::from_utf8_lossy(bytes)).contains(char::is_control));
}

/// The first byte is the room. Each page fits in it, and reading on reaches the end.
fn excerpts(bytes: &[u8]) {
    let Some((&room, bytes)) = bytes.split_first() else { return };
    let (room, mut spools) = (64 + usize::from(room), Spools::default());
    let id = spools.open();
    spools.append(id, bytes);
    let source = OutputSource {
        view: spools.view(id),
        from_terminal: false,
        open: false,
        measure: Measure::Escaped,
    };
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
    ask_plainly(&mut headers);
    let _ = (keep_to_http(&mut headers), check_readable(&headers));
    let mut secret = BrokeredSecret::new("A", SECRET.into(), Vec::new()).unwrap();
    secret.placeholder = "<holder>".into();
    let Ok(swapped) = swap(&mut headers, &[&secret]) else { return };
    assert!(headers.values().all(|it| memmem::find(it.as_bytes(), b"<holder>").is_none()));

    let (mut echo, ()) = hyper::Response::new(()).into_parts();
    echo.headers = headers;
    scrub_head(&mut echo, &SecretForms::of([SECRET]).and(swapped.encoded));
    for (name, value) in &echo.headers {
        let login = value.as_bytes().strip_prefix(b"Basic ").map(|it| BASE64_STANDARD.decode(it));
        let login = login.and_then(Result::ok).unwrap_or_default();
        assert!(!name.as_str().contains("secret-value"));
        assert!([value.as_bytes(), &login].iter().all(|it| memmem::find(it, SECRET).is_none()));
    }
}

/// A rule reads back as it is shown. A normal path is sent unchanged and climbs nowhere, and the
/// rule that is offered for it allows it, within any rule that does.
fn path(rule: &str, path: &str) {
    if let Ok(exception) = rule.parse::<Exception>() {
        assert_eq!(exception.to_string().parse::<Exception>().unwrap(), exception);
    }
    let Ok(normal) = normal_path(path) else { return };
    assert_eq!(normal_path(&normal).unwrap(), normal);
    assert!(normal.split('/').all(|segment| !matches!(segment, "." | "..")));
    let Some(exact) = HttpRule::exactly("GET", &normal) else { return };
    assert_eq!(normal.parse::<hyper::Uri>().unwrap().path(), normal);
    assert!(exact.allows("GET", &normal) && !exact.to_string().contains('*'));
    assert_eq!(exact.to_string().parse::<HttpRule>().unwrap(), exact);
    if let Ok(rule) = rule.parse::<HttpRule>() {
        assert_eq!(rule.allows("GET", &normal), exact.is_within(&[rule]));
    }
}

/// However a reply is cut, the same bytes are shown, and never a whole value.
fn grpc(secret: &[u8], reply: &[u8]) {
    let shown = [1, 7, 1 << 20].map(|piece| {
        let mut scrubber = Scrubber::new(SecretForms::of([secret]));
        let mut messages = GrpcMessages::default();
        let pieces = reply.chunks(piece).map(|it| messages.scrub(it, &mut scrubber).ok());
        pieces.collect::<Option<Vec<_>>>().map(|all| [all.concat(), scrubber.release()].concat())
    });
    assert!(shown.iter().all(|it| *it == shown[0]));
    let Some(shown) = &shown[0] else { return };
    assert_eq!(shown.len(), reply.len());
    assert!(secret.is_empty() || secret.contains(&b'*') || memmem::find(shown, secret).is_none());
}

/// However a stream is cut, just the bytes that lie in a form become stars.
fn scrub(secret: &[u8], stream: &[u8]) {
    let forms = SecretForms::of([secret]);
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
    let _ = carry_web_socket(cell, server, SecretForms::of([secret])).await;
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
    let mut secrets = hotcell_record::parsers::Secrets::default();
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
