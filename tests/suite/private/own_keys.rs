//! Keys that appear while work runs: the cell's own, and those that the person saves meanwhile.

use hotcell_tests::{Lab, Mcp, eventually};
use serde_json::json;

use super::{assert_hidden, on_every_backend, private_key};

on_every_backend!(a_command_can_use_the_keys_that_it_makes);

fn a_command_can_use_the_keys_that_it_makes(lab: Lab) {
    // The script holds no key, and no command line names what it makes.
    let make = format!("printf -- '{}' | tr '#' K >\"$1\"", private_key().replace('K', "#"));
    lab.write("make.bash", &make);
    lab.write(
        "suite.bash",
        "bash make.bash a.pem; bash make.bash b.pem; sleep 1.2; cat a.pem; rm a.pem",
    );
    let mut mcp = Mcp::start(&lab);
    let suite = mcp.exec("bash suite.bash");
    assert_eq!(suite.stdout(), private_key().trim_end());
    assert_eq!(mcp.exec("cat b.pem").stdout(), private_key().trim_end());
    lab.write("b.pem", private_key() + "the person's");
    assert_hidden(&mut mcp, "b.pem");

    mcp.exec("echo made >own.key").stdout();
    mcp.call("write_file", json!({"path": "secrets.json", "content": "[1]"})).ok();
    assert_eq!(mcp.exec("cat own.key secrets.json").stdout(), "made\n[1]");
    mcp.finish();
    assert_eq!(lab.cell("cat own.key secrets.json && rm own.key").ok(), "made\n[1]");
}

#[test]
fn keys_that_work_copies_into_new_folders_stay_its_own() {
    let lab = Lab::with_repository();
    let mut mcp = Mcp::start(&lab);
    mcp.call("write_file", json!({"path": "0/deploy.pem", "content": private_key()})).ok();
    for number in 1..=40 {
        mcp.exec(&format!("cp -r {} {number}", number - 1)).stdout();
    }
    assert_eq!(mcp.exec("cat 40/deploy.pem").stdout(), private_key().trim_end());
}

#[test]
fn what_the_person_saves_beside_a_job_is_hidden_from_it() {
    let lab = Lab::with_repository();
    let mut mcp = Mcp::start(&lab);
    let denied = "until cat $file 2>&1 | grep -q withholds; do sleep .02; done";
    let job = mcp.background(&format!("for file in id_rsa new/notes; do {denied}; done"));
    lab.write("id_rsa", private_key());
    lab.write("new/notes", private_key());
    assert_eq!(mcp.job("wait", &job, json!({}))["exit_code"], 0);
}

#[test]
fn what_the_person_saves_during_a_command_is_hidden_once_that_ends() {
    let lab = Lab::with_repository();
    lab.write("old.pem", "");
    lab.write(
        "wait.bash",
        "touch began; until cat old.pem 2>&1 | grep -q withholds; do sleep .02; done",
    );
    let mut mcp = Mcp::start(&lab);
    mcp.exec("sleep .1").stdout();
    let call = mcp.begin("exec", json!({"command": "bash wait.bash old.pem"}));
    eventually("the command runs", || lab.exists("began"));
    lab.write("new.pem", private_key());
    lab.cell("cat new.pem").withheld();
    // A file from before the command is not the command's, even if its line names the file.
    lab.write("old.pem", private_key() + "old");
    mcp.answer(call).stdout();
    assert_hidden(&mut mcp, "new.pem");
    assert_eq!(lab.holders("~/.local/state", "hunter2"), [""; 0]);
}
