//! The relay.

use std::io::{BufRead, BufReader, Write};

use hotcell_tests::{HttpMock, Lab, ProxyMock, TcpMock};

#[test]
fn a_proxys_answer_may_have_16_kib() {
    for (padding, is_taken) in [(15 << 10, true), (18 << 10, false)] {
        let proxy = TcpMock::start(move |mut stream| {
            let mut request = BufReader::new(&stream).lines();
            while request.next().transpose()?.is_some_and(|line| !line.is_empty()) {}
            write!(stream, "HTTP/1.1 200 OK\r\nA: {}\r\n\r\nthrough\n", "a".repeat(padding))
        });
        let mut lab = Lab::new();
        lab.set_env("HTTPS_PROXY", format!("http://127.0.0.1:{}", proxy.port));
        lab.policy("network.allow = ['far.test']");
        let ran = lab.cell("head -n 1 </dev/tcp/far.test/443");
        assert_eq!(ran.stdout == "through\n", is_taken, "{ran:#?}");
        assert_eq!(ran.stderr.contains("longer than 16 KiB"), !is_taken, "{ran:#?}");
    }
}

#[test]
fn one_run_learns_256_destinations() {
    let (mut lab, web) = (Lab::new(), HttpMock::start(""));
    let proxy = ProxyMock::to(web.port);
    lab.set_env("HTTPS_PROXY", format!("http://127.0.0.1:{}", proxy.0.port));
    let learnt = lab.hotcell(&["run", "--learn", "--", "curl", "-sS", "n[1-257].test"]);
    learnt.says("\"n256.test\"]").says("One run learns 256 destinations").ok();
    assert_eq!(web.connections(), 257);
}
