//! The messages that keep a copied workspace in step.

use hotcell_protocol::message::*;

use super::path;

fn node(kind: NodeKind) -> Node {
    Node { kind, mode: 1, size: 2, mtime: (-3, 4), inode: 5, ctime: Some((6, 7)) }
}

pub fn requests() -> Vec<(&'static str, Request)> {
    let area = || "a".to_owned();
    let survey = Survey {
        copy: "c".into(),
        areas: vec![area()],
        system: vec![path("/s")],
        private: vec![path("/p")],
        home: path("/h"),
        probes: vec![path("/w")],
        wants_java_stores: true,
    };
    let piece = Piece { path: path("p"), node: node(NodeKind::File), offset: 8, length: 9 };
    let step = Step {
        path: path("p"),
        over: Some(node(NodeKind::Folder)),
        to: Some(node(NodeKind::Symlink(path("t")))),
        offset: 8,
        bytes: vec![9],
    };
    let open = SyncOp::Open { area: area(), only: Some(vec![path("o")]), resume: Some("t".into()) };
    let ops = [
        ("sync.survey", SyncOp::Survey(survey)),
        ("sync.open", open),
        ("sync.changes", SyncOp::Changes { area: area() }),
        ("sync.read", SyncOp::Read { area: area(), pieces: vec![piece] }),
        ("sync.apply", SyncOp::Apply { area: area(), steps: vec![step] }),
    ];
    ops.map(|(name, op)| (name, Request::Sync(op))).into()
}

pub fn answers() -> Vec<(&'static str, Answer)> {
    let machine = Machine {
        copy: path("/c"),
        mounts: vec![Mount { target: path("/t"), source: Source::Symlink { to: path("s") } }],
        hidden: vec![path("/h")],
        search_path: vec![path("/b")],
        user: "u".into(),
        probed: vec![Some((2, 3)), None],
        java_stores: vec![(path("/j"), vec![4])],
    };
    let file = || Some(node(NodeKind::File));
    let found = vec![(path("p"), file()), (path("q"), None)];
    let replies = [
        ("synced.machine", SyncReply::Machine(machine)),
        ("synced.opened", SyncReply::Opened { token: "t".into() }),
        ("synced.changes", SyncReply::Changes { found, more: true }),
        ("synced.read", SyncReply::Read(vec![Ok(vec![1]), Err(Miss::Changed)])),
        ("synced.applied", SyncReply::Applied(vec![Ok(file()), Err(Miss::Failed("f".into()))])),
    ];
    replies.map(|(name, reply)| (name, Ok(Reply::Sync(reply)))).into()
}
