//! The file methods, and undo of a patch.

use hotcell_tests::{Lab, Lasting, on_every_backend};
use serde_json::{Value, json};

use super::{Executor, assert_fails, outcome, uri};

on_every_backend!(files_are_read_and_changed_and_one_undo_takes_a_patch_back);

fn files_are_read_and_changed_and_one_undo_takes_a_patch_back(lab: Lab) {
    lab.write(".env", "KEY=sesame\n");
    lab.write("~/diary", "dear");
    lab.write("old/file", "old");
    let mut codex = Executor::start(&lab, &[]);
    assert_eq!(codex.read("README").unwrap(), b"read me\n");
    assert_fails(codex.read(".env"), ".env is private");
    assert_fails(codex.write(".env", "mine"), ".env is private");
    assert_fails(codex.read("~/diary"), "-32004");

    codex.write("earlier", "stays").unwrap();
    codex.run("true");
    codex.write("README", b"\xff\0").unwrap();
    assert_eq!(codex.read("README").unwrap(), b"\xff\0");
    codex.write("new/a%20b%23", "new").unwrap();
    outcome(codex.file("createDirectory", "empty/deep", json!({"recursive": true}))).unwrap();
    assert_fails(outcome(codex.file("remove", "old", json!({}))), "not empty");
    outcome(codex.file("remove", "old", json!({"recursive": true}))).unwrap();
    assert_fails(outcome(codex.file("remove", "old", json!({}))), "-32004");
    outcome(codex.file("remove", "old", json!({"force": true}))).unwrap();
    assert!(lab.read("new/a b#") == "new" && lab.exists("empty/deep") && !lab.exists("old"));

    lab.hotcell(&["undo", "--yes"]).ok();
    assert_eq!(lab.host("ls | xargs").ok(), "README earlier old");
    assert_eq!(lab.read("README") + &lab.read("old/file"), "read me\nold");
}

#[test]
fn a_patch_beside_the_workspace_fails_and_the_next_command_says_why() {
    let lab = Lab::new();
    let mut codex = Executor::start(&lab, &[]);
    assert_fails(codex.write("~/notes.md", "x"), "the cell's alone");
    codex.write("/tmp/scratch", "x").unwrap();
    codex.write(".vscode/tasks.json", "{}").unwrap();
    let told = codex.run("true").output;
    assert!(told.contains("the cell's alone") && told.contains("waits as a proposal"), "{told}");
    lab.assert_waiting(&["add .vscode/tasks.json"]);
}

#[test]
fn a_file_with_a_secrets_value_is_not_handed_out() {
    let mut lab = Lab::new();
    lab.set_env("TOKEN", "sesame-sesame-1234");
    lab.policy("secrets.TOKEN = { from_env = 'TOKEN', expose = true }");
    let mut codex = Executor::start(&lab, &[]);
    let printed = codex.run("echo $TOKEN | tee with; echo plain >without").output;
    assert!(!printed.contains("sesame") && lab.read("with").contains("sesame"), "{printed}");
    assert_fails(codex.read("with"), "the value of a secret");
    assert_eq!(codex.read("without").unwrap(), b"plain\n");
}

#[test]
fn names_are_examined_listed_and_walked_also_in_a_joined_cell() {
    let lab = Lasting::up(Lab::new());
    lab.host("mkdir -p s/a/b s/.hid/x; touch s/a/b/deep s/f; ln -s .. s/a/up; ln -s f s/link").ok();
    let mut codex = Executor::start(&lab, &["--cell", "project"]);
    let mut ask = |method, path, params| outcome(codex.file(method, path, params));
    let link = ask("getMetadata", "s/link", json!({})).unwrap();
    assert!(link["isSymlink"] == true && link["isFile"] == true && link["size"] == 0, "{link}");
    assert_eq!(ask("canonicalize", "s/a/up/link", json!({})).unwrap()["path"], uri(&lab, "s/f"));
    assert_fails(ask("readFile", "s/a/up/f", json!({"followSymlinks": false})), "a symlink");
    ask("readFile", "s/f", json!({"followSymlinks": false})).unwrap();
    let listed = ask("readDirectory", "s/a", json!({})).unwrap();
    assert_eq!(
        listed["entries"][1],
        json!({"fileName": "up", "isDirectory": true, "isFile": false})
    );

    let mut walk = |depth: u32, entries: u32| {
        let options = json!({
            "maxDepth": depth, "maxDirectories": 9, "maxEntries": entries,
            "followDirectorySymlinks": true, "pruneHiddenDirectories": true,
        });
        let walked = ask("walk", "s", json!({"options": options})).unwrap();
        let name =
            |it: &Value| it["path"].as_str().unwrap().split_once("/s/").unwrap().1.to_owned();
        let names: Vec<_> = walked["entries"].as_array().unwrap().iter().map(name).collect();
        (names.join(" "), walked["truncated"] == true)
    };
    assert_eq!(walk(9, 99), (".hid a f a/b a/up a/b/deep".into(), false));
    assert_eq!(walk(0, 99), (".hid a f".into(), false));
    assert_eq!(walk(9, 2), (".hid a".into(), true));

    let largest = vec![7; 30 << 20];
    codex.write("large", &largest).unwrap();
    assert!(codex.read("large").unwrap() == largest);
    assert_fails(codex.write("large", [&largest[..], b"!"].concat()), "at most 30 MiB");
    lab.host("echo >>large").ok();
    assert_fails(codex.read("large"), "30 MiB");
}

#[test]
fn undo_takes_a_patch_back_before_the_server_that_ran_beside_it() {
    let lab = Lab::new();
    let mut codex = Executor::start(&lab, &[]);
    let server = codex.begin("touch log; echo serving; sleep 600", json!({})).unwrap();
    codex.await_output(&server, "serving");
    codex.write("patched", "").unwrap();
    codex.tell("terminate", &server, json!({}));
    codex.finish(&server);
    lab.hotcell(&["undo", "--yes"]).ok();
    assert_eq!(lab.host("ls").ok(), "log");
}
