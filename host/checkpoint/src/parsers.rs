//! The code that reads ignore files, exported for the fuzz targets.

pub use crate::ignores::Patterns as IgnorePatterns;
