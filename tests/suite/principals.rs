//! What a client may do and see follows from its principal, whichever way it comes in.
//!
//! No command streams for an agent, so these tests ask a lasting cell's brain as a session does.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use base64::prelude::{BASE64_STANDARD, Engine};
use hotcell_protocol::encode;
use hotcell_protocol::message::{Fence, Program, Terminal, WindowSize};
use hotcell_tests::{Lab, Lasting, PATIENCE};
use serde_json::{Value, json};

const VALUE: &str = "sesame/4f1c+9b27e6d0a853";
const POLICY: &str = "[secrets.TOKEN]\nfrom_env = 'HOST_TOKEN'\nexpose = true\n\
                      [roles.listed]\ncommands = ['cat', 'tty']\n";
/// The tags of frames.
const MESSAGE: u8 = 0;
const STDIN: u8 = 1;
const STDOUT: u8 = 2;
const STDERR: u8 = 3;
const TERMINAL: u8 = 4;

fn lab() -> Lasting {
    let mut lab = Lab::new();
    lab.set_env("HOST_TOKEN", VALUE);
    lab.policy(POLICY);
    Lasting::up(lab)
}

fn stars() -> String {
    "*".repeat(VALUE.len())
}

fn agent(role: Option<&str>) -> Value {
    json!({"agent": {"role": role}})
}

fn person(role: Option<&str>) -> Value {
    json!({"person": {"role": role}})
}

fn coded(bytes: Vec<u8>) -> Value {
    BASE64_STANDARD.encode(bytes).into()
}

/// The body of a request for the bash line `line`.
fn command(principal: &Value, line: &str) -> Value {
    json!({
        "settings": {"principal": principal, "folder": {}, "max_output": 1000},
        "line": line,
        "exec": {
            "program": coded(encode(&Program::Shell(line.into()))),
            "offered": [], "env": [], "plain_output": false, "stdin": false,
            "terminal": coded(encode(&None::<Terminal>)),
            "deadline_outlives_command": true, "foreground": true, "job_control": false,
            "withheld": [], "fence": coded(encode(&None::<Fence>)),
        },
    })
}

/// The command's stderr, and only that, goes to a terminal.
fn with_terminal(mut command: Value) -> Value {
    let size = WindowSize { rows: 24, cols: 80 };
    let terminal = Terminal { size, stdin: false, stdout: false, stderr: true };
    command["exec"]["terminal"] = coded(encode(&Some(terminal)));
    command
}

/// One accepted request, with the output that it has brought so far, by tag.
struct Connection {
    stream: UnixStream,
    output: [String; 5],
}

