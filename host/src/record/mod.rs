//! What the brain keeps of cells, out of their reach.

mod finding;
pub mod runs;

#[allow(unused_imports)]
pub use self::finding::{Finding, Severity};
pub use self::runs::Recorder;
