use hotcell_protocol::message::{ListenError, Relay, StandIn};
use hotcell_protocol::{Channel, Frame};

pub fn frames() -> Vec<(&'static str, Frame)> {
    let (v4, v6) = ("127.0.0.2:3".parse().unwrap(), "[::1]:4".parse().unwrap());
    let stand_in = StandIn {
        address: [127, 128, 0, 2].into(),
        ports: vec![3],
        replaces: Some([127, 128, 0, 4].into()),
    };
    let messages = [
        ("relay.lookup", Relay::Lookup { id: 1, name: "n".into() }),
        ("relay.resolved", Relay::Resolved { id: 1, stand_in: Some(stand_in) }),
        ("relay.listen", Relay::Listen(vec![v4, v6])),
        ("relay.listening", Relay::Listening),
        ("relay.deaf.taken", Relay::CannotListen { at: v4, why: ListenError::Taken }),
        ("relay.deaf.no_address", Relay::CannotListen { at: v4, why: ListenError::NoAddress }),
        ("relay.deaf.errno", Relay::CannotListen { at: v4, why: ListenError::Errno(5) }),
        ("relay.open", Relay::Open { id: 1, to: v4 }),
        ("relay.reset", Relay::Reset { id: 1 }),
        ("relay.asker", Relay::Asker { name: "n".into(), line: "l".into() }),
    ];
    let mut all = Vec::from(messages.map(|(name, message)| (name, Frame::Relay(message))));
    all.push(("relay.data", Frame::Data { call: 1, channel: Channel::Socket, bytes: vec![2] }));
    all
}
