//! The reaper's child runs this code. It confines itself, closes every descriptor but `orders`,
//! waits there for a command, and becomes that command. The reaper waits for it.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use hotcell_protocol::message::{Exec, Fault, FaultKind, Program};
use hotcell_protocol::{WirePath, decode, descriptors, encode};
use rustix::net::RecvFlags;
use rustix::{process, stdio};

use super::job_control;
use crate::confine::change_folder;
use crate::fault::OrFault;
use crate::gate::Entry;
use crate::sandbox::Sandbox;
use crate::{ipc, sys};

/// Where a shell may be. The absolute paths serve a command that brings its own `PATH`.
const SHELLS: [(&str, &str); 5] = [
    ("/bin/bash", "bash"),
    ("/usr/bin/bash", "bash"),
    ("bash", "bash"),
    ("/bin/sh", "sh"),
    ("sh", "sh"),
];

/// `limited` says whether this process came under the cell's limits. Returns only on failure.
pub fn await_and_run(
    sandbox: &Sandbox,
    limited: Result<()>,
    entry: &Entry,
    orders: &UnixStream,
) -> u8 {
    // This fails if PID 1 has stopped waiting, and the command must then run all the same.
    let _ = ipc::send_blocking(orders, &Ok::<_, Fault>(process::getpid().as_raw_pid()));
    let ready = limited.or_fault(FaultKind::Limits).and_then(|()| {
        let confine = || -> Result<()> {
            process::setsid()?;
            entry.confine(orders.as_fd())?;
            sandbox.limiter.restore_open_files()
        };
        confine().or_fault(FaultKind::Other)
    });
    rehearse();
    let Ok(([input, output, errors, stops], exec)) = receive(orders) else { return 125 };
    entry.work_as(exec.author);
    // Even if it is not ready, since it may have to say so on its standard error.
    let connected =
        connect([input, output, errors], &exec).context("cannot connect the command's streams");
    let ready = ready.and(connected.or_fault(FaultKind::Other));
    match ready.and_then(|()| change_folder(&exec.cwd)) {
        Ok(()) if exec.job_control => job_control::lead(&stops, || fail(&execute(&exec), orders)),
        Ok(()) => fail(&execute(&exec), orders),
        Err(fault) => fail(&fault, orders),
    }
}

/// Tells why the command did not start, and returns the status to exit with.
fn fail(fault: &Fault, orders: &UnixStream) -> u8 {
    if ipc::send_blocking(orders, fault).is_err() {
        // PID 1 gave up waiting, so this ends as it would in a shell.
        let _ = writeln!(io::stderr(), "hotcell: {}", fault.message);
    }
    fault.kind.shell_status().unwrap_or(125)
}

/// A new fork pays a fault for each page that it first touches. This pays most of them while
/// nobody waits, with a command that has no name and so cannot run.
fn rehearse() {
    let variable = |length: usize| (vec![b'A'; length], vec![b'a'; 2 * length]);
    let exec = Exec {
        program: Program::Argv(vec![Vec::new()]),
        cwd: WirePath::new("/"),
        env: (1..32).map(variable).collect(),
        stdin: false,
        terminal: None,
        deadline_ms: None,
        deadline_outlives_command: false,
        read_only: false,
        is_lasting: false,
        job_control: false,
        author: None,
        fence: None,
    };
    let _ = decode(&encode(&exec)).map(|exec| execute(&exec));
}

fn receive(orders: &UnixStream) -> Result<([OwnedFd; 4], Exec)> {
    Ok((descriptors::receive(orders, RecvFlags::empty())?, ipc::receive_blocking(orders)?))
}

fn connect([input, output, errors]: [OwnedFd; 3], exec: &Exec) -> Result<()> {
    stdio::dup2_stderr(errors)?;
    if exec.terminal.is_some_and(|terminal| terminal.stdin) {
        process::ioctl_tiocsctty(&input)?;
    }
    stdio::dup2_stdin(input)?;
    stdio::dup2_stdout(output)?;
    // A `pkill` by other work may have left signals waiting here. PID 1 set no action.
    Ok(sys::admit_signals()?)
}

fn execute(exec: &Exec) -> Fault {
    let text = |bytes| OsStr::from_bytes(bytes);
    let command = |program: &OsStr| {
        let mut command = Command::new(program);
        command.env_clear().envs(exec.env.iter().map(|(name, value)| (text(name), text(value))));
        command
    };
    match &exec.program {
        Program::Argv(words) => match words.split_first() {
            Some((program, arguments)) => {
                let cause =
                    command(text(program)).args(arguments.iter().map(|word| text(word))).exec();
                cannot_run(&String::from_utf8_lossy(program), &cause)
            }
            None => Fault::new(FaultKind::NotFound, "the command is empty"),
        },
        Program::Shell(line) => {
            let mut tries = SHELLS.iter().map(|(path, name)| {
                command(path.as_ref()).arg0(name).arg("-c").arg(text(line)).exec()
            });
            let cause = tries.find(|cause| cause.kind() != io::ErrorKind::NotFound);
            cause.map_or(
                Fault::new(FaultKind::NotFound, "the cell has neither bash nor sh"),
                |cause| cannot_run("the shell", &cause),
            )
        }
    }
}

fn cannot_run(program: &str, cause: &io::Error) -> Fault {
    let kind = match cause.kind() {
        io::ErrorKind::NotFound => FaultKind::NotFound,
        io::ErrorKind::ArgumentListTooLong => FaultKind::TooLarge,
        _ => FaultKind::Denied,
    };
    Fault::new(kind, format!("cannot run {program}: {cause}"))
}
