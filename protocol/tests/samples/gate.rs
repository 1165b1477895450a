//! Samples of the gate's messages.

use hotcell_protocol::message::journal::{Errand, Look, Mark, Note, Sight};
use hotcell_protocol::message::{Beneath, HostTree, Interests, NameGlob, Question, Ruling, Stamp};
use hotcell_protocol::{Frame, WirePath};

pub fn interests() -> Interests {
    let path = || WirePath::new("/p");
    let glob = |beneath| NameGlob { names: vec![b"a*".to_vec()], is_private: true, beneath };
    Interests {
        rebuilt: vec!["dist".into()],
        workspace: path(),
        outer_git: Some(path()),
        trees: vec![HostTree { guest: path(), host: WirePath::new("/h"), is_searched: true }],
        globs: [Beneath::Nothing, Beneath::All, Beneath::AllButWorkTrees, Beneath::Refs]
            .map(glob)
            .into(),
        protected: vec![path()],
        private: Vec::new(),
        ways: vec![path(), path()],
        suspect_heads: vec!["id_".into()],
        suspect_tails: vec![".pem".into()],
        bulk: vec!["target".into()],
    }
}

pub fn notes() -> Vec<(&'static str, Note)> {
    let note = |mark| Note { time: 1, path: WirePath::new("a"), mark };
    let look = Look { inode: 2, born: 1, size: 3, modified: -4 };
    let file = |bytes| Sight::File { mode: 0o644, look, bytes };
    vec![
        ("note.before.nothing", note(Mark::Before(Sight::Nothing))),
        ("note.before.file", note(Mark::Before(file(Some(b"old".into()))))),
        ("note.before.symlink", note(Mark::Before(Sight::Symlink(WirePath::new("t"))))),
        ("note.before.folder", note(Mark::Before(Sight::Folder(0o755)))),
        ("note.after.file", note(Mark::After(file(None)))),
        ("note.after.left_out", note(Mark::After(Sight::LeftOut))),
        ("note.after.special", note(Mark::After(Sight::Special))),
        ("note.after.lost", note(Mark::After(Sight::Lost))),
        ("note.detached", note(Mark::Detached)),
        ("note.moved", note(Mark::Moved { to: WirePath::new("b"), is_left_out: true })),
    ]
}

pub fn frames() -> Vec<(&'static str, Frame)> {
    let path = || WirePath::new("/p");
    let ask = |question| Frame::Question { id: 1, call: Some(2), question };
    let rule = |ruling| Frame::Ruling { id: 1, ruling, judged_until: 3 };
    vec![
        (
            "question.read",
            ask(Question::Read { path: path(), stamp: Stamp { inode: 4, changed: (5, 6) } }),
        ),
        ("question.folder", ask(Question::Folder(path()))),
        ("question.watch", ask(Question::Watch(path()))),
        (
            "question.write",
            ask(Question::Write { path: path(), creates: true, is_exclusive: false }),
        ),
        ("question.remove", ask(Question::Remove { path: path(), is_rewriting: true })),
        (
            "question.rename",
            ask(Question::Rename { from: path(), to: WirePath::new("/q"), flags: 1 }),
        ),
        ("question.symlink", ask(Question::Symlink { path: path(), target: WirePath::new("t") })),
        ("question.share", ask(Question::Share(path()))),
        ("errand.before", ask(Question::Journal(Errand::Before(7, WirePath::new("a"))))),
        ("errand.after", ask(Question::Journal(Errand::After(7, WirePath::new("a"))))),
        ("errand.is_left_out", ask(Question::Journal(Errand::IsLeftOut(WirePath::new("a"))))),
        ("errand.collect", ask(Question::Journal(Errand::Collect))),
        ("errand.unnoted", ask(Question::Journal(Errand::Unnoted))),
        ("ruling.go", rule(Ruling::Go)),
        ("ruling.again", rule(Ruling::Again)),
        ("ruling.done", rule(Ruling::Done)),
        ("ruling.draft", rule(Ruling::Draft { name: "draft-1".into(), is_new: true })),
        ("ruling.refuse", rule(Ruling::Refuse(13))),
    ]
}
