//! Notes on what the cell's kernel refused by itself, where no question reached the brain.
//! They are found in a command's line and output.

use std::io;
use std::net::{IpAddr, SocketAddr};

use hotcell_net::{authority, host_listens, mentions};
use hotcell_policy::Destination;
use hotcell_protocol::message::{ListenError, RESOLVER, is_beneath_localhost};
use memchr::memmem;

use super::Relay;

/// A cell can print what it likes, so it learns of only this many ports whether the host has a
/// server there.
const MOST_DISCLOSED: usize = 16;

const NOT_CONNECTED: [&str; 8] = [
    "onnection refused",
    "ECONNREFUSED",
    "ailed to connect",
    "ould not connect",
    "an't connect",
    "ConnectException",
    "is unreachable",
    "ENETUNREACH",
];
const PORT_TAKEN: [&str; 3] = ["ddress already in use", "ddress in use", "EADDRINUSE"];
const ENGINES: [&str; 4] = ["docker", "docker-compose", "podman", "podman-compose"];
const NO_ENGINE: [&str; 4] = [
    "onnect to the Docker daemon",
    "docker.sock",
    "docker: command not found",
    "docker: not found",
];

impl Relay {
    /// The notes for a command that has ended, with all else that waits to be told.
    pub(crate) fn explain(&self, line: &str, output: &[u8], failed: bool) -> Vec<String> {
        let says =
            |words: &[&str]| words.iter().any(|it| memmem::find(output, it.as_bytes()).is_some());
        let text = format!("{}\n{line}", String::from_utf8_lossy(output));
        self.settle(&text);
        if says(&NOT_CONNECTED) || failed && output.trim_ascii().is_empty() {
            // A command that succeeded may only have shown a log, with many other addresses in it.
            let counts = |row: &&str| failed || NOT_CONNECTED.iter().any(|it| row.contains(it));
            let rows: Vec<_> = text.lines().filter(counts).chain([line]).collect();
            mentions(&rows.join("\n"))
                .into_iter()
                .for_each(|(host, port)| self.explain_mention(&host, port));
        }
        if says(&PORT_TAKEN) {
            self.explain_taken_port();
        }
        if failed && (says(&NO_ENGINE) || runs_engine(line)) {
            self.note(
                "A cell cannot use a container engine, since that would lead out of it. A person \
                 can run this on the host, and allow each port that it serves as \
                 \"localhost:PORT\" in `network.allow`; `sandbox_request` asks for one."
                    .into(),
            );
        }
        self.take_notes()
    }

    fn explain_mention(&self, host: &str, port: u16) {
        let mut state = self.state();
        let address = host.parse::<IpAddr>().ok();
        let is_own = is_beneath_localhost(host) && !state.names.has(host);
        if is_own || matches!(host, "localhost" | "127.0.0.1" | "0.0.0.0") {
            let is_ours = state.published.values().any(|window| window.at.port() == port);
            if is_ours || state.listeners.contains_key(&(RESOLVER, port).into()) {
                return;
            }
            let disclosed = &mut state.refusals.disclosed;
            let may_look = disclosed.len() < MOST_DISCLOSED || disclosed.contains(&port);
            disclosed.extend(may_look.then_some(port));
            drop(state);
            if !may_look {
                self.note(
                    "The cell has a localhost of its own. To reach a server of the host, ask for \
                     \"localhost:PORT\" with `sandbox_request`."
                        .into(),
                );
            } else if host_listens(port) {
                self.state().learn("localhost", port);
                self.refuse("localhost", Some(port));
            }
        } else if state.allows(host, port) {
            let unusable = address.is_some_and(|it| state.refusals.unusable.contains(&it));
            drop(state);
            if unusable {
                self.note(format!(
                    "{} is allowed, but this cell can reach it only by a name. A person can give \
                     it one in `network.pin`, and allow that.",
                    authority(host, port)
                ));
            }
        } else if state.names.has(host)
            || address.is_some_and(|it| !it.is_loopback()) && host.parse::<Destination>().is_ok()
        {
            state.learn(host, port);
            drop(state);
            self.refuse(host, Some(port));
        }
    }

    fn explain_taken_port(&self) {
        let state = self.state();
        let named = state.names.iter().flat_map(|(name, _)| state.ports_of(name));
        let mut ports: Vec<_> = state.listeners.keys().map(SocketAddr::port).chain(named).collect();
        drop(state);
        ports.sort_unstable();
        ports.dedup();
        if !ports.is_empty() {
            let ports: Vec<_> = ports.iter().map(u16::to_string).collect();
            self.note(format!(
                "The cell listens for its allowed destinations on these ports: {}. A server that \
                 wants one of them must bind a single address, such as 127.0.0.1, in place of \
                 0.0.0.0, and cannot have one that is allowed as \"localhost:PORT\".",
                ports.join(", ")
            ));
        }
    }

    pub(super) fn explain_cannot_listen(&self, at: SocketAddr, why: ListenError) {
        let mut state = self.state();
        let is_door = state.listeners.contains_key(&at);
        let host = state.listeners.get(&at).map(String::as_str).or(state.names.at(at.ip()));
        let what = match host {
            Some(host) => authority(host, at.port()),
            None if at == (RESOLVER, 53).into() && !state.policy.network.allow.is_empty() => {
                "any name".to_owned()
            }
            None => return,
        };
        let cause = match why {
            // It may be listed only so that a name can lead there. It is told when it is tried.
            ListenError::NoAddress if is_door => {
                state.refusals.unusable.insert(at.ip());
                return;
            }
            ListenError::NoAddress => io::ErrorKind::AddrNotAvailable.to_string(),
            ListenError::Taken => format!(
                "a server in the cell has port {}, and gets those connections. Have it bind \
                 another port, or an address of its own",
                at.port()
            ),
            ListenError::Errno(errno) => io::Error::from_raw_os_error(errno).to_string(),
        };
        drop(state);
        self.note(format!("The cell cannot reach {what}: {cause}."));
    }
}

/// Whether one of the line's commands is an engine's client.
fn runs_engine(line: &str) -> bool {
    line.split([';', '&', '|', '(', '\n']).any(|command| {
        let is_prelude = |word: &&str| {
            word.contains('=') || ["sudo", "exec", "env", "bash", "sh", "-c"].contains(word)
        };
        let program = command.split_whitespace().find(|word| !is_prelude(word));
        program.and_then(|path| path.rsplit('/').next()).is_some_and(|it| ENGINES.contains(&it))
    })
}

#[cfg(test)]
mod tests {
    use super::runs_engine;

    #[test]
    fn an_engine_counts_only_as_the_program() {
        for line in ["docker compose up", "cd a && A=1 /usr/bin/podman ps", "bash -c docker ps"] {
            assert!(runs_engine(line), "{line}");
        }
        assert!(!runs_engine("grep docker notes; cat docker"));
    }
}
