//! The broker between two streams in memory. The suite tries it with real programs.

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};

use super::exchange::{LARGEST_HEAD, MOST_FIELDS};
use super::request::MOST_SWAPS;
use super::*;

const VALUE: &str = "sesame-0123456789";
const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

struct Bench {
    broker: Arc<Broker>,
    placeholder: String,
}

impl Bench {
    fn new() -> Self {
        let secret =
            BrokeredSecret::new("KEY", VALUE.into(), vec!["api.test".parse().unwrap()]).unwrap();
        let placeholder = secret.placeholder.clone();
        let broker = Broker::new(vec![secret], &[], &[]).unwrap();
        Self { broker: Arc::new(broker), placeholder }
    }

    /// The ends that the cell and the server hold.
    fn connect(&self, on_this_machine: bool) -> (DuplexStream, DuplexStream) {
        let ((cell, inner), (server, outer)) = (duplex(1 << 20), duplex(1 << 20));
        let broker = Arc::clone(&self.broker);
        let target =
            Target { host: "api.test".into(), port: 80, on_this_machine, owner: Box::new(()) };
        tokio::spawn(async move { broker.serve(target, inner, outer).await });
        (cell, server)
    }

    /// What the server and the cell get. `KEY` in the request stands for the placeholder.
    async fn exchange(&self, on_this_machine: bool, head: &str, reply: &str) -> (String, String) {
        let (mut cell, mut server) = self.connect(on_this_machine);
        let request = head.replace("KEY", &self.placeholder) + "\r\nConnection: close\r\n\r\n";
        cell.write_all(request.as_bytes()).await.unwrap();
        let received = read_through(&mut server, "\r\n\r\n").await;
        let _ = server.write_all(reply.as_bytes()).await;
        drop(server);
        (received, read_through(&mut cell, "\0").await)
    }
}

/// Reads until `end`, or the end of the stream.
async fn read_through(stream: &mut (impl AsyncRead + Unpin), end: &str) -> String {
    let mut read = Vec::new();
    while !read.ends_with(end.as_bytes())
        && let Ok(byte) = stream.read_u8().await
    {
        read.push(byte);
    }
    String::from_utf8(read).unwrap()
}

#[tokio::test]
async fn no_value_crosses_a_network_in_the_clear() {
    let bench = Bench::new();
    let with_key = "GET / HTTP/1.1\r\nHost: api.test\r\nX-Key: KEY";
    let (sent, got) = bench.exchange(false, with_key, OK).await;
    assert!(sent.is_empty() && got.contains(" 403 ") && got.contains("KEY is not sent"), "{got}");
    let (_, got) = bench.exchange(false, "GET / HTTP/1.1\r\nHost: api.test", OK).await;
    assert!(got.ends_with("ok"), "{got}");
    let (sent, _) = bench.exchange(true, with_key, OK).await;
    assert!(sent.contains(&format!("X-Key: {VALUE}\r\n")), "{sent}");
}

#[tokio::test]
async fn a_request_for_another_host_goes_nowhere() {
    let bench = Bench::new();
    for (head, status) in [
        ("GET / HTTP/1.1\r\nHost: other.test", " 421 "),
        ("GET / HTTP/1.1\r\nHost: api.test\r\nHost: other.test", " 421 "),
        ("GET http://other.test/ HTTP/1.1\r\nHost: api.test", " 421 "),
        ("CONNECT api.test:80 HTTP/1.1\r\nHost: api.test", " 405 "),
    ] {
        let (sent, got) = bench.exchange(true, &format!("{head}\r\nX-Key: KEY"), OK).await;
        assert!(sent.is_empty() && got.contains(status), "{head}: {got}");
    }
    let (sent, _) = bench.exchange(true, "GET http://api.test/a?b HTTP/1.1", OK).await;
    assert!(sent.starts_with("GET /a?b HTTP/1.1\r\n") && sent.contains("api.test:80"), "{sent}");
}

