//! Text on its way into hotcell and out of it.
//!
//! On the way in, [`decode`] turns every file that a person writes for hotcell into text: policies,
//! env files, secrets' files, tasks files and editors' settings. On the way out, whatever a cell or
//! a workspace chose goes through [`escaped`] or one of its relatives, so that it cannot steer a
//! terminal or pass for hotcell's own words. [`hex`] and [`random::hex`] spell digests and fresh
//! names.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod decode;
mod escape;
pub mod random;

pub use faster_hex::hex_string as hex;

pub use self::decode::{NotText, decode, read_lossy};
pub use self::escape::{escaped, escaped_json, escaped_lines, escaped_path, shell_word};
