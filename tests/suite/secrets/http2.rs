//! HTTP/2 through the broker, between real clients and Node's server.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use hotcell_tests::{Identity, Lab, Mcp, Process};
use serde_json::json;

use super::{CURL, Site, VALUE, stars};

/// `session` is a connection, and `ask` gives the status and the body of a request with the secret.
const CLIENT: &str = r#"
const session = require("http2").connect(process.env.API);
const open = (path, more, options) =>
    session.request({":path": path, authorization: process.env.TOKEN, ...more}, options);
const ask = (path, more) => new Promise(done => {
    let text = "";
    open(path, more).on("response", head => text += head[":status"] + " ").on("data", it => text += it)
        .on("end", () => done(text.trim())).on("error", error => done(error.message));
});
"#;

/// A lab whose secret `TOKEN` is for an HTTP/2 server, at `$API` with TLS and `$PLAIN` without.
pub struct Http2Site {
    pub lab: Lab,
    _server: Process,
}

impl Http2Site {
    /// `more` are further keys of the secret, or further tables.
    pub fn with(mut lab: Lab, more: &str) -> Option<Self> {
        lab.needs(&["node", "curl"]).then_some(())?;
        let Identity { ca, certificate, key } = Identity::new(&["api.test"]).unwrap();
        for (name, text) in [("mock.pem", ca), ("server.pem", certificate), ("server.key", key)] {
            lab.write(format!("~/{name}"), text);
        }
        let mut node = lab.command("node");
        node.args(["-e", include_str!("http2_server.js")]).current_dir(&lab.home);
        let mut server = Process::spawn(node.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let ports = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let (port, plain) = ports.split_once(' ').unwrap();
        lab.set_env("HOST_TOKEN", VALUE);
        lab.policy(&format!(
            "[network]\nca_files = ['~/mock.pem']\npin = {{ 'api.test' = '127.0.0.1' }}\n\
             [env.set]\nAPI = 'https://api.test:{port}'\nPLAIN = 'http://api.test:{plain}'\n\
             [secrets.TOKEN]\nfrom_env = 'HOST_TOKEN'\n\
             hosts = ['api.test:{port}', 'api.test:{plain}']\n{more}"
        ));
        Some(Self { lab, _server: server })
    }

    /// The version, method, path and credentials of each request that reached the server.
    pub fn heard(&self) -> Vec<String> {
        self.lab.read("~/heard").lines().map(str::to_owned).collect()
    }

    /// Runs `script` after [`CLIENT`], and closes the session when its promise is kept.
    fn node(&self, script: &str) -> String {
        let program = format!("{CLIENT}(async () => {{ {script} }})().then(() => session.close())");
        self.lab.hotcell(&["run", "--", "node", "-e", &program]).ok()
    }
}

#[test]
fn curl_gets_the_version_that_it_would_get_outside() {
    let Some(site) = Http2Site::with(Lab::new(), "") else { return };
    let hidden = format!("Bearer {}", stars(VALUE));
    for (options, version) in
        [("--http2 $API", "2"), ("--http1.1 $API", "1.1"), ("--http2-prior-knowledge $PLAIN", "2")]
    {
        let line = format!("{CURL} -w '%{{http_version}} %header{{echo}}' {options}/a?b");
        assert_eq!(site.lab.cell(&line).ok(), format!("<{hidden}>\n{version} {hidden}"));
    }
    assert_eq!(
        site.heard(),
        ["2.0", "1.1", "2.0"].map(|it| format!("{it} GET /a?b Bearer {VALUE}"))
    );
}

#[test]
fn a_server_without_http2_is_named_to_a_client_that_has_nothing_else() {
    let site = Site::on(Lab::new());
    assert_eq!(
        site.cell(&format!("{CURL} --http2 -w '%{{http_version}}' $API")).ok(),
        "hello\n1.1"
    );
    let program = format!("{CLIENT}ask('/').then(console.log)");
    let told = site.hotcell(&["run", "--", "node", "-e", &program]).ok();
    assert!(told.starts_with("502 ") && told.contains("speaks only HTTP/2"), "{told}");
}

#[test]
fn streams_run_side_by_side_and_large_bodies_arrive_whole() {
    let Some(site) = Http2Site::with(Lab::new(), "") else { return };
    // The client holds back what is beyond the limit, once it has been told of that.
    let all = "await ask('/'); console.log(session.remoteSettings.maxConcurrentStreams,
        ...new Set(await Promise.all([...Array(120)].map(() => ask('/meet')))))";
    assert_eq!(site.node(all), "100 200 met");
    let line = format!(
        "head -c 6M /dev/urandom >/tmp/sent; {CURL} --http2 -T /tmp/sent $API/mirror | cmp - /tmp/sent"
    );
    site.lab.cell(&line).ok();
}

