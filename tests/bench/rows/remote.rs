//! What keeping a copy adds to a call over ssh.

use hotcell_tests::Lab;

use super::Row;
use crate::fixture::warm_server;
use crate::timing::{interleave, time};

pub const SYNC: Row = Row {
    name: "remote-sync",
    measures: "A warm `exec` of `true` over ssh on a copy of 50,000 files, against a copy of one file",
    at_most: Some(20.0),
    goal: None,
    measure: || {
        let labs = [(); 2].map(|()| Lab::over_ssh().expect("this row needs sshd"));
        let [large, _] = &labs;
        for number in 0..50_000 {
            large.write(format!("src/{}/{number}.txt", number / 50), number.to_string());
        }
        let [mut ours, mut theirs] = labs.each_ref().map(warm_server);
        assert_eq!(ours.exec("find src -type f | wc -l").stdout(), "50000");
        let figure = interleave(
            200,
            || time(|| assert_eq!(ours.exec("true").stdout(), "")),
            || time(|| assert_eq!(theirs.exec("true").stdout(), "")),
        );
        ours.finish();
        theirs.finish();
        figure.by_difference()
    },
};
