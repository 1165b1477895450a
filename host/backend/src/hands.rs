//! The hands that this brain was built with.

/// The hands' static program. It is a static, because a constant would be copied into every unit
/// that uses it.
pub static BINARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/hotcell-hands"));
/// The SHA-256 of [`BINARY`], in hexadecimal.
pub const DIGEST: &str = env!("HOTCELL_HANDS_SHA256");
