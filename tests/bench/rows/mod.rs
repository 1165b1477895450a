//! The rows of the table. A new one is a constant in its subject's module, and an entry in [`ROWS`].

mod build;
mod call;
mod checkpoints;
mod container;
mod files;
mod memory;
mod network;
mod output;
mod remote;
mod scale;
mod start;
mod unpack;

use std::time::Duration;

pub const ROWS: &[Row] = &[
    start::SMALL,
    start::CODEX,
    start::SCOPE,
    start::LARGE,
    start::PRIVATE_FOLDER,
    start::SERVER,
    call::WARM,
    call::BESIDE_FLOOD,
    files::READ,
    files::SEARCH,
    files::RIPGREP,
    output::SMALL_WRITES,
    output::LARGE_WRITES,
    network::DOWNLOAD,
    network::CONNECTION,
    checkpoints::FIRST,
    checkpoints::CHANGE,
    checkpoints::CHANGE_FLAT,
    checkpoints::WARM,
    checkpoints::CHUNKS,
    checkpoints::DIFF,
    checkpoints::UNDO,
    build::CARGO,
    unpack::DISK,
    unpack::TMPFS,
    memory::FURTHER_CELL,
    scale::CELLS_TIME,
    scale::CELLS_MEMORY,
    scale::JOBS_TIME,
    scale::JOBS_MEMORY,
    container::WARM,
    container::START,
    remote::SYNC,
];

pub struct Row {
    pub name: &'static str,
    /// The subject, and what it is compared with.
    pub measures: &'static str,
    /// A [`Figure::score`] above this fails the benchmark.
    pub at_most: Option<f64>,
    /// A stricter one to tune towards, which fails nothing.
    pub goal: Option<f64>,
    pub measure: fn() -> Figure,
}

pub enum Figure {
    Times {
        subject: Duration,
        baseline: Duration,
    },
    /// Judged by their difference, in milliseconds.
    Added {
        subject: Duration,
        baseline: Duration,
    },
    Mebibytes(f64),
    /// In MiB, judged by their ratio.
    Sizes {
        subject: f64,
        baseline: f64,
    },
    /// The machine lacks what the row measures, for this reason.
    Absent(&'static str),
}

impl Figure {
    /// The same times, to be judged by their difference.
    pub fn by_difference(self) -> Self {
        let Self::Times { subject, baseline } = self else { return self };
        Self::Added { subject, baseline }
    }

    /// A ratio or a difference of times, or a size.
    pub fn score(&self) -> f64 {
        match *self {
            Self::Times { subject, baseline } => subject.div_duration_f64(baseline),
            Self::Added { subject, baseline } => {
                subject.saturating_sub(baseline).as_secs_f64() * 1000.0
            }
            Self::Mebibytes(size) => size,
            Self::Sizes { subject, baseline } => subject / baseline,
            Self::Absent(_) => 0.0,
        }
    }
}
