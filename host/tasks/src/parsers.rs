//! The code that reads agents' replies, exported for the fuzz targets.

pub use crate::reply::{judgement, plan, tasks};
