//! Agents' tables, and the policy of an agent's cell.

use super::*;
use crate::SecretSource;

const KEY: (&str, &str) = ("ANTHROPIC_API_KEY", "sesame");

impl Machine {
    fn for_agent(&self, name: &str, variables: &[(&str, &str)]) -> Result<Policy, String> {
        let policy = self.load();
        let host = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.into());
        let cell = policy.agent(&self.places, name);
        let cell = cell.and_then(|agent| policy.with_agent(&self.places, &agent, &host));
        cell.map_err(|error| format!("{error:#}"))
    }
}

fn keys(policy: &Policy) -> Vec<String> {
    policy.secrets.iter().map(|key| format!("{} {}", key.name, key.hosts()[0])).collect()
}

#[test]
fn each_shipped_agent_is_whole_and_gets_only_the_keys_at_hand() {
    let machine = Machine::new();
    let variables =
        [KEY, ("OPENAI_API_KEY", "a"), ("GEMINI_API_KEY", "b"), ("OPENCODE_API_KEY", "")];
    let mut counts = Vec::new();
    for agent in machine.load().agents(&machine.places).unwrap() {
        let policy = machine.for_agent(&agent.name, &variables).unwrap();
        assert!(agent.acp.is_some());
        assert!(agent.headless.is_some() && agent.install.is_some() && !policy.persist.is_empty());
        assert!(keys(&policy).iter().all(|key| key.ends_with(":443")));
        assert!(machine.for_agent(&agent.name, &[]).unwrap_err().contains("has no key"));
        counts.push(policy.secrets.len());
    }
    assert_eq!(counts, [1, 1, 1, 3]);
    machine.write(USER, "container = { agents = ['gemini', 'codex'], setup = ['RUN first'] }");
    let setup = machine.load().container.setup;
    assert!(
        setup.len() == 3 && setup[0] == "RUN first" && setup[2].ends_with("codex"),
        "{setup:?}"
    );
}

#[test]
fn a_key_may_come_from_the_policy_or_be_done_without() {
    let machine = Machine::new();
    machine.write(USER, "agents.claude.secrets.ANTHROPIC_API_KEY.from_file = '~/project/key'");
    let policy = machine.for_agent("claude", &[]).unwrap();
    assert_eq!(keys(&policy), ["ANTHROPIC_API_KEY api.anthropic.com:443"]);
    assert!(is_private(&machine.load(), "key") && machine.load().secrets.is_empty());

    machine
        .write(USER, "secrets.ANTHROPIC_API_KEY = { from_command = ['pass'], hosts = 'a.test' }");
    let policy = machine.for_agent("claude", &[KEY]).unwrap();
    assert_eq!(keys(&policy), ["ANTHROPIC_API_KEY a.test"]);
    assert!(matches!(policy.secrets[0].source, SecretSource::Command(_)));

    machine.write(USER, "agents.claude.keyless = true");
    assert!(machine.for_agent("claude", &[]).unwrap().secrets.is_empty());
}

