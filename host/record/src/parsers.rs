//! The code that reads runs, and redacts events, exported for the fuzz targets.

pub use crate::redact::Secrets;
pub use crate::spool::{DONE as SPOOL_HEADER, Reader as SpoolReader};
