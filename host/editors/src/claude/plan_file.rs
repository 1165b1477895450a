//! Finds the one file in which Claude Code expects a session's plan.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use serde_json::Value;

const FIELD: &str = "planFilePath";

/// The plan file that Claude Code last named in this `transcript`. What a model or a tool says is
/// never an entry's own `attachment`, so neither can choose the file.
pub fn plan_file(transcript: &Path) -> Option<PathBuf> {
    let lines = BufReader::new(File::open(transcript).ok()?).lines().map_while(Result::ok);
    let named = lines.filter(|line| line.contains(FIELD)).filter_map(|line| {
        let entry: Value = serde_json::from_str(&line).ok()?;
        let is_sessions = entry["type"] == "attachment" && entry["isSidechain"] != true;
        entry["attachment"][FIELD].as_str().filter(|_| is_sessions).map(PathBuf::from)
    });
    named.last().filter(|file| file.is_absolute() && file.extension().is_some_and(|it| it == "md"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_clients_own_entry_names_the_file() {
        let entry = |path: &str| json!({"type": "attachment", "attachment": {FIELD: path}});
        let said = entry("/said.md");
        let lines = [
            entry("/old.md"),
            entry("/plan.md"),
            json!({"type": "user", "message": said, "toolUseResult": said.to_string()}),
            json!({"type": "attachment", "attachment": {"content": said}}),
        ];
        let transcript = tempfile::NamedTempFile::new().unwrap();
        assert_eq!(plan_file(transcript.path()), None);
        std::fs::write(&transcript, lines.map(|line| format!("{line}\n")).concat()).unwrap();
        assert_eq!(plan_file(transcript.path()), Some("/plan.md".into()));
    }
}
