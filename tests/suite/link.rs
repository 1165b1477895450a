//! Hands that die or lie, and a brain that sends nonsense.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Stdio;

use hotcell_protocol::message::{
    Answer, Ending, Enforcement, Event, Mechanism, Mechanisms, Plan, Relay, Reply, Request,
};
use hotcell_protocol::{Channel, Frame, Hello, MAX_CHUNK, encode};
use hotcell_tests::{Lab, Outcome, Process, eventually};
use rustix::process::{Pid, Signal, kill_process};

use crate::hostile::guest::{LIMITS, framed};

/// The command's call follows those that boot, raise the shields and publish git's settings.
const EXEC: u64 = 4;

fn frame(frame: &Frame) -> Vec<u8> {
    framed(encode(frame))
}

fn hello() -> Vec<u8> {
    framed(encode(&Hello::CURRENT))
}

fn reply(call: u64, answer: &Answer) -> Vec<u8> {
    frame(&Frame::Reply { call, last: true, part: encode(answer) })
}

fn booted(notes: &[&str]) -> Vec<u8> {
    let limits = Mechanisms {
        memory: Mechanism::Engine,
        pids: Mechanism::Engine,
        cpus: None,
        in_force: LIMITS,
    };
    let notes = notes.iter().map(|&note| note.to_owned()).collect();
    let built = reply(1, &Ok(Reply::Booted(Enforcement { landlock: None, limits, notes })));
    [hello(), built, shielded()].concat()
}

fn shielded() -> Vec<u8> {
    reply(2, &Ok(Reply::Done))
}

/// The copy of the hands that this lab's brains start.
fn hands_file(lab: &Lab) -> PathBuf {
    lab.cell("true").ok();
    lab.host("echo ~/.local/state/hotcell/hands/*/hotcell-hands").ok().into()
}

/// Runs `touch ran` against hands that send `at_once`, and `after_exec` when the command reaches them.
fn against(lab: &Lab, at_once: &[u8], after_exec: &[u8]) -> Outcome {
    let (first, second) = (lab.write("~/first", at_once), lab.write("~/second", after_exec));
    let script = format!(
        "#!/bin/sh\nPATH=/usr/bin:/bin\ncat {}\n[ -s {1} ] || exit\n\
         perl -e 'while (sysread STDIN, $_, 65536) {{ last if /the-command/ }}'\ncat {1}\nexec cat >/dev/null\n",
        first.display(),
        second.display()
    );
    let path = PathBuf::from(lab.read("~/hands"));
    let size = fs::metadata(&path).unwrap().len();
    fs::remove_file(&path).unwrap();
    // By another process: a descriptor of ours could be inherited by a thread's fork, and keep the file busy.
    let staged = lab.write("~/script", script);
    lab.host(&format!("cp {} {1} && truncate -s {size} {1}", staged.display(), path.display()))
        .ok();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o500)).unwrap();
    let outcome = lab.hotcell(&["run", "--", "touch", "ran", "the-command"]);
    assert!(!lab.exists("ran") && !outcome.stderr.contains("panicked"), "{outcome:#?}");
    outcome
}

fn lab_for_fakes() -> Lab {
    let lab = Lab::new();
    lab.write("~/hands", hands_file(&lab).to_str().unwrap());
    lab
}

#[test]
fn hands_that_do_not_greet_properly_are_refused() {
    let lab = lab_for_fakes();
    against(&lab, b"", b"").refused("the hands died");
    against(&lab, b"Welcome to this machine\n", b"").refused("handshake");
    against(&lab, &framed([&b"hotcell\0"[..], &[1, 0, 0, 0]].concat()), b"").refused("version 1");
    against(&lab, &[hello(), reply(1, &Ok(Reply::Done)), shielded()].concat(), b"")
        .refused("does not fit");
}

#[test]
fn the_brain_dials_only_what_it_offered_whatever_the_hands_report() {
    let (lab, server) = (lab_for_fakes(), hotcell_tests::TcpMock::echo());
    let to = ([127, 0, 0, 1], server.port).into();
    let run = [
        frame(&Frame::Event { call: EXEC, event: Event::Started }),
        frame(&Frame::Relay(Relay::Open { id: 1, to })),
        frame(&Frame::Data { call: 1, channel: Channel::Socket, bytes: vec![1] }),
        frame(&Frame::Event { call: EXEC, event: Event::Exited { code: 4, left_running: false } }),
        reply(EXEC, &Ok(Reply::Ended(Ending { gone: true, residual: Vec::new() }))),
    ];
    assert_eq!(against(&lab, &booted(&[]), &run.concat()).status, 4);
    // Connections are accepted in order, so ours is counted after any of the brain's.
    let mut own = std::net::TcpStream::connect(to).unwrap();
    own.write_all(b"x").and_then(|()| own.read_exact(&mut [0])).unwrap();
    assert_eq!(server.connections(), 1);
}

