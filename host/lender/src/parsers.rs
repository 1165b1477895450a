//! The code that reads what the cell's git sends, exported for the fuzz targets.

pub use crate::push::Commands as PushCommands;
pub use crate::sign::kind_of as kind_of_signed;
