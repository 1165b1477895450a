//! One approval for all the hosts of a package manager's download.

use std::io::Write;

use hotcell_tests::{HttpMock, Lab, Mcp, TlsMock, test_virtualenv};
use serde_json::{Value, json};

use super::{pending, started};
use crate::worktrees::{cell_in, lab_with_work_trees};

const PINS: &str = "[network.pin]\n'index.test' = '127.0.0.1'\n'files.test' = '127.0.0.1'\n\
                    'other.test' = '127.0.0.1'\n";
const WHEEL: &str = "tiny-1.0-py3-none-any.whl";

fn place(name: &str, server: &HttpMock) -> String {
    format!("{name}:{}", server.port)
}

/// Serves what `packing` leaves at `~/made/package`, under any path.
fn file_server(lab: &Lab, packing: &str) -> HttpMock {
    lab.host(&format!("mkdir -p ~/made && cd ~/made && {packing}")).ok();
    let bytes = std::fs::read(lab.path("~/made/package")).unwrap();
    HttpMock::answering(move |_| Some(bytes.clone()))
}

fn wheel_server(lab: &Lab) -> HttpMock {
    for (name, text) in [
        ("METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n"),
        ("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
        ("RECORD", ""),
    ] {
        lab.write(format!("~/made/tiny-1.0.dist-info/{name}"), text);
    }
    file_server(
        lab,
        "echo 'print(7)' >tiny.py && python3 -m zipfile -c package tiny.py *.dist-info",
    )
}

/// Has each page at its path. A page that starts with `http` is a redirect there.
fn index(pages: &[(&str, String)]) -> HttpMock {
    let pages: Vec<_> = pages.iter().map(|(path, text)| (path.to_string(), text.clone())).collect();
    HttpMock::serving(move |request, mut stream| {
        let (head, body) = match pages.iter().find(|(path, _)| *path == request.path) {
            Some((_, to)) if to.starts_with("http") => (format!("302 Found\r\nLocation: {to}"), ""),
            Some((_, text)) => ("200 OK\r\nContent-Type: text/html".to_owned(), &text[..]),
            None => ("404 Not Found".to_owned(), ""),
        };
        let length = body.len();
        write!(
            stream,
            "HTTP/1.1 {head}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}"
        )
    })
}

fn python_index(files: &str) -> HttpMock {
    index(&[("/simple/tiny/", format!("<a href='{files}{WHEEL}'>{WHEEL}</a>"))])
}

/// Runs a line that is refused, and returns the one request that it leaves.
#[track_caller]
fn refused(lab: &Lab, mcp: &mut Mcp, line: &str) -> Value {
    let tried = mcp.exec(line);
    assert_ne!(tried["exit_code"], 0, "{tried:#?}");
    let [request] = &pending(lab)[..] else { panic!("{:#?}\n{tried:#?}", pending(lab)) };
    tried.notes(&format!("hotcell approve {} --save", request["id"].as_str().unwrap()));
    request.clone()
}

/// Approves and saves the request, and returns the destinations that this gave, with its notes.
#[track_caller]
fn approve(lab: &Lab, request: &Value) -> (Vec<String>, String) {
    let change =
        lab.hotcell(&["approve", request["id"].as_str().unwrap(), "--save", "--json"]).json();
    let grants = change["grants"].as_array().unwrap().iter();
    (grants.map(|it| it["network"].as_str().unwrap().into()).collect(), change["notes"].to_string())
}

/// Asserts that `line` works after one approval, which gives the two hosts and comes before any
/// connection to them.
#[track_caller]
fn needs_one_approval(lab: &Lab, line: &str, index: &HttpMock, files: &HttpMock) {
    let mut mcp = started(lab);
    let request = refused(lab, &mut mcp, line);
    assert_eq!(index.connections() + files.connections(), 0);
    assert_eq!(approve(lab, &request).0, [place("index.test", index), place("files.test", files)]);
    let before = files.connections();
    mcp.exec(line).stdout();
    assert!(files.connections() > before && pending(lab).is_empty());
}

/// A program of this name that fetches each of the URLs, as the real one would.
fn stand_in(lab: &mut Lab, program: &str, urls: &[String]) {
    lab.write(
        format!("~/{program}"),
        format!("#!/bin/sh\ncurl -fsSL --fail-early {}\n", urls.join(" ")),
    );
    lab.host(&format!("install -D ~/{program} ~/bin/{program}")).ok();
    lab.put_on_path(&["~/bin"]);
}

#[test]
fn a_first_pip_install_needs_one_approval_for_every_work_tree() {
    let Some(venv) = test_virtualenv() else { return };
    let mut lab = lab_with_work_trees();
    lab.put_on_path(&[venv.join("bin").to_str().unwrap()]);
    lab.policy(PINS);
    let files = wheel_server(&lab);
    let index = python_index(&files.url("files.test"));
    lab.write(
        "~/.config/pip/pip.conf",
        format!(
            "[global]\nindex-url = {}simple\nextra-index-url =\nretries = 0\n\
             trusted-host = index.test files.test\ndisable-pip-version-check = true\n",
            index.url("index.test")
        ),
    );
    let install = "python -m pip install -q --target here tiny && python here/tiny.py";
    needs_one_approval(&lab, install, &index, &files);
    assert_eq!(cell_in(&lab, "one", install).ok(), "7");
}

#[test]
fn uv_needs_one_approval_for_an_index_that_only_the_command_names() {
    let Some(venv) = test_virtualenv() else { return };
    let mut lab = Lab::new();
    lab.put_on_path(&[venv.join("bin").to_str().unwrap()]);
    lab.policy(&format!("env.set.UV_HTTP_RETRIES = '0'\n{PINS}"));
    let files = wheel_server(&lab);
    // Only the listing leads to a package, and the file's link to a redirect.
    let index = index(&[
        ("/simple/", "<a href=\"tiny/\">tiny</a>".into()),
        ("/simple/tiny/", format!("<a href=\"../../{WHEEL}\">{WHEEL}</a>")),
        (&format!("/{WHEEL}"), files.url("files.test") + WHEEL),
    ]);
    lab.write("wanted", "tiny");
    let line =
        format!("uv pip install --target here -r wanted -i {}simple", index.url("index.test"));
    needs_one_approval(&lab, &line, &index, &files);
}

#[test]
fn a_manager_is_known_when_a_script_has_started_it() {
    let Some(venv) = test_virtualenv() else { return };
    let mut lab = Lab::new();
    lab.put_on_path(&[venv.join("bin").to_str().unwrap()]);
    lab.policy(PINS);
    let files = wheel_server(&lab);
    let index = python_index(&files.url("files.test"));
    let options = "--isolated --retries 0 --disable-pip-version-check --target here \
                   --trusted-host index.test --trusted-host files.test";
    lab.write(
        "setup",
        format!("python -m pip install tiny {options} -i {}simple", index.url("index.test")),
    );
    needs_one_approval(&lab, "sh setup", &index, &files);

    // Any other program's refusal is a request for its host alone.
    started(&lab)
        .exec("curl -s https://other.test")
        .notes("it under `network.allow` in the policy");
}

#[test]
fn the_defaults_of_gos_toolchain_are_offered_unless_the_user_has_others() {
    let mut lab = Lab::new();
    lab.write("~/sdk/go.env", "GOPROXY=https://index.test,direct\nGOSUMDB=sums.test\n");
    stand_in(&mut lab, "go", &["https://index.test".into()]);
    lab.host("mv ~/bin ~/sdk").ok();
    lab.put_on_path(&["~/sdk/bin"]);
    let sums = json!([{"network": "sums.test", "named_by": "the toolchain's defaults"}]);
    for (own, also) in [("", sums), ("GOSUMDB=off", json!([]))] {
        lab.write("~/.config/go/env", own);
        let mut mcp = started(&lab);
        assert_eq!(refused(&lab, &mut mcp, "go build")["download"]["also"], also);
        mcp.finish().ok();
    }
}

#[test]
fn cargo_needs_one_approval() {
    let mut lab = Lab::new();
    lab.use_installed_toolchains();
    if !lab.needs(&["cargo"]) {
        return;
    }
    lab.policy(PINS);
    let package = "[package]\nname = 'tiny'\nversion = '1.0.0'\nedition = '2021'\n";
    lab.write("~/made/tiny-1.0.0/Cargo.toml", package);
    lab.write("~/made/tiny-1.0.0/src/lib.rs", "");
    let files = file_server(&lab, "tar czf package tiny-1.0.0");
    let sum = lab.host("sha256sum ~/made/package | cut -c-64").ok();
    let entry = json!({"name": "tiny", "vers": "1.0.0", "deps": [], "cksum": sum, "features": {}});
    let config = json!({"dl": files.url("files.test") + "{crate}", "api": "https://other.test"});
    let index = index(&[("/config.json", config.to_string()), ("/ti/ny/tiny", entry.to_string())]);
    lab.set_env("CARGO_HOME", lab.path("~/.cargo"));
    let url = index.url("index.test");
    lab.write(
        "~/.cargo/config.toml",
        format!("net.retry = 0\nregistries.own.index = 'sparse+{url}'"),
    );
    let needs = "[dependencies]\ntiny = { version = '1', registry = 'own' }\n";
    lab.write("Cargo.toml", package.replace("tiny", "app") + needs);
    lab.write("src/lib.rs", "");
    let cargo = lab.host("rustup which cargo || command -v cargo").ok();
    needs_one_approval(&lab, &format!("{cargo} fetch"), &index, &files);
}

#[test]
fn go_needs_one_approval() {
    let lab = Lab::new();
    if !lab.needs(&["go"]) {
        return;
    }
    lab.policy(PINS);
    let module = "module site.test/tiny\n";
    lab.write("~/made/site.test/tiny@v1.0.0/go.mod", module);
    let zip =
        "import zipfile; zipfile.ZipFile('package', 'w').write('site.test/tiny@v1.0.0/go.mod')";
    let files = file_server(&lab, &format!("python3 -c \"{zip}\""));
    let index = index(&[
        ("/site.test/tiny/@v/list", "v1.0.0\n".into()),
        ("/site.test/tiny/@v/v1.0.0.info", json!({"Version": "v1.0.0"}).to_string()),
        ("/site.test/tiny/@v/v1.0.0.mod", module.into()),
        ("/site.test/tiny/@v/v1.0.0.zip", files.url("files.test")),
    ]);
    lab.write("~/.config/go/env", format!("GOPROXY={}\nGOSUMDB=off\n", index.url("index.test")));
    lab.write("go.mod", "module app\ngo 1.19\nrequire site.test/tiny v1.0.0\n");
    needs_one_approval(&lab, "go mod download -modcacherw site.test/tiny", &index, &files);
}

#[test]
fn npm_and_maven_need_one_approval() {
    let files = || HttpMock::start("package");
    let (mut lab, tarballs) = (Lab::new(), files());
    lab.policy(PINS);
    let page = json!({"versions": {"1.0.0": {"dist": {"tarball": tarballs.url("files.test")}}}});
    let registry = index(&[("/@me%2ftiny", page.to_string())]);
    lab.write(".npmrc", format!("@me:registry={}", registry.url("index.test")));
    lab.write("package.json", json!({"dependencies": {"@me/tiny": "1"}}).to_string());
    stand_in(
        &mut lab,
        "npm",
        &[registry.url("index.test") + "@me%2ftiny", tarballs.url("files.test")],
    );
    needs_one_approval(&lab, "npm install", &registry, &tarballs);

    let (mut lab, jars) = (Lab::new(), files());
    lab.policy(PINS);
    let path = "m/org/apache/maven/plugins/maven-metadata.xml";
    let mirror = index(&[(&format!("/{path}"), jars.url("files.test"))]);
    let url = mirror.url("index.test");
    lab.write(
        "~/.m2/settings.xml",
        format!("<!-- <mirror><url>https://other.test</url> --><mirror><url>{url}m</url></mirror>"),
    );
    stand_in(&mut lab, "build", &[url + path]);
    needs_one_approval(&lab, "build", &mirror, &jars);
}

#[test]
fn a_managers_default_index_is_asked_over_tls_that_is_verified() {
    for is_trusted in [true, false] {
        let (mut lab, files) = (Lab::new(), HttpMock::start("wheel"));
        let page = format!("<a href=\"{}{WHEEL}#sha256=0\">", files.url("files.test"));
        let index = TlsMock::start(&["index.test"], move |_, peer| {
            write!(
                peer.get_mut(),
                "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{page}",
                page.len()
            )
        });
        lab.write("~/ca.pem", &index.ca);
        let trust = if is_trusted { "network.ca_files = ['~/ca.pem']" } else { "" };
        lab.policy(&format!("{trust}\n{PINS}"));
        stand_in(
            &mut lab,
            "pip",
            &[format!("https://index.test:{}/ || echo index.test:{0} && false", index.port)],
        );
        let mut mcp = started(&lab);
        let (hosts, notes) = approve(&lab, &refused(&lab, &mut mcp, "pip install 'Tiny_One>=1'"));
        assert_eq!(hosts.contains(&place("files.test", &files)), is_trusted, "{notes}");
        assert_eq!(notes.contains("certificate"), !is_trusted, "{notes}");
        let asked: Vec<_> = index.heard().into_iter().map(|heard| heard.path).collect();
        assert_eq!(asked, &["/simple/tiny-one/"][..usize::from(is_trusted)]);
    }
}

#[test]
fn the_question_shows_each_index_and_a_denial_sends_nothing() {
    let (mut lab, first, second) = (Lab::new(), index(&[]), index(&[]));
    lab.policy(&format!("network.deny = ['shut.test']\n{PINS}"));
    lab.write(
        "~/.config/pip/pip.conf",
        format!("[global]\nindex-url = {}", first.url("index.test")),
    );
    let more = format!(
        "--extra-index-url {}\n--extra-index-url https://shut.test",
        second.url("other.test")
    );
    lab.write("requirements.txt", more);
    stand_in(
        &mut lab,
        "pip",
        &[format!("{}; curl -sS {}", first.url("index.test"), second.url("other.test"))],
    );
    let mut mcp = started(&lab);
    let request = refused(&lab, &mut mcp, "pip install -r requirements.txt");
    let shown = lab.hotcell(&["requests"]).ok();
    let other =
        format!("{}, an index from the workspace's requirements.txt", place("other.test", &second));
    assert!(shown.contains(&other) && shown.contains("up to 4 hosts"), "{shown}");
    assert!(!shown.contains("shut.test"), "{shown}");

    lab.hotcell(&["deny", request["id"].as_str().unwrap()]).ok();
    mcp.exec("pip install -r requirements.txt").notes("has denied it");
    assert_eq!((pending(&lab).len(), first.connections() + second.connections()), (0, 0));
}

#[test]
fn an_index_cannot_name_the_hosts_own_ports_or_what_is_denied() {
    let near = HttpMock::start("");
    for (name, deny, why) in [
        ("localhost", "", "only a person may choose"),
        ("127.0.0.1", "", "only a person may choose"),
        ("files.test", "network.deny = ['files.test']", "is denied"),
    ] {
        let (mut lab, index) = (Lab::new(), python_index(&near.url(name)));
        lab.policy(&format!("{deny}\n{PINS}"));
        let url = index.url("index.test");
        stand_in(&mut lab, "pip", std::slice::from_ref(&url));
        let mut mcp = started(&lab);
        let request = refused(&lab, &mut mcp, &format!("pip install tiny -i {url}simple"));
        let (hosts, notes) = approve(&lab, &request);
        assert!(hosts == [place("index.test", &index)] && notes.contains(why), "{hosts:?} {notes}");
    }
    assert_eq!(near.connections(), 0);
}

#[test]
fn an_index_adds_four_hosts_at_most() {
    let mut lab = Lab::new();
    // Each host sends the file's request on to the next.
    let hops = HttpMock::serving(|request, mut stream| {
        let next = request.header("host").unwrap_or_default();
        write!(
            stream,
            "HTTP/1.1 302 Found\r\nLocation: http://x{next}/\r\nContent-Length: 0\r\n\r\n"
        )
    });
    let index = python_index(&hops.url("x.test"));
    let pins: String =
        (1..=6).map(|n| format!("'{}.test' = '127.0.0.1'\n", "x".repeat(n))).collect();
    lab.policy(&format!("{PINS}{pins}"));
    let url = index.url("index.test");
    stand_in(&mut lab, "pip", std::slice::from_ref(&url));
    let mut mcp = started(&lab);
    let request = refused(&lab, &mut mcp, &format!("pip install tiny -i {url}simple"));
    let (hosts, notes) = approve(&lab, &request);
    assert!(hosts.len() == 5 && notes.contains("more than 4 hosts"), "{hosts:?} {notes}");
    assert_eq!(hops.connections(), 4);
}

#[test]
fn an_index_is_asked_only_what_its_rules_allow() {
    for (rule, hosts) in [("GET /simple/*", 2), ("GET /other/*", 1)] {
        let mut lab = Lab::new();
        let files = wheel_server(&lab);
        let index = python_index(&files.url("files.test"));
        lab.policy(&format!(
            "network.rules.'{}' = ['{rule}']\n{PINS}",
            place("index.test", &index)
        ));
        let url = index.url("index.test");
        stand_in(&mut lab, "pip", std::slice::from_ref(&url));
        let mut mcp = started(&lab);
        let request = refused(&lab, &mut mcp, &format!("pip install -i {url}simple?key=1 tiny"));
        assert_eq!(approve(&lab, &request).0.len(), hosts, "{rule}");
        assert_eq!(index.requests().is_empty(), hosts == 1, "{rule}");
    }
}

#[test]
fn revoking_the_request_takes_back_all_its_hosts() {
    let (mut lab, files) = (Lab::new(), HttpMock::start("wheel"));
    let index = python_index(&files.url("files.test"));
    lab.policy(PINS);
    let url = index.url("index.test");
    stand_in(&mut lab, "pip", &[format!("{url}simple/tiny/"), files.url("files.test")]);
    let (mut mcp, line) = (started(&lab), format!("pip install tiny -i {url}simple"));
    let request = refused(&lab, &mut mcp, &line);
    let id = request["id"].as_str().unwrap();
    assert!(lab.hotcell(&["approve", id]).ok().contains(&place("files.test", &files)));
    mcp.exec(&line).stdout();
    assert_eq!(
        lab.hotcell(&["revoke", id, "--json"]).json()["grants"].as_array().unwrap().len(),
        2
    );
    mcp.exec(&format!("curl -sS {}", files.url("files.test"))).notes("was refused");
}