#[test]
fn grpc_streams_both_ways_and_its_trailers_are_scrubbed() {
    let Some(site) = Http2Site::with(Lab::new(), "") else { return };
    // Each message ends as the value starts, and the next is sent only once it is back.
    let script = r#"
        const {once} = require("events");
        const head = {":method": "POST", "content-type": "application/grpc", te: "trailers"};
        const call = open("/grpc", head, {waitForTrailers: true});
        call.on("wantTrailers", () => call.sendTrailers({late: "sent"}));
        for (const text of ["one ses", "two sesame"]) {
            call.write(Buffer.concat([Buffer.from([0, 0, 0, 0, text.length]), Buffer.from(text)]));
            console.log((await once(call, "data"))[0].subarray(5).toString());
        }
        const [trailers] = await once(call.end(), "trailers");
        console.log(trailers["grpc-status"], trailers["grpc-message"], trailers.late);"#;
    assert_eq!(site.node(script), format!("one ses\ntwo sesame\n0 {} sent", stars(VALUE)));
}

#[test]
fn rules_and_limits_refuse_one_stream_and_leave_the_others() {
    let rules = "rules = ['GET /a/*', 'GET /packed', 'GET /reset']";
    let Some(site) = Http2Site::with(Lab::new(), rules) else { return };
    let printed = site.node(
        r#"const many = Object.fromEntries([...Array(257).keys()].map(it => ["x" + it, "y"]));
        for (const [path, more] of [["/b"], ["/a/../b"], ["/a/b", {":authority": "other.test"}],
            ["/a/b", {host: "other.test"}], ["/a/b", many], ["/packed"], ["/reset"], ["//a/./%62"]])
            console.log(await ask(path, more));"#,
    );
    let expected = [
        ("403 ", "allows only `GET /a/*`"),
        ("400 ", ".. segment"),
        ("421 ", "another host"),
        ("421 ", "another host"),
        ("431 ", "at most 256"),
        ("502 ", "compressed"),
        ("Stream closed", "ENHANCE_YOUR_CALM"),
        ("200 ", &stars(VALUE)),
    ];
    assert_eq!(printed.lines().count(), expected.len(), "{printed}");
    for (line, (start, words)) in printed.lines().zip(expected) {
        assert!(line.starts_with(start) && line.contains(words), "{line}");
    }
    assert_eq!(
        site.heard(),
        ["/packed", "/reset", "/a/b"].map(|it| format!("2.0 GET {it} {VALUE}"))
    );
}

#[test]
fn a_grpc_call_is_refused_in_its_own_terms() {
    let Some(site) = Http2Site::with(Lab::new(), "rules = []") else { return };
    let told = site.node(
        r#"const call = open("/grpc", {":method": "POST", "content-type": "application/grpc"}).end().resume();
        const [head] = await require("events").once(call, "response");
        console.log(head[":status"], head["grpc-status"], head["grpc-message"]);"#,
    );
    assert!(told.starts_with("200 7 hotcell: ") && told.contains("allows no request"), "{told}");
}

#[test]
fn a_server_that_closes_the_connection_is_dialled_again() {
    let Some(site) = Http2Site::with(Lab::new(), "") else { return };
    let printed = site.lab.cell(&format!("{CURL} --http2 $API/goodbye $API/goodbye $API/goodbye"));
    assert_eq!(printed.ok(), "goodbye\ngoodbye\ngoodbye");
}

#[test]
fn revoking_cuts_a_stream() {
    let Some(site) = Http2Site::with(Lab::new(), "rules = []") else { return };
    let (lab, exception) = (&site.lab, "GET /endless with TOKEN");
    let mut mcp = Mcp::start(lab);
    mcp.exec("true");
    lab.hotcell(&["grant", "--http", exception]).ok();
    let job = mcp.background_until(&format!("{CURL} -N --http2 $API/endless || echo cut"), "begun");
    assert_eq!(lab.hotcell(&["revoke", exception, "--json"]).json()["connections_cut"], 1);
    assert!(mcp.job("wait", &job, json!({"pattern": "cut"})).string("stdout").contains("cut"));
}
