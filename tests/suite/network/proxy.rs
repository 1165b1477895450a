//! The host's own proxy. Every destination here ends at a mock on loopback, by way of another.

use std::io::{Read, Write};

use hotcell_tests::{HttpMock, Lab, ProxyMock, TcpMock, free_port};

use super::{on_both, on_both_with};

#[test]
fn traffic_goes_through_the_hosts_proxy_whose_credentials_stay_outside() {
    on_both(|mut lab| {
        let web = HttpMock::start("hello\n");
        let proxy = ProxyMock::to(web.port);
        lab.set_env("HTTPS_PROXY", format!("http://me:hunter%32@127.0.0.1:{}", proxy.0.port));
        lab.policy("network.allow = ['far.test']\n");
        let fetched = lab.cell(
            "curl -sS far.test http://far.test:443; curl -s other.test; env; cat /proc/*/environ; true",
        );
        assert!(fetched.ok().starts_with("hello\nhello\n"), "{fetched:#?}");
        assert!(!fetched.stdout.contains("hunter"), "{fetched:#?}");
        assert_eq!(proxy.targets(), ["far.test:80", "far.test:443"]);
        let request = &proxy.0.requests()[0];
        assert_eq!(request.header("proxy-authorization"), Some("Basic bWU6aHVudGVyMg=="));
        assert_eq!(web.requests()[0].header("proxy-authorization"), None);
    });
}

#[test]
fn nothing_goes_around_a_proxy_that_fails_unless_no_proxy_says_so() {
    let (mut lab, web) = (Lab::new(), HttpMock::start("hello"));
    lab.policy(&web.allowed_as("api.test"));
    let saying = |words: &'static [u8]| HttpMock::serving(|_, mut stream| stream.write_all(words));
    let (strict, babbling) = (saying(b"HTTP/1.1 403 No\r\n\r\n"), saying(b"SSH-2.0\r\n"));
    let silent = TcpMock::start(|mut stream| stream.read_to_end(&mut Vec::new()).map(drop));
    let fetch = format!("curl -sS {}", web.url("api.test"));
    for (proxy, why) in [
        (format!("127.0.0.1:{}", free_port()), "HTTPS_PROXY cannot be reached"),
        (strict.url("127.0.0.1"), "status 403"),
        (babbling.url("127.0.0.1"), "no usable answer"),
        (format!("127.0.0.1:{}", silent.port), "no answer came in 10 s"),
        ("not a url".into(), "not a proxy's URL"),
    ] {
        lab.set_env("HTTPS_PROXY", proxy);
        lab.cell(&fetch).denied(why);
    }
    assert_eq!(web.connections(), 0);
    lab.set_env("NO_PROXY", "other.test,.test");
    assert_eq!(lab.cell(&fetch).ok(), "hello");
}

#[test]
fn a_server_may_speak_in_the_same_breath_as_the_proxy() {
    let mut lab = Lab::new();
    let proxy =
        HttpMock::serving(|_, mut stream| stream.write_all(b"HTTP/1.0 200 OK\r\n\r\nbanner"));
    let local = HttpMock::start("direct");
    lab.set_env("all_proxy", proxy.url("127.0.0.1"));
    lab.policy(&format!("network.allow = ['far.test:22', 'localhost:{}']\n", local.port));
    let line = format!("cat </dev/tcp/far.test/22; curl -sS {}", local.url("localhost"));
    assert_eq!(lab.cell(&line).ok(), "bannerdirect");
}

#[test]
fn an_allowed_address_is_reached_natively_and_explained_in_a_container() {
    on_both_with(
        || Some(Lab::new()),
        |mut lab, contained| {
            let web = HttpMock::start("hello\n");
            let proxy = ProxyMock::to(web.port);
            lab.set_env("HTTPS_PROXY", proxy.0.url("127.0.0.1"));
            lab.policy("network.allow = ['192.0.2.7:81', '[2001:db8::7]:81']\n");
            let fetched = lab.cell("curl -sS 192.0.2.7:81 [2001:db8::7]:81");
            if contained {
                fetched
                    .denied("192.0.2.7:81 is allowed, but this cell can reach it only by a name");
            } else {
                assert_eq!(fetched.ok(), "hello\nhello");
                assert_eq!(proxy.targets(), ["192.0.2.7:81", "[2001:db8::7]:81"]);
            }
            lab.cell("curl -sS 192.0.2.8:81").denied("192.0.2.8:81 was refused");
        },
    );
}
