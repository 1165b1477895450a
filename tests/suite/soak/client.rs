//! One agent, which checks each answer that it gets.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use hotcell_tests::{Answer, Lab, Mcp};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Dice, Tally};

pub struct Client<'a> {
    lab: &'a Lab,
    tally: &'a Tally,
    dice: Dice,
    name: String,
    mcp: Mcp,
    /// The count of upsets when the last turn that went well began.
    upsets: u64,
}

fn connect(lab: &Lab) -> Mcp {
    Mcp::with_options(lab, &["--cell", "project"])
}

impl<'a> Client<'a> {
    pub fn new(lab: &'a Lab, tally: &'a Tally, number: u64, dice: Dice) -> Self {
        let (name, upsets) = (format!("client-{number}"), tally.upsets.load(SeqCst));
        std::fs::create_dir_all(lab.path(&name)).unwrap();
        Self { lab, tally, dice, name, mcp: connect(lab), upsets }
    }

    pub fn work_until(mut self, end: Instant) {
        while Instant::now() < end {
            let upsets = self.tally.upsets.load(SeqCst);
            match self.turn() {
                Ok(()) => self.upsets = upsets,
                Err(answer) => {
                    let is_excused =
                        upsets % 2 == 1 || self.tally.upsets.load(SeqCst) != self.upsets;
                    assert!(is_excused, "a call failed in a cell that nobody killed: {answer:#?}");
                }
            }
        }
        self.mcp.finish().ok();
    }

    fn turn(&mut self) -> Result<(), Answer> {
        let word = format!("word{}", self.dice.roll(u64::MAX));
        match self.dice.roll(20) {
            0 => self.die(),
            1..3 => self.kill_a_job(),
            3..5 => self.exec("seq 100000; setsid sleep 0.2 >/dev/null 2>&1 &", "100000\n"),
            5..9 => self.exec(&format!("echo {word} | tee {}.log", self.name), &word),
            9..13 => self.change_a_file(&word),
            13..15 => self.plan(&word),
            _ => self.count(),
        }
    }

    fn call(
        &mut self,
        tool: &str,
        arguments: Value,
        is_right: impl Fn(&Answer) -> bool,
    ) -> Result<Answer, Answer> {
        self.tally.calls.fetch_add(1, SeqCst);
        let answer = self.mcp.call(tool, arguments);
        if !answer.is_error && is_right(&answer) { Ok(answer) } else { Err(answer) }
    }

    fn exec(&mut self, command: &str, output: &str) -> Result<(), Answer> {
        let arguments = json!({"command": command, "wait_ms": 150_000});
        self.call("exec", arguments, |it| it["exit_code"] == 0 && it.text.contains(output))
            .map(drop)
    }

    fn die(&mut self) -> Result<(), Answer> {
        self.mcp.begin("exec", json!({"command": "sleep 2 & sleep 2"}));
        let meanwhile = self.exec("echo meanwhile", "meanwhile");
        self.mcp.process.signal(Signal::KILL);
        self.tally.clients_killed.fetch_add(1, SeqCst);
        self.mcp = connect(self.lab);
        meanwhile
    }

    fn kill_a_job(&mut self) -> Result<(), Answer> {
        let upsets = self.tally.upsets.load(SeqCst);
        let start = json!({"command": "setsid sleep 20 & sleep 20", "background": true});
        let started = self.call("exec", start, |it| it["job"].is_u64())?;
        // A new brain counts its jobs afresh, so the number may now be another client's.
        if upsets % 2 == 1 || self.tally.upsets.load(SeqCst) != upsets {
            return Err(started);
        }
        self.call("job", json!({"action": "kill", "job": started["job"]}), |it| {
            it["gone"] == true
        })?;
        self.tally.jobs_killed.fetch_add(1, SeqCst);
        Ok(())
    }

    fn change_a_file(&mut self, word: &str) -> Result<(), Answer> {
        let path = format!("{}.txt", self.name);
        self.call("write_file", json!({"path": path, "content": "old\n"}), |_| true)?;
        let patch =
            format!("*** Begin Patch\n*** Update File: {path}\n-old\n+{word}\n*** End Patch");
        self.call("apply_patch", json!({"patch": patch}), |_| true)?;
        assert_eq!(self.lab.read(&path), format!("{word}\n"));
        self.call("search", json!({"pattern": word}), |it| it.text.contains(&path)).map(drop)
    }

    fn plan(&mut self, word: &str) -> Result<(), Answer> {
        self.call("todo", json!({"scope": self.name, "todos": [word]}), |_| true)?;
        let read = self.call("todo", json!({"scope": self.name}), |_| true)?;
        assert!(read.text.contains(word), "a plan was lost: {read:#?}");
        Ok(())
    }

    fn count(&mut self) -> Result<(), Answer> {
        let confirmed = self.tally.confirmed.load(SeqCst);
        let read = self.call("workflow", json!({"action": "read", "name": "counter"}), |_| true)?;
        let count = read["value"].as_u64().unwrap_or(0);
        assert!(count >= confirmed, "the counter fell from {confirmed}: {read:#?}");
        let write = json!({
            "action": "write", "name": "counter", "value": count + 1, "if_revision": read["revision"],
        });
        match self.call("workflow", write, |_| true) {
            Ok(_) => drop(self.tally.confirmed.fetch_add(1, SeqCst)),
            Err(answer) if answer.text.contains("conflict") => {}
            Err(answer) => {
                self.tally.unknown.fetch_add(1, SeqCst);
                return Err(answer);
            }
        }
        Ok(())
    }
}
