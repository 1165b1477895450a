//! Asks systemd for a delegated scope, which is how an ordinary user gets cgroups.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::cgroup::memberships;

const TIME_LIMIT: Duration = Duration::from_secs(20);
/// How often we ask whether a scope that has not taken us in has failed.
const RECHECK: Duration = Duration::from_millis(200);

/// Moves this process into a new scope. systemd removes it when it is empty.
pub fn enter_scope(unit: &str) -> Result<()> {
    // In another PID namespace, as in a toolbox, our number would mean a stranger to systemd.
    let first_is_another = fs::read("/proc/1/comm").is_ok_and(|name| name != b"systemd\n");
    ensure!(
        Path::new("/run/systemd/system").is_dir() && !first_is_another,
        "systemd does not manage this machine's cgroups"
    );
    let us = std::process::id().to_string();
    let request: [&[&str]; 6] = [
        &["StartTransientUnit", "ssa(sv)a(sa(sv))", unit, "fail", "4"],
        &["PIDs", "au", "1", &us],
        &["Delegate", "b", "true"],
        // The cell's own limit decides, not systemd's default for a unit.
        &["TasksMax", "t", &u64::MAX.to_string()],
        &["CollectMode", "s", "inactive-or-failed"],
        &["0"],
    ];
    ask_manager(&request.concat()).context("systemd gave no scope")?;
    // The answer says only that the job is queued.
    let (queued, mut asked) = (Instant::now(), Instant::now());
    while !memberships().lines().any(|line| line.starts_with("0::") && line.ends_with(unit)) {
        ensure!(queued.elapsed() < TIME_LIMIT, "systemd did not start the scope {unit}");
        if asked.elapsed() > RECHECK {
            // One that failed is collected at once.
            ask_manager(&["GetUnit", "s", unit]).context("systemd could not start a scope")?;
            asked = Instant::now();
        }
        std::thread::sleep(Duration::from_micros(250));
    }
    Ok(())
}

/// `busctl` comes with systemd. Unlike `systemd-run`, it leaves us running if the request fails.
fn ask_manager(request: &[&str]) -> Result<()> {
    let uid = rustix::process::geteuid();
    let mut call = Command::new("busctl");
    if !uid.is_root() {
        call.arg("--user");
        // Editors often start their servers with a bare environment.
        if std::env::var_os("XDG_RUNTIME_DIR").is_none() {
            call.env("XDG_RUNTIME_DIR", format!("/run/user/{}", uid.as_raw()));
        }
    }
    let answer = call
        .env("PATH", "/usr/bin:/bin:/run/current-system/sw/bin")
        .args(["call", "--allow-interactive-authorization=no"])
        .arg(format!("--timeout={}", TIME_LIMIT.as_secs()))
        .args(["org.freedesktop.systemd1", "/org/freedesktop/systemd1"])
        .arg("org.freedesktop.systemd1.Manager")
        .args(request)
        .stdin(Stdio::null())
        .output()
        .context("cannot run busctl")?;
    ensure!(answer.status.success(), "{}", String::from_utf8_lossy(&answer.stderr).trim());
    Ok(())
}
