//! The state worker's work, on a scratch folder.

use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use hotcell_protocol::message::{Memory, StateOp, Stored, Todo, TodoList, TodoOwner, TodoStatus};

use super::{documents, locks, memories, todos, worker};

struct Folder {
    scratch: tempfile::TempDir,
    locks: OwnedFd,
}

impl Folder {
    fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let locks = locks::open(&File::open(&scratch).unwrap().into()).unwrap();
        Self { scratch, locks }
    }

    /// What the first release wrote. Those files never change.
    fn of_version_1() -> Self {
        let folder = Self::new();
        let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/workflow/samples/v1");
        let mut copy = std::process::Command::new("cp");
        copy.arg("-R").arg(samples.join(".")).arg(folder.scratch.path());
        assert!(copy.status().unwrap().success());
        folder
    }

    fn ask(&self, op: StateOp) -> Result<Stored, String> {
        let reply = worker::serve(self.scratch.path(), self.locks.as_fd(), op);
        reply.map(|reply| reply.found).map_err(|fault| fault.message)
    }

    #[track_caller]
    fn refuses(&self, op: StateOp, words: &str) {
        let message = self.ask(op).unwrap_err();
        assert!(message.contains(words), "{message}");
    }

    fn files(&self, kind: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.scratch.path().join(kind)).unwrap();
        entries.map(|entry| entry.unwrap().path()).collect()
    }

    /// Copies a record until there are `count` of its kind.
    fn fill(&self, kind: &str, count: usize) {
        let files = self.files(kind);
        for number in files.len()..count {
            fs::copy(&files[0], files[0].with_file_name(format!("{number}.json"))).unwrap();
        }
    }

    fn recall(&self, query: &str, max_bytes: u64) -> (Vec<Memory>, u64) {
        match self.ask(StateOp::Recall { query: query.into(), max_bytes }) {
            Ok(Stored::Memories { memories, omitted }) => (memories, omitted),
            other => panic!("{other:?}"),
        }
    }

    fn titles(&self, query: &str) -> Vec<String> {
        self.recall(query, 10_000).0.into_iter().map(|memory| memory.title).collect()
    }
}

fn read(name: &str) -> StateOp {
    StateOp::ReadDocument { name: name.into(), strict: false }
}

fn write(name: &str, json: &str) -> StateOp {
    let json = (!json.is_empty()).then(|| json.to_owned());
    StateOp::WriteDocument { name: name.into(), json, if_revision: None }
}

fn record(title: &str, body: &str) -> StateOp {
    StateOp::Record { title: title.into(), body: body.into(), tags: Vec::new() }
}

fn owner(scope: &str) -> TodoOwner {
    TodoOwner { scope: scope.into(), role: None }
}

fn plan(scope: &str, status: TodoStatus, count: usize) -> StateOp {
    let todos = vec![Todo { title: "step".into(), status }; count];
    StateOp::WriteTodos(TodoList { owner: owner(scope), todos })
}

