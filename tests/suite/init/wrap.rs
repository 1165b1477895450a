//! `init --wrap`, with a real server and a real client from the `mcp` package, and a mock API.

use std::process::Stdio;

use hotcell_tests::{HttpMock, Process, eventually, repository, test_virtualenv};

use super::clients::{Client, MODEL};
use super::*;

const KEY: &str = "k3y-7Qm2ZpX9vL4tRw";

/// A server that lies outside the workspace, with its interpreter.
struct Small {
    virtualenv: PathBuf,
    script: PathBuf,
}

impl Small {
    fn install(lab: &Lab) -> Option<Self> {
        let source = fs::read(repository().join("tests/python/small_server.py")).unwrap();
        Some(Self { virtualenv: test_virtualenv()?, script: lab.write("~/tools/small.py", source) })
    }

    fn entry(&self, env: Value) -> Value {
        json!({"command": self.virtualenv.join("bin/python"), "args": [self.script], "env": env})
    }

    fn wrap(&self, lab: &Lab, more: &[&str]) -> Outcome {
        let [virtualenv, script] = [&self.virtualenv, &self.script].map(|it| it.to_str().unwrap());
        init(lab, &[&["--wrap", "small", "--mount", virtualenv, "--mount", script], more].concat())
    }

    /// Starts the entry in `file` from `folder`, as a client does, and makes the calls.
    fn run(&self, lab: &Lab, file: &str, folder: &str, calls: Value) -> Outcome {
        let mut command = lab.command(self.virtualenv.join("bin/python"));
        command.arg(&self.script).arg(settings(lab, file)["mcpServers"]["small"].to_string());
        Outcome::of(command.arg(calls.to_string()).current_dir(lab.path(folder)))
    }
}

fn register(lab: &Lab, file: &str, entry: Value) {
    lab.write(file, json!({"mcpServers": {"small": entry}}).to_string());
}

fn shell(line: &str) -> Value {
    json!(["shell", {"line": line}])
}

fn texts(outcome: &Outcome) -> Vec<String> {
    serde_json::from_value(outcome.json()).unwrap()
}

fn policy_of_small(lab: &Lab) -> String {
    lab.host("find ~/.config/hotcell/servers -name small.toml").ok()
}

