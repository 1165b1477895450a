//! A value of every variant of every message. Neighbouring fields differ, so that swapping two shows.

pub mod gate;
mod relay;
mod sync;
mod workflow;

use hotcell_protocol::message::*;
use hotcell_protocol::{Channel, Frame, WirePath};

const SIZE: WindowSize = WindowSize { rows: 24, cols: 80 };
const LIMITS: Limits = Limits {
    memory: Some(1),
    pids: 2,
    millicpus: Some(3),
    tmp: Some(4),
    disk: Reserve { least: 5, most: 6 },
    kernel_only: true,
};

fn path(text: &str) -> WirePath {
    WirePath::new(text)
}

pub fn frames() -> Vec<(&'static str, Frame)> {
    let control = |control| Frame::Control { call: 1, control };
    let event = |event| Frame::Event { call: 1, event };
    let mut all = vec![
        ("data", Frame::Data { call: 1, channel: Channel::Stdout, bytes: vec![0, 0xff] }),
        ("credit", Frame::Credit { call: 1, channel: Channel::Stderr, bytes: 3 }),
        ("end", Frame::End { call: 1, channel: Channel::Stdin }),
        ("request", Frame::Request { call: 1, last: true, part: vec![2] }),
        ("reply", Frame::Reply { call: 1, last: false, part: vec![2] }),
        ("control.signal", control(Control::Signal { number: 2, group: true })),
        ("control.resize", control(Control::Resize(SIZE))),
        ("control.renew", control(Control::Renew { deadline_ms: Some(2) })),
        ("control.close", control(Control::Close(Channel::Terminal))),
        ("event.started", event(Event::Started)),
        ("event.expired", event(Event::Expired)),
        ("event.foreign-call", event(Event::ForeignCall)),
        ("event.stopped", event(Event::Stopped)),
        ("event.hit.memory", event(Event::Hit(Limit::Memory))),
        ("event.hit.pids", event(Event::Hit(Limit::Pids))),
        ("event.hit.tmp", event(Event::Hit(Limit::Tmp))),
        ("event.hit.disk", event(Event::Hit(Limit::Disk))),
        (
            "event.remark",
            event(Event::Remark(Remark { kind: RemarkKind::Strayed, path: path("/a") })),
        ),
        ("event.exited", event(Event::Exited { code: 2, left_running: true })),
        ("event.signalled", event(Event::Signalled { signal: 9, left_running: false })),
        ("cancel", Frame::Cancel { call: 1 }),
        ("ping", Frame::Ping),
        ("pong", Frame::Pong),
    ];
    all.extend(relay::frames());
    all.extend(gate::frames());
    all
}

