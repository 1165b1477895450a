use hotcell_text::{escaped, escaped_lines};
use serde::Serialize;

/// What one check found.
#[derive(Serialize)]
pub struct Finding {
    pub name: &'static str,
    pub status: Status,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
}

#[derive(Serialize, Clone, Copy, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    Warning,
    Failed,
}

impl Finding {
    pub fn ok(name: &'static str, detail: impl Into<String>) -> Self {
        Self { name, status: Status::Ok, detail: detail.into(), remedy: None }
    }

    pub fn warning(name: &'static str, detail: impl Into<String>, remedy: Option<String>) -> Self {
        Self { name, status: Status::Warning, detail: detail.into(), remedy }
    }

    /// The error's first line is the cause, and the rest the remedy.
    pub fn failed(name: &'static str, error: &anyhow::Error) -> Self {
        let message = format!("{error:#}");
        let (detail, remedy) =
            message.split_once('\n').map_or((&*message, None), |(cause, rest)| (cause, Some(rest)));
        Self {
            name,
            status: Status::Failed,
            detail: detail.into(),
            remedy: remedy.map(str::to_owned),
        }
    }

    pub fn text(&self) -> String {
        let status = match self.status {
            Status::Ok => "ok",
            Status::Warning => "warning",
            Status::Failed => "FAILED",
        };
        let mut text = format!("{status:8}{:17}{}", self.name, escaped(&self.detail));
        for line in self.remedy.iter().flat_map(|remedy| remedy.lines()) {
            text += &format!("\n{:25}{}", "", escaped_lines(line));
        }
        text
    }
}
