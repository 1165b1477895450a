//! What goes to a secret's host, and what comes back.

use hotcell_tests::{HttpMock, Lab, Lasting, Mcp, ProxyMock};

use super::{CURL, Site, VALUE, api, stars};

#[test]
fn the_value_goes_into_headers_and_nowhere_else() {
    let site = Site::on(Lab::new());
    let printed = site.cell(&format!("{CURL} -d $TOKEN $API/?$TOKEN; echo $TOKEN")).ok();
    let placeholder = printed.strip_prefix("hello\n").unwrap();
    assert!(placeholder.starts_with("hotcell-placeholder-"), "{placeholder}");
    let heard = site.last();
    assert_eq!(heard.header("authorization"), format!("Bearer {VALUE}"));
    assert_eq!((heard.path, &heard.body[..]), (format!("/?{placeholder}"), placeholder.as_bytes()));
}

#[test]
fn tls_to_another_host_is_left_alone() {
    let site = Site::on(Lab::new());
    site.write("only.pem", &site.mock.ca);
    assert_eq!(site.cell(&format!("{CURL} --cacert only.pem $OTHER")).ok(), "hello");
    assert!(site.last().header("authorization").starts_with("Bearer hotcell-placeholder-"));
    site.cell(&format!("{CURL} --cacert only.pem $API")).denied("certificate");
}

