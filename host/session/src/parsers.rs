//! The code that reads the control socket and tools' arguments, exported for the fuzz targets.

pub use crate::control::wire::{Frame as ControlFrame, split as split_control_stream};
pub use crate::tools::arguments::{conform as conform_arguments, split as split_arguments};
