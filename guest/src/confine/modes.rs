//! Builds the part of the seccomp filter that keeps set-id bits off files. In a cell such a bit
//! does nothing, but on the host it would lend the rights of the cell's user to whoever runs the
//! file.

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long};
use seccompiler::{BpfProgram, sock_filter};

pub const SET_ID: u32 = libc::S_ISUID | libc::S_ISGID;
/// Without one of these, `open` ignores its mode.
const CREATES: u32 = (libc::O_CREAT | libc::O_TMPFILE & !libc::O_DIRECTORY) as u32;

/// A call, and tests of its arguments: each by its index, with bits of which one must be set.
type Case = (c_long, &'static [(u32, u32)]);

const CHMOD_AND_OPEN: &[Case] = &[
    (libc::SYS_fchmod, &[(1, SET_ID)]),
    (libc::SYS_fchmodat, &[(2, SET_ID)]),
    (libc::SYS_fchmodat2, &[(2, SET_ID)]),
    (libc::SYS_openat, &[(2, CREATES), (3, SET_ID)]),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, &[(1, SET_ID)]),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, &[(1, CREATES), (2, SET_ID)]),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_creat, &[(1, SET_ID)]),
];

/// `mkdir` drops the bits by itself.
const MKNOD: &[Case] = &[
    (libc::SYS_mknodat, &[(2, SET_ID)]),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_mknod, &[(1, SET_ID)]),
];

const REFUSE: u32 = libc::SECCOMP_RET_ERRNO | libc::EPERM as u32;

/// Whom a filter confines.
#[derive(Clone, Copy)]
pub enum Subject {
    /// Code of the hands, such as the file tools.
    Hands,
    /// A command whose reaper answers the calls that need a closer look.
    SupervisedCommand,
    Command,
}

/// Instructions that go in front of a filter's others.
pub fn instructions(subject: Subject) -> BpfProgram {
    // Its mode lies in memory, where a filter cannot look. Programs fall back to `openat`.
    let no_openat2 = || answer(&[(libc::SYS_openat2, &[])], super::seccomp::NO_SUCH_CALL);
    let refer = |cases| answer(cases, libc::SECCOMP_RET_USER_NOTIF);
    let particular = match subject {
        Subject::Hands => vec![answer(CHMOD_AND_OPEN, REFUSE)],
        Subject::Command => vec![answer(CHMOD_AND_OPEN, REFUSE), no_openat2()],
        Subject::SupervisedCommand => {
            vec![
                refer(CHMOD_AND_OPEN),
                refer(&[(libc::SYS_fallocate, &[]), (libc::SYS_openat2, &[])]),
            ]
        }
    };
    [answer(MKNOD, REFUSE), particular.concat()].concat()
}

/// Returns `action` for each of `cases`, and goes on for any other call.
fn answer(cases: &[Case], action: u32) -> BpfProgram {
    let step = |code: u32, skip_unless: usize, k| sock_filter {
        code: code as u16,
        jt: 0,
        jf: skip_unless as u8,
        k,
    };
    let load = |offset| step(BPF_LD | BPF_W | BPF_ABS, 0, offset);
    // In `seccomp_data`. seccompiler knows only little-endian machines.
    let (number, low_half_of) = (0, |argument| 16 + 8 * argument);
    let mut program = Vec::new();
    for &(call, tests) in cases {
        program.push(load(number));
        program.push(step(BPF_JMP | BPF_JEQ | BPF_K, 2 * tests.len() + 1, call as u32));
        for (index, &(argument, bits)) in tests.iter().enumerate() {
            program.push(load(low_half_of(argument)));
            program.push(step(BPF_JMP | BPF_JSET | BPF_K, 2 * (tests.len() - index) - 1, bits));
        }
        program.push(step(BPF_RET | BPF_K, 0, action));
    }
    program
}
