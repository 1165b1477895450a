//! OpenCode's rules, of which the last that matches wins, from whichever file.

use super::*;

const SHELL: &str = r#"{"action": "shell", "resource": "*", "effect": "allow"}"#;
const INNER: &str = ".opencode/opencode.json";

fn tools_left_on(lab: &Lab) -> Option<String> {
    let found = findings(lab);
    let rest = found.split_once("opencode its own tools bypass the cell: ")?.1;
    rest.lines().next().map(str::to_owned)
}

#[test]
fn a_rule_that_turns_the_shell_on_is_reported_and_outranked() {
    let list = format!(r#"{{"permissions": [{SHELL}]}}"#);
    let agents = format!(r#"{{"agents": {{"build": {list}}}}}"#);
    let agent = r#"{"agent": {"build": {"permission": {"bash": {"git *": "allow"}}}}}"#;
    // Each with the place of the denial that must outrank it.
    for (file, text, on, (denier, denial)) in [
        ("opencode.jsonc", &*list, "bash", ("opencode.jsonc", "/permissions/1/effect")),
        (INNER, &list, "bash", (INNER, "/permissions/1/effect")),
        ("~/.opencode/opencode.json", &list, "bash", (INNER, "/permission/bash")),
        (INNER, r#"{"tools": {"bash": true}}"#, "bash", (INNER, "/permission/bash")),
        (INNER, r#"{"permission": "allow"}"#, "bash, edit", (INNER, "/permission/shell**")),
        (
            INNER,
            r#"{"permission": {"bash": "deny", "b*": "ask"}}"#,
            "bash",
            (INNER, "/permission/bash**"),
        ),
        (INNER, &agents, "bash of the agent build", (INNER, "/agents/build/permissions/1/effect")),
        (
            "~/.config/opencode/opencode.json",
            agent,
            "bash of the agent build",
            ("opencode.json", "/agent/build/permission/bash"),
        ),
    ] {
        let lab = Lab::new();
        init(&lab, &["--editor", "opencode"]).ok();
        lab.write(file, text);
        if file == "opencode.jsonc" {
            lab.write(file, lab.read("opencode.json").replacen('{', &list.replace("]}", "],"), 1));
        }
        assert!(tools_left_on(&lab).is_some_and(|tools| tools.starts_with(on)), "{file}: {text}");
        init(&lab, &["--editor", "opencode"]).ok();
        assert_eq!(tools_left_on(&lab), None, "{file}: {text}");
        assert_eq!(settings(&lab, denier).pointer(denial), Some(&json!("deny")), "{file}: {text}");
        assert!(init(&lab, &["--editor", "opencode"]).ok().starts_with("Nothing to change."));
        init(&lab, &["--remove"]).ok();
        assert!(file == "opencode.jsonc" || lab.read(file) == text, "{file}: {text}");
        assert_eq!(lab.exists(INNER), file == INNER);
    }
}

#[test]
fn the_denials_move_behind_a_newer_rule_and_version_1_gets_no_list() {
    let lab = Lab::new();
    init(&lab, &["--editor", "opencode"]).ok();
    let written = settings(&lab, "opencode.json");
    assert!(written["permissions"].is_null() && written["permission"]["webfetch"] == "deny");
    assert!(!lab.exists(".opencode"));

    replace(&lab, "opencode.json", "{", r#"{"permissions": [],"#);
    init(&lab, &["--editor", "opencode"]).ok();
    let mut edited = settings(&lab, "opencode.json");
    let rule: Value = serde_json::from_str(SHELL).unwrap();
    edited["permissions"].as_array_mut().unwrap().push(rule.clone());
    lab.write("opencode.json", edited.to_string());
    assert_eq!(tools_left_on(&lab).unwrap(), "bash");
    init(&lab, &["--editor", "opencode"]).ok();
    assert_eq!(tools_left_on(&lab), None);
    assert_eq!(settings(&lab, "opencode.json")["permissions"][0], rule);
    init(&lab, &["--remove"]).ok();
    assert_eq!(settings(&lab, "opencode.json"), json!({"permissions": [rule]}));
}

#[test]
fn an_agent_in_markdown_that_allows_a_tool_is_reported() {
    let lab = Lab::new();
    init(&lab, &["--editor", "opencode"]).ok();
    lab.write(
        ".opencode/agents/a.md",
        "---\ndescription: ask\npermission:\n  bash: deny\n---\nallow",
    );
    assert_eq!(tools_left_on(&lab), None);
    replace(&lab, ".opencode/agents/a.md", "deny", "allow");
    assert!(tools_left_on(&lab).unwrap().ends_with("agents/a.md allows"));
}
