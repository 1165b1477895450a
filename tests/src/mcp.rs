//! A small MCP client. It has no thread of its own, so a benchmark can time it.

use std::io::{BufRead, BufReader, Write};
use std::ops::Index;
use std::process::{ChildStdout, Command, Stdio};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::{Value, json};

use crate::{Lab, Outcome, PATIENCE, Process};

/// A running `hotcell mcp`. Any number of requests may be open at once.
pub struct Mcp {
    pub process: Process,
    output: BufReader<ChildStdout>,
    last_id: u64,
    /// Messages that came while another was awaited.
    unclaimed: Vec<Value>,
}

/// The result of a tool. Indexing gives its structured fields.
#[derive(Debug, Clone)]
pub struct Answer {
    pub is_error: bool,
    pub text: String,
    pub fields: Value,
}

impl Mcp {
    #[track_caller]
    pub fn start(lab: &Lab) -> Self {
        Self::with_options(lab, &[])
    }

    /// Starts `hotcell mcp` with these options, and shakes hands.
    #[track_caller]
    pub fn with_options(lab: &Lab, options: &[&str]) -> Self {
        Self::over(lab.start(&[&["mcp"], options].concat())).shake_hands()
    }

    /// Starts a command that is or becomes the server, and shakes hands.
    #[track_caller]
    pub fn spawn(server: &mut Command) -> Self {
        server.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Self::over(Process::spawn(server)).shake_hands()
    }

    #[track_caller]
    pub fn shake_hands(mut self) -> Self {
        let hello = json!({
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "clientInfo": {"name": "hotcell-tests", "version": "0"},
        });
        let reply = self.request("initialize", hello);
        assert_eq!(reply["result"]["serverInfo"]["name"], "hotcell", "{reply}");
        self.notify("notifications/initialized", json!({}));
        self
    }

    /// Takes a server whose input and output are piped, with no handshake.
    pub fn over(mut process: Process) -> Self {
        let output = BufReader::with_capacity(64 << 10, process.stdout.take().expect("a pipe"));
        Self { process, output, last_id: 0, unclaimed: Vec::new() }
    }

    /// Calls a tool and waits for its result.
    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Answer {
        let id = self.begin(tool, arguments);
        self.answer(id)
    }

    /// Runs a command line, and waits as long as a test may.
    #[track_caller]
    pub fn exec(&mut self, command: &str) -> Answer {
        self.call("exec", json!({"command": command, "wait_ms": PATIENCE.as_millis() / 2}))
    }

    /// Starts a command line in the background, and returns its job.
    #[track_caller]
    pub fn background(&mut self, command: &str) -> Value {
        self.call("exec", json!({"command": command, "background": true})).ok()["job"].clone()
    }

    /// Calls `job` with this action and these further arguments.
    #[track_caller]
    pub fn job(&mut self, action: &str, job: &Value, mut arguments: Value) -> Answer {
        arguments["action"] = action.into();
        arguments["job"] = job.clone();
        if action == "wait" && arguments["wait_ms"].is_null() {
            arguments["wait_ms"] = json!(PATIENCE.as_millis() / 2);
        }
        self.call("job", arguments)
    }

