//! Access that a person gives and takes back.
