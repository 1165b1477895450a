//! Runs and their events.
