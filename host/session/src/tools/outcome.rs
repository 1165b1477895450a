//! The result of a call.

use hotcell_text::{escaped, escaped_lines};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The result of a tool's call. `text` and `fields` are each complete alone, because clients
/// show one or the other.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// The result for a model to read.
    pub text: String,
    /// The result for a program to read.
    pub fields: Map<String, Value>,
    /// The picture that `view_image` gives.
    pub image: Option<Image>,
}

/// A picture in a result.
#[derive(Debug, Serialize, Deserialize)]
pub struct Image {
    /// The picture's format, such as `image/png`.
    pub mime_type: String,
    /// The file's bytes, in base64.
    pub base64: String,
}

impl Outcome {
    /// A result that has only this text so far.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// The result of a call that was refused, or that failed.
    pub fn failure(error: &anyhow::Error) -> Self {
        let mut outcome = Self::default();
        outcome.fail(&format!("{error:#}"));
        outcome
    }

    /// Why the tool refused or failed, if it did.
    pub fn error(&self) -> Option<&str> {
        self.fields.get("error").and_then(Value::as_str)
    }

    /// Sets one of the fields.
    pub fn set(&mut self, field: &str, value: impl Into<Value>) {
        self.fields.insert(field.to_owned(), value.into());
    }

    /// Adds `line` to the text, on a line of its own.
    pub(crate) fn say(&mut self, line: &str) {
        if !self.text.is_empty() && !self.text.ends_with('\n') {
            self.text.push('\n');
        }
        self.text.push_str(line);
    }

    pub(crate) fn fail(&mut self, cause: &str) {
        let cause = escaped_lines(cause);
        self.say(&format!("error: {cause}"));
        self.set("error", cause);
    }

    /// Adds sentences to both the text and the field `notes`, escaped.
    pub fn add_notes(&mut self, notes: impl IntoIterator<Item = String>) {
        for note in notes {
            let note = escaped(&note);
            self.say(&format!("note: {note}"));
            if let Value::Array(notes) = self.fields.entry("notes").or_insert(Value::Array(vec![]))
            {
                notes.push(note.into());
            }
        }
    }
}
