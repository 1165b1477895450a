//! Answers of the right kind, whose texts and lists are as bad as they can be.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hotcell_protocol::message::{
    Answer, Change, ChangeKind, Ending, Entry, EntryKind, Fault, FaultKind, FileOp, FileReply,
    FoundLine, Guidance, Guide, Hit, ImageFormat, Memory, Page, Relay, Reply, Request, Skill,
    StateOp, StateReply, Stored, Survivor, Todo, TodoList, TodoOwner, TodoStatus, Usage,
};
use hotcell_protocol::{Channel, Frame, WirePath};
use hotcell_tests::{Mcp, Outcome};
use serde_json::{Value, json};

use super::guest::{Stage, booted, peak_memory, runs};

/// Sets the clipboard, clears the screen in 7 and in 8 bits, rubs out, and reverses what follows.
const POISON: &str = "../kept-poison\x1b]52;c;AAAA\x07\x1b[2J\u{9b}2J\r\x08\x7f\u{202e}";

/// One call for each kind of answer.
pub fn calls() -> Vec<(&'static str, Value)> {
    let patch = "*** Begin Patch\n*** Delete File: a\n*** End Patch";
    vec![
        ("exec", json!({"command": "command"})),
        ("read_file", json!({"path": "a"})),
        ("write_file", json!({"path": "a", "content": ""})),
        ("apply_patch", json!({"patch": patch})),
        ("search", json!({"pattern": "a"})),
        ("list_dir", json!({})),
        ("view_image", json!({"path": "a"})),
        ("context", json!({})),
        ("todo", json!({})),
        ("workflow", json!({"action": "list"})),
        ("memory", json!({"action": "recall"})),
    ]
}

/// An answer with `text` in every text, and `count` items in its lists.
fn filled(request: &Request, text: &str, count: usize) -> Option<Answer> {
    let (path, text) = (|| WirePath::new(text), || text.to_owned());
    let todos = || vec![Todo { title: text(), status: TodoStatus::Pending }; count];
    Some(Ok(match request {
        Request::Usage => Reply::Usage(Usage { leases: Vec::new(), tmp_bytes: u64::MAX }),
        Request::Exec(_) => {
            let residual = vec![Survivor { pid: 1, name: text() }; count];
            Reply::Ended(Ending { gone: false, residual })
        }
        Request::File(call) => Reply::File(match call.op {
            FileOp::Read { .. } => {
                let most = Some(u64::MAX);
                let content = text().repeat(count).into();
                FileReply::Read(Page {
                    content,
                    total_lines: most,
                    next_line: most,
                    next_skip: most,
                })
            }
            FileOp::Write { .. } => FileReply::Written(path()),
            FileOp::Patch { .. } => {
                let kind = ChangeKind::Moved { from: path() };
                let changes = vec![Change { path: path(), kind }; count];
                FileReply::Patched { changes, drifted: true }
            }
            FileOp::Search(_) => {
                let line = Some(FoundLine { number: u64::MAX, text: text(), matched: true });
                FileReply::Found { hits: vec![Hit { path: path(), line }; count], cut: None }
            }
            FileOp::List { .. } => {
                let entry = Entry { path: path(), kind: EntryKind::Symlink { to: path() } };
                FileReply::Listed { entries: vec![entry; count], cut: None }
            }
            FileOp::Image { .. } => {
                FileReply::Image { path: path(), format: ImageFormat::Png, content: Vec::new() }
            }
            FileOp::Context { .. } => FileReply::Context(Guidance {
                files: vec![Guide { path: path(), content: text(), next_line: None }; count],
                skills: vec![Skill { name: text(), description: text(), path: path() }],
                omitted_skills: u64::MAX,
                notes: vec![text()],
            }),
            _ => FileReply::Scope(path()),
        }),
        Request::State(op) => {
            let found = match op {
                StateOp::ListTodos => {
                    let owner = TodoOwner { scope: text(), role: Some(text()) };
                    Stored::TodoLists(vec![TodoList { owner, todos: todos() }])
                }
                StateOp::ListDocuments => Stored::Documents(vec![(text(), u64::MAX); count]),
                StateOp::Recall { .. } => {
                    let (id, title, body, tags) = (text(), text(), text(), vec![text(); count]);
                    let memories = vec![Memory { id, title, body, tags, cut: true }];
                    Stored::Memories { memories, omitted: u64::MAX }
                }
                _ => Stored::Todos(todos()),
            };
            Reply::State(StateReply { found, notes: vec![text()] })
        }
        _ => return None,
    }))
}

