//! A relayed connection behaves like a direct one.

use std::io::{self, Read, Write};
use std::sync::mpsc;

use hotcell_tests::{HttpMock, Lab, Mcp, PATIENCE, TcpMock, free_port};
use serde_json::json;

use super::{has_ipv6, on_both, python};

#[test]
fn megabytes_pass_both_ways_at_once_and_unchanged() {
    on_both(|lab| {
        let echo = TcpMock::echo();
        lab.policy(&echo.allowed_as("echo.test"));
        let program = format!(
            "import os, threading
sent = os.urandom(12 << 20)
s = socket.create_connection(('echo.test', {}))
threading.Thread(target=lambda: (s.sendall(sent), s.shutdown(socket.SHUT_WR))).start()
print(s.makefile('rb').read() == sent)",
            echo.port
        );
        assert_eq!(lab.cell(&python(&program)).ok(), "True");
    });
}

#[test]
fn a_server_that_has_said_all_still_hears_what_a_cell_sends_as_it_ends() {
    on_both(|lab| {
        let (heard, hearing) = mpsc::channel();
        let server = TcpMock::start(move |mut stream| {
            stream.write_all(b"first")?;
            stream.shutdown(std::net::Shutdown::Write)?;
            let _ = heard.send(io::copy(&mut stream, &mut io::sink()).ok());
            Ok(())
        });
        lab.policy(&server.allowed_as("half.test"));
        let line = format!(
            "exec 3<>/dev/tcp/half.test/{} && cat <&3 && head -c 3000000 /dev/zero >&3",
            server.port
        );
        assert_eq!(lab.cell(&line).ok(), "first");
        assert_eq!(hearing.recv_timeout(PATIENCE), Ok(Some(3_000_000)));
    });
}

#[test]
fn a_server_that_is_down_or_breaks_off_is_an_error_and_not_an_end() {
    let (lab, down) = (Lab::new(), free_port());
    let broken = TcpMock::start(|mut stream| {
        stream.read_exact(&mut [0])?;
        stream.write_all(b"part")?;
        Ok(rustix::net::sockopt::set_socket_linger(&stream, Some(Default::default()))?)
    });
    lab.policy(&format!(
        "network.allow = ['a.test:{down}', 'a.test:{}']\nnetwork.pin.'a.test' = '127.0.0.1'\n",
        broken.port
    ));
    let read = |port| lab.cell(&format!("exec 3<>/dev/tcp/a.test/{port}; printf x >&3; cat <&3"));
    let refused = lab.cell(&format!("cat </dev/tcp/a.test/{down}"));
    refused.denied("reset").says(&format!("a.test:{down} failed: Connection refused"));
    assert_eq!(read(broken.port).denied("reset").stdout, "part");
}

#[test]
fn a_stalled_connection_holds_up_no_other_and_is_not_buffered() {
    let lab = Lab::new();
    let (held, holding) = mpsc::channel();
    let deaf = TcpMock::start(move |stream| held.send(stream).map_err(io::Error::other));
    let web = HttpMock::start("prompt");
    lab.policy(&format!("network.allow = ['localhost:{}', 'localhost:{}']\n", deaf.port, web.port));
    let mut mcp = Mcp::start(&lab);
    let program = format!(
        "import time
s, sent = socket.create_connection(('localhost', {}), 1), 0
try:
    while sent < 256 << 20: sent += s.send(bytes(1 << 20))
except TimeoutError: print('stalled', flush=True)
time.sleep(600)",
        deaf.port
    );
    let job = mcp.background(&python(&program));
    let mut server = holding.recv_timeout(PATIENCE).unwrap();
    server.set_write_timeout(Some(std::time::Duration::from_secs(1))).unwrap();
    assert!(io::copy(&mut io::repeat(0).take(256 << 20), &mut server).is_err());
    assert_eq!(mcp.job("wait", &job, json!({"pattern": "stalled"}))["matched"], true);
    assert_eq!(mcp.exec(&format!("curl -sS {}", web.url("localhost"))).stdout(), "prompt");
}