pub fn requests() -> Vec<(&'static str, Request)> {
    let sources = [
        Source::Bind { path: path("/b"), writable: true },
        Source::Home { path: path("/h") },
        Source::Overlay { lower: path("/l"), upper: path("/u"), work: path("/w") },
        Source::File { content: vec![1] },
        Source::Symlink { to: path("s") },
        Source::Device(DeviceFile { path: path("/d"), number: 2 }),
    ];
    let covers = [
        Cover::Hide,
        Cover::Decoy { size: 1, mtime: -2, executable: true },
        Cover::Draft("draft-1".into()),
        Cover::Pin,
        Cover::Notice(Notice { text: vec![1], tracked_size: Some(2), mtime: 3, executable: true }),
    ];
    let plan = Plan {
        surroundings: surroundings(),
        drafts: Some(path("/d")),
        mounts: sources.map(|source| Mount { target: path("/t"), source }).into(),
        limits: LIMITS,
        landlock_optional: false,
        silence_ms: 5,
        state: Some(path("/s")),
    };
    let shields = Shields {
        interests: Some(gate::interests()),
        lift: vec![path("/a")],
        raise: covers.map(|cover| Shield { path: path("/b"), cover }).into(),
        publish: vec![("c".into(), vec![1])],
    };
    let graft = LiveMount {
        target: path("/t"),
        writable: true,
        device: 2,
        inode: 3,
        shields: Shields::default(),
    };
    let exec = |program, stdout: bool| {
        Request::Exec(Exec {
            is_lasting: true,
            job_control: false,
            author: Some(7),
            fence: stdout.then(|| Fence {
                rules: vec![FenceRule {
                    path: path("/c"),
                    access: PathAccess::Write,
                    needs_path: true,
                }],
                closed_globs: vec![(path("/g"), "*".into())],
                is_offline: true,
            }),
            program,
            cwd: path("/c"),
            env: vec![(b"A".to_vec(), b"b".to_vec())],
            stdin: true,
            terminal: Some(Terminal { size: SIZE, stdin: true, stdout, stderr: false }),
            deadline_ms: Some(3),
            deadline_outlives_command: true,
            read_only: false,
        })
    };
    let file = |op| Request::File(FileCall { read_only: true, ..FileCall::new(path("/c"), op) });
    let mut all = vec![
        ("boot", Request::Boot(plan)),
        ("shield", Request::Shield(shields)),
        (
            "stand-in",
            Request::Shield(Shields {
                raise: vec![Shield {
                    path: path("/b"),
                    cover: Cover::StandIn { content: vec![1], executable: true },
                }],
                ..Shields::default()
            }),
        ),
        ("graft", Request::AddMount(graft)),
        ("exec.argv", exec(Program::Argv(vec![b"ls".to_vec(), vec![0xff]]), true)),
        ("exec.shell", exec(Program::Shell(b"ls".to_vec()), false)),
        (
            "file.read",
            file(FileOp::Read {
                path: path("p"),
                first_line: 1,
                skip: 2,
                lines: Some(3),
                max_bytes: 4,
            }),
        ),
        ("file.write", file(FileOp::Write { path: path("p"), content: vec![1] })),
        (
            "file.edit",
            file(FileOp::Edit { path: path("p"), old: vec![1], new: vec![2], all: true }),
        ),
        ("file.bytes", file(FileOp::Bytes(path("p")))),
        ("file.examine", file(FileOp::Examine(path("p")))),
        ("file.names", file(FileOp::Names(path("p")))),
        ("file.folder", file(FileOp::MakeFolder { path: path("p"), with_parents: true })),
        ("file.remove", file(FileOp::Remove { path: path("p"), with_content: true })),
        ("file.patch", file(FileOp::Patch { patch: vec![1], home: path("/h") })),
        (
            "file.search",
            file(FileOp::Search(Query {
                path: path("p"),
                pattern: Some("r".into()),
                glob: Some("g".into()),
                ignore_case: true,
                context: 2,
                include_ignored: false,
                limit: 3,
                max_bytes: 4,
            })),
        ),
        ("file.list", file(FileOp::List { path: path("p"), depth: 1, max_bytes: 2 })),
        ("file.image", file(FileOp::Image { path: path("p") })),
        ("usage", Request::Usage),
        ("pause", Request::Pause { patience_ms: 2 }),
        ("resume", Request::Resume),
        ("adopt", Request::Adopt(adoption())),
        ("await_port", Request::AwaitPort(8080)),
    ];
    all.extend(workflow::requests());
    all.extend(sync::requests());
    all
}

fn surroundings() -> Surroundings {
    Surroundings { workspace: path("/w"), git_folders: vec![path("/g")], home: path("/h") }
}

fn adoption() -> Adoption {
    let reaches =
        [Reach::Writable, Reach::ReadOnly, Reach::Hidden, Reach::Unreachable, Reach::Tolerated];
    Adoption {
        devices: vec![DeviceFile { path: path("/d"), number: 2 }],
        surroundings: surroundings(),
        drafts: Some(path("/d")),
        mounts: reaches
            .map(|reach| Expected { path: path("/m"), reach, identity: Some((1, 2)) })
            .into(),
        limits: LIMITS,
        landlock_optional: false,
        silence_ms: 5,
        state: Some(path("/s")),
    }
}

