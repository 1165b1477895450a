//! Secrets that a cell uses but cannot read.
