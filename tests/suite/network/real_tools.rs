//! Programs that people use, with no flag and no proxy variable.

use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use hotcell_tests::{HttpMock, Lab, Mcp, Process, eventually, free_port, hotcell_binary};
use hotcell_tests::{is_root, skip};
use serde_json::json;

use super::{has_ipv6, on_both, on_both_with};

const JAVA: &str = r#"
import java.net.URI;
import java.net.http.*;

class Get {
    public static void main(String[] url) throws Exception {
        var request = HttpRequest.newBuilder(URI.create(url[0])).build();
        var body = HttpResponse.BodyHandlers.discarding();
        System.out.println(HttpClient.newHttpClient().send(request, body).statusCode());
    }
}
"#;

const STATUS: &str = "curl -sS -o /dev/null -w '%{http_code}\\n'";
/// PostgreSQL refuses to be root, and needs an account.
const AS_NOBODY: [&str; 3] = ["unshare", "--map-user=65534", "--map-group=65534"];

#[test]
fn curl_node_and_java_fetch_an_allowed_name() {
    on_both(|lab| {
        if !lab.needs(&["curl", "node", "java"]) {
            return;
        }
        let mock = HttpMock::start("hello");
        lab.policy(&mock.allowed_as("api.test"));
        lab.write("Get.java", JAVA);
        let url = mock.url("api.test");
        let fetched = lab.cell(&format!(
            "{STATUS} {url} && node -e 'fetch(\"{url}\").then(r => console.log(r.status))' \
             && java Get.java {url}"
        ));
        assert_eq!(fetched.ok(), "200\n200\n200");
        assert!(!fetched.stderr.contains("note:"), "{fetched:#?}");
        let host = format!("api.test:{}", mock.port);
        assert!(mock.requests().iter().all(|request| request.header("host") == Some(&host)));
    });
}

#[test]
fn git_lists_refs_over_ssh() {
    on_both_with(Lab::over_ssh, |lab, _| {
        let far = lab.far("").display().to_string();
        lab.host(&format!("git clone -q --bare . {far}home/r.git && cp {far}user key")).ok();
        let port = lab.host(&format!("sed -n 's/^Port //p' {far}ssh_config")).ok();
        lab.write("known", format!("[git.test]:{port} {}", lab.read(lab.far("host.pub"))));
        let list = format!(
            "GIT_SSH_COMMAND='ssh -F none -i key -o UserKnownHostsFile=known' \
             git ls-remote ssh://far@git.test:{port}{far}home/r.git main"
        );
        lab.cell(&list).denied(&format!("git.test:{port} was refused"));
        lab.policy(&format!(
            "network.allow = ['git.test:{port}']\nnetwork.pin.'git.test' = '127.0.0.1'\n\
             paths.private = ['!key']\n"
        ));
        let head = lab.host("git rev-parse HEAD").ok();
        assert_eq!(lab.cell(&list).ok(), format!("{head}\trefs/heads/main"));
    });
}

#[test]
fn a_dev_server_answers_a_second_call_and_the_host_once_published() {
    on_both(|lab| {
        let (port, hidden) = (free_port(), free_port());
        lab.policy(&format!("network.publish = [{port}]\n"));
        let mut mcp = Mcp::start(&lab);
        let notes = mcp.exec("true")["notes"].to_string();
        // Another test may have taken the port since.
        let moved = notes.split("127.0.0.1:").nth(1).and_then(|rest| rest.split('.').next());
        let outside = moved.map_or(port, |moved| moved.parse().unwrap());
        // Node takes `localhost` for either family, so a server may be on ::1 alone.
        let localhost = if has_ipv6(&mut mcp) { "::1" } else { "127.0.0.1" };
        for (port, address) in [(port, localhost), (hidden, "0.0.0.0")] {
            let job = mcp.background(&format!("python3 -m http.server -b {address} {port}"));
            assert_eq!(mcp.job("wait", &job, json!({"port": port}))["state"], "running");
            assert_eq!(mcp.exec(&format!("{STATUS} localhost:{port}")).stdout(), "200");
        }
        assert_eq!(lab.host(&format!("{STATUS} 127.0.0.1:{outside}")).ok(), "200");
        let listeners = || {
            let table = lab.host("cat /proc/net/tcp /proc/net/tcp6").ok();
            let all = hotcell_protocol::tcp_listeners(&table);
            let ours = all.filter(|at| [outside, hidden].contains(&at.port()));
            ours.map(|at| at.to_string()).collect::<Vec<_>>()
        };
        assert_eq!(listeners(), [format!("127.0.0.1:{outside}")]);
        mcp.finish().ok();
        eventually("the port closes", || listeners().is_empty());
    });
}

