//! Rules by method and path, through the layers.

use super::*;
use crate::Access;

const HOST: &str = "network.allow = ['api.test']\n";
const SECRET: &str = "[secrets.T]\nfrom_env = 'T'\nhosts = ['api.test']\n";

fn for_host(rules: &str) -> String {
    format!("network.rules.'api.test' = [{rules}]\n")
}

/// `request` is a method, a path and the names of the secrets that it carries.
fn allows(policy: &Policy, host: &str, port: u16, request: &str) -> bool {
    let [method, path, secrets @ ..] = &request.split(' ').collect::<Vec<_>>()[..] else {
        panic!()
    };
    policy.request_rules(host, port, None).refusing(method, path, secrets).is_empty()
}

fn exception(text: &str) -> [Access; 1] {
    [Access::Http(text.parse().unwrap())]
}

#[test]
fn a_malformed_rule_is_named_with_its_line() {
    for (rule, why) in [
        ("/a", "one method and one path"),
        ("GET, PUT /a", "one method and one path"),
        ("GTE /a", "is no method"),
        ("GET a", "does not start with /"),
        ("GET https://api.test/a", "has a URL"),
        ("GET /a?b=c", "has a query"),
        ("GET /a/{id}", "has braces"),
        ("GET /a/**/b", "has **"),
        ("GET /a/../b", ".. segment"),
        (&format!("GET /{}", "a".repeat(1024)), "over 1024"),
    ] {
        let on_host = format!("\n\n\n{}", for_host(&format!("'{rule}'")));
        for text in [on_host, format!("{SECRET}rules = ['{rule}']")] {
            let message = Machine::with(&[(USER, &text)]).refuses(why);
            assert!(message.contains("policy.toml:4: ") && message.contains("is not a rule"));
        }
    }
    let hosts: String = (0..101).map(|n| format!("network.rules.'h{n}.test' = []\n")).collect();
    for (text, why) in [
        (&*hosts, "over 100 hosts"),
        ("network.rules = ['GET /a']", "listed by host"),
        ("network.rules.api.test = ['GET /a']", "in quotes"),
        ("network.exceptions = ['GET /a']", "not an exception"),
        ("[secrets.T]\nfrom_env = 'T'\nexpose = true\nrules = []", "exclude each other"),
    ] {
        Machine::with(&[(USER, text)]).refuses(why);
    }
}

#[test]
fn every_list_that_covers_a_host_has_its_say() {
    let policy = Machine::with(&[(
        USER,
        "[network]\nallow = ['*.test', 'api.test:8443', '192.0.2.1']\n\
         pin = { 'api.test' = '192.0.2.1', 'alias.example' = '192.0.2.2' }\n\
         [network.rules]\n'*.test' = ['* /a/*']\n'API.test:443' = ['GET /*']\n'192.0.2.2' = []",
    )])
    .load();
    for (host, port) in [("api.test", 443), ("api.test", 80), ("192.0.2.1", 443)] {
        assert!(allows(&policy, host, port, "GET /a/b"));
        assert!(!allows(&policy, host, port, "GET /b") && !allows(&policy, host, port, "PUT /a/b"));
    }
    assert!(allows(&policy, "api.test", 8443, "PUT /a/b"));
    assert!(!allows(&policy, "api.test", 8443, "PUT /b"));
    assert!(!allows(&policy, "alias.example", 443, "GET /"));
    assert!(allows(&policy, "192.0.2.1", 5432, "PUT /b"));
}

#[test]
fn a_request_without_a_secret_needs_one_reason_to_reach_its_host() {
    let two = format!("{SECRET}rules = ['GET /t']\n{}rules = ['GET /u']", SECRET.replace('T', "U"));
    let machine = Machine::with(&[(USER, &two)]);
    let policy = machine.load();
    for (request, expected) in
        [("GET /t", true), ("GET /u", true), ("GET /v", false), ("GET /u T", false)]
    {
        assert_eq!(allows(&policy, "api.test", 443, request), expected, "{request}");
    }
    let host = [Access::Network("api.test".parse().unwrap())];
    let open = policy.with_access(&machine.places, &host).unwrap();
    assert!(
        allows(&open, "api.test", 443, "GET /v") && !allows(&open, "api.test", 443, "GET /v T")
    );
}

