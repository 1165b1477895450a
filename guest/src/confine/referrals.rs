//! Builds the part of the seccomp filter that refers calls to the gate.
//!
//! It also keeps set-id bits off files. In a cell such a bit does nothing, but on the host it would
//! lend the rights of the cell's user to whoever runs the file.

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long};
use seccompiler::{BpfProgram, sock_filter};

use self::Test::{Any, Is, NoneOf};
use super::seccomp::NO_SUCH_CALL;
use crate::gate::RENAMEAT;

/// As seccomp names it: the ELF machine, with the flags for 64 bits and little-endian.
pub const OWN_ARCHITECTURE: u32 = 0xc000_0000
    | match () {
        () if cfg!(target_arch = "x86_64") => libc::EM_X86_64,
        () if cfg!(target_arch = "aarch64") => libc::EM_AARCH64,
        () => libc::EM_RISCV,
    } as u32;
pub const SET_ID: u32 = libc::S_ISUID | libc::S_ISGID;
/// Without one of these, `open` ignores its mode.
const CREATES: u32 = (libc::O_CREAT | libc::O_TMPFILE & !libc::O_DIRECTORY) as u32;
const WRITES: u32 = (libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC) as u32;
/// Such a descriptor gives no content, unless it is opened again.
const HANDLE: u32 = libc::O_PATH as u32;
const HANDLE_OR_FOLDER: u32 = HANDLE | libc::O_DIRECTORY as u32;
const EMPTY_PATH: u32 = libc::AT_EMPTY_PATH as u32;

/// A test of the argument with this index.
#[derive(Clone, Copy)]
pub enum Test {
    Any(u32, u32),
    NoneOf(u32, u32),
    Is(u32, u32),
}

