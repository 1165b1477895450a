//! `[git] sign`, with the real ssh-agent and gpg.

use hotcell_tests::{Lab, Mcp, on_every_backend};

use super::keys::{Gpg, SshAgent};
use super::{approve_what_fails, asked, search_for};

const COMMIT: &str = "git commit -q --allow-empty -m signed";
const VERDICT: &str = "git log -1 --format='%G? %s'";

on_every_backend!(a_commit_and_a_tag_verify_on_the_host);

fn a_commit_and_a_tag_verify_on_the_host(lab: Lab) {
    let _gpg = Gpg::with_key(&lab, "");
    lab.policy("git.sign = true");
    lab.cell(&format!("{COMMIT} && git tag -s -m one v1 && ! ls ~/.gnupg/private*")).ok();
    assert_eq!(lab.host(VERDICT).ok(), "G signed");
    lab.host("git verify-tag v1").ok();
}

/// A lab that signs with a key which only its agent has. `~/.ssh/key.pub` is the public half.
fn with_ssh_key() -> (SshAgent, Lab) {
    let mut lab = Lab::with_far_machine();
    lab.share_with_far_machine();
    let agent = SshAgent::start(&mut lab);
    let enter = lab.far("enter").display().to_string();
    lab.write_program("~/tools/keygen", format!("#!/bin/sh\nexec {enter} ssh-keygen \"$@\"\n"));
    lab.host(
        "mkdir ~/.ssh && cd ~/.ssh && ~/tools/keygen -q -t ed25519 -N '' -f $PWD/key &&
         ssh-add -q $PWD/key && mv key ../../private && echo lab@example.org $(cat key.pub) >signers &&
         git config --global gpg.format ssh && git config --global commit.gpgsign true &&
         git config --global gpg.ssh.program ~/tools/keygen &&
         git config --global gpg.ssh.allowedSignersFile ~/.ssh/signers &&
         git config --global user.signingkey '~/.ssh/key.pub'",
    )
    .ok();
    (agent, lab)
}

#[test]
fn an_agents_key_signs_however_git_names_it() {
    let (_agent, lab) = with_ssh_key();
    lab.policy("git.sign = true");
    for setting in [
        "true",
        "git config user.signingkey \"key::$(cat ~/.ssh/key.pub)\"",
        "git config gpg.ssh.program ~/tools/keygen",
        "git config --unset user.signingkey && git config --global --unset user.signingkey &&
         git config --global gpg.ssh.defaultKeyCommand 'ssh-add -L'",
    ] {
        lab.host(&format!("{setting} && git commit -q --allow-empty --no-gpg-sign -m plain")).ok();
        lab.cell(COMMIT).ok();
        assert_eq!(lab.host(VERDICT).ok(), "G signed", "{setting}");
    }
    let private = lab.read(lab.root.join("private"));
    assert_eq!(lab.cell(&search_for(private.lines().nth(3).unwrap())).ok(), "/tmp/control");
    let agent = lab.far("agent");
    lab.cell(&format!("test -z \"$SSH_AUTH_SOCK\" && ! test -e {}", agent.display())).ok();
}

#[test]
fn a_commit_waits_for_a_persons_word_and_is_never_silently_unsigned() {
    let (_agent, lab) = with_ssh_key();
    let mut mcp = Mcp::start(&lab);
    approve_what_fails(&lab, &mut mcp, COMMIT, &["sign"]);
    assert_eq!(lab.host("git log --format=%s").ok(), "first");
    mcp.exec(COMMIT).stdout();
    assert_eq!(lab.host(VERDICT).ok(), "G signed");
    lab.hotcell(&["revoke", "sign"]).ok();
    mcp.exec(COMMIT).notes("to be signed with the person's key");
    drop(mcp);

    lab.policy("git.sign = false");
    lab.cell("git commit -q --allow-empty -m plain").ok();
    assert_eq!(lab.host(VERDICT).ok(), "N plain");
}

