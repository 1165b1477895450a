//! What `doctor` says of an editor's settings.

use super::*;

#[test]
fn doctor_says_what_bypasses_the_cell() {
    let lab = lab_with_settings();
    init(&lab, &["--editor", EVERY_EDITOR]).ok();
    lab.write("~/.claude.json", r#"{"mcpServers": {"mail": {"url": "x"}}}"#);
    let found = findings(&lab);
    assert!(!found.contains("its own tools") && !found.contains("its web tools"), "{found}");
    assert_has(
        &found,
        &[
            "claude has hotcell",
            "opencode has hotcell, and its shell, file and web tools are set off",
            "claude other MCP servers bypass the cell: db, mail\n",
            "codex it ignores this folder's settings",
            "zed this may bypass the cell",
        ],
    );

    replace(&lab, ".claude/settings.json", "\"Edit\"", "\"Other\" /* c */");
    for file in [".claude/settings.json", ".claude/settings.local.json"] {
        replace(&lab, file, "WebSearch", "Other");
    }
    replace(&lab, ".codex/config.toml", "disabled", "live");
    replace(&lab, "opencode.jsonc", "\"list\": \"deny\"", "\"*\": \"ask\", \"list\": \"deny\"");
    replace(&lab, ".github/agents/hotcell.agent.md", "['", "['execute', '");
    replace(&lab, ".gemini/settings.json", "{", "{{");
    init(&lab, &["--editor", "cursor", "--remove"]).ok();
    let found = findings(&lab);
    assert!(!found.contains("cursor"), "{found}");
    assert_has(
        &found,
        &[
            "claude its own tools bypass the cell: Edit\n",
            "claude its web tools bypass the cell: WebSearch\n",
            "claude it ignores .claude/settings.json",
            "opencode its own tools bypass the cell: bash, edit, glob, grep, read\n",
            "codex its web tools bypass the cell: web_search\n",
            "vscode its own tools bypass",
            "gemini cannot parse .gemini/settings.json",
        ],
    );
}
