//! Git over HTTPS: the real `git http-backend` behind TLS, and a credential helper.

use std::io::Write;
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use hotcell_tests::{Lab, Mcp, TlsMock, on_every_backend};

use super::{approve_what_fails, asked, search_for};

const TOKEN: &str = "Qm7xK2vTn9LpW4aZ8rYc";

/// Serves `server/app.git`, which is the lab's `origin`, to whoever has the token.
fn serve(lab: &Lab, has_version_2: bool) -> TlsMock {
    let top = lab.root.join("server");
    let login = format!("Basic {}", BASE64_STANDARD.encode(format!("me:{TOKEN}")));
    let mock = TlsMock::start(&["127.0.0.1"], move |heard, peer| {
        let mut reply = |status: &str, head: &str, body: &[u8]| {
            let length = body.len();
            write!(peer.get_mut(), "HTTP/1.1 {status}\r\n{head}Content-Length: {length}\r\n\r\n")?;
            peer.get_mut().write_all(body)
        };
        let (given, (path, query)) = (
            heard.header("authorization"),
            heard.path.split_once('?').unwrap_or((&heard.path, "")),
        );
        match path.split('/').nth(1) {
            _ if given != login => return reply("401 No", "WWW-Authenticate: Basic\r\n", b""),
            Some("old.git") => {
                return reply(
                    "301 Moved",
                    &format!("Location: /app.git/info/refs?{query}\r\n"),
                    b"",
                );
            }
            Some("away.git") => {
                let elsewhere =
                    format!("Location: https://127.0.0.1:1/app.git/info/refs?{query}\r\n");
                return reply("301 Moved", &elsewhere, b"");
            }
            Some("echo.git") => {
                let text = format!("no access for {given}, {TOKEN}");
                return reply("403 No", "Content-Type: text/plain\r\n", text.as_bytes());
            }
            _ => {}
        }
        let mut input = tempfile::tempfile()?;
        input.write_all(&heard.body)?;
        std::io::Seek::rewind(&mut input)?;
        let mut backend = Command::new("git");
        backend.arg("http-backend").current_dir("/").env("GIT_PROJECT_ROOT", &top).envs([
            ("GIT_HTTP_EXPORT_ALL", "1"),
            ("GIT_CONFIG_GLOBAL", "/dev/null"),
            ("REMOTE_USER", "me"),
            ("REQUEST_METHOD", heard.head.split(' ').next().unwrap()),
            ("PATH_INFO", path),
            ("QUERY_STRING", query),
            ("CONTENT_TYPE", heard.header("content-type")),
            ("GIT_PROTOCOL", if has_version_2 { heard.header("git-protocol") } else { "" }),
        ]);
        let output = backend.stdin(input).stderr(Stdio::null()).output()?.stdout;
        let end = output.windows(4).position(|it| it == b"\r\n\r\n").unwrap();
        reply("200 OK", &String::from_utf8_lossy(&output[..end + 2]), &output[end + 4..])
    });
    let (port, ca) = (mock.port, lab.write(lab.root.join("ca.pem"), &mock.ca));
    lab.write("~/.git-credentials", format!("https://me:{TOKEN}@127.0.0.1%3a{port}\n"));
    lab.host(&format!(
        "git clone -q --bare . ~/../server/app.git && git config --global credential.helper store &&
         git config --global http.https://127.0.0.1:{port}/.sslCAInfo {} &&
         git remote add origin https://127.0.0.1:{port}/app.git && git fetch -q",
        ca.display()
    ))
    .ok();
    mock
}

fn on_server(lab: &Lab, command: &str) -> String {
    lab.host(&format!("git -C ~/../server/app.git {command}")).ok()
}

on_every_backend!(an_allowed_branch_arrives_main_is_refused_and_the_cell_has_no_token);

