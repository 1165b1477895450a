//! Destinations, `[network]`, `[grants]` and `[checkpoint]`.

use proptest::prelude::*;

use super::*;
use crate::{Destination, Verdict};

const BEYOND: &str = "beyond the operator's ceiling";

fn verdict(policy: &Policy, host: &str, port: u16) -> &'static str {
    match policy.verdict(host, port) {
        Verdict::Allowed => "allowed",
        Verdict::Denied(_) => "denied",
        Verdict::Unlisted => "unlisted",
    }
}

#[test]
fn a_destination_has_one_spelling() {
    for (written, meant) in [
        (" Example.ORG. ", "example.org"),
        ("*.Example.net.:08443", "*.example.net:8443"),
        ("_srv.xn--bcher-kva.test", "_srv.xn--bcher-kva.test"),
        ("1password.test", "1password.test"),
        ("192.0.2.7:22", "192.0.2.7:22"),
        ("2001:DB8:0::1", "[2001:db8::1]"),
        ("[::1]:5432", "[::1]:5432"),
        ("[::ffff:192.0.2.7]:80", "192.0.2.7:80"),
    ] {
        assert_eq!(written.parse::<Destination>().unwrap().to_string(), meant);
    }
}

#[test]
fn a_malformed_destination_is_refused_with_the_cause() {
    let (label, name) = ("a".repeat(64), "a.".repeat(127) + "a");
    for (words, texts) in [
        (
            "host and port: \"a.test:81\"",
            &["https://a.test:81/v1", "ssh://u:hunter2@a.test:81"][..],
        ),
        ("has a path", &["a.test/", "a.test?q", "192.0.2.0/24"]),
        ("user's name", &["git@a.test", "u:hunter2@a.test"]),
        (
            "from 1 to 65535",
            &["a:0", "a:65536", "a:", "a:*", "a:http", "a:+80", "a:80-90", "a: 80"],
        ),
        ("every host", &["*", "*:443"]),
        ("whole first part", &["a.*.test", "*a.test", "*.*.test", "a.*"]),
        ("starts with a dot", &[".a.test"]),
        ("names no host", &["", ":80", "*.", "."]),
        ("xn--", &["bücher.test", "\u{212a}.test", "a\u{200b}.test"]),
        ("its own entry", &["a.test, b.test", "a.test b.test", "a\nb"]),
        ("plain address", &["0x7f.1", "127.1", "2130706433", "0177.0.0.1", "1.2.3.256", "0X7F"]),
        ("plain address", &["*.0.0.1", "127.0.0.1.", "8080"]),
        ("IPv6", &["[::1", "[a.test]", "fe80::1%eth0", "a:1:2", "[1.2.3.4]"]),
        ("no single machine", &["0.0.0.0:80", "[::]", "224.0.0.1", "255.255.255.255"]),
        ("network.deny", &["!a.test"]),
        ("only letters", &["a$b", "a\u{1b}b"]),
        ("two dots", &["a..test", "a.test.."]),
        ("starts with -", &["-a.test"]),
        ("over 63", &[&label]),
        ("over 253", &[&name]),
    ] {
        for text in texts {
            let message = text.parse::<Destination>().expect_err(text).to_string();
            assert!(message.contains(words) && !message.contains("hunter2"), "{text}: {message}");
        }
    }
}

proptest! {
    #[test]
    fn what_is_read_is_written_back_the_same(text in r"[*a-cA0-2x.:\[\]f é-]{0,12}") {
        if let Ok(destination) = text.parse::<Destination>() {
            prop_assert_eq!(destination.to_string().parse::<Destination>().unwrap(), destination);
        }
    }
}

