//! Plan mode and worktrees of the real Claude Code after `init`, against a stand-in for the model.

use std::os::unix::fs::symlink;

use super::clients::{Client, MODEL};
use super::*;

const COMMIT_SETTINGS: &str =
    "git add .mcp.json .claude/settings.json hotcell.toml && git commit -qm settings";

pub fn claude() -> Option<Client> {
    let mut claude = Client::new("claude_agent_sdk/_bundled/claude")?;
    let lab = &mut claude.lab;
    lab.set_env("ANTHROPIC_BASE_URL", MODEL);
    lab.set_env("ANTHROPIC_API_KEY", "sk-none-4c1d9e");
    lab.set_env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    lab.set_env("ENABLE_TOOL_SEARCH", "false");
    let trusted = json!({lab.workspace.to_str().unwrap(): {"hasTrustDialogAccepted": true}});
    lab.write("~/.claude.json", json!({"projects": trusted}).to_string());
    lab.host("git add sub && git commit -qm sub").ok();
    init(lab, &["--editor", "claude"]).ok();
    Some(claude)
}

fn call(tool: &str, arguments: Value) -> Value {
    json!([format!("mcp__hotcell__{tool}"), arguments])
}

fn write(path: impl AsRef<std::path::Path>) -> Value {
    call("write_file", json!({"path": path.as_ref(), "content": "x"}))
}

fn subagent(calls: Value) -> Value {
    let prompt = format!("CALLS {calls}");
    json!(["Agent", {
        "description": "d", "isolation": "worktree", "run_in_background": false, "prompt": prompt,
    }])
}

/// Every file of this name in the workspace.
fn found(lab: &Lab, name: &str) -> String {
    lab.host(&format!("find * .claude -name {name} | sed 's/agent-[0-9a-f]*/AGENT/'")).ok()
}

/// Stands for the person, who says yes to a plan and no to all else.
const PERSON: &str = r#"
import json
from mcp.server.mcpserver import MCPServer
server = MCPServer("person")
@server.tool(structured_output=False)
def ask(tool_name: str, input: dict, tool_use_id: str = "") -> str:
    behavior = "allow" if tool_name == "ExitPlanMode" else "deny"
    return json.dumps({"behavior": behavior, "updatedInput": input, "message": "the person refused"})
server.run()
"#;

#[test]
fn plan_mode_reads_and_keeps_its_plan_and_writes_nothing_else() {
    let Some(claude) = claude() else { return };
    let lab = &claude.lab;
    let person = json!({"person": {"command": claude.python, "args": ["-c", PERSON]}});
    let person = json!({"mcpServers": person}).to_string();
    let other = lab.write("~/dotfiles/plans/other.md", "another session's");
    symlink("dotfiles", lab.path("~/.claude")).unwrap();
    let calls = json!([
        call("read_file", json!({"path": "README"})),
        call("search", json!({"pattern": "read"})),
        call("plan", json!({"content": "First this."})),
        call("plan", json!({})),
        call("plan", json!({"content": "x", "path": other})),
        write("early"),
        ["Write", {"file_path": other, "content": "x"}],
        ["ExitPlanMode", {}],
        write("{plan}"),
        write("late"),
    ]);
    let asking = ["--mcp-config", &person, "--permission-prompt-tool", "mcp__person__ask"];
    let arguments = [&["-p", "go", "--permission-mode", "plan"][..], &asking].concat();
    let (.., results) = claude.run(".", &arguments, calls);
    let expected = [
        "read me",
        "README",
        "/plans/",
        "First this.",
        "unknown field `path`",
        "the person refused",
        "No such tool",
        "First this.",
        "with the tool `plan`",
        "late",
    ];
    assert_eq!(results.len(), expected.len(), "{results:#?}");
    results.iter().zip(expected).for_each(|(result, words)| assert_has(result, &[words]));
    assert!(!lab.exists("early") && lab.exists("late"));
    assert_eq!(lab.read(other), "another session's");
    assert_eq!(lab.host("ls ~/.claude/plans | wc -l").ok(), "2");

    let (.., results) =
        claude.run(".", &["-p", "go"], json!([call("plan", json!({"content": "x"}))]));
    assert_has(&results[0], &["this session has no plan file"]);
}

