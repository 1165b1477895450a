//! What an agent's table gives its cell, with a shell for the agent.

use hotcell_tests::{HttpMock, Lab, Screen};
use serde_json::json;

const SHELL: &str = "[agents.bot]\ncommand = ['bash', '-c']\n";

#[test]
fn the_list_says_what_is_installed_and_how_to_get_the_rest() {
    let mut lab = Lab::new();
    lab.set_env("PATH", lab.path("~/bin"));
    lab.set_env("OPENAI_API_KEY", "sesame-0123456789");
    let codex = lab.write_program("~/bin/codex", "");
    lab.write_program("~/bin/gemini", "");
    lab.write("~/bin/claude", "not executable");
    lab.policy(SHELL);

    let listed = lab.hotcell(&["agent", "--list"]).ok();
    let states: Vec<Vec<_>> =
        listed.lines().map(|line| line.split_whitespace().take(2).collect()).collect();
    let expected = "bot missing,claude missing,codex ready,gemini no,opencode missing";
    assert_eq!(states.iter().map(|row| row.join(" ")).collect::<Vec<_>>().join(","), expected);
    assert!(listed.contains("agent opencode --install") && listed.contains("set GEMINI_API_KEY"));

    let all = lab.hotcell(&["agent", "--list", "--json"]).json();
    let row = &all["agents"][2];
    assert_eq!((&row["program"], &row["keys"]), (&json!(codex), &json!(["OPENAI_API_KEY"])));
    assert!(!all.to_string().contains("sesame"));

    let missing = lab.hotcell(&["agent", "claude"]);
    missing.refused("npm install -g @anthropic-ai/claude-code").says("agent claude --install");
    lab.hotcell(&["agent", "gemini"]).refused("has no key").says("Set GEMINI_API_KEY");
    lab.hotcell(&["agent", "cluade"]).refused("The agents are bot, claude, codex, gemini");
    lab.hotcell(&["agent"]).refused("NAME");
}

#[test]
fn an_agent_gets_its_arguments_and_state_and_gives_its_status() {
    let lab = Lab::new();
    lab.policy(&format!("{SHELL}env.MOOD = 'calm'\nprepare = 'echo once >>~/starts'"));
    let line = "echo $MOOD $1 $(cat ~/starts); exit 3";
    let run = || lab.hotcell(&["agent", "bot", "--", line, "bot", "--list"]);
    let first = run();
    assert_eq!((first.status, &*first.stdout), (3, "calm --list once\n"));
    assert_eq!(run().stdout, "calm --list once once\n");
    assert_eq!(lab.cell("echo ${MOOD-none}").ok(), "none");
    assert_eq!(lab.hotcell(&["agent", "bot", "--timeout", "1", "--", "sleep 90"]).status, 124);
}

#[test]
fn a_prompt_stays_one_argument() {
    let lab = Lab::new();
    let printer = "[agents.bot]\ncommand = ['printf', '<%s>']\n";
    lab.policy(printer);
    lab.hotcell(&["agent", "bot", "--prompt", "go"]).refused("agents.bot.headless");
    lab.policy(&format!("{printer}headless = ['run', '--task={{prompt}}']"));
    let prompt = "-x 'a' $(b)\n{prompt} {base_url}";
    let printed = lab.hotcell(&["agent", "bot", "--prompt", prompt, "--", "-m"]).ok();
    assert_eq!(printed, format!("<-m><run><--task={prompt}>"));
}

#[test]
fn an_agents_session_can_be_undone() {
    let lab = Lab::with_repository();
    lab.policy(SHELL);
    lab.hotcell(&["agent", "bot", "--", "rm README"]).ok();
    assert!(!lab.exists("README"));
    lab.hotcell(&["undo", "--yes"]).ok();
    assert_eq!(lab.read("README"), "read me\n");
}

#[test]
fn an_agent_has_the_terminal() {
    let lab = Lab::new();
    lab.policy(SHELL);
    let mut screen =
        Screen::open(&lab, "$HOTCELL agent bot -- 'stty size; read -n 1 key; echo got-$key'");
    screen.await_text("24 80");
    screen.press("k");
    screen.await_text("got-k");
}

#[test]
fn a_key_follows_the_base_url_and_other_cells_get_neither() {
    let (model, gateway, extra) =
        (HttpMock::start("a"), HttpMock::start("b"), HttpMock::start("c"));
    let mut lab = Lab::new();
    lab.set_env("BOT_KEY", "sesame-0123456789");
    let url = |mock: &HttpMock| mock.url("localhost");
    let host = url(&extra).replace("http://", "").replace('/', "");
    lab.policy(&format!(
        "{SHELL}base_url = '{}'\nbase_url_env = 'BOT_URL'\nhosts = ['{host}']\n\
         secrets.BOT_KEY.from_env = 'BOT_KEY'",
        url(&model)
    ));
    let ask = |url: &str| format!("curl -fsS -H \"X-Key: $BOT_KEY\" {url}");
    let key = |mock: &HttpMock| mock.requests().pop().unwrap().header("x-key").map(str::to_owned);

    let line = format!("{}; {}; echo $BOT_KEY", ask("$BOT_URL"), ask(&url(&extra)));
    assert!(lab.hotcell(&["agent", "bot", "--", &line]).ok().starts_with("achotcell-placeholder"));
    assert_eq!(key(&model).unwrap(), "sesame-0123456789");
    assert!(key(&extra).unwrap().starts_with("hotcell-placeholder"));
    lab.cell(&ask(&url(&model))).denied("curl");

    lab.set_env("BOT_URL", url(&gateway));
    let line = format!("{} && {}", ask("$BOT_URL"), ask(&url(&model)));
    assert_eq!(lab.hotcell(&["agent", "bot", "--", &line]).denied("curl").stdout, "b");
    assert_eq!(key(&gateway).unwrap(), "sesame-0123456789");
    assert_eq!(model.requests().len(), 1);
}

#[test]
fn a_workspaces_agent_needs_trust() {
    let lab = Lab::new();
    lab.write("hotcell.toml", SHELL);
    lab.hotcell(&["agent", "bot", "--", "touch ran"]).refused("agents = { bot = { command = ");
    assert!(!lab.exists("ran"));
    lab.hotcell(&["trust", "--yes"]).ok();
    lab.hotcell(&["agent", "bot", "--", "touch ran"]).ok();
    assert!(lab.exists("ran"));
}
