//! Streams that do not end, against the brain's memory and its record.

use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::sync::mpsc;

use hotcell_protocol::message::Relay;
use hotcell_protocol::{Channel, Frame, MAX_CHUNK};
use hotcell_tests::{Mcp, PATIENCE, Process, hotcell_binary};

use super::guest::{Stage, peak_memory, runs, wire};

#[test]
fn single_bytes_for_a_reader_that_stalls_cost_no_more_than_their_credit() {
    const EACH: usize = 100_000;
    let (step, steps) = mpsc::sync_channel(0);
    let stage = Stage::new("", move |guest, call, request| {
        if !runs(request, "dribble") {
            return Ok(None);
        }
        guest.start(call)?;
        let byte = |channel, byte| Frame::Data { call, channel, bytes: vec![byte] };
        let digits =
            (b'0'..=b'9').flat_map(|it| [Channel::Stdout, Channel::Stderr].map(|to| byte(to, it)));
        guest.catch_up()?;
        // The test measures between each pair.
        (0..2).try_for_each(|_| step.send(())).unwrap();
        guest.write(&wire(digits).repeat(EACH / 10))?;
        guest.catch_up()?;
        step.send(()).unwrap();
        guest.exit(call).map(Some)
    });
    let (mut reader, mut full) = UnixStream::pair().unwrap();
    full.set_nonblocking(true).unwrap();
    while full.write(&[b' '; 4096]).is_ok() {}
    full.set_nonblocking(false).unwrap();
    let brain = Process::spawn(
        (stage.command(hotcell_binary()).args(["run", "--", "dribble"]))
            .stdin(Stdio::null())
            .stdout(OwnedFd::from(full))
            .stderr(Stdio::piped()),
    );
    let measure = || steps.recv_timeout(PATIENCE).map(|()| peak_memory(brain.id())).unwrap();
    let (before, _, after) = (measure(), measure(), measure());
    assert!(after - before < 12, "from {before} MiB to {after}");

    let reading = std::thread::spawn(move || {
        let mut text = String::new();
        reader.read_to_string(&mut text).map(|_| text)
    });
    let (outcome, digits) = (brain.finish(), "0123456789".repeat(EACH / 10));
    assert!(outcome.status == 0 && outcome.stderr.contains(&digits));
    assert!(reading.join().unwrap().unwrap().trim_start() == digits);
}

#[test]
fn endless_frames_fill_neither_memory_nor_the_record() {
    let stage = Stage::new("", |guest, call, request| {
        let flood = |make: &dyn Fn(u64) -> Frame| wire((0..10_000).map(make));
        let lookup = |id, name| Frame::Relay(Relay::Lookup { id, name });
        let to = ([127, 0, 0, 1], 9).into();
        if runs(request, "harmless") {
            guest.start(call)?;
            for frames in [
                flood(&|_| Frame::Pong),
                flood(&|_| Frame::Reply { call, last: false, part: Vec::new() }),
                flood(&|id| lookup(id, format!("n{id}.test"))),
                flood(&|id| Frame::Relay(Relay::Open { id: 2 * id + 1, to })),
                wire([lookup(0, "n".repeat(MAX_CHUNK))]).repeat(8),
                wire([Frame::Data {
                    call: 1,
                    channel: Channel::Socket,
                    bytes: vec![0; MAX_CHUNK],
                }])
                .repeat(256),
            ] {
                guest.write(&frames)?;
                guest.catch_up()?;
            }
            return guest.exit(call).map(Some);
        }
        if runs(request, "deaf") {
            let questions = flood(&|id| lookup(id, String::new()));
            // The sockets' buffers alone may take 36 MiB of answers.
            (0..1000).try_for_each(|_| guest.write(&questions))?;
        }
        Ok(None)
    });
    let mut brain = Mcp::start(&stage);
    brain.exec("sound").stdout();
    let before = peak_memory(brain.process.id());
    let answer = brain.exec("harmless");
    assert!(answer.notes("more lookups or connections were refused").text.len() < 16 << 10);
    brain.exec("deaf").refused("answers unread");
    let after = peak_memory(brain.process.id());
    assert!(after - before < 32, "from {before} MiB to {after}");
    brain.finish().ok();
    let stored = stage.host("du -sk --exclude hands ~/.local/state/hotcell | cut -f1").ok();
    assert!(stored.parse::<u64>().unwrap() < 4096, "{stored} KiB");
    stage.assert_nothing_written();
}
