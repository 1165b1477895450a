//! Has the linker pack the relocations of a release build, which every start reads whole.

use std::env;
use std::process::Command;

/// The first minor version of glibc 2 that reads packed relocations.
const UNPACKS: u32 = 36;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let variable = |name| env::var(name).unwrap_or_default();
    // Another linker may not know the option.
    let is_usual_linker = env::var_os("RUSTC_LINKER").is_none()
        && !variable("CARGO_ENCODED_RUSTFLAGS").contains("link");
    if variable("PROFILE") == "release"
        && variable("TARGET") == variable("HOST")
        && is_usual_linker
        && glibc().is_some_and(|minor| minor >= UNPACKS)
    {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

/// The minor version of the glibc that `cc` links, which may be older than the one that runs here.
fn glibc() -> Option<u32> {
    let mut compiler = Command::new("cc");
    compiler.args(["-E", "-dM", "-include", "features.h", "-xc", "/dev/null"]);
    let macros = String::from_utf8(compiler.output().ok()?.stdout).ok()?;
    macros.lines().find_map(|line| line.strip_prefix("#define __GLIBC_MINOR__ ")?.parse().ok())
}