#[test]
fn a_wrapped_server_has_a_placeholder_and_only_its_host_gets_the_key() {
    let mut lab = Lab::with_repository();
    let Some(small) = Small::install(&lab) else { return };
    let (api, other) = (HttpMock::start("from the API"), HttpMock::start("from another"));
    // The agent's cell has secrets of its own, one of them under the same name.
    lab.set_env("AGENTS_OWN", "agents-own-value");
    lab.write("~/diary", "dear diary");
    lab.write(".env", "KEY=sesame\n");
    lab.write("hotcell.toml", "env.set.PYTHONPATH = 'planted'\nhooks.start = ['false']");
    lab.policy(&format!(
        "secrets.AGENTS = {{ from_env = 'AGENTS_OWN', expose = true }}\n\
         secrets.API_TOKEN = {{ from_env = 'AGENTS_OWN', hosts = ['localhost:{}'] }}",
        other.port
    ));
    register(&lab, ".mcp.json", small.entry(json!({"API_TOKEN": KEY, "MODE": "plain"})));
    let calls = json!([
        ["fetch", {"url": api.url("localhost")}],
        ["fetch", {"url": other.url("localhost")}],
        shell("echo $MODE $API_TOKEN/$AGENTS/$PYTHONPATH/"),
        shell("cat README ~/diary .env .mcp.json /proc/[0-9]*/environ; touch made ~/own"),
    ]);
    let outside = texts(&small.run(&lab, ".mcp.json", ".", calls.clone()));
    assert_has(&outside[3], &["dear diary", "sesame", KEY]);
    lab.host("rm made ~/own").ok();

    let key = format!("API_TOKEN=localhost:{}", api.port);
    small.wrap(&lab, &["--key", &key]).says("was in .mcp.json already").ok();
    let wrapped = small.run(&lab, ".mcp.json", ".", calls.clone());
    let inside = texts(&wrapped);
    assert_eq!(inside[0], "from the API");
    assert_eq!(api.requests()[1].header("authorization"), Some(&*format!("Bearer {KEY}")));
    assert!(inside[1].starts_with("failed") && other.requests().len() == 1, "{inside:?}");
    small
        .run(&lab, ".mcp.json", ".", json!([["fetch", {"url": "http://far.test"}]]))
        .says("far.test");
    assert!(
        inside[2].starts_with("plain hotcell-placeholder") && inside[2].ends_with("///"),
        "{inside:?}"
    );
    assert_has(&inside[3], &["read me", "withholds", "Read-only"]);
    for hidden in ["dear diary", "sesame", KEY] {
        assert!(!inside[3].contains(hidden), "{}", inside[3]);
    }
    assert_eq!(lab.holders("~/.config", KEY), [""; 0]);
    assert_eq!(lab.read(".mcp.json").matches(KEY).count(), 1);

    // A second run adds to the first, and the person lets it write.
    init(&lab, &["--wrap", "small", "--allow", &format!("localhost:{}", other.port)]).ok();
    replace(&lab, &policy_of_small(&lab), "mode = \"ro\"", "");
    let inside = texts(&small.run(&lab, ".mcp.json", ".", calls));
    assert_eq!(inside[..2], ["from the API", "from another"]);
    assert!(other.requests()[1].header("authorization").unwrap().contains("placeholder"));
    assert!(lab.exists("made") && !lab.exists("~/own"));
    lab.write("hotcell.toml", "");
    assert_eq!(lab.cell("ls ~/own || echo apart").ok(), "apart");

    init(&lab, &["--wrap", "small", "--remove"]).says("stays, because it was edited").ok();
    let restored = small.entry(json!({"API_TOKEN": KEY, "MODE": "plain"}));
    assert_eq!(settings(&lab, ".mcp.json")["mcpServers"]["small"], restored);
}

#[test]
fn a_server_of_the_users_works_in_any_folder_and_an_exposed_key_is_scrubbed() {
    let lab = Lab::new();
    let Some(small) = Small::install(&lab) else { return };
    register(&lab, "~/.claude.json", small.entry(json!({"DB_PASSWORD": KEY})));
    small.wrap(&lab, &["--expose", "DB_PASSWORD"]).refused("--yes").says("in every project");
    small.wrap(&lab, &["--expose", "DB_PASSWORD", "--yes"]).ok();
    lab.write("~/other/theirs", "");
    let calls = json!([shell("echo ${#DB_PASSWORD} $DB_PASSWORD; ls")]);
    let seen = |folder| texts(&small.run(&lab, "~/.claude.json", folder, calls.clone())).remove(0);
    let scrubbed = format!("{} {}", KEY.len(), "*".repeat(KEY.len()));
    assert_eq!(seen("~/other"), format!("{scrubbed}\ntheirs"));
    assert_eq!(seen("~/"), scrubbed);
}

