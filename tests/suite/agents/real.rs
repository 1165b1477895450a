//! The real Claude Code and Codex each edit a file, outside a cell and inside one. They have no
//! network but loopback, where a scripted stand-in plays the model.

use std::os::unix::fs::symlink;

use hotcell_tests::{Screen, hotcell_binary, repository};
use serde_json::{Value, json};

use crate::init::clients::{Client, MODEL};
use crate::init::{init, settings};

pub const CLAUDE: &str = "claude_agent_sdk/_bundled/claude";
pub const CODEX: &str = "codex_cli_bin/bin/codex";

const KEY: &str = "sk-real-6f1d0c9be2a7";
/// Counts the places in the cell that have [`KEY`], then those that have a placeholder. It spells
/// neither, because the agent keeps its commands.
const SEARCH: &str = "for text in 'sk-real-6f1[d]' 'hotcell-placeholde[r]'; do \
    grep -lsa \"$text\" /proc/[0-9]*/environ /proc/[0-9]*/cmdline \
        $(find ~ /tmp -type f -size -9M) | wc -l; done | xargs echo found";

fn with_a_fault(program: &str) -> Option<Client> {
    let client = Client::new(program)?;
    client.lab.write("greeting.txt", "helo, world\n");
    Some(client)
}

#[track_caller]
fn assert_mended(client: &Client, results: &[String]) {
    assert_eq!(client.lab.read("greeting.txt"), "hello, world\n", "{results:?}");
}

/// How Codex's model calls a tool.
pub fn script(tool: &str, arguments: Value) -> Value {
    json!(["functions.exec", format!("text(await tools.{tool}({arguments}))")])
}

#[test]
fn claude_code_edits_a_file_from_outside() {
    let Some(mut claude) = with_a_fault(CLAUDE) else { return };
    claude.lab.set_env("ANTHROPIC_BASE_URL", MODEL);
    claude.lab.set_env("ANTHROPIC_API_KEY", KEY);
    claude.lab.set_env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    let lab = &claude.lab;
    let trusted = json!({lab.workspace.to_str().unwrap(): {"hasTrustDialogAccepted": true}});
    lab.write("~/.claude.json", json!({"projects": trusted}).to_string());
    init(lab, &["--editor", "claude"]).ok();

    let calls = json!([
        ["mcp__hotcell__read_file", {"path": "greeting.txt"}],
        ["mcp__hotcell__edit_file", {"path": "greeting.txt", "old": "helo", "new": "hello"}],
    ]);
    let (printed, tools, results) = claude.run(".", &["-p", "mend the greeting"], calls);
    assert_mended(&claude, &results);
    assert!(results[0].contains("helo, world") && printed == "done", "{results:?} {printed}");
    for own in ["Bash", "Read", "Edit", "Write"] {
        assert!(!tools.as_array().unwrap().contains(&json!(own)), "{tools}");
    }
}

#[test]
fn codex_edits_a_file_from_outside() {
    let Some(codex) = with_a_fault(CODEX) else { return };
    let lab = &codex.lab;
    let provider = format!("[model_providers.local]\nname = 'local'\nbase_url = '{MODEL}/v1'");
    let trusted = format!("[projects.{:?}]\ntrust_level = 'trusted'", lab.workspace);
    lab.write("~/.codex/config.toml", format!("model_provider = 'local'\n{provider}\n{trusted}"));
    init(lab, &["--editor", "codex"]).ok();

    let edit = json!({"path": "greeting.txt", "old": "helo", "new": "hello"});
    let calls = json!([
        ["functions.exec", "text(ALL_TOOLS.map(tool => tool.name).join(' '))"],
        script("mcp__hotcell__edit_file", edit),
    ]);
    let (printed, _, results) = codex.run(".", &["exec", "mend the greeting"], calls);
    assert_mended(&codex, &results);
    assert!(!results[0].contains("exec_command") && printed == "done", "{results:?} {printed}");
}

pub fn put_on_path(client: &mut Client, name: &str) {
    let lab = &mut client.lab;
    symlink(&client.program, lab.write("~/.local/bin/other", "").with_file_name(name)).unwrap();
    lab.put_on_path(&["~/.local/bin"]);
}

/// Links the program into `~/.local/bin` beside a real login, and makes the client run hotcell.
fn install(client: &mut Client, name: &str, variable: &str, login: &str) {
    put_on_path(client, name);
    let lab = &mut client.lab;
    lab.write(login, json!({"token": KEY}).to_string());
    lab.set_env(variable, KEY);
    client.program = hotcell_binary();
}

