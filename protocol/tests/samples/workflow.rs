//! The messages of the workflow state.

use hotcell_protocol::message::*;

use super::path;

fn list() -> TodoList {
    let statuses = [TodoStatus::Pending, TodoStatus::InProgress, TodoStatus::Done];
    TodoList {
        owner: TodoOwner { scope: "s".into(), role: Some("r".into()) },
        todos: statuses.map(|status| Todo { title: "t".into(), status }).into(),
    }
}

pub fn requests() -> Vec<(&'static str, Request)> {
    let file = |op| Request::File(FileCall::new(path("/c"), op));
    let (name, token) = (|| "n".to_owned(), || "t".to_owned());
    let write =
        StateOp::WriteDocument { name: name(), json: Some("1".into()), if_revision: Some(2) };
    let record = StateOp::Record { title: "t".into(), body: "b".into(), tags: vec!["g".into()] };
    let ops = [
        ("state.read_todos", StateOp::ReadTodos(list().owner)),
        ("state.write_todos", StateOp::WriteTodos(list())),
        ("state.list_todos", StateOp::ListTodos),
        ("state.read_document", StateOp::ReadDocument { name: name(), strict: true }),
        ("state.write_document", write),
        ("state.list_documents", StateOp::ListDocuments),
        ("state.lock", StateOp::Lock { name: name(), token: token() }),
        ("state.unlock", StateOp::Unlock { name: name(), token: token() }),
        ("state.record", record),
        ("state.recall", StateOp::Recall { query: "q".into(), max_bytes: 1 }),
        ("state.forget", StateOp::Forget { id: "i".into() }),
    ];
    let context = FileOp::Context { top: path("/t"), skill: Some("s".into()), max_bytes: 1 };
    let files =
        [("file.scope", file(FileOp::Scope { path: path("p") })), ("file.context", file(context))];
    ops.map(|(name, op)| (name, Request::State(op))).into_iter().chain(files).collect()
}

pub fn replies() -> Vec<(&'static str, Reply)> {
    let stored = |found| Reply::State(StateReply { found, notes: vec!["n".into()] });
    let tags = vec!["g".into()];
    let memory = Memory { id: "i".into(), title: "t".into(), body: "b".into(), tags, cut: true };
    let guidance = Guidance {
        files: vec![Guide { path: path("/g"), content: "c".into(), next_line: Some(1) }],
        skills: vec![Skill { name: "s".into(), description: "d".into(), path: path("/s") }],
        omitted_skills: 2,
        notes: vec!["n".into()],
    };
    vec![
        ("stored.done", stored(Stored::Done)),
        ("stored.todos", stored(Stored::Todos(list().todos))),
        ("stored.todo_lists", stored(Stored::TodoLists(vec![list()]))),
        ("stored.document", stored(Stored::Document { json: Some("1".into()), revision: 2 })),
        ("stored.revision", stored(Stored::Revision(1))),
        ("stored.documents", stored(Stored::Documents(vec![("d".into(), 1)]))),
        ("stored.memories", stored(Stored::Memories { memories: vec![memory], omitted: 1 })),
        ("filed.bytes", Reply::File(FileReply::Bytes(vec![1]))),
        (
            "filed.examined",
            Reply::File(FileReply::Examined(About {
                real: path("/p"),
                is_folder: true,
                is_file: false,
                is_symlink: true,
                size: 1,
                created_ms: 2,
                modified_ms: 3,
            })),
        ),
        (
            "filed.names",
            Reply::File(FileReply::Names(vec![Name {
                name: path("p"),
                is_folder: false,
                is_file: true,
                is_symlink: false,
            }])),
        ),
        ("filed.removed", Reply::File(FileReply::Removed)),
        ("filed.scope", Reply::File(FileReply::Scope(path("/p")))),
        ("filed.context", Reply::File(FileReply::Context(guidance))),
    ]
}
