//! What separates a cell from the host's processes, sockets and kernel, and work from the hands.

use std::io::Write;
use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use hotcell_tests::{Lab, Mcp, Outcome, Process, eventually, hotcell_binary, is_root};
use serde_json::json;

/// Prints how the system call in its arguments fails, or `ok`.
const SYSCALL: &str = "
import ctypes, errno, sys
libc = ctypes.CDLL(None, use_errno=True)
for call in sys.argv[1:]:
    result = libc.syscall(*(ctypes.c_long(int(word)) for word in call.split()))
    print('ok' if result >= 0 else errno.errorcode[ctypes.get_errno()])
";

#[test]
fn files_outside_the_view_can_be_neither_read_nor_written() {
    let lab = Lab::new();
    let outside = lab.write(lab.root.join("outside"), "secret").display().to_string();
    lab.write("inside", "open");
    lab.host(&format!("ln -s {outside} link && cat link")).ok();
    assert_eq!(lab.cell("cat inside").ok(), "open");
    for route in [
        &outside,
        "link",
        "../../outside",
        &format!("/proc/self/root{outside}"),
        &format!("/../..{outside}"),
    ] {
        lab.cell(&format!("cat {route}")).denied("No such file");
    }
    lab.cell(&format!("echo changed >{outside}; echo changed >link"));
    assert_eq!(lab.read(&outside), "secret");
    lab.cell("touch /made").denied("Read-only");
}

#[test]
fn the_environment_is_an_allow_list() {
    let mut lab = Lab::new();
    lab.set_env("API_TOKEN", "hunter2");
    lab.set_env("TZ", "Pacific/Niue");
    let seen = lab.cell("env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; true").ok();
    assert!(seen.contains("TZ=Pacific/Niue") && !seen.contains("hunter2"), "{seen}");
    lab.policy("[env]\npass = ['API_*']");
    assert_eq!(lab.cell("echo $API_TOKEN").ok(), "hunter2");
}

#[test]
fn the_hosts_processes_are_unseen_and_unsignalled() {
    let lab = Lab::new();
    let mut bystander = Process::spawn(lab.command("sleep").arg("612.5"));
    let look = "grep -sc '^612[.]5' -z /proc/[0-9]*/cmdline | grep -c ':1$'";
    // A spawn returns before the kernel has set the command line.
    eventually("the host sees it", || lab.host(look).status == 0);
    assert_eq!(lab.cell(look).stdout, "0\n");
    lab.cell("sleep 600 & kill $!").ok();
    lab.cell(&format!("kill {}", bystander.id())).denied("No such process");
    assert!(bystander.try_wait().unwrap().is_none());
}

#[test]
fn the_network_is_the_cells_own_loopback() {
    let lab = Lab::new();
    if !lab.needs(&["python3"]) {
        return;
    }
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let dial = format!(": <>/dev/tcp/127.0.0.1/{}", listener.local_addr().unwrap().port());
    lab.host(&dial).ok();
    lab.cell(&dial).denied("Connection refused");
    let own = "import socket as s; l = s.create_server(('localhost', 80)); s.create_connection(l.getsockname())";
    lab.hotcell(&["run", "--", "python3", "-c", own]).ok();
    assert_eq!(lab.cell("tail -n +2 /proc/net/route").ok(), "");
}

#[test]
fn the_hosts_unix_sockets_are_out_of_reach() {
    let lab = Lab::new();
    if !lab.needs(&["python3"]) {
        return;
    }
    let path = lab.root.join("agent.sock");
    let name = lab.root.display().to_string();
    let _named = UnixListener::bind(&path).unwrap();
    let _abstract =
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    for (address, refusal) in
        [(path.display().to_string(), "No such file"), (format!("\\0{name}"), "refused")]
    {
        let dial = format!(
            "python3 -c \"import socket; socket.socket(socket.AF_UNIX).connect('{address}')\""
        );
        lab.host(&dial).ok();
        lab.cell(&dial).denied(refusal);
    }
}

#[test]
fn work_has_no_privilege_and_no_stray_descriptor() {
    let lab = Lab::new();
    let status = lab.cell("grep -E '^(Cap|NoNewPrivs|Seccomp:|Sig[BI])' /proc/self/status").ok();
    for line in status.lines() {
        let (name, value) = line.split_once(":\t").unwrap();
        let wanted = match name {
            "NoNewPrivs" => "1",
            "Seccomp" => "2",
            _ => "0000000000000000",
        };
        assert_eq!(value, wanted, "{name}");
    }
    assert_eq!(status.lines().count(), 9);
    let mut leaky = lab.command("bash");
    leaky
        .args(["-c", "exec 7<~ 8>leak; $0 run -- sh -c 'ls /proc/$$/fd; :'"])
        .arg(hotcell_binary());
    assert_eq!(Outcome::of(&mut leaky).ok(), "0\n1\n2");
}

