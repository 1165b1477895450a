//! The hands that this brain was built with.

/// A static, because a constant is copied into every unit that uses it.
pub static BINARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/hotcell-hands"));
/// Their SHA-256.
pub const DIGEST: &str = env!("HOTCELL_HANDS_SHA256");
