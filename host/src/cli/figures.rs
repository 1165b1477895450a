//! How `status`, `ls` and `top` word what they show.

use hotcell_session::JobStatus;

/// To about three digits.
pub fn size(bytes: u64) -> String {
    let units = ["KiB", "MiB", "GiB", "TiB"];
    let mut amount = bytes as f64 / 1024.0;
    let mut unit = 0;
    while amount >= 999.5 && unit + 1 < units.len() {
        (amount, unit) = (amount / 1024.0, unit + 1);
    }
    let decimals = usize::from(unit > 0 && amount < 9.95);
    format!("{amount:.decimals$}{}", units[unit])
}

pub fn span(millis: u64) -> String {
    match millis / 1000 {
        s @ ..60 => format!("{s}s"),
        s @ ..3600 => format!("{}m{:02}s", s / 60, s % 60),
        s @ ..86_400 => format!("{}h{:02}m", s / 3600, s / 60 % 60),
        s => format!("{}d{:02}h", s / 86_400, s / 3600 % 24),
    }
}

/// A dash stands for what is not known.
pub fn maybe<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or("-".to_owned(), show)
}

pub fn job_state(job: &JobStatus) -> String {
    match job.exit_code {
        _ if job.left_running => "left running".to_owned(),
        Some(code) if job.state == "exited" => format!("exited {code}"),
        _ => job.state.replace('_', " "),
    }
}

/// Columns as wide as their widest entry. The last may hold any characters, as it is not padded.
pub fn table<const N: usize>(
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = [heading.map(str::to_owned)].into_iter().chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let widths: Vec<_> = (0..N - 1).map(width).chain([0]).collect();
    let line = |row: &[String; N]| {
        let padded = row.iter().zip(&widths).map(|(text, width)| format!("{text:width$}"));
        padded.collect::<Vec<_>>().join("  ")
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_stay_short() {
        let sizes = [0, 999 << 10, 1000 << 10, 15 << 20, 3 << 29].map(size);
        assert_eq!(sizes, ["0KiB", "999KiB", "1.0MiB", "15MiB", "1.5GiB"]);
        assert_eq!(
            [59, 61, 3660, 90_000].map(|s| span(s * 1000)),
            ["59s", "1m01s", "1h01m", "1d01h"]
        );
    }
}