/// A call, and tests that must all hold.
pub type Case = (c_long, &'static [Test]);

/// The cases, and those of the older calls that only x86-64 has.
macro_rules! cases {
    ($($case:expr),*; $($old:expr),*) => {
        &[$($case,)* $(#[cfg(target_arch = "x86_64")] $old,)*]
    };
}

const WITH_SET_ID: &[Case] = cases![
    (libc::SYS_fchmod, &[Any(1, SET_ID)]),
    (libc::SYS_fchmodat, &[Any(2, SET_ID)]),
    (libc::SYS_fchmodat2, &[Any(2, SET_ID)]),
    (libc::SYS_openat, &[Any(2, CREATES), Any(3, SET_ID), NoneOf(2, HANDLE)]);
    (libc::SYS_chmod, &[Any(1, SET_ID)]),
    (libc::SYS_open, &[Any(1, CREATES), Any(2, SET_ID), NoneOf(1, HANDLE)]),
    (libc::SYS_creat, &[Any(1, SET_ID)])
];

/// `mkdir` drops the bits by itself.
const NODES_WITH_SET_ID: &[Case] =
    cases![(libc::SYS_mknodat, &[Any(2, SET_ID)]); (libc::SYS_mknod, &[Any(1, SET_ID)])];

/// The flags of `openat2` lie in memory, where a filter cannot look.
const ALWAYS: &[Case] =
    &[(libc::SYS_fallocate, &[]), (libc::SYS_openat2, &[]), (libc::SYS_umask, &[])];

const CHANGES: &[Case] = cases![
    (libc::SYS_openat, &[Any(2, WRITES), NoneOf(2, HANDLE)]),
    (libc::SYS_unlinkat, &[]),
    (libc::SYS_mkdirat, &[]),
    (libc::SYS_mknodat, &[]),
    (libc::SYS_symlinkat, &[]),
    (libc::SYS_linkat, &[]),
    (RENAMEAT, &[]),
    (libc::SYS_renameat2, &[]),
    (libc::SYS_truncate, &[]),
    (libc::SYS_utimensat, &[Any(1, u32::MAX)]),
    (libc::SYS_fchmod, &[]),
    (libc::SYS_fchmodat, &[]),
    (libc::SYS_fchmodat2, &[]),
    (libc::SYS_setxattr, &[]),
    (libc::SYS_lsetxattr, &[]),
    (libc::SYS_fsetxattr, &[]);
    (libc::SYS_open, &[Any(1, WRITES), NoneOf(1, HANDLE)]),
    (libc::SYS_creat, &[]),
    (libc::SYS_unlink, &[]),
    (libc::SYS_rmdir, &[]),
    (libc::SYS_utime, &[]),
    (libc::SYS_utimes, &[]),
    (libc::SYS_futimesat, &[Any(1, u32::MAX)]),
    (libc::SYS_mkdir, &[]),
    (libc::SYS_mknod, &[]),
    (libc::SYS_symlink, &[]),
    (libc::SYS_link, &[]),
    (libc::SYS_rename, &[]),
    (libc::SYS_chmod, &[])
];

const WATCHES: &[Case] = cases![
    (libc::SYS_inotify_init1, &[]),
    (libc::SYS_inotify_add_watch, &[]),
    (libc::SYS_inotify_rm_watch, &[]);
    (libc::SYS_inotify_init, &[])
];

const READS: &[Case] = cases![
    (libc::SYS_openat, &[NoneOf(2, HANDLE_OR_FOLDER)]);
    (libc::SYS_open, &[NoneOf(1, HANDLE_OR_FOLDER)])
];

const LOOKS: &[Case] = cases![
    (libc::SYS_openat, &[NoneOf(2, HANDLE)]),
    (libc::SYS_newfstatat, &[NoneOf(3, EMPTY_PATH)]),
    (libc::SYS_statx, &[NoneOf(2, EMPTY_PATH)]),
    (libc::SYS_readlinkat, &[]);
    (libc::SYS_open, &[NoneOf(1, HANDLE)]),
    (libc::SYS_stat, &[]),
    (libc::SYS_lstat, &[]),
    (libc::SYS_readlink, &[])
];

const LOOKS_AT_HANDLES: &[Case] =
    &[(libc::SYS_newfstatat, &[]), (libc::SYS_statx, &[]), (libc::SYS_fstat, &[])];

/// Other ways to a name or a mode: `setxattrat`, and the snapshots of btrfs. And dnotify, the other
/// way to hear of a save. A program's own Landlock rules would not hold for the calls that the gate
/// makes, so it must know that it has none.
const AROUND_THE_GATE: &[Case] = &[
    (libc::SYS_landlock_create_ruleset, &[]),
    (463, &[]),
    (libc::SYS_ioctl, &[Is(1, 0x5000_9401)]),
    (libc::SYS_ioctl, &[Is(1, 0x5000_9417)]),
    (libc::SYS_fcntl, &[Is(1, libc::F_NOTIFY as u32)]),
];

/// The gate could no longer read the arguments of such a process. Only its own lease can trace it.
const TURNS_UNDUMPABLE: &[Case] =
    &[(libc::SYS_prctl, &[Is(0, libc::PR_SET_DUMPABLE as u32), Is(1, 0)])];

/// The kernel writes a core dump into the working folder with no call. The limit on those is zero,
/// and scripts that raise it must go on.
const ALLOWS_DUMPS: &[Case] = cases![
    (libc::SYS_prlimit64, &[Is(0, 0), Is(1, libc::RLIMIT_CORE as _), Any(2, u32::MAX)]);
    (libc::SYS_setrlimit, &[Is(0, libc::RLIMIT_CORE as _)])
];

pub const REFUSE: u32 = libc::SECCOMP_RET_ERRNO | libc::EPERM as u32;
const PRETEND: u32 = libc::SECCOMP_RET_ERRNO;

/// Which calls a filter refers to the gate. From `Writes` on, each adds to the one before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, bincode::Encode, bincode::Decode)]
pub enum Referral {
    /// None, for code of the hands that has no gate.
    NoneOfTheHands,
    /// None, for a command that can have no gate.
    None,
    /// Those that write to a file, or change a name, a mode, or the times at a path. That does for a
    /// cell that works on copies, where nothing rests on the gate.
    Writes,
    /// Those that watch a folder.
    Changes,
    /// Those that open a file.
    Reads,
    /// Those that tell of a path, where substitutes stand for mounts.
    Looks,
    /// Those that tell of a descriptor, for the file tools, which compare the two.
    LooksAtHandles,
}

/// Instructions that go in front of a filter's others.
pub fn instructions(referral: Referral) -> BpfProgram {
    let refer = |cases| answer(cases, libc::SECCOMP_RET_USER_NOTIF);
    let from = |least, cases| if referral >= least { refer(cases) } else { Vec::new() };
    let particular = match referral {
        Referral::NoneOfTheHands => vec![answer(WITH_SET_ID, REFUSE)],
        // Programs fall back to `openat`.
        Referral::None => {
            vec![answer(WITH_SET_ID, REFUSE), answer(&[(libc::SYS_openat2, &[])], NO_SUCH_CALL)]
        }
        _ => vec![
            from(Referral::LooksAtHandles, LOOKS_AT_HANDLES),
            from(Referral::Looks, LOOKS),
            if referral == Referral::Changes {
                refer(WATCHES)
            } else {
                from(Referral::Reads, READS)
            },
            refer(CHANGES),
            refer(ALWAYS),
            answer(AROUND_THE_GATE, NO_SUCH_CALL),
            answer(TURNS_UNDUMPABLE, PRETEND),
            answer(ALLOWS_DUMPS, PRETEND),
        ],
    };
    // The gate kills such a process too, and can then tell why.
    let foreign = answer_foreign(match referral >= Referral::Writes {
        true => libc::SECCOMP_RET_USER_NOTIF,
        false => libc::SECCOMP_RET_KILL_PROCESS,
    });
    [foreign, answer(NODES_WITH_SET_ID, REFUSE), particular.concat()].concat()
}

/// Refers the making of an IP socket.
pub fn ip_sockets() -> BpfProgram {
    const CASES: &[Case] = &[
        (libc::SYS_socket, &[Is(0, libc::AF_INET as u32)]),
        (libc::SYS_socket, &[Is(0, libc::AF_INET6 as u32)]),
    ];
    answer(CASES, libc::SECCOMP_RET_USER_NOTIF)
}

/// Returns `action` for a call of another architecture, whose number means something else.
pub fn answer_foreign(action: u32) -> BpfProgram {
    const ARCHITECTURE: u32 = std::mem::offset_of!(libc::seccomp_data, arch) as u32;
    vec![
        step(BPF_LD | BPF_W | BPF_ABS, (0, 0), ARCHITECTURE),
        step(BPF_JMP | BPF_JEQ | BPF_K, (1, 0), OWN_ARCHITECTURE),
        step(BPF_RET | BPF_K, (0, 0), action),
    ]
}

fn step(code: u32, (jt, jf): (usize, usize), k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: jt as u8, jf: jf as u8, k }
}

/// Returns `action` for each of `cases`, and goes on for any other call.
pub fn answer(cases: &[Case], action: u32) -> BpfProgram {
    let load = |offset| step(BPF_LD | BPF_W | BPF_ABS, (0, 0), offset);
    let (equals, has) = (BPF_JMP | BPF_JEQ | BPF_K, BPF_JMP | BPF_JSET | BPF_K);
    // In `seccomp_data`. seccompiler knows only little-endian machines.
    let (number, low_half_of) = (load(0), |argument| load(16 + 8 * argument));

    // The kernel compiles the filter for each command, so the calls without tests share a return.
    let (plain, tested): (Vec<&Case>, Vec<&Case>) = cases.iter().partition(|it| it.1.is_empty());
    let mut program = vec![number.clone()];
    for (index, (call, _)) in plain.iter().enumerate() {
        let left = plain.len() - index - 1;
        program.push(step(equals, (left, usize::from(left == 0)), *call as u32));
    }
    program.extend((!plain.is_empty()).then(|| step(BPF_RET | BPF_K, (0, 0), action)));
    for &(call, tests) in tested {
        // A test that fails leads to the step that loads the number again.
        let length = 2 * tests.len() + 2;
        program.push(step(equals, (0, length), call as u32));
        for (index, &test) in tests.iter().enumerate() {
            let out = 2 * (tests.len() - index) - 1;
            program.extend(match test {
                Any(argument, bits) => [low_half_of(argument), step(has, (0, out), bits)],
                NoneOf(argument, bits) => [low_half_of(argument), step(has, (out, 0), bits)],
                Is(argument, value) => [low_half_of(argument), step(equals, (0, out), value)],
            });
        }
        program.push(step(BPF_RET | BPF_K, (0, 0), action));
        program.push(number.clone());
    }
    program
}
