//! The scratch machine that every row starts from.

use std::process::{Command, Stdio};

use hotcell_tests::{Lab, Mcp, hotcell_binary};

/// Each gets an overlay.
const CACHES: [&str; 4] = [".cargo/registry", ".cache/pip", ".npm/_cacache", ".cache/go-build"];

/// A small git workspace, in a home with four toolchain caches. A cell has run there before.
pub fn lab() -> Lab {
    let lab = Lab::with_repository();
    for cache in CACHES {
        lab.write(format!("~/{cache}/entry"), "cached\n");
    }
    let overlays = lab.cell("grep -c \" $HOME/[^ ]* .* - overlay overlay \" /proc/self/mountinfo");
    assert!(overlays.ok().parse().is_ok_and(|count: usize| count >= CACHES.len()), "{overlays:?}");
    lab
}

/// `argv` on the host, with no input.
pub fn bare(lab: &Lab, argv: &[&str]) -> Command {
    let mut command = lab.command(argv[0]);
    command.args(&argv[1..]).stdin(Stdio::null());
    command
}

/// Runs a bash line on the host, as `exec` does in a cell. It must succeed. Returns its output
/// without the last newline.
pub fn bare_line(lab: &Lab, line: &str) -> String {
    let ended = bare(lab, &["/bin/bash", "-c", line]).output().expect("start bash");
    assert!(ended.status.success(), "{line}: {ended:?}");
    String::from_utf8_lossy(&ended.stdout).trim_end_matches('\n').to_owned()
}

/// `argv` through `hotcell run`, with no input.
pub fn in_cell(lab: &Lab, argv: &[&str]) -> Command {
    let mut command = lab.command(hotcell_binary());
    command.args(["run", "--"]).args(argv).stdin(Stdio::null());
    command
}

/// A server whose cell has run a command.
pub fn warm_server(lab: &Lab) -> Mcp {
    let mut server = Mcp::start(lab);
    assert_eq!(server.exec("echo warm").stdout(), "warm");
    server
}
