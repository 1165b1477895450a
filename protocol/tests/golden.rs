//! An image may hold hands of another build, so the bytes of a message change only with `VERSION`.
//! A new message adds a line to `golden.txt`.

mod samples;

use std::fmt::{Debug, Write};

use bincode::{Decode, Encode};
use hotcell_protocol::{Hello, decode, encode};

fn check<T: Encode + Decode<()> + PartialEq + Debug>(samples: Vec<(&str, T)>) {
    let mut unknown = String::new();
    for (name, value) in samples {
        let hex: String = encode(&value).iter().map(|byte| format!("{byte:02x}")).collect();
        let recorded = include_str!("golden.txt")
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        match recorded {
            Some(recorded) => assert_eq!(hex, recorded, "the bytes of {name} changed"),
            None => writeln!(unknown, "{name} {hex}").unwrap(),
        }
        assert_eq!(decode::<T>(&encode(&value)).unwrap(), value);
    }
    assert!(unknown.is_empty(), "add to golden.txt:\n{unknown}");
}

#[test]
fn the_handshake_keeps_its_bytes() {
    check(vec![("hello", Hello::CURRENT)]);
}

#[test]
fn frames_keep_their_bytes() {
    check(samples::frames());
}

#[test]
fn requests_keep_their_bytes() {
    check(samples::requests());
}

#[test]
fn answers_keep_their_bytes() {
    check(samples::answers());
}

#[test]
fn notes_keep_their_bytes() {
    check(samples::gate::notes());
}