#[test]
fn postgresql_runs_in_the_cell_and_the_hosts_needs_allowing() {
    let host = Lab::new();
    let found = host.host("ls -d /usr/lib/postgresql/*/bin | tail -n1").stdout;
    let bin = found.trim();
    if bin.is_empty() {
        return skip("postgresql is not installed");
    }
    let serve = |folder: &str, port: u16| {
        format!(
            "{bin}/initdb -NU lab -A trust --no-locale {folder} >/dev/null && \
             exec {bin}/postgres -D {folder} -F -h 127.0.0.1 -k '' -p {port}"
        )
    };
    let ask =
        |port| format!("{bin}/psql -XAt -h localhost -p {port} -U lab postgres -c 'show port'");
    let (inner, outer) = (5432, free_port());
    let mut server = host.command(AS_NOBODY[0]);
    server.args(&AS_NOBODY[1..]).args(["sh", "-c", &serve("data", outer)]).stderr(Stdio::null());
    let server = Process::spawn(&mut server);
    eventually("the host's server is up", || host.host(&ask(outer)).status == 0);

    on_both_with(
        || Some(Lab::new()),
        |lab, contained| {
            let mut brain = lab.command(hotcell_binary());
            if is_root() && contained {
                std::fs::set_permissions(&lab.workspace, PermissionsExt::from_mode(0o755)).unwrap();
                lab.policy("container.user = '1234:1234'\n");
            } else if is_root() {
                brain = lab.command(AS_NOBODY[0]);
                brain.args(&AS_NOBODY[1..]).arg(hotcell_binary());
            }
            brain.arg("mcp").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
            let mut mcp = Mcp::over(Process::spawn(&mut brain)).shake_hands();
            let job = mcp.background(&serve("/tmp/data", inner));
            let ready = json!({"pattern": "ready to accept", "wait_ms": 170_000});
            let ready = mcp.job("wait", &job, ready);
            assert_eq!(ready["matched"], true, "{ready:#?}");
            assert_eq!(mcp.exec(&ask(inner)).stdout(), inner.to_string());
            let refused = mcp.exec(&ask(outer));
            assert_eq!(refused.notes(&format!("server at localhost:{outer}"))["exit_code"], 2);
            mcp.finish().ok();

            lab.policy(&format!("network.allow = ['localhost:{outer}']\n"));
            assert_eq!(lab.cell(&ask(outer)).ok(), outer.to_string());
        },
    );
    server.signal(rustix::process::Signal::INT);
    server.finish();
}

#[test]
fn docker_compose_is_refused_with_the_way_to_do_it() {
    on_both(|lab| {
        lab.write("compose.yaml", "services:\n  db:\n    image: localhost/none\n");
        let mut mcp = Mcp::start(&lab);
        for line in ["docker compose up", "PATH=/nowhere docker compose up"] {
            let refused = mcp.exec(line);
            refused.notes("run this on the host").notes("localhost:PORT");
            assert_ne!(refused["exit_code"], 0);
        }
        assert_eq!(mcp.exec("grep docker compose.yaml")["notes"], json!(null));
    });
}

#[test]
fn cargo_and_pip_fetch_from_the_registries_that_the_user_set_up() {
    let mut lab = Lab::new();
    let Some(venv) = hotcell_tests::test_virtualenv() else { return };
    lab.use_installed_toolchains();
    if !lab.needs(&["cargo"]) {
        return;
    }
    let package = "[package]\nname = 'tiny'\nversion = '1.0.0'\nedition = '2021'\n";
    lab.write("~/made/tiny-1.0.0/Cargo.toml", package);
    lab.write("~/made/tiny-1.0.0/src/lib.rs", "");
    lab.write("~/made/tiny.py", "print('installed')\n");
    for (name, text) in [
        ("METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n"),
        ("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
        ("RECORD", ""),
    ] {
        lab.write(format!("~/made/tiny-1.0.dist-info/{name}"), text);
    }
    let sum = lab.host(
        "cd ~/made && /usr/bin/python3 -m zipfile -c wheel tiny.py *.dist-info && \
         tar czf crate tiny-1.0.0 && sha256sum crate | cut -c-64",
    );
    let entry =
        json!({"name": "tiny", "vers": "1.0.0", "deps": [], "cksum": sum.ok(), "features": {}});
    let made = lab.path("~/made");
    let registry = HttpMock::answering(move |request| match &request.path[..] {
        "/config.json" => {
            Some(json!({"dl": format!("http://{}/dl", request.header("host")?)}).to_string().into())
        }
        "/ti/ny/tiny" => Some(entry.to_string().into()),
        "/dl/tiny/1.0.0/download" => std::fs::read(made.join("crate")).ok(),
        "/simple/tiny/" => Some("<a href='/tiny-1.0-py3-none-any.whl'>tiny</a>".into()),
        "/tiny-1.0-py3-none-any.whl" => std::fs::read(made.join("wheel")).ok(),
        _ => None,
    });
    let url = registry.url("mirror.test");
    lab.set_env("CARGO_HOME", lab.path("~/.cargo"));
    lab.write("~/.cargo/config.toml", format!("[registries.own]\nindex = 'sparse+{url}'\n"));
    lab.write(
        "~/.config/pip/pip.conf",
        format!(
            "[global]\nindex-url = {url}simple\nextra-index-url =\ntrusted-host = mirror.test\n"
        ),
    );
    let needs = "[dependencies]\ntiny = { version = '1', registry = 'own' }\n";
    lab.write("Cargo.toml", package.replace("tiny", "app") + needs);
    lab.write("src/lib.rs", "");
    lab.policy(&format!(
        "{}[[mount]]\nhost = '{}'\n",
        registry.allowed_as("mirror.test"),
        venv.display()
    ));

    let cargo = lab.host("rustup which cargo || command -v cargo").ok();
    let fetched = lab.cell(&format!("{cargo} fetch && ls ~/.cargo/registry/cache/*"));
    assert_eq!(fetched.ok(), "tiny-1.0.0.crate");
    let pip = format!("{}/bin/python -m pip --disable-pip-version-check", venv.display());
    let installed =
        lab.cell(&format!("{pip} install -q --target here tiny && python3 here/tiny.py"));
    assert_eq!(installed.ok(), "installed");
}
