//! Readers of the values that have no module of their own.

use std::ops::RangeInclusive;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use hotcell_protocol::message::Reserve;

use super::VERSION;
use crate::document::Item;
use crate::layer::Sourced;
use crate::pattern::{Pattern, Rule};
use crate::source::Located;
use crate::units::{format_size, parse_duration, parse_size};
use crate::wording::quoted;

pub fn file(item: &Item) -> Result<Sourced<Located>> {
    Ok(item.sourced(item.located()?))
}

pub fn word(item: &Item) -> Result<Sourced<String>> {
    Ok(item.sourced(item.word()?.to_owned()))
}

pub fn version(item: &Item) -> Result<()> {
    match item.number()? {
        version if version == f64::from(VERSION) => Ok(()),
        version => Err(item.error(format!(
            "this hotcell reads version {VERSION}, not {version}\n\
             Upgrade hotcell, or correct the number."
        ))),
    }
}

pub fn pattern(item: &Item) -> Result<Pattern> {
    let pattern = item.word()?.to_owned();
    let rule = Rule { pattern, origin: item.origin(), shipped: item.is_shipped() };
    item.blame(Pattern::parse(rule, &item.places().home))
}

/// The path beneath the cell's home.
pub fn persist(item: &Item) -> Result<Sourced<PathBuf>> {
    let text = item.word()?;
    let plain = |path: &&Path| path.components().all(|part| matches!(part, Component::Normal(_)));
    match Path::new(text).strip_prefix("~").ok().filter(plain) {
        Some(path) => Ok(item.sourced(path.components().collect())),
        None => Err(item.error(format!(
            "{} is not beneath ~/\nOnly the cell's home lasts; use a mount for other folders.",
            quoted(text)
        ))),
    }
}

pub fn size(item: &Item, least: u64) -> Result<Sourced<u64>> {
    let text = item.text()?;
    match item.blame(parse_size(&text))? {
        bytes if bytes >= least => Ok(item.sourced(bytes)),
        _ => Err(item.error(format!(
            "{} is less than {}\nA number alone is bytes; write a unit, as in \"512MiB\".",
            quoted(&text),
            format_size(least)
        ))),
    }
}

pub fn reserve(item: &Item) -> Result<Sourced<Reserve>> {
    let bytes = match size(item, 0)?.value {
        0 => 0,
        _ => size(item, 64 << 10)?.value,
    };
    Ok(item.sourced(Reserve::exactly(bytes)))
}

pub fn idle(item: &Item) -> Result<Sourced<Duration>> {
    let text = item.text()?;
    match item.blame(parse_duration(&text))? {
        time if time.as_secs() > 0 => Ok(item.sourced(time)),
        _ => Err(item.error(format!("{} is under a second", quoted(&text)))),
    }
}

pub fn hook(item: &Item) -> Result<Sourced<String>> {
    match item.word()? {
        "" => Err(item.error("the command is empty")),
        line if line.contains('\0') => Err(item.error("a command cannot hold a NUL character")),
        line => Ok(item.sourced(line.to_owned())),
    }
}

pub fn pids(item: &Item) -> Result<Sourced<u32>> {
    // The most that Linux can have.
    match within(item, 1.0..=4_194_304.0)? {
        count if count.fract() == 0.0 => Ok(item.sourced(count as u32)),
        count => Err(item.error(format!("{count} is not a whole number"))),
    }
}

pub fn within(item: &Item, range: RangeInclusive<f64>) -> Result<f64> {
    let number = item.number()?;
    if range.contains(&number) {
        return Ok(number);
    }
    Err(item.error(format!("{number} is not between {} and {}", range.start(), range.end())))
}
