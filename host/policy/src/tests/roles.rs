//! Roles and hidden tools, through the layers.

use hotcell_protocol::message::Program;

use super::*;

const GIT: &str = "[roles.r]\nread_only = true\ncommands = ['git diff', 'git log']";

fn runs(policy: &Policy, line: &str) -> bool {
    policy.role("r").unwrap().check_program(&Program::Shell(line.into())).is_ok()
}

#[test]
fn commands_are_prefixes_of_whole_words() {
    let policy = Machine::with(&[(USER, GIT)]).load();
    for line in [
        "git diff",
        "  git\tlog  -n 3\n",
        "'git' \"diff\" HEAD~1 @{u} -- *.rs",
        r#"git log --grep='a; $(b) | c' -G "end$" --format=%H \; "\$x""#,
    ] {
        assert!(runs(&policy, line), "{line}");
    }
    for line in [
        "",
        "git",
        "git difftool",
        "git push",
        "./git diff",
        "git -c a=b diff",
        "'git diff'",
        "git dif?",
        "git {diff,x}",
        "git diff\u{a0}x",
        "git diff\rid",
        "A=1 git diff",
        "env git diff",
        "! git diff",
        "{ git diff; }",
        "(git diff)",
        "git diff; id",
        "git diff&&id",
        "git diff & id",
        "git diff|sh",
        "git diff\nid",
        "git diff $(id)",
        "git diff `id`",
        "git diff \"$(id)\"",
        "git diff \"`id`\"",
        "git diff ${x}",
        "git diff $'\\''",
        "git diff <(id)",
        "git diff \"\\\\$(id)\"",
        "git diff >f",
        "git diff 2>&1",
        "git diff <f",
        "git diff <<<x",
        "git diff # '\nid #'",
        "git diff \\\\; id",
        "git diff 'open",
        "git diff\\\ntool",
    ] {
        assert!(!runs(&policy, line), "{line}");
    }
}

#[test]
fn a_workspace_narrows_a_role_freely_and_loosens_one_only_with_trust() {
    let machine = Machine::with(&[(USER, GIT)]);
    let narrow =
        "roles.reviewer.commands = ['ls']\nroles.r.commands = ['git log -p']\nroles.new = {}";
    machine.write(WORKSPACE, narrow);
    assert!(machine.load().role("reviewer").unwrap().filters());

    machine.write(WORKSPACE, "roles.reviewer.read_only = false");
    machine.refuses("roles = { reviewer.read_only = false }");
    machine.trust();
    assert!(!machine.load().role("reviewer").unwrap().read_only);

    machine.write(WORKSPACE, "roles.r.commands = ['git']");
    machine.refuses("not trusted");
    machine.trust();
    assert!(runs(&machine.load(), "git push"));
}

#[test]
fn a_workspace_cannot_add_to_the_list_of_a_later_layer_unseen() {
    let machine = Machine::with(&[(WORKSPACE, "roles.r.commands = ['sh']")]);
    assert!(runs(&machine.load(), "sh"));
    let file = machine.write("home/strict.toml", "roles.r.commands = []");
    let request = Request { file: Some(&file), ..Request::default() };
    assert!(format!("{:#}", machine.loader().load(&request).unwrap_err()).contains("not trusted"));
}

#[test]
fn the_ceiling_bounds_roles_and_hides_tools() {
    let ceiling = format!("tools.hide = 'memory'\n{GIT}");
    let machine = Machine::with(&[(CEILING, &ceiling), (USER, "roles.r.read_only = false")]);
    let policy = machine.load();
    assert!(policy.role("r").unwrap().read_only);
    assert!(runs(&policy, "git diff") && !runs(&policy, "git push"));
    assert_eq!(policy.hidden_tools, ["memory"]);
    machine.write(USER, "roles.r.commands = ['git diff --stat']");
    assert!(!runs(&machine.load(), "git log"));
    machine.write(USER, "roles.r.commands = ['git']");
    machine.refuses("beyond the operator's ceiling");
}

#[test]
fn no_layer_brings_a_hidden_tool_back() {
    let machine = Machine::with(&[(USER, "tools.hide = ['exec']"), (WORKSPACE, "tools.hide = []")]);
    assert_eq!(machine.load().hidden_tools, ["exec"]);
    machine.write(WORKSPACE, "tools.hide = ['!exec']");
    machine.refuses("is not one of");
}

#[test]
fn roles_count_in_the_digest_and_slips_are_named() {
    let machine = Machine::with(&[(USER, "roles.r = {}")]);
    let any = machine.load().digest();
    machine.write(USER, "roles.r.commands = []");
    assert_ne!(machine.load().digest(), any);
    assert!(!runs(&machine.load(), "true"));
    for (text, words) in [
        ("roles.r.readonly = true", "\"roles.r.read_only\""),
        ("roles.r.commands = ['git *']", "a pattern"),
        ("roles.r.commands = ['a && b']", "chains"),
        ("roles.r.commands = ['']", "empty"),
        ("roles.'a.b' = {}", "a role's name"),
    ] {
        machine.write(USER, text);
        machine.refuses(words);
    }
}