#[test]
fn version_1_opens() {
    let folder = Folder::of_version_1();
    let json = Some(r#"{"step":2,"owner":null}"#.to_owned());
    assert_eq!(folder.ask(read("Plan/1")), Ok(Stored::Document { json, revision: 3 }));
    let listed = Stored::Documents(vec![("Plan/1".into(), 3)]);
    assert_eq!(folder.ask(StateOp::ListDocuments), Ok(listed));
    assert_eq!(folder.ask(write("cleared", "1")), Ok(Stored::Revision(6)));

    let todo = |title: &str, status| Todo { title: title.into(), status };
    let steps = vec![
        todo("read", TodoStatus::Done),
        todo("fix", TodoStatus::InProgress),
        todo("test", TodoStatus::Pending),
    ];
    assert_eq!(folder.ask(StateOp::ReadTodos(owner("tasks/a"))), Ok(Stored::Todos(steps)));
    let reviewer = TodoOwner { role: Some("reviewer".into()), ..owner(".") };
    let review = Stored::Todos(vec![todo("review", TodoStatus::InProgress)]);
    assert_eq!(folder.ask(StateOp::ReadTodos(reviewer)), Ok(review));

    let (found, _) = folder.recall("build", 1000);
    assert_eq!((&*found[0].title, &*found[0].body), ("Tests", "Run make test."));
    folder.ask(StateOp::Forget { id: found[0].id.clone() }).unwrap();
    assert!(folder.files("memories").is_empty());
}

#[test]
fn a_newer_version_is_refused_and_untouched() {
    const NEWER: &str = r#"{"version":2,"shape":"other"}"#;
    let folder = Folder::of_version_1();
    let id = folder.recall("", 1000).0[0].id.clone();
    let files = ["documents", "todos", "memories"].map(|kind| folder.files(kind)).concat();
    files.iter().for_each(|file| fs::write(file, NEWER).unwrap());
    for op in [
        read("Plan/1"),
        write("Plan/1", "1"),
        write("Plan/1", ""),
        StateOp::ReadTodos(owner("tasks/a")),
        plan("tasks/a", TodoStatus::Done, 1),
        plan("tasks/a", TodoStatus::Done, 0),
        StateOp::Record {
            title: "Tests".into(),
            body: "Run make test.".into(),
            tags: vec!["build".into()],
        },
        StateOp::Forget { id },
    ] {
        folder.refuses(op, "newer hotcell");
    }
    assert!(files.iter().all(|file| fs::read_to_string(file).unwrap() == NEWER));
    assert_eq!(folder.ask(write("other", "1")), Ok(Stored::Revision(1)));
}

#[test]
fn no_name_leaves_its_folder_or_meets_another() {
    let folder = Folder::new();
    let long = "é".repeat(100);
    let names = ["..", "../locks", "/etc/x", "a/b", "a_b", "A/B", ".", "-", &long];
    for (number, name) in names.iter().enumerate() {
        assert_eq!(folder.ask(write(name, &number.to_string())), Ok(Stored::Revision(1)));
    }
    assert_eq!(folder.files("documents").len(), names.len());
    assert_eq!(folder.files(".").len(), ["documents", "locks", "writing"].len());
    folder.refuses(write(&format!("{long}x"), "1"), "the limit is 200");
    folder.refuses(write("a\0b", "1"), "control character");
    folder.refuses(write(" ", "1"), "empty");
}

#[test]
fn sizes_are_limited() {
    let folder = Folder::new();
    let value = "1".repeat(documents::LARGEST_VALUE);
    folder.ask(write("big", &value)).unwrap();
    folder.refuses(write("big", &format!("{value}1")), "the limit is");
    assert!(folder.ask(read("big")) == Ok(Stored::Document { json: Some(value), revision: 1 }));
    folder.ask(plan(".", TodoStatus::Done, todos::MOST_TODOS)).unwrap();
    folder.refuses(plan(".", TodoStatus::Done, todos::MOST_TODOS + 1), "the limit is");
    folder.ask(record("t", &"b".repeat(memories::LONGEST_BODY))).unwrap();
    folder.refuses(record("t", &"b".repeat(memories::LONGEST_BODY + 1)), "the limit is");
}

#[test]
fn a_full_folder_drops_only_what_was_cleared_or_finished() {
    let folder = Folder::new();
    for op in [write("first", "1"), plan("first", TodoStatus::Pending, 1), record("first", "")] {
        folder.ask(op).unwrap();
    }
    folder.fill("documents", documents::MOST_DOCUMENTS);
    folder.refuses(write("next", "1"), "which is the limit");
    folder.ask(write("first", "")).unwrap();
    folder.ask(write("next", "1")).unwrap();
    assert_eq!(folder.files("documents").len(), documents::MOST_DOCUMENTS);

    folder.fill("todos", todos::MOST_LISTS);
    folder.refuses(plan("next", TodoStatus::Pending, 1), "which is the limit");
    folder.ask(plan("first", TodoStatus::Done, 1)).unwrap();
    folder.ask(plan("next", TodoStatus::Pending, 1)).unwrap();

    folder.fill("memories", memories::MOST_MEMORIES);
    folder.refuses(record("next", ""), "which is the limit");
    folder.ask(record("first", "")).unwrap();
}

#[test]
fn rare_words_and_titles_rank_first() {
    let folder = Folder::new();
    for (title, body) in [
        ("Migrations", "The database is migrated by the tool in scripts."),
        ("Database port", "Tests find it at the port in TEST_PORT."),
        ("Style", "The the the the the code is formatted by the formatter."),
        ("Flaky", "parseHeader fails when cached entries are running out."),
        ("数据库连接", ""),
    ] {
        folder.ask(record(title, body)).unwrap();
    }
    assert_eq!(folder.titles("database"), ["Database port", "Migrations"]);
    assert_eq!(folder.titles("the scripts")[0], "Migrations");
    for query in ["HEADER", "parseheader", "cache", "entry", "run"] {
        assert_eq!(folder.titles(query), ["Flaky"], "{query}");
    }
    assert_eq!(folder.titles("连接"), ["数据库连接"]);
    assert!(folder.titles("kubernetes").is_empty());
    assert_eq!(folder.titles("")[1..3], ["Flaky", "Style"]);
}

#[test]
fn recall_keeps_to_its_room() {
    let folder = Folder::new();
    for title in ["a", "b", "c"] {
        folder.ask(record(title, &"ñ".repeat(200))).unwrap();
    }
    let (two, omitted) = folder.recall("", 1000);
    assert_eq!((two.len(), omitted, two[1].cut), (2, 1, false));
    let (part, omitted) = folder.recall("", 200);
    assert_eq!((part.len(), omitted, part[0].cut), (1, 2, true));
    assert!((100..200).contains(&part[0].body.len()));
}
