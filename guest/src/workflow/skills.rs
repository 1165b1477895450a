//! Finds a project's skills. A skill is a folder with a `SKILL.md`, whose front matter names and
//! describes it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use hotcell_protocol::WirePath;
use hotcell_protocol::message::Skill;

const SKILL_FOLDERS: [&str; 7] = [
    ".agents/skills",
    ".claude/skills",
    ".codex/skills",
    ".cursor/skills",
    ".gemini/skills",
    ".github/skills",
    "skills",
];

/// How many entries of those folders are looked at, all together.
const MOST_ENTRIES: usize = 2000;
const FRONT_MATTER: usize = 8 << 10;
const LONGEST_NAME: usize = 100;
const LONGEST_DESCRIPTION: usize = 1024;

/// Lists the skills of `folders` by name. Of two with one name, the first in `folders` counts.
/// `read_head` returns at least the given number of bytes from the start of a text file.
pub fn find(
    folders: &[&Path],
    mut read_head: impl FnMut(&Path, usize) -> Option<String>,
) -> Vec<Skill> {
    let parents = folders.iter().flat_map(|folder| SKILL_FOLDERS.map(|name| folder.join(name)));
    let mut skills = BTreeMap::new();
    for folder in parents.flat_map(entries).take(MOST_ENTRIES) {
        let path = folder.join("SKILL.md");
        let Some(text) = read_head(&path, FRONT_MATTER) else { continue };
        let mut name = field(&text, "name")
            .unwrap_or_else(|| folder.file_name().unwrap_or_default().display().to_string());
        name.truncate(name.floor_char_boundary(LONGEST_NAME));
        let mut description = field(&text, "description").unwrap_or_default();
        description.truncate(description.floor_char_boundary(LONGEST_DESCRIPTION));
        let skill = Skill { name: name.clone(), description, path: WirePath::new(path) };
        skills.entry(name).or_insert(skill);
    }
    skills.into_values().collect()
}

fn entries(parent: PathBuf) -> Vec<PathBuf> {
    let entries = fs::read_dir(parent).into_iter().flatten().map_while(Result::ok);
    let mut paths: Vec<_> = entries.take(MOST_ENTRIES).map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// A text field of the front matter, on one line. Much of what people write there is not valid
/// YAML (`description: Use when: …`), so a parser would lose skills that their agents accept.
fn field(text: &str, key: &str) -> Option<String> {
    let mut lines = text.lines();
    lines.next().filter(|line| line.trim_end() == "---")?;
    let mut lines = lines.take_while(|line| line.trim_end() != "---");
    let first = lines.find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?.trim();
    let is_block = first.starts_with(['>', '|']) && first.len() <= 3;
    let rest = lines.take_while(|line| line.is_empty() || line.starts_with([' ', '\t']));
    let lines = (!is_block).then_some(first).into_iter().chain(rest);
    let value = lines.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ");
    let between = |quote| value.strip_prefix(quote)?.strip_suffix(quote).filter(|_| !is_block);
    let value = match (between('"'), between('\'')) {
        (Some(inner), _) => serde_json::from_str(&value).unwrap_or_else(|_| inner.to_owned()),
        (_, Some(inner)) => inner.replace("''", "'"),
        _ => value,
    };
    (!value.is_empty()).then_some(value)
}

#[cfg(test)]
mod tests {
    use super::field;

    #[test]
    fn a_description_is_read_in_each_way_of_writing_it() {
        for (written, meant) in [
            ("Use when: tests fail", "Use when: tests fail"),
            (r#""Say \"hi\"""#, r#"Say "hi""#),
            ("'It''s short'", "It's short"),
            (">-\n  Two\n\n  lines\nother: x", "Two lines"),
            ("|\r\n  \"Quoted\"\r", "\"Quoted\""),
            ("One\n  more", "One more"),
        ] {
            let text = format!("---\nname: n\ndescription: {written}\n---\n  body\n");
            assert_eq!(field(&text, "description").as_deref(), Some(meant));
        }
        assert_eq!(field("---\nname: n\n---\ndescription: body\n", "description"), None);
        assert_eq!(field("name: n\n", "name"), None);
    }
}
