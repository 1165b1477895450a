//! The options that git saves for the rest of an operation.

use std::path::Path;

use hotcell_git::allowed::LISTS;
use hotcell_git::config::{self, Setting};

/// `content` without what is not known to be harmless. Git continues without that.
pub fn harmless(file: &Path, content: &[u8]) -> Vec<u8> {
    let (is_harmless, otherwise): (_, &[u8]) = if file.ends_with("strategy") {
        (is_strategy(content.strip_suffix(b"\n").unwrap_or(content)), b"ort\n")
    } else if file.ends_with("strategy_opts") {
        (are_listed(content, &LISTS.strategy_options), b"")
    } else if file.ends_with("apply-opt") {
        (are_listed(content, &LISTS.apply_options), b"")
    } else {
        return harmless_settings(content);
    };
    if is_harmless { content } else { otherwise }.to_vec()
}

/// A cherry-pick's or a revert's options are in the form of git's configuration.
fn harmless_settings(content: &[u8]) -> Vec<u8> {
    let Some(all) = config::parse(content) else { return Vec::new() };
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
    if is_plain { content.to_vec() } else { config::render(kept) }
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