#[test]
fn seccomp_refuses_what_namespaces_do_not_contain() {
    let lab = Lab::new();
    if !lab.needs(&["python3"]) {
        return;
    }
    lab.write("syscall.py", SYSCALL);
    let cases = [
        (format!("{}", libc::SYS_getpid), "ok"),
        (format!("{} {}", libc::SYS_unshare, libc::CLONE_FS), "ok"),
        (format!("{} {}", libc::SYS_unshare, libc::CLONE_NEWUSER | 1), "EPERM"),
        // With an invalid mix of flags, so that only the filter can say EPERM.
        (format!("{} {}", libc::SYS_clone, libc::CLONE_NEWUSER | libc::CLONE_FS), "EPERM"),
        (format!("{} 0 0", libc::SYS_clone3), "ENOSYS"),
        (format!("{} 0 0", libc::SYS_io_uring_setup), "ENOSYS"),
        (format!("{} 0 -3 0", libc::SYS_keyctl), "EPERM"),
        (format!("{} 10 0 0", libc::SYS_syslog), "EPERM"),
        (format!("{} 0 0 0", libc::SYS_bpf), "EPERM"),
        (format!("{} 0 0 0 0 0", libc::SYS_mount), "EPERM"),
        (format!("{} {} 1 0", libc::SYS_socket, libc::AF_INET), "ok"),
        (format!("{} {} 1 0", libc::SYS_socket, libc::AF_VSOCK), "EPERM"),
        // The kernel ignores the upper half of these arguments, so the filter must too.
        (format!("{} {} 1 0", libc::SYS_socket, i64::from(libc::AF_VSOCK) | 2 << 32), "EPERM"),
        (format!("{} 0 {} 0", libc::SYS_ioctl, libc::TIOCSTI | 1 << 32), "EPERM"),
        (format!("{} 1 {} 0 0", libc::SYS_prlimit64, libc::RLIMIT_NOFILE), "ok"),
        (format!("{} 1 {} 8 0", libc::SYS_prlimit64, libc::RLIMIT_NOFILE), "EPERM"),
        (format!("{} 0 {} 8 0", libc::SYS_prlimit64, libc::RLIMIT_NOFILE), "EFAULT"),
    ];
    let calls = cases.iter().map(|(call, _)| call.as_str());
    let answers = lab
        .hotcell(
            &["run", "--", "python3", "syscall.py"].into_iter().chain(calls).collect::<Vec<_>>(),
        )
        .ok();
    let answered: Vec<_> =
        cases.iter().map(|(call, _)| call.clone()).zip(answers.lines()).collect();
    assert_eq!(answered, cases);
}

#[test]
fn work_cannot_stop_trace_or_read_the_hands() {
    let lab = Lab::new();
    if !lab.needs(&["python3"]) {
        return;
    }
    lab.write("syscall.py", SYSCALL);
    let mut mcp = Mcp::start(&lab);
    mcp.call("write_file", json!({"path": "starts-a-worker", "content": ""})).ok();
    mcp.exec("for signal in $(seq 64); do kill -$signal 1; done").stdout();
    let hands = mcp.exec("grep -l '^Name:.hotcell-hands' /proc/[0-9]*/status | cut -d/ -f3");
    let hands: Vec<_> = hands.stdout().lines().collect();
    assert!(hands.len() >= 3 && hands.contains(&"1"), "{hands:?}");
    let seize = |pid: &str| {
        format!("python3 syscall.py '{} {} '{pid}' 0 0'", libc::SYS_ptrace, libc::PTRACE_SEIZE)
    };
    for pid in hands {
        for route in ["environ", "mem", "root/", "fd/0", "fd/1", "exe"] {
            assert_ne!(
                mcp.exec(&format!(": </proc/{pid}/{route}"))["exit_code"],
                0,
                "{pid}/{route}"
            );
        }
        assert_ne!(mcp.exec(&seize(pid)).stdout(), "ok");
    }
    mcp.exec("sleep 9 & for route in environ root/ fd/0 exe; do : </proc/$!/$route || exit; done; kill $!").stdout();
    mcp.call("write_file", json!({"path": "/proc/1/fd/1", "content": "forged"})).refused("/proc/1");
    assert_eq!(mcp.exec("echo alive").stdout(), "alive");
}

