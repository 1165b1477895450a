//! Which of the person's settings a cell's git takes over. The lists are in
//! policies/guard/git.toml.

use std::path::Path;

use hotcell_credentials::{mentions_a_credential, without_any, without_tokens};
use hotcell_places::Places;

use super::allowed::{LISTS, is_listed};
use super::commands::has_password;
use super::config::Setting;
use super::logins::cleaned;
use super::outline::Line;

/// Whether the key is one for a cell, which `has_host_programs` or those of an image or another
/// machine.
pub fn is_wanted(setting: &Setting, has_host_programs: bool) -> bool {
    let lists = &LISTS.carried;
    if is_listed(setting, &lists.editors) {
        let command = String::from_utf8_lossy(setting.value.as_deref().unwrap_or_default());
        return has_host_programs && is_terminal_editor(&command);
    }
    if is_listed(setting, &lists.viewers) {
        return has_host_programs;
    }
    names_a_file(setting)
        || (is_listed(setting, &lists.keys) && !is_listed(setting, &lists.withheld))
}

/// Whether `command` starts an editor that needs no desktop.
pub fn is_terminal_editor(command: &str) -> bool {
    let program = Path::new(command.split_whitespace().next().unwrap_or_default());
    LISTS.carried.terminal_editors.iter().any(|name| program.ends_with(name))
}

/// Whether the setting says who makes a commit.
pub fn is_identity(setting: &Setting) -> bool {
    matches!(&*setting.section, "user" | "author" | "committer")
}

/// Whether the value is the path of a file or folder that git reads.
pub fn names_a_file(setting: &Setting) -> bool {
    LISTS.carried.files.contains_key(&setting.name())
}

/// Whether `line` may bring the host's `file` into a cell. A project's settings can come with an
/// archive, so what they name must be named like a file of that kind.
pub fn may_name(line: &Line, file: &Path, places: &Places) -> bool {
    let mut words = LISTS.carried.files.get(&line.setting.name()).into_iter().flatten();
    let end = hotcell_fs::trace(file).end;
    let name = end.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    words.any(|word| name.contains(word)) || !line.is_of_a_project(places)
}

/// `setting` as a cell may see it. A URL loses its login. Any other value that may hold a
/// credential is left out whole, since half a command would do something else.
pub fn without_credential(setting: &Setting) -> Option<Setting> {
    if is_identity(setting) {
        return Some(setting.clone());
    }
    let kept = cleaned(setting.clone())?;
    let text = |bytes: &Option<Vec<u8>>| {
        String::from_utf8_lossy(bytes.as_deref().unwrap_or_default()).into_owned()
    };
    let (subsection, value) = (text(&kept.subsection), text(&kept.value));
    let is_url = kept.section == "url" || kept.key.ends_with("url");
    let is_shell = kept.section == "alias" && value.starts_with('!');
    let is_clean = (is_url || kept == *setting)
        && !may_hold_credential(&subsection, false)
        && !may_hold_credential(&value, is_shell);
    is_clean.then_some(kept)
}

/// Whether `value` may hold a credential. In a line that `is_shell`, one can take any form, so a
/// word such as `token` is enough.
pub fn may_hold_credential(value: &str, is_shell: bool) -> bool {
    let words: Vec<_> = value.split(|c: char| c.is_whitespace() || "'\"".contains(c)).collect();
    let mut addresses = words.iter().filter_map(|word| word.split_once("://"));
    without_any(value.as_bytes()) != value.as_bytes()
        || addresses.any(|(scheme, rest)| scheme != "file" && without_tokens(rest) != rest)
        || (is_shell && mentions_a_credential(value))
        || has_password(value)
}
