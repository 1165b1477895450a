//! What a check of the record found.

use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Nothing that was recorded is lost or exposed.
    Warning,
    Error,
}

/// Its text is not escaped yet.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub severity: Severity,
    /// Such as `run 3f2a…` or `object 9c41…`.
    pub subject: String,
    pub problem: String,
    pub repaired: bool,
}

impl Finding {
    pub fn error(subject: impl Into<String>, problem: impl Into<String>) -> Self {
        let (subject, problem) = (subject.into(), problem.into());
        Self { severity: Severity::Error, subject, problem, repaired: false }
    }

    pub fn warning(subject: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(subject, problem) }
    }

    pub fn mended(self, repaired: bool) -> Self {
        Self { repaired, ..self }
    }
}
