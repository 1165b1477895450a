//! The real Claude Code and Codex on what `init` wrote, with no login and no network. A stand-in
//! for the model makes the tool calls.

use std::path::PathBuf;

use hotcell_tests::{Lab, Outcome, repository, skip, test_virtualenv};
use serde_json::{Value, json};

use super::{init, settings};

pub const MODEL: &str = "http://127.0.0.1:8765";
/// Tells a cell from the host.
const PROBE: &str = "cat .env; grep -q withholds .env && echo walled-$((6 * 7))";

pub struct Client {
    pub lab: Lab,
    pub python: PathBuf,
    pub program: PathBuf,
}

impl Client {
    /// `program` is its path among the virtualenv's packages.
    pub fn new(program: &str) -> Option<Self> {
        let python = test_virtualenv()?.join("bin/python");
        let mut lab = Lab::with_repository();
        let ask = ["-c", "import sysconfig; print(sysconfig.get_path('purelib'))"];
        let program = PathBuf::from(Outcome::of(lab.command(&python).args(ask)).ok()).join(program);
        if !program.exists() {
            skip("the tests' virtualenv is out of date; run `make venv`");
            return None;
        }
        lab.write(".env", "KEY=sesame\n");
        lab.write("sub/file", "");
        lab.set_env(
            "TMPDIR",
            lab.write("../../tmp/file", "").parent().unwrap().canonicalize().unwrap(),
        );
        Some(Self { lab, python, program })
    }

    /// Returns what it printed, the tools that it offered the model, and the calls' results.
    pub fn run(
        &self,
        folder: &str,
        arguments: &[&str],
        calls: Value,
    ) -> (String, Value, Vec<String>) {
        let mut command = self.lab.command(&self.python);
        command.arg(repository().join("tests/python/offline_client.py"));
        command.arg(self.lab.path("~/report.json")).arg(calls.to_string());
        command.arg(&self.program).args(arguments).current_dir(self.lab.path(folder));
        let printed = Outcome::of(&mut command).ok();
        let report = settings(&self.lab, "~/report.json");
        let results = report["results"].as_array().unwrap().iter().map(Value::to_string).collect();
        (printed, report["tools"].clone(), results)
    }
}

#[test]
fn claude_code_works_through_hotcell_alone() {
    let Some(mut claude) = Client::new("claude_agent_sdk/_bundled/claude") else { return };
    claude.lab.set_env("ANTHROPIC_BASE_URL", MODEL);
    claude.lab.set_env("ANTHROPIC_API_KEY", "none");
    claude.lab.set_env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    // Else it offers its web tools only when the model searches for them.
    claude.lab.set_env("ENABLE_TOOL_SEARCH", "false");
    let lab = &claude.lab;
    // What a person's answer to its first question leaves.
    let trusted = json!({lab.workspace.to_str().unwrap(): {"hasTrustDialogAccepted": true}});
    lab.write("~/.claude.json", json!({"projects": trusted}).to_string());
    let builtins = |tools: &Value| {
        let offered = |name: &&str| tools.as_array().unwrap().contains(&json!(name));
        ["Bash", "Read", "Edit", "Write", "WebFetch", "WebSearch"]
            .into_iter()
            .filter(offered)
            .count()
    };

    init(lab, &["--editor", "claude"]).ok();
    let (listed, ..) = claude.run(".", &["mcp", "list"], json!([]));
    assert!(listed.contains("hotcell: ") && listed.contains("✔ Connected"), "{listed}");
    for folder in [".", "sub"] {
        let call = json!([["mcp__hotcell__exec", {"command": format!("cd ~/project; {PROBE}")}]]);
        let (_, tools, results) = claude.run(folder, &["-p", "go"], call);
        assert!(results[0].contains("walled-42"), "{results:?}");
        assert_eq!(builtins(&tools), 0, "{tools}");
    }

    init(lab, &["--remove"]).ok();
    let (_, tools, _) = claude.run(".", &["-p", "go"], json!([]));
    assert_eq!(builtins(&tools), 6, "{tools}");
}

#[test]
fn codex_works_through_hotcell_alone() {
    let Some(mut codex) = Client::new("codex_cli_bin/bin/codex") else { return };
    codex.lab.set_env("DB_TOKEN", "open-sesame");
    let lab = &codex.lab;
    lab.policy(
        "network.allow = ['far.test']\nsecrets.DB = { from_env = 'DB_TOKEN', expose = true }",
    );
    let provider = format!("[model_providers.local]\nname = 'local'\nbase_url = '{MODEL}/v1'");
    let trusted = format!("[projects.{:?}]\ntrust_level = 'trusted'", lab.workspace);
    lab.write("~/.codex/config.toml", format!("model_provider = 'local'\n{provider}\n{trusted}"));
    // Its model calls tools from scripts.
    let script = |code: &str| json!(["functions.exec", code]);
    let list = script("text(ALL_TOOLS.map(tool => tool.name).join(' '))");
    let probe = script(&format!("text(await tools.mcp__hotcell__exec({{command: {PROBE:?}}}))"));
    let patch = "*** Begin Patch\n*** Add File: patched\n+x\n*** End Patch";
    let patch = script(&format!("text(await tools.apply_patch({patch:?}))"));

    init(lab, &["--editor", "codex"]).ok();
    let (listed, ..) = codex.run(".", &["mcp", "list"], json!([]));
    assert!(listed.contains("hotcell") && listed.contains("enabled"), "{listed}");
    let (.., results) =
        codex.run(".", &["exec", "--strict-config", "go"], json!([list, probe, patch]));
    assert!(results[0].contains("mcp__hotcell__exec"), "{results:?}");
    assert!(!results[0].contains("exec_command"), "{results:?}");
    assert!(results[1].contains("walled-42"), "{results:?}");
    assert!(results[2].contains("read-only") && !lab.exists("patched"), "{results:?}");

    // It was not set when `init` ran, so only Codex can have passed it on. Nothing listens there.
    codex.lab.set_env("ALL_PROXY", "http://127.0.0.1:9");
    codex.lab.set_env("NO_PROXY", "127.0.0.1");
    let lab = &codex.lab;
    let fetch =
        script("text(await tools.mcp__hotcell__exec({command: 'echo is-${#DB}; curl far.test'}))");
    let (.., results) = codex.run(".", &["exec", "go"], json!([fetch]));
    assert!(results[0].contains("is-11") && results[0].contains("host's ALL_PROXY"), "{results:?}");
    // Its default model gets no search from another provider, whatever the settings say.
    let searches_the_web = || {
        let (_, tools, _) = codex.run(".", &["exec", "--model", "other", "go"], json!([]));
        tools.as_array().unwrap().contains(&json!("web_search"))
    };
    assert!(!searches_the_web());

    // This stands for a person's review of the hook that `init` wrote.
    let reviewed = ["exec", "--dangerously-bypass-hook-trust", "go"];
    let (.., results) = codex.run(".", &reviewed, json!([patch]));
    assert!(results[0].contains("tools of the hotcell server"), "{results:?}");

    init(lab, &["--remove"]).ok();
    assert!(searches_the_web());
    let (.., results) = codex.run(".", &["exec", "go"], json!([list]));
    assert!(results[0].contains("exec_command") && !results[0].contains("hotcell"), "{results:?}");
}