#[tokio::test]
async fn every_part_of_a_reply_is_scrubbed() {
    let (start, rest) = VALUE.split_at(5);
    let reply = format!(
        "HTTP/1.1 103 Early\r\nLink: {VALUE}\r\n\r\n\
         HTTP/1.1 200 Is {VALUE}\r\nEcho: <{VALUE}>\r\nX-{VALUE}: 1\r\nTrailer: Late\r\n\
         Transfer-Encoding: chunked\r\n\r\n5;{VALUE}\r\n{start}\r\nf\r\n{rest}ses\r\n0\r\nLate: {VALUE}\r\n\r\n"
    );
    let head = "GET / HTTP/1.1\r\nHost: api.test\r\nTE: trailers";
    let (_, got) = Bench::new().exchange(true, head, &reply).await;
    let stars = "*".repeat(VALUE.len());
    assert!(!got.contains(start) && !got.contains(rest), "{got}");
    for part in ["200 OK", &format!("Echo: <{stars}>"), &format!("\n{stars}\r"), "\nses\r"] {
        assert!(got.contains(part), "{part}: {got}");
    }
    assert!(got.to_lowercase().contains(&format!("late: {stars}")), "{got}");
}

#[tokio::test]
async fn a_reply_that_cannot_be_scrubbed_is_refused() {
    let bench = Bench::new();
    let head = "GET / HTTP/1.1\r\nHost: api.test\r\nAccept-Encoding: br\r\nRange: bytes=1-2\r\nUpgrade: h2c";
    for (reply, why) in [
        ("HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\npacked", "compressed"),
        (
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n",
            "compressed",
        ),
        ("HTTP/1.1 101 Switching\r\nUpgrade: h2c\r\n\r\n", "switched to a protocol"),
        ("nonsense\r\n\r\n", "no proper reply"),
        ("", "no proper reply"),
        (&format!("HTTP/1.1 200 OK\r\nA: {}\r\n\r\n", "a".repeat(LARGEST_HEAD)), "no proper reply"),
        (&format!("HTTP/1.1 200 OK{}\r\n\r\n", "\r\nA: b".repeat(257)), "no proper reply"),
    ] {
        let (sent, got) = bench.exchange(true, head, reply).await;
        assert!(sent.contains("Accept-Encoding: identity"), "{sent}");
        assert!(!sent.contains("Range") && !sent.contains("h2c"), "{sent}");
        assert!(got.contains(" 502 ") && got.contains(why), "{why}: {got}");
    }
}

#[tokio::test]
async fn a_reply_that_breaks_off_within_a_value_shows_none_of_it() {
    let reply = format!("HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nbefore {}", &VALUE[..9]);
    let (sent, got) = Bench::new().exchange(true, "GET / HTTP/1.1\r\nHost: api.test", &reply).await;
    assert!(!sent.is_empty() && !got.contains("ses"), "{got}");
}

#[tokio::test]
async fn a_request_has_limits() {
    let bench = Bench::new();
    let with = |fields: String| format!("GET / HTTP/1.1\r\nHost: api.test{fields}");
    for (within, beyond) in [
        ("\r\nA: KEY".repeat(MOST_SWAPS), "\r\nA: KEY".repeat(MOST_SWAPS + 1)),
        ("\r\nA: b".repeat(MOST_FIELDS - 2), "\r\nA: b".repeat(MOST_FIELDS - 1)),
        (
            format!("\r\nA: {}", "b".repeat(LARGEST_HEAD - 99)),
            format!("\r\nA: {}", "b".repeat(LARGEST_HEAD)),
        ),
    ] {
        assert!(bench.exchange(true, &with(within), OK).await.1.ends_with("ok"));
        let (sent, got) = bench.exchange(true, &with(beyond), OK).await;
        assert!(sent.is_empty() && got.contains(" 431 "), "{got}");
    }
}

#[tokio::test]
async fn requests_under_way_are_counted() {
    let (bench, head) = (Bench::new(), "GET / HTTP/1.1\r\nHost: api.test");
    let places = &bench.broker.requests;
    let _others = places.try_acquire_many(MOST_REQUESTS as u32 - 1).unwrap();
    let (mut cell, mut server) = bench.connect(true);
    cell.write_all(format!("{head}\r\n\r\n").as_bytes()).await.unwrap();
    read_through(&mut server, "\r\n\r\n").await;
    assert!(bench.exchange(true, head, OK).await.1.contains(" 503 "));
    server.write_all(OK.as_bytes()).await.unwrap();
    read_through(&mut cell, "\nok").await;
    assert!(bench.exchange(true, head, OK).await.1.ends_with("ok"));
}

