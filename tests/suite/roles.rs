//! Roles and hidden tools.

use hotcell_tests::{Lab, Lasting, Mcp};
use serde_json::{Value, json};

const REVIEWER: [&str; 2] = ["--role", "reviewer"];
const FILTERED: &str = "[roles.git]\ncommands = ['git log', 'cat']";

/// Two connections to one cell: one with no role, and a reviewer.
fn writer_and_reviewer(lab: &Lab) -> (Mcp, Mcp) {
    let reviewer = ["--cell", "shared", "--role", "reviewer"];
    (Mcp::with_options(lab, &reviewer[..2]), Mcp::with_options(lab, &reviewer))
}

#[test]
fn a_read_only_command_changes_nothing_by_any_route() {
    let lab = Lasting(Lab::with_repository());
    lab.write("~/data/file", "");
    lab.policy("[[mount]]\nhost = '~/data'\nguest = '/data'\nmode = 'rw'");
    let (mut writer, mut reviewer) = writer_and_reviewer(&lab);
    assert_eq!(reviewer.exec("cat README; git log --format=%s >/dev/null").stdout(), "read me");
    for line in [
        "echo more >>README",
        "chmod +x README",
        "touch -d 2001-01-01 README",
        "python3 -c 'import os; os.setxattr(\"README\", \"user.a\", b\"1\")'",
        "python3 -c 'import os; os.fchmod(os.open(\"README\", os.O_RDONLY), 0o600)'",
        "truncate -s 3 README",
        "mkdir new",
        "ln README link",
        "mv link moved",
        "rm moved",
        "git commit -q --allow-empty -m two",
        "touch /tmp/a",
        "touch /var/tmp/a",
        "touch /dev/shm/a",
        "touch ~/a",
        "touch /data/a",
        "chmod 700 /proc/self/cwd/README",
        "touch /proc/self/root/tmp/b",
        "exec 3<README; echo more >>/proc/self/fd/3",
    ] {
        let tried = reviewer.exec(line);
        assert!(tried.ok().string("stderr").contains("Read-only file system"), "{line}: {tried:?}");
        tried.notes("The role reviewer is read-only");
        writer.exec(line).stdout();
    }
}

#[test]
fn a_read_only_connection_cannot_write_through_another_s_job() {
    let lab = Lasting(Lab::new());
    let (mut writer, mut reviewer) = writer_and_reviewer(&lab);
    let job = writer.background("exec 3>log; echo $$ >pid; echo up; exec bash");
    writer.job("wait", &job, json!({"pattern": "up"})).ok();
    for action in ["write", "kill", "renew", "resize", "wait"] {
        reviewer.job(action, &job, json!({"input": "touch ran\n"})).refused("another role");
    }
    for route in ["fd/0", "fd/3", "cwd/ran", "root/tmp/ran"] {
        let tried = reviewer.exec(&format!("echo 'touch ran' >/proc/$(cat pid)/{route}"));
        assert_eq!(tried.ok()["exit_code"], 1, "{route}");
    }
    let status: Value = lab.hotcell(&["status", "--json"]).json();
    if status["enforcement"]["landlock_abi"].as_u64() >= Some(6) {
        assert_eq!(reviewer.exec("kill -KILL $(cat pid)").ok()["exit_code"], 1);
    }

    // Reading takes nothing away from the job's owner.
    let script = json!({"input": "touch done; echo finished\n", "wait_ms": 0});
    let early = writer.job("write", &job, script).ok().string("stdout").to_owned();
    hotcell_tests::eventually("the reviewer sees the output", || {
        reviewer.job("read", &job, json!({})).ok().string("stdout").contains("finished")
    });
    assert_eq!(early + writer.job("read", &job, json!({})).string("stdout"), "finished\n");
    assert!(lab.exists("done") && !lab.exists("ran") && lab.read("log").is_empty());

    let own = reviewer.background("cat");
    reviewer.job("write", &own, json!({"input": "hi\n", "pattern": "hi"})).ok();
    assert_eq!(reviewer.job("kill", &own, json!({})).ok()["gone"], true);
}

#[test]
fn read_only_file_tools_read_but_do_not_write() {
    let lab = Lasting(Lab::with_repository());
    let (mut writer, mut reviewer) = writer_and_reviewer(&lab);
    let patch = "*** Begin Patch\n*** Add File: added\n+new\n*** End Patch\n";
    for (tool, arguments) in [
        ("edit_file", json!({"path": "README", "old": "read", "new": "edit"})),
        ("apply_patch", json!({"patch": patch})),
        ("write_file", json!({"path": "README", "content": "x"})),
        ("write_file", json!({"path": "/tmp/new/file", "content": "x"})),
        ("write_file", json!({"path": "~/file", "content": "x"})),
    ] {
        let state = "cat README; ls -A . /tmp ~";
        let before = writer.exec(state).stdout().to_owned();
        reviewer.call(tool, arguments.clone()).refused("read-only").notes("The role reviewer");
        assert_eq!(writer.exec(state).stdout(), before);
        writer.call(tool, arguments).ok();
    }
    assert_eq!(reviewer.call("read_file", json!({"path": "~/file"})).ok()["content"], "x");
}

#[test]
fn a_mask_that_appears_later_reaches_read_only_work() {
    let lab = Lab::with_repository();
    let mut mcp = Mcp::with_options(&lab, &REVIEWER);
    mcp.call("read_file", json!({"path": "README"})).ok();
    let job = mcp.background("read go; cat README; grep KEY= .env");
    lab.write(".env", "KEY=hunter2\n");
    mcp.call("read_file", json!({"path": ".env"})).refused("permission denied");
    mcp.job("write", &job, json!({"input": "\n", "wait_ms": 0})).ok();
    assert_eq!(mcp.job("wait", &job, json!({})).ok()["exit_code"], 1);
    assert_eq!(mcp.job("read", &job, json!({"offset": 0}))["stdout"], "read me\n");
}

