//! Rules by method and path, for a secret and for a host.

use hotcell_tests::{HttpMock, Lab, Mcp};
use serde_json::json;

use super::{CURL, Site, VALUE};

const RULES: &str = "rules = ['GET /repos/me/*', 'POST /repos/me/app/pulls']\n";
const FOR_OTHER: &str = "[network.rules]\n'other.test' = ['GET /pub/*', 'GET /socket']\n";
/// Prints the status alone, and sends the path as it is written.
const STATUS: &str = r"--path-as-is -g -o /dev/null -w '%{http_code}\n'";

impl Site {
    /// The methods and paths that reached the server.
    fn lines(&self) -> Vec<String> {
        let heard = self.mock.heard().into_iter();
        heard.map(|it| it.head.split(" HTTP/").next().unwrap().to_owned()).collect()
    }

    fn pending(&self) -> Vec<serde_json::Value> {
        self.hotcell(&["requests", "--json"]).json()["requests"].as_array().unwrap().clone()
    }
}

#[test]
fn a_secret_goes_only_into_the_requests_that_its_rules_allow() {
    let site = Site::with(Lab::new(), RULES);
    let allowed = format!("{CURL} $API/repos/me/app?page=2 && {CURL} -d x $API/repos/me/app/pulls");
    assert_eq!(site.cell(&allowed).ok(), "hello\nhello");
    assert_eq!(site.last().header("authorization"), format!("Bearer {VALUE}"));

    let mut mcp = Mcp::start(&site);
    let refused = mcp.exec(&format!("{CURL} -X DELETE -w '%{{http_code}}' $API/repos/me/app"));
    let rules = "allows only `GET /repos/me/*`, `POST /repos/me/app/pulls`";
    let body = refused.notes(rules).notes("`DELETE /repos/me/app` to api.test").stdout();
    assert!(
        body.contains(rules) && body.contains("`secrets.TOKEN.rules` (") && body.ends_with("403")
    );
    // The secret is the only reason why the host can be reached.
    let bare = mcp.exec(&format!("curl -s {STATUS} $API/user"));
    assert_eq!(bare.stdout(), "403");
    mcp.finish();
    assert_eq!(site.lines(), ["GET /repos/me/app?page=2", "POST /repos/me/app/pulls"]);
    let record = site.host("grep -rh '\"refusal\"' ~/.local/state/hotcell").ok();
    assert!(record.contains(rules) && record.contains("DELETE /repos/me/app"), "{record}");
}

#[test]
fn an_allowed_host_takes_other_requests_without_the_secret() {
    let site = Site::on(Lab::new());
    site.policy(&(site.usual_policy().replace("allow = ['other", "allow = ['api") + RULES));
    let both = format!("curl -s {STATUS} $API/user; {CURL} {STATUS} $API/user");
    assert_eq!(site.cell(&both).ok(), "200\n403");
    assert_eq!(site.lines(), ["GET /user"]);
}

#[test]
fn the_path_that_was_judged_is_sent_and_an_unclear_request_is_refused() {
    let site = Site::with(Lab::new(), RULES);
    let mut mcp = Mcp::start(&site);
    for (request, why) in [
        ("$API/repos/me/../you", ".. segment"),
        ("$API/repos/me/%2e%2E/you", ".. segment"),
        ("$API'/repos/me/..;/you'", ".. segment"),
        ("$API/repos/me/a%2f..%2f..%2fyou", ".. segment"),
        ("$API/repos/me/a%2fb", "encoded slash"),
        ("$API/repos%2fme/app", "encoded slash"),
        (r"$API'/repos/me/a\b'", "backslash"),
        ("$API/repos/me/%252e%252e/you", "encoded twice"),
        ("$API/repos/me/a%00", "control character"),
        ("-H 'X-HTTP-Method-Override: DELETE' $API/repos/me/app", "another method"),
        ("-H 'X_Original_URL: /you' $API/repos/me/app", "another method or path"),
        ("$API/repos/me/app?%5fmethod=DELETE", "query key `_method`"),
        ("--request-target $API/you $API/repos/me/app", "`GET /you`"),
        ("-X OPTIONS --request-target '*' $API", "does not start with /"),
    ] {
        let refused = mcp.exec(&format!("{CURL} --path-as-is -g {request}"));
        let body = refused.notes(why).stdout();
        assert!(body.contains(why) && body.contains("`GET /repos/me/*`"), "{request}: {body}");
    }
    mcp.exec(&format!("{CURL} --path-as-is $API//repos/./%6de//a%7e?method=%2e.")).stdout();
    assert_eq!(site.lines(), ["GET /repos/me/a~?method=%2e."]);
}

#[test]
fn no_other_entry_grant_or_protocol_leads_around_a_hosts_rules() {
    let site = Site::on(Lab::new());
    let port = site.mock.port;
    let wide = format!("allow = ['*.test:{port}', 'localhost:{port}', ");
    site.policy(&(site.usual_policy().replace("allow = [", &wide) + FOR_OTHER));
    let mut mcp = Mcp::start(&site);
    mcp.exec("true");
    site.hotcell(&["grant", "--network", &format!("other.test:{port}")]).ok();
    let upgrade = "-H 'Connection: Upgrade' -H 'Upgrade: websocket'";
    for request in [
        "-d x $OTHER/pub/a",
        "${OTHER/https/http}/private",
        &format!("https://localhost:{port}/private"),
        &format!("{upgrade} $OTHER/socket"),
    ] {
        let refused = mcp.exec(&format!("curl -s {STATUS} {request}"));
        assert_eq!(refused.notes("`network.rules.\"other.test\"`").stdout(), "403", "{request}");
    }
    let raw = format!("exec 3<>/dev/tcp/other.test/{port}; printf 'SSH-2.0-x\\r\\n' >&3; cat <&3");
    assert!(mcp.exec(&raw).notes("only proper HTTP").stdout().contains(" 400 "));
    assert_eq!(mcp.exec("curl -sS $OTHER/pub/a").stdout(), "hello");
    assert_eq!(site.lines(), ["GET /pub/a"]);
}