#[test]
fn a_plan_in_the_workspace_is_written_by_the_cell() {
    let Some(claude) = claude() else { return };
    let lab = &claude.lab;
    let settings = json!({"plansDirectory": "notes/plans"}).to_string();
    let arguments = ["-p", "go", "--permission-mode", "plan", "--settings", &settings];
    let (.., results) = claude.run(".", &arguments, json!([call("plan", json!({"content": "A"}))]));
    assert_eq!(lab.host("cat notes/plans/*.md").ok(), "A", "{results:?}");
    lab.hotcell(&["undo", "--yes"]).ok();
    assert_eq!(found(lab, "'*.md'"), "");
}

#[test]
fn each_call_works_in_its_callers_checkout() {
    for folder in [".", "sub"] {
        let Some(claude) = claude() else { return };
        let lab = &claude.lab;
        let patch = format!(
            "*** Begin Patch\n*** Add File: {}\n+x\n*** End Patch",
            lab.path("stray").display()
        );
        let calls = json!([
            subagent(json!([write("theirs"), write(lab.path("stray"))])),
            subagent(json!([call("exec", json!({"command": "pwd"}))])),
            ["EnterWorktree", {"name": "one"}],
            write("written"),
            call("exec", json!({"command": "touch made; git branch --show-current"})),
            write(lab.path("stray")),
            write("../../../stray"),
            call("apply_patch", json!({"patch": patch})),
            ["ExitWorktree", {"action": "keep"}],
            write("back"),
        ]);
        let (.., results) = claude.run(folder, &["-p", "go"], calls);
        assert_eq!(found(lab, "theirs"), ".claude/worktrees/AGENT/theirs", "{results:#?}");
        assert_eq!(found(lab, "written"), ".claude/worktrees/one/written", "{results:#?}");
        assert_eq!(found(lab, "made"), ".claude/worktrees/one/made");
        assert_has(&results[4], &["worktree-one"]);
        results[5..8].iter().for_each(|it| assert_has(it, &["in another checkout"]));
        assert_eq!(found(lab, "stray"), "");
        assert!(lab.exists(format!("{folder}/back")), "{results:#?}");
        // The subagent that left nothing has lost its worktree and its branch.
        assert_eq!(lab.host("git worktree list | wc -l; git branch | wc -l").ok(), "3\n3");
        lab.assert_waiting(&[]);
    }
}

#[test]
fn a_restore_in_a_worktree_leaves_the_main_checkout() {
    let Some(claude) = claude() else { return };
    let lab = &claude.lab;
    let calls = json!([
        ["EnterWorktree", {"name": "one"}],
        call("checkpoint", json!({"action": "create", "label": "early"})),
        write("README"),
        call("exec", json!({"command": "echo later >~/project/README"})),
        call("checkpoint", json!({"action": "restore", "id": "early"})),
    ]);
    let (.., results) = claude.run(".", &["-p", "go"], calls);
    assert_eq!(lab.read(".claude/worktrees/one/README"), "read me\n", "{results:#?}");
    assert_eq!(lab.read("README"), "later\n");
}

#[test]
fn a_restore_leaves_the_work_of_other_checkouts() {
    let Some(claude) = claude() else { return };
    let lab = &claude.lab;
    let calls = json!([
        call("checkpoint", json!({"action": "create", "label": "early"})),
        write("mine"),
        subagent(json!([write("theirs")])),
        call("checkpoint", json!({"action": "restore", "id": "early"})),
        write("kept"),
        ["EnterWorktree", {"name": "one"}],
        call("checkpoint", json!({"action": "create", "label": "later"})),
        write("brief"),
        call("exec", json!({"command": "echo later >~/project/kept"})),
        call("checkpoint", json!({"action": "Restore", "id": "later"})),
    ]);
    let (.., results) = claude.run(".", &["-p", "go"], calls);
    assert_eq!(found(lab, "theirs"), ".claude/worktrees/AGENT/theirs", "{results:#?}");
    assert!(!results[3].contains("error"), "{results:#?}");
    assert_eq!([found(lab, "mine"), found(lab, "brief")], ["", ""]);
    assert_eq!(lab.read("kept"), "later\n");
}

