//! Sizes and durations, as people type them.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use hotcell_protocol::message::Reserve;

use super::wording::quoted;

const SIZE_UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];

/// Far beyond any use, and far from overflowing what it is added or multiplied into.
const LARGEST_SIZE: f64 = (1u64 << 53) as f64;
const LONGEST_SECONDS: f64 = 10.0 * 365.0 * 86_400.0;

/// Reads a size into bytes. Every unit is binary, as it is for memory everywhere: `2G`, `2 GB` and
/// `2gib` are equal.
pub fn parse_size(text: &str) -> Result<u64> {
    let size = quantity(text).and_then(|(number, unit, rest)| {
        let power = match unit.as_str() {
            "" | "b" | "byte" | "bytes" => 0,
            "k" | "kb" | "ki" | "kib" => 1,
            "m" | "mb" | "mi" | "mib" => 2,
            "g" | "gb" | "gi" | "gib" => 3,
            "t" | "tb" | "ti" | "tib" => 4,
            _ => return None,
        };
        rest.is_empty().then(|| number * 1024f64.powi(power))
    });
    let Some(size) = size else {
        bail!(
            "{} is not a size\nWrite a number and K, M, G or T, such as \"512MiB\" or \"1.5GiB\".",
            quoted(text)
        )
    };
    ensure!(size <= LARGEST_SIZE, "the size {} is too large", quoted(text));
    Ok(size as u64)
}

/// Writes `bytes` in the largest unit that holds it exactly.
pub fn format_size(bytes: u64) -> String {
    let power = (bytes.trailing_zeros() as usize / 10).min(SIZE_UNITS.len() - 1);
    format!("{}{}", bytes >> (10 * power), SIZE_UNITS[power])
}

/// Says what is kept free of a disk, as in "1GiB of each disk".
pub fn format_reserve(reserve: Reserve) -> String {
    let [least, most] = [reserve.least, reserve.most].map(format_size);
    match reserve.least {
        bytes if bytes == reserve.most => most,
        0 => format!("a tenth (at most {most})"),
        _ => format!("a tenth ({least} to {most})"),
    }
}

/// Reads `30s`, `1.5 h` or `1h30m`. A number alone is seconds.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let Some(seconds) = seconds(text) else {
        bail!(
            "{} is not a duration\nWrite a number and ms, s, m, h or d, such as 30s or 1h30m.",
            quoted(text)
        )
    };
    ensure!(seconds >= 0.001, "the duration {} is under a millisecond", quoted(text));
    ensure!(seconds <= LONGEST_SECONDS, "the duration {} is over ten years", quoted(text));
    Ok(Duration::from_millis((seconds * 1000.0).round() as u64))
}

/// Writes `time` in the largest unit that holds it exactly.
pub fn format_duration(time: Duration) -> String {
    let millis = time.as_millis();
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")];
    let exact = units.into_iter().find(|&(scale, _)| millis.is_multiple_of(scale));
    let (scale, unit) = exact.unwrap_or((1, "ms"));
    format!("{}{unit}", millis / scale)
}

fn seconds(text: &str) -> Option<f64> {
    let (mut total, mut left) = (0.0, text);
    loop {
        let (number, unit, rest) = quantity(left)?;
        let scale = match unit.as_str() {
            // The 30 of `1h30` is not seconds.
            "" if left == text && rest.is_empty() => 1.0,
            "ms" | "msec" | "millisecond" | "milliseconds" => 0.001,
            "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
            "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
            "h" | "hr" | "hrs" | "hour" | "hours" => 3600.0,
            "d" | "day" | "days" => 86_400.0,
            _ => return None,
        };
        total += number * scale;
        if rest.is_empty() {
            return Some(total);
        }
        left = rest;
    }
}

/// Splits off a leading number and its unit, in lower case. A comma is never part of a number:
/// `1,024` has two readings.
fn quantity(text: &str) -> Option<(f64, String, &str)> {
    let (number, rest) = split_while(text, |c| c.is_ascii_digit() || matches!(c, '.' | '_'));
    let (unit, rest) = split_while(rest, char::is_alphabetic);
    Some((number.replace('_', "").parse().ok()?, unit.to_ascii_lowercase(), rest.trim_start()))
}

fn split_while(text: &str, keep: impl Fn(char) -> bool) -> (&str, &str) {
    let text = text.trim_start();
    text.split_at(text.find(|c| !keep(c)).unwrap_or(text.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_size_is_binary() {
        for text in ["2G", "2 GB", "2gib", " 2\u{a0}Gi ", "2048m", "2.0g", "2_147_483_648"] {
            assert_eq!(parse_size(text).unwrap(), 2 << 30, "{text}");
        }
        assert_eq!(parse_size("1.5k").unwrap(), 1536);
    }

    #[test]
    fn what_is_not_plainly_a_size_is_refused() {
        for text in ["", "G", "-1G", "1,5G", "1,024M", "2 G B", "2X", "1e9", "50%", "99999999T"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_formatted_size_reads_back() {
        assert_eq!(format_size(3 << 29), "1536MiB");
        for bytes in [1, 1025, 4096, 5 << 30, 1 << 52] {
            assert_eq!(parse_size(&format_size(bytes)).unwrap(), bytes);
        }
    }

    #[test]
    fn durations_take_units_and_add_up() {
        let cases = [("30", 30_000), ("0.3s", 300), ("250ms", 250), ("1h 30M", 5_400_000)];
        for (text, millis) in cases {
            assert_eq!(parse_duration(text).unwrap().as_millis(), millis, "{text}");
            let time = Duration::from_millis(millis as u64);
            assert_eq!(parse_duration(&format_duration(time)).unwrap(), time);
        }
        for text in ["", "0", "-1s", "1h30", "1 2", "1:30", "soon", "1,5s", "99999999999d"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