#[test]
fn a_host_with_rules_needs_no_secret_and_keeps_ranges_and_compression() {
    let (lab, web) = (Lab::new(), HttpMock::start("hello"));
    lab.policy(&(web.allowed_as("api.test") + "network.rules.'api.test' = ['GET /*']"));
    let url = web.url("api.test");
    let line = format!("curl -s -r 1-2 -H 'Accept-Encoding: br' {url}@a%2fb; curl -sf -d x {url}");
    assert_eq!(lab.cell(&line).denied("allows only `GET /*`").stdout, "hello");
    let [request] = &web.requests()[..] else { panic!("not one request") };
    assert_eq!(request.path, "/@a%2Fb");
    assert_eq!(
        ["range", "accept-encoding"].map(|it| request.header(it)),
        [Some("bytes=1-2"), Some("br")]
    );

    // A server that does not read this body must not go on to take it for a request.
    lab.cell(&format!("curl -s -X GET -d 'PUT / HTTP/1.1' {url}")).ok();
    assert_eq!(web.requests()[1].header("connection"), Some("close"));
}

#[test]
fn a_refused_request_can_be_approved_saved_and_revoked() {
    let site = Site::with(Lab::new(), &format!("{RULES}{FOR_OTHER}"));
    let mut mcp = Mcp::start(&site);
    let job = mcp.background("sleep 600");
    for (host, subject) in
        [("$API", "PUT /x/%2A with TOKEN"), ("$OTHER", "PUT /x/%2A at other.test")]
    {
        let put = |path: &str| format!("{CURL} {STATUS} -X PUT {host}'{path}'");
        mcp.exec(&put("/x/*"));
        let refused = mcp.exec(&put("/x/*"));
        let [request] = &site.pending()[..] else { panic!("not one request") };
        let id = request["id"].as_str().unwrap();
        assert_eq!(request["http"], subject);
        refused.notes(&format!("hotcell approve {id}"));

        site.hotcell(&["approve", id, "--save"]).ok();
        assert_eq!(mcp.exec(&put("/x/*")).stdout(), "200");
        assert_eq!(site.cell(&format!("{}; {}", put("/x/*"), put("/x/y"))).ok(), "200\n403");
        site.hotcell(&["revoke", subject]).ok();
        assert_eq!(site.cell(&put("/x/*")).ok(), "403");
        assert_eq!(mcp.exec(&put("/x/*")).stdout(), "403");
        site.hotcell(&["deny", site.pending()[0]["id"].as_str().unwrap()]).ok();
        mcp.exec(&put("/x/*")).notes("A person has denied it");
    }
    let asked = json!({"action": "request", "http": "PATCH /y/* with TOKEN"});
    site.hotcell(&["approve", mcp.call("sandbox_request", asked).ok().string("id")]).ok();
    assert_eq!(mcp.exec(&format!("{CURL} -X PATCH $API/y/z")).stdout(), "hello");
    assert_eq!(mcp.job("wait", &job, json!({"wait_ms": 0}))["state"], "running");
}

#[test]
fn revoking_cuts_a_websocket_that_an_exception_let_through() {
    let site = Site::with(Lab::new(), FOR_OTHER);
    let mut mcp = Mcp::start(&site);
    mcp.exec("true");
    let exception = "WEBSOCKET /socket at other.test";
    site.hotcell(&["grant", "--http", exception]).ok();
    let script = r#"node -e '
        require("https").get(process.env.OTHER + "/socket", {headers: {connection: "Upgrade", upgrade: "websocket"}})
            .on("upgrade", (_, socket) => {
                console.log("open");
                socket.on("error", () => {}).on("close", () => console.log("cut")).resume();
            })'"#;
    let job = mcp.background_until(script, "open");
    assert_eq!(site.hotcell(&["revoke", exception, "--json"]).json()["connections_cut"], 1);
    assert!(mcp.job("wait", &job, json!({"pattern": "cut"})).string("stdout").contains("cut"));
}

#[test]
fn rules_are_shown_explained_and_reloaded() {
    let site = Site::with(Lab::new(), RULES);
    let mut mcp = Mcp::start(&site);
    let get = format!("{CURL} {STATUS} $API/user $OTHER/user -o /dev/null");
    assert_eq!(mcp.exec(&get).stdout(), "403\n200");
    let mut reload = |more: &str| {
        site.policy(&(site.usual_policy() + more));
        let change = site.hotcell(&["reload", "--json"]).json();
        (change["relaunched_for"].clone(), mcp.exec(&get).stdout().to_owned())
    };
    assert_eq!(reload("rules = ['GET /user']"), (json!([]), "200\n200".into()));
    assert_eq!(reload(FOR_OTHER), (json!(["network.rules"]), "200\n403".into()));
    let changed = format!("{RULES}{}", FOR_OTHER.replace("/socket", "/user"));
    assert_eq!(reload(&changed), (json!([]), "403\n200".into()));

    let shown = site.hotcell(&["policy", "show"]).ok();
    assert!(shown.contains(r#"rules."other.test" = ["GET /pub/*","GET /user"]"#), "{shown}");
    assert!(shown.contains(r#"rules = ["GET /repos/me/*","POST /repos/me/app/pulls"]"#), "{shown}");
    let host = format!("other.test:{}", site.mock.port);
    let explained = site.hotcell(&["policy", "explain", "--network", &host]).ok();
    assert!(explained.contains("allows only `GET /pub/*`, `GET /user`"), "{explained}");
}
