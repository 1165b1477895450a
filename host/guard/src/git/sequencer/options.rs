//! The options that git saves for the rest of an operation.

use std::path::Path;

use hotcell_fs::Stat;
use hotcell_git::allowed::LISTS;
use hotcell_git::config;
use hotcell_git::config::Setting;

use crate::pass::Pass;

/// The files that can name a program, or a file to write.
pub const FILES: [&str; 4] = ["strategy", "strategy_opts", "apply-opt", "opts"];

const REASON: &str = "the host's git would use this merge strategy or option when it continues, \
                      and it could run a program or write a file";

/// Takes what is not known to be harmless out of work's `file`. Git continues without it.
pub fn check(file: &Path, stat: &Stat, content: &[u8], pass: &mut Pass) {
    let is_harmless = if file.ends_with("strategy") {
        is_strategy(content.strip_suffix(b"\n").unwrap_or(content))
    } else if file.ends_with("strategy_opts") {
        are_listed(content, &LISTS.strategy_options)
    } else if file.ends_with("apply-opt") {
        are_listed(content, &LISTS.apply_options)
    } else if let Some(settings) = config::parse(content) {
        return check_settings(file, stat, content, &settings, pass);
    } else {
        false
    };
    if !is_harmless && !pass.defer(file) {
        pass.quarantine(file, REASON);
    }
}

/// A cherry-pick's or a revert's options are in the form of git's configuration.
fn check_settings(file: &Path, stat: &Stat, content: &[u8], all: &[Setting], pass: &mut Pass) {
    let is_harmless = |setting: &&Setting| {
        let value = setting.value.as_deref().unwrap_or_default();
        match &*setting.key {
            "strategy" => is_strategy(value),
            "strategy-option" => are_listed(value, &LISTS.strategy_options),
            _ => true,
        }
    };
    let kept: Vec<_> = all.iter().filter(is_harmless).collect();
    // Escapes and stray bytes are where git's parser and ours could disagree.
    let is_plain = kept.len() == all.len() && !content.iter().any(|it| b"\\\0\r".contains(it));
    let harmless = config::render(kept);
    if !is_plain && harmless != content && !pass.defer(file) {
        pass.replace_content(file, stat, content, &harmless, "lost an option", REASON);
    }
}

fn is_strategy(name: &[u8]) -> bool {
    LISTS.strategies.iter().any(|known| known.as_bytes() == name)
}

/// Whether each word is an option in `list`. A space ends a word here even within quotes, so that no
/// quoting can hide one.
fn are_listed(options: &[u8], list: &[String]) -> bool {
    String::from_utf8_lossy(options).split_ascii_whitespace().all(|word| {
        let name = word.split('=').next().unwrap_or_default().trim_matches(['\'', '"']);
        let name = name.trim_start_matches('-').trim_end_matches(|c: char| c.is_ascii_digit());
        list.iter().any(|known| known == name)
    })
}
