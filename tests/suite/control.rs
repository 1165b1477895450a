//! The control socket: who reaches it, and what a bad client can do.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use hotcell_tests::{Lab, Lasting, PATIENCE, hotcell_binary};
use serde_json::json;

/// The version of every request but `status` and `down`.
pub const VERSION: u32 = 3;
const SOCKETS: &str = "~/.local/state/hotcell/run";
/// Prints the brain's first answer to a request for its status.
const ASK: &str = r#"
import socket, struct, sys
s = socket.socket(socket.AF_UNIX)
s.connect(sys.argv[1])
body = b'{"version": 1, "request": "status"}'
try:
    s.sendall(struct.pack("<IB", len(body), 0) + body)
except BrokenPipeError:
    pass
print(s.recv(300)[5:].decode(errors="replace"))
"#;

fn only_socket(folder: &Path) -> PathBuf {
    let all: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(all.len(), 1, "{all:?}");
    all[0].clone()
}

fn frame(body: &str) -> Vec<u8> {
    [&(body.len() as u32).to_le_bytes()[..], &[0], body.as_bytes()].concat()
}

#[test]
fn the_socket_is_owner_only_even_in_a_folder_that_was_open() {
    let lab = Lab::new();
    let folder = lab.path(SOCKETS);
    fs::create_dir_all(&folder).unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
    let lab = Lasting::up(lab);
    let registry = lab.path("~/.local/state/hotcell/cells/v1");
    for path in [&only_socket(&folder), &registry.join("project.json"), &folder, &registry] {
        assert_eq!(path.metadata().unwrap().mode() & 0o077, 0, "{path:?}");
    }
}

#[test]
fn a_socket_folder_that_is_not_the_users_own_is_refused() {
    let mut lab = Lasting(Lab::new());
    let theirs = lab.root.join("runtime/hotcell");
    fs::create_dir_all(&theirs).unwrap();
    if hotcell_tests::is_root() {
        std::os::unix::fs::chown(&theirs, Some(12345), None).unwrap();
    } else {
        fs::remove_dir(&theirs).unwrap();
        std::os::unix::fs::symlink("/usr/share", &theirs).unwrap();
    }
    let runtime = lab.root.join("runtime");
    lab.0.set_env("XDG_RUNTIME_DIR", runtime);
    lab.hotcell(&["up"]).refused("not a folder of your own");
    hotcell_tests::Outcome::of(lab.command("rm").arg("-d").arg(&theirs)).ok();
    lab.hotcell(&["up"]).ok();
}

#[test]
fn cells_are_found_with_or_without_a_runtime_folder_of_any_length() {
    let lab = Lasting::up(Lab::new());
    let runtime = lab.root.join("r".repeat(150));
    let with = format!("XDG_RUNTIME_DIR={} {}", runtime.display(), hotcell_binary().display());
    assert_eq!(lab.host(&format!("{with} exec echo found")).ok(), "found");
    lab.host(&format!("{with} up --cell shells")).ok();
    only_socket(&runtime.join("hotcell"));
    assert_eq!(lab.hotcell(&["exec", "--cell", "shells", "echo", "found"]).ok(), "found");
}

#[test]
fn no_cell_sees_a_socket_under_a_mount_of_the_folder_above() {
    let mut lab = Lab::new();
    let runtime = lab.root.join("runtime");
    lab.write(runtime.join("plain"), "seen");
    lab.set_env("XDG_RUNTIME_DIR", &runtime);
    lab.policy(&format!("mount = [{{ host = {runtime:?}, guest = '/r', mode = 'rw' }}]"));
    let lab = Lasting(lab);
    let look = "cat /r/plain; find /r -type s 2>/dev/null; true";
    // The folder of sockets is made only while this first cell runs.
    let script = format!("until [ -e go ]; do sleep .05; done; {look}");
    let first = lab.start(&["run", "bash", "-c", &script]);
    hotcell_tests::eventually("the first cell is listed", || lab.names() == ["project"]);
    assert_eq!(lab.exec(look).ok(), "seen");
    lab.write("go", "");
    assert_eq!(first.finish().ok(), "seen");
    lab.hotcell(&["up"]).ok();
    only_socket(&runtime.join("hotcell"));
    assert_eq!(lab.exec(look).ok(), "seen");
    assert_eq!(lab.cell(look).ok(), "seen");
}

#[test]
fn both_ends_refuse_a_peer_in_other_namespaces() {
    let lab = Lasting::up(Lab::new());
    if !lab.needs(&["python3", "unshare"]) {
        return;
    }
    lab.write("ask.py", ASK);
    let ask = format!("python3 ask.py {}", only_socket(&lab.path(SOCKETS)).display());
    assert!(lab.host(&ask).ok().contains("accepted"));
    let refusal = lab.host(&format!("unshare -Uc {ask}")).ok();
    assert!(refusal.contains("another user namespace"), "{refusal}");
    let exec = format!("{} exec touch ran", hotcell_binary().display());
    lab.host(&format!("unshare -Uc {exec}")).refused("cannot trust the socket");
    assert!(!lab.exists("ran"));
    lab.host(&exec).ok();
}

/// The request with which a person attaches to a job.
pub fn attach(job: u32) -> String {
    json!({"version": VERSION, "request": {"attach": {"principal": {"person": {}}, "job": job}}})
        .to_string()
}

#[test]
fn bad_clients_get_an_error_and_harm_nobody() {
    let lab = Lasting::up(Lab::new());
    let socket = only_socket(&lab.path(SOCKETS));
    let connect = || UnixStream::connect(&socket).unwrap();
    let silent: Vec<_> = (0..300).map(|_| connect()).collect();
    let mut halting = connect();
    halting.write_all(&frame(r#"{"version": 1, "request": "status"}"#)[..20]).unwrap();
    lab.call("exec", json!({"command": "head -c 50M /dev/zero"}));
    lab.call("exec", json!({"command": "yes | head -c 50M; sleep 600", "background": true}));
    let mut deaf = connect();
    deaf.write_all(&frame(&attach(2))).unwrap();

    for (bytes, words) in [
        (vec![0xff; 5], "too long"),
        (vec![0, 0, 0, 0, 9], "unknown tag"),
        (frame("GET / HTTP/1.1"), "expected value"),
        (frame(r#"{"version": 2, "request": "status"}"#), "protocol 1, not 2"),
        (frame(r#"{"version": 1, "request": "notes"}"#), &format!("protocol {VERSION}, not 1")),
        (frame(r#"{"version": 1, "request": "later"}"#), "does not know this request"),
    ] {
        let (mut client, mut answer) = (connect(), Vec::new());
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        client.write_all(&bytes).unwrap();
        client.read_to_end(&mut answer).unwrap();
        let answer = String::from_utf8_lossy(&answer);
        assert!(answer.contains("refused") && answer.contains(words), "{answer}");
    }
    assert_eq!(lab.exec("echo served").ok(), "served");
    assert_eq!(lab.hotcell(&["down", "--json"]).json()["gone"], true);
    drop((silent, halting, deaf));
}
