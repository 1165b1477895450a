//! `hotcell agent` as the launcher of a plug-in that starts an agent's program on pipes.

use std::os::unix::fs::symlink;
use std::path::PathBuf;

use hotcell_tests::{Mcp, hotcell_binary, repository};
use serde_json::json;

use crate::init::clients::{Client, MODEL};

/// Puts the agent on `PATH`, and writes the launcher as the manual has it.
fn launcher(client: &mut Client, name: &str) -> PathBuf {
    let lab = &mut client.lab;
    symlink(&client.program, lab.write("~/.local/bin/other", "").with_file_name(name)).unwrap();
    lab.put_on_path(&["~/.local/bin"]);
    let script = format!("#!/bin/sh\nexec {:?} agent {name} -- \"$@\"\n", hotcell_binary());
    lab.write_program("~/launcher", script)
}

#[test]
fn claudes_own_sdk_drives_claude_code_in_a_cell() {
    let Some(mut claude) = Client::new("claude_agent_sdk/_bundled/claude") else { return };
    let launcher = launcher(&mut claude, "claude");
    claude.lab.set_env("ANTHROPIC_API_KEY", "sk-real-6f1d0c9be2a7");
    claude.lab.set_env("ANTHROPIC_BASE_URL", MODEL);
    claude.program = claude.python.clone();
    let script = repository().join("tests/python/claude_plug_in.py");
    let arguments = [script.to_str().unwrap(), launcher.to_str().unwrap()];
    let calls = json!([["Bash", {"command": "cat .env; touch made"}]]);
    let (printed, _, results) = claude.run(".", &arguments, calls);
    assert_eq!(printed, "done");
    assert!(results[0].contains("hotcell withholds") && claude.lab.exists("made"), "{results:?}");
}

#[test]
fn codexs_app_server_answers_from_a_cell_and_ends_with_its_input() {
    let Some(mut codex) = Client::new("codex_cli_bin/bin/codex") else { return };
    let launcher = launcher(&mut codex, "codex");
    codex.lab.set_env("OPENAI_API_KEY", "sk-real-6f1d0c9be2a7");
    let mut command = codex.lab.command(launcher);
    let pipe = std::process::Stdio::piped;
    command.arg("app-server").stdin(pipe()).stdout(pipe()).stderr(pipe());
    let mut plug_in = Mcp::over(hotcell_tests::Process::spawn(&mut command));
    plug_in.request("initialize", json!({"clientInfo": {"name": "test", "version": "0"}}));
    plug_in.notify("initialized", json!({}));
    let ran = plug_in.request("command/exec", json!({"command": ["cat", ".env"]}));
    assert!(ran["result"]["stdout"].to_string().contains("hotcell withholds"), "{ran}");
    plug_in.finish().ok();
}
