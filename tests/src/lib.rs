//! What the suite and the benchmarks share: scratch machines for the real `hotcell` to run in.

mod dice;
mod engine;
mod installed;
mod lab;
mod lasting;
mod mcp;
mod mock;
mod outcome;
mod processes;
mod rig;
mod screen;
mod sshd;
mod tls_mock;
mod wait;

pub use dice::Dice;
pub use engine::IMAGE;
pub use installed::test_virtualenv;
pub use lab::{Lab, hotcell_binary, repository};
pub use lasting::Lasting;
pub use mcp::{Answer, Mcp};
pub use mock::{HttpMock, HttpRequest, ProxyMock, TcpMock, free_port};
pub use outcome::Outcome;
pub use processes::{children, memory_kib};
pub use rig::{Rig, repeats};
pub use screen::Screen;
pub use sshd::Sshd;
pub use tls_mock::{Heard, TlsMock, TlsPeer};
pub use wait::{PATIENCE, Process, eventually};

/// Says aloud that a test cannot run here. In CI that is a failure.
pub fn skip(why: &str) {
    use std::io::Write;
    assert!(std::env::var_os("CI").is_none(), "a test cannot be skipped in CI: {why}");
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    // Not `eprintln!`, which the harness swallows when a test passes.
    let _ = writeln!(std::io::stderr(), "SKIPPED {test}: {why}");
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}
