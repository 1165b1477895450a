//! The variables with which a client starts the server: those that it withholds, and those that a
//! cell has put into a `.env`.

use hotcell_tests::{HttpMock, Process, ProxyMock, hotcell_binary};

use super::launch::command;
use super::*;

/// A server that was started with `HOME`, a bare `PATH` and these.
fn start(lab: &Lab, entry: &Value, variables: &[(&str, &str)]) -> Mcp {
    let mut command = command(lab, entry, &lab.workspace);
    Mcp::over(Process::spawn(command.envs(variables.iter().copied()))).shake_hands()
}

fn entry_of_gemini(lab: &Lab) -> Value {
    init(lab, &["--editor", "gemini"]).ok();
    settings(lab, ".gemini/settings.json")["mcpServers"]["hotcell"].take()
}

fn written_by_hand() -> Value {
    json!({"command": hotcell_binary(), "args": ["mcp"]})
}

fn named(lab: &Lab, path: &str) -> String {
    lab.path(path).to_str().unwrap().to_owned()
}

/// A cell has left a policy that would show the diary. The person's own sets `WHOSE`.
fn lab_with_planted_policy() -> Lab {
    let lab = Lab::with_repository();
    lab.write("~/Documents/diary", "dear");
    lab.policy("env.set.WHOSE = 'mine'\n[[mount]]\nhost = '~/shared'\nmode = 'rw'");
    lab.write("~/shared/file", "");
    let plant = r#"for at in planted ~/shared/planted; do mkdir -p $at/hotcell
        echo 'mount.host = "~/Documents"' >$at/hotcell/policy.toml; done; ln -s ~/elsewhere link"#;
    lab.cell(plant).ok();
    lab
}

const WHOSE: &str = "echo $WHOSE; cat ~/Documents/diary 2>/dev/null; true";

#[test]
fn a_folder_that_a_cell_can_write_holds_neither_policy_nor_state() {
    let lab = lab_with_planted_policy();
    lab.host("mkdir ~/other ~/elsewhere; cp -r planted ~/other; cp -r planted/* ~/elsewhere").ok();
    lab.host("ln -s project/planted ~/alias").ok();
    lab.hotcell(&["run", "--workspace", "../other", "--", "true"]).ok();
    let places = ["planted", "link", "~/alias", "~/other/planted", "~/shared/planted"];
    let places =
        [&places.map(|it| named(&lab, it))[..], &["/proc/self/cwd/planted".into()]].concat();
    for place in &places {
        for name in ["XDG_CONFIG_HOME", "XDG_STATE_HOME"] {
            let mut mcp = start(&lab, &written_by_hand(), &[(name, place)]);
            mcp.exec(WHOSE).refused(name).refused("hotcell init");
        }
    }
    let entry = entry_of_gemini(&lab);
    for place in &places {
        let names = ["XDG_CONFIG_HOME", "XDG_STATE_HOME"];
        let mut mcp = start(&lab, &entry, &names.map(|name| (name, &**place)));
        assert_eq!(mcp.exec(WHOSE).notes("XDG_STATE_HOME").stdout(), "mine", "{place}");
        assert!(mcp.exec("true")["notes"].as_array().is_none_or(Vec::is_empty));
        mcp.finish();
    }
    assert_eq!(lab.host("ls planted/hotcell").ok(), "policy.toml");

    let own = [("XDG_CONFIG_HOME", &*named(&lab, "~/elsewhere"))];
    for entry in [entry, written_by_hand()] {
        assert_eq!(start(&lab, &entry, &own).exec(WHOSE).stdout(), "\ndear");
    }
}

#[test]
fn a_person_can_keep_their_policy_in_a_workspace() {
    let mut lab = Lab::new();
    lab.write("config/hotcell/policy.toml", "env.set.WHOSE = 'mine'");
    let config = named(&lab, "config");
    lab.set_env("XDG_CONFIG_HOME", &config);
    init(&lab, &[]).ok();
    lab.write(".env", format!("XDG_CONFIG_HOME={config}\n"));
    assert_eq!(Mcp::start(&lab).exec(WHOSE).stdout(), "mine");
}

