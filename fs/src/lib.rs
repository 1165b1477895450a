//! Opens, examines, walks and watches files by descriptor.
#![forbid(unsafe_code)]

pub mod disk;