pub fn answers() -> Vec<(&'static str, Answer)> {
    let booted = |memory, pids, cpus| {
        let limits = Mechanisms { memory, pids, cpus, in_force: LIMITS };
        Ok(Reply::Booted(Enforcement { landlock: Some(2), limits, notes: vec!["n".into()] }))
    };
    let ending = Ending { gone: false, residual: vec![Survivor { pid: 2, name: "s".into() }] };
    let lease = LeaseUsage { call: 1, memory_bytes: 2, tasks: 3, cpu_ms: 4 };
    let page =
        Page { content: vec![1], total_lines: Some(2), next_line: Some(3), next_skip: Some(4) };
    let file = |reply| Ok(Reply::File(reply));
    let changes = [
        ChangeKind::Added,
        ChangeKind::Updated,
        ChangeKind::Deleted,
        ChangeKind::Moved { from: path("/f") },
    ]
    .map(|kind| Change { path: path("/p"), kind });
    let hit = Hit {
        path: path("p"),
        line: Some(FoundLine { number: 2, text: "t".into(), matched: true }),
    };
    let found = |hits, cut| file(FileReply::Found { hits, cut: Some(cut) });
    let entries = [
        EntryKind::File { size: 1 },
        EntryKind::Folder,
        EntryKind::Symlink { to: path("t") },
        EntryKind::Other,
    ]
    .map(|kind| Entry { path: path("p"), kind });
    let image = |format| file(FileReply::Image { path: path("/p"), format, content: vec![1] });
    let fault = |kind| Fault::new(kind, "m");
    let mut all = vec![
        ("done", Ok(Reply::Done)),
        ("booted.cgroups", booted(Mechanism::Cgroup2, Mechanism::Cgroup1, None)),
        ("booted.others", booted(Mechanism::Engine, Mechanism::Watchdog, Some(Mechanism::Cgroup2))),
        ("ended", Ok(Reply::Ended(ending))),
        (
            "filed.failed",
            file(FileReply::Failed { path: path("/p"), fault: fault(FaultKind::Denied) }),
        ),
        ("filed.read", file(FileReply::Read(page))),
        ("filed.written", file(FileReply::Written(path("/p")))),
        (
            "filed.edited",
            file(FileReply::Edited { path: path("/p"), replacements: 2, line: 3, drifted: true }),
        ),
        ("filed.patched", file(FileReply::Patched { changes: changes.into(), drifted: true })),
        ("filed.found.count", found(vec![hit], Cut::Count)),
        ("filed.found.time", found(vec![], Cut::Time)),
        ("filed.found.oversized", found(vec![], Cut::Oversized)),
        ("filed.listed", file(FileReply::Listed { entries: entries.into(), cut: Some(Cut::Size) })),
        ("filed.image.png", image(ImageFormat::Png)),
        ("filed.image.jpeg", image(ImageFormat::Jpeg)),
        ("filed.image.gif", image(ImageFormat::Gif)),
        ("filed.image.webp", image(ImageFormat::Webp)),
        ("used", Ok(Reply::Usage(Usage { leases: vec![lease], tmp_bytes: 5 }))),
        ("fault.other", Err(fault(FaultKind::Other))),
        ("fault.unsupported", Err(fault(FaultKind::Unsupported))),
        ("fault.cancelled", Err(fault(FaultKind::Cancelled))),
        ("fault.too_large", Err(fault(FaultKind::TooLarge))),
        ("fault.not_found", Err(fault(FaultKind::NotFound))),
        ("fault.denied", Err(fault(FaultKind::Denied))),
        ("fault.bad_folder", Err(fault(FaultKind::BadFolder))),
        ("fault.namespaces", Err(fault(FaultKind::Namespaces))),
        ("fault.proc", Err(fault(FaultKind::Proc))),
        ("fault.mount", Err(fault(FaultKind::Mount))),
        ("fault.landlock", Err(fault(FaultKind::Landlock))),
        ("fault.seccomp", Err(fault(FaultKind::Seccomp))),
        ("fault.limits", Err(fault(FaultKind::Limits))),
    ];
    all.extend(workflow::replies().into_iter().map(|(name, reply)| (name, Ok(reply))));
    all.extend(sync::answers());
    all
}
