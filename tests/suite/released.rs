//! A state folder that commit 8b894f6 wrote opens whole. `samples/released/make` shows how that
//! hotcell was used, and so what these tests expect.
//!
//! State is keyed by a workspace's path. So that no byte of the sample needs changing, bubblewrap
//! gives hotcell the unpacked home at the path where it was written.

use std::fs;

use hotcell_tests::{Lab, Outcome, hotcell_binary, repository};
use serde_json::{Value, json};

const HOME: &str = "/home/person";

/// An unpacked copy of the sample, and the workspace in it that commands run in.
struct Sample {
    lab: Lab,
    workspace: &'static str,
}

impl Sample {
    fn unpack(workspace: &'static str) -> Option<Self> {
        let lab = Lab::new();
        if !lab.needs(&["bwrap"]) {
            return None;
        }
        let mut tar = lab.command("tar");
        tar.args(["--extract", "--preserve-permissions", "--no-same-owner", "--file"]);
        tar.arg(repository().join("tests/samples/released/8b894f6.tar.gz"));
        Outcome::of(tar.current_dir(&lab.root)).ok();
        // A day after the last `gc`, a cell would start one, which removes what is 30 days old.
        lab.host("touch ~/.local/state/hotcell/runs/last-gc").ok();
        Some(Self { lab, workspace })
    }

    #[track_caller]
    fn hotcell(&self, args: &[&str]) -> Outcome {
        let mut bwrap = self.lab.command(hotcell_tests::bwrap());
        bwrap.args(["--dev-bind", "/", "/", "--die-with-parent", "--tmpfs", "/home"]);
        bwrap.arg("--bind").arg(&self.lab.home).args([HOME, "--setenv", "HOME", HOME]);
        bwrap.arg("--ro-bind").arg(hotcell_binary()).arg("/home/bin/hotcell");
        bwrap.args(["--chdir", &format!("{HOME}/{}", self.workspace), "/home/bin/hotcell"]);
        Outcome::of(bwrap.args(args))
    }

    #[track_caller]
    fn json(&self, args: &[&str]) -> Value {
        self.hotcell(&[args, &["--json"]].concat()).json()
    }

    #[track_caller]
    fn call(&self, tool: &str, arguments: Value) -> Value {
        self.hotcell(&["call", tool, &arguments.to_string()]).json()
    }

    /// Asserts that the command prints all that it printed at that commit, and returns its output.
    #[track_caller]
    fn still_says(&self, name: &str, args: &[&str]) -> Value {
        let then = self.lab.read(self.lab.root.join(format!("said/{name}.json")));
        let (then, now) = (serde_json::from_str(&then).unwrap(), self.json(args));
        assert!(covers(&now, &then), "{args:?} printed {now:#}\nand once printed {then:#}");
        now
    }
}

/// Whether `now` is `then`, but for fields that have been added to its objects.
fn covers(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(name, then)| now.get(name).is_some_and(|now| covers(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| covers(now, then))
        }
        _ => now == then,
    }
}

/// One field of each object in a list.
fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

#[test]
fn its_runs_are_listed_shown_verified_and_exported() {
    let Some(sample) = Sample::unpack("project") else { return };
    // The last run is still in its spool, and the other two are in the database.
    assert_eq!(sample.lab.host("ls ~/.local/state/hotcell/runs/spool | wc -l").ok(), "1");
    let runs = sample.still_says("runs", &["runs", "--all"])["runs"].take();
    assert_eq!(column(&runs, "kind"), json!(["run", "lasting", "loop"]));
    let mut events = 0;
    for run in runs.as_array().unwrap() {
        let id = run["id"].as_str().unwrap();
        let logs = sample.still_says(&format!("logs-{id}"), &["logs", id]);
        events += logs["events"].as_array().unwrap().len();
    }
    let whole = json!({"ok": true, "runs": 3, "events": events, "checkpoints": 6, "findings": []});
    let verified = sample.json(&["verify"]);
    assert!(covers(&verified, &whole), "{verified:#}");

    let lasting = runs[1]["id"].as_str().unwrap();
    assert!(sample.hotcell(&["logs", lasting]).ok().contains("rm -r src link"));
    let artifacts = sample.hotcell(&["artifacts", lasting]).ok();
    assert!(artifacts.contains("README") && artifacts.contains("src/build.sh"), "{artifacts}");
    sample.hotcell(&["runs", "export", lasting, "--output", "../bundle.tar"]).ok();
    let whole = json!({"ok": true, "runs": 1, "events": runs[1]["events"], "checkpoints": 3});
    let verified = sample.json(&["verify", "../bundle.tar"]);
    assert!(covers(&verified, &whole), "{verified:#}");
}

#[test]
fn its_checkpoints_are_listed_shown_undone_and_restored() {
    let Some(sample) = Sample::unpack("project") else { return };
    let lab = &sample.lab;
    let listed = sample.still_says("checkpoints", &["checkpoint", "list"]);
    assert_eq!(column(&listed["checkpoints"], "label"), json!(["start", null, null]));
    assert!(sample.hotcell(&["diff", "2"]).ok().ends_with("-read me\n+read me again"));

    let undone = sample.json(&["undo", "--yes"]);
    assert_eq!((&undone["target"], &undone["id"]), (&json!("3"), &json!("4")));
    assert_eq!(lab.host("stat -c %a src/build.sh; readlink link").ok(), "755\nREADME");
    assert_eq!(lab.read("src/build.sh"), "#!/bin/sh\necho built\n");
    assert_eq!(lab.host(r"od -An -tx1 src/$'caf\351'").ok(), " 00 01 ff");
    assert_eq!(lab.read("README"), "read me again\n");

    sample.hotcell(&["restore", "start", "--yes"]).ok();
    assert_eq!(lab.read("README"), "read me\n");
    assert_eq!(lab.read(".env"), "TOKEN=made-up\n");
    // The new checkpoints continue the old chain.
    assert_eq!(sample.json(&["verify"])["findings"], json!([]));
}

