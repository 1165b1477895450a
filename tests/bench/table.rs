//! The report, in the Markdown of docs/performance.md.

use std::time::Duration;
use std::{fs, thread};

use crate::rows::{Figure, Row};

pub const HEADING: &str = "\
| Row | Measures | hotcell | Baseline | Ratio | At most | Goal |
|---|---|--:|--:|--:|--:|--:|";

pub fn machine() -> String {
    let processors = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = processors.lines().find_map(|line| line.strip_prefix("model name\t: "));
    format!(
        "{}, {} cores, Linux {}, as {}:",
        model.unwrap_or(std::env::consts::ARCH),
        thread::available_parallelism().map_or(1, usize::from),
        rustix::system::uname().release().to_string_lossy(),
        if hotcell_tests::is_root() { "root" } else { "an ordinary user" },
    )
}

pub fn line(row: &Row, figure: &Figure) -> String {
    let score = figure.score();
    let (figures, unit) = match *figure {
        Figure::Times { subject, baseline } => {
            (format!("{} | {} | {score:.3}x", shown(subject), shown(baseline)), "x")
        }
        Figure::Added { subject, baseline } => {
            (format!("{} | {} | +{score:.2} ms", shown(subject), shown(baseline)), " ms")
        }
        Figure::Absent(why) => (format!("{why} | |"), ""),
        Figure::Mebibytes(_) => (format!("{score:.2} MiB | |"), " MiB"),
        Figure::Sizes { subject, baseline } => {
            (format!("{subject:.1} MiB | {baseline:.1} MiB | {score:.3}x"), "x")
        }
    };
    let [most, goal] = [row.at_most, row.goal].map(|bound| match bound {
        Some(bound) if score > bound => format!(" {bound}{unit} **missed**"),
        Some(bound) => format!(" {bound}{unit}"),
        None => String::new(),
    });
    format!("| `{}` | {} | {figures} |{most} |{goal} |", row.name, row.measures)
}

fn shown(time: Duration) -> String {
    let milliseconds = time.as_secs_f64() * 1000.0;
    format!("{milliseconds:.*} ms", if milliseconds < 100.0 { 2 } else { 0 })
}
