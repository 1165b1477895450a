//! Git's configuration, without the credentials that it may hold.

use std::path::{Path, PathBuf};

use hotcell_credentials::{Cause, Verdict};

use super::config::{self, Setting};
use super::paths;

const HEADING: &str = "# hotcell shows this file without its credentials.\n";

/// What [`without_credentials`] makes of one file of git's configuration.
pub struct CleanedConfig {
    /// What a cell may see of the file.
    pub verdict: Verdict,
    /// Whether the file includes others.
    pub has_includes: bool,
}

/// Judges the `text` of one file of git's configuration, and cleans it if it holds a credential.
pub fn without_credentials(text: &[u8]) -> CleanedConfig {
    let Some(settings) = config::parse(text) else {
        return CleanedConfig { verdict: Verdict::Withheld(Cause::Malformed), has_includes: false };
    };
    let has_includes = settings.iter().any(|setting| setting.section.starts_with("include"));
    let kept: Vec<_> = settings.iter().cloned().filter_map(cleaned).collect();
    // An old token often survives in a comment, and a copy has none.
    let has_one = |line: &[u8]| {
        let start = line.iter().position(|byte| b"#;".contains(byte));
        start.is_some_and(|at| hotcell_credentials::without_any(&line[at..]) != line[at..])
    };
    let verdict = match kept == settings && !text.split(|&byte| byte == b'\n').any(has_one) {
        true => Verdict::Open,
        false => Verdict::Cleaned([HEADING.as_bytes(), &config::render(&kept)].concat()),
    };
    CleanedConfig { verdict, has_includes }
}

/// Every file that git may read because it reads `file`.
pub fn included_by(file: &Path, home: &Path) -> Vec<PathBuf> {
    paths::reach(vec![file.to_owned()], home, |_| true).files.split_off(1)
}

/// Whether [`without_credentials`] would change this setting or leave it out.
pub fn holds_credential(setting: &Setting) -> bool {
    cleaned(setting.clone()).as_ref() != Some(setting)
}

/// None if the whole setting is a credential.
pub(crate) fn cleaned(mut setting: Setting) -> Option<Setting> {
    let value = setting.value.as_deref().unwrap_or_default();
    let is_secret = matches!(&*setting.key, "extraheader" | "key" | "oauth")
        || hotcell_credentials::is_field(&setting.key, value);
    if is_secret && !value.is_empty() && setting.section != "alias" {
        return None;
    }
    // Names of branches and refspecs such as `refs/heads/auth:refs/x` only look like credentials.
    if matches!(&*setting.key, "fetch" | "push" | "merge") {
        return Some(setting);
    }
    if setting.section != "branch" {
        setting.subsection = setting.subsection.as_deref().map(hotcell_credentials::without_logins);
    }
    setting.value = setting.value.as_deref().map(|value| {
        // A proxy needs no scheme, so its login is in no URL.
        let has_scheme = memchr::memmem::find(value, b"://").is_some();
        match memchr::memrchr(b'@', value).filter(|_| setting.key == "proxy" && !has_scheme) {
            Some(at) => value[at + 1..].to_vec(),
            None if setting.section == "credential" || value.starts_with(b"http") => {
                hotcell_credentials::without_any(value)
            }
            None => hotcell_credentials::without_logins(value),
        }
    });
    Some(setting)
}
