//! A workspace's own policy, which may be hostile.

use super::*;

const UNTRUSTED: &str = "not trusted";

#[test]
fn each_widening_needs_trust() {
    let user = "extends = 'readonly'\npaths.private = ['mine']\n\
                limits = { cpus = 1, enforce = 'kernel' }";
    let machine = Machine::with(&[(USER, user), ("home/data/file", ""), ("home/project/b", "")]);
    for (key, value) in [
        ("landlock", "'optional'"),
        ("workspace.mode", "'rw'"),
        ("mount", "[{ host = '~/data' }]"),
        ("paths.private", "['!mine']"),
        ("paths.protected", "['!.envrc']"),
        ("env.pass", "['TOKEN']"),
        ("env.files", "['b']"),
        ("extends", "['b']"),
        ("limits.memory", "'5G'"),
        ("limits.tmp", "'3G'"),
        ("limits.disk", "'1023M'"),
        ("limits.disk", "0"),
        ("limits.pids", "4097"),
        ("limits.cpus", "1.5"),
        ("limits.enforce", "'any'"),
        ("limits.idle", "'61m'"),
    ] {
        machine.write(WORKSPACE, &format!("{key} = {value}"));
        assert!(machine.refuses(UNTRUSTED).contains(&format!("  {key} = ")), "{key}");
        machine.trust();
        machine.load();
    }
}

#[test]
fn narrowing_and_restating_need_none() {
    let text = "extends = ['readonly']\nbackend = 'native'\nworkspace.mode = 'rw'\n\
                paths = { private = ['x'], protected = ['y'], persist = ['~/.cache'] }\n\
                env = { set = { CI = '1' }, pass = ['TERM'] }\n\
                limits = { memory = '4G', tmp = '2G', disk = '1G', pids = 4096, cpus = 64, enforce = 'any' }";
    assert!(is_private(&Machine::with(&[(WORKSPACE, text)]).load(), "x"));
}

#[test]
fn a_subset_or_another_spelling_stays_trusted() {
    let machine = Machine::with(&[(WORKSPACE, "env.pass = ['A', 'B']\nlimits.memory = '8G'")]);
    machine.trust();
    machine.write(WORKSPACE, "# Moved.\n[limits]\nmemory = '8192 mb'\n[env]\npass = ['B']");
    machine.load();
    machine.write(WORKSPACE, "env.pass = ['B', 'NEW']");
    assert!(!machine.refuses("\"NEW\"").contains("\"B\""));
}

#[test]
fn a_swapped_symlink_asks_again() {
    let machine = Machine::with(&[
        (WORKSPACE, "mount = { host = '~/link', guest = '/data' }"),
        ("home/a/file", ""),
        ("home/b/file", ""),
    ]);
    machine.link("home/link", "home/a");
    machine.trust();
    machine.load();
    machine.link("home/link", "home/b");
    machine.refuses(UNTRUSTED);
}

#[test]
fn what_a_trusted_base_gains_asks_again() {
    let machine = Machine::with(&[
        (WORKSPACE, "extends = '~/team.toml'"),
        ("home/team.toml", "env.pass = ['INNER']"),
    ]);
    assert!(!machine.refuses("team.toml").contains("INNER"));
    assert_eq!(machine.review().untrusted[1].value, "\"INNER\"");
    machine.trust();
    machine.load();
    machine.write("home/team.toml", "env.pass = ['INNER', 'LATER']");
    machine.refuses("LATER");
}

#[test]
fn no_error_quotes_a_file_that_cells_cannot_read() {
    let secret = "hunter2 = 1";
    let machine = Machine::with(&[
        ("home/secret", secret),
        ("home/project/.env", secret),
        ("home/project/open", secret),
        ("home/project/lift", "paths.private = ['!.env']"),
    ]);
    let leaks = || {
        let review = machine.loader().review(&Request::default()).map(drop);
        let errors = [review.unwrap_err(), machine.try_load().unwrap_err()];
        errors.iter().any(|error| format!("{error:#}").contains("hunter2"))
    };
    for (bases, quoted) in [("'open'", true), ("'~/secret'", false), ("'lift', '.env'", false)] {
        machine.write(WORKSPACE, &format!("extends = [{bases}]"));
        assert_eq!(leaks(), quoted, "{bases}");
    }
    for (target, quoted) in [("project/open", true), ("secret", false), ("project/.env", false)] {
        machine.link(WORKSPACE, &format!("home/{target}"));
        assert_eq!(leaks(), quoted, "{target}");
    }
}

#[test]
fn an_untrusted_file_does_not_learn_what_exists() {
    let machine = Machine::with(&[(WORKSPACE, "extends = '~/x'\nmount.host = '~/x'")]);
    let absent = machine.refuses(UNTRUSTED);
    machine.write("home/x", "");
    assert_eq!(machine.refuses(UNTRUSTED), absent);
}

#[test]
fn a_damaged_record_trusts_nothing_and_a_newer_one_is_kept() {
    let machine = Machine::with(&[(WORKSPACE, "env.pass = ['A']")]);
    let record = format!("home/.local/state/hotcell/trust/{}.json", machine.places.workspace_key());
    machine.trust();
    machine.write(&record, "{ \"version\": 1, ");
    machine.refuses(UNTRUSTED);
    machine.trust();
    machine.load();
    machine.write(&record, "{ \"version\": 2 }");
    machine.refuses("newer hotcell");
    assert!(machine.loader().review(&Request::default()).is_err());
}
