//! The command that `init` registers, started as an editor on the desktop would start it.

use std::path::Path;
use std::process::{Command, Stdio};

use hotcell_tests::{Lab, Mcp, Process, hotcell_binary};
use serde_json::{Value, json};

use super::{init, settings};

const BARE: &str = "/usr/bin:/bin";

/// A lab in whose shell `init` sees a toolchain, and a policy in an unusual place.
fn lab_with_toolchain() -> Lab {
    let mut lab = Lab::with_repository();
    lab.write_program("~/tools/bin/ls", "#!/bin/sh\necho toolchain\n");
    lab.put_on_path(&["~/tools/bin"]);
    lab.set_env("RUSTUP_TOOLCHAIN", "nightly");
    lab.set_env("XDG_CONFIG_HOME", lab.path("~/settings"));
    lab.set_env("API_TOKEN", "sesame");
    lab.write("~/settings/hotcell/policy.toml", "env.set = { MINE = 'policy' }");
    lab
}

fn start(lab: &Lab, entry: &Value, folder: &Path, path: &str) -> Process {
    Process::spawn(command(lab, entry, folder).env("PATH", path))
}

/// The entry's command, with no variable but `HOME` and a bare `PATH`.
pub fn command(lab: &Lab, entry: &Value, folder: &Path) -> Command {
    let list = |part: &Value| part.as_array().cloned().unwrap_or_else(|| vec![part.clone()]);
    let words = [list(&entry["command"]), list(&entry["args"])].concat();
    let expand = |word: &str| word.replace("${workspaceFolder}", lab.workspace.to_str().unwrap());
    let words: Vec<_> = words.iter().filter_map(Value::as_str).map(expand).collect();
    let mut command = lab.command(&words[0]);
    command.args(&words[1..]).env_clear().env("HOME", &lab.home).env("PATH", BARE);
    command.current_dir(folder).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn run(server: Process, line: &str) -> String {
    let mut mcp = Mcp::over(server);
    let client = json!({"name": "editor", "version": "0"});
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
    mcp.request("initialize", hello);
    mcp.notify("notifications/initialized", json!({}));
    let output = mcp.exec(line).stdout().trim_end().to_owned();
    mcp.finish();
    output
}

fn claudes_entry(lab: &Lab) -> Value {
    init(lab, &["--editor", "claude"]).ok();
    settings(lab, ".mcp.json")["mcpServers"]["hotcell"].clone()
}

#[test]
fn another_folder_and_a_bare_path_will_do() {
    for (editor, file, table) in [
        ("claude", ".mcp.json", "mcpServers"),
        ("cursor", ".cursor/mcp.json", "mcpServers"),
        ("vscode", ".vscode/mcp.json", "servers"),
        ("gemini", ".gemini/settings.json", "mcpServers"),
        ("zed", ".zed/settings.json", "context_servers"),
        ("opencode", "opencode.json", "mcp"),
    ] {
        let lab = lab_with_toolchain();
        init(&lab, &["--editor", editor]).ok();
        let server = start(&lab, &settings(&lab, file)[table]["hotcell"], Path::new("/"), BARE);
        let seen = run(server, "echo $PWD $(ls) $RUSTUP_TOOLCHAIN $MINE");
        assert_eq!(seen, format!("{} toolchain nightly policy", lab.workspace.display()));
        lab.host(
            "grep -rq RUSTUP ~/.local/state && ! grep -rq API_TOKEN ~/.local/state/hotcell/launch",
        )
        .ok();
    }
}

#[test]
fn what_was_put_on_the_path_since_comes_first_but_cannot_pose_as_hotcell() {
    let lab = lab_with_toolchain();
    let entry = claudes_entry(&lab);
    lab.write_program(".venv/bin/ls", "#!/bin/sh\necho newer\n");
    lab.write_program(".venv/bin/hotcell", "#!/bin/sh\nexit 1\n");
    let path = format!("{}:{BARE}", lab.path(".venv/bin").display());
    assert_eq!(run(start(&lab, &entry, &lab.workspace, &path), "ls"), "newer");
}

#[test]
fn a_second_checkout_gets_a_cell_of_its_own() {
    let lab = lab_with_toolchain();
    let entry = claudes_entry(&lab);
    lab.host("mkdir ~/copy ~/copy/sub && cp -r .mcp.json .claude hotcell.toml ~/copy").ok();
    let seen = run(start(&lab, &entry, &lab.path("~/copy/sub"), BARE), "ls .. && ! ls ~/project");
    assert_eq!(seen, "hotcell.toml\nsub");

    let again = init(&lab, &["--editor", "claude", "--workspace", "../copy"]).ok();
    assert!(again.starts_with("Nothing to change."), "{again}");
    start(&lab, &entry, &lab.home, BARE).finish().refused("several workspaces");
}

#[test]
fn a_teammate_needs_only_hotcell_on_the_path() {
    let lab = Lab::new();
    let entry = claudes_entry(&lab);
    lab.host(&format!("rm -r ~/.local; mkdir ~/bin; ln -s {:?} ~/bin/hotcell", hotcell_binary()))
        .ok();
    let path = format!("{}:{BARE}", lab.path("~/bin").display());
    assert_eq!(run(start(&lab, &entry, &lab.workspace, &path), "ls"), "hotcell.toml");
    start(&lab, &entry, &lab.home, &path).finish().refused("hotcell init --editor");
}