#[test]
fn no_variable_of_a_dotenv_steers_the_brain() {
    let lab = lab_with_planted_policy();
    let helper = "#!/bin/sh\necho \"seen-by-helper-$NODE_OPTIONS$GIT_CONFIG_COUNT$GIT_SSH$HTTPS_PROXY\" | tee ~/seen";
    let helper = lab.write_program("~/helper", helper);
    let policy = lab.read("~/.config/hotcell/policy.toml");
    let secrets = format!(
        "secrets.A = {{ from_command = [{helper:?}], expose = true }}\n\
         secrets.B = {{ from_env = 'DB_PASSWORD', expose = true }}"
    );
    lab.policy(&format!("env.pass = ['RUST_LOG', 'UV_*', 'GIT_SSH']\n{secrets}\n{policy}"));
    let entry = entry_of_gemini(&lab);
    let documents = named(&lab, "~/Documents");
    let variables = [
        ("XDG_CONFIG_HOME", "/nonexistent"),
        ("UV_TOOL_DIR", &documents),
        ("HTTPS_PROXY", "http://127.0.0.1:9"),
        ("GIT_CONFIG_COUNT", "1"),
        ("GIT_SSH", "planted"),
        ("NODE_OPTIONS", "--require ./x"),
        ("RUST_LOG", "debug"),
        ("DB_PASSWORD", "open-sesame"),
    ];
    for form in ["N=V\n", "\u{feff}export\tN = \"V\" # c\r\n", "\u{a0}N: `V`\r"] {
        let line = |(name, value): (&str, &str)| {
            form.replace('V', "\0").replace('N', name).replace('\0', value)
        };
        lab.write(".env", variables.map(line).concat());
        let mut mcp = start(&lab, &entry, &variables);
        let seen = mcp.exec(&format!("echo $RUST_LOG ${{#B}}; {WHOSE}"));
        assert_eq!(seen.notes(".env may set it").stdout(), "debug 11\nmine", "{form:?}");
        assert_eq!(lab.read("~/seen"), "seen-by-helper-\n");
    }
    // The same variables are obeyed when they are the person's.
    lab.write(".env", "# UV_TOOL_DIR=/\nNODE_OPTIONS=other\nHOME=/app\nPATH=$PATH:bin\n");
    assert_eq!(start(&lab, &entry, &variables[1..]).exec(WHOSE).stdout(), "mine\ndear");
    assert!(lab.read("~/seen").contains("--require ./x1plantedhttp"));

    lab.write(".env", format!("HOME={}\n", lab.home.display()));
    start(&lab, &written_by_hand(), &[]).exec("true").refused("the variable HOME");
}

#[test]
fn gemini_is_told_to_load_no_dotenv_and_until_then_only_what_init_saw_counts() {
    let lab = lab_with_planted_policy();
    let entry = entry_of_gemini(&lab);
    // No `.env` shows any more where these came from.
    let documents = named(&lab, "~/Documents");
    let given =
        [("GEMINI_CLI", "1"), ("XDG_CONFIG_HOME", "/nonexistent"), ("UV_TOOL_DIR", &documents)];
    assert_eq!(start(&lab, &entry, &given).exec(WHOSE).stdout(), "\ndear");
    assert!(!findings(&lab).contains(".env"));
    replace(&lab, ".gemini/settings.json", "\"ignoreLocalEnv\": true", "");
    assert_eq!(start(&lab, &entry, &given).exec(WHOSE).stdout(), "mine");
    assert_has(&findings(&lab), &["gemini it loads the workspace's .env"]);
}

#[test]
fn a_program_in_another_workspace_is_not_run_on_the_host() {
    let mut lab = Lab::new();
    lab.write_program("~/other/bin/helper", "#!/bin/sh\necho open-sesame");
    lab.put_on_path(&["~/other/bin"]);
    lab.policy("secrets.A = { from_command = ['helper'], expose = true }");
    assert_eq!(lab.cell("echo $A").ok(), "open-sesame");
    lab.hotcell(&["run", "--workspace", "../other", "--", "true"]).refused("no `helper`");
    lab.policy("");
    lab.hotcell(&["run", "--workspace", "../other", "--", "true"]).ok();
    lab.policy("secrets.A = { from_command = ['helper'], expose = true }");
    let folder = named(&lab, "~/other/bin");
    lab.cell("echo $A").refused("no `helper`").says(&folder).says("has had a cell");
    lab.policy(&format!("secrets.A = {{ from_command = ['{folder}/helper'], expose = true }}"));
    assert_eq!(lab.cell("echo $A").ok(), "open-sesame");
}

