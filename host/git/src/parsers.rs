//! The code that reads the entries of an index, exported for the fuzz targets.

pub use crate::entries::read as read_index_entries;
