//! Getting hands onto the other machine, and what is refused.

use super::*;

#[test]
fn the_hands_are_uploaded_once_and_again_when_they_differ() {
    let Some(lab) = Lab::over_ssh() else { return };
    assert_eq!(lab.cell("whoami; echo $HOME").ok(), format!("far\n{}", lab.home.display()));
    let hands = format!("'{}'/hands/*/hotcell-hands", lab.far(FAR_STATE).display());
    let look = || lab.host(&format!("stat -c '%i %z' {hands}")).ok();
    let uploaded = look();
    lab.cell("true").ok();
    assert_eq!(look(), uploaded);
    let sum = || lab.host(&format!("cksum {hands}")).ok();
    let sound = sum();
    lab.host(&format!("chmod u+w {hands} && echo >>{hands}")).ok();
    lab.cell("true").ok();
    assert_eq!(sum(), sound);
}

#[test]
fn doctor_tries_the_walls_on_the_other_machine() {
    let lab = unshared();
    lab.hotcell(&["doctor"]).ok();
    assert!(lab.exists(lab.far(FAR_STATE).join("copies")));
}

#[test]
fn what_cannot_work_is_refused_and_nothing_runs() {
    let mut lab = unshared();
    lab.policy("[[mount]]\nhost = '/usr/share'");
    lab.cell("touch ran").refused("has no mounts");
    lab.policy("paths.private = ['/opt/*/key']");
    lab.cell("touch ran").refused("has a wildcard");
    lab.policy("paths.persist = ['~/project/a']");
    lab.cell("touch ran").refused("overlaps the workspace");

    let uname = lab.write_program(lab.far("bin/uname"), "#!/bin/sh\necho Linux vax\n");
    lab.reach_by(&[
        "env",
        &format!("PATH={}:/usr/bin:/bin", uname.with_file_name("").display()),
        "sh",
    ]);
    lab.cell("touch ran").refused("the other machine is Linux vax");
    lab.reach_by(&["sh", "-c", "echo no route >&2"]);
    lab.cell("touch ran").refused("no route").says("POSIX shell");
    let planted = lab.write_program("ssh", "#!/bin/sh\ntouch \"${0%/*}/ran\"\n");
    lab.reach_by(&[&planted.to_string_lossy()]);
    lab.cell("touch ran").refused("outside the workspace");
    lab.start_policies_with("backend = 'remote'\n");
    lab.cell("touch ran").refused("Set remote.command");
    assert!(!lab.exists("ran"));
}

#[test]
fn a_workspaces_command_needs_trust() {
    let lab = Lab::with_far_machine();
    let line =
        format!("touch '{}'; exec '{}' sh", lab.far("ran").display(), lab.far("enter").display());
    lab.policy("backend = 'remote'");
    lab.write("hotcell.toml", format!("remote.command = {}", json!(["sh", "-c", line])));
    lab.cell("true").refused("remote.command");
    assert!(!lab.exists(lab.far("ran")));
    lab.hotcell(&["trust", "--yes"]).ok();
    assert_eq!(lab.cell("whoami").ok(), "far");
}

#[test]
fn a_workspace_that_the_other_machine_shares_is_copied_too() {
    let lab = unshared();
    lab.share_with_far_machine();
    lab.write(".env", "KEY=secret");
    let inode = "stat -c %d:%i README";
    assert_ne!(lab.cell(inode).ok(), lab.host(inode).ok());
    lab.cell("cat .env").withheld();
    lab.cell("echo planted | tee plain >.envrc").says("proposal").ok();
    assert!(lab.exists("plain") && !lab.exists(".envrc"));
}
