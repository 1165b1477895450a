//! `hotcell policy` and `hotcell trust`, and what a policy does to a real cell.

use std::os::unix::fs::symlink;

use hotcell_tests::{Lab, Outcome, hotcell_binary, repository, skip};
use serde_json::{Value, json};

fn show(lab: &Lab) -> Value {
    lab.hotcell(&["policy", "show", "--json"]).json()
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let lab = Lab::new();
    let default = show(&lab);
    lab.policy("[limits]\nmemory = \"2GiB\"\n");
    let plain = show(&lab);
    assert_eq!(plain["policy"]["limits"]["memory"], "2GiB");
    assert_ne!(plain["digest"], default["digest"]);

    let windows = "\u{feff}[limits]\r\nmemory = \"2 GB\"\r\n";
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [windows.as_bytes(), &utf16, b"limits.memory = '2gib'"] {
        lab.write("~/.config/hotcell/policy.toml", saved);
        assert_eq!(show(&lab), plain);
    }
}

#[test]
fn a_file_that_could_be_misread_is_refused_by_name() {
    let lab = Lab::new();
    lab.policy("env.files = '~/values'\nsecrets.KEY = { from_file = '~/key', expose = true }\n");
    let wide = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let files = [
        ("hotcell.toml", "# note\nenv.set.A = 'set'\n"),
        ("~/values", "# note\nB=filed\n"),
        ("~/key", "open-sesame\n"),
    ];
    for (file, text) in files {
        lab.write(file, text);
    }
    for (file, text) in files {
        for saved in [wide(text), text.replace('\n', "\r").into_bytes()] {
            lab.write(file, saved);
            let place = format!("{}: line 1 ", file.trim_start_matches('~'));
            lab.cell("true").refused(&place).says("Save the file as UTF-8");
        }
        lab.write(file, wide(&format!("\u{feff}{}", text.replace('\n', "\r\n"))));
    }
    assert_eq!(lab.cell("echo $A ${#B} ${#KEY}").ok(), "set 5 11");
}

#[test]
fn check_names_file_line_and_nearest_key() {
    let lab = Lab::new();
    lab.write("draft.toml", "[limits]\nmemroy = \"1G\"\n");
    lab.hotcell(&["policy", "check", "draft.toml"])
        .refused("draft.toml:2: unknown key \"limits.memroy\"")
        .says("\"limits.memory\"");
    let draft = lab.write("draft.toml", "[limits]\nmemory = \"1G\"\n");
    assert_eq!(
        lab.hotcell(&["policy", "check", "draft.toml", "--json"]).json()["files"],
        json!([draft])
    );
    lab.hotcell(&["policy", "check", "gone.toml"]).refused("gone.toml does not exist");
}

#[test]
fn flags_that_fit_no_backend_are_refused() {
    let lab = Lab::new();
    lab.hotcell(&["policy", "check", "--backend", "native"]).ok();
    lab.hotcell(&["policy", "check", "--backend", "cloud"]).refused("there is no backend");
    lab.hotcell(&["policy", "check", "--image", "debian"]).refused("a native cell has no image");
}

#[test]
fn what_show_prints_is_a_policy_with_origins() {
    let lab = Lab::new();
    lab.write("~/data/file", "");
    lab.policy("limits.cpus = 1.5\nenv.set.A = 'say \"hi\"'\nmount = { host = '~/data' }");
    let (shown, before) = (lab.hotcell(&["policy", "show"]).ok(), show(&lab));
    let line = shown.lines().find(|line| line.starts_with("cpus = 1.5")).expect("a line for cpus");
    assert!(line.ends_with("policy.toml:1"), "{line}");

    lab.policy(&shown);
    let after = show(&lab);
    for key in ["limits", "env", "mount", "workspace"] {
        assert_eq!(after["policy"][key], before["policy"][key]);
    }
}