#[test]
fn a_base_url_is_checked_and_never_quoted() {
    let machine = Machine::with(&[(USER, "network.deny = ['no.test']")]);
    let with = |url| machine.for_agent("claude", &[KEY, ("ANTHROPIC_BASE_URL", url)]);
    for (url, server) in [
        ("HTTPS://Gate.test/v1", "gate.test:443"),
        ("http://[::1]:4000", "[::1]:4000"),
        ("", "api.anthropic.com:443"),
    ] {
        assert_eq!(keys(&with(url).unwrap()), [format!("ANTHROPIC_API_KEY {server}")]);
    }
    for (url, words) in [
        ("gate.test", "https://"),
        ("http://gate.test", "unencrypted"),
        ("https://u:hunter2@gate.test", "a login"),
        ("https://gate.test/?key=hunter2", "a query"),
        ("https://a.test\\.b.test", "backslash"),
        ("https://*.test", "has a *"),
        ("https://no.test", "network.deny"),
    ] {
        let message = with(url).unwrap_err();
        assert!(message.contains(words) && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn the_ceiling_bounds_an_agents_cell_and_no_other() {
    let machine =
        Machine::with(&[(CEILING, "network.allow = ['api.openai.com']\nhooks.start = []")]);
    assert!(machine.for_agent("codex", &[("OPENAI_API_KEY", "a")]).is_ok());
    assert!(machine.for_agent("claude", &[KEY]).unwrap_err().contains("operator's ceiling"));
    machine.write(CEILING, "agents.a.command = 'a'");
    machine.refuses("the ceiling has no agents");
}

#[test]
fn the_ceiling_bounds_where_a_table_has_a_login_renewed() {
    let machine = Machine::new();
    let login = machine.places.home.join(".codex/auth.json");
    std::fs::create_dir_all(login.parent().unwrap()).unwrap();
    std::fs::write(login, r#"{"tokens": {"access_token": "sesame"}}"#).unwrap();
    for ceiling in
        ["network.allow = ['chatgpt.com']", "secrets.CODEX_LOGIN.hosts = ['chatgpt.com']"]
    {
        machine.write(CEILING, ceiling);
        for (table, is_allowed) in [
            ("", true),
            ("agents.codex.login.token_url = 'https://chatgpt.com/token'", true),
            ("agents.codex.login.token_url = 'https://other.test/token'", false),
        ] {
            machine.write(WORKSPACE, table);
            machine.trust();
            let refusal = machine.for_agent("codex", &[]).err();
            assert_eq!(refusal.is_none(), is_allowed, "{ceiling} {table} {refusal:?}");
            assert!(refusal.is_none_or(|it| it.contains("renewing a login at other.test")));
        }
    }
}

#[test]
fn any_change_to_a_workspaces_table_asks_again() {
    let machine = Machine::with(&[(WORKSPACE, "agents.claude = { hosts = 'a', env.B = 1 }")]);
    machine.trust();
    machine.write(WORKSPACE, "[agents.claude]\nenv.B = '1'\nhosts = ['A']");
    machine.load();
    machine.write(WORKSPACE, "agents.claude = { hosts = 'a', env.B = 1, base_url = 'https://a' }");
    machine.refuses("not trusted");
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let machine = Machine::new();
    let many: String = (0..=100).map(|n| format!("a{n} = {{}}\n")).collect();
    for (text, words) in [
        ("[agents.a]\ncomand = ['a']", "nearest known key is \"agents.a.command\""),
        ("[agents.a]\ncommand = 'a --yes'", "no shell splits"),
        ("[agents.a]\nheadless = ['-p']", "no argument has {prompt}"),
        ("[agents.a]\nbase_url_env = '$URL'", "not a variable's name"),
        ("[agents.a]\nlogin.kind = 'other'", "is not one of"),
        ("[agents.a]\nlogin.rule = []", "nearest known key is \"agents.a.login.rules\""),
        ("[agents.a]\nfolder_env = '$HOME/a'", "a variable's name"),
        ("[agents.a]\nsetup.files = ['../.ssh']", "neither beneath"),
        ("[agents.a]\nsetup.files = ['~/']", "neither beneath"),
        ("[agents.a]\nsetup.files = ['*/a']", "only the last name"),
        ("\n[agents.'a b']", "an agent's name"),
        ("\ncontainer.agents = ['nobody']", "there is no agent"),
        ("agents.a.command = 'a'\ncontainer.agents = ['a']", "no image fragment"),
        (&format!("\n[agents]\n{many}"), "over 100 agents"),
    ] {
        machine.write(USER, text);
        assert!(machine.refuses(words).contains("policy.toml:2: "), "{text}");
    }
    machine.write(USER, "agents.a.install = 'x'");
    assert!(machine.for_agent("a", &[]).unwrap_err().contains("has no command"));
}
