//! Setting editors up to work through hotcell.

mod claude;
pub mod clients;
mod doctor;
mod files;
mod launch;
mod native;
mod opencode;
mod refusals;
mod removal;
mod variables;
mod wrap;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use hotcell_tests::{Lab, Mcp, Outcome, is_root, not_for_this_user};
use serde_json::{Value, json};

const EVERY_EDITOR: &str = "claude,codex,cursor,vscode,gemini,zed,opencode";

/// Settings as people keep them.
const EXISTING: [(&str, &str); 9] = [
    (".mcp.json", "{\"mcpServers\":{\"db\":{\"command\":\"db\"}}}"),
    (
        ".claude/settings.json",
        "{\n    \"permissions\": {\n        \"deny\": [\"Bash\"]\n    }\n}\n",
    ),
    (
        ".codex/config.toml",
        "# mine\r\nmodel = 'x'\r\n\r\n[features]\r\nshell_tool = true # why\r\n",
    ),
    (".cursor/mcp.json", ""),
    (
        ".vscode/mcp.json",
        "\u{feff}// top\r\n{\r\n\t\"servers\": {\r\n\t\t\"b\": {}, // b\r\n\t},\r\n}",
    ),
    (".gemini/settings.json", "{\n  \"z\": 1.50,\n  /* é */\n  \"a\": \"\\u00e9\"\n}\n"),
    (".zed/settings.json", "// only a comment\n"),
    ("~/.config/zed/settings.json", "{\n  \"agent\": {\n    \"dock\": \"left\",\n  },\n}\n"),
    (
        "opencode.jsonc",
        "{\n  \"permission\": {\n    \"bash\": { \"z\": \"ask\", /* c */ \"a\": \"allow\" }\n  }\n}\n",
    ),
];

pub fn init(lab: &Lab, arguments: &[&str]) -> Outcome {
    lab.hotcell(&[&["init"], arguments].concat())
}

pub fn settings(lab: &Lab, file: &str) -> Value {
    serde_json::from_str(&lab.read(file)).unwrap()
}

/// What `doctor` finds, a line for each check.
fn findings(lab: &Lab) -> String {
    let report = lab.hotcell(&["doctor", "--json"]).json();
    let line = |check: &Value| format!("{} {}\n", check["name"], check["detail"]);
    report["checks"].as_array().unwrap().iter().map(line).collect::<String>().replace('"', "")
}

#[track_caller]
fn assert_has(found: &str, lines: &[&str]) {
    lines.iter().for_each(|line| assert!(found.contains(line), "{line} is not in {found}"));
}

fn lab_with_settings() -> Lab {
    let lab = Lab::new();
    for (file, text) in EXISTING {
        lab.write(file, text);
    }
    lab
}

/// Every folder and regular file in the home folder, but hotcell's own.
fn tree(lab: &Lab) -> BTreeMap<PathBuf, Option<String>> {
    let (mut found, mut pending) = (BTreeMap::new(), vec![lab.home.clone()]);
    while let Some(folder) = pending.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_file() {
                let text = String::from_utf8_lossy(&fs::read(&path).unwrap()).into_owned();
                found.insert(path, Some(text));
            } else if path.is_dir() && !path.ends_with(".local") {
                found.insert(path.clone(), None);
                pending.push(path);
            }
        }
    }
    found
}

fn replace(lab: &Lab, file: &str, old: &str, new: &str) {
    let text = lab.read(file);
    assert!(text.contains(old), "{text}");
    lab.write(file, text.replacen(old, new, 1));
}