#[test]
fn deny_beats_allow_in_every_layer_and_spelling() {
    let machine = Machine::with(&[
        (OPERATOR, "network.deny = ['admin.b.test', 'a.test:80', '192.0.2.9']"),
        (
            USER,
            "[network]\nallow = ['a.test', '*.b.test:8443', 'admin.b.test:8443', 'localhost:5432']\n\
             pin = { 'Hidden.b.test' = '192.0.2.9' }\n\
             [secrets.KEY]\nfrom_env = 'KEY'\nhosts = ['api.test', 'admin.b.test']",
        ),
    ]);
    let policy = machine.load();
    for (expected, places) in [
        ("allowed", &[("a.test", 443), ("A.test.", 443), ("x.y.b.test", 8443)][..]),
        ("allowed", &[("api.test", 443), ("127.0.0.1", 5432), ("[::1]", 5432)]),
        ("denied", &[("a.test", 80), ("ADMIN.b.test.", 8443), ("admin.b.test", 443)]),
        ("denied", &[("hidden.b.test", 8443), ("::ffff:192.0.2.9", 1)]),
        ("unlisted", &[("a.test", 22), ("x.a.test", 443), ("b.test", 8443), ("xb.test", 8443)]),
        ("unlisted", &[("*.b.test", 8443), ("x/.b.test", 8443), ("127.1", 5432)]),
    ] {
        for &(host, port) in places {
            assert_eq!(verdict(&policy, host, port), expected, "{host}:{port}");
        }
    }
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let machine = Machine::new();
    for (text, words) in [
        ("network.allow = ['a.test',\n'https://b.test']", "it is a URL"),
        ("[network]\nalow = []", "nearest known key is \"network.allow\""),
        ("[network]\npublish = [0]", "from 1 to 65535"),
        ("[network]\npublish = ['8080:80']", "from 1 to 65535"),
        ("[network]\npin.api.test = '127.0.0.1'", "in quotes"),
        ("[network]\npin = { '*.a.test' = '127.0.0.1' }", "only one name"),
        ("[network]\npin = { localhost = '192.0.2.1' }", "only one name"),
        ("[network]\npin = { a = 'b.test' }", "not an IP address"),
        ("[network]\npin = { a = '::1', A = '::1' }", "already pins"),
        ("[network]\nca_files = ['gone.pem']", "does not exist"),
        ("[grants]\nelicit = 'maybe'", "not one of \"true\", \"false\""),
        ("[checkpoint]\ninclude = ['~/db']", "not in the workspace"),
        ("[checkpoint]\ninclude = ['*.{db,sqlite}']", "braces"),
        ("[checkpoint]\nmax_file = 100", "A number alone is bytes"),
    ] {
        machine.write(USER, text);
        assert!(machine.refuses(words).contains("policy.toml:2: "), "{text}");
    }
}

#[test]
fn what_widens_needs_trust_and_what_narrows_needs_none() {
    let user = "network = { allow = ['*.a.test'], publish = [80], pin = { p = '::1' } }\n\
                grants = { notify = false, elicit = false }";
    let machine = Machine::with(&[(USER, user), ("home/project/ca.pem", "")]);
    machine.write(
        WORKSPACE,
        "network = { allow = ['x.a.test:443'], deny = ['b'], publish = 80, pin.p = '::1' }\n\
         checkpoint = { auto = true, include = ['./dev.db'], max_file = '1G' }\n\
         tools.hide = ['checkpoint', 'sandbox_request']",
    );
    assert_eq!(machine.load().checkpoint.include, ["/dev.db"]);
    for (key, value) in [
        ("network.allow", "['a.test']"),
        ("network.allow", "['x.a.test:22']"),
        ("network.publish", "[81]"),
        ("network.pin", "{ p = '192.0.2.1' }"),
        ("network.pin", "{ 'x.a.test' = '127.0.0.1' }"),
        ("grants.notify", "true"),
        ("grants.elicit", "true"),
        ("checkpoint.auto", "false"),
        ("checkpoint.include", "['!dev.db']"),
        ("checkpoint.max_file", "'1K'"),
        ("container.agents", "['codex']"),
        ("network.ca_files", "['ca.pem']"),
    ] {
        machine.write(WORKSPACE, &format!("{key} = {value}"));
        assert!(machine.refuses("not trusted").contains(&format!("  {key} = ")), "{key}");
        machine.trust();
        machine.load();
    }
    assert!(is_protected(&machine.load(), "ca.pem"));
}