#[test]
fn nothing_but_a_commit_or_a_tag_is_signed() {
    let (_agent, lab) = with_ssh_key();
    lab.policy("git.sign = true");
    let sign = "\"$(git config gpg.ssh.program)\" -Y sign -n git -f ~/.ssh/key.pub /tmp/data";
    lab.cell(&format!("git cat-file commit HEAD >/tmp/data && {sign} && test -s /tmp/data.sig"))
        .ok();
    lab.cell(&format!("echo I owe you >/tmp/data; {sign}")).denied("only git commits and tags");
    lab.cell(&format!("head -c 5M /dev/zero >/tmp/data; {sign}")).denied("only 4 MiB");
    let other_use = sign.replace("-n git", "-n file");
    let ran = lab.cell(&format!("git cat-file commit HEAD >/tmp/data; {other_use}; ls /tmp/data*"));
    assert_eq!(ran.ok(), "/tmp/data");
}

#[test]
fn a_read_only_role_gets_no_signature() {
    let lab = Lab::with_repository();
    let _gpg = Gpg::with_key(&lab, "");
    lab.policy("git.sign = true");
    let sign = "git cat-file commit HEAD | \
                \"$(git config gpg.program)\" --status-fd=2 -bsau 'Lab <lab@example.org>'";
    assert!(lab.cell(sign).ok().starts_with("-----BEGIN PGP SIGNATURE"));
    lab.hotcell(&["run", "--role", "reviewer", "--", "bash", "-c", sign]).denied("read-only");
}

#[test]
fn a_cell_cannot_choose_another_of_the_persons_keys() {
    let lab = Lab::with_repository();
    let _gpg = Gpg::with_key(&lab, "");
    lab.policy("git.sign = true");
    let other = "'Lab <release@example.org>' ed25519 sign never";
    lab.host(&format!("gpg -q --batch --passphrase '' --quick-generate-key {other}")).ok();
    let as_other = format!("git config user.email release@example.org; {COMMIT}");
    lab.cell(&as_other).denied("a cell has set who commits");
    lab.cell(&format!("git config user.email lab@example.org; {COMMIT}")).ok();
    assert_eq!(lab.host("git log --format=%GS").ok().trim(), "Lab <lab@example.org>");
}

#[test]
fn a_key_that_is_locked_or_absent_is_named_as_the_cause() {
    let (_agent, lab) = with_ssh_key();
    lab.policy("git.sign = true");
    lab.host("ssh-add -qD").ok();
    lab.cell(COMMIT).denied("the key is there and unlocked");
    lab.host("cp ~/../private ~/.ssh/key && ~/tools/keygen -qp -a 1 -N secret -f ~/.ssh/key").ok();
    lab.cell(COMMIT).denied("passphrase");

    let lab = Lab::with_repository();
    let _gpg = Gpg::with_key(&lab, "secret");
    lab.policy("git.sign = true");
    lab.cell(COMMIT).denied("the key is there and unlocked").says("signing failed");
    lab.host("git config user.signingkey 0123456789ABCDEF").ok();
    lab.cell(COMMIT).denied("No secret key");
    assert_eq!(lab.host("git log --format=%s").ok(), "first");
}

#[test]
fn a_test_suites_own_key_signs_in_the_cell_with_nobody_asked() {
    let lab = Lab::with_repository();
    let _gpg = Gpg::with_key(&lab, "");
    let mut mcp = Mcp::start(&lab);
    let ran = mcp.exec(&format!(
        "export GNUPGHOME=$(mktemp -d); cd $GNUPGHOME; git init -q &&
         gpg -q --batch --passphrase '' --quick-generate-key 'Lab <lab@example.org>' ed25519 &&
         {COMMIT} && {VERDICT}"
    ));
    assert_eq!(ran.stdout().trim(), "G signed");
    assert_eq!(asked(&lab), []);
}
