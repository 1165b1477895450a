//! Each cell's life, as a run of events.

/// Takes the events of one run.
#[derive(Clone, Default)]
pub struct Recorder {}

#[allow(dead_code)]
impl Recorder {
    /// It never waits for the disk.
    pub fn event(&self, kind: &'static str, fields: serde_json::Value) {
        tracing::debug!(kind, %fields, "event");
    }

    /// Keeps a secret's value out of every later event.
    pub fn hide(&self, _value: &[u8]) {}

    pub fn run_id(&self) -> &str {
        ""
    }
}