#[test]
fn a_read_only_role_reads_shared_state_and_keeps_a_list_of_its_own() {
    let lab = Lab::new();
    let (mut writer, mut reviewer) = (Mcp::start(&lab), Mcp::with_options(&lab, &REVIEWER));
    let record = json!({"action": "record", "title": "fact"});
    let id = writer.call("memory", record.clone()).ok()["id"].clone();
    reviewer.call("memory", record).refused("read-only");
    reviewer.call("memory", json!({"action": "forget", "id": id})).refused("read-only");
    assert_eq!(reviewer.call("memory", json!({"action": "recall"}))["memories"][0]["id"], id);

    let on_plan = |action| json!({"action": action, "name": "plan", "value": 1});
    writer.call("workflow", on_plan("write")).ok();
    for action in ["write", "clear", "lock", "unlock"] {
        reviewer.call("workflow", on_plan(action)).refused("read-only");
    }
    assert_eq!(reviewer.call("workflow", on_plan("read")).ok()["revision"], 1);

    writer.call("todo", json!({"todos": ["build"]})).ok();
    reviewer.call("todo", json!({"todos": ["review"]})).ok();
    assert_eq!(writer.call("todo", json!({}))["todos"][0]["title"], "build");
    assert_eq!(reviewer.call("todo", json!({}))["todos"][0]["title"], "review");
}

#[test]
fn a_filtered_role_runs_only_its_commands_and_cannot_steer_them() {
    let lab = Lab::with_repository();
    lab.policy(FILTERED);
    let mut mcp = Mcp::with_options(&lab, &["--role", "git"]);
    assert_eq!(mcp.exec("git log --format='%s; $(x)' -- READ*").stdout(), "first; $(x)");
    for (line, why) in [
        ("touch ran", "not on the list"),
        ("git logs", "not on the list"),
        ("GIT_PAGER='touch ran' git log", "not on the list"),
        ("git log; touch ran", "chains"),
        ("git log \"$(touch ran)\"", "substitution"),
        ("git log >ran", "redirection"),
    ] {
        mcp.exec(line).refused(why).refused("roles.git.commands");
    }
    let variable = json!({"command": "cat", "env": {"BASH_ENV": "$(touch ran)"}});
    mcp.call("exec", variable).refused("variables");
    mcp.call("exec", json!({"command": "cat", "stdin": "x"})).refused("input");
    let job = mcp.background("cat");
    mcp.job("write", &job, json!({"input": "x"})).refused("input");
    assert_eq!(mcp.job("wait", &job, json!({})).stdout(), "");
    assert!(!lab.exists("ran"));
}

#[test]
fn run_exec_and_call_take_a_role() {
    let lab = Lasting(Lab::with_repository());
    lab.policy(FILTERED);
    lab.hotcell(&["up", "--cell", "shared"]).ok();
    for command in ["run", "exec"] {
        let with = |role, rest: &[&str]| lab.hotcell(&[&[command, "--role", role], rest].concat());
        assert_eq!(with("reviewer", &["cat", "README"]).ok(), "read me");
        with("reviewer", &["touch", "ran"]).denied("Read-only");
        assert_eq!(with("git", &["git", "log", "--format=%s"]).ok(), "first");
        for (role, rest, why) in [
            ("git", &["touch", "ran"][..], "not on the list"),
            ("git", &["--env", "A=1", "git", "log"], "variables"),
            ("nobody", &["touch", "ran"], "Its roles are: git, reviewer."),
        ] {
            with(role, rest).refused(why);
        }
    }
    for role in ["reviewer", "nobody"] {
        let write = r#"{"path": "ran", "content": ""}"#;
        assert_eq!(lab.hotcell(&["call", "--role", role, "write_file", write]).status, 125);
    }
    assert!(!lab.exists("ran"));
}

#[test]
fn a_hidden_tool_is_neither_listed_nor_served() {
    let lab = Lasting(Lab::new());
    let names = |mcp: &mut Mcp| -> Vec<Value> {
        let listed = mcp.request("tools/list", json!({}));
        listed["result"]["tools"].as_array().unwrap().iter().map(|it| it["name"].clone()).collect()
    };
    let all = names(&mut Mcp::start(&lab));
    lab.write("hotcell.toml", "tools.hide = ['todo', 'write_file']");
    for options in [&[][..], &["--cell", "shared"]] {
        let mut mcp = Mcp::with_options(&lab, options);
        let listed = names(&mut mcp);
        assert!(listed.len() == all.len() - 2 && !listed.contains(&json!("todo")));
        mcp.call("write_file", json!({"path": "a", "content": ""})).refused("tools.hide");
        mcp.exec("true").stdout();
    }
    lab.write("hotcell.toml", format!("tools.hide = {}", json!(all)));
    assert!(names(&mut Mcp::start(&lab)).is_empty());
}

#[test]
fn a_brace_range_cannot_undo_a_quote() {
    let lab = Lab::new();
    lab.policy("[roles.talker]\ncommands = ['echo']");
    let mut talker = Mcp::with_options(&lab, &["--role", "talker"]);
    assert_eq!(talker.exec("echo {a..c} @{u}..HEAD").stdout(), "a b c @{u}..HEAD");
    talker.exec(r"echo {Y..a..3}'$(touch made)'\'").refused("range");
    assert!(!lab.exists("made"));
}
