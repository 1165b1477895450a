//! What a client may ask of a cell.
#![forbid(unsafe_code)]

pub mod control;
pub mod tools;
