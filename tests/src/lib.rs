//! What the suite and the benchmarks share: scratch machines for the real `hotcell` to run in.

mod backends;
mod dice;
mod engine;
mod holders;
mod installed;
mod lab;
mod lasting;
mod mcp;
mod mock;
mod outcome;
mod probes;
mod processes;
mod proposals;
mod rig;
mod screen;
mod skips;
mod sshd;
mod tls_mock;
mod wait;

pub use dice::Dice;
pub use engine::IMAGE;
pub use installed::test_virtualenv;
pub use lab::{Lab, bwrap, hotcell_binary, repository};
pub use lasting::Lasting;
pub use mcp::{Answer, Mcp};
pub use mock::{HttpMock, HttpRequest, ProxyMock, TcpMock, free_port};
pub use outcome::Outcome;
pub use processes::{children, memory_kib};
pub use proposals::Proposal;
pub use rig::{Rig, repeats};
pub use screen::Screen;
pub use skips::{is_root, needs_root, not_for_this_user, skip};
pub use sshd::Sshd;
pub use tls_mock::{Heard, Identity, TlsMock, TlsPeer};
pub use wait::{PATIENCE, Process, eventually};