#[test]
fn its_quarantine_is_listed_shown_and_restored() {
    let Some(sample) = Sample::unpack("project") else { return };
    let entries = sample.still_says("quarantine", &["quarantine"])["entries"].take();
    assert_eq!(column(&entries, "path"), json!([".envrc"]));
    let id = entries[0]["id"].as_str().unwrap();
    assert!(sample.hotcell(&["quarantine", "show", id]).ok().ends_with("export MADE=by-work"));
    assert!(!sample.lab.exists(".envrc"));
    sample.hotcell(&["quarantine", "restore", id, "--yes"]).ok();
    assert_eq!(sample.lab.read(".envrc"), "export MADE=by-work\n");
    assert_eq!(sample.json(&["quarantine"])["entries"], json!([]));
}

#[test]
fn an_undo_brings_back_nothing_from_its_quarantine_unasked() {
    let Some(sample) = Sample::unpack("project") else { return };
    // That release could checkpoint such a file before it took it.
    sample.lab.write(".envrc", "export MADE=by-work\n");
    let id = sample.hotcell(&["checkpoint"]).ok();
    sample.lab.host("rm .envrc").ok();
    sample.hotcell(&["restore", "--yes", &id]).says("--protected");
    assert!(!sample.lab.exists(".envrc"));
    sample.hotcell(&["restore", "--yes", "--protected", &id]).ok();
    assert_eq!(sample.lab.read(".envrc"), "export MADE=by-work\n");
}

#[test]
fn its_trust_holds_for_the_policy_as_it_was_and_no_wider_one() {
    let Some(sample) = Sample::unpack("project") else { return };
    let read = ["run", "--", "cat", "/shared/note"];
    assert_eq!(sample.hotcell(&read).ok(), "from the trusted mount");
    let wider = sample.lab.read("hotcell.toml").replace("\"ro\"", "\"rw\"");
    sample.lab.write("hotcell.toml", wider);
    sample.hotcell(&read).refused("hotcell trust");
}

#[test]
fn its_saved_grant_is_in_force_for_that_workspace_and_mode() {
    let Some(mut sample) = Sample::unpack("project") else { return };
    let note = format!("{HOME}/granted/note");
    assert_eq!(sample.hotcell(&["run", "--", "cat", &note]).ok(), "from the saved grant");
    sample.hotcell(&["run", "--", "touch", &note]).denied("Read-only");
    sample.workspace = "chores";
    sample.hotcell(&["run", "--", "cat", &note]).denied("No such file");
}

#[test]
fn its_todos_documents_memories_and_home_are_there() {
    let Some(sample) = Sample::unpack("project") else { return };
    let todos = sample.call("todo", json!({}))["todos"].take();
    assert_eq!(column(&todos, "title"), json!(["Read the parser", "Fix it"]));
    assert_eq!(column(&todos, "status"), json!(["done", "in_progress"]));

    let plan = sample.call("workflow", json!({"action": "read", "name": "plan"}));
    assert_eq!((&plan["value"], &plan["revision"]), (&json!({"step": 2}), &json!(2)));
    let write = json!({"action": "write", "name": "plan", "value": 3, "if_revision": 2});
    assert_eq!(sample.call("workflow", write)["revision"], 3);

    let recalled = sample.call("memory", json!({"action": "recall", "query": "tabs"}));
    let memory = json!([{"title": "Parser", "body": "It wants tabs.", "tags": ["build"]}]);
    assert!(covers(&recalled["memories"], &memory), "{recalled:#}");

    assert_eq!(sample.hotcell(&["run", "--", "sh", "-c", "cat ~/kept"]).ok(), "kept in the home");
}

#[test]
fn its_stopped_loop_carries_on_from_the_step_that_it_was_in() {
    let Some(sample) = Sample::unpack("chores") else { return };
    let summary = sample.hotcell(&["resume"]).ok();
    assert!(summary.contains("2 of 2 tasks done"), "{summary}");
    // The agent writes its prompt there, and the plan in it comes from the old run's events.
    assert!(sample.lab.read("~/chores/second.txt").contains("the plan for second"));
    let calls = sample.lab.host("cat ~/.local/state/hotcell/workspaces/v1/chores-*/home/calls");
    assert_eq!(
        calls.ok().replace('\n', " "),
        "plan:first execute:first review:first validate:first plan:second execute:second \
         execute:second review:second validate:second"
    );
}

#[test]
fn gc_finds_the_workspace_that_is_gone() {
    let Some(sample) = Sample::unpack("project") else { return };
    sample.lab.host("rm -r ~/chores").ok();
    let collected = sample.json(&["gc", "--max-age", "1ms"]);
    assert_eq!(collected["workspaces"]["paths"], json!([format!("{HOME}/chores")]));
    let left = sample.lab.host("ls ~/.local/state/hotcell/workspaces/*").ok();
    assert!(left.contains("project-") && !left.contains("chores-"), "{left}");
}

#[test]
fn what_its_init_did_is_taken_back() {
    let Some(sample) = Sample::unpack("site") else { return };
    assert!(sample.lab.exists("~/site/.mcp.json"));
    sample.hotcell(&["init", "--remove"]).ok();
    assert_eq!(
        sample.lab.read("~/site/.claude/settings.json"),
        "{\"model\": \"the one before\"}\n"
    );
    let left = fs::read_dir(sample.lab.path("~/site")).unwrap().map(|it| it.unwrap().file_name());
    assert_eq!(left.collect::<Vec<_>>(), [".claude"]);
}
