//! Throwaway keys, and the agents that hold them.

use std::process::Stdio;

use hotcell_tests::{Lab, Process, eventually};

/// A real ssh-agent, which ends when this is dropped.
pub struct SshAgent(#[expect(dead_code, reason = "it is held for its drop")] Process);

impl SshAgent {
    /// The `lab` has a far machine, whose `enter` gives OpenSSH the account that it insists on.
    pub fn start(lab: &mut Lab) -> Self {
        let socket = lab.far("agent");
        let mut agent = lab.command("ssh-agent");
        agent.args(["-D", "-a"]).arg(&socket).stdout(Stdio::null());
        let agent = Process::spawn(&mut agent);
        eventually("the agent listens", || socket.exists());
        lab.set_env("SSH_AUTH_SOCK", socket);
        Self(agent)
    }
}

/// A GPG key of the lab's person. Its agent ends when this is dropped.
pub struct Gpg(std::process::Command);

impl Gpg {
    pub fn with_key(lab: &Lab, passphrase: &str) -> Self {
        let mut stop = lab.command("gpgconf");
        stop.current_dir("/").args(["--kill", "gpg-agent"]);
        let gpg = Self(stop);
        lab.host(&format!(
            "mkdir -m 700 ~/.gnupg && printf 'no-allow-external-cache\\ns2k-count 65536\\n\
             pinentry-program /bin/false\\n' >~/.gnupg/gpg-agent.conf &&
             gpg -q --batch --pinentry-mode loopback --passphrase '{passphrase}' \
                 --quick-generate-key 'Lab <lab@example.org>' ed25519 sign never &&
             gpgconf --reload gpg-agent && git config --global commit.gpgsign true"
        ))
        .ok();
        gpg
    }
}

impl Drop for Gpg {
    fn drop(&mut self) {
        let _ = self.0.output();
    }
}
