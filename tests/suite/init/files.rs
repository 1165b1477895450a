//! What `init` does to settings files.

use super::*;

#[test]
fn the_policy_file_widens_nothing_and_its_examples_are_valid() {
    let lab = Lab::new();
    let digest = || lab.hotcell(&["policy", "check", "--json"]).json();
    init(&lab, &[]).ok();
    assert_eq!(digest()["untrusted"], json!([]));
    assert_eq!(lab.cell("echo works").ok(), "works");

    let written = lab.read("hotcell.toml");
    let (head, examples) = written.split_once("version = 1").unwrap();
    lab.write("~/datasets/a", "");
    lab.write("hotcell.toml", format!("{head}{}", examples.replace("\n# ", "\n")));
    assert_eq!(digest()["untrusted"].as_array().unwrap().len(), 2);
}

#[test]
fn an_existing_policy_is_neither_changed_nor_trusted() {
    let lab = Lab::new();
    let policy = "env.pass = ['TOKEN']\n";
    lab.write("hotcell.toml", policy);
    init(&lab, &["--editor", "claude"]).says("hotcell trust").ok();
    lab.cell("true").refused("not trusted");
    init(&lab, &["--remove"]).ok();
    assert_eq!(lab.read("hotcell.toml"), policy);
}

#[test]
fn comments_line_ends_indentation_and_modes_survive() {
    let lab = lab_with_settings();
    fs::set_permissions(lab.path(".mcp.json"), fs::Permissions::from_mode(0o640)).unwrap();
    init(&lab, &["--editor", EVERY_EDITOR]).ok();
    for (file, part) in [
        (".claude/settings.json", "\n        \"allow\": [\"mcp__hotcell\"]\n"),
        (".claude/settings.json", "\"deny\": [\"Bash\", \"PowerShell\", "),
        (".codex/config.toml", "# mine\r\nmodel = 'x'\r\n"),
        (".codex/config.toml", "shell_tool = false # why\r\n"),
        (".vscode/mcp.json", "\u{feff}// top\r\n{\r\n\t\"servers\": {\r\n\t\t\"b\": {}, // b\r\n"),
        (".vscode/mcp.json", "\r\n\t\t\t\"type\": \"stdio\"\r\n\t\t},\r\n\t},\r\n}"),
        (".gemini/settings.json", "{\n  \"z\": 1.50,\n  /* é */\n  \"a\": \"\\u00e9\",\n"),
        (".zed/settings.json", "// only a comment\n"),
        ("opencode.jsonc", "\"bash\": \"deny\""),
    ] {
        assert!(lab.read(file).contains(part), "{part:?} is not in {:?}", lab.read(file));
    }
    assert!(!lab.read(".codex/config.toml").replace("\r\n", "").contains('\n'));
    assert!(!lab.exists("opencode.json"));
    assert_eq!(lab.path(".mcp.json").metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(settings(&lab, ".mcp.json")["mcpServers"]["db"], json!({"command": "db"}));
}

#[test]
fn toml_tables_may_have_any_form() {
    for text in [
        "mcp_servers = { db = { command = 'db' } }\nfeatures = { a = true }\n",
        "mcp_servers.db.command = 'db'\nfeatures.a = true\n",
        "[mcp_servers]\ndb = { command = 'db' }\n# last\n",
        "[mcp_servers.hotcell]\ncommand = 'hotcell' # c\nargs = [\n  'mcp',\n]\n",
    ] {
        let lab = Lab::new();
        lab.write(".codex/config.toml", format!("model = 'x'\n{text}"));
        init(&lab, &["--editor", "codex"]).ok();
        assert!(init(&lab, &["--editor", "codex"]).ok().starts_with("Nothing to change."));
        replace(&lab, ".codex/config.toml", "'x'", "'y'");
        init(&lab, &["--remove"]).ok();
        let unspaced = |text: &str| text.replace(' ', "");
        let expected = format!("model = 'y'\n{text}");
        assert_eq!(unspaced(&lab.read(".codex/config.toml")), unspaced(&expected));
    }
}

#[test]
fn an_entry_keeps_the_options_that_it_had() {
    let lab = Lab::new();
    let entry = json!({"command": "hotcell", "args": ["mcp", "--policy", "readonly"]});
    let text = json!({"mcpServers": {"hotcell": entry}}).to_string();
    lab.write(".mcp.json", &text);
    init(&lab, &["--editor", "claude"]).says("--policy readonly").ok();
    let arguments = settings(&lab, ".mcp.json")["mcpServers"]["hotcell"]["args"].to_string();
    assert!(arguments.contains(r#""mcp","--policy","readonly","--project""#), "{arguments}");
    init(&lab, &["--remove"]).ok();
    assert_eq!(lab.read(".mcp.json"), text);
}

#[test]
fn one_rule_for_every_tool_becomes_a_table() {
    let lab = Lab::new();
    lab.write("opencode.json", r#"{"permission": "ask", "theme": "a"}"#);
    init(&lab, &["--editor", "opencode"]).ok();
    let rules = &settings(&lab, "opencode.json")["permission"];
    assert_eq!((&rules["*"], &rules["bash"]), (&json!("ask"), &json!("deny")));
    init(&lab, &["--editor", "opencode"]).ok();
    replace(&lab, "opencode.json", "\"a\"", "\"b\"");
    init(&lab, &["--remove"]).ok();
    assert_eq!(settings(&lab, "opencode.json"), json!({"permission": "ask", "theme": "b"}));
}

#[test]
fn keeping_the_builtins_also_gives_them_back() {
    let (kept, given_back) = (Lab::new(), Lab::new());
    init(&given_back, &["--editor", EVERY_EDITOR]).ok();
    for lab in [&kept, &given_back] {
        init(lab, &["--editor", EVERY_EDITOR, "--keep-builtins"]).ok();
        let claude = settings(lab, ".claude/settings.json");
        assert_eq!(claude["permissions"], json!({"allow": ["mcp__hotcell"]}));
        assert!(claude["hooks"]["WorktreeCreate"].is_null(), "{claude}");
        assert!(!lab.read(".codex/config.toml").contains("shell_tool"));
        assert!(!lab.exists(".cursor/hooks.json") && !lab.exists(".github"));
    }
}

#[test]
fn a_dry_run_shows_the_diff_and_writes_nothing() {
    let lab = lab_with_settings();
    lab.write(".zed/settings.json", "// \x1b[2J\n{}\n");
    let before = tree(&lab);
    let diff = init(&lab, &["--editor", EVERY_EDITOR, "--dry-run"]).ok();
    assert!(diff.contains("--- /dev/null\n+++ hotcell.toml\n"), "{diff}");
    assert!(diff.contains("-shell_tool = true # why\n+shell_tool = false # why\n"), "{diff}");
    assert!(diff.contains(r"// \u{1b}[2J"), "{diff}");
    assert_eq!(tree(&lab), before);
    assert!(!lab.exists("~/.local"));
}

#[test]
fn a_working_cell_takes_the_new_files_for_the_persons() {
    let lab = Lab::with_repository();
    let mut mcp = Mcp::start(&lab);
    mcp.background("sleep 600");
    init(&lab, &["--editor", EVERY_EDITOR]).ok();
    let files = "hotcell.toml .mcp.json .claude/settings.json .github/agents/hotcell.agent.md";
    let written = lab.host(&format!("cat {files}")).ok();
    assert_eq!(mcp.exec(&format!("cat {files}")).stdout(), written);
    lab.assert_waiting(&[]);
    mcp.exec(&format!("for f in {files}; do echo x >>$f; done")).notes("proposal");
    mcp.finish();
    assert_eq!((lab.host(&format!("cat {files}")).ok(), lab.proposals().len()), (written, 4));
    assert!(init(&lab, &["--editor", EVERY_EDITOR]).ok().starts_with("Nothing to change."));
}
