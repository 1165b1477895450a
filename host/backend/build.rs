//! Builds the hands as a static binary, for the brain to embed.
//!
//! The flags are set here because `cargo install --git` ignores the
//! repository's `.cargo/config.toml`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use elf::ElfBytes;
use elf::abi::{DT_NEEDED, PT_INTERP};
use elf::endian::AnyEndian;
use sha2::{Digest, Sha256};

fn main() -> Result<()> {
    for input in
        ["guest", "fs", "sync", "protocol/src", "protocol/Cargo.toml", "Cargo.toml", "Cargo.lock"]
    {
        println!("cargo::rerun-if-changed=../../{input}");
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let hands = fs::read(build(&out)?).context("read the built hands")?;
    ensure_static(&hands)?;
    let digest: String = Sha256::digest(&hands).iter().map(|byte| format!("{byte:02x}")).collect();
    println!("cargo::rustc-env=HOTCELL_HANDS_SHA256={digest}");
    fs::write(out.join("hotcell-hands"), hands).context("store the hands")
}

fn build(out: &Path) -> Result<PathBuf> {
    let target = env::var("TARGET")?;
    let profile = if env::var("PROFILE")? == "release" { "hands" } else { "hands-dev" };
    // The outer cargo holds the lock on its own folder. This one lies beside
    // its `build`, so that `cargo build` and `cargo clippy` share the work.
    let folder = out.ancestors().find(|path| path.ends_with("build"));
    let folder = folder.unwrap_or(out).with_file_name("hands");
    let status = Command::new(env::var("CARGO")?)
        .args(["build", "--locked", "--manifest-path", "../../guest/Cargo.toml"])
        // With an explicit target the flags spare proc macros, which cannot be static.
        .args(["--profile", profile, "--target", &target, "--target-dir"])
        .arg(&folder)
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .context("run cargo for the hands")?;
    ensure!(status.success(), "the hands did not build");
    Ok(folder.join(target).join(profile).join("hotcell-hands"))
}

fn ensure_static(binary: &[u8]) -> Result<()> {
    let elf = ElfBytes::<AnyEndian>::minimal_parse(binary).context("parse the hands")?;
    let interpreted = elf.segments().into_iter().flatten().any(|part| part.p_type == PT_INTERP);
    let linked = elf.dynamic()?.into_iter().flatten().any(|entry| entry.d_tag == DT_NEEDED);
    ensure!(
        !interpreted && !linked,
        "the hands are not a static binary; install the C library's static archive \
         (libc6-dev or glibc-static)"
    );
    Ok(())
}