/// Returns whether the poison is shown, in a harmless spelling.
#[track_caller]
fn is_shown_harmlessly(outcome: &Outcome) -> bool {
    let shown = [&*outcome.stdout, &outcome.stderr].concat();
    let is_obeyed = |c: char| c.is_control() && c != '\n' || c == '\u{202e}';
    assert!(!shown.contains(is_obeyed) && !shown.contains("panicked"), "{outcome:#?}");
    shown.contains("poison")
}

#[test]
fn no_text_of_the_hands_drives_the_terminal_or_names_a_file_to_write() {
    let failing = Arc::new(AtomicBool::new(false));
    let fails = failing.clone();
    let stage = Stage::new("", move |guest, call, request| {
        if fails.load(Ordering::SeqCst) && !matches!(request, Request::Shield(_)) {
            return Ok(Some(Err(Fault::new(FaultKind::Denied, POISON))));
        }
        if let Request::Exec(_) = request {
            guest.start(call)?;
            guest.send([Frame::Relay(Relay::Lookup { id: 1, name: POISON.into() })])?;
            // What `run` passes on is the command's own. A tool's result is the brain's.
            let output = Frame::Data { call, channel: Channel::Stderr, bytes: POISON.into() };
            guest.send(runs(request, "command").then_some(output))?;
            guest.exit(call).map(drop)?;
        }
        let boots = matches!(request, Request::Boot(_));
        Ok(boots.then(|| Ok(booted(vec![POISON.into()]))).or_else(|| filled(request, POISON, 2)))
    });
    let shows = |args: &[&str]| {
        let outcome = stage.hotcell(args);
        assert!(is_shown_harmlessly(&outcome), "{args:?}: {outcome:#?}");
    };
    let call_each = || {
        for (tool, arguments) in calls() {
            let outcome =
                stage.hotcell(&["call", "--cell", "project", tool, &arguments.to_string()]);
            assert!(is_shown_harmlessly(&outcome) || tool == "write_file", "{outcome:#?}");
        }
        shows(&["exec", "--", "true"]);
    };
    shows(&["run", "--", "true"]);
    shows(&["up"]);
    call_each();
    shows(&["status"]);
    shows(&["status", "--json"]);
    let read = stage.call("read_file", json!({"path": "a"}));
    assert_eq!(read["content"], POISON.repeat(2));

    failing.store(true, Ordering::SeqCst);
    call_each();
    is_shown_harmlessly(&stage.hotcell(&["down"]));
    shows(&["run", "--", "true"]);
    shows(&["doctor"]);
    for command in ["runs", "logs", "artifacts", "verify"] {
        is_shown_harmlessly(&stage.hotcell(&[command]));
        is_shown_harmlessly(&stage.hotcell(&[command, "--json"]));
    }
    stage.assert_nothing_written();
}

#[test]
fn a_list_longer_than_sound_hands_send_is_refused() {
    let stage = Stage::new("", |guest, call, request| {
        if let Request::Exec(_) = request {
            guest.start(call)?;
        }
        Ok(filled(request, "", 100_000))
    });
    let mut brain = Mcp::start(&stage);
    brain.call("read_file", json!({"path": "a"})).ok();
    let before = peak_memory(brain.process.id());
    for (tool, arguments) in calls() {
        let has_list = !matches!(tool, "read_file" | "write_file" | "view_image");
        let answer = brain.call(tool, arguments);
        assert!(answer.text.len() < 4096, "{tool} gave {} bytes", answer.text.len());
        let is_refused = answer["error"].as_str().is_some_and(|why| why.contains("more than"));
        assert_eq!(is_refused, has_list, "{tool}: {answer:#?}");
    }
    let after = peak_memory(brain.process.id());
    assert!(after - before < 48, "from {before} MiB to {after}");
}

#[test]
fn long_texts_are_cut_before_they_are_kept() {
    let stage = Stage::new("", |guest, call, request| {
        let long = || "long ".repeat(400_000);
        Ok(match request {
            Request::Boot(_) => Some(Ok(booted(vec![long()]))),
            Request::Exec(_) if runs(request, "sound") => None,
            Request::Exec(_) => {
                guest.start(call).and_then(|()| guest.exit(call)).map(drop)?;
                let fault = Err(Fault::new(FaultKind::Other, long()));
                if call % 2 == 0 { Some(fault) } else { filled(request, &long(), 1) }
            }
            _ => None,
        })
    });
    let mut brain = Mcp::start(&stage);
    assert!(brain.exec("sound").notes("long long").text.len() < 32 << 10);
    let before = peak_memory(brain.process.id());
    for _ in 0..24 {
        assert!(brain.exec("command").text.len() < 32 << 10);
    }
    let after = peak_memory(brain.process.id());
    assert!(after - before < 24, "from {before} MiB to {after}");
}
