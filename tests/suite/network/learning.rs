//! Ways to a first allow-list: `run --learn`, and what `init` finds in the user's settings.

use hotcell_tests::{HttpMock, Lab, Screen, hotcell_binary};

use super::on_both;

const PINS: &str = "network.pin = { 'api.test' = '127.0.0.1', 'no.test' = '127.0.0.1' }\n\
    network.deny = ['no.test']\n";

#[test]
fn a_learning_run_offers_what_it_used_and_saves_it_only_on_a_yes() {
    on_both(|lab| {
        let web = HttpMock::start("hello");
        lab.policy(PINS);
        let line = format!(
            "getent hosts unused.test >&2; curl -s {}; curl -sS {} && exit 3",
            web.url("no.test"),
            web.url("api.test")
        );
        let learn = |yes: &[&str]| {
            lab.hotcell(&[&["run", "--learn"], yes, &["--", "bash", "-c", &line]].concat())
        };
        let offered = learn(&[]);
        offered.says(&format!("network.allow = [\"api.test:{}\"]", web.port)).says("--yes");
        assert_eq!((offered.status, &*offered.stdout), (3, "hello"));
        lab.cell(&line).denied("api.test");

        assert_eq!(learn(&["--yes"]).says("saved").status, 3);
        assert_eq!(lab.cell(&line).says("denied by \"no.test\"").stdout, "hello");
        assert_eq!(web.connections(), 3);
        assert_eq!(lab.host("git status --porcelain -uall").ok(), "");
    });
}

#[test]
fn learning_reaches_the_hosts_server_only_where_the_line_names_it() {
    let (lab, named, unnamed) = (Lab::new(), HttpMock::start("named"), HttpMock::start("unnamed"));
    lab.write("script", format!("curl -sS $1 {}", unnamed.url("localhost")));
    let learnt = lab.hotcell(&["run", "--learn", "--", "sh", "script", &named.url("127.0.0.1")]);
    learnt.says(&format!("[\"localhost:{}\", \"localhost:{}\"]", named.port, unnamed.port));
    assert_eq!((&*learnt.stdout, unnamed.connections()), ("named", 0));
}

#[test]
fn a_person_at_a_terminal_is_asked() {
    let (lab, web) = (Lab::new(), HttpMock::start("hello"));
    lab.policy(PINS);
    let fetch = format!("curl -sS {}", web.url("api.test"));
    let mut screen =
        Screen::open(&lab, &format!("{} run --learn -- {fetch}", hotcell_binary().display()));
    screen.await_text("[y/N]");
    screen.press("y\n");
    screen.await_text("saved");
    assert_eq!(lab.cell(&fetch).ok(), "hello");
}

#[test]
fn init_proposes_the_registries_of_the_users_settings_and_allows_none() {
    let mut lab = Lab::with_repository();
    lab.write("~/.cargo/config.toml", "[source.m]\nregistry = 'sparse+https://crates.test/i/'\n");
    lab.write(
        "~/.npmrc",
        "@a:registry=https://me:hunter2@npm.test:8443/\n; registry=https://off.test\n",
    );
    lab.write(
        "~/.config/pip/pip.conf",
        "[global]\nextra-index-url =\n  http://pip.test/s\n  https://known.test/s\n",
    );
    lab.write(".npmrc", "registry=https://cloned.test/\n");
    lab.set_env("PIP_INDEX_URL", "http://localhost:3141/simple");
    lab.policy("network.allow = ['known.test']\n");
    let said = lab.hotcell(&["init"]).ok();
    for proposed in ["crates.test", "npm.test:8443", "pip.test", "localhost:3141"] {
        assert!(said.contains(&format!("\"{proposed}\"")), "{proposed}: {said}");
    }
    for unsaid in ["hunter2", "off.test", "cloned.test", "known.test"] {
        assert!(!said.contains(unsaid), "{unsaid}: {said}");
    }
    lab.cell("curl -s https://crates.test").denied("crates.test was refused");
}