#[test]
fn explain_gives_the_rule_and_the_way_to_lift_it() {
    let lab = Lab::with_repository();
    let explain = |path| lab.hotcell(&["policy", "explain", path, "--json"]).json();
    symlink(lab.write("app/.env", ""), lab.path("link")).unwrap();
    assert_eq!(explain("link")["access"], "private");
    assert_eq!(explain("link")["rule"], json!({ "pattern": ".env", "origin": "default" }));
    assert_eq!(explain("README")["access"], "writable");
    assert_eq!(explain("~/.ssh/id_ed25519")["access"], "private");
    assert_eq!(explain("gone/../../notes")["access"], "outside");
    assert!(lab.hotcell(&["policy", "explain", ".envrc"]).ok().contains("add \"!.envrc\""));
    assert!(
        lab.hotcell(&["policy", "explain", ".git/config"]).ok().contains("Git's hooks and config")
    );
}

#[test]
fn explain_gives_the_rule_for_a_destination() {
    let lab = Lab::new();
    lab.policy("[network]\nallow = ['*.a.test']\ndeny = ['no.a.test']");
    let explain = |host| lab.hotcell(&["policy", "explain", "--network", host, "--json"]);
    assert_eq!(explain("X.a.test").json()["rule"]["pattern"], "*.a.test");
    assert_eq!(explain("no.a.test:22").json()["access"], "denied");
    assert_eq!(explain("x.a.test:22").json()["access"], "unlisted");
    explain("https://x.a.test/").refused("it is a URL");
}

#[test]
fn the_network_secrets_and_agents_that_show_prints_read_back() {
    let lab = Lab::new();
    lab.policy(
        "network = { allow = ['[::1]:1'], deny = 'b', publish = 80, pin = { 'a.test' = '::1' } }\n\
         secrets.A = { from_command = ['a', 'b c'], hosts = 'a.test' }\n\
         secrets.B = { from_file = 'key', expose = true }\n\
         checkpoint = { include = '*.db', max_file = '1G' }\ngrants.elicit = false\n\
         agents.a = { command = 'a', env.B = 1, prepare = \"a\\nb\", secrets.C.from_env = 'C' }",
    );
    let before = show(&lab);
    lab.policy(&lab.hotcell(&["policy", "show"]).ok());
    let after = show(&lab);
    for key in ["network", "secrets", "checkpoint", "grants", "agents"] {
        assert!(before["policy"][key].is_object(), "{key}");
        assert_eq!(after["policy"][key], before["policy"][key]);
    }
}

#[test]
fn the_default_policys_digest_changes_only_with_its_rules() {
    assert_eq!(
        show(&Lab::new())["digest"],
        "a9bd114bd0a9f5cd3b1447806ad555a7afd631e5f8021d9177a84a790e350540"
    );
}

#[test]
fn the_manual_has_every_key_of_the_schema() {
    let schema = Lab::new().hotcell(&["policy", "schema"]).json();
    let manual = std::fs::read_to_string(repository().join("docs/policy.md")).unwrap();
    assert_eq!(schema["properties"]["limits"]["properties"]["pids"]["type"], "integer");
    for (name, shape) in schema["properties"].as_object().unwrap() {
        let inner = shape["properties"].as_object().or(shape["items"]["properties"].as_object());
        let keys = inner.map_or(vec![name.clone()], |inner| {
            inner.keys().map(|key| format!("{name}.{key}")).collect()
        });
        for key in keys {
            assert!(manual.contains(&format!("| `{key}` |")), "docs/policy.md lacks {key}");
        }
    }
}