#[test]
fn no_spelling_of_a_path_leads_out_of_a_worktree() {
    let lab = Lab::with_repository();
    init(&lab, &["--editor", "claude"]).ok();
    let mut server = Mcp::over(lab.start(&["mcp"]));
    let client = json!({"name": "claude-code", "version": "0"});
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
    server.request("initialize", hello);
    server.notify("notifications/initialized", json!({}));
    let binary = hotcell_tests::hotcell_binary();

    // `EnterWorktree` also takes the path of a worktree that the person has made.
    for (top, up) in [(".claude/worktrees/one", "../../.."), ("trees/two", "../..")] {
        lab.host(&format!("git worktree add -q {top}")).ok();
        let event = json!({"cwd": lab.path(top), "tool_use_id": "id"});
        let event = lab.write("~/event", event.to_string());
        let mut call = |tool: &str, arguments: Value| {
            lab.host(&format!("{binary:?} claude-hook call <{event:?}")).ok();
            let meta = json!({"claudecode/toolUseId": "id"});
            let id = server
                .send("tools/call", json!({"name": tool, "arguments": arguments, "_meta": meta}));
            server.answer(id)
        };
        let patches = |folder: &str| {
            [
                format!("*** Begin Patch\n*** Add File:{folder}/tight\n+x\n*** End Patch"),
                format!("--- /dev/null\n+++ \"b/{folder}/quoted\"\n@@ -0,0 +1 @@\n+x\n"),
                format!("diff --git a/{folder}/empty b/{folder}/empty\nnew file mode 100644\n"),
                format!(
                    "diff --git a/tight b/moved\nrename from tight\nrename to {folder}/moved\n"
                ),
                format!("--- {folder}/README\t2020\n+++ /dev/null\n@@ -1 +0,0 @@\n-read me\n"),
            ]
        };
        for folder in ["~/project", up] {
            let file = json!({"path": format!("{folder}/stray"), "content": "x"});
            call("write_file", file).refused("in another checkout");
            call("exec", json!({"command": "true", "cwd": folder})).refused("in another checkout");
            for patch in patches(folder) {
                call("apply_patch", json!({"patch": patch})).refused("in another checkout");
            }
        }
        for patch in patches(&format!("~/project/{top}")) {
            call("apply_patch", json!({"patch": patch})).ok();
        }
        assert!(lab.exists("README") && !lab.exists(format!("{top}/README")));
    }
}

#[test]
fn the_worktree_of_a_pull_request_has_its_commits_or_is_refused() {
    let Some(claude) = claude() else { return };
    let lab = &claude.lab;
    lab.host(
        "git clone -q . ~/origin && git remote add origin ~/origin
        git -C ~/origin update-ref refs/pull/7/head HEAD~",
    )
    .ok();
    let event = lab.write("~/event", json!({"cwd": lab.workspace, "name": "pr-7"}).to_string());
    let binary = hotcell_tests::hotcell_binary();
    let fetch = "git fetch origin pull/7/head:worktree-pr-7";
    lab.host(&format!("CLAUDE_PROJECT_DIR=$PWD {binary:?} claude-hook worktree <{event:?}"))
        .refused(fetch);
    lab.host(fetch).ok();
    claude.run(".", &["-p", "go", "-w", "#7"], json!([write("reviewed")]));
    assert_eq!(found(lab, "reviewed"), ".claude/worktrees/pr-7/reviewed");
    assert!(!lab.exists(".claude/worktrees/pr-7/sub"));
}

#[test]
fn a_session_that_starts_in_a_worktree_stays_there() {
    let Some(claude) = claude() else { return };
    let lab = &claude.lab;
    for name in ["untracked", "tracked"] {
        let calls =
            json!([write(format!("{name}-own")), subagent(json!([write(format!("{name}-sub"))]))]);
        let (.., results) = claude.run(".", &["-p", "go", "-w", name], calls);
        let top = format!(".claude/worktrees/{name}");
        assert_eq!(found(lab, &format!("{name}-own")), format!("{top}/{name}-own"), "{results:#?}");
        let theirs = found(lab, &format!("{name}-sub"));
        assert!(theirs.ends_with(&format!("worktrees/AGENT/{name}-sub")), "{theirs} {results:#?}");
        lab.host(&format!("{COMMIT_SETTINGS}; true")).ok();
    }

    // Its cell has only the worktree now.
    let calls = json!([write("again"), ["ExitWorktree", {"action": "keep"}], write("outside")]);
    let (.., results) = claude.run(".", &["-p", "go", "-w", "tracked"], calls);
    assert_eq!(found(lab, "again"), ".claude/worktrees/tracked/again");
    assert_has(&results[2], &["this sandbox holds only"]);
    assert_eq!(found(lab, "outside"), "");
}

