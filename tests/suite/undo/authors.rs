//! An undo takes back what one call or job did, and nothing of anyone else's.

use hotcell_tests::{
    Lab, Mcp, Screen, eventually, hotcell_binary, on_bound_workspaces, on_every_backend,
};
use serde_json::json;

use super::{GATE, checkpoints, copy_of, paths, tool, undo};

const POEM: &str = "one\ntwo\nthree\nfour\nfive\n";
/// Commits a row and logs a line for each line that it reads.
const SERVER: &str = r#"python3 -uc '
import sqlite3, sys
db, log = sqlite3.connect("app.db", isolation_level=None), open("app.log", "a", buffering=1)
db.execute("create table if not exists rows (n)")
print("up")
for line in sys.stdin:
    db.execute("insert into rows values (?)", [line])
    log.write(line)
    print("has", line)
'"#;

on_every_backend!(
    each_scope_undoes_its_own,
    later_lines_are_merged_and_the_same_line_is_a_conflict,
    a_plain_run_is_undone,
);
on_bound_workspaces!(
    what_a_person_saves_during_a_call_stays,
    a_person_is_asked_whether_to_end_the_job
);

fn each_scope_undoes_its_own(lab: Lab) {
    ["docs/a", "tests/a"].iter().for_each(|name| _ = lab.write(name, "old"));
    let mut mcp = Mcp::start(&lab);
    mcp.call("write_file", json!({"path": "a", "content": "new", "scope": "docs"})).ok();
    mcp.call("exec", json!({"command": "printf new >a", "scope": "tests"})).stdout();
    let in_docs = json!({"action": "undo", "scope": "docs"});
    assert_eq!(paths(&mcp.call("checkpoint", in_docs.clone()).ok()["changed"]), ["docs/a"]);
    assert_eq!(mcp.exec("cat docs/a tests/a").stdout(), "oldnew");
    mcp.call("checkpoint", in_docs).refused("no change to undo");
}

fn later_lines_are_merged_and_the_same_line_is_a_conflict(lab: Lab) {
    lab.write("poem", POEM);
    let mut mcp = Mcp::start(&lab);
    mcp.exec("sed -i s/one/agent/ poem; touch made").stdout();
    lab.host("sed -i s/agent/both/ poem").ok();
    assert_eq!(tool(&mut mcp, "undo", None).refused("conflict")["conflicts"], json!(["poem"]));
    assert!(lab.exists("made"));

    lab.host("sed -i 's/both/agent/; s/five/person/' poem").ok();
    assert_eq!(tool(&mut mcp, "undo", None).ok()["merged"], json!(["poem"]));
    assert_eq!((lab.read("poem"), lab.exists("made")), (POEM.replace("five", "person"), false));
}

fn a_plain_run_is_undone(lab: Lab) {
    lab.cell("echo earlier >other").ok();
    lab.write("draft.txt", "words");
    lab.hotcell(&["run", "--", "rm", "draft.txt"]).ok();
    assert_eq!(paths(&undo(&lab)["changed"]), ["draft.txt"]);
    assert_eq!(lab.host("cat draft.txt other").ok(), "wordsearlier");
    assert!(checkpoints(&lab).iter().all(|it| it["whole"] == false), "the tree was scanned");
}

fn what_a_person_saves_during_a_call_stays(lab: Lab) {
    ["before", "after"].iter().for_each(|name| _ = lab.write(name, POEM));
    let mut mcp = Mcp::start(&lab);
    mcp.exec("true").stdout();
    let line = format!("sed -i s/one/agent/ after; touch made; {GATE}; sed -i s/one/agent/ before");
    let call = mcp.begin("exec", json!({"command": line}));
    // Until then, the call may still have the file open.
    eventually("the call has written its first files", || {
        let plan = lab.hotcell(&["undo"]).stderr;
        plan.contains("delete made") && plan.contains("revert after")
    });
    lab.host("sed -i s/five/person/ before after; echo mine >notes.md; touch go").ok();
    mcp.answer(call).ok();
    tool(&mut mcp, "undo", None).ok();
    assert_eq!(
        ["before", "after"].map(|it| lab.read(it)),
        [(); 2].map(|()| POEM.replace("five", "person"))
    );
    assert!(lab.exists("notes.md") && !lab.exists("made"));
}

fn rows(lab: &Lab) -> String {
    let count = "print(*sqlite3.connect('app.db').execute('select count(*) from rows').fetchone())";
    lab.host(&format!("python3 -c \"import sqlite3; {count}\"")).ok()
}

#[test]
fn a_jobs_database_and_log_are_left_alone() {
    let lab = Lab::with_repository();
    let mut mcp = Mcp::start(&lab);
    let job = mcp.background_until(SERVER, "up");
    for row in 0..40 {
        mcp.job("write", &job, json!({"input": format!("{row}.\n")})).ok();
        eventually("the row is in", || lab.read("app.log").ends_with(&format!("{row}.\n")));
        match row {
            9 => _ = mcp.exec("echo oops >mistake").stdout(),
            29 => assert_eq!(paths(&tool(&mut mcp, "undo", None).ok()["changed"]), ["mistake"]),
            _ => {}
        }
    }
    assert_eq!((&*rows(&lab), lab.read("app.log").lines().count()), ("40", 40));
}

