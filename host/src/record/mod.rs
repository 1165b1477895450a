//! What the brain keeps of cells, out of their reach.

pub mod checkpoints;
mod finding;
pub mod runs;

pub use self::finding::{Finding, Severity};
pub use self::runs::Recorder;
