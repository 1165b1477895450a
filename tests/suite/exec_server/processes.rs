//! Commands, terminals, variables and leases.

use base64::prelude::{BASE64_STANDARD, Engine};
use hotcell_tests::Lab;
use serde_json::json;

use super::{Executor, assert_fails, decoded, uri};

#[test]
fn a_command_keeps_the_persons_path_and_tells_its_status_with_hotcells_notes() {
    let mut lab = Lab::with_repository();
    lab.write_program("~/tools/bin/mine", "#!/bin/sh\necho mine ran");
    lab.put_on_path(&["~/tools/bin"]);
    lab.write(".env", "KEY=sesame\n");
    let mut codex = Executor::start(&lab, &[]);
    assert_eq!(codex.run("mine").ok(), "mine ran");
    assert_eq!(codex.run("exit 3").code, 3);
    assert_eq!(codex.run("kill -9 $$").code, 137);
    let read = codex.run("cat .env").output;
    assert!(read.contains("hotcell: note: .env is private") && !read.contains("sesame"), "{read}");

    lab.write("~/other/file", "");
    assert_fails(codex.begin("true", json!({"cwd": uri(&lab, "~/other")})), "Codex was started");
    assert_fails(codex.begin("", json!({"argv": ["no-such-program"]})), "no-such-program");
}

#[test]
fn a_terminal_takes_input_and_an_interrupt() {
    let lab = Lab::new();
    let mut codex = Executor::start(&lab, &[]);
    let line =
        "trap 'echo caught; exit 5' INT; read word; echo \"got $word at $(stty size)\"; read";
    let id = codex.begin(line, json!({"tty": true})).unwrap();
    let input = json!({"chunk": BASE64_STANDARD.encode("this\n"), "writeId": "1"});
    assert_eq!(codex.tell("write", &id, input.clone())["status"], "accepted");
    codex.await_output(&id, "got this at 24 80");
    codex.tell("signal", &id, json!({"signal": "interrupt"}));
    assert_eq!(codex.finish(&id).code, 5);
    assert_eq!(codex.tell("write", &id, input.clone())["status"], "stdinClosed");
    assert_eq!(codex.tell("write", "none", input)["status"], "unknownProcess");
}

#[test]
fn output_can_be_asked_for_again() {
    let lab = Lab::new();
    let mut codex = Executor::start(&lab, &[]);
    let id = codex.begin("printf one; read; printf two", json!({"pipeStdin": true})).unwrap();
    codex.await_output(&id, "one");
    let waiting = json!({"processId": id, "afterSeq": 1, "waitMs": 100_000});
    let waiting = codex.wire.send("process/read", waiting);
    codex.tell("write", &id, json!({"chunk": "Cg=="}));
    let later = codex.wire.receive(|it| it["id"] == waiting);
    assert_eq!(decoded(&later["result"]["chunks"][0]["chunk"]), b"two");
    codex.finish(&id);
    let first = codex.tell("read", &id, json!({"maxBytes": 1}));
    assert_eq!((&first["nextSeq"], &first["closed"]), (&json!(2), &json!(false)));
    let all = codex.tell("read", &id, json!({}));
    assert_eq!((&all["nextSeq"], &all["closed"]), (&json!(5), &json!(true)));
}

#[test]
fn terminate_ends_a_whole_tree_but_not_what_an_ended_command_left_running() {
    let lab = Lab::new();
    let mut codex = Executor::start(&lab, &[]);
    let id =
        codex.begin("setsid flock lock sh -c 'echo held; sleep 900' & wait", json!({})).unwrap();
    codex.await_output(&id, "held");
    lab.host("! flock -n lock true").ok();
    assert_eq!(codex.tell("terminate", &id, json!({}))["running"], true);
    assert_eq!(codex.finish(&id).code, 143);
    lab.host("flock lock true").ok();

    let id = codex.begin("exec 9>lock; flock 9; sleep 900 &>/dev/null &", json!({})).unwrap();
    codex.finish(&id).ok();
    assert_eq!(codex.tell("terminate", &id, json!({}))["running"], false);
    codex.run("! flock -n lock true").ok();
    codex.wire.finish().ok();
    lab.host("flock -n lock true").ok();
}

#[test]
fn only_the_policys_variables_pass_and_codex_can_keep_more_out() {
    let mut lab = Lab::new();
    lab.policy("env.pass = ['PASSED_*']");
    for name in ["PASSED_ONE", "PASSED_TWO", "PASSED_TOKEN", "HOST_TOKEN"] {
        lab.set_env(name, "host");
    }
    let mut codex = Executor::start(&lab, &[]);
    let mut names = |more| {
        let line = "env | grep -oE '^(PASSED|HOST|SENT|CODEX)\\w*' | sort | xargs";
        let id = codex.begin(line, more).unwrap();
        codex.finish(&id).ok().to_owned()
    };
    let sent = json!({"SENT_KEY": "1", "CODEX_API_KEY": "1", "CODEX_CI": "1", "PASSED_NEW": "1"});
    assert_eq!(
        names(json!({"env": sent})),
        "CODEX_CI PASSED_NEW PASSED_ONE PASSED_TOKEN PASSED_TWO"
    );
    let narrower = json!({"inherit": "all", "exclude": ["*_two"], "set": {"SENT_KEY": "1"}});
    assert_eq!(names(json!({"envPolicy": narrower})), "PASSED_ONE");
    assert_eq!(names(json!({"envPolicy": {"inherit": "none"}})), "");
}

#[test]
fn a_role_holds() {
    let lab = Lab::with_repository();
    lab.policy("roles.reader = { read_only = true, commands = ['cat'] }");
    let mut codex = Executor::start(&lab, &["--role", "reader"]);
    let id = codex.begin("cat README", json!({"env": {"CODEX_CI": "1"}})).unwrap();
    assert_eq!(codex.finish(&id).ok(), "read me");
    assert_fails(codex.begin("ls", json!({})), "reader");
    assert_fails(codex.write("README", ""), "read-only");
}

#[test]
fn a_running_command_reads_no_secret_that_the_person_saves() {
    let lab = Lab::with_repository();
    let mut codex = Executor::start(&lab, &[]);
    let line = "echo polling; until [ -e stop ]; do read -r v <.env && [[ $v = KEY* ]] && echo $v; done 2>&-; true";
    let id = codex.begin(line, json!({})).unwrap();
    codex.await_output(&id, "polling");
    lab.host("for n in $(seq 40); do echo KEY=sesame$n >~/new; mv ~/new .env; done; touch stop")
        .ok();
    assert!(!codex.finish(&id).ok().contains("sesame"));
}
