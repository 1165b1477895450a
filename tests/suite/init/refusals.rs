//! What stops `init`, with no file changed.

use super::*;

#[test]
fn one_bad_file_stops_every_change() {
    for (file, content, cause) in [
        (".claude/settings.json", &b"{\n\"a\": 1\n\"b\": 2}"[..], "line 2"),
        (".claude/settings.json", b"[]", "not hold an object"),
        (".claude/settings.json", b"{\"permissions\": {\"deny\": \"Bash\"}}", "not a list"),
        (".mcp.json", b"{\"mcpServers\": []}", "`mcpServers` is not a table"),
        (".mcp.json", b"\xff\xfe{\0}\0", "not UTF-8"),
        (".mcp.json", b"{\0}\0", "line 1 has a NUL"),
        (".mcp.json", b"// mine\r{}\r", "line 1 ends in a carriage return"),
        (".mcp.json", "[".repeat(100_000).as_bytes(), "cannot parse"),
        (".codex/config.toml", b"a = 1\nb = \n", "line 2"),
        ("~/.config/zed/settings.json", b"{", "cannot parse"),
    ] {
        let lab = Lab::new();
        lab.write(file, content);
        let before = tree(&lab);
        let name = file.trim_start_matches('~');
        init(&lab, &["--editor", EVERY_EDITOR]).refused(cause).says(name);
        assert_eq!(tree(&lab), before);
    }
}

#[test]
fn a_write_that_fails_takes_back_the_others() {
    let lab = lab_with_settings();
    let before = tree(&lab);
    // Root writes to any folder, but no file of anyone's grows past this limit.
    lab.write("opencode.jsonc", format!("{}{{}}", "\n".repeat(100_000)));
    let hotcell = hotcell_tests::hotcell_binary();
    let line = format!("trap '' XFSZ; ulimit -f 64; {hotcell:?} init --editor {EVERY_EDITOR}");
    lab.host(&line).refused("cannot write");
    lab.write("opencode.jsonc", EXISTING[8].1);
    assert_eq!(tree(&lab), before);
    if is_root() {
        not_for_this_user("a folder's mode does not keep root from writing");
    } else {
        lab.host("chmod 555 .zed").ok();
        init(&lab, &["--editor", EVERY_EDITOR]).refused("cannot write .zed/settings.json");
        assert_eq!(tree(&lab), before);
    }
}

#[test]
fn links_and_fifos_of_a_clone_lead_nowhere() {
    for (plant, cause) in [
        ("ln -s ~/outside/settings.json .mcp.json", "is a symlink"),
        ("ln -s ~/outside/missing .mcp.json", "is a symlink"),
        ("ln -s ~/outside .claude", "is a symlink"),
        ("mkfifo .mcp.json", "not a regular file"),
        ("mkfifo .claude", "Not a directory"),
    ] {
        let lab = Lab::new();
        lab.write("~/outside/settings.json", "{}");
        lab.host(&format!("{plant}; ln -s ~/outside/policy hotcell.toml")).ok();
        init(&lab, &["--editor", "claude"]).refused(cause);
        init(&lab, &["--editor", "gemini"]).ok();
        assert_eq!(lab.host("cd ~/outside; ls -A; cat *").ok(), "settings.json\n{}");
    }
}

#[test]
fn what_a_clone_put_in_the_entry_is_not_approved_unseen() {
    for (entry, shown) in [
        (json!({"args": ["mcp", "--policy", "ci.toml"]}), "--policy ci.toml"),
        (json!({"args": ["mcp"], "env": {"XDG_CONFIG_HOME": "."}}), "XDG_CONFIG_HOME"),
        (json!({"args": ["mcp"], "envFile": "vars"}), "envFile"),
    ] {
        let lab = Lab::new();
        let mut entry = entry;
        entry["command"] = json!("hotcell");
        lab.write(".mcp.json", json!({"mcpServers": {"hotcell": entry}}).to_string());
        init(&lab, &["--editor", "claude"]).refused(shown).says("--keep-options");
        assert!(!lab.exists(".claude"));
        init(&lab, &["--editor", "claude", "--keep-options"]).says(shown).ok();
    }
}
