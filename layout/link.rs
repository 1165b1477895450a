//! For the build scripts of both programs: links them so that few of their pages are in memory.

use std::env;
use std::process::Command;

/// The first minor version of glibc 2 that reads packed relocations.
const UNPACKS: u32 = 36;

/// In a release build, hands the linker `script`, a file of this folder, and has it pack the
/// relocations. The kernel maps a program in large pieces, so code that runs together should lie
/// together.
pub fn compactly(script: &str) {
    let variable = |name| env::var(name).unwrap_or_default();
    let script = format!("{}/../layout/{script}", variable("CARGO_MANIFEST_DIR"));
    println!("cargo::rerun-if-changed={script}");
    // Some linkers, such as mold, cannot read it.
    let is_usual_linker = env::var_os("RUSTC_LINKER").is_none()
        && !variable("CARGO_ENCODED_RUSTFLAGS").contains("link");
    if variable("PROFILE") == "release" && variable("TARGET").contains("linux") && is_usual_linker {
        println!("cargo::rustc-link-arg-bins=-T{script}");
        if variable("TARGET") == variable("HOST") && glibc().is_some_and(|minor| minor >= UNPACKS) {
            println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
        }
    }
}

/// The minor version of the glibc that `cc` links, which may be older than the one that runs here.
fn glibc() -> Option<u32> {
    let mut compiler = Command::new("cc");
    compiler.args(["-E", "-dM", "-include", "features.h", "-xc", "/dev/null"]);
    let macros = String::from_utf8(compiler.output().ok()?.stdout).ok()?;
    macros.lines().find_map(|line| line.strip_prefix("#define __GLIBC_MINOR__ ")?.parse().ok())
}