#[test]
fn a_grpc_message_is_scrubbed_and_a_compressed_one_refused() {
    let mut scrubber = Scrubber::new(SecretForms::of([VALUE.as_bytes()]));
    let mut messages = grpc::Messages::default();
    let mut scrub = |bytes: &[u8]| messages.scrub(bytes, &mut scrubber).ok();
    assert_eq!(scrub(b"\0\0\0\0\x14sesame").unwrap(), b"\0\0\0\0\x14");
    assert_eq!(scrub(b"-0123456789ses").unwrap(), b"*****************ses");
    assert_eq!(scrub(b"\x01\0\0\0\x01x"), None);
}

#[tokio::test]
async fn an_idle_connection_ends_when_the_server_ends_it() {
    let (mut cell, mut server) = Bench::new().connect(true);
    for _ in 0..2 {
        cell.write_all(b"GET / HTTP/1.1\r\nHost: api.test\r\n\r\n").await.unwrap();
        read_through(&mut server, "\r\n\r\n").await;
        server.write_all(OK.as_bytes()).await.unwrap();
        assert_eq!(read_through(&mut cell, "\nok").await, OK);
    }
    drop(server);
    assert_eq!(read_through(&mut cell, "\0").await, "");
}

#[tokio::test]
async fn a_connection_that_was_never_used_ends_when_the_server_ends_it() {
    let hosts = vec!["api.test".parse().unwrap()];
    let real = Authority::new(&hosts).unwrap();
    let secret = BrokeredSecret::new("KEY", VALUE.into(), hosts).unwrap();
    let broker = Arc::new(Broker::new(vec![secret], &[], &[real.certificate().clone()]).unwrap());
    let client = Verifier::new(&[broker.certificate().clone()]).unwrap().0;
    let (cell, server) = Bench { broker, placeholder: String::new() }.connect(false);
    let (cell, server) = tokio::join!(
        client.connect("api.test".try_into().unwrap(), cell),
        tokio_rustls::TlsAcceptor::from(real.pose_as("api.test", &[]).unwrap()).accept(server),
    );
    drop(server.unwrap());
    let ended = tokio::time::timeout(6 * HANDSHAKE, cell.unwrap().read(&mut [0])).await;
    assert_eq!(ended.expect("the cell's end stays open").unwrap(), 0);
}

#[tokio::test]
async fn a_silent_server_is_given_up() {
    let bench = Bench::new();
    let (cell, _server) = bench.connect(false);
    let client = Verifier::new(&[bench.broker.certificate().clone()]).unwrap().0;
    let mut cell = client.connect("api.test".try_into().unwrap(), cell).await.unwrap();
    cell.write_all(b"GET / HTTP/1.1\r\nHost: api.test\r\n\r\n").await.unwrap();
    let got = read_through(&mut cell, "\0").await;
    assert!(got.contains(" 504 ") && got.contains("did not finish its TLS handshake"), "{got}");
}

#[tokio::test]
async fn the_authority_vouches_for_the_secrets_hosts_alone() {
    let believed = async |pattern: &str, host: &str| {
        let authority = Authority::new([&pattern.parse().unwrap()]).unwrap();
        let (near, far) = duplex(1 << 16);
        let server = tokio_rustls::TlsAcceptor::from(authority.pose_as(host, &[]).unwrap());
        let client = Verifier::new(&[authority.certificate().clone()]).unwrap().0;
        let name = host.to_owned().try_into().unwrap();
        tokio::join!(client.connect(name, near), server.accept(far)).0.is_ok()
    };
    assert!(believed("api.test", "api.test").await);
    assert!(believed("*.api.test", "eu.api.test").await);
    assert!(believed("192.0.2.1", "192.0.2.1").await);
    assert!(believed("localhost:8443", "localhost").await);
    assert!(!believed("api.test", "other.test").await);
    assert!(!believed("api.test", "192.0.2.1").await);
    assert!(!believed("192.0.2.1", "api.test").await);
}