#[test]
fn the_real_clients_start_a_wrapped_server() {
    let Some(claude) = claude::claude() else { return };
    let lab = &claude.lab;
    let Some(small) = Small::install(lab) else { return };
    let probe = json!({"line": "echo $API_TOKEN; cat .env"});
    let mut all = settings(lab, ".mcp.json");
    all["mcpServers"]["small"] = small.entry(json!({"API_TOKEN": "${ANTHROPIC_API_KEY}"}));
    lab.write(".mcp.json", all.to_string());
    small.wrap(lab, &["--key", "API_TOKEN=api.test"]).ok();
    let calls = json!([["mcp__small__shell", probe]]);
    let (.., results) = claude.run("sub", &["-p", "go", "--allowedTools", "mcp__small"], calls);
    assert_has(&results[0], &["hotcell-placeholder"]);

    let Some(mut codex) = Client::new("codex_cli_bin/bin/codex") else { return };
    codex.lab.set_env("API_TOKEN", KEY);
    codex.lab.set_env("XDG_CONFIG_HOME", codex.lab.path("~/elsewhere"));
    let (lab, Some(small)) = (&codex.lab, Small::install(&codex.lab)) else { return };
    let config = format!(
        "model_provider = 'local'\n[model_providers.local]\nname = 'local'\nbase_url = '{MODEL}/v1'\n\
         [mcp_servers.small]\ncommand = {:?}\nargs = [{:?}]\nenv_vars = ['API_TOKEN']\n\
         default_tools_approval_mode = 'approve'\nrequired = true\nstartup_timeout_sec = 60\n",
        small.virtualenv.join("bin/python"),
        small.script
    );
    lab.write("~/.codex/config.toml", config);
    small.wrap(lab, &["--key", "API_TOKEN=api.test", "--yes"]).ok();
    let call = json!([["functions.exec", format!("text(await tools.mcp__small__shell({probe}))")]]);
    let (.., results) = codex.run(".", &["exec", "--strict-config", "go"], call);
    assert_has(&results[0], &["hotcell-placeholder", "withholds"]);
}

/// Runs the entry of `small` in `.mcp.json` to its end.
fn start_small(lab: &Lab) -> Outcome {
    let words = settings(lab, ".mcp.json")["mcpServers"]["small"]["args"].take();
    let words: Vec<String> = serde_json::from_value(words).unwrap();
    Outcome::of(lab.command("/bin/sh").args(words).stdin(Stdio::null()))
}

#[test]
fn a_mounted_virtualenvs_script_gets_its_python() {
    let lab = Lab::new();
    let python = lab.write("~/pythons/3/bin/other", "").with_file_name("python3");
    fs::copy("/bin/sh", &python).unwrap();
    lab.write("~/venv/pyvenv.cfg", "");
    let link = lab.path("~/venv/bin/python");
    lab.write_program("~/venv/bin/small", format!("#!{}\necho served", link.display()));
    std::os::unix::fs::symlink(python, link).unwrap();
    register(&lab, ".mcp.json", json!({"command": "../venv/bin/small"}));
    let advice = format!("add --mount {}\n", lab.path("~/venv").display());
    init(&lab, &["--wrap", "small"]).refused(&advice);
    init(&lab, &["--wrap", "small", "--mount", "../venv"]).ok();
    assert_eq!(start_small(&lab).ok(), "served");
}

#[test]
fn a_key_keeps_the_source_that_the_person_gave_it() {
    let lab = Lab::new();
    register(&lab, ".mcp.json", json!({"command": "printenv", "args": ["API_TOKEN"]}));
    init(&lab, &["--wrap", "small", "--key", "API_TOKEN=a.test"]).ok();
    let source = format!("from_command = ['echo', '{KEY}']");
    replace(&lab, &policy_of_small(&lab), "from_env = \"API_TOKEN\"", &source);
    init(&lab, &["--wrap", "small", "--key", "API_TOKEN=b.test"]).ok();
    assert_has(&start_small(&lab).ok(), &["hotcell-placeholder"]);
}

#[test]
fn a_namesake_with_a_url_does_not_keep_a_command_from_its_cell() {
    let lab = Lab::new();
    register(&lab, ".mcp.json", json!({"command": "echo", "args": ["served"]}));
    register(&lab, ".cursor/mcp.json", json!({"url": "https://x.test"}));
    init(&lab, &["--wrap", "small"]).says("of .cursor/mcp.json is no command").ok();
    assert_eq!(start_small(&lab).ok(), "served");
}