#[test]
fn the_ceiling_bounds_destinations_pins_and_ports() {
    let ceiling = "[network]\nallow = ['*.a.test', 'b.test:80', 'b.test:443', '192.0.2.1:443']\n\
                   deny = ['no.a.test']\npublish = [3000]\nca_files = ['certs']\n\
                   pin = { 'fixed.a.test' = '192.0.2.5' }";
    let machine = Machine::with(&[(CEILING, ceiling), ("etc/certs/a.pem", ""), ("b.pem", "")]);
    assert_eq!(verdict(&machine.load(), "b.test", 443), "unlisted");
    for (text, fits) in [
        ("network.allow = ['*.x.a.test', 'b.test']", true),
        ("network.allow = ['a.test']", false),
        ("network.allow = ['*.test']", false),
        ("network.allow = ['x.a.test:22']", false),
        ("secrets.K = { from_env = 'K', hosts = ['x.a.test'] }", true),
        ("secrets.K = { from_env = 'K', hosts = ['c.test'] }", false),
        ("network = { allow = ['b.test:443'], pin = { 'b.test' = '192.0.2.1' } }", true),
        ("network = { allow = ['b.test'], pin = { 'b.test' = '192.0.2.1' } }", false),
        ("network = { allow = ['*.a.test'], pin = { 'x.a.test' = '127.0.0.1' } }", false),
        ("network.publish = [3000]", true),
        ("network.publish = [3001]", false),
        ("network.ca_files = ['~/../etc/certs/a.pem']", true),
        ("network.ca_files = ['~/../b.pem']", false),
    ] {
        machine.write(USER, text);
        if fits { drop(machine.load()) } else { drop(machine.refuses(BEYOND)) }
    }
    machine.write(USER, "network = { allow = ['*.a.test'], pin = { 'fixed.a.test' = '::1' } }");
    let policy = machine.load();
    assert_eq!(verdict(&policy, "no.a.test", 443), "denied");
    assert_eq!(policy.network.pin["fixed.a.test"].to_string(), "192.0.2.5");
}

#[test]
fn the_ceiling_keeps_checkpoints_on_and_elicitation_off() {
    let user = "grants.elicit = true\ncheckpoint = { auto = false, max_file = '1G' }";
    let machine = Machine::with(&[(USER, user)]);
    let state = || {
        let Policy { grants, checkpoint, .. } = machine.load();
        (grants.notify, grants.elicit, checkpoint.auto, checkpoint.max_file)
    };
    assert_eq!(state(), (true, true, false, 1 << 30));
    machine.write(CEILING, "grants.elicit = false\ncheckpoint = { auto = true, max_file = '1M' }");
    assert_eq!(state(), (true, false, true, 1 << 20));
}

#[test]
fn each_key_is_in_the_digest_unless_it_is_the_default() {
    let machine = Machine::with(&[("home/ca.pem", "")]);
    let mut digests = vec![machine.load().digest()];
    machine.write(USER, "network.allow = []\ngrants.elicit = true\ncheckpoint.max_file = '64M'");
    assert_eq!(machine.load().digest(), digests[0]);
    for text in [
        "network.allow = 'a'",
        "network.deny = 'a'",
        "network.publish = 1",
        "network.pin.a = '::1'",
        "network.ca_files = '~/ca.pem'",
        "secrets.K = { from_env = 'K', hosts = 'a' }",
        "secrets.K = { from_env = 'L', hosts = 'a' }",
        "secrets.K = { from_env = 'K', expose = true }",
        "grants.notify = false",
        "grants.elicit = false",
        "checkpoint.auto = false",
        "checkpoint.include = 'a'",
        "checkpoint.max_file = '1M'",
        "agents.a.command = 'a'",
        "container.agents = 'claude'",
    ] {
        machine.write(USER, text);
        let digest = machine.load().digest();
        assert!(!digests.contains(&digest), "{text}");
        digests.push(digest);
    }
}
