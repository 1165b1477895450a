//! `hotcell exec-server`, driven as Codex drives it, and by the real Codex.

mod bad_input;
mod codex;
mod files;
mod processes;
mod sandbox;

use base64::prelude::{BASE64_STANDARD, Engine};
use hotcell_tests::{Lab, Mcp};
use serde_json::{Value, json};

pub struct Executor<'a> {
    lab: &'a Lab,
    wire: Mcp,
    /// The `sandbox` of each request.
    sandbox: Value,
    started: u32,
}

/// What a process came to. Its streams are joined.
#[derive(Debug)]
pub struct Ran {
    code: i64,
    is_denied: bool,
    output: String,
}

impl<'a> Executor<'a> {
    fn start(lab: &'a Lab, options: &[&str]) -> Self {
        let mut wire = Mcp::over(lab.start(&[&["exec-server"], options].concat()));
        let hello = wire.request("initialize", json!({"clientName": "test"}));
        assert_eq!(hello["result"]["environmentInfo"]["shell"]["name"], "bash", "{hello}");
        wire.notify("initialized", json!({}));
        Self { lab, wire, sandbox: Value::Null, started: 0 }
    }

    /// The whole response to `fs/METHOD`.
    fn file(&mut self, method: &str, path: &str, mut params: Value) -> Value {
        (params["path"], params["sandbox"]) = (uri(self.lab, path), self.sandbox.clone());
        self.wire.request(&format!("fs/{method}"), params)
    }

    fn read(&mut self, path: &str) -> Result<Vec<u8>, String> {
        outcome(self.file("readFile", path, json!({}))).map(|it| decoded(&it["dataBase64"]))
    }

    fn write(&mut self, path: &str, content: impl AsRef<[u8]>) -> Result<(), String> {
        let params = json!({"dataBase64": BASE64_STANDARD.encode(content)});
        outcome(self.file("writeFile", path, params)).map(drop)
    }

    /// Starts `line` with these further parameters, and gives the process's id.
    fn begin(&mut self, line: &str, more: Value) -> Result<String, String> {
        self.started += 1;
        let id = format!("p{}", self.started);
        let mut params = json!({
            "processId": id, "argv": ["/bin/bash", "-lc", line], "cwd": uri(self.lab, ""),
            "env": {}, "envPolicy": {"inherit": "all", "ignoreDefaultExcludes": true},
            "tty": false, "sandbox": self.sandbox,
        });
        params.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        outcome(self.wire.request("process/start", params)).map(|_| id)
    }

    fn next_event(&mut self, id: &str) -> Value {
        self.wire.receive(|it| it["params"]["processId"] == id)
    }

    fn await_output(&mut self, id: &str, text: &str) {
        let mut output = Vec::new();
        while !String::from_utf8_lossy(&output).contains(text) {
            let event = self.next_event(id);
            assert_eq!(event["method"], "process/output", "{event} came before {text}");
            output.extend(decoded(&event["params"]["chunk"]));
        }
    }

    fn finish(&mut self, id: &str) -> Ran {
        let (mut output, mut exit, mut last) = (Vec::new(), Value::Null, None);
        loop {
            let event = self.next_event(id);
            let seq = event["params"]["seq"].as_u64().unwrap();
            assert!(last.replace(seq).is_none_or(|last| seq == last + 1), "{event}");
            match event["method"].as_str().unwrap() {
                "process/output" => output.extend(decoded(&event["params"]["chunk"])),
                "process/exited" => exit = event["params"].clone(),
                _ => break,
            }
        }
        Ran {
            code: exit["exitCode"].as_i64().unwrap(),
            is_denied: exit["sandboxDenied"] == true,
            output: String::from_utf8_lossy(&output).into(),
        }
    }

    fn run(&mut self, line: &str) -> Ran {
        let id = self.begin(line, json!({})).unwrap();
        self.finish(&id)
    }

    /// The result of `process/METHOD`.
    fn tell(&mut self, method: &str, id: &str, mut params: Value) -> Value {
        params["processId"] = id.into();
        outcome(self.wire.request(&format!("process/{method}"), params)).unwrap()
    }
}

impl Ran {
    #[track_caller]
    fn ok(&self) -> &str {
        assert!(self.code == 0 && !self.is_denied, "{self:#?}");
        self.output.trim_end()
    }
}

fn uri(lab: &Lab, path: &str) -> Value {
    format!("file://{}", lab.path(path).display()).trim_end_matches('/').into()
}

fn decoded(text: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(text.as_str().unwrap()).unwrap()
}

/// The result, or the error's code and message.
fn outcome(mut response: Value) -> Result<Value, String> {
    match response.get("error") {
        Some(error) => Err(format!("{} {}", error["code"], error["message"].as_str().unwrap())),
        None => Ok(response["result"].take()),
    }
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(outcome: Result<T, String>, words: &str) {
    assert!(outcome.as_ref().is_err_and(|error| error.contains(words)), "{outcome:?}");
}