#[test]
fn the_hands_own_binary_cannot_be_run_as_work() {
    let lab = Lab::new();
    lab.write_program("script", "#!/proc/self/exe\n");
    assert_eq!(lab.hotcell(&["run", "--", "/proc/self/exe"]).says("Permission denied").status, 126);
    assert_eq!(lab.hotcell(&["run", "--", "./script"]).says("Permission denied").status, 126);
    assert_eq!(lab.cell("/proc/$$/exe -c 'echo a shell may'").ok(), "a shell may");
}

#[test]
fn landlock_keeps_one_command_out_of_another() {
    let lab = Lab::new();
    let mut process = Mcp::start(&lab);
    let job = process.background("echo $$ >pid; echo ready; exec sleep 600");
    process.job("wait", &job, json!({"pattern": "ready"})).ok();
    process.exec("kill -0 $(cat pid) && cat /proc/$$/environ").stdout();
    assert!(
        process.exec("cat /proc/$(cat pid)/environ").string("stderr").contains("Permission denied")
    );
}

#[test]
fn the_kernels_knobs_and_the_hosts_devices_stay_as_they_are() {
    let lab = Lab::new();
    lab.cell("cat /proc/sys/kernel/hostname /proc/meminfo >/dev/null && head -c1 /dev/urandom")
        .ok();
    // Each would change nothing if it worked.
    for attempt in [
        ": >>/proc/sys/kernel/core_pattern",
        ": >>/proc/sys/vm/swappiness",
        "chmod 444 /proc/meminfo",
        "chmod 666 /dev/null",
        "cat /proc/keys",
        "head -c1 /proc/kpageflags",
        "mknod disk b 254 0",
        ": >>/sys/kernel/mm/transparent_hugepage/enabled",
    ] {
        lab.cell(attempt).denied("");
    }
    let devices = "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero";
    assert_eq!(lab.cell("echo $(ls /dev)").ok(), devices);
    if is_root() {
        lab.host("head -c1 /etc/shadow").ok();
        lab.cell("head -c1 /etc/shadow").denied("Permission denied");
    }
}

#[test]
fn shared_memory_is_the_cells_own() {
    let lab = Lab::new();
    let mut holder =
        crate::run::started(&lab, "ipcmk -M 4096 >/dev/null; ipcs -m | grep -c 4096; read -r");
    assert_eq!(lab.cell("ipcs -m | grep -c 4096").stdout, "0\n");
    assert_ne!(
        lab.cell("readlink /proc/self/ns/ipc").ok(),
        lab.host("readlink /proc/self/ns/ipc").ok()
    );
    holder.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    holder.finish().ok();
}

/// Tries each way to a set-id bit or a capability on a file of its own, and prints the outcomes.
const SET_ID: &str = r#"
import ctypes, errno, os, stat, struct, threading
libc = ctypes.CDLL(None, use_errno=True)
def call(number, *arguments):
    words = (ctypes.c_long(it) if isinstance(it, int) else it for it in arguments)
    if libc.syscall(number, *words) < 0:
        raise OSError(ctypes.get_errno(), '')
def attempt(name, action, exists=True):
    if exists:
        open(name, 'w').close()
    try:
        action(name)
        print(name, '%o' % stat.S_IMODE(os.stat(name).st_mode))
    except OSError as error:
        print(name, errno.errorcode[error.errno])