fn an_allowed_branch_arrives_main_is_refused_and_the_cell_has_no_token(lab: Lab) {
    let _server = serve(&lab, true);
    lab.policy("git.push = ['agent/*']");
    let mut mcp = Mcp::start(&lab);
    // Above the size that is sent in one piece.
    mcp.exec(
        "git switch -qc agent/x && head -c 2000000 /dev/urandom >data && git add data &&
         git commit -qm work && git push -q && git commit -q --allow-empty -m more && git push -q",
    )
    .stdout();
    assert_eq!(on_server(&lab, "rev-parse agent/x"), lab.host("git rev-parse HEAD").ok());
    let refused = mcp.exec("git push origin HEAD:main");
    assert!(refused.string("stderr").contains("[remote rejected] HEAD -> main"), "{refused:#?}");
    refused.notes("may not push main");
    assert_eq!(on_server(&lab, "log --format=%s main"), "first");

    on_server(&lab, "branch theirs agent/x~");
    assert_eq!(mcp.exec("git fetch -q && git log -1 --format=%s origin/theirs").stdout(), "work");
    assert_eq!(mcp.exec(&search_for(TOKEN)).stdout(), "/tmp/control");
}

#[test]
fn a_fetch_negotiates_and_deepens_with_either_protocol() {
    for has_version_2 in [true, false] {
        let lab = Lab::with_repository();
        let _server = serve(&lab, has_version_2);
        lab.policy("git.fetch = true");
        let commits = |count, name| {
            format!("for n in $(seq {count}); do git commit -q --allow-empty -m {name}$n; done")
        };
        // More commits of its own than one round of the negotiation names.
        lab.host(&format!(
            "{} && git push -q origin main && git clone -q ~/../server/app.git ~/other && {} &&
             cd ~/other && {} && git tag -am one v1 && git push -q --tags origin main",
            commits(20, "shared"),
            commits(40, "mine"),
            commits(3, "theirs")
        ))
        .ok();
        let count = "git rev-list --count origin/main";
        let fetched = lab.cell(&format!(
            "git fetch -q && {count} && git tag && git fetch -q --depth 2 && {count} &&
             git fetch -q --unshallow && {count} && git fsck && git ls-remote -q | wc -l"
        ));
        assert_eq!(fetched.ok(), "24\nv1\n2\n24\n4");
        lab.cell("git push origin main:other").denied("may not push other");
    }
}

#[test]
fn the_first_fetch_or_push_becomes_a_request() {
    let lab = Lab::with_repository();
    let _server = serve(&lab, true);
    let mut mcp = Mcp::start(&lab);
    approve_what_fails(&lab, &mut mcp, "git pull -q origin main", &["fetch"]);
    mcp.exec("git pull -q origin main").stdout();
    approve_what_fails(&lab, &mut mcp, "git push -q origin HEAD:topic", &["push:topic"]);
    mcp.exec("git push -q origin HEAD:topic").stdout();
    assert_eq!(on_server(&lab, "log --format=%s topic"), "first");
}

#[test]
fn an_address_that_a_cell_chose_needs_a_persons_word() {
    let lab = Lab::with_repository();
    let server = serve(&lab, true);
    lab.policy("git.fetch = true");
    let (place, heard) = (format!("127.0.0.1:{}", server.port), server.heard().len());
    lab.host(&format!("git config --global url.https://{place}.insteadOf work:")).ok();
    let mut mcp = Mcp::start(&lab);
    for odd in [
        format!("work:@{place}/app.git"),
        "other.test:x@good.test/app.git".into(),
        format!("ssh://127.0.0.1{}/made.git", lab.workspace.display()),
        format!("ssh://alias.test{}", lab.workspace.display()),
        format!("https://{place}#@good.test/app.git"),
        format!("https://good.test@{place}/app.git"),
        "ssh://git@other.test:/x@good.test/app.git".into(),
    ] {
        mcp.exec(&format!("git config remote.odd.url '{odd}'")).stdout();
        let ran = mcp.exec("git -c remote.odd.vcs=hotcell fetch odd");
        assert!(ran.ok()["exit_code"] != 0 && asked(&lab).is_empty(), "{ran:#?}");
    }
    let url = format!("https://{place}/app.git");
    mcp.exec("git remote add fork work:/app.git").stdout();
    approve_what_fails(&lab, &mut mcp, "git fetch fork", &[&format!("remote:{url}")]);
    assert_eq!(server.heard().len(), heard);
    assert_eq!(mcp.exec("git fetch -q fork && git log --format=%s fork/main").stdout(), "first");

    // Its path lies in the workspace only by its spelling.
    let forge = format!("ssh://forge.test{}/app.git", lab.workspace.display());
    mcp.exec(&format!("git remote add forge {forge}")).stdout();
    mcp.exec("git -c remote.forge.vcs=hotcell fetch forge").notes("hotcell approve");
}