impl Connection {
    fn open(lab: &Lab, request: Value) -> Self {
        let mut sockets = lab.path("~/.local/state/hotcell/run").read_dir().unwrap();
        let stream = UnixStream::connect(sockets.next().unwrap().unwrap().path()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut connection = Self { stream, output: Default::default() };
        let message = json!({"version": crate::control::VERSION, "request": request});
        connection.send(MESSAGE, &message.to_string());
        assert_eq!(connection.message(), "accepted");
        connection
    }

    fn send(&mut self, tag: u8, body: &str) {
        let frame = [&(body.len() as u32).to_le_bytes()[..], &[tag], body.as_bytes()].concat();
        self.stream.write_all(&frame).unwrap();
    }

    /// Reads one frame, and returns it if it is a message.
    fn frame(&mut self) -> Option<Value> {
        let mut header = [0; 5];
        self.stream.read_exact(&mut header).unwrap();
        let mut body = vec![0; u32::from_le_bytes(header[..4].try_into().unwrap()) as usize];
        self.stream.read_exact(&mut body).unwrap();
        self.output[usize::from(header[4])] += &String::from_utf8_lossy(&body);
        (header[4] == MESSAGE).then(|| serde_json::from_slice(&body).unwrap())
    }

    fn message(&mut self) -> Value {
        std::iter::repeat_with(|| self.frame()).flatten().next().unwrap()
    }

    fn shown(&self, tag: u8) -> &str {
        &self.output[usize::from(tag)]
    }

    fn await_output(&mut self, tag: u8, text: &str) {
        while !self.shown(tag).contains(text) {
            self.frame();
        }
    }

    /// Reads up to the job's end, or the request's failure.
    fn finish(mut self) -> Self {
        while !["ended", "failed"].contains(&key(&self.message())) {}
        self
    }
}

fn key(message: &Value) -> &str {
    message.as_object().and_then(|it| it.keys().next()).map_or("", String::as_str)
}

fn streamed(lab: &Lab, command: Value) -> Connection {
    Connection::open(lab, json!({"exec": command})).finish()
}

fn kept(lab: &Lab, command: Value) -> Value {
    Connection::open(lab, json!({"run": command})).message()
}

#[test]
fn a_stream_is_redacted_for_an_agent_and_exact_for_a_person() {
    let lab = lab();
    let line = "echo $TOKEN; echo $TOKEN >&2";
    for (principal, shown) in [
        (agent(None), stars()),
        (agent(Some("reviewer")), stars()),
        (person(None), VALUE.to_owned()),
        (person(Some("reviewer")), VALUE.to_owned()),
    ] {
        let ran = streamed(&lab, command(&principal, line));
        assert_eq!([ran.shown(STDOUT), ran.shown(STDERR)], [&format!("{shown}\n"); 2]);
        // Any agent can read what is kept, so that is redacted for a person too.
        let finished = &kept(&lab, command(&principal, line))["finished"];
        assert_eq!(finished["stdout"], format!("{}\n", stars()));
    }
    assert_eq!(lab.exec("echo $TOKEN").ok(), VALUE);
    assert_eq!(lab.hotcell(&["run", "--role", "reviewer", "printenv", "TOKEN"]).ok(), VALUE);
}

#[test]
fn an_agents_stream_is_redacted_across_chunks_on_each_channel() {
    let lab = lab();
    let line = r#"both() { printf %s "$1"; printf %s "$1" >&2; }
        both "half:${TOKEN:0:9}"; until [ -e go ]; do sleep .02; done; both "${TOKEN:9}:ses""#;
    let request = json!({"exec": with_terminal(command(&agent(None), line))});
    let mut running = Connection::open(&lab, request);
    running.await_output(STDOUT, "half:");
    running.await_output(TERMINAL, "half:");
    lab.write("go", "");
    let ran = running.finish();
    assert_eq!([ran.shown(STDOUT), ran.shown(TERMINAL)], [&format!("half:{}:ses", stars()); 2]);
}

#[test]
fn a_flood_to_an_agent_keeps_its_length_and_shows_no_value() {
    let lab = lab();
    let ran = streamed(&lab, command(&agent(None), "yes $TOKEN | head -n 50000"));
    assert!(ran.shown(STDOUT) == format!("{}\n", stars()).repeat(50_000));
}

#[test]
fn the_notes_of_an_agents_stream_are_redacted() {
    let mut lab = Lab::new();
    lab.set_env("HOST_TOKEN", "Sesame4F1c9B27e6");
    lab.policy(POLICY);
    let lab = Lasting::up(lab);
    let ran = streamed(&lab, command(&agent(None), "curl -sS $TOKEN"));
    assert!(ran.shown(MESSAGE).contains("**************** was refused"), "{:?}", ran.output);
    assert!(!ran.output.concat().to_lowercase().contains("sesame4f1c"), "{:?}", ran.output);
}

#[test]
fn a_read_only_role_holds_for_streamed_and_kept_commands() {
    let lab = lab();
    for (name, principal) in [("agent", agent as fn(_) -> _), ("person", person)] {
        for (role, may_write) in [(Some("reviewer"), false), (None, true)] {
            streamed(&lab, command(&principal(role), &format!("touch {name}-streamed")));
            kept(&lab, command(&principal(role), &format!("touch {name}-kept")));
            let made = ["streamed", "kept"].map(|how| lab.exists(format!("{name}-{how}")));
            assert_eq!(made, [may_write; 2], "{name}");
        }
    }
}

#[test]
fn a_list_of_commands_holds_for_streamed_and_kept_commands() {
    let lab = lab();
    lab.write("notes", "read");
    for principal in [agent(Some("listed")), person(Some("listed"))] {
        let allowed = command(&principal, "cat notes");
        assert_eq!(streamed(&lab, allowed.clone()).shown(STDOUT), "read");
        assert_eq!(kept(&lab, allowed.clone())["finished"]["stdout"], "read");

        let mut steered = allowed.clone();
        steered["exec"]["env"] = json!([[{"Unix": b"A"}, {"Unix": b"b"}]]);
        for (refused, why) in [
            (command(&principal, "touch made"), "not on the list"),
            (command(&principal, "cat notes >made"), "may not run this command"),
            (steered, "may not give a command variables"),
        ] {
            assert!(streamed(&lab, refused.clone()).shown(MESSAGE).contains(why));
            assert!(kept(&lab, refused)["failed"].as_str().unwrap().contains(why));
        }
        assert!(!lab.exists("made"));

        let mut attended = with_terminal(allowed);
        attended["exec"]["stdin"] = true.into();
        let started = &Connection::open(&lab, json!({"exec": attended})).message()["started"];
        assert_eq!([&started["stdin"], &started["terminal"]], [false; 2]);
    }
}

#[test]
fn a_role_holds_for_whoever_attaches() {
    let lab = lab();
    let attach = |principal, job: &Value| {
        Connection::open(&lab, json!({"attach": {"principal": principal, "job": job}}))
    };
    let writers = &lab.call("exec", json!({"command": "cat", "background": true}))["job"];
    for principal in [agent(Some("reviewer")), person(Some("listed"))] {
        let refusal = attach(principal, writers).message();
        assert!(refusal["failed"].as_str().unwrap().contains("belongs to another role"));
    }
    let mut attached = attach(agent(None), writers);
    attached.send(STDIN, &format!("{VALUE}\n"));
    attached.await_output(STDOUT, &stars());

    let arguments = json!({"command": "cat", "tty": true, "background": true}).to_string();
    let call = ["call", "--cell", "project", "--role", "listed", "exec", &arguments];
    let mut attached = attach(agent(Some("listed")), &lab.hotcell(&call).json()["job"]);
    assert_eq!(key(&attached.message()), "attached");
    attached.send(STDIN, "typed\n");
    assert!(attached.message()["note"].as_str().unwrap().contains("may not give a command input"));
}