#[test]
fn a_connection_that_is_stalled_both_ways_ends_with_its_program() {
    let (lab, (ended, ending)) = (Lab::new(), mpsc::channel());
    let echo = TcpMock::start(move |stream| {
        ended.send(io::copy(&mut &stream, &mut &stream).is_err()).map_err(io::Error::other)
    });
    lab.policy(&echo.allowed_as("echo.test"));
    let program = format!(
        "s = socket.create_connection(('echo.test', {}), 1)
try:
    for _ in range(256): s.sendall(bytes(1 << 20))
except TimeoutError: print('stalled')",
        echo.port
    );
    let mut mcp = Mcp::start(&lab);
    assert_eq!(mcp.exec(&python(&program)).stdout(), "stalled");
    assert_eq!(ending.recv_timeout(PATIENCE), Ok(true));
}

#[test]
fn localhost_is_reached_by_either_address_and_is_no_server_of_the_cell() {
    on_both(|lab| {
        let web = HttpMock::start("host\n");
        let port = web.port;
        lab.policy(&format!("network.allow = ['localhost:{port}']\n"));
        let mut mcp = Mcp::start(&lab);
        let second = if has_ipv6(&mut mcp) { "[::1]" } else { "localhost" };
        let both = mcp.exec(&format!("curl -sS 127.0.0.1:{port} {second}:{port}"));
        assert_eq!(both.stdout(), "host\nhost");
        let job = mcp.background("sleep 600");
        let waited = mcp.job("wait", &job, json!({"port": port, "wait_ms": 200}));
        assert_eq!(waited["matched"], false, "{waited:#?}");
    });
}

#[test]
fn the_resolver_answers_over_udp_and_tcp_and_outlasts_nonsense() {
    on_both(|lab| {
        lab.policy("network.allow = ['*.wild.test']\nnetwork.deny = ['no.wild.test']\n");
        let program = r#"
def ask(kind, name):
    labels = b''.join(bytes([len(l)]) + l.encode() for l in name.split('.'))
    query = b'\0\7\1\0\0\1' + bytes(6) + labels + b'\0\0\1\0\1'
    s = socket.socket(type=kind); s.connect(('127.0.0.1', 53))
    if kind == socket.SOCK_DGRAM:
        for junk in [b'', b'x', bytes(12), query[:-3], query[:12] + b'\xc0\x0c\0\1\0\1', b'\xff' * 9000]: s.send(junk)
        s.send(query); reply = s.recv(512)
    else:
        s.send(bytes([0, len(query)]) + query); reply = s.recv(512)[2:]
    return socket.inet_ntoa(reply[-4:]) if reply[7] else 'code %d' % (reply[3] & 15)
for kind in socket.SOCK_DGRAM, socket.SOCK_STREAM:
    print(*(ask(kind, n) for n in ['a.wild.test', 'b.c.wild.test', 'A.Wild.TEST', 'wild.test', 'no.wild.test', 'a b.wild.test']))
socket.gethostbyname(socket.gethostname())"#;
        let answers = "127.128.0.1 127.128.0.2 127.128.0.1 code 3 code 3 code 3";
        assert_eq!(lab.cell(&python(program)).ok(), format!("{answers}\n{answers}"));
    });
}

#[test]
fn a_server_can_have_the_port_of_a_name_that_an_earlier_call_used() {
    on_both(|lab| {
        let web = HttpMock::start("far");
        lab.policy(&web.allowed_as("api.test"));
        let fetch = format!("curl -sS {}", web.url("api.test"));
        let bind = python(&format!("socket.create_server(('0.0.0.0', {}))", web.port));
        let mut mcp = Mcp::start(&lab);
        assert_eq!(mcp.exec(&fetch).stdout(), "far");
        mcp.exec(&bind).stdout();
        mcp.exec(&format!("{fetch} && {bind}")).notes("must bind a single address");

        let own = mcp.background(&format!("python3 -m http.server -b 127.0.0.1 {}", web.port));
        assert_eq!(mcp.job("wait", &own, json!({"port": web.port}))["matched"], true);
        assert_eq!(mcp.exec(&fetch).stdout(), "far");
    });
}

#[test]
fn a_port_that_is_both_published_and_allowed_makes_no_loop() {
    let (lab, port) = (Lab::new(), free_port());
    lab.policy(&format!("network.publish = [{port}]\nnetwork.allow = ['localhost:{port}']\n"));
    lab.cell(&format!("cat </dev/tcp/127.0.0.1/{port}")).denied("lead back to itself");
}