os.umask(0)
here = os.open('.', os.O_RDONLY)
attempt('chmod', lambda it: os.chmod(os.path.abspath(it), 0o4711))
attempt('fchmod', lambda it: os.fchmod(os.open(it, os.O_RDONLY), 0o2711))
attempt('fchmodat', lambda it: os.chmod(it, 0o6711, dir_fd=here))
attempt('fchmodat2', lambda it: call(452, os.open(it, os.O_PATH), b'', 0o4711, 0x1000))
attempt('lchmod', lambda it: libc.lchmod(it.encode(), 0o4711))
attempt('thread', lambda it: [t := threading.Thread(target=os.chmod, args=(it, 0o4711)), t.start(), t.join()])
attempt('missing', lambda it: os.chmod(it, 0o4711), False)
attempt('mkdir', lambda it: [os.mkdir(it), os.chmod(it, 0o3711)], False)
attempt('open', lambda it: os.write(os.open(it, os.O_CREAT | os.O_WRONLY, 0o4711), b'made'), False)
attempt('again', lambda it: os.open(it, os.O_CREAT | os.O_EXCL, 0o4711))
attempt('creat', lambda it: [os.umask(0o77), libc.creat(it.encode(), 0o6755), os.umask(0)], False)
attempt('plain', lambda it: os.open(it, os.O_CREAT, 0o1711), False)
attempt('tmpfile', lambda it: os.link('/proc/self/fd/%d' % os.open('.', os.O_TMPFILE | os.O_RDWR, 0o2711), it, dst_dir_fd=here), False)
attempt('mknod', lambda it: os.mknod(it, stat.S_IFREG | 0o4711), False)
attempt('openat2', lambda it: call(437, here, it.encode(), struct.pack('3Q', os.O_CREAT, 0o4711, 0), 24), False)
attempt('how', lambda it: call(437, here, it.encode(), struct.pack('3Q', os.O_CREAT, 0o711, 0), 24), False)
attempt('listener', lambda it: call({'x86_64': 317}.get(os.uname().machine, 277), 1, 8, 0))
attempt('capability', lambda it: os.setxattr(it, 'security.capability', struct.pack('5I', 0x2000001, 128, 0, 0, 0)))
"#;

#[test]
fn no_call_puts_a_set_id_bit_or_a_capability_on_a_file() {
    let lab = Lab::new();
    if !lab.needs(&["python3"]) {
        return;
    }
    lab.write("set_id.py", SET_ID);
    assert_eq!(
        lab.cell("python3 set_id.py").ok().replace('\n', ", "),
        "chmod 711, fchmod 711, fchmodat 711, fchmodat2 711, lchmod 711, thread 711, \
         missing ENOENT, mkdir 3711, open 711, again EEXIST, creat 700, plain 1711, tmpfile 711, mknod EPERM, \
         openat2 711, how 711, listener EPERM, capability EPERM"
    );
    assert_eq!(lab.host("find . ! -type d -perm /6000; cat open").ok(), "made");
}

#[test]
fn a_signal_does_not_interrupt_a_call_that_the_holder_has_begun() {
    let lab = Lab::new();
    if !lab.needs(&["python3"]) {
        return;
    }
    // Python repeats an interrupted call, and would find the file that the first one made.
    let program = "
import os, signal
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, .0005, .0005)
for n in range(100):
    os.close(os.open(f'made{n}', os.O_CREAT | os.O_EXCL, 0o4755))
signal.setitimer(signal.ITIMER_REAL, 0)
";
    lab.write("timed.py", program);
    assert_eq!(lab.cell("python3 timed.py && ls made* | wc -l").ok(), "100");
}

#[test]
fn a_chmod_with_a_set_id_bit_reaches_no_more_than_any_other() {
    let lab = Lab::with_repository();
    lab.write("data/file", "");
    lab.write(".env", "KEY=secret");
    lab.write(".envrc", "mine");
    let modes = "stat -c %a README .env .envrc .git/config .git/hooks";
    let before = lab.host(modes).ok();
    lab.cell("chmod 2644 .git/hooks").denied("not permitted");
    lab.cell("chmod 2777 .envrc").says("proposal");
    lab.cell("chmod 2777 .git/config");
    lab.cell("chmod 4777 .env").denied("");
    let read_only = ["run", "--role", "reviewer", "--", "chmod", "4777", "README"];
    lab.hotcell(&read_only).denied("");
    assert_eq!(lab.host(modes).ok(), before);

    // What the command leaves running is answered too.
    let mut mcp = Mcp::start(&lab);
    mcp.exec("(until [ -e go ]; do sleep .05; done; chmod 2750 data && touch done) &>/dev/null &")
        .stdout();
    lab.write("go", "");
    eventually("the folder is changed", || lab.exists("done"));
    assert_eq!(lab.host("stat -c %a data").ok(), "2750");
}

#[test]
fn a_file_that_a_tool_changes_loses_its_set_id_bits() {
    let lab = Lab::new();
    lab.host(
        "for f in edited linked written; do echo old >$f; chmod 6755 $f; done; ln linked twin",
    )
    .ok();
    let mut mcp = Mcp::start(&lab);
    for path in ["edited", "linked"] {
        mcp.call("edit_file", json!({"path": path, "old": "old", "new": "new"})).ok();
    }
    mcp.call("write_file", json!({"path": "written", "content": "new\n"})).ok();
    assert_eq!(lab.host("stat -c %a edited linked written; cat twin").ok(), "755\n755\n755\nnew");
}