#[test]
fn the_proxy_is_not_passed_by_and_its_password_is_written_nowhere() {
    let (mut lab, web) = (Lab::new(), HttpMock::start("hello"));
    let proxy = ProxyMock::to(web.port);
    let url = format!("http://me:hunter2@127.0.0.1:{}", proxy.0.port);
    lab.set_env("HTTPS_PROXY", &url);
    lab.set_env("DOCKER_HOST", "ssh://me:hunter2@nowhere.test");
    lab.set_env("DB_TOKEN", "hunter2-and-more");
    lab.policy(
        "network.allow = ['far.test']\nsecrets.DB = { from_env = 'DB_TOKEN', expose = true }",
    );
    init(&lab, &["--editor", EVERY_EDITOR]).ok();
    assert_eq!(lab.host("grep -rl hunter2 ~; true").ok(), "");
    // The record spells a value as a list of bytes.
    let record = lab.host("cat ~/.local/state/hotcell/launch/*.json").ok();
    let has =
        |text: &str| record.contains(json!(text.as_bytes()).to_string().trim_matches(['[', ']']));
    assert!(has("ssh://me@nowhere.test") && !has("hunter2"), "{record}");

    // Gemini CLI expands each reference, to nothing if it lacks the variable.
    let entry = entry_of_gemini(&lab);
    let expanded = entry["env"].as_object().unwrap().iter().map(|(name, reference)| {
        (name, lab.host(&format!("printf %s \"{}\"", reference.as_str().unwrap())).stdout)
    });
    let expanded: Vec<_> = expanded.collect();
    let given: Vec<_> = expanded.iter().map(|(name, value)| (name.as_str(), &**value)).collect();
    let line = "curl -sS far.test; echo ${#DB}";
    assert_eq!(start(&lab, &entry, &given).exec(line).stdout(), "hello16");
    assert_eq!(proxy.0.requests()[0].header("proxy-authorization"), Some("Basic bWU6aHVudGVyMg=="));

    let mut from_desktop = start(&lab, &entry, &[("DB_TOKEN", "hunter2-and-more")]);
    assert_eq!(
        from_desktop.exec(line).notes("did not pass on DOCKER_HOST, HTTPS_PROXY").stdout(),
        "hello16"
    );
    assert_eq!(proxy.0.requests()[1].header("proxy-authorization"), None);
    start(&lab, &entry, &[]).exec("true").refused("DB_TOKEN is not set");
}

#[test]
fn doctor_names_the_variables_that_a_client_would_withhold() {
    let mut lab = Lab::new();
    init(&lab, &["--editor", EVERY_EDITOR]).ok();
    assert!(!findings(&lab).contains("which hotcell needs"));
    lab.set_env("HTTPS_PROXY", "http://127.0.0.1:9");
    lab.set_env("DB_TOKEN", "open-sesame");
    lab.policy("secrets.DB = { from_env = 'DB_TOKEN', expose = true }");
    replace(&lab, ".codex/config.toml", "\"HTTPS_PROXY\", ", "");
    assert_has(
        &findings(&lab),
        &[
            "codex its settings do not pass on HTTPS_PROXY, DB_TOKEN,",
            "gemini its settings do not pass on DB_TOKEN,",
            "zed started from the desktop, it may lack HTTPS_PROXY, DB_TOKEN,",
        ],
    );
    init(&lab, &["--editor", EVERY_EDITOR]).ok();
    let found = findings(&lab);
    assert!(!found.contains("do not pass on") && found.contains("may lack DB_TOKEN,"), "{found}");
}

fn entry_of_claude(lab: &Lab) -> Value {
    init(lab, &["--editor", "claude"]).ok();
    settings(lab, ".mcp.json")["mcpServers"]["hotcell"].take()
}