/// One server in the forms of several clients, as people keep them.
const FORMS: [(&str, &str); 6] = [
    (".mcp.json", "{\"mcpServers\":{\"db\":{\"command\":\"cat\"},\"web\":{\"url\":\"http://x\"}}}"),
    (
        ".codex/config.toml",
        "[mcp_servers.db] # db\r\ncommand = 'cat'\r\nargs = [\r\n  '-u', # why\r\n]\r\n",
    ),
    (
        ".vscode/mcp.json",
        "\u{feff}{\r\n\t\"servers\": {\r\n\t\t\"db\": { \"command\": \"cat\", \"args\": [ /* c */ \"--\", ] },\r\n\t},\r\n}",
    ),
    (
        ".gemini/settings.json",
        "{\n  \"mcpServers\": {\n    \"db\": {\n      \"command\": \"cat\",\n      \"args\": []\n    }\n  }\n}\n",
    ),
    (
        "opencode.jsonc",
        "{\"mcp\": {\"db\": {\"type\": \"local\", \"command\": [\"cat\", \"-u\"]}}}",
    ),
    ("~/.cursor/mcp.json", "{\"mcpServers\": {\"db\": {\"command\": \"cat\", \"args\": [\"-\"]}}}"),
];

#[test]
fn doctor_offers_the_wrapping_and_removal_gives_the_old_bytes_back() {
    let lab = Lab::new();
    FORMS.iter().for_each(|(file, text)| drop(lab.write(file, text)));
    lab.write("~/.config/other", "");
    let before = tree(&lab);
    init(&lab, &["--editor", "claude,codex,cursor,vscode,gemini,opencode"]).ok();
    let report = lab.hotcell(&["doctor"]).stdout;
    assert_has(&report, &["bypass the cell: db, web\n", "hotcell init --wrap db\n"]);
    assert!(!report.contains("--wrap web"), "{report}");

    assert_has(&init(&lab, &["--wrap", "db", "--dry-run"]).ok(), &["+backend = \"native\""]);
    init(&lab, &["--wrap", "db", "--yes"]).ok();
    for (file, _) in FORMS {
        assert!(lab.read(file).contains("\"wrapped\""), "{file}");
    }
    assert!(init(&lab, &["--wrap", "db"]).ok().contains("Nothing to change"));
    let found = findings(&lab);
    assert!(found.contains("bypass the cell: web\n") && !found.contains(": db"), "{found}");

    init(&lab, &["--remove"]).says("full rights again").ok();
    let mut after = tree(&lab);
    after.retain(|path, text| text.is_some() || !path.starts_with(lab.path("~/.config/hotcell")));
    assert_eq!(after, before);
}

#[test]
fn an_entry_that_came_with_a_clone_has_no_cell_until_a_person_says_so() {
    let (theirs, lab) = (Lab::new(), Lab::new());
    theirs.write(".mcp.json", FORMS[0].1);
    init(&theirs, &["--wrap", "db"]).ok();
    lab.write(".mcp.json", theirs.read(".mcp.json"));
    init(&lab, &["--editor", "claude"]).ok();
    assert_has(&findings(&lab), &["bypass the cell: db, web\n"]);
    let start = || {
        let words: Vec<String> =
            serde_json::from_value(settings(&lab, ".mcp.json")["mcpServers"]["db"]["args"].take())
                .unwrap();
        let mut command = lab.command("/bin/sh");
        Process::spawn(
            command.args(words).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()),
        )
    };
    start().finish().refused("Run `hotcell init --wrap db`");

    // It cannot claim the terms of a server of the user's either.
    replace(&lab, ".mcp.json", "\"--\"", "\"--user\", \"--\"");
    init(&lab, &["--wrap", "db"]).ok();
    assert!(!lab.read(".mcp.json").contains("--user"));
    let server = start();
    eventually("the cell is listed", || lab.hotcell(&["ls"]).ok().contains("mcp-db  wrapped"));
    lab.hotcell(&["exec", "--", "true"]).refused("has no cell");
    assert_eq!(server.finish().ok(), "");

    init(&lab, &["--wrap", "db", "--remove"]).ok();
    let entry = settings(&lab, ".mcp.json")["mcpServers"]["db"].take();
    assert_eq!(entry, json!({"command": "cat", "args": []}));
}

