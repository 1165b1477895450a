//! Builds the seccomp filter. It refuses the system calls that namespaces do not contain, and the
//! parts of the kernel that builds do not need and attacks do.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use seccompiler::SeccompCmpArgLen::{Dword, Qword};
use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCondition, SeccompFilter, SeccompRule, sock_filter,
};

use super::referrals::{Case, REFUSE, answer, answer_foreign};

const REFUSED: &[libc::c_long] = &[
    // Changing the view.
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_chroot,
    libc::SYS_setns,
    libc::SYS_open_tree,
    libc::SYS_move_mount,
    libc::SYS_fsopen,
    libc::SYS_fsconfig,
    libc::SYS_fsmount,
    libc::SYS_fspick,
    libc::SYS_mount_setattr,
    libc::SYS_open_by_handle_at,
    // The user's keyrings and the kernel's log are the host's.
    libc::SYS_keyctl,
    libc::SYS_add_key,
    libc::SYS_request_key,
    libc::SYS_syslog,
    // Large surfaces.
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_fanotify_init,
    libc::SYS_quotactl,
];

/// These seem not to exist, so that programs fall back to older calls. Their
/// arguments lie in memory, where a filter cannot look.
const ABSENT: &[libc::c_long] = &[
    libc::SYS_clone3,
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
];

pub const NO_SUCH_CALL: u32 = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;

/// Others, such as vsock and Bluetooth, ignore the network namespace.
const SOCKET_FAMILIES: [libc::c_int; 4] =
    [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];

/// What changes a file and needs no right that Landlock knows.
const METADATA: &[libc::c_long] = &[
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_utimensat,
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
    libc::SYS_fchmodat2,
    // setxattrat, removexattrat and file_setattr, which have these numbers everywhere.
    463,
    466,
    469,
];

#[cfg(target_arch = "x86_64")]
const OLD_METADATA: &[libc::c_long] = &[
    libc::SYS_chmod,
    libc::SYS_chown,
    libc::SYS_lchown,
    libc::SYS_utime,
    libc::SYS_utimes,
    libc::SYS_futimesat,
];
#[cfg(not(target_arch = "x86_64"))]
const OLD_METADATA: &[libc::c_long] = &[];

type Rules = BTreeMap<libc::c_long, Vec<SeccompRule>>;

fn int(
    index: u8,
    operator: SeccompCmpOp,
    value: u64,
) -> Result<SeccompCondition, seccompiler::BackendError> {
    SeccompCondition::new(index, Dword, operator, value)
}

/// `powerless_hands` says that PID 1 has no capability. Natively, those keep work from slowing it.
pub fn filter(powerless_hands: bool) -> Result<BpfProgram> {
    let new_user = libc::CLONE_NEWUSER as u64;
    let makes_user_namespace = SeccompRule::new(vec![int(0, MaskedEq(new_user), new_user)?])?;
    let types_into_terminal = [libc::TIOCSTI, libc::TIOCLINUX]
        .map(|request| SeccompRule::new(vec![int(1, Eq, request)?]));
    // PID 1 has the same uid, so work could starve it of descriptors.
    let limits_another =
        SeccompRule::new(vec![int(0, Ne, 0)?, SeccompCondition::new(2, Qword, Ne, 0)?])?;
    // The newest listener gets a call, so work could let through what its reaper is to judge.
    let listener = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    let makes_listener = SeccompRule::new(vec![int(1, MaskedEq(listener), listener)?])?;
    let other_family = SOCKET_FAMILIES.map(|family| int(0, Ne, family as u64));
    let other_family = SeccompRule::new(other_family.into_iter().collect::<Result<_, _>>()?)?;

    let mut rules = Rules::from([
        (libc::SYS_clone, vec![makes_user_namespace.clone()]),
        (libc::SYS_unshare, vec![makes_user_namespace]),
        (libc::SYS_ioctl, types_into_terminal.into_iter().collect::<Result<_, _>>()?),
        (libc::SYS_prlimit64, vec![limits_another]),
        (libc::SYS_seccomp, vec![makes_listener]),
        (libc::SYS_socket, vec![other_family.clone()]),
        (libc::SYS_socketpair, vec![other_family]),
    ]);
    if powerless_hands {
        let on_pid_1 = |index| SeccompRule::new(vec![int(index, Eq, 1)?]);
        for call in
            [libc::SYS_sched_setaffinity, libc::SYS_sched_setscheduler, libc::SYS_sched_setattr]
        {
            rules.insert(call, vec![on_pid_1(0)?]);
        }
        // Each can also name all processes of a user, under a number of its own.
        for (call, by_user) in [(libc::SYS_setpriority, 2), (libc::SYS_ioprio_set, 3)] {
            rules.insert(call, vec![on_pid_1(1)?, SeccompRule::new(vec![int(0, Eq, by_user)?])?]);
        }
    }
    let all = |calls: &[libc::c_long], action| {
        answer(&calls.iter().map(|&call| (call, &[][..])).collect::<Vec<Case>>(), action)
    };
    Ok([all(ABSENT, NO_SUCH_CALL), without_x32(), all(REFUSED, REFUSE), refusing(rules)?].concat())
}

pub fn read_only_filter() -> Result<BpfProgram> {
    let mut rules: Rules =
        METADATA.iter().chain(OLD_METADATA).map(|&call| (call, Vec::new())).collect();
    // Requests that write, of the two families that file systems use for flags and attributes.
    const WRITES: u64 = 1 << 30;
    let of_family = |family: u8| {
        SeccompRule::new(vec![int(1, MaskedEq(3 << 30 | 0xff00), WRITES | u64::from(family) << 8)?])
    };
    rules.insert(libc::SYS_ioctl, vec![of_family(b'f')?, of_family(b'X')?]);
    // The filter that every process has on top of this one lets none of those through.
    Ok([answer_foreign(libc::SECCOMP_RET_ALLOW), refusing(rules)?].concat())
}

fn refusing(rules: Rules) -> Result<BpfProgram> {
    let machine =
        std::env::consts::ARCH.try_into().context("seccomp does not know this processor")?;
    let refusal = SeccompAction::Errno(libc::EPERM as u32);
    Ok(SeccompFilter::new(rules, SeccompAction::Allow, refusal, machine)?.try_into()?)
}

/// seccompiler does not know x32, whose calls would pass under other numbers.
fn without_x32() -> BpfProgram {
    const X32: u32 = 0x4000_0000;
    let step = |code: u32, skip_unless: u8, k| sock_filter {
        code: code as u16,
        jt: 0,
        jf: skip_unless,
        k,
    };
    vec![
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, 1, X32),
        step(libc::BPF_RET | libc::BPF_K, 0, NO_SUCH_CALL),
    ]
}
