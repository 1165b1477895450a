//! What a check of the record found.

use serde::Serialize;

/// How much a finding matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Nothing that was recorded is lost or exposed.
    Warning,
    /// Something is damaged, lost or exposed, and `verify` fails unless it was repaired.
    Error,
}

/// One thing that `verify` found, in a store or in the runs. Whoever prints its text must escape
/// that.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// Whether it makes `verify` fail.
    pub severity: Severity,
    /// What it is about, such as `run 3f2a…` or `object 9c41…`.
    pub subject: String,
    /// What is wrong with the subject, as a clause.
    pub problem: String,
    /// Whether `--repair` has mended it.
    pub repaired: bool,
}

impl Finding {
    /// Returns an error that is not repaired.
    pub fn error(subject: impl Into<String>, problem: impl Into<String>) -> Self {
        let (subject, problem) = (subject.into(), problem.into());
        Self { severity: Severity::Error, subject, problem, repaired: false }
    }

    /// Returns a warning that is not repaired.
    pub fn warning(subject: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(subject, problem) }
    }

    /// Sets whether the finding was repaired.
    pub fn mended(self, repaired: bool) -> Self {
        Self { repaired, ..self }
    }
}
