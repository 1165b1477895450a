//! Checkpoints, and taking changes back.