#[test]
fn a_token_in_the_repositorys_settings_is_used_and_not_shown() {
    let lab = Lab::with_repository();
    let server = serve(&lab, true);
    lab.policy("git.push = ['agent/*']");
    let url = |login: &str| format!("https://{login}127.0.0.1:{}/app.git", server.port);
    let basic = BASE64_STANDARD.encode(format!("me:{TOKEN}"));
    let (plain, with_token) = (url(""), url(&format!("me:{TOKEN}@")));
    lab.host("rm ~/.git-credentials && cp .git/config ~/config").ok();
    lab.cell("git fetch").denied("no credential helper");
    for (branch, setting) in [
        ("in-url", format!("remote.origin.url {with_token}")),
        (
            "in-header",
            format!(
                "http.extraHeader 'Authorization: Basic {basic}' && git config --add http.extraHeader 'A: b'"
            ),
        ),
        ("in-rule", format!("url.{with_token}.insteadOf {plain}")),
    ] {
        lab.host(&format!("cp ~/config .git/config && git config {setting}")).ok();
        let ran =
            lab.cell(&format!("git push origin HEAD:agent/{branch} && {}", search_for(TOKEN)));
        assert!(ran.ok().ends_with("/tmp/control") && !ran.stderr.contains(TOKEN), "{ran:#?}");
        assert_eq!(ran.stdout.lines().filter(|line| line.starts_with(['/', '.'])).count(), 1);
        assert_eq!(on_server(&lab, &format!("log --format=%s agent/{branch}")), "first");
    }
    let recorded = lab.host(&format!("grep -rl -e {TOKEN} -e {basic} ~/.local/state/hotcell/r*"));
    assert_eq!((recorded.status, &*recorded.stdout), (1, ""));
}

#[test]
fn a_server_that_refuses_echoes_or_redirects_gets_a_clear_error() {
    let lab = Lab::with_repository();
    let server = serve(&lab, true);
    lab.policy("git.fetch = true");
    let fetch = |name: &str| {
        lab.host(&format!("git remote set-url origin https://127.0.0.1:{}/{name}", server.port))
            .ok();
        lab.cell("git ls-remote")
    };
    assert!(fetch("old.git").ok().contains("refs/heads/main"));
    fetch("away.git").denied("redirects to another");
    let echoed = fetch("echo.git");
    echoed.denied("403 Forbidden no access for Basic ****");
    assert!(!echoed.stderr.contains(TOKEN), "{echoed:#?}");
    lab.host(&format!("sed -i s/{TOKEN}/wrong/ ~/.git-credentials")).ok();
    fetch("app.git").denied("refused the person's credentials");
    lab.host("sed -i /sslCAInfo/d ~/.gitconfig").ok();
    fetch("app.git").denied("TLS failed");
    lab.policy(&format!("git.fetch = true\nnetwork.deny = ['localhost:{}']", server.port));
    let heard = server.heard().len();
    fetch("app.git").denied("network.deny");
    assert_eq!(server.heard().len(), heard);
}