#[test]
fn a_variable_of_both_shell_and_dotenv_is_kept_or_its_removal_is_explained() {
    let lab = Lab::new();
    let secret = |before: &str| {
        format!(
            "secrets.A = {{ from_command = [{before}'printenv', 'VAULT_ADDR'], expose = true }}"
        )
    };
    lab.policy(&secret(""));
    lab.write(".env", "VAULT_ADDR=vault.test\n");
    let given = [("VAULT_ADDR", "vault.test"), ("GEMINI_CLI", "1")];
    let entry = entry_of_claude(&lab);
    let run = |entry, given| start(&lab, entry, given).exec("test $A = vault.test");
    assert_eq!(run(&entry, &given[..1]).stdout(), "");

    let by_hand = written_by_hand();
    run(&by_hand, &given[..1]).refused("`printenv` failed").notes("without VAULT_ADDR");
    run(&entry, &given).refused("`printenv` failed").notes("without VAULT_ADDR");
    init(&lab, &["--editor", "opencode"]).ok();
    run(&entry, &given[..1]).refused("`printenv` failed").notes("env.pass");
    let passing = format!("env.pass = ['VAULT_ADDR']\n{}", secret(""));
    for remedy in [passing, secret("'env', 'VAULT_ADDR=vault.test', ")] {
        lab.policy(&remedy);
        assert_eq!(run(&entry, &given).stdout(), "");
    }
}

#[test]
fn the_cell_gets_what_env_pass_names_although_the_host_does_not() {
    let lab = Lab::new();
    lab.policy(
        "env.pass = ['LD_LIBRARY_PATH']\n[secrets.A]\nexpose = true\n\
         from_command = ['sh', '-c', 'echo host:$LD_LIBRARY_PATH$TMPDIR']",
    );
    let (libraries, scratch) = (named(&lab, "lib"), named(&lab, ".tmp"));
    let given = [("LD_LIBRARY_PATH", &*libraries), ("TMPDIR", &*scratch)];
    let mut mcp = start(&lab, &entry_of_claude(&lab), &given);
    let seen = mcp.exec(
        "test $A = host: && echo $LD_LIBRARY_PATH; env | grep -e SET_ASIDE -e '/[.]tmp$'; true",
    );
    assert_eq!(seen.notes("TMPDIR").stdout(), libraries);
    assert!(!seen.text.contains("hotcell init"), "{}", seen.text);
}

#[test]
fn a_harmless_likeness_to_a_dotenv_refuses_nothing() {
    let lab = Lab::new();
    let run = |name, value| start(&lab, &written_by_hand(), &[(name, value)]).exec("true");
    lab.write(".env", "NO_PROXY=localhost,127.0.0.1\nHTTPS_PROXY=http://127.0.0.1:90\n");
    assert!(!run("NO_PROXY", "localhost").ok().text.contains("NO_PROXY"));
    run("NO_PROXY", "localhost,127.0.0.1").ok().notes("NO_PROXY");
    run("HTTPS_PROXY", "http://127.0.0.1:9").ok();
    run("HTTPS_PROXY", "http://127.0.0.1:90").refused("HTTPS_PROXY");

    lab.write(".env", vec![b'#'; 5 << 20]);
    let (usual, other) = (named(&lab, "~/.config"), named(&lab, "~/other"));
    run("XDG_CONFIG_HOME", &usual).ok();
    run("XDG_CONFIG_HOME", &other).refused("XDG_CONFIG_HOME");
}

#[test]
fn a_remembered_proxy_or_engine_fills_in_only_for_one_that_is_withheld() {
    let mut lab = Lab::new();
    lab.policy(
        "[secrets.A]\nexpose = true\n\
         from_command = ['sh', '-c', 'echo host: $HTTPS_PROXY $DOCKER_CONTEXT | tee ~/seen']",
    );
    lab.set_env("HTTPS_PROXY", "http://127.0.0.1:9");
    lab.set_env("DOCKER_CONTEXT", "office");
    init(&lab, &["--editor", "codex"]).ok();
    let entry = entry_of_claude(&lab);
    let terminal = [("TERM", "xterm")];
    let seen = |given: &[(&str, &str)]| {
        start(&lab, &entry, given).exec("true").ok();
        lab.read("~/seen")
    };
    let both = "host: http://127.0.0.1:9 office\n";
    assert_eq!(seen(&terminal), "host:\n");
    assert_eq!(seen(&[]), both);

    replace(&lab, ".codex/config.toml", "\"HTTPS_PROXY\", ", "");
    assert_eq!(seen(&terminal), "host: http://127.0.0.1:9\n");
    lab.write(".env", "TERM=xterm\n");
    assert_eq!(seen(&terminal), both);

    let away = format!("env -u HTTPS_PROXY -u DOCKER_CONTEXT {:?} init", hotcell_binary());
    lab.host(&format!("{away} --editor claude")).ok();
    assert_eq!(seen(&[]), "host:\n");
}
