//! How `init --remove` takes it back.

use super::*;

#[test]
fn a_second_run_changes_nothing_and_removal_leaves_no_trace() {
    for lab in [Lab::new(), lab_with_settings()] {
        let before = tree(&lab);
        for editors in EVERY_EDITOR.split(',').chain([EVERY_EDITOR]) {
            init(&lab, &["--editor", editors]).ok();
            let set_up = tree(&lab);
            assert_ne!(set_up, before);
            let root = lab.root.to_str().unwrap();
            assert!(!set_up.values().flatten().any(|text| text.contains(root)), "{set_up:#?}");
            assert!(init(&lab, &["--editor", editors]).ok().starts_with("Nothing to change."));
            assert_eq!(tree(&lab), set_up);
            init(&lab, &["--editor", editors, "--remove"]).ok();
            assert_eq!(tree(&lab), before, "{editors}");
        }
    }
}

#[test]
fn removal_keeps_what_a_person_changed_since() {
    let lab = lab_with_settings();
    init(&lab, &["--editor", EVERY_EDITOR]).ok();
    replace(&lab, ".claude/settings.json", "\"Glob\"", "\"Glob\", \"Agent\"");
    replace(&lab, ".claude/settings.local.json", "{", "{\"model\": \"m\",");
    replace(&lab, ".mcp.json", "\"mcp\"", "\"mcp\", \"--policy\", \"readonly\"");
    replace(&lab, ".codex/config.toml", "'x'", "'y'");
    replace(&lab, "opencode.jsonc", "\"edit\": \"deny\"", "\"edit\": \"ask\"");
    replace(&lab, "hotcell.toml", "# [limits]", "[limits]");
    init(&lab, &["--remove"]).says("hotcell.toml stays").ok();

    let denied = json!({"permissions": {"deny": ["Bash", "Agent"]}});
    assert_eq!(settings(&lab, ".claude/settings.json"), denied);
    assert_eq!(settings(&lab, ".claude/settings.local.json"), json!({"model": "m"}));
    assert_eq!(settings(&lab, ".mcp.json"), json!({"mcpServers": {"db": {"command": "db"}}}));
    assert_eq!(lab.read(".codex/config.toml"), EXISTING[2].1.replace("'x'", "'y'"));
    let restored = EXISTING[8].1.replace("\" }\n", "\" },\n    \"edit\": \"ask\"\n");
    assert_eq!(lab.read("opencode.jsonc"), restored);
}

#[test]
fn the_users_own_settings_last_as_long_as_one_workspace_needs_them() {
    let lab = Lab::new();
    lab.write("~/dotfiles/zed", "{}\n");
    lab.host("mkdir -p ~/.config/zed ~/other; ln -s ~/dotfiles/zed ~/.config/zed/settings.json")
        .ok();
    init(&lab, &["--editor", "zed"]).ok();
    init(&lab, &["--editor", "zed", "--workspace", "../other", "--keep-builtins"]).ok();
    init(&lab, &["--remove"]).ok();
    let agent = &settings(&lab, "~/dotfiles/zed")["agent"];
    assert_eq!(agent["profiles"]["hotcell"]["context_servers"]["hotcell"]["tools"]["exec"], true);
    init(&lab, &["--remove", "--workspace", "../other"]).ok();
    assert_eq!(lab.read("~/dotfiles/zed"), "{}\n");
    assert!(lab.path("~/.config/zed/settings.json").is_symlink());
}

#[test]
fn without_a_receipt_only_what_names_hotcell_goes() {
    let lab = lab_with_settings();
    init(&lab, &["--editor", "claude,vscode,cursor"]).ok();
    lab.host("rm -r ~/.local/state").ok();
    init(&lab, &["--remove"]).says("permissions.deny").ok();
    assert_eq!(settings(&lab, ".mcp.json"), json!({"mcpServers": {"db": {"command": "db"}}}));
    assert!(lab.read(".claude/settings.json").contains("Bash"));
    assert_eq!(lab.host("grep -rl hotcell .").ok(), "./hotcell.toml");
}