#[test]
fn each_secret_goes_to_its_own_hosts() {
    let site = Site::on(Lab::new());
    site.write("~/second", "second-value\n");
    let hosts = format!("hosts = ['other.test:{}']", site.mock.port);
    site.policy(&format!(
        "{}[secrets.SECOND]\nfrom_file = '~/second'\n{hosts}",
        site.usual_policy()
    ));
    site.cell(r#"curl -sS -H "Both: $TOKEN $SECOND" $API $OTHER"#).ok();
    let [api, other] = &site.mock.heard()[..] else { panic!("{:?}", site.mock.heard()) };
    assert!(api.header("both").starts_with(&format!("{VALUE} hotcell-placeholder-")), "{api:?}");
    assert!(other.header("both").ends_with(" second-value") && !other.head.contains(VALUE));
}

#[test]
fn a_reload_takes_a_secret_from_a_host_that_stays_allowed() {
    let site = Site::on(Lab::new());
    let usual = site.usual_policy();
    let moved = usual
        .replace("hosts = ['api", "hosts = ['other")
        .replace("allow = ['other", "allow = ['api");
    let (lab, mock) = (Lasting::up(site.lab), site.mock);
    let fetch = format!("{CURL} $API $OTHER");
    lab.exec(&fetch).ok();
    lab.policy(&moved);
    lab.hotcell(&["reload"]).ok();
    lab.exec(&fetch).ok();
    let got_it: Vec<_> = mock.heard().iter().map(|heard| heard.head.contains(VALUE)).collect();
    assert_eq!(got_it, [true, false, false, true]);
}

#[test]
fn a_redirect_takes_no_value_along() {
    let site = Site::on(Lab::new());
    assert_eq!(site.cell(&format!("{CURL} --location-trusted $API/away")).ok(), "hello");
    let [first, second] = &site.mock.heard()[..] else { panic!("{:?}", site.mock.heard()) };
    assert!(first.head.contains(VALUE));
    assert_eq!(second.path, format!("/{}", stars(VALUE)));
    assert!(second.header("authorization").starts_with("Bearer hotcell-placeholder-"));
}

#[test]
fn a_request_that_names_another_host_is_refused() {
    let site = Site::on(Lab::new());
    let mut mcp = Mcp::start(&site);
    for trick in ["-H 'Host: other.test'", "--request-target $OTHER/"] {
        let answer = mcp.exec(&format!("{CURL} -w '%{{http_code}}' {trick} $API"));
        assert!(answer.notes("names another host").stdout().ends_with("421"), "{answer:?}");
    }
    let answer = mcp.exec(&format!("{CURL} -k --connect-to ::api.test: $OTHER"));
    assert_ne!(answer.notes("asked for another host")["exit_code"], 0);
    assert!(site.mock.heard().is_empty());
    assert_eq!(mcp.exec(&format!("{CURL} $API")).stdout().trim(), "hello");
}

#[test]
fn a_server_that_cannot_be_verified_gets_nothing() {
    let untrusted = Site::on(Lab::new());
    untrusted.policy(&untrusted.usual_policy().replace("ca_files = ['~/mock.pem']", ""));
    let misnamed = Site { mock: api(&["other.test"]), ..Site::on(Lab::new()) };
    misnamed.write("~/mock.pem", &misnamed.mock.ca);
    misnamed.policy(&misnamed.usual_policy());
    for site in [untrusted, misnamed] {
        let outcome = site.cell(&format!("{CURL} -k -w '%{{http_code}}' $API"));
        assert!(
            outcome
                .says("certificate is not trusted")
                .says("network.ca_files")
                .ok()
                .ends_with("502")
        );
        assert!(site.mock.heard().is_empty());
    }
}

#[test]
fn plain_http_gets_the_value_only_on_this_machine() {
    let (mut lab, web) = (Lab::new(), HttpMock::start("hello"));
    lab.set_env("TOKEN", VALUE);
    let hosts = format!("hosts = ['localhost:{}', 'far.test']", web.port);
    lab.policy(&format!("[secrets.TOKEN]\nfrom_env = 'TOKEN'\n{hosts}"));
    // The proxy is on loopback too, but what lies behind one is not.
    let proxy = ProxyMock::to(web.port);
    lab.set_env("HTTPS_PROXY", proxy.0.url("127.0.0.1"));
    lab.cell(&format!("{CURL} -f http://far.test")).denied("403").says("in the clear");
    assert!(web.requests().is_empty());
    assert_eq!(lab.cell("curl -sS http://far.test").ok(), "hello");
    assert_eq!(lab.cell(&format!("{CURL} {}", web.url("127.0.0.1"))).ok(), "hello");
    assert_eq!(web.requests()[1].header("authorization"), Some(&*format!("Bearer {VALUE}")));
}

#[test]
fn https_gets_the_value_through_the_hosts_proxy() {
    let mut site = Site::on(Lab::new());
    let proxy = ProxyMock::to(site.mock.port);
    site.lab.set_env("HTTPS_PROXY", proxy.0.url("127.0.0.1"));
    assert_eq!(site.cell(&format!("{CURL} $API")).ok(), "hello");
    assert_eq!(proxy.targets().len(), 1);
    assert_eq!(site.last().header("authorization"), format!("Bearer {VALUE}"));
}

#[test]
fn an_echo_is_scrubbed() {
    let site = Site::on(Lab::new());
    let hidden = format!("Bearer {}", stars(VALUE));
    let printed = site.cell(&format!("{CURL} -i --compressed -r 9-12 $API/echo")).ok();
    assert!(printed.contains(&format!("Echo: {hidden}\r\n")), "{printed}");
    assert!(printed.ends_with(&format!("<{hidden}>")), "{printed}");
    assert_eq!(
        (site.last().header("accept-encoding"), site.last().header("range")),
        ("identity", "")
    );

    let printed = site.cell("curl -sS -u me:$TOKEN $API/echo").ok();
    let sent = site.last().header("authorization").replace("Basic ", "");
    assert_eq!(printed, format!("<Basic {}>", stars(&sent)));
    assert_eq!(site.cell(&format!("{CURL} $API/until-closed")).ok(), format!("{hidden} s"));
}

#[test]
fn a_stream_stays_a_stream() {
    let site = Site::on(Lab::new());
    let line =
        format!("{CURL} -N $API/events | {{ read first; echo $first; {CURL} $API/go-on; cat; }}");
    assert_eq!(site.cell(&line).ok(), format!("data: first\n\ndata: {}\n", stars(VALUE)));
}

#[test]
fn large_uploads_share_a_connection() {
    let site = Site::on(Lab::new());
    let data: Vec<u8> = (0..3_000_000_u32).map(|count| (count % 251) as u8).collect();
    site.write("data", &data);
    let line =
        format!("{CURL} -H 'Expect: 100-continue' -T data $API/sized -T - $API/chunked <data");
    assert_eq!(site.cell(&line).ok(), "hello\nhello");
    let [sized, chunked] = &site.mock.heard()[..] else { panic!("not two requests") };
    assert!(sized.body == data && chunked.body == data);
    assert_eq!(chunked.header("transfer-encoding"), "chunked");
    assert_eq!(chunked.header("authorization"), format!("Bearer {VALUE}"));
    assert_eq!(sized.connection, chunked.connection);
}

#[test]
fn a_websocket_is_carried_and_scrubbed() {
    let site = Site::on(Lab::new());
    if !site.needs(&["node"]) {
        return;
    }
    let script = r#"
        const headers = {connection: "Upgrade", upgrade: "websocket", authorization: process.env.TOKEN,
            "sec-websocket-extensions": "permessage-deflate"};
        require("https").get(process.env.API + "/socket", {headers}).on("upgrade", (reply, socket) => {
            socket.write(Buffer.from([0x81, 0x80, 0, 0, 0, 0]));
            socket.on("data", frame => {
                console.log(reply.headers.connection, frame.subarray(2).toString());
                socket.destroy();
            });
        });"#;
    let printed = site.hotcell(&["run", "--", "node", "-e", script]).ok();
    assert_eq!(printed, format!("Upgrade {} s", stars(VALUE)));
    assert_eq!(site.last().header("authorization"), VALUE);
    assert_eq!(site.last().header("sec-websocket-extensions"), "");
}

#[test]
fn a_broken_server_is_named_and_other_requests_carry_on() {
    let site = Site::on(Lab::new());
    let outcome = site.cell(&format!("{CURL} $API/nonsense $API/packed $API/fine"));
    let printed = outcome.says("no proper reply").says("compressed its reply").ok();
    assert!(
        printed.starts_with("hotcell: the server") && printed.ends_with("\nhello"),
        "{printed}"
    );
    assert!(!printed.contains(VALUE));
}
