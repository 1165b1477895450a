//! The code that reads and pages a job's output, exported for the fuzz targets.

pub use crate::jobs::excerpt::{Measure, Source as OutputSource};
pub use crate::jobs::plain::{text as plain_text, whole_prefix, whole_suffix};
pub use crate::jobs::spool::Spools;
