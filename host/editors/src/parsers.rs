//! The code that reads editors' settings, exported for the fuzz targets.

pub use crate::syntax::{Syntax, as_edited, as_saved, of as syntax_of};
