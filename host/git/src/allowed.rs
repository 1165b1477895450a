//! The shipped lists of harmless git settings.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::config::Setting;

/// The lists of policies/guard/git.toml, which says what each is for.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lists {
    repository: Vec<String>,
    url_schemes: Vec<String>,
    pub(crate) carried: Carried,
    cell: String,
    /// The folders within a git folder in which git follows symlinks.
    pub folders: Vec<String>,
    /// The names of the hooks that git runs.
    pub hooks: Vec<String>,
    /// The merge strategies that are built into git.
    pub strategies: Vec<String>,
    /// The harmless options of those strategies.
    pub strategy_options: Vec<String>,
    /// The harmless options that `git am` saves for `git apply`.
    pub apply_options: Vec<String>,
}

/// The table of that file about the settings that a cell's git takes over.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Carried {
    pub keys: Vec<String>,
    pub withheld: Vec<String>,
    pub viewers: Vec<String>,
    pub editors: Vec<String>,
    pub terminal_editors: Vec<String>,
    pub files: BTreeMap<String, Vec<String>>,
    pub passwords: BTreeMap<String, Vec<String>>,
}

/// The shipped lists, parsed at their first use.
pub static LISTS: LazyLock<Lists> = LazyLock::new(|| {
    let shipped = include_str!("../../../policies/guard/git.toml");
    toml::from_str(shipped).expect("the shipped git.toml is valid")
});

/// The configuration that every cell's git gets, as the text of a file.
pub fn cell_settings() -> &'static str {
    &LISTS.cell
}

/// Whether work may give a repository this setting, or take it away. The caller still has to check where
/// `core.worktree` leads.
pub fn in_a_repository(setting: &Setting) -> bool {
    let value = String::from_utf8_lossy(setting.value.as_deref().unwrap_or_default());
    match (&*setting.section, &*setting.key) {
        // Tests often set these to switch the feature off.
        ("core", "fsmonitor") => value == "false",
        ("core", "hookspath") => value == "/dev/null",
        _ if !is_listed(setting, &LISTS.repository) => false,
        // Git takes a URL wherever it takes a remote's name.
        (_, "url" | "pushurl" | "remote" | "pushremote" | "pushdefault") => is_plain_url(&value),
        ("submodule", "update") => matches!(&*value, "checkout" | "rebase" | "merge" | "none"),
        _ => true,
    }
}

pub(crate) fn is_listed(setting: &Setting, list: &[String]) -> bool {
    list.iter().any(|pattern| {
        let rest = pattern.strip_prefix(&*setting.section).and_then(|rest| rest.strip_prefix('.'));
        let Some(rest) = rest else { return false };
        match (rest.split_once('.'), &setting.subsection) {
            _ if rest == "*" => true,
            (None, None) => rest == setting.key,
            (Some((sub, key)), Some(actual)) => {
                key == setting.key && (sub == "*" || sub.as_bytes() == actual)
            }
            _ => false,
        }
    })
}

/// Whether `url` cannot make git run a program. `name::address` and unknown schemes make git run a
/// helper, and a leading dash reads as an option.
pub fn is_plain_url(url: &str) -> bool {
    let is_word = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
    let address = match url.split_once(':') {
        Some((name, rest)) if is_word(name) && rest.starts_with(':') => return false,
        Some((name, rest)) if is_word(name) && rest.starts_with("//") => {
            if !LISTS.url_schemes.iter().any(|scheme| scheme == name) {
                return false;
            }
            &rest[2..]
        }
        _ => url,
    };
    !address.starts_with('-') && !url.contains(char::is_control)
}

#[cfg(test)]
mod tests {
    use super::super::config::parse;
    use super::*;

    fn allows(text: &str) -> bool {
        parse(text.as_bytes()).unwrap().iter().all(in_a_repository)
    }

    #[test]
    fn keys_and_values_that_run_programs_are_not_allowed() {
        for url in ["https://example.org/a", "git@example.org:a", "../a", "ssh://[::1]/a"] {
            assert!(allows(&format!("[remote \"o\"]\nurl = {url}\n")), "{url}");
        }
        for url in ["ext::sh -c x", "helper://a", "-oProxyCommand=x:a", "ssh://-x/a"] {
            assert!(!allows(&format!("[remote \"o\"]\nurl = {url}\n")), "{url}");
            assert!(!allows(&format!("[branch \"b\"]\nremote = {url}\n")), "{url}");
        }
        assert!(allows("[submodule \"s\"]\nupdate = rebase\n[CORE]\nfileMode = true\n"));
        assert!(!allows("[submodule \"s\"]\nupdate = !x\n"));
        assert!(!allows("[core]\nfsmonitor = x\n"));
        assert!(!allows("[core \"x\"]\nbare = true\n"));
        assert!(!allows("[include]\npath = x\n"));
    }
}
