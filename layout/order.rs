//! For the build scripts of both programs. The kernel maps a program in large pieces, so code that
//! runs together should lie together.

use std::env;

/// Hands the linker `script`, a file of this folder, in a release build.
pub fn order_code(script: &str) {
    let variable = |name| env::var(name).unwrap_or_default();
    let script = format!("{}/../layout/{script}", variable("CARGO_MANIFEST_DIR"));
    println!("cargo::rerun-if-changed={script}");
    // Some linkers, such as mold, cannot read it.
    let is_usual_linker = env::var_os("RUSTC_LINKER").is_none()
        && !variable("CARGO_ENCODED_RUSTFLAGS").contains("link");
    if variable("PROFILE") == "release" && variable("TARGET").contains("linux") && is_usual_linker {
        println!("cargo::rustc-link-arg-bins=-T{script}");
    }
}
