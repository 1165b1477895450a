//! Secrets that a cell uses but cannot read.

mod brokered;
mod clients;
mod exposed;
mod http2;
mod java;
mod rules;
mod sources;
mod traces;

use std::io::{self, Read, Write};
use std::ops::Deref;
use std::sync::Mutex;
use std::sync::mpsc::channel;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hotcell_tests::{Heard, Lab, PATIENCE, TlsMock, TlsPeer};

const VALUE: &str = "sesame/4f1c+9b27e6d0a853";
const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
/// A request that carries the secret. The URL follows.
const CURL: &str = r#"curl -sS -H "Authorization: Bearer $TOKEN""#;

/// A lab whose secret `TOKEN` is for `api.test`. The mock also answers as `other.test`, which is
/// merely allowed. In the cell, `$API` and `$OTHER` are their URLs.
struct Site {
    lab: Lab,
    mock: TlsMock,
}

impl Site {
    fn on(lab: Lab) -> Self {
        Self::with(lab, "")
    }

    /// `more` are further tables of the policy.
    fn with(mut lab: Lab, more: &str) -> Self {
        let mock = api(&["api.test", "other.test"]);
        lab.set_env("HOST_TOKEN", VALUE);
        let site = Self { lab, mock };
        site.write("~/mock.pem", &site.mock.ca);
        site.policy(&(site.usual_policy() + more));
        site
    }

    fn usual_policy(&self) -> String {
        let port = self.mock.port;
        format!(
            "[network]\nallow = ['other.test:{port}']\nca_files = ['~/mock.pem']\n\
             pin = {{ 'api.test' = '127.0.0.1', 'other.test' = '127.0.0.1' }}\n\
             [env.set]\nAPI = 'https://api.test:{port}'\nOTHER = 'https://other.test:{port}'\n\
             [secrets.TOKEN]\nfrom_env = 'HOST_TOKEN'\nhosts = ['api.test:{port}']\n"
        )
    }

    #[track_caller]
    fn last(&self) -> Heard {
        self.mock.heard().pop().expect("the mock heard a request")
    }
}

impl Deref for Site {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

fn stars(of: &str) -> String {
    "*".repeat(of.len())
}

fn reply(peer: &mut TlsPeer, status: &str, body: &str) -> io::Result<()> {
    write!(peer.get_mut(), "HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

fn chunk(peer: &mut TlsPeer, text: &str) -> io::Result<()> {
    write!(peer.get_mut(), "{:x}\r\n{text}\r\n", text.len())?;
    peer.get_mut().flush()
}

fn api(names: &[&str]) -> TlsMock {
    let (go_on, told) = channel();
    let told = Mutex::new(told);
    TlsMock::start(names, move |request, peer| {
        let given = request.header("authorization");
        let is_git = request.path.starts_with("/repo.git/");
        match request.path.as_str() {
            "/echo" => reply(peer, &format!("200 OK\r\nEcho: {given}"), &format!("<{given}>")),
            "/away" => {
                let there = request.header("host").replace("api", "other");
                reply(peer, &format!("302 Found\r\nLocation: https://{there}/{VALUE}"), "")
            }
            "/packed" => reply(peer, "200 OK\r\nContent-Encoding: gzip", given),
            "/nonsense" => peer.get_mut().write_all(b"nonsense\r\n\r\n"),
            "/until-closed" => {
                write!(peer.get_mut(), "HTTP/1.0 200 OK\r\n\r\n{given} s")?;
                peer.get_mut().flush()?;
                Err(io::ErrorKind::ConnectionAborted.into())
            }
            // The second event waits until the client has seen the first.
            "/events" => {
                write!(peer.get_mut(), "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")?;
                let (start, rest) = VALUE.split_at(9);
                chunk(peer, &format!("data: first\n\ndata: {start}"))?;
                told.lock().unwrap().recv_timeout(PATIENCE).map_err(io::Error::other)?;
                chunk(peer, &format!("{rest}\n\n"))?;
                chunk(peer, "")
            }
            "/go-on" => reply(peer, "200 OK", go_on.send(()).map_or("late", |()| "")),
            // Answers one empty frame, with a message whose end could start the value.
            "/socket" => {
                let head = "HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket";
                write!(peer.get_mut(), "{head}\r\n\r\n")?;
                peer.get_mut().flush()?;
                peer.read_exact(&mut [0; 6])?;
                let message = format!("{given} s");
                peer.get_mut()
                    .write_all(&[&[0x81, message.len() as u8], message.as_bytes()].concat())
            }
            _ if is_git && given != format!("Basic {}", STANDARD.encode(format!("me:{VALUE}"))) => {
                reply(peer, "401 Unauthorized\r\nWWW-Authenticate: Basic realm=\"mock\"", "")
            }
            "/repo.git/HEAD" => reply(peer, "200 OK", "ref: refs/heads/main\n"),
            _ if is_git => reply(peer, "200 OK", &format!("{COMMIT}\trefs/heads/main\n")),
            "/simple/demo/" => reply(
                peer,
                "200 OK\r\nContent-Type: text/html",
                "<a href='demo-1.2.tar.gz'>demo</a>",
            ),
            _ => reply(peer, "200 OK", "hello\n"),
        }
    })
}
