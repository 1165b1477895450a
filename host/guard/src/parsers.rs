//! The code that reads a command line that failed, exported for the fuzz targets.

pub use crate::host_command::config_command;
