//! How a test says that it did not run, or not in full.
//!
//! Each note goes to stderr. It is also added to the file that `HOTCELL_TEST_NOTES` names, from
//! which `tests/scripts/run` makes its closing summary and chooses tests for the second user.

use std::fs::File;
use std::io::{Write, stderr};
use std::{env, thread};

/// Says that this machine lacks something that the test needs. With `CI` set, that is a failure.
pub fn skip(why: &str) {
    assert!(env::var_os("CI").is_none(), "a test cannot be skipped in CI: {why}");
    announce("SKIPPED", why);
}

/// Says that the test, or a part of it, is meant for another kind of user. That is no failure,
/// unless it is said to root and to the ordinary user alike.
pub fn not_for_this_user(why: &str) {
    announce("NOT FOR THIS USER", why);
}

/// Whether root runs this test. `make test` runs a test that asks as both kinds of user.
pub fn is_root() -> bool {
    record("ASKS FOR THE USER", "");
    rustix::process::geteuid().is_root()
}

/// Whether root runs this test, which is not for anyone else because of `why`.
pub fn needs_root(why: &str) -> bool {
    let root = is_root();
    if !root {
        not_for_this_user(why);
    }
    root
}

fn announce(kind: &str, why: &str) {
    // Not `eprintln!`, which the harness swallows when a test passes.
    let _ = writeln!(stderr(), "{kind} {}: {why}", test_name());
    record(kind, why);
}

fn record(kind: &str, why: &str) {
    let Some(path) = env::var_os("HOTCELL_TEST_NOTES") else { return };
    let line = format!("{kind}\t{}\t{}\n", test_name(), why.replace(['\t', '\n'], " "));
    // Tests are separate processes, so each appends its line with one write.
    let mut notes = File::options().append(true).open(path).expect("open the tests' notes");
    notes.write_all(line.as_bytes()).expect("add to the tests' notes");
}

fn test_name() -> String {
    let of_thread = |_| thread::current().name().unwrap_or("a test").to_owned();
    env::var("NEXTEST_TEST_NAME").unwrap_or_else(of_thread)
}
