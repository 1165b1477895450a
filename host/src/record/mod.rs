//! What the brain keeps of cells, out of their reach.

pub mod runs;

pub use self::runs::Recorder;
