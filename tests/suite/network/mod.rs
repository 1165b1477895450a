//! The relay and its allow-list.
