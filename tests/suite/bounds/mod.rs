//! Limits of docs/limits.md that no test of their own subject meets: each at its value, and beyond.

mod cells;
mod checkpoints;
mod files;
mod guard;
mod network;
mod settings;
mod state;

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|number| line(number) + "\n").collect()
}

/// `text`, and comments that make it `size` bytes long.
fn padded(text: &str, size: usize) -> String {
    let comments = ("#".repeat(999) + "\n").repeat(size / 1000 + 1);
    format!("{text}\n{}\n", &comments[..size - text.len() - 2])
}