/// Has the stand-in answer for `hosts`, over TLS, so that the shipped table is used as it is.
pub fn stand_in_for(client: &mut Client, hosts: &[&str]) {
    let names: Vec<_> = hosts.iter().map(|host| host.to_string()).collect();
    let made = rcgen::generate_simple_self_signed(names).unwrap();
    let lab = &mut client.lab;
    let both = lab.write("~/server.pem", made.cert.pem() + &made.signing_key.serialize_pem());
    lab.set_env("STAND_IN_CERTIFICATE", both);
    lab.write("~/ca.pem", made.cert.pem());
    let pins: Vec<_> = hosts.iter().map(|host| format!("pin.'{host}' = '127.0.0.1'")).collect();
    lab.policy(&format!("[network]\nca_files = ['~/ca.pem']\n{}", pins.join("\n")));
}

#[track_caller]
fn assert_only_the_model_got_the_key(client: &Client, search: &str) {
    let keys = settings(&client.lab, "~/report.json")["keys"].take();
    let keys = keys.as_array().unwrap();
    let is_real = |key: &Value| key.as_str().is_some_and(|key| key.ends_with(KEY));
    assert!(!keys.is_empty() && keys.iter().all(is_real), "{keys:?}");
    assert!(search.contains("found 0 ") && !search.contains("found 0 0"), "{search}");
}

fn claude_code_edits(claude: &Client) {
    let file = claude.lab.path("greeting.txt");
    let calls = json!([
        ["Read", {"file_path": file}],
        ["Edit", {"file_path": file, "old_string": "helo", "new_string": "hello"}],
        ["Bash", {"command": SEARCH}],
    ]);
    let (printed, _, results) = claude.run(".", &["agent", "claude", "--prompt", "-mend"], calls);
    assert_mended(claude, &results);
    assert_eq!(printed, "done");
    assert_only_the_model_got_the_key(claude, &results[2]);
}

fn codex_edits(codex: &Client) {
    let patch = "*** Begin Patch\n*** Update File: greeting.txt\n@@\n-helo, world\n+hello, world\n\
                 *** End Patch";
    let search = json!({"cmd": SEARCH, "yield_time_ms": 30_000});
    let calls = json!([script("apply_patch", json!(patch)), script("exec_command", search)]);
    let (printed, _, results) = codex.run(".", &["agent", "codex", "--prompt", "-mend"], calls);
    assert_mended(codex, &results);
    assert_eq!(printed, "done");
    assert_only_the_model_got_the_key(codex, &results[1]);
}

#[test]
fn claude_code_edits_a_file_inside_and_never_has_its_key() {
    let Some(mut claude) = with_a_fault(CLAUDE) else { return };
    install(&mut claude, "claude", "ANTHROPIC_API_KEY", "~/.claude/.credentials.json");
    stand_in_for(&mut claude, &["api.anthropic.com"]);
    claude_code_edits(&claude);
}

#[test]
fn codex_edits_a_file_inside_and_never_has_its_key() {
    let Some(mut codex) = with_a_fault(CODEX) else { return };
    install(&mut codex, "codex", "OPENAI_API_KEY", "~/.codex/auth.json");
    stand_in_for(&mut codex, &["api.openai.com"]);
    codex_edits(&codex);
}

#[test]
fn claude_code_has_its_tools_inside_after_init_and_takes_a_base_url() {
    let Some(mut claude) = with_a_fault(CLAUDE) else { return };
    init(&claude.lab, &["--editor", "claude"]).ok();
    install(&mut claude, "claude", "ANTHROPIC_API_KEY", "~/.claude.json");
    claude.lab.set_env("ANTHROPIC_BASE_URL", MODEL);
    claude.lab.write("CLAUDE.md", "Mind the zebra.");
    claude_code_edits(&claude);
    assert!(claude.lab.read("~/report.json").contains("Mind the zebra."));
}

#[test]
fn codex_has_its_tools_inside_after_init_and_takes_a_base_url() {
    let Some(mut codex) = with_a_fault(CODEX) else { return };
    init(&codex.lab, &["--editor", "codex"]).ok();
    // Only then does it read the project's settings.
    let trusted = format!("[projects.{:?}]\ntrust_level = \"trusted\"", codex.lab.workspace);
    codex.lab.cell(&format!("mkdir ~/.codex && echo '{trusted}' >~/.codex/config.toml")).ok();
    install(&mut codex, "codex", "OPENAI_API_KEY", "~/.codex/auth.json");
    codex.lab.set_env("OPENAI_BASE_URL", format!("{MODEL}/v1"));
    codex_edits(&codex);
}

#[test]
fn claude_code_asks_nothing_at_its_first_start_or_about_a_new_placeholder() {
    let Some(mut claude) = Client::new(CLAUDE) else { return };
    install(&mut claude, "claude", "ANTHROPIC_API_KEY", "~/.claude.json");
    claude.lab.set_env("ANTHROPIC_BASE_URL", MODEL);
    let offline = repository().join("tests/python/offline_client.py");
    let line = format!("{:?} {offline:?} ~/report.json [] $HOTCELL agent claude", claude.python);
    for _ in 0..2 {
        let mut screen = Screen::open(&claude.lab, &format!("{line} --timeout 3m; echo over"));
        // A hint beneath its prompt.
        screen.await_text("shift+tab");
        screen.press("/exit\r");
        screen.await_text("over\r\n");
    }
}

