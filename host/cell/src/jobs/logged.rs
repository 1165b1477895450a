//! Puts a command, and what becomes of it, on the record.

use std::time::Instant;

use hotcell_protocol::message::Program;
use hotcell_record::Recorder;
use serde_json::{Value, json};

use super::JobId;
use crate::{CallError, Cell, Command, Progress, Status};

/// A command that is about to start.
pub struct Intent {
    recorder: Recorder,
    fields: Value,
}

pub struct Logged {
    recorder: Recorder,
    job: JobId,
    started: Instant,
    expired: bool,
    exited: bool,
}

impl Intent {
    pub fn of(cell: &Cell, command: &Command) -> Self {
        let mut fields = match &command.program {
            Program::Shell(line) => json!({"line": String::from_utf8_lossy(line)}),
            Program::Argv(words) => {
                let words = words.iter().map(|word| String::from_utf8_lossy(word));
                json!({"argv": Value::from_iter(words)})
            }
        };
        fields["cwd"] = command.cwd.to_string_lossy().into();
        if command.read_only {
            fields["read_only"] = true.into();
        }
        Self { recorder: cell.recorder().clone(), fields }
    }

    pub fn failed(mut self, error: &CallError) {
        self.fields["error"] = error.to_string().into();
        self.recorder.event("command", self.fields);
    }

    pub fn started(mut self, job: JobId) -> Logged {
        self.fields["job"] = job.into();
        self.recorder.event("command", self.fields);
        let (recorder, started) = (self.recorder, Instant::now());
        Logged { recorder, job, started, expired: false, exited: false }
    }
}

impl Logged {
    pub fn see(&mut self, progress: &Progress) {
        match progress {
            Progress::Expired => {
                self.expired = true;
                self.limit("time");
            }
            Progress::Hit(limit) => self.limit(limit.name()),
            Progress::Exited(exit) => {
                for why in &exit.refusals {
                    self.recorder.event("refusal", json!({"job": self.job, "why": why}));
                }
                let mut fields = match exit.status {
                    Status::Code(code) => json!({"state": "exited", "exit_code": code}),
                    Status::Signal(signal) => json!({"state": "killed", "signal": signal}),
                };
                if self.expired {
                    fields["state"] = "timed_out".into();
                }
                if exit.left_running {
                    fields["left_running"] = true.into();
                }
                self.exit(fields);
            }
            Progress::Ended(Err(why)) if !self.exited => {
                self.exit(json!({"state": "lost", "why": why.to_string()}));
            }
            Progress::Ended(Ok(ending)) if !self.exited => {
                let state = if self.expired { "timed_out" } else { "killed" };
                self.exit(json!({"state": state, "gone": ending.gone}));
            }
            _ => {}
        }
    }

    fn limit(&self, limit: &str) {
        self.recorder.event("limit", json!({"job": self.job, "limit": limit}));
    }

    fn exit(&mut self, mut fields: Value) {
        self.exited = true;
        fields["job"] = self.job.into();
        fields["ms"] = (self.started.elapsed().as_millis() as u64).into();
        self.recorder.event("exit", fields);
    }
}
