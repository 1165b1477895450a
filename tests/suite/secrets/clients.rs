//! Real programs, with no flags, on each backend.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hotcell_tests::{Lab, test_virtualenv};

use super::{COMMIT, CURL, Site, VALUE, api};

const PYTHON: &str = r#"python3 -c '
import os, ssl, urllib.request as u
strict = ssl.create_default_context()
strict.verify_flags |= ssl.VERIFY_X509_STRICT
request = u.Request(os.environ["API"] + "/python", headers={"Authorization": "Bearer " + os.environ["TOKEN"]})
print(u.urlopen(request, context=strict).read().decode(), end="")'"#;

const NODE: &str = r#"node -e '
fetch(process.env.API + "/node", {headers: {authorization: "Bearer " + process.env.TOKEN}})
    .then(reply => reply.text()).then(text => process.stdout.write(text))'"#;

const GIT: &str = r#"git ls-remote "https://me:$TOKEN@${API#https://}/repo.git" main"#;

fn curl_git_python_and_node_use_the_secret(site: Site) {
    if !site.needs(&["curl", "python3", "node"]) {
        return;
    }
    let printed = site.cell(&format!("set -e; {CURL} $API/curl; {PYTHON}; {NODE}; {GIT}")).ok();
    assert_eq!(printed, format!("hello\nhello\nhello\n{COMMIT}\trefs/heads/main"));
    for (heard, path) in site.mock.heard().iter().zip(["/curl", "/python", "/node"]) {
        assert_eq!(
            (&*heard.path, heard.header("authorization")),
            (path, &*format!("Bearer {VALUE}"))
        );
    }
}

#[test]
fn on_native() {
    curl_git_python_and_node_use_the_secret(Site::on(Lab::new()));
}

#[test]
fn on_docker() {
    let Some(lab) = Lab::on_engine("docker") else { return };
    // The image has none of these programs.
    curl_git_python_and_node_use_the_secret(Site::with(lab, "[[mount]]\nhost = '/usr'\n"));
}

#[test]
fn on_a_remote_machine() {
    let Some(lab) = Lab::over_ssh() else { return };
    curl_git_python_and_node_use_the_secret(Site::on(lab));
}

#[test]
fn pip_and_requests_use_the_secret() {
    let Some(venv) = test_virtualenv() else { return };
    let site = Site::on(Lab::new());
    // An ordinary user may be unable to run that virtualenv's Python, but pip runs on any.
    let pip = format!("mkdir lib && cp -r '{}'/lib/*/site-packages/pip lib", venv.display());
    site.host(&pip).ok();
    let line = r#"cd lib; python3 -m pip --disable-pip-version-check index versions demo \
        --index-url "https://me:$TOKEN@${API#https://}/simple""#;
    assert!(site.cell(line).ok().contains("demo (1.2)"));
    let basic = format!("Basic {}", STANDARD.encode(format!("me:{VALUE}")));
    assert_eq!(site.last().header("authorization"), basic);

    let line = r#"cd lib; python3 -c 'import os; from pip._vendor import requests
print(requests.get(os.environ["API"], headers={"X-Key": os.environ["TOKEN"]}).text, end="")'"#;
    assert_eq!(site.cell(line).ok(), "hello");
    assert_eq!(site.last().header("x-key"), VALUE);
}

#[test]
fn a_private_ca_is_trusted_without_any_secret() {
    let (mut lab, mock) = (Lab::new(), api(&["localhost"]));
    let key = "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n";
    let file = lab.write("~/corporate.pem", format!("{key}{}", mock.ca));
    let policy = format!("env.pass = ['SSL_*']\n[network]\nallow = ['localhost:{}']\n", mock.port);
    let fetch =
        format!("curl -sS https://localhost:{} && ! grep 'PRIVATE KEY' $SSL_CERT_FILE", mock.port);

    lab.policy(&policy);
    lab.cell(&fetch).denied("certificate");
    assert_eq!(lab.cell("echo ${SSL_CERT_FILE-none}").ok(), "none");
    lab.policy(&format!("{policy}ca_files = ['~/corporate.pem']"));
    assert_eq!(lab.cell(&fetch).ok(), "hello");
    lab.policy(&policy);
    lab.set_env("SSL_CERT_FILE", file);
    assert_eq!(lab.cell(&fetch).ok(), "hello");
}

#[test]
fn the_bundle_keeps_the_hosts_roots_and_each_cell_has_its_own_ca() {
    let site = Site::on(Lab::new());
    let [first, second] = [(); 2].map(|()| site.cell("cat $SSL_CERT_FILE").ok());
    assert_ne!(first, second);
    let roots = site.read("/etc/ssl/certs/ca-certificates.crt");
    assert!(first.contains(roots.lines().nth(1).unwrap()) && !first.contains("KEY-----"));
}

#[test]
fn a_bad_ca_file_is_named() {
    let site = Site::on(Lab::new());
    let block =
        |body: &str| format!("-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n");
    for (content, why) in [
        ("words".to_owned(), "holds no PEM certificate"),
        (block("!"), "is not valid PEM"),
        (block("AAAA"), "has a damaged certificate"),
        ("#".repeat((2 << 20) + 1), "over 2048 KiB"),
    ] {
        site.write("~/mock.pem", content);
        site.cell("true").refused("mock.pem").says(why);
    }
}