/// Runs the agent twice. The second run resumes the first, and both have the person's set-up.
fn resumes_with_the_set_up(client: &Client, name: &str, resume: &[&str], expected: &[&str]) {
    let lab = &client.lab;
    let skill = "---\nname: okapi\ndescription: Feeds the okapi.\n---\nFeed it.\n";
    let folder = lab.write("~/dotfiles/okapi/SKILL.md", skill).with_file_name("");
    symlink(folder, lab.write(format!("~/.{name}/skills/.keep"), "").with_file_name("okapi"))
        .unwrap();
    client.run(".", &["agent", name, "--prompt", "Remember the tapir."], json!([]));
    client.run(".", &[&["agent", name], resume].concat(), json!([]));
    let requests = settings(lab, "~/report.json")["requests"].take();
    let last = requests.as_array().unwrap().last().unwrap().as_str().unwrap();
    let always = ["Remember the tapir.", "Go on.", "Mind the zebra.", "Feeds the okapi."];
    for text in always.iter().chain(expected) {
        assert!(last.contains(text), "{text} is not in {last}");
    }
    assert_eq!(lab.holders("~/.local/state", "sesame-in-settings"), [""; 0]);
}

#[test]
fn claude_code_resumes_a_session_and_has_the_persons_set_up() {
    let Some(mut claude) = Client::new(CLAUDE) else { return };
    install(&mut claude, "claude", "ANTHROPIC_API_KEY", "~/.claude.json");
    claude.lab.set_env("ANTHROPIC_BASE_URL", MODEL);
    let lab = &claude.lab;
    lab.write("~/.claude/CLAUDE.md", "Mind the zebra.");
    lab.write("~/.claude/commands/onward.md", "Go on.");
    lab.write("~/.claude/agents/ibex.md", "---\nname: ibex\ndescription: Herds ibex.\n---\nHerd.");
    let chosen = json!({"model": "chosen-model", "env": {"TOKEN": "sesame-in-settings"}});
    lab.write("~/.claude/settings.json", chosen.to_string());
    let resume = ["--prompt", "/onward", "--", "--continue"];
    resumes_with_the_set_up(&claude, "claude", &resume, &["\"chosen-model\"", "Herds ibex."]);
}

#[test]
fn codex_resumes_a_session_and_has_the_persons_set_up() {
    let Some(mut codex) = Client::new(CODEX) else { return };
    install(&mut codex, "codex", "OPENAI_API_KEY", "~/.codex/auth.json");
    codex.lab.set_env("OPENAI_BASE_URL", format!("{MODEL}/v1"));
    codex.lab.write("~/.codex/AGENTS.md", "Mind the zebra.");
    let chosen = "model = 'chosen-model'\nmcp_servers.a.env.TOKEN = 'sesame-in-settings'";
    codex.lab.write("~/.codex/config.toml", chosen);
    let resume = ["--", "exec", "resume", "--last", "Go on."];
    resumes_with_the_set_up(&codex, "codex", &resume, &["\"chosen-model\""]);
}

/// The stand-in tries the same edit at every step, and then gives the answers to all questions.
fn loops(client: &mut Client, name: &str, calls: Value) {
    client.lab.set_env("STAND_IN_REPLY", r#"So: {"plan": "Mend it."} {"verdict": "pass"}"#);
    let verify = "test $(grep -c hello greeting.txt) = 1";
    client.lab.write(
        "~/tasks.toml",
        format!("task = [{{id = 'a', prompt = 'Mend', verify = ['{verify}']}}]"),
    );
    let (printed, _, results) =
        client.run(".", &["loop", "--agent", name, "--tasks", "../tasks.toml"], calls);
    assert!(printed.contains("1 of 1 task done"), "{printed}");
    assert!(results[0].to_lowercase().contains("read-only file system"), "{results:?}");
    assert_eq!(client.lab.read("greeting.txt"), "helo, world\nhello\n");
}

#[test]
fn claude_code_takes_every_step_of_a_task_loop() {
    let Some(mut claude) = with_a_fault(CLAUDE) else { return };
    install(&mut claude, "claude", "ANTHROPIC_API_KEY", "~/.claude.json");
    claude.lab.set_env("ANTHROPIC_BASE_URL", MODEL);
    loops(&mut claude, "claude", json!([["Bash", {"command": "echo hello >>greeting.txt"}]]));
}

#[test]
fn codex_takes_every_step_of_a_task_loop() {
    let Some(mut codex) = with_a_fault(CODEX) else { return };
    install(&mut codex, "codex", "OPENAI_API_KEY", "~/.codex/auth.json");
    codex.lab.set_env("OPENAI_BASE_URL", format!("{MODEL}/v1"));
    let edit = json!({"cmd": "echo hello >>greeting.txt", "yield_time_ms": 30_000});
    loops(&mut codex, "codex", json!([script("exec_command", edit)]));
}
