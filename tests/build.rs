//! Compiles the probes, which do what safe Rust cannot, with the compiler that links Rust.

use std::path::Path;
use std::process::Command;

fn main() {
    let out = std::env::var_os("OUT_DIR").expect("cargo sets it");
    for probe in ["calls", "glutton", "spy", "strain", "tree"] {
        let source = format!("probes/{probe}.c");
        println!("cargo::rerun-if-changed={source}");
        let mut cc = Command::new("cc");
        cc.args(["-O1", "-Wall", "-static", "-s", "-pthread", &source, "-o"]);
        let status = cc.arg(Path::new(&out).join(probe)).status().expect("run cc");
        assert!(status.success(), "cannot compile {source}");
    }
}