#[test]
fn hands_that_break_the_protocol_end_the_cell() {
    let lab = lab_for_fakes();
    let event = |event| frame(&Frame::Event { call: EXEC, event });
    let data = |call, channel, size| frame(&Frame::Data { call, channel, bytes: vec![b'x'; size] });
    let started = event(Event::Started);
    let ended = reply(EXEC, &Ok(Reply::Ended(Ending { gone: true, residual: Vec::new() })));

    let honest = [
        started.clone(),
        data(EXEC, Channel::Stdout, 3),
        event(Event::Exited { code: 4, left_running: false }),
        ended.clone(),
    ];
    let ran = against(&lab, &booted(&[]), &honest.concat());
    assert_eq!((ran.status, &*ran.stdout), (4, "xxx"));

    let to = ([127, 0, 0, 1], hotcell_tests::free_port()).into();
    for (lie, cause) in [
        (u32::MAX.to_le_bytes().to_vec(), "exceeds the limit"),
        (framed(vec![0xff; 9]), "malformed"),
        (data(7, Channel::Stdout, 1), "no open lease"),
        (data(EXEC, Channel::Stdout, 0), "credit"),
        (data(EXEC, Channel::Stdin, 1), "only the brain may send"),
        (frame(&Frame::Cancel { call: EXEC }), "only the brain may send"),
        (frame(&Frame::Credit { call: EXEC, channel: Channel::Stdin, bytes: 1 }), "never sent"),
        (frame(&Frame::Relay(Relay::Listen(Vec::new()))), "only the brain may send"),
        (frame(&Frame::Relay(Relay::Listening)), "an answer to no order"),
        (frame(&Frame::Relay(Relay::Open { id: 1, to })).repeat(2), "number is not new"),
        (event(Event::Expired).repeat(99), "too many events"),
        (reply(1, &Ok(Reply::Done)), "not open"),
        (reply(EXEC, &Ok(Reply::Done)), "does not fit"),
        (
            frame(&Frame::Reply { call: EXEC, last: false, part: vec![0; MAX_CHUNK] }).repeat(129),
            "exceeds the limit",
        ),
        (ended, "was not reported"),
    ] {
        against(&lab, &booted(&[]), &[started.clone(), lie].concat()).refused(cause);
    }
}

#[test]
fn text_from_the_hands_cannot_drive_the_terminal() {
    let lab = lab_for_fakes();
    let shown = against(&lab, &booted(&["\x1b]52;c;AAAA\x07\nforged"]), &u32::MAX.to_le_bytes());
    shown.refused(r"\u{1b}]52");
    assert!(
        !shown.stderr.contains(['\x1b', '\x07']) && !shown.stderr.contains("\nforged"),
        "{shown:#?}"
    );
}

fn child_of(lab: &Lab, parent: u32) -> u32 {
    lab.host(&format!("pgrep -P {parent}")).ok().parse().expect("one child")
}

#[test]
fn killed_hands_are_a_clear_failure_and_their_work_is_gone() {
    let lab = Lab::new();
    for generations in [1, 2] {
        let brain = crate::run::started(
            &lab,
            "exec 9>lock; flock 9; echo ready; setsid sleep 600 & sleep 600",
        );
        assert_ne!(lab.host("flock --nonblock lock true").status, 0);
        let victim = (0..generations).fold(brain.id(), |parent, _| child_of(&lab, parent));
        kill_process(Pid::from_raw(victim as i32).unwrap(), Signal::KILL).unwrap();
        brain.finish().refused("the hands died");
        eventually("the work is gone", || lab.host("flock --nonblock lock true").status == 0);
    }
}

/// Starts the real hands, and sends them `bytes`.
fn hands_given(lab: &Lab, program: &PathBuf, bytes: &[u8]) -> Process {
    let mut command = lab.command(program);
    let mut hands = Process::spawn(
        command.arg("native").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()),
    );
    hands.stdin.as_mut().unwrap().write_all(bytes).unwrap();
    hands
}

/// Waits for the hands to leave by themselves, with their input still open.
fn last_words(mut hands: Process) -> (Vec<u8>, String) {
    let _open = hands.stdin.take();
    let mut output = hands.stdout.take().unwrap();
    let errors = hands.finish().stderr;
    let mut sent = Vec::new();
    output.read_to_end(&mut sent).unwrap();
    (sent, errors)
}

#[test]
fn the_hands_leave_over_a_bad_frame_and_say_why() {
    let lab = Lab::new();
    let program = hands_file(&lab);
    let request = |call| frame(&Frame::Request { call, last: true, part: encode(&Request::Usage) });
    let no_such_request = frame(&Frame::Request { call: 1, last: true, part: vec![99, 0, 0, 0] });
    for (bytes, cause) in [
        (b"GET / HTTP/1.1\r\n".to_vec(), "handshake"),
        ([hello(), u32::MAX.to_le_bytes().to_vec()].concat(), "exceeds the limit"),
        ([hello(), framed(vec![0xff; 9])].concat(), "malformed"),
        ([hello(), no_such_request].concat(), "malformed"),
        ([hello(), frame(&Frame::Pong)].concat(), "only the hands may send"),
        ([hello(), request(1), request(1)].concat(), "used before"),
    ] {
        let (_, errors) = last_words(hands_given(&lab, &program, &bytes));
        assert!(errors.contains(cause) && !errors.contains("panicked"), "{cause}: {errors}");
    }
}

#[test]
fn silence_ends_the_cell() {
    let lab = Lab::new();
    let plan = Plan {
        surroundings: Default::default(),
        drafts: None,
        state: None,
        mounts: Vec::new(),
        limits: LIMITS,
        landlock_optional: false,
        silence_ms: 50,
    };
    let boot = frame(&Frame::Request { call: 2, last: true, part: encode(&Request::Boot(plan)) });
    let (_, errors) = last_words(hands_given(
        &lab,
        &hands_file(&lab),
        &[hello(), boot, frame(&Frame::Ping)].concat(),
    ));
    assert!(errors.contains("heartbeat stopped"), "{errors}");
}

#[test]
fn the_hands_need_no_other_file() {
    let lab = Lab::new();
    let linked = lab.host(&format!("ldd {}", hands_file(&lab).display()));
    assert!(format!("{linked:?}").contains("statically linked"), "{linked:#?}");
}
