//! Where secrets come from and go, across layers.

use super::*;
use crate::{SecretReach, SecretSource};

const MINE: &str = "[secrets.KEY]\nfrom_env = 'REAL'\nhosts = ['a.test']";

#[test]
fn a_mistake_is_named_with_its_line_and_no_value_is_quoted() {
    let machine = Machine::new();
    let many: String = (0..=100).map(|n| format!("K{n} = {{}}\n")).collect();
    for (text, words) in [
        ("\n[secrets.KEY]\nfrom_env = 'A'", "either hosts or expose"),
        ("\n[secrets.KEY]\nfrom_env = 'A'\nhosts = []\nexpose = false", "either hosts or expose"),
        ("\n[secrets.KEY]\nexpose = true", "has no source"),
        ("\n[secrets.KEY]\nexpose = true\nhosts = ['a']", "exclude each other"),
        ("secrets.KEY.from_env = 'A'\nsecrets.KEY.from_file = 'a'", "one source"),
        ("\n[secrets.my-key]", "that of a variable"),
        ("[secrets]\nKEY = 'hunter2'", "holds no secret's value"),
        ("[secrets.KEY]\nfrom_env = 'sk-hunter2'", "a variable's name"),
        ("[secrets.KEY]\nfrom_command = 'echo hunter2'", "no shell splits"),
        ("[secrets.KEY]\nfrom_command = []", "names no program"),
        ("[secrets.KEY]\nhost = ['a']", "nearest known key is \"secrets.KEY.hosts\""),
        ("[secrets.KEY]\nhosts = ['*']", "every host"),
        (&format!("\n[secrets]\n{many}"), "over 100 secrets"),
    ] {
        machine.write(USER, text);
        let message = machine.refuses(words);
        assert!(message.contains("policy.toml:2: ") && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn a_later_layer_adds_hosts_or_replaces_the_source_or_the_reach() {
    let machine = Machine::with(&[(OPERATOR, MINE), (USER, "secrets.KEY.hosts = 'b.test'")]);
    assert_eq!(machine.load().secrets[0].hosts().len(), 2);
    machine.write(USER, "secrets.KEY = { from_command = ['pass', 'a b'], expose = true }");
    let secret = machine.load().secrets.remove(0);
    assert_eq!(secret.source, SecretSource::Command(vec!["pass".into(), "a b".into()]));
    assert_eq!(secret.reach, SecretReach::Exposed);
    assert_eq!(machine.load().destinations().count(), 0);
}

#[test]
fn a_workspace_needs_trust_to_touch_a_secret() {
    let user = format!("network.allow = ['b.test']\n{MINE}");
    let machine = Machine::with(&[(USER, &user), (WORKSPACE, MINE)]);
    machine.load();
    for terms in ["hosts = ['b.test']", "expose = true", "from_command = ['x']", "from_file = 'x'"]
    {
        machine.write(WORKSPACE, &format!("secrets.KEY.{terms}"));
        machine.refuses("not trusted");
        machine.trust();
        machine.load();
    }
}

#[test]
fn trust_in_a_host_does_not_pass_to_another_source() {
    let machine = Machine::with(&[
        (USER, MINE),
        (WORKSPACE, "secrets.KEY = { from_file = 'dummy', hosts = ['b.test'] }"),
    ]);
    machine.trust();
    machine.load();
    machine.write(WORKSPACE, "secrets.KEY.hosts = ['b.test']");
    machine.refuses("from_env = \"REAL\", hosts = [\"b.test\"]");
}

#[test]
fn a_secrets_file_is_private_for_good() {
    let secret = "secrets.KEY = { from_file = '~/project/t[0]ken', hosts = ['a.test'] }\n";
    let machine = Machine::with(&[("home/project/t[0]ken", ""), ("home/project/.env", "")]);
    machine.write(USER, &format!("{secret}paths.private = ['!t*']"));
    assert!(is_private(&machine.load(), "t[0]ken") && !is_private(&machine.load(), "t0ken"));
    machine.write(USER, &format!("{secret}env.files = '~/project/t[0]ken'"));
    machine.refuses("also a secret's from_file");

    machine.write(USER, secret);
    machine.link("home/project/t[0]ken", "home/project/.env");
    machine.refuses("is a symlink to");
    machine.link("home/project/t[0]ken", "home/other");
    machine.refuses("leads out of the workspace");
}

#[test]
fn a_secrets_variable_is_never_passed() {
    let machine = Machine::with(&[(USER, &format!("env.pass = ['*', 'REAL']\n{MINE}"))]);
    let offered = ["REAL", "KEY", "OTHER"].map(|name| (name.into(), "1".into()));
    let passed = machine.load().env.passed_from(offered.into(), &machine.places).unwrap();
    assert_eq!(passed, [("OTHER".into(), "1".into())]);
}

#[test]
fn the_ceiling_bounds_secrets() {
    let machine = Machine::new();
    for (ceiling, terms, fits) in [
        ("secrets = {}", "from_env = 'REAL', hosts = 'a.test'", false),
        ("secrets.KEY = {}", "from_env = 'ANY', expose = true", true),
        (MINE, "from_env = 'REAL', hosts = 'a.test:443'", true),
        (MINE, "from_env = 'OTHER', hosts = 'a.test'", false),
        (MINE, "from_env = 'REAL', hosts = 'b.test'", false),
        (MINE, "from_env = 'REAL', expose = true", false),
        ("env.pass = ['RE*']", "from_env = 'REAL', expose = true", true),
        ("env.pass = []", "from_env = 'REAL', expose = true", false),
        ("env.pass = []", "from_command = ['printenv', 'REAL'], expose = true", false),
        ("env.pass = []", "from_env = 'REAL', hosts = 'a.test'", true),
        ("env.files = []", "from_file = 'key', expose = true", false),
        ("paths.private = ['~/key']", "from_file = '~/key', hosts = 'a.test'", false),
    ] {
        machine.write(CEILING, ceiling);
        machine.write(USER, &format!("secrets.KEY = {{ {terms} }}"));
        if fits { drop(machine.load()) } else { drop(machine.refuses("ceiling.toml")) }
    }
}
