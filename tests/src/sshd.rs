//! Another machine for remote cells: this one, in a mount namespace with a home and an account of its
//! own, behind a real sshd on loopback.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;

use rustix::process::{Pid, Signal, getegid, geteuid, kill_process_group};
use serde_json::json;

use crate::{Lab, skip};

const SSHD: &str = "/usr/sbin/sshd";

/// Runs its arguments on the other machine. Neither ssh nor sshd serves a user without an account.
const ENTER: &str = r#"#!/bin/sh
set -e
top=${0%/*}
if [ "$1" != inside ]; then
    [ "$(id -u)" = 0 ] && exec unshare --mount "$0" inside "$@"
    exec unshare --mount --map-current-user --keep-caps "$0" inside "$@"
fi
shift
cd /
mount -n --bind "$top/passwd" /etc/passwd
[ -e "$top/shares" ] || mount -n -t tmpfs elsewhere "$top/../home"
if [ "$(id -u)" = 0 ] && [ ! -d /run/sshd ]; then
    mount -n -t tmpfs -o mode=755 run /run
    mkdir /run/sshd
fi
HOME=$top/home exec setpriv --inh-caps -all --ambient-caps -all "$@"
"#;

/// It starts one sshd for each connection, so that the port is never free for another test to take.
pub struct Sshd {
    address: SocketAddr,
    /// None once it is closing. They are not reaped before, so their numbers stay theirs.
    sessions: Arc<Mutex<Option<Vec<Child>>>>,
}

impl Sshd {
    fn start(mut server: Command) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("listen on loopback");
        let address = listener.local_addr().expect("an address");
        let sessions = Arc::new(Mutex::new(Some(Vec::new())));
        let shared = Arc::clone(&sessions);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let mut sessions = shared.lock().expect("lock the sessions");
                let Some(sessions) = sessions.as_mut() else { return };
                stream.set_nodelay(true).expect("set an option");
                let stream = OwnedFd::from(stream);
                server.stdin(stream.try_clone().expect("copy a socket")).stdout(stream);
                sessions.push(server.process_group(0).spawn().expect("start sshd"));
                server.stdin(Stdio::null()).stdout(Stdio::null());
            }
        });
        Self { address, sessions }
    }

    /// Signals the servers of all connections so far, and not what they run.
    pub fn signal(&self, signal: Signal) {
        for session in self.sessions.lock().expect("lock the sessions").iter().flatten() {
            let _ = kill_process_group(Pid::from_child(session), signal);
        }
    }
}

impl Drop for Sshd {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        for mut session in
            self.sessions.lock().expect("lock the sessions").take().into_iter().flatten()
        {
            let _ = session.wait();
        }
        // Wakes the thread, which then leaves.
        let _ = TcpStream::connect(self.address);
    }
}

impl Lab {
    /// A lab with a repository and another machine, which does not see the lab's home.
    pub fn with_far_machine() -> Self {
        let lab = Self::with_repository();
        lab.write_program(lab.far("enter"), ENTER);
        let profile = lab.write(lab.far("home/.profile"), "echo Welcome; printf 'no newline'\n");
        let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
        let home = profile.with_file_name("");
        let accounts = format!(
            "far:*:{uid}:{gid}::{}:/bin/sh\nsshd:*:65533:65533::/:/bin/false\n",
            home.display()
        );
        lab.write(lab.far("passwd"), accounts);
        lab
    }

    /// As that, and its cells are made there through ssh. Skips if there is none.
    pub fn over_ssh() -> Option<Self> {
        let mut lab = Self::with_far_machine();
        if !Path::new(SSHD).exists() {
            skip("openssh-server is not installed");
            return None;
        }
        let top = lab.far("").display().to_string();
        lab.host(&format!(
            "for key in host user; do {top}enter ssh-keygen -q -t ed25519 -N '' -f {top}$key; done"
        ))
        .ok();
        let root_login = if geteuid().is_root() { "yes" } else { "no" };
        let settings = format!(
            "HostKey {top}host\nAuthorizedKeysFile {top}user.pub\nStrictModes no\nUsePAM no\n\
             PasswordAuthentication no\nPermitRootLogin {root_login}\nLogLevel ERROR\n"
        );
        let mut server = lab.command(lab.far("enter"));
        server.current_dir("/").args([SSHD, "-i", "-E"]).arg(lab.far("log")).arg("-f");
        server.arg(lab.write(lab.far("sshd_config"), settings));
        let sshd = Sshd::start(server);
        let port = sshd.address.port();
        lab.write(
            lab.far("known_hosts"),
            format!("[127.0.0.1]:{port} {}", lab.read(lab.far("host.pub"))),
        );
        let settings = format!(
            "Port {port}\nIdentityFile {top}user\nIdentitiesOnly yes\nIdentityAgent none\nBatchMode yes\n\
             UserKnownHostsFile {top}known_hosts\nKexAlgorithms curve25519-sha256\n"
        );
        let settings = lab.write(lab.far("ssh_config"), settings);
        lab.reach_by(&[
            &format!("{top}enter"),
            "ssh",
            "-F",
            &settings.to_string_lossy(),
            "far@127.0.0.1",
        ]);
        lab.sshd = Some(sshd);
        Some(lab)
    }

    /// Makes this lab's cells remote, by way of `command`.
    pub fn reach_by(&mut self, command: &[&str]) {
        self.start_policies_with(&format!(
            "backend = 'remote'\nremote.command = {}\n",
            json!(command)
        ));
    }

    /// From now on the other machine sees the lab's home, and so its workspace.
    pub fn share_with_far_machine(&self) {
        self.write(self.far("shares"), "");
    }

    /// A path in the other machine's folder, which has its `home` and the program `enter`.
    pub fn far(&self, path: &str) -> PathBuf {
        self.root.join("far").join(path)
    }
}
