//! A flood of output into a pipe, which this program reads as `cat` would.

use std::io::Read;
use std::process::{Command, Stdio};
use std::time::Duration;

use hotcell_tests::Process;

use super::{Figure, Row};
use crate::fixture::{bare, in_cell, lab};
use crate::timing::{interleave, time};

const FLOOD: usize = 1 << 30;

pub const SMALL_WRITES: Row = Row {
    name: "output",
    measures: "1 GiB from `head` through `hotcell run`, against a bare pipe",
    at_most: Some(1.5),
    goal: Some(1.2),
    measure: || compare(&["head", "-c", "1G", "/dev/zero"]),
};

pub const LARGE_WRITES: Row = Row {
    name: "output-blocks",
    measures: "The same from `dd`, in writes of 128 KiB",
    at_most: Some(1.5),
    goal: Some(1.2),
    measure: || compare(&["dd", "if=/dev/zero", "bs=128K", "count=8K", "status=none"]),
};

fn compare(writer: &[&str]) -> Figure {
    let lab = lab();
    let (mut subject, mut baseline) = (in_cell(&lab, writer), bare(&lab, writer));
    interleave(15, || drain(&mut subject), || drain(&mut baseline))
}

fn drain(command: &mut Command) -> Duration {
    let mut buffer = vec![0; 128 << 10];
    time(|| {
        let mut writer = Process::spawn(command.stdout(Stdio::piped()));
        let mut pipe = writer.stdout.take().expect("a pipe");
        let mut total = 0;
        while let length @ 1.. = pipe.read(&mut buffer).expect("read the pipe") {
            total += length;
        }
        assert!(writer.wait().expect("reap the writer").success(), "{command:?} failed");
        assert_eq!(total, FLOOD, "{command:?}");
    })
}