#[test]
fn a_workspace_narrows_freely_and_needs_trust_to_loosen() {
    let user = format!("{HOST}{}{SECRET}rules = ['GET /a/*']", for_host("'GET /a/*'"));
    let narrow = for_host("'GET /a/b'") + "secrets.T.rules = ['HEAD /a/b']";
    let machine = Machine::with(&[(USER, &user), (WORKSPACE, &narrow)]);
    let policy = machine.load();
    assert!(allows(&policy, "api.test", 443, "HEAD /a/b T"));
    assert!(!allows(&policy, "api.test", 443, "GET /a/b T"));
    assert!(!allows(&policy, "api.test", 443, "GET /a/c"));
    for loose in [
        &for_host("'GET /*'"),
        "secrets.T.rules = ['* /a/*']",
        "secrets.T.expose = true",
        "network.exceptions = ['PUT /a at api.test']",
    ] {
        machine.write(WORKSPACE, loose);
        machine.refuses("not trusted");
        machine.trust();
        assert_ne!(machine.load().digest(), policy.digest());
    }
}

#[test]
fn trust_in_a_host_with_rules_ends_with_the_rules() {
    let rules = for_host("'GET /*'");
    for (with, without) in [
        (format!("{HOST}{rules}"), HOST),
        (format!("{rules}{SECRET}"), SECRET),
        (format!("{SECRET}rules = ['GET /*']"), SECRET),
    ] {
        let machine = Machine::with(&[(WORKSPACE, &with)]);
        machine.trust();
        machine.load();
        machine.write(WORKSPACE, without);
        machine.refuses("not trusted");
    }
}

#[test]
fn the_ceiling_bounds_rules_and_grants() {
    let ceiling = for_host("'* /a/*'") + "secrets.T.rules = ['GET /a/*']";
    let machine = Machine::with(&[(CEILING, &ceiling), (USER, &format!("{HOST}{SECRET}"))]);
    let policy = machine.load();
    assert!(allows(&policy, "api.test", 443, "PUT /a/b"));
    assert!(!allows(&policy, "api.test", 443, "PUT /a/b T"));
    assert!(!allows(&policy, "api.test", 443, "GET /b"));
    for beyond in [
        for_host("'GET /*'"),
        format!("{SECRET}rules = ['PUT /a/b']"),
        "secrets.T = { from_env = 'T', expose = true }".to_owned(),
        "network.exceptions = ['GET /b at api.test']".to_owned(),
    ] {
        machine.write(USER, &beyond);
        machine.refuses("beyond the operator's ceiling");
    }
    machine.write(USER, &format!("{SECRET}rules = []"));
    let grant = |text| machine.load().with_access(&machine.places, &exception(text));
    assert!(allows(&grant("GET /a/b with T").unwrap(), "api.test", 443, "GET /a/b T"));
    assert!(grant("PUT /a/b with T").unwrap_err().to_string().contains("ceiling"));
    assert!(grant("GET /a at b.test").unwrap_err().to_string().contains("no network.rules"));
}

#[test]
fn a_saved_exception_does_nothing_once_its_list_is_gone() {
    let machine = Machine::with(&[(USER, HOST)]);
    for text in ["PUT /a at api.test", "PUT /a with T"] {
        crate::save_grant(&machine.places, &exception(text)[0]).unwrap();
    }
    assert!(allows(&machine.load(), "api.test", 443, "GET /b"));
    machine.write(USER, &for_host(""));
    let policy = machine.load();
    assert!(
        allows(&policy, "api.test", 443, "PUT /a") && !allows(&policy, "api.test", 443, "GET /b")
    );
}
