//! A cell's connections to a server on the host's loopback, against the same made on the host.

use std::io::Write;
use std::process::Command;
use std::time::Duration;

use hotcell_tests::{HttpMock, Lab, Outcome, TcpMock};

use super::Row;
use crate::fixture::{bare, in_cell, lab};
use crate::timing::{interleave, median, time_command};

const MEBIBYTES: u32 = 1024;
const FAST_ENOUGH: f64 = 300.0;

pub const DOWNLOAD: Row = Row {
    name: "download",
    measures: "1 GiB by curl through the relay, against 300 MiB/s or a third of direct loopback, \
        whichever is slower",
    at_most: Some(1.0),
    goal: None,
    measure: || {
        let server = HttpMock::serving(|_, mut stream| {
            let length = u64::from(MEBIBYTES) << 20;
            write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n")?;
            let block = vec![0; 1 << 20];
            (0..MEBIBYTES).try_for_each(|_| stream.write_all(&block))
        });
        let lab = allowing(&server);
        let (named, direct) = (server.url("bench.test"), server.url("127.0.0.1"));
        let curl = |url| ["curl", "-sSf", "-o", "/dev/null", url];
        let (mut subject, mut baseline) =
            (in_cell(&lab, &curl(&named)), bare(&lab, &curl(&direct)));
        let steady = Duration::from_secs_f64(f64::from(MEBIBYTES) / FAST_ENOUGH);
        interleave(7, || time_command(&mut subject), || steady.max(3 * time_command(&mut baseline)))
    },
};

pub const CONNECTION: Row = Row {
    name: "connection",
    measures: "What the relay adds to a lookup, a connection and its first byte, against a spawn \
        of `/bin/true`",
    at_most: Some(1.0),
    goal: None,
    measure: || {
        let server = TcpMock::start(|mut stream| stream.write_all(b"x"));
        let (lab, port) = (allowing(&server), server.port.to_string());
        let client = |host| ["/usr/bin/python3", "-c", CLIENT, host, &port];
        let (mut relayed, mut direct) =
            (in_cell(&lab, &client("bench.test")), bare(&lab, &client("127.0.0.1")));
        let mut spawn = bare(&lab, &["/bin/true"]);
        interleave(
            9,
            || reported(&mut relayed).saturating_sub(reported(&mut direct)),
            || median((0..201).map(|_| time_command(&mut spawn)).collect()),
        )
    },
};

/// Prints the median, in nanoseconds.
const CLIENT: &str = "
import socket, sys, time
def once():
    begun = time.perf_counter_ns()
    with socket.create_connection((sys.argv[1], sys.argv[2])) as s:
        assert s.recv(1) == b'x'
        return time.perf_counter_ns() - begun
print(sorted(once() for _ in range(201))[100])
";

fn allowing(server: &TcpMock) -> Lab {
    let lab = lab();
    lab.policy(&server.allowed_as("bench.test"));
    lab
}

fn reported(client: &mut Command) -> Duration {
    Duration::from_nanos(Outcome::of(client).ok().parse().expect("a number"))
}