#[test]
fn what_cannot_be_wrapped_is_refused_and_changes_nothing() {
    let lab = Lab::new();
    let notes = lab.write("~/notes/a", "").with_file_name("");
    lab.write("~/server/package.json", "{}");
    let script = lab.write("~/server/build/index.js", "");
    let package = format!("--mount {}\n", lab.path("~/server").display());
    let with = |key: &str, value: Value| json!({"command": "cat", key: value});
    let token = with("env", json!({"API_TOKEN": "${API_TOKEN}"}));
    let cases: [(Value, &[&str], &str); 20] = [
        (json!({"type": "http", "url": "https://x.test"}), &[], "Only a stdio server"),
        (with("args", json!([1])), &[], "Only a stdio server"),
        (json!({"command": "docker", "args": ["run"]}), &[], "reaches no engine"),
        (json!({"command": "npx -y x"}), &[], "Move the arguments"),
        (token.clone(), &[], "--key API_TOKEN=api.example.com"),
        (
            with("env", json!({"DB": format!("postgres://me:{KEY}@db")})),
            &[],
            "where they may go: DB",
        ),
        (token.clone(), &["--key", "API_TOKEN"], "--key takes NAME=HOST"),
        (token.clone(), &["--key", &format!("API_TOKEN={KEY}")], "names no host"),
        (token.clone(), &["--key", "API_TOKEN=https://x.test/v1"], "--key API_TOKEN: "),
        (token.clone(), &["--key", "API_TOKEN=x.test", "--expose", "API_TOKEN"], "Choose one"),
        (with("env", json!({"LD_PRELOAD": "./a.so"})), &[], "could widen the cell: LD_PRELOAD"),
        (with("env", json!({"HOME": "."})), &[], "could widen the cell: HOME"),
        (with("env", json!({"*": "x"})), &[], "no variable's name"),
        (with("cwd", json!("/srv")), &[], "could widen the cell: cwd"),
        (with("args", json!(["--api-key", KEY])), &[], "argument 2 seems to hold a key"),
        (with("args", json!([notes])), &[], "add --mount"),
        (with("env", json!({"NOTES": notes})), &[], "add --mount"),
        (with("args", json!([script])), &[], &package),
        (with("cwd", json!(notes)), &["--keep-options"], "`cwd` lies outside the project"),
        (with("args", json!([])), &["--mount", "missing"], "cannot mount missing"),
    ];
    for (entry, more, words) in cases {
        register(&lab, ".mcp.json", entry);
        let before = tree(&lab);
        let refusal = init(&lab, &[&["--wrap", "small"], more].concat());
        assert!(!refusal.refused(words).stderr.contains(KEY), "{refusal:?}");
        assert_eq!(tree(&lab), before);
    }
    init(&lab, &["--wrap", "smal"]).refused("The servers are: small.");
    init(&lab, &["--wrap", "hotcell"]).refused("works in a cell already");
    lab.write(".cursor/mcp.json", "{\"small\"");
    init(&lab, &["--wrap", "small"]).refused("cannot parse .cursor/mcp.json");
    lab.write(".cursor/mcp.json", "{\"another\"");
    register(&lab, ".mcp.json", with("env", json!({"PATH": "/usr/bin", "MAX_TOKENS": "100"})));
    let misspelt = ["--wrap", "small", "--keep-options", "--key", "TOKN=x.test"];
    init(&lab, &misspelt).says("does not have TOKN").ok();
    assert_has(&lab.read(policy_of_small(&lab)), &["pass = [\"MAX_TOKENS\"]"]);
}
