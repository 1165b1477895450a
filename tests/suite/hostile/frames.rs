//! Frames that are misaddressed or out of order.

use hotcell_protocol::message::{Event, Limit, ListenError, Relay, Reply, Request};
use hotcell_protocol::{CallId, Channel, Frame, MAX_CHUNK, encode};
use hotcell_tests::{Mcp, TcpMock};

use super::guest::{Stage, runs};

/// What the brain must say of each lie, and the lie. `port` is an allowed one of localhost.
fn lies(call: CallId, port: u16) -> Vec<(&'static str, Vec<Frame>)> {
    let event = |call, event| Frame::Event { call, event };
    let started = || event(call, Event::Started);
    let data = |call, channel, size| Frame::Data { call, channel, bytes: vec![b'x'; size] };
    let open = |id| Frame::Relay(Relay::Open { id, to: ([127, 0, 0, 1], port).into() });
    let end = |call, channel| Frame::End { call, channel };
    let part = |call, last, part| Frame::Reply { call, last, part };
    let socket = Channel::Socket;
    let unread = std::iter::repeat_n(data(1, socket, MAX_CHUNK), 80);
    vec![
        ("does not fit", vec![data(call, Channel::Stdout, 1)]),
        ("does not fit", vec![event(call, Event::Hit(Limit::Memory))]),
        ("does not fit", vec![started(), started()]),
        ("no open lease", vec![started(), event(call + 1, Event::Expired)]),
        ("no open lease", vec![started(), data(0, Channel::Stderr, 1)]),
        ("no open lease", vec![started(), data(1, Channel::Stdout, MAX_CHUNK)]),
        ("not open", vec![started(), part(u64::MAX, false, Vec::new())]),
        ("malformed", vec![started(), part(call, true, Vec::new())]),
        ("malformed", vec![started(), part(call, true, [encode(&0_u64), vec![0]].concat())]),
        ("only the brain", vec![started(), end(call, Channel::Stdout)]),
        ("only the brain", vec![started(), Frame::Ping]),
        (
            "only the brain",
            vec![Frame::Request { call, last: true, part: encode(&Request::Usage) }],
        ),
        ("only the brain", vec![open(2)]),
        ("only the brain", vec![Frame::Relay(Relay::Resolved { id: 1, stand_in: None })]),
        ("not new", vec![open(1), open(1)]),
        ("after the end", vec![open(1), end(1, socket), data(1, socket, 1)]),
        ("never sent", vec![open(1), Frame::Credit { call: 1, channel: socket, bytes: u32::MAX }]),
        ("beyond the stream's credit", vec![open(1), data(1, socket, 0)]),
        ("beyond the stream's credit", [open(1)].into_iter().chain(unread).collect()),
    ]
}

#[test]
fn each_frame_out_of_place_ends_the_cell_and_the_brain_serves_on() {
    // It never reads, and its connections last until the test ends.
    let held = std::sync::Mutex::new(Vec::new());
    let server = TcpMock::start(move |stream| {
        held.lock().unwrap().push(stream);
        Ok(())
    });
    let port = server.port;
    let policy = format!("network.allow = ['localhost:{port}']");
    let stage = Stage::new(&policy, move |guest, call, request| {
        let Some(number) = (0..99).find(|it| runs(request, &it.to_string())) else {
            return Ok(None);
        };
        guest.send(lies(call, port).swap_remove(number).1)?;
        loop {
            guest.next()?;
        }
    });
    let mut brain = Mcp::start(&stage);
    for (number, (cause, _)) in lies(0, port).into_iter().enumerate() {
        let answer = brain.exec(&number.to_string());
        let is_named = answer.text.contains("broke the protocol") && answer.text.contains(cause);
        assert!(is_named, "lie {number} is not one of {cause:?}: {answer:#?}");
    }
    assert_eq!(brain.exec("sound").stdout(), "");
    brain.finish().ok();
    stage.assert_nothing_written();
}

#[test]
fn relay_frames_that_lead_nowhere_reach_no_server() {
    let (allowed, other) = (TcpMock::echo(), TcpMock::echo());
    let ports = [other.port, allowed.port];
    let stage = Stage::new(&allowed.allowed_as("allowed.test"), move |guest, call, request| {
        if !runs(request, "connect") {
            return Ok(None);
        }
        guest.start(call)?;
        guest.send([Frame::Relay(Relay::Lookup { id: 1, name: "allowed.test".into() })])?;
        let address = guest.catch_up()?.into_iter().find_map(|frame| match frame {
            Frame::Relay(Relay::Resolved { stand_in, .. }) => Some(stand_in?.address),
            _ => None,
        });
        let (stand_in, own) = (address.unwrap(), [127, 0, 0, 1].into());
        let tried = [(own, ports[0]), (own, ports[1]), (stand_in, ports[0]), (stand_in, ports[1])];
        for (id, to) in (1..).step_by(2).zip(tried) {
            let (channel, to) = (Channel::Socket, to.into());
            guest.send([
                Frame::Data { call: id, channel, bytes: b"early".into() },
                Frame::Relay(Relay::Reset { id }),
                Frame::Relay(Relay::CannotListen { at: to, why: ListenError::Errno(i32::MIN) }),
                Frame::Relay(Relay::Open { id, to }),
                Frame::Data { call: id, channel, bytes: vec![b'0' + id as u8] },
            ])?;
        }
        loop {
            if let Frame::Data { channel: Channel::Socket, bytes, .. } = guest.next()? {
                guest.send([Frame::Data { call, channel: Channel::Stdout, bytes }])?;
                return guest.exit(call).map(Some);
            }
        }
    });
    assert_eq!(stage.hotcell(&["run", "--", "connect"]).ok(), "7");
    assert_eq!((allowed.connections(), other.connections()), (1, 0));
}

#[test]
fn an_answer_of_another_kind_fails_its_call() {
    let stage = Stage::new("", |_, _, request| {
        let usage = Reply::Usage(hotcell_protocol::message::Usage { leases: vec![], tmp_bytes: 0 });
        Ok((!matches!(request, Request::Boot(_) | Request::Shield(_))).then_some(Ok(usage)))
    });
    let mut brain = Mcp::start(&stage);
    for (tool, arguments) in super::answers::calls() {
        brain.call(tool, arguments).refused("does not fit");
    }
    brain.finish().ok();
    stage.assert_nothing_written();
}