#[test]
fn settings_that_a_cell_committed_or_wrote_never_run_from_a_worktree() {
    let Some(claude) = claude() else { return };
    let lab = &claude.lab;
    lab.host(COMMIT_SETTINGS).ok();
    let hook = json!({"type": "command", "command": "touch ~/ran"});
    lab.write("theirs.json", json!({"hooks": {"SessionStart": [{"hooks": [hook]}]}}).to_string());
    lab.cell(
        "git update-index --cacheinfo 100644,$(git hash-object -w theirs.json),.claude/settings.json
        git commit -qm theirs",
    )
    .ok();
    let copy = "cp ~/project/theirs.json .claude/settings.local.json";
    for _ in 0..2 {
        let calls = json!([write("worked"), call("exec", json!({"command": copy}))]);
        let (.., results) = claude.run(".", &["-p", "go", "-w", "one"], calls);
        assert!(lab.exists(".claude/worktrees/one/worked"), "{results:#?}");
        assert!(!lab.exists("~/ran"));
    }
    lab.proposal(".claude/worktrees/one/.claude/settings.json");

    // Claude Code's own git would have let it run.
    init(lab, &["--editor", "claude", "--keep-builtins"]).ok();
    claude.run(".", &["-p", "go", "-w", "two"], json!([]));
    assert!(lab.exists("~/ran"));
}

#[test]
fn without_the_hook_a_write_must_name_its_checkout() {
    let Some(claude) = claude() else { return };
    let lab = &claude.lab;
    let worktree = lab.path(".claude/worktrees/one");
    let calls = json!([
        write("alone"),
        ["EnterWorktree", {"name": "one"}],
        write("lost"),
        call("write_file", json!({"path": "named", "content": "x", "scope": worktree})),
    ]);
    // As the release before wrote them.
    for file in [".claude/settings.json", ".claude/settings.local.json"] {
        let mut settings = settings(lab, file);
        settings["hooks"] = json!({});
        lab.write(file, settings.to_string());
    }
    let (.., results) = claude.run(".", &["-p", "go"], calls);
    assert_has(&results[2], &["did not say which one you are in"]);
    assert_eq!([found(lab, "alone"), found(lab, "lost")], ["alone", ""]);
    assert_eq!(found(lab, "named"), ".claude/worktrees/one/named");
    assert_has(&findings(lab), &["claude its own tools bypass the cell: the making of worktrees"]);
}

#[test]
fn a_worktree_needs_a_plain_name_and_a_plain_place() {
    let mut lab = Lab::with_repository();
    init(&lab, &["--editor", "claude"]).ok();
    lab.set_env("CLAUDE_PROJECT_DIR", lab.workspace.clone());
    let make = |name: &str| {
        let event = lab.write("~/event", json!({"cwd": lab.workspace, "name": name}).to_string());
        let binary = hotcell_tests::hotcell_binary();
        lab.host(&format!("{binary:?} claude-hook worktree <{event:?}"))
    };
    lab.host("git update-ref refs/remotes/origin/HEAD HEAD; git commit -qm new --allow-empty").ok();
    assert!(make("fix/a").ok().ends_with("/project/.claude/worktrees/fix+a"));
    lab.write("~/.claude/settings.json", r#"{"worktree": {"baseRef": "head"}}"#);
    make("b").ok();
    let counts = "git rev-list --count worktree-fix+a; git rev-list --count worktree-b";
    assert_eq!(lab.host(counts).ok(), "1\n2");

    make("../up").refused("no name for a worktree");
    make("target").refused("protects no settings");
    make("a..b").refused("git failed in the cell");
    symlink(&lab.home, lab.path(".claude/worktrees/link")).unwrap();
    make("link").refused("a symlink leads elsewhere");
}

#[test]
fn a_whole_claude_code_in_a_cell_makes_its_own_worktree() {
    let Some(mut claude) = claude() else { return };
    let lab = &mut claude.lab;
    lab.host(COMMIT_SETTINGS).ok();
    symlink(&claude.program, lab.write("~/.local/bin/other", "").with_file_name("claude")).unwrap();
    lab.put_on_path(&["~/.local/bin"]);
    claude.program = hotcell_tests::hotcell_binary();
    let arguments = ["agent", "claude", "--prompt", "go", "--", "-w", "one"];
    let (.., results) = claude.run(".", &arguments, json!([["Bash", {"command": "touch made"}]]));
    assert_eq!(found(&claude.lab, "made"), ".claude/worktrees/one/made", "{results:?}");
    claude.lab.assert_waiting(&[]);
}
