//! The code that reads packs and manifests, exported for the fuzz targets.

pub use crate::pack::{likely_spans, read as read_span, read_index};
pub use crate::tree::Manifest;