    /// Calls a tool without waiting, and returns the request's id.
    #[track_caller]
    pub fn begin(&mut self, tool: &str, arguments: Value) -> u64 {
        self.send("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    #[track_caller]
    pub fn answer(&mut self, id: u64) -> Answer {
        let mut reply = self.receive(|message| message["id"] == id);
        let Some(text) = reply["result"]["content"][0]["text"].as_str().map(str::to_owned) else {
            panic!("not the result of a tool: {reply}");
        };
        let is_error = reply["result"]["isError"] == true;
        Answer { is_error, text, fields: reply["result"]["structuredContent"].take() }
    }

    #[track_caller]
    pub fn cancel(&mut self, id: u64) {
        self.notify("notifications/cancelled", json!({"requestId": id}));
    }

    /// Returns the whole reply, with its `result` or `error`.
    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.receive(|message| message["id"] == id)
    }

    #[track_caller]
    pub fn send(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        let id = self.last_id;
        let request = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        self.send_line(&request.to_string());
        id
    }

    #[track_caller]
    pub fn notify(&mut self, method: &str, params: Value) {
        self.send_line(&json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string());
    }

    #[track_caller]
    pub fn send_line(&mut self, line: &str) {
        let input = self.process.stdin.as_mut().expect("a pipe");
        input.write_all(format!("{line}\n").as_bytes()).expect("write to the server");
    }

    /// Waits for the first message that is `wanted`.
    #[track_caller]
    pub fn receive(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        if let Some(index) = self.unclaimed.iter().position(&wanted) {
            return self.unclaimed.remove(index);
        }
        loop {
            let message = self.next_message();
            if wanted(&message) {
                return message;
            }
            self.unclaimed.push(message);
        }
    }

    /// Whether a message with this method came while another was awaited.
    pub fn has_unclaimed(&self, method: &str) -> bool {
        self.unclaimed.iter().any(|message| message["method"] == method)
    }

    #[track_caller]
    fn next_message(&mut self) -> Value {
        if self.output.buffer().is_empty() {
            let patience = Timespec::try_from(PATIENCE).expect("a small duration");
            let ready = rustix::io::retry_on_intr(|| {
                poll(&mut [PollFd::new(self.output.get_ref(), PollFlags::IN)], Some(&patience))
            });
            assert_eq!(ready, Ok(1), "the server does not answer");
        }
        let mut line = String::new();
        let length = self.output.read_line(&mut line).expect("read from the server");
        assert!(length > 0, "the server closed its output");
        serde_json::from_str(&line).unwrap_or_else(|error| panic!("{error}: {line}"))
    }

    /// Closes the server's input, and waits for it to exit.
    #[track_caller]
    pub fn finish(self) -> Outcome {
        self.process.finish()
    }
}

impl Answer {
    /// Asserts that the tool did its work, whatever a command's exit code.
    #[track_caller]
    pub fn ok(&self) -> &Self {
        assert!(!self.is_error, "{self:#?}");
        self
    }

    /// Asserts that the command exited with 0, and returns stdout without its last newline.
    #[track_caller]
    pub fn stdout(&self) -> &str {
        assert!(self.ok()["state"] == "exited" && self["exit_code"] == 0, "{self:#?}");
        let stdout = self.string("stdout");
        stdout.strip_suffix('\n').unwrap_or(stdout)
    }

    #[track_caller]
    pub fn string(&self, field: &str) -> &str {
        self[field].as_str().unwrap_or_else(|| panic!("no string in {field}: {self:#?}"))
    }

    /// Asserts that the command printed the stand-in of a private file, and nothing else.
    #[track_caller]
    pub fn withheld(&self) -> &Self {
        assert!(crate::outcome::is_stand_in(self.stdout()), "{self:#?}");
        self
    }

    /// Asserts that the tool failed, with `words` in both forms of the result.
    #[track_caller]
    pub fn refused(&self, words: &str) -> &Self {
        assert!(self.is_error, "{self:#?}");
        let said = self.text.contains(words) && self.string("error").contains(words);
        assert!(said, "the error lacks {words:?}: {self:#?}");
        self
    }

    /// Asserts that a note holds `words`, in both forms of the result.
    #[track_caller]
    pub fn notes(&self, words: &str) -> &Self {
        let mut notes = self["notes"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let said = self.text.contains(words) && notes.any(|note| note.contains(words));
        assert!(said, "no note has {words:?}: {self:#?}");
        self
    }
}

impl Index<&str> for Answer {
    type Output = Value;

    fn index(&self, field: &str) -> &Value {
        &self.fields[field]
    }
}