#[test]
fn a_file_that_a_job_has_open_is_replaced_only_once_the_job_is_ended() {
    let lab = Lab::with_repository();
    let mut mcp = Mcp::start(&lab);
    let job = mcp.background_until(SERVER, "up");
    mcp.job("write", &job, json!({"input": "1\n"})).ok();
    eventually("the row is in", || lab.read("app.log") == "1\n");
    let migration = "sqlite3.connect('app.db', isolation_level=None).execute('delete from rows')";
    mcp.exec(&format!("python3 -c \"import sqlite3; {migration}\"")).stdout();

    let refused = tool(&mut mcp, "undo", None);
    let in_use = &refused.refused("open for writing")["in_use"];
    assert_eq!((paths(in_use), &in_use[0]["work"]["job"]), (vec!["app.db"], &job));
    lab.hotcell(&["undo", "--yes", "--force"]).denied("--end-jobs").says("(job 1)");
    assert_eq!(rows(&lab), "0");
    lab.hotcell(&["undo", "--yes", "--end-jobs"]).ok();
    assert_eq!(rows(&lab), "1");
    assert_ne!(mcp.job("wait", &job, json!({})).ok()["state"], "running");
}

fn a_person_is_asked_whether_to_end_the_job(lab: Lab) {
    lab.write("log", "old\n");
    let mut mcp = Mcp::start(&lab);
    mcp.background_until("exec 3>>log; echo up; read", "up");
    mcp.exec(": >log").stdout();
    let mut screen = Screen::open(&lab, "$HOTCELL undo; echo \"status $?\"");
    assert!(screen.await_text("End that work").contains("log is open for writing in exec `exec 3"));
    screen.press("y\n");
    screen.await_text("Undo change");
    screen.press("y\n");
    screen.await_text("status 0");
    assert_eq!(lab.read("log"), "old\n");
}

#[test]
fn two_calls_at_once_are_undone_apart() {
    let lab = Lab::new();
    lab.write("poem", POEM);
    let mut mcp = Mcp::start(&lab);
    let line = format!("sed -i s/one/slow/ poem; touch slow; {GATE}; sed -i s/slow/slower/ poem");
    let slow = mcp.begin("exec", json!({"command": line}));
    eventually("the slow call has begun", || lab.exists("slow"));
    mcp.exec("sed -i s/five/quick/ poem; touch quick").stdout();
    lab.write("go", "");
    mcp.answer(slow).ok();
    tool(&mut mcp, "undo", None).ok();
    assert_eq!(
        lab.host("ls; cat poem").ok() + "\n",
        format!("go\npoem\nquick\n{}", POEM.replace("five", "quick"))
    );
    tool(&mut mcp, "undo", None).ok();
    assert_eq!(lab.read("poem"), POEM);
}

#[test]
fn a_persons_later_mode_stays_but_for_the_bits_that_the_call_changed() {
    let lab = Lab::new();
    lab.host("touch a b && chmod 644 a b").ok();
    lab.cell("chmod 755 a b").ok();
    lab.host("chmod 600 a && chmod 700 b").ok();
    undo(&lab);
    assert_eq!(lab.host("stat -c %a a b").ok(), "600\n600");
}

#[test]
fn the_workspaces_own_folder_gets_its_mode_back() {
    let lab = Lab::with_repository();
    lab.host("mkdir src && echo >src/a && chmod 750 .").ok();
    let modes = || lab.host("stat -c %a . src src/a").ok();
    let at_first = modes();
    lab.hotcell(&["checkpoint", "--label", "first"]).ok();
    lab.cell("chmod 755 .").ok();
    lab.cell("chmod 775 .").ok();
    lab.host("chmod 700 .").ok();
    lab.hotcell(&["restore", "--yes", "first"]).ok();
    assert_eq!(modes(), at_first);

    for line in ["chmod 777 . src src/a", "rm -r src; chmod 555 .", "cd src && chmod 700 .."] {
        lab.cell(line).ok();
        assert!(paths(&undo(&lab)["changed"]).contains(&"."), "{line}");
        assert_eq!(modes(), at_first, "{line}");
    }

    let mut mcp = Mcp::start(&lab);
    mcp.exec("chmod 775 .").stdout();
    mcp.exec("true").stdout();
    let all = checkpoints(&lab);
    assert!(all.iter().all(|it| it["changed"] == 0 || it["work"] != json!([])), "{all:?}");
    tool(&mut mcp, "undo", None).ok();
    assert_eq!(modes(), at_first);
    lab.hotcell(&["verify"]).ok();
}

#[test]
fn a_workspace_that_a_call_has_closed_is_opened_again() {
    let lab = Lab::with_repository();
    lab.write_program("src/a", "");
    let (was, workspace) = (copy_of(&lab.workspace), lab.workspace.to_str().unwrap());
    let mode = || lab.workspace.metadata().unwrap().permissions();
    let at_first = mode();
    lab.cell("chmod 644 src/a src .").ok();
    assert_ne!(mode(), at_first);
    let mut undoing = lab.command(hotcell_binary());
    let undone =
        undoing.args(["undo", "--yes", "--workspace", workspace]).current_dir(&lab.home).output();
    assert!(undone.as_ref().unwrap().status.success(), "{undone:?}");
    assert!(mode() == at_first && copy_of(&lab.workspace) == was, "{undone:?}");
}

#[test]
fn a_change_is_undone_once_its_only_path_is() {
    let lab = Lab::new();
    ["echo >first", "echo >second"].iter().for_each(|line| _ = lab.cell(line).ok());
    lab.hotcell(&["undo", "--yes", "--path", "second"]).ok();
    assert_eq!(paths(&undo(&lab)["changed"]), ["first"]);
}