#[test]
fn a_hostile_workspace_file_is_refused_without_a_hang() {
    let lab = Lab::new();
    for (make, words) in [
        ("mkfifo hotcell.toml", "not a regular file"),
        ("mkdir hotcell.toml", "not a regular file"),
        ("truncate -s 8G hotcell.toml", "over 256 KiB"),
        ("ln -s ../.gitconfig hotcell.toml", "leads out of the workspace"),
        ("ln -s hotcell.toml hotcell.toml", "loop of symlinks"),
        ("{ printf 'a='; printf '[%.0s' {1..50000}; } >hotcell.toml", "not valid TOML"),
        (r#"echo '"\u001b[2J\n" = 1' >hotcell.toml"#, r#""\u{1b}[2J\n""#),
    ] {
        lab.host(&format!("rm -rf hotcell.toml; {make}")).ok();
        lab.hotcell(&["policy", "show"]).refused(words);
    }
}

#[test]
fn trust_shows_what_widens_and_holds_for_one_workspace() {
    let lab = Lab::new();
    assert!(lab.hotcell(&["trust"]).ok().contains("needs no trust"));
    for file in ["hotcell.toml", "~/clone/hotcell.toml"] {
        lab.write(file, "[env]\npass = [\"TOKEN\"]\n");
    }
    lab.hotcell(&["policy", "show"]).refused("env.pass = \"TOKEN\"").says("hotcell trust");
    let untrusted = || lab.hotcell(&["policy", "check", "--json"]).json()["untrusted"].take();
    assert_eq!(untrusted()[0]["key"], "env.pass");

    let unasked = lab.hotcell(&["trust"]);
    assert!(unasked.refused("--yes").stdout.contains("hotcell.toml:2"));
    lab.hotcell(&["policy", "show"]).refused("not trusted");

    lab.hotcell(&["trust", "--yes"]).ok();
    assert_eq!(untrusted(), json!([]));
    assert!(lab.hotcell(&["policy", "show"]).ok().contains("\"TOKEN\""));
    lab.hotcell(&["policy", "show", "--workspace", "../clone"]).refused("not trusted");
}

/// Runs `program` where /etc holds nothing but the lab's `~/operator`, as /etc/hotcell.
fn with_operator(lab: &Lab, program: impl AsRef<std::ffi::OsStr>, args: &[&str]) -> Outcome {
    let mut bwrap = lab.command(hotcell_tests::bwrap());
    bwrap.args(["--dev-bind", "/", "/", "--tmpfs", "/etc", "--ro-bind"]);
    Outcome::of(bwrap.arg(lab.path("~/operator")).arg("/etc/hotcell").arg(program).args(args))
}

#[test]
fn the_operators_files_are_read_from_etc() {
    let lab = Lab::new();
    lab.write("~/operator/policy.toml", "limits.cpus = 2");
    lab.write("~/operator/ceiling.toml", "mount = []\nlimits.pids = 100");
    if with_operator(&lab, "true", &[]).status != 0 {
        return skip("bwrap cannot make a mount namespace");
    }
    let show = || with_operator(&lab, hotcell_binary(), &["policy", "show", "--json"]);
    lab.policy("limits.pids = 9000");
    let limits = &show().json()["policy"]["limits"];
    assert_eq!((&limits["pids"], &limits["cpus"]), (&json!(100), &json!(2.0)));
    lab.policy("mount.host = '~/operator'");
    show().refused("beyond the operator's ceiling");
}

#[test]
fn a_cell_starts_only_once_trusted_and_gets_what_was_asked() {
    let mut lab = Lab::new();
    lab.set_env("PASSED", "1");
    lab.set_env("WITHHELD", "2");
    lab.write("~/data/file", "4");
    lab.write(".env.sandbox", "FROM_FILE=3$WITHHELD\n");
    lab.write(
        "hotcell.toml",
        "mount = { host = '~/data', guest = '/data' }\n\
         env = { pass = ['PASS*'], files = ['.env.sandbox'], set = { SET = 5 } }",
    );
    let line = "touch ran; echo $PASSED ${WITHHELD-no} $FROM_FILE $(cat /data/file) $SET";
    lab.cell(line).refused("hotcell trust");
    assert!(!lab.exists("ran"));
    lab.hotcell(&["trust", "--yes"]).ok();
    assert_eq!(lab.cell(line).ok(), "1 no 3$WITHHELD 4 5");
}

#[test]
fn the_readonly_policy_keeps_the_workspace_as_it_is() {
    let lab = Lab::new();
    lab.hotcell(&["run", "--policy", "readonly", "--", "touch", "made"]).denied("Read-only");
    assert!(!lab.exists("made"));
    lab.hotcell(&["run", "--", "touch", "made"]).ok();
    assert!(lab.exists("made"));
}

#[test]
fn a_second_view_of_the_workspace_keeps_its_rules() {
    let lab = Lab::new();
    lab.write(".env", "KEY=secret");
    lab.write(".envrc", "");
    lab.write("plain", "open");
    lab.policy("mount = { host = '~/project', guest = '/again', mode = 'rw' }");
    assert_eq!(lab.cell("cat /again/plain && echo >>/again/plain").ok(), "open");
    lab.cell("cat /again/.env").withheld();
    lab.cell("echo x >>/again/.envrc").says("proposal");
    assert_eq!(lab.read(".envrc"), "");
}
